"""Observed cells grouped by row or by column, which is how the kernels walk them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from rankfold._engine.blocks import spans
from rankfold._engine.jit import kernel
from rankfold._engine.threads import run
from rankfold._models.factor.ridge import Solved, solve_span

# A task of fewer cells than this costs more to hand to a thread than to do.
_TASK_CELLS = 2**14
_MOST_TASKS = 32
# A row costs about as much as this many of its cells.
_ROW_CELLS = 16
# Each part of a sort keeps a counter for every row.
_MOST_SORTERS = 4


class AnySparseRows(Protocol):
    """What a fit asks of its cells. `SparseRows` says what each means, and answers in memory."""

    def __len__(self) -> int: ...

    def lengths(self) -> np.ndarray: ...

    def reveal(self, keys: np.ndarray, values: np.ndarray) -> None: ...

    def sums(self, X: np.ndarray) -> np.ndarray: ...

    def residual_times(self, A: np.ndarray, B: np.ndarray, X: np.ndarray) -> np.ndarray: ...

    def solve(
        self,
        regressors: np.ndarray,
        blur: np.ndarray,
        center: np.ndarray,
        penalty: np.ndarray,
        /,
        invert: bool,
    ) -> Solved: ...


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Row i holds `values[starts[i]:starts[i + 1]]`, at the positions `indices` across it.

    A NaN value hides its cell: every kernel passes over it.
    """

    starts: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def group(
        cls, keys: np.ndarray, indices: np.ndarray, values: np.ndarray, count: int
    ) -> SparseRows:
        """Group cells into `count` rows by a stable counting sort. Sorted arrays are shared."""
        if (keys[:-1] <= keys[1:]).all():
            return cls(keys.searchsorted(np.arange(count + 1, dtype=keys.dtype)), indices, values)
        sorters = min(_MOST_SORTERS, 1 + len(keys) // (16 * _TASK_CELLS))
        parts = spans(len(keys), sorters)
        counts = np.zeros((sorters, count), np.int64)
        run(lambda i: _count(keys[parts[i]], counts[i]), sorters)
        starts = np.concatenate([[0], counts.sum(axis=0).cumsum()])
        slots = starts[:-1] + counts.cumsum(axis=0) - counts
        rows = cls(starts, np.empty_like(indices), np.empty_like(values))

        def place(i: int) -> None:
            part = parts[i]
            _place(keys[part], indices[part], values[part], slots[i], rows.indices, rows.values)

        run(place, sorters)
        return rows

    def __len__(self) -> int:
        return len(self.starts) - 1

    def keys(self) -> np.ndarray:
        """The row of each cell."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths())

    def lengths(self) -> np.ndarray:
        """The number of cells in each row, hidden or not."""
        return self.starts[1:] - self.starts[:-1]

    def cells_of(self, rows: np.ndarray) -> np.ndarray:
        """The positions of some rows' cells."""
        return runs(self.starts[rows], self.starts[rows + 1])

    def take(self, rows: np.ndarray) -> SparseRows:
        if len(rows) == 1:
            first, stop = ends = self.starts[rows[0] : rows[0] + 2]
            return SparseRows(ends - first, self.indices[first:stop], self.values[first:stop])
        cells, ends = self.cells_of(rows), np.cumsum(self.starts[rows + 1] - self.starts[rows])
        return SparseRows(np.append(0, ends), self.indices[cells], self.values[cells])

    def where(self, kept: np.ndarray) -> SparseRows:
        """The same rows, with only the cells that are marked."""
        starts = self.starts - np.flatnonzero(~kept).searchsorted(self.starts)
        return SparseRows(starts, self.indices[kept], self.values[kept])

    def reveal(self, keys: np.ndarray, values: np.ndarray) -> None:
        """Put the hidden cells back, given in the order in which they were grouped."""
        # Cells that are sorted both ways share their values, so the other side may have done this.
        if (hidden := np.isnan(self.values)).any():
            self.values[hidden] = values[np.argsort(keys, kind="stable")]

    def each_span(self, task: Callable[[np.ndarray, slice], object]) -> None:
        """Call `task(starts, span)` in parallel, on spans of rows that hold about equal work."""
        if len(self.values) + _ROW_CELLS * len(self) < 2 * _TASK_CELLS:
            task(self.starts, slice(None))
            return
        spans = self._spans
        run(lambda i: task(self.starts[spans[i].start : spans[i].stop + 1], spans[i]), len(spans))

    def sums(self, X: np.ndarray) -> np.ndarray:
        """For each row, add up the rows of X that it crosses."""
        X, out = np.ascontiguousarray(X), np.zeros((len(self), X.shape[1]), X.dtype)
        self.each_span(lambda starts, span: _sum(starts, self.indices, self.values, X, out[span]))
        return out

    def times(self, X: np.ndarray) -> np.ndarray:
        return self.residual_times(np.empty((len(self), 0), X.dtype), X[:0], X)

    def residual_times(self, A: np.ndarray, B: np.ndarray, X: np.ndarray) -> np.ndarray:
        """Multiply X by the sparse matrix of what A @ B.T leaves of the values."""
        X, out = np.ascontiguousarray(X), np.zeros((len(self), X.shape[1]), X.dtype)
        self.each_span(
            lambda starts, span: _multiply(
                starts, self.indices, self.values, A[span], B, X, out[span]
            )
        )
        return out

    def solve(
        self,
        regressors: np.ndarray,
        blur: np.ndarray,
        center: np.ndarray,
        penalty: np.ndarray,
        invert: bool,
    ) -> Solved:
        """For each row, with values x and the `pack_regressors(V, c, w)` that it crosses, minimise

            ‖w x − V u‖² + sum(c) ⟨blur, u²⟩ + ⟨penalty, (u − center)²⟩.

        The middle term is what spread about V adds to the expected error, and counts as error.
        The inverse is left at zero unless `invert`.
        """
        out = Solved.blank(center)

        def solve(starts: np.ndarray, span: slice) -> None:
            prior, found = (center[span], penalty[span]), (part[span] for part in out)
            solve_span(starts, self.indices, self.values, regressors, blur, *prior, invert, *found)

        self.each_span(solve)
        return out

    @cached_property
    def _spans(self) -> list[slice]:
        work = self.starts + _ROW_CELLS * np.arange(len(self.starts))
        count = min(2 * (1 + work[-1] // (8 * _TASK_CELLS)), _MOST_TASKS)
        return spans(work, count)


def runs(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The positions from each start to its stop, one run after another."""
    counts = stops - starts
    return np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum())


@kernel
def _count(keys: np.ndarray, counts: np.ndarray) -> None:
    for key in keys:
        counts[key] += 1


@kernel
def _place(
    keys: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    slots: np.ndarray,
    placed_indices: np.ndarray,
    placed_values: np.ndarray,
) -> None:
    for cell in range(len(keys)):
        slot = slots[keys[cell]]
        slots[keys[cell]] = slot + 1
        placed_indices[slot] = indices[cell]
        placed_values[slot] = values[cell]


@kernel
def _sum(
    starts: np.ndarray, indices: np.ndarray, values: np.ndarray, X: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(out)):
        for cell in range(starts[row], starts[row + 1]):
            if not np.isnan(values[cell]):
                other = np.uint32(indices[cell])
                for d in range(X.shape[1]):
                    out[row, d] += X[other, d]


@kernel
def _multiply(
    starts: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    A: np.ndarray,
    B: np.ndarray,
    X: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(out)):
        for cell in range(starts[row], starts[row + 1]):
            other, residual = np.uint32(indices[cell]), values[cell]
            if not np.isnan(residual):
                for d in range(A.shape[1]):
                    residual -= A[row, d] * B[other, d]
                for d in range(X.shape[1]):
                    out[row, d] += residual * X[other, d]
