"""What the two ways of fitting factors share: the scaled cells, the start, and the result."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rankfold._core.settings import check_memory
from rankfold._models.cells import AnyCells, Scaling
from rankfold._models.factor.model import FactorModel, Factors, RowRidge
from rankfold._models.factor.side import Side
from rankfold._stats.sampling import sample

# The noise variance is held above this share of the mean square, which keeps every ridge solvable.
NOISE_FLOOR = 1e-13
_WATCHED_CELLS, _SAMPLED_CELLS = 2048, 2**16
_POWER_STEPS = 2

# Multiplies X by a matrix that has the first side down it, and the other across.
Product = Callable[[Side, Side, np.ndarray], np.ndarray]


def residual_times(side: Side, other: Side, X: np.ndarray) -> np.ndarray:
    return side.cells.residual_times(side.mean, other.mean, X)


def pattern_times(side: Side, other: Side, X: np.ndarray) -> np.ndarray:
    return side.cells.sums(X)


class Factorisation(ABC):
    """Two sides fitted in turn to (values − offset) / scale, whose mean square is about 1."""

    def __init__(
        self, cells: AnyCells, held_out: np.ndarray, scaling: Scaling, rng: np.random.Generator
    ) -> None:
        self.offset, self.scale, dtype = scaling
        self.rng, self.shape, self.cell_count = rng, cells.shape, len(cells)
        hidden = cells.take(held_out)
        self._hidden = replace(hidden, values=scaling.of(hidden.values))
        by_row, by_column = cells.group(scaling, held_out)
        self.rows = Side(by_row, hidden.rows, np.dtype(dtype))
        self.columns = Side(by_column, hidden.columns, np.dtype(dtype))
        shown, before = len(cells) - len(held_out), held_out - np.arange(len(held_out))
        picks = sample(shown, _WATCHED_CELLS), sample(shown, _SAMPLED_CELLS)
        watched, sampled = (cells.take(some + before.searchsorted(some, "right")) for some in picks)
        self._watched, self._sample = (watched.rows, watched.columns), scaling.of(sampled.values)
        self._predictions = np.zeros(len(watched), dtype)
        # The noise variance that the solves assume, and the last measure of it.
        self.noise = self.estimate = 1.0

    @abstractmethod
    def sweep(self) -> float:
        """Update both sides. Return how far the fit still moves, in units of the noise."""

    @abstractmethod
    def model(self) -> FactorModel:
        """The fit as it stands."""

    def reopen(self) -> bool:
        """Called on a settled fit: make any last change, and say if it is worth more sweeps."""
        return False

    def reveal(self) -> None:
        """Put the held-out cells back."""
        hidden, self._hidden = self._hidden, self._hidden.take(np.empty(0, np.intp))
        self.rows.reveal(hidden.rows, hidden.values)
        self.columns.reveal(hidden.columns, hidden.values)

    def _movement(self) -> float:
        """The root mean square change in the predictions since the last call, over the noise."""
        rows, columns = self._watched
        before = self._predictions
        self._predictions = np.vecdot(self.rows.mean[rows], self.columns.mean[columns])
        change = self._predictions - before
        noise = self.noise * self.rows.noisiness() * self.columns.noisiness()
        return float(np.sqrt(change @ change / len(change) / noise))

    def _directions(self, count: int, times: Product = residual_times) -> np.ndarray:
        """Column factors of unit mean square, near a matrix's leading singular vectors."""
        rows, columns = self.rows, self.columns
        check_memory(
            100.0 * sum(self.shape) * (rows.mean.shape[1] + count),
            f"Fitting {rows.mean.shape[1] + count} factors to {self.shape[0]:,} rows and "
            f"{self.shape[1]:,} columns",
            "Ask for a lower rank, or leave out the empty rows and columns.",
        )
        # Without these weights the busiest rows would make the leading directions.
        row_weight, column_weight = (
            1 / (side.counts + side.counts.mean() / 2)[:, np.newaxis] for side in (rows, columns)
        )
        root = np.sqrt(column_weight)
        V = root * self.rng.standard_normal((len(root), count), root.dtype)
        for _ in range(_POWER_STEPS):
            U = row_weight * times(rows, columns, V)
            V = root * times(columns, rows, U)
            V = root * np.linalg.qr(V)[0]
        return V / np.sqrt(columns.counts @ V**2 / self.cell_count + NOISE_FLOOR * root.min() ** 2)

    def _model(self, new_row: RowRidge, noise: float, rank: int) -> FactorModel:
        sides = []
        for side in self.rows, self.columns:
            average = side.noisiness()
            noisiness = np.where(side.counts > 0, 1 / side.weight / average, 1)
            sides.append(Factors(side.mean, side.variance, noisiness))
            noise *= average
        deviation = self.scale * noise**0.5
        return FactorModel(sides[0], sides[1], new_row, self.offset, self.scale, deviation, rank)
