"""A SciPy sparse matrix as an operator. An absent cell is a zero.

Its CSR rows are multiplied by a panel of `LANES` columns at a time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from scipy.sparse import csr_array

from rankfold._approximate.operators import Operator
from rankfold._engine.blocks import spans
from rankfold._engine.jit import kernel
from rankfold._engine.linalg import binary_scale
from rankfold._engine.threads import run

# One cache line of float32.
LANES = 16


class Sparse(Operator):
    """X, as `admit_sparse` returns it, with its columns divided by any `units`."""

    def __init__(self, X: Any, center: bool, units: np.ndarray | None) -> None:
        super().__init__(X.shape)
        cells = X.data if units is None else X.data / units[X.indices]
        self.scale = binary_scale(max(cells.max(initial=0), -cells.min(initial=0)))
        matrix = csr_array((cells / self.scale, X.indices, X.indptr), X.shape)
        if center:
            self._find_center(matrix)
        else:
            self.total = float(matrix.data @ matrix.data)
        self._rows = matrix.T.tocsr() if self.transposed else matrix
        self._single = self._rows.data.astype(np.float32)
        self._chunks = _share_rows(self._rows)

    def _find_center(self, matrix: csr_array) -> None:
        rows, width = matrix.shape
        self.mean = matrix.T @ np.ones(rows) / rows
        self.center, self.offset = self.mean, rows * (self.mean @ self.mean)
        self.total = matrix.data @ matrix.data - self.offset
        if self.offset > self.total:
            # Only a column with no absent cell can have a huge mean, and it can lose it for free.
            full = np.bincount(matrix.indices, minlength=width) == rows
            taken = self.mean * full
            matrix.data -= taken[matrix.indices]
            self.mean = matrix.T @ np.ones(rows) / rows
            self.center = taken + self.mean
            self.total = max(matrix.data @ matrix.data - rows * (self.mean @ self.mean), 0.0)

    def _times(self, V: np.ndarray) -> np.ndarray:
        out = np.empty((self.shape[0], V.shape[1]))
        panels = [(lanes, _panel(V[:, lanes])) for lanes in _lanes(V)]

        def multiply(index: int) -> None:
            rows = self._chunks[index]
            for lanes, panel in panels:
                part = out[rows, lanes]
                part[...] = self._gather(rows, self._rows.data, panel)[:, : part.shape[1]]

        run(multiply, len(self._chunks))
        return out

    def _transposed_times(self, U: np.ndarray) -> np.ndarray:
        def multiply(part: np.ndarray) -> np.ndarray:
            return self._scatter(self._rows.data, lambda rows: _panel(part[rows]))

        return _by_panel(multiply, U)

    def quick_normal(self, V: np.ndarray) -> np.ndarray:
        def multiply(part: np.ndarray) -> np.ndarray:
            panel = _panel(part)
            return self._scatter(self._single, lambda rows: self._gather(rows, self._single, panel))

        if self.mean is None:
            return _by_panel(multiply, V)
        # Centring on the short side spares a pass over the long one.
        if self.transposed:
            product = _by_panel(multiply, V - V.mean(axis=0))
            return product - product.mean(axis=0)
        mean, product = self.mean.astype(np.float32), _by_panel(multiply, V)
        product -= np.outer(mean, self.shape[0] * (mean @ V))
        return product

    def _gather(self, rows: slice, values: np.ndarray, panel: np.ndarray) -> np.ndarray:
        out = _zeros(rows.stop - rows.start, values.dtype)
        gather(self._starts(rows), self._rows.indices, values, panel, out)
        return out

    def _scatter(self, values: np.ndarray, panel: Callable[[slice], np.ndarray]) -> np.ndarray:
        parts = {}

        def multiply(index: int) -> None:
            rows, parts[index] = self._chunks[index], _zeros(self.shape[1], values.dtype)
            scatter(self._starts(rows), self._rows.indices, values, panel(rows), parts[index])

        run(multiply, len(self._chunks))
        for index in range(1, len(parts)):
            parts[0] += parts[index]
        return parts[0]

    def _starts(self, rows: slice) -> np.ndarray:
        return self._rows.indptr[rows.start : rows.stop + 1]


def _share_rows(matrix: csr_array) -> list[slice]:
    """Cut the rows into runs of equal work, few enough that adding their products costs little."""
    count = min(2 * (matrix.nnz // (48 * matrix.shape[1] + 2**15)), 16) or 1 + (matrix.nnz > 2**16)
    return spans(matrix.indptr + 4 * np.arange(len(matrix.indptr)), count)


def _lanes(V: np.ndarray) -> list[slice]:
    return [slice(first, first + LANES) for first in range(0, V.shape[1], LANES)]


def _by_panel(multiply: Callable[[np.ndarray], np.ndarray], V: np.ndarray) -> np.ndarray:
    products = [multiply(V[:, lanes]) for lanes in _lanes(V)]
    return (products[0] if len(products) == 1 else np.hstack(products))[:, : V.shape[1]]


def _panel(columns: np.ndarray) -> np.ndarray:
    panel = _zeros(len(columns), columns.dtype)
    panel[:, : columns.shape[1]] = columns
    return panel


def _zeros(rows: int, kind: np.dtype) -> np.ndarray:
    """An empty panel whose rows start on cache lines, so that each costs the fewest loads."""
    cells = np.zeros((rows + 1) * LANES, kind)
    first = -cells.ctypes.data % 64 // cells.itemsize
    return cells[first : first + rows * LANES].reshape(rows, LANES)


def _define_add_row(context: Any, target: Any, i: Any, factor: Any, source: Any, j: Any) -> Any:
    """target[i] += factor * source[j], for C-ordered panels, as one vector operation.

    Written as a loop, a row this short stays scalar or pays an overlap check for each cell.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row = ir.VectorType(arguments[2].type, LANES)

        def address(at: int) -> Any:
            panel = context.make_array(signature.args[at])(context, builder, arguments[at])
            return builder.gep(builder.bitcast(panel.data, row.as_pointer()), [arguments[at + 1]])

        factors = ir.Constant(row, ir.Undefined)
        for lane in range(LANES):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        scaled = builder.fmul(factors, builder.load(address(3), align=4))
        builder.store(builder.fadd(builder.load(address(0), align=4), scaled), address(0), align=4)

    return types.void(target, types.intp, target.dtype, source, types.intp), generate


_add_row: Any = intrinsic(_define_add_row)


@kernel
def gather(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, V: np.ndarray, out: np.ndarray
) -> None:
    """out += rows @ V."""
    for row in range(len(starts) - 1):
        # Unsigned positions spare the test for a negative index.
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            _add_row(out, row, values[cell], V, columns[cell])


@kernel
def scatter(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, U: np.ndarray, out: np.ndarray
) -> None:
    """out += rowsᵀ @ U."""
    for row in range(len(starts) - 1):
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            _add_row(out, columns[cell], values[cell], U, row)
