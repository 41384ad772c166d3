"""Stacking (Wolpert, Breiman): the shares in which forecasts best predict held-out cells."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfold._models.protocols import Forecast
from rankfold._models.splits import RowFolds
from rankfold._stats.sampling import halves

_VOTES = 8
# In a column's choice of a blend, the errors of the whole table count as this many of its own.
_BORROWED = 40
# Errors past this many column deviations count only in proportion.
_GROSS = 3.0


@dataclass(frozen=True, eq=False)
class Stacking:
    """Every forecast is of the cells of `split`."""

    split: RowFolds

    def loss(self, forecast: Forecast) -> float:
        return float(self.losses(forecast).sum())

    def losses(self, forecast: Forecast) -> np.ndarray:
        """Each group's weighted sum of squared errors."""
        sizes = np.abs(forecast.mean - self.split.actual)
        capped = np.minimum(sizes, _GROSS)
        return self._add_up(capped * (2 * sizes - capped) * self.split.weights).sum(axis=0)

    def shares(self, forecasts: list[Forecast]) -> np.ndarray:
        """The share of each forecast in each column."""
        if len(forecasts) == 1:
            return np.ones((1, self.split.groups[-1]))
        return self._vote(self._products(forecasts).sum(axis=0), self._counts.sum(axis=0))

    def cross_shares(self, forecasts: list[Forecast]) -> np.ndarray:
        """The share of each forecast in each cell, as the other half of the rows would choose."""
        shares = self._vote(self._products(forecasts)[::-1], self._counts[::-1])
        return shares[self._halves, :, self.split.columns].T

    def cross_blend(self, forecasts: list[Forecast]) -> Forecast:
        """The variances are those of the final blend, since its intervals are scaled by them."""
        if len(forecasts) == 1:
            return forecasts[0]
        means, variances = np.array(forecasts).swapaxes(0, 1)
        # All three votes at once: by each half for the other, and by the whole.
        parts = self._products(forecasts), self._counts
        shares = self._vote(*(np.concatenate([x[::-1], [x.sum(axis=0)]]) for x in parts))
        mean = (shares[self._halves, :, self.split.columns].T * means).sum(axis=0)
        return Forecast(mean, (shares[2][:, self.split.columns] * variances).sum(axis=0))

    @cached_property
    def _halves(self) -> np.ndarray:
        return halves(len(self.split.folds))[self.split.sources[self.split.rows]]

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.diff(self.split.groups)

    @cached_property
    def _places(self) -> np.ndarray:
        """Each cell's half and group, as one number."""
        count = len(self._sizes)
        return self._halves * count + np.arange(count).repeat(self._sizes)[self.split.columns]

    @cached_property
    def _counts(self) -> np.ndarray:
        return self._add_up(None) / self._sizes

    def _add_up(self, values: np.ndarray | None) -> np.ndarray:
        return np.bincount(self._places, values, 2 * len(self._sizes)).reshape(2, -1)

    def _products(self, forecasts: list[Forecast]) -> np.ndarray:
        """The Gram matrix of the forecasts' errors, in each half and group."""
        errors = np.array([forecast.mean for forecast in forecasts]) - self.split.actual
        weighted = errors * (
            self.split.weights / np.maximum(np.abs(errors).min(axis=0) / _GROSS, 1)
        )
        grams = np.empty((2, len(self._sizes), len(errors), len(errors)))
        for a in range(len(errors)):
            for b in range(a + 1):
                grams[..., a, b] = grams[..., b, a] = self._add_up(weighted[a] * errors[b])
        return grams

    def _vote(self, grams: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """In each group, cast a few equal votes, each where it lowers the squared error most."""

        def scaled(grams: np.ndarray, size: np.ndarray | float) -> np.ndarray:
            least = np.einsum("...aa->...a", grams).min(axis=-1)
            return grams * (size / (least + 1e-200))[..., np.newaxis, np.newaxis]

        both = scaled(grams, counts) + scaled(grams.sum(axis=-3, keepdims=True), _BORROWED)
        flat = both.reshape(-1, *both.shape[-2:])
        votes, each = np.zeros(flat.shape[:2]), np.arange(len(flat))
        costs = np.einsum("jaa->ja", flat) / 2
        for _ in range(_VOTES):
            best = costs.argmin(axis=1)
            votes[each, best] += 1 / _VOTES
            costs += flat[each, best]
        return np.ascontiguousarray(votes.reshape(both.shape[:-1]).repeat(self._sizes, axis=-2).mT)
