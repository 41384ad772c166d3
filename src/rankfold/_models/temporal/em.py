"""Learn the dynamics of a group of columns by EM."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._models.temporal.autoregression import Autoregression, Equation, Series, Smoothed
from rankfold._models.temporal.dynamics import Dynamics, find_centres, regimes_of
from rankfold._models.temporal.estimation import estimate, start_up
from rankfold._models.temporal.seasons import find_echoes, find_frequencies, waves
from rankfold._models.temporal.timeline import runs_of
from rankfold._models.temporal.volatility import row_weights
from rankfold._stats.sampling import sample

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
    """Fit the first few lags, then the echoes that their noise shows, and then the regimes.

    `guess` is Z filled. EM is slow to forget it in a long gap, so it should be good there.
    """
    gaps, n = np.isnan(Z), Z.shape[1]
    run = _Run(Z, spans, guess, monitor)
    longest = affordable_reach(gaps.sum(axis=1), n, int(run.ages.max()) // 4)
    most = min(_MOST_LAGS, len(run.Z) // _ROWS_A_LAG, _MOST_TERMS // n - 1)
    short = lags = set(range(1 + max(min(SHORT_LAGS, longest, most), 1)))
    run.settle(np.array(sorted(lags)))
    for echo in find_echoes(run.noise(), max(longest - 1, 0)).tolist():
        if len(more := lags | {echo, echo + 1}) - 1 > most:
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
        doubt = change = np.inf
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
            earlier, doubt = doubt, np.log(variance).sum() / max(2 * len(mean), 1)
            change = max(np.sqrt(change), min(earlier - doubt, 1))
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
