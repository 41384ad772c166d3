"""What a model of rows offers. Filling, fold-in, work on disk and draws are all `condition`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from rankfold._models.cells import Forecast


class Observed(NamedTuple):
    """Rows in a model's own columns and units, with NaN in their gaps.

    `limits`, if any are known, holds the lowest and the highest value of each gap: 2 × m × n.
    """

    values: np.ndarray
    limits: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> Observed:
        return Observed(self.values[rows], None if self.limits is None else self.limits[:, rows])

    def without(self, rows: np.ndarray, columns: np.ndarray) -> Observed:
        values = self.values.copy()
        values[rows, columns] = np.nan
        return Observed(values, self.limits)

    def changed(self, change: Callable[[np.ndarray], np.ndarray]) -> Observed:
        """The values and their limits, after a rising function of each cell."""
        return Observed(change(self.values), None if self.limits is None else change(self.limits))

    def transposed(self) -> Observed:
        limits = None if self.limits is None else np.ascontiguousarray(self.limits.mT)
        return Observed(np.ascontiguousarray(self.values.T), limits)


class Posterior(Protocol):
    """The law of some rows' cells, given those that were observed."""

    def marginal(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        """Paired cells, noise included. A gap is kept within its limits."""

    def scores(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A joint draw of some gaps, each as a standard normal score within its own law."""


class RowModel(Protocol):
    """Parameters only, never the rows that they were learnt from."""

    def condition(self, rows: Observed) -> Posterior: ...

    def perturbed(self, rows: Observed, rng: np.random.Generator) -> RowModel:
        """Parameters that other rows like these might have given."""
