"""A vector autoregression, and the law of a series' gaps under it, given all its other cells.

    x[t] = c + Σₖ Aₖ x[t − k] + noise

That law is the Kalman smoother's. It is found here from the gaps' banded precision matrix.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from rankfold._core.parameters import Saved
from rankfold._models.protocols import Forecast
from rankfold._models.temporal import envelope


@dataclass(frozen=True, eq=False)
class Equation:
    """Σₖ x[t − lags[k]] @ slopes[k] − intercept is white noise of variance one. `lags[0]` is 0."""

    lags: Annotated[np.ndarray, Saved("lags", 0, 2**24, dtype="int64")]
    slopes: Annotated[np.ndarray, Saved("lags p p", dtype="float64")]
    intercept: Annotated[np.ndarray, Saved("p", dtype="float64")]

    @property
    def stacked(self) -> np.ndarray:
        return self.slopes.reshape(-1, len(self.intercept))

    def innovations(self, X: np.ndarray) -> np.ndarray:
        """The noise in each row of a filled series that has all its lags."""
        reach, total = self.lags[-1], -self.intercept
        for lag, slope in zip(self.lags, self.slopes, strict=True):
            total = total + X[reach - lag : len(X) - lag] @ slope
        return total


class Series:
    """Evenly spaced rows with gaps, and where the precision matrix of those gaps has entries.

    A row's age counts the rows before it in its stretch; stretches are independent. Its noise has
    the variance 1 / weight.
    """

    def __init__(self, Z: np.ndarray, ages: np.ndarray, weights: np.ndarray, reach: int) -> None:
        self.Z, self.ages, self.weights = Z, ages, weights
        self.gaps = np.flatnonzero(np.isnan(Z))
        rows, self.columns = np.divmod(self.gaps, Z.shape[1])
        self.starts = rows.searchsorted(np.arange(len(Z) + 1))
        self.first = self.starts[rows - np.minimum(ages[rows], reach)]
        numbers = np.arange(len(rows))
        widths = numbers - self.first + 1
        self.base = np.cumsum(widths) - 1 - numbers
        self.entries, self.widest = int(widths.sum()), int(widths.max(initial=1))

    def exchange(
        self, Q: np.ndarray, rows: np.ndarray, lags: np.ndarray, G: np.ndarray, gather: bool
    ) -> None:
        envelope.exchange(
            Q, self.base, self.starts, self.columns, rows, self.weights, lags, G, gather
        )


@dataclass(frozen=True, eq=False)
class Smoothed:
    """A series with its gaps at their means, and their covariances within the envelope."""

    series: Series
    filled: np.ndarray
    covariances: np.ndarray

    @property
    def forecast(self) -> Forecast:
        """Of each gap."""
        series = self.series
        diagonal = series.base + np.arange(len(series.gaps))
        return Forecast(self.filled.take(series.gaps), self.covariances[diagonal])

    def moments(self, X: np.ndarray, lags: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The expected Gram matrix of (x[t − lag] for each lag, 1) over `rows`.

        X is `filled`, less what is put down to the seasons.
        """
        design = np.ones((len(rows), len(lags) * X.shape[1] + 1))
        design[:, :-1] = X[rows[:, np.newaxis] - lags].reshape(len(rows), len(design.T) - 1)
        design *= np.sqrt(self.series.weights[rows, np.newaxis])
        moments = design.T @ design
        if len(self.covariances):
            conditional = np.zeros((len(moments) - 1,) * 2)
            self.series.exchange(self.covariances, rows, lags, conditional, gather=True)
            moments[:-1, :-1] += conditional + conditional.T - np.diag(conditional.diagonal())
        return moments


@dataclass(frozen=True, eq=False)
class Autoregression:
    """Equations of rising reach, the first with no lag. A row obeys the longest that it can.

    Given the regime k of each row, the last equation's noise @ `mixers[k]` is what is white.
    """

    equations: tuple[Equation, ...]
    mixers: Annotated[np.ndarray, Saved("regimes p p", dtype="float64")]

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        lags = [equation.lags for equation in self.equations]
        rising = all(own[0] == 0 and (np.diff(own) > 0).all() for own in lags)
        return rising and lags[0][-1] == 0 and bool((np.diff([own[-1] for own in lags]) >= 0).all())

    @property
    def lags(self) -> np.ndarray:
        return self.equations[-1].lags

    def with_regimes(
        self, smoothed: Smoothed, X: np.ndarray, regimes: np.ndarray
    ) -> Autoregression:
        """Learn each regime's noise, with one pseudo-row a column from the noise of them all."""
        last, n = self.equations[-1], X.shape[1]
        U, mixers = np.vstack([last.stacked, -last.intercept]), []
        for regime in range(regimes.max() + 1):
            rows = np.flatnonzero((regimes == regime) & (smoothed.series.ages >= self.lags[-1]))
            lengths, axes = np.linalg.eigh(U.T @ smoothed.moments(X, self.lags, rows) @ U)
            mixers.append(axes * np.sqrt((len(rows) + n + 2) / (lengths.clip(0) + n + 2)))
        return replace(self, mixers=np.array(mixers))

    def condition(
        self, series: Series, seasons: np.ndarray | float, regimes: np.ndarray | None = None
    ) -> Smoothed:
        """Condition on the observed cells of a series, whose mean follows `seasons`."""
        filled, L, x = self._factor(series, seasons, regimes)
        envelope.solve_back(L, series.base, series.first, x)
        envelope.invert(L, series.base, series.first, series.widest)
        filled.flat[series.gaps] = x
        filled += seasons
        return Smoothed(series, filled, L)

    def draw_scores(self, series: Series, rng: np.random.Generator) -> np.ndarray:
        """A joint draw of the gaps, less their means and over their deviations."""
        errors, L = rng.standard_normal(len(series.gaps)), self._factor(series, 0.0, None)[1]
        envelope.solve_back(L, series.base, series.first, errors)
        envelope.invert(L, series.base, series.first, series.widest)
        return errors / np.sqrt(L[series.base + np.arange(len(errors))])

    def _factor(
        self, series: Series, seasons: np.ndarray | float, regimes: np.ndarray | None
    ) -> tuple[np.ndarray, ...]:
        """The centred series with 0 in its gaps; their precision's factor L; and Lᵀ their mean."""
        X = series.Z - seasons
        X.flat[series.gaps] = 0
        Q, pull = np.zeros(series.entries), np.zeros(X.shape)
        reaches = np.array([equation.lags[-1] for equation in self.equations])
        obeyed = reaches.searchsorted(series.ages, side="right") - 1
        for number, equation in enumerate(self.equations):
            if not len(rows := np.flatnonzero(obeyed == number)):
                continue
            # Slices are cheaper than picking rows, so the rows between get no weight.
            start, stop, lags = rows[0], rows[-1] + 1, equation.lags
            noise = equation.innovations(X[start - lags[-1] : stop])
            noise *= (series.weights * (obeyed == number))[start:stop, np.newaxis]
            if regimes is None or equation is not self.equations[-1]:
                series.exchange(Q, rows, lags, equation.stacked @ equation.stacked.T, gather=False)
            else:
                for regime, mixer in enumerate(self.mixers):
                    own, mixed = rows[regimes[rows] == regime], equation.stacked @ mixer
                    series.exchange(Q, own, lags, mixed @ mixed.T, gather=False)
                    noise[own - start] = noise[own - start] @ (mixer @ mixer.T)
            for lag, slope in zip(lags, equation.slopes, strict=True):
                pull[start - lag : stop - lag] -= noise @ slope.T
        x = pull.take(series.gaps)
        envelope.factor(Q, series.base, series.first, x)
        return X, Q, x
