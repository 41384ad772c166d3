"""What a completion asks of a fitted model, and the observed cells that a model is fitted to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np


@dataclass(frozen=True, eq=False)
class Cells:
    """The observed cells of a matrix, each one once, in any order."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def of(cls, table: np.ndarray) -> Cells:
        """The cells of `table` that are not NaN, row by row."""
        rows, columns = np.nonzero(~np.isnan(table))
        shape = len(table), table.shape[1]
        return cls(rows.astype(np.int32), columns.astype(np.int32), table[rows, columns], shape)

    def take(self, chosen: np.ndarray) -> Cells:
        return Cells(self.rows[chosen], self.columns[chosen], self.values[chosen], self.shape)

    def to_table(self) -> np.ndarray:
        table = np.full(self.shape, np.nan, self.values.dtype)
        table[self.rows, self.columns] = self.values
        return table


class Forecast(NamedTuple):
    """The mean and the variance, noise included, of the values that some cells would show."""

    mean: np.ndarray
    variance: np.ndarray


class Model(Protocol):
    """A fitted model: a frozen dataclass that speaks in positions and in the units it was given."""

    @property
    def rank(self) -> int: ...

    @property
    def noise(self) -> float:
        """The standard deviation of what the model leaves unexplained."""

    def forecast(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        """Predict paired cells."""

    def to_dense(self) -> np.ndarray:
        """The mean of every cell, as a fresh array. Observed cells may be left as they are."""

    def fold_in(self, rows: Cells) -> np.ndarray:
        """The mean of every cell of new rows, each from its own observed cells alone."""
