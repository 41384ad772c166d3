"""What a model of rows offers. Fills, draws, residuals and distances all come from `condition`.

Every model gives a `Posterior`. Those that expect some cells to be wrong, the Student laws and the
robust components, also give `residuals()`; a Student law gives `distances()` and `moments()` too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np


class Observed(NamedTuple):
    """Rows in a model's own columns and units, with NaN in their gaps.

    `limits`, if any are known, holds the lowest and the highest value of each gap: 2 × m × n.
    `keys`, in a long table, has each row's unit, as a number or −1, and its time: m × 2.
    """

    values: np.ndarray
    limits: np.ndarray | None = None
    keys: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> Observed:
        limits = None if self.limits is None else self.limits[:, rows]
        return Observed(self.values[rows], limits, None if self.keys is None else self.keys[rows])

    def without(self, *cells: np.ndarray) -> Observed:
        """With gaps in the cells of a mask, or of paired rows and columns."""
        values = self.values.copy()
        values[cells] = np.nan
        return self._replace(values=values)

    def changed(self, change: Callable[[np.ndarray], np.ndarray]) -> Observed:
        """The values and their limits, after a rising function of each cell."""
        limits = None if self.limits is None else change(self.limits)
        return Observed(change(self.values), limits, self.keys)

    def transposed(self) -> Observed:
        limits = None if self.limits is None else np.ascontiguousarray(self.limits.mT)
        return Observed(np.ascontiguousarray(self.values.T), limits)


class Forecast(NamedTuple):
    """The mean and the variance, noise included, of the values that some cells would show."""

    mean: np.ndarray
    variance: np.ndarray

    @property
    def deviation(self) -> np.ndarray:
        """Kept above zero, so that errors can be divided by it."""
        return np.sqrt(np.maximum(self.variance, 1e-30 * self.mean**2 + 1e-300, dtype=float))


class Residuals(NamedTuple):
    """Each cell against the rest of its row, once the cells that stand out are set aside.

    The model expects `weights @ model.basis`. `scores` are the left-out errors over their
    deviations, and NaN in the gaps. `noise` is each row's noise level as measured, and `level` the
    one that it was judged by.
    """

    weights: np.ndarray
    scores: np.ndarray
    noise: np.ndarray
    level: np.ndarray


class Posterior(Protocol):
    """The law of some rows' cells, given those that were observed."""

    def predict(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        """Paired cells, noise included. A gap is kept within its limits."""

    def sample(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A joint draw of some gaps, each as a standard normal score within its own law."""


class RowModel(Protocol):
    """Parameters only, never the rows that they were learnt from."""

    def condition(self, rows: Observed) -> Posterior: ...

    def resampled(self, rows: Observed, rng: np.random.Generator) -> RowModel:
        """Parameters that other rows like these might have given."""


class Learner(RowModel, Protocol):
    """A model of rows in no order. Rows in order are learnt by a `Tracker`."""

    def updated(self, rows: Observed, count: float) -> Learner:
        """What these rows would have given together with the `count` that it has learnt from."""
