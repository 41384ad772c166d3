"""How a group of series moves, and the EM that learns it.

    x[t] = seasons(t) + y[t],    y a vector autoregression

The noise of y has a level that follows the calm and the rough times, and a covariance for each
regime.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._core.parameters import POSITIVE, Saved
from rankfold._models.temporal.autoregression import Autoregression, Equation, Series, Smoothed
from rankfold._models.temporal.estimation import estimate, start_up
from rankfold._models.temporal.seasons import find_frequencies, significant_lags, waves
from rankfold._models.temporal.timeline import runs_of
from rankfold._stats.sampling import sample


@dataclass(frozen=True, eq=False)
class Dynamics:
    """`amplitudes` has a row for each wave. A row's regime is the centre nearest the row before.

    Regimes follow a relation that is curved, as humidity's with temperature is: its slopes, and so
    the correlations of the steps, differ from one part of the data's range to another.
    """

    frequencies: Annotated[np.ndarray, Saved("lines", POSITIVE, 1)]
    amplitudes: Annotated[np.ndarray, Saved("waves p")]
    autoregression: Annotated[Autoregression, Saved(sizes={"regimes": "regimes"})]
    centres: Annotated[np.ndarray, Saved("regimes p")]

    def is_consistent(self, sizes: Mapping[str, int]) -> bool:
        return sizes["waves"] == 2 * sizes["lines"]

    def lay_out(self, Z: np.ndarray, spans: np.ndarray) -> tuple[Series, np.ndarray]:
        """A table on the grid as one stretch, and its seasons."""
        times = np.arange(len(Z))
        seasons = waves(self.frequencies, times) @ self.amplitudes
        weights = row_weights(Z - seasons, spans)
        return Series(Z, times, weights, self.autoregression.lags[-1]), seasons


def regimes_of(filled: np.ndarray, centres: np.ndarray) -> np.ndarray:
    nearest = np.argmax(filled @ centres.T - (centres**2).sum(axis=1) / 2, axis=1)
    return np.append(nearest[:1], nearest[:-1])


def find_centres(X: np.ndarray, count: int) -> np.ndarray:
    """Cut the most scattered cluster across its longest axis, until there are `count`."""
    clusters, scatters = [X], [1.0]
    while len(clusters) < count and max(scatters) > 0:
        widest = int(np.argmax(scatters))
        offsets = clusters[widest] - clusters[widest].mean(axis=0)
        side = offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, -1] > 0
        if side.all() or not side.any():
            break
        halves = [clusters[widest][side], clusters[widest][~side]]
        clusters[widest : widest + 1] = halves
        scatters[widest : widest + 1] = [len(half) * half.var(axis=0).sum() for half in halves]
    return np.array([cluster.mean(axis=0) for cluster in clusters])


# Volatility is a Gaussian-weighted mean over about a month of trading days.
_BANDWIDTH = 8
# Where nothing is observed, this share of a row at the usual volatility decides.
_USUAL = 0.1
# The least variance of a step, however short its wait.
_LEAST = 0.02
# The steps' volatility is a noisy guide to that of the noise, so it is shrunk by this power.
_TRUST = 0.7


def row_weights(Z: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The inverse of each row's relative noise variance, read from the steps between its cells."""
    squares = np.diff(Z, axis=0, prepend=np.nan) ** 2
    seen = ~np.isnan(squares)
    squares[~seen] = 0
    usual = squares.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    moving = usual > 0
    if not moving.any():
        return np.ones(len(Z))
    sums = squares @ (moving / np.where(moving, usual, 1)) / moving.sum()
    counts = seen @ (moving / moving.sum())
    by_wait = _wait_variances(sums, counts, spans)
    offsets = np.arange(-3 * _BANDWIDTH, 3 * _BANDWIDTH + 1)
    window = np.exp(-0.5 * (offsets / _BANDWIDTH) ** 2)
    moved, observed = (
        np.convolve(part, window / window.sum())[offsets[-1] : offsets[0]] + _USUAL
        for part in (sums / by_wait, counts)
    )
    weights = (observed / moved) ** _TRUST / by_wait
    return weights / weights.mean()


def _wait_variances(sums: np.ndarray, counts: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """A wandering level moves further in a longer wait, and noise does not. A slope tells which."""
    typical = spans @ counts / counts.sum()
    longer = spans / typical - 1
    spread = longer**2 @ counts
    share = np.clip(longer @ sums / spread, 0, 1 - _LEAST) if spread > 1e-9 else 0
    return 1 + share * longer


# EM has settled when its fills, and their deviations, move by this share of those deviations.
TOLERANCE = 0.1
_MOST_STEPS, _MUCH = 10, 1.0
# Parameters are learnt from about this many cells, in a few stretches.
SAMPLE_CELLS, _STRETCHES = 300_000, 6
SHORT_LAGS = 3
_MOST_LAGS, _ROWS_A_LAG = 16, 20
# The most columns × lags, whose square is the work in one row's moments.
_MOST_TERMS = 400
_MOST_REGIMES, _REGIME_ROWS_A_COLUMN = 12, 4


def learn(Z: np.ndarray, spans: np.ndarray, guess: np.ndarray, monitor: Monitor) -> Dynamics:
    """Fit the first few lags, then the significant lags of their noise, and then the regimes.

    `guess` is Z filled. EM is slow to forget it in a long gap, so it should be good there.
    """
    gaps, n = np.isnan(Z), Z.shape[1]
    run = _Run(Z, spans, guess, monitor)
    longest = affordable_reach(gaps.sum(axis=1), n, int(run.ages.max()) // 4)
    most = min(_MOST_LAGS, len(run.Z) // _ROWS_A_LAG, _MOST_TERMS // n - 1)
    short = lags = set(range(1 + max(min(SHORT_LAGS, longest, most), 1)))
    run.settle(np.array(sorted(lags)))
    for lag in significant_lags(run.noise(), max(longest - 1, 0)).tolist():
        if len(more := lags | {lag, lag + 1}) - 1 > most:
            break
        lags = more
    if lags != short and not monitor.limit_reached:
        run.settle(np.array(sorted(lags)), run.autoregression.equations)
    return run.with_regimes(min(len(run.Z) // (_REGIME_ROWS_A_COLUMN * (n + 2)), _MOST_REGIMES))


def affordable_reach(counts: np.ndarray, width: int, longest: int) -> int:
    """The longest lag whose envelope is a few times the table, given each row's count of gaps."""
    cells, totals = len(counts) * width, np.cumsum(counts)
    budget = max(8 * cells, min(32 * cells, 40_000_000))
    rows, low, high = np.arange(len(counts)), 0, longest
    while low < high:
        reach = (low + high + 1) // 2
        entries = counts @ (totals - counts / 2 - (totals - counts)[np.maximum(rows - reach, 0)])
        low, high = (reach, high) if entries <= budget else (low, reach - 1)
    return low


class _Run:
    """EM on the stretches of a series that it is learnt from."""

    autoregression: Autoregression

    def __init__(self, Z: np.ndarray, spans: np.ndarray, guess: np.ndarray, monitor: Monitor):
        gaps = np.isnan(Z)
        self.monitor, self.horizon = monitor, int(runs_of(gaps)[2].max(initial=1))
        times, self.ages = _stretches(gaps)
        self.Z, self.frequencies = Z[times], find_frequencies(guess)
        self.waves = waves(self.frequencies, times)
        # Amplitudes are fitted to the steps, where a wandering level cannot leak into them.
        steps = np.diff(self.waves, axis=0) * (self.ages[1:, np.newaxis] > 0)
        self.projection = np.linalg.pinv(steps.T @ steps, 1e-12, hermitian=True) @ steps.T
        self._fit_seasons(guess[times])
        self.weights = row_weights(self.Z - self.seasons, spans[times])
        self.smoothed = Smoothed(self._series(0), guess[times], np.empty(0))

    def settle(self, lags: np.ndarray, kept: tuple[Equation, ...] = ()) -> None:
        """`kept` are equations with fewer lags, for the rows too early to have these."""
        series, rows = self._series(lags[-1]), np.flatnonzero(self.ages >= lags[-1])
        if kept:
            # The moments of longer lags need the covariances of a wider envelope.
            self.smoothed = self.autoregression.condition(series, self.seasons)
        width = change = np.inf
        early = kept
        for _ in range(_MOST_STEPS):
            before = self.smoothed.filled
            self._fit_seasons(before)
            moments = self.smoothed.moments(before - self.seasons, lags, rows)
            # The earliest rows matter little, so theirs are learnt only while much is changing.
            if change > _MUCH and not kept:
                early = start_up(moments, len(rows), lags)
            last = estimate(moments, len(rows), lags, self.horizon)
            self.autoregression = Autoregression(
                (*early, last), np.empty((0, *last.slopes.shape[1:]))
            )
            self.smoothed = self.autoregression.condition(series, self.seasons)
            mean, variance = self.smoothed.forecast
            change = np.sum((mean - before.take(series.gaps)) ** 2 / variance) / max(len(mean), 1)
            # In a smooth series the fills seem settled while their deviations are still falling.
            earlier, width = width, np.log(variance).sum() / max(2 * len(mean), 1)
            change = max(np.sqrt(change), min(earlier - width, 1))
            self.monitor.record(change)
            if not next(self.monitor.steps(), 0) or change <= TOLERANCE:
                break

    def noise(self) -> np.ndarray:
        last = self.autoregression.equations[-1]
        noise = last.innovations(self.smoothed.filled - self.seasons)
        return noise * np.sqrt(self.weights * (self.ages >= last.lags[-1]))[-len(noise) :, None]

    def with_regimes(self, count: int) -> Dynamics:
        smoothed, model = self.smoothed, self.autoregression
        dynamics = Dynamics(self.frequencies, self.amplitudes, model, self.Z[:0].copy())
        if count < 2:
            return dynamics
        centres = find_centres(smoothed.filled, count)
        used, regimes = np.unique(regimes_of(smoothed.filled, centres), return_inverse=True)
        model = model.with_regimes(smoothed, smoothed.filled - self.seasons, regimes)
        smoothed = model.condition(smoothed.series, self.seasons, regimes)
        model = model.with_regimes(smoothed, smoothed.filled - self.seasons, regimes)
        return replace(dynamics, autoregression=model, centres=centres[used])

    def _fit_seasons(self, filled: np.ndarray) -> None:
        self.amplitudes = self.projection @ np.diff(filled, axis=0)
        self.seasons = self.waves @ self.amplitudes

    def _series(self, reach: int) -> Series:
        return Series(self.Z, self.ages, self.weights, reach)


def _stretches(gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows to learn from, and their ages. Empty rows at either end teach nothing."""
    live = np.flatnonzero(~gaps.all(axis=1))
    times = np.arange(live[0], live[-1] + 1) if len(live) > 3 else np.arange(len(gaps))
    count = len(times) * gaps.shape[1] * _STRETCHES // SAMPLE_CELLS
    if count > 1.5 * _STRETCHES:
        parts = np.array_split(times, count)
        seen = np.array([(~gaps[part[0] : part[-1] + 1]).sum(axis=0) for part in parts])
        chosen = sample(count, _STRETCHES)
        # A column that is observed for a short while must not drop out.
        rare = seen[chosen].sum(axis=0) < seen.max(axis=0)
        times = np.concatenate([parts[i] for i in np.union1d(chosen, seen.argmax(axis=0)[rare])])
    rows = np.arange(len(times))
    return times, rows - np.maximum.accumulate(rows * (np.diff(times, prepend=-2) > 1))
