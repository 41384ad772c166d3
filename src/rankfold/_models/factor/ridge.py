"""The kernel of the factor model: one small ridge regression for each row, or each column."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rankfold._engine.intrinsics import TILE_BYTES, TILE_ROWS, add_tile
from rankfold._engine.jit import inner, kernel

# Small systems are solved side by side, so that the innermost loop is long and vectorises.
_LANES = 64
# Cells whose regressors stay in the first cache from one tile to the next.
_BATCH = 96


class Solved(NamedTuple):
    """Each row's solution, the diagonal of its inverse, and its squared error."""

    mean: np.ndarray
    inverse: np.ndarray
    error: np.ndarray

    @classmethod
    def blank(cls, center: np.ndarray) -> Solved:
        return cls(
            np.empty_like(center), np.zeros(center.shape, center.dtype), np.empty(len(center))
        )


def pack_regressors(V: np.ndarray, spread: np.ndarray, root: np.ndarray) -> np.ndarray:
    """[V, zeros, spread, root], a whole number of tiles wide."""
    packed = np.zeros((len(V), -(-(V.shape[1] + 2) // TILE_ROWS) * TILE_ROWS), V.dtype)
    packed[:, : V.shape[1]], packed[:, -2], packed[:, -1] = V, spread, root
    return packed


def normal_equations(
    starts: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    regressors: np.ndarray,
    blur: np.ndarray,
) -> np.ndarray:
    """All that `solve_span` reads from these cells, in a form that adds up over sets of cells."""
    size, firsts = len(blur) + 1, range(0, len(starts) - 1, _LANES)
    A, lower = np.zeros((size, size, _LANES), values.dtype), np.tril_indices(size)
    packed = np.empty((len(firsts), len(lower[0]), _LANES), values.dtype)
    for batch, first in zip(packed, firsts, strict=True):
        _gather(starts[first : first + _LANES + 1], indices, values, regressors, blur, A)
        batch[:] = A[lower]
    return packed


def solve_equations(
    packed: np.ndarray, center: np.ndarray, penalty: np.ndarray, invert: bool
) -> Solved:
    """Finish the regressions from a sum of `normal_equations`."""
    out, size = Solved.blank(center), center.shape[1] + 1
    A, lower = np.zeros((size, size, _LANES), packed.dtype), np.tril_indices(size)
    for index, batch in enumerate(packed):
        A[lower], rows = batch, slice(index * _LANES, (index + 1) * _LANES)
        _finish(A, center[rows], penalty[rows], invert, *(part[rows] for part in out))
    return out


@kernel
def solve_span(
    starts: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    regressors: np.ndarray,
    blur: np.ndarray,
    center: np.ndarray,
    penalty: np.ndarray,
    invert: bool,
    mean: np.ndarray,
    inverse: np.ndarray,
    error: np.ndarray,
) -> None:
    """The work of `SparseRows.solve`, on consecutive rows."""
    count, k = center.shape
    width = min(_LANES, count)
    A = np.empty((k + 1, k + 1, width), mean.dtype)
    for first in range(0, count, width):
        _gather(starts[first : first + width + 1], indices, values, regressors, blur, A)
        rows = slice(first, first + width)
        _finish(A, center[rows], penalty[rows], invert, mean[rows], inverse[rows], error[rows])


@kernel
def _gather(
    starts: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    regressors: np.ndarray,
    blur: np.ndarray,
    A: np.ndarray,
) -> None:
    """Write each row's lower triangle of [[V'V, V'x], [x'V, x'x]], spread included, to a lane."""
    k, width = len(blur), regressors.shape[1]
    # Tiles are read and written unchecked.
    assert width % TILE_ROWS == 0
    picks, weights = np.empty(_BATCH, np.intp), np.empty(_BATCH, regressors.dtype)
    # Below V'V come V'x, and a row for the tiles that would count it twice.
    gram = np.empty((width + 2, width), regressors.dtype)
    for lane in range(len(starts) - 1):
        cell, stop, spread, square = starts[lane], starts[lane + 1], 0.0, 0.0
        gram.fill(0)
        while cell < stop:
            count = 0
            while cell < stop and count < _BATCH:
                if not np.isnan(values[cell]):
                    other = np.uint32(indices[cell])
                    weight = values[cell] * regressors[other, width - 1]
                    picks[count], weights[count] = other, weight
                    spread += regressors[other, width - 2]
                    square += weight * weight
                    count += 1
                cell += 1
            for i in range(0, k, TILE_ROWS):
                extra = width + (i + TILE_ROWS < k)
                for j in range(0, min(i + TILE_ROWS, k), TILE_BYTES // gram.itemsize):
                    add_tile(regressors, picks, weights, count, i, j, gram, extra)
        for i in range(k):
            for j in range(i):
                A[i, j, lane] = gram[i, j]
            A[i, i, lane] = gram[i, i] + spread * blur[i]
            A[k, i, lane] = gram[width, i]
        A[k, k, lane] = square


@kernel
def _finish(
    A: np.ndarray,
    center: np.ndarray,
    penalty: np.ndarray,
    invert: bool,
    mean: np.ndarray,
    inverse: np.ndarray,
    error: np.ndarray,
) -> None:
    """Add the penalties to what `_gather` wrote, and solve."""
    lanes, k = center.shape
    x, diagonal = np.empty((k, lanes), A.dtype), np.empty((k, lanes), A.dtype)
    for lane in range(lanes):
        square = 0.0
        for d in range(k):
            pull = penalty[lane, d] * center[lane, d]
            A[d, d, lane] += penalty[lane, d]
            A[k, d, lane] += pull
            square += pull * center[lane, d]
        A[k, k, lane] += square
    _factorise(A, lanes)
    if invert:
        _invert_diagonal(A, lanes, x, diagonal)
    _substitute(A, lanes, x)
    for lane in range(lanes):
        error[lane] = A[k, k, lane]
        for d in range(k):
            mean[lane, d] = x[d, lane]
            error[lane] -= penalty[lane, d] * (x[d, lane] - center[lane, d]) ** 2
            if invert:
                inverse[lane, d] = diagonal[d, lane]


@inner
def _factorise(A: np.ndarray, lanes: int) -> None:
    """Cholesky in place, leaving reciprocals on the diagonal and the minimum in the last corner."""
    k = len(A) - 1
    rounding = np.finfo(A.dtype).eps
    floor = np.empty(lanes, A.dtype)
    for j in range(k + 1):
        for lane in range(lanes):
            floor[lane] = rounding * A[j, j, lane]
        for i in range(j, k + 1):
            for p in range(j):
                for lane in range(lanes):
                    A[i, j, lane] -= A[i, p, lane] * A[j, p, lane]
        if j < k:
            for lane in range(lanes):
                A[j, j, lane] = 1 / np.sqrt(max(A[j, j, lane], floor[lane]))
        for i in range(j + 1, k + 1):
            for lane in range(lanes):
                A[i, j, lane] *= A[j, j, lane]


@inner
def _substitute(A: np.ndarray, lanes: int, x: np.ndarray) -> None:
    """Finish the solve: the factor's last row has already been through forward substitution."""
    k = len(x)
    for j in range(k - 1, -1, -1):
        for lane in range(lanes):
            x[j, lane] = A[k, j, lane]
        for i in range(j + 1, k):
            for lane in range(lanes):
                x[j, lane] -= A[i, j, lane] * x[i, lane]
        for lane in range(lanes):
            x[j, lane] *= A[j, j, lane]


@inner
def _invert_diagonal(A: np.ndarray, lanes: int, x: np.ndarray, diagonal: np.ndarray) -> None:
    """The inverse's diagonal holds the squared lengths of the inverse factor's columns."""
    for j in range(len(x)):
        for lane in range(lanes):
            x[j, lane] = A[j, j, lane]
            diagonal[j, lane] = x[j, lane] * x[j, lane]
        for i in range(j + 1, len(x)):
            for lane in range(lanes):
                x[i, lane] = 0
            for p in range(j, i):
                for lane in range(lanes):
                    x[i, lane] -= A[i, p, lane] * x[p, lane]
            for lane in range(lanes):
                x[i, lane] *= A[i, i, lane]
                diagonal[j, lane] += x[i, lane] * x[i, lane]
