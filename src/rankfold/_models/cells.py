"""The observed cells that a factor model is fitted to."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np

from rankfold._core.parameters import Saved
from rankfold._engine.blocks import sum_blocks
from rankfold._models.factor.sparse_rows import AnySparseRows, SparseRows


class Scaling(NamedTuple):
    """How a factor model sees the values."""

    offset: float
    scale: float
    dtype: type[np.floating]

    def of(self, values: np.ndarray) -> np.ndarray:
        centred = values - self.offset if self.offset else values
        out = np.empty(len(values), self.dtype)
        return np.divide(centred, self.scale, out=out, casting="same_kind")


class AnyCells(Protocol):
    """What a factor model is fitted to. `Cells` says what each means, and answers in memory."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def extremes(self) -> tuple[float, float]: ...

    def __len__(self) -> int: ...

    def take(self, chosen: np.ndarray) -> Cells: ...

    def add_up(self, step: Callable[..., Any], *operands: Any) -> Any: ...

    def group(
        self, scaling: Scaling, hidden: np.ndarray
    ) -> tuple[AnySparseRows, AnySparseRows]: ...


@dataclass(frozen=True, eq=False)
class Cells:
    """The observed cells of a matrix, each one once, in any order."""

    rows: Annotated[np.ndarray, Saved("cells", 0, "m", dtype="int32")]
    columns: Annotated[np.ndarray, Saved("cells", 0, "n", dtype="int32")]
    values: Annotated[np.ndarray, Saved("cells")]
    shape: Annotated[tuple[int, int], Saved("m n")]

    @classmethod
    def of(cls, table: np.ndarray) -> Cells:
        """The cells of `table` that are not NaN, row by row."""
        rows, columns = np.nonzero(~np.isnan(table))
        shape = len(table), table.shape[1]
        return cls(rows.astype(np.int32), columns.astype(np.int32), table[rows, columns], shape)

    @classmethod
    def stack(cls, parts: Iterable[tuple[Cells, int]], shape: tuple[int, int]) -> Cells:
        """Join sets of cells, each given with the position of its first row."""
        triplets = [
            (part.rows + np.int32(first), part.columns, part.values) for part, first in parts
        ]
        rows, columns, values = map(np.concatenate, zip(*triplets, strict=True))
        return cls(rows, columns, values, shape)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        return float(self.values.min()), float(self.values.max())

    def __len__(self) -> int:
        return len(self.values)

    def add_up(self, step: Callable[..., Any], *operands: Any) -> Any:
        """Add up `step(columns, values, *operands)`, whose result may have an entry a column."""
        return sum_blocks(step, [self.columns, self.values], *operands, min_rows=8 * self.shape[1])

    def group(self, scaling: Scaling, hidden: np.ndarray) -> tuple[SparseRows, SparseRows]:
        """The cells by row and by column, each with one more of them, which is empty."""
        values = scaling.of(self.values)
        values[hidden] = np.nan
        by_row = SparseRows.group(self.rows, self.columns, values, self.shape[0] + 1)
        return by_row, SparseRows.group(self.columns, self.rows, values, self.shape[1] + 1)

    def take(self, chosen: np.ndarray) -> Cells:
        return Cells(self.rows[chosen], self.columns[chosen], self.values[chosen], self.shape)

    def to_table(self) -> np.ndarray:
        table = np.full(self.shape, np.nan, self.values.dtype)
        table[self.rows, self.columns] = self.values
        return table


def means_without(cells: AnyCells, held_out: Cells) -> np.ndarray:
    """For each held-out cell, the mean of the other cells of its column, or of all the others."""
    if not len(held_out):
        return np.empty(0)
    width, columns, values = cells.shape[1], held_out.columns, held_out.values
    sums = cells.add_up(_column_sums, width)
    totals, others = sums[0], sums[1][columns] - 1
    overall = (totals.sum() - values) / (len(cells) - 1)
    return np.where(others > 0, (totals[columns] - values) / np.maximum(others, 1), overall)


def _column_sums(columns: np.ndarray, values: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
    return np.bincount(columns, values, width), np.bincount(columns, minlength=width)
