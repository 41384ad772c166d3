"""The kernel of the factor model: one small ridge regression for each row, or each column."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rankfold._engine.jit import kernel

# Small systems are solved side by side, so that the innermost loop is long and vectorises.
_LANES = 64


class Solved(NamedTuple):
    """Each line's solution, the diagonal of its inverse, and its squared error."""

    mean: np.ndarray
    inverse: np.ndarray
    error: np.ndarray

    @classmethod
    def blank(cls, center: np.ndarray) -> Solved:
        return cls(
            np.empty_like(center), np.zeros(center.shape, center.dtype), np.empty(len(center))
        )


def normal_equations(
    starts: np.ndarray,
    others: np.ndarray,
    values: np.ndarray,
    regressors: np.ndarray,
    blur: np.ndarray,
) -> np.ndarray:
    """All that `solve_span` reads from these cells, in a form that adds up over sets of cells."""
    size, firsts = len(blur) + 1, range(0, len(starts) - 1, _LANES)
    A, lower = np.zeros((size, size, _LANES), values.dtype), np.tril_indices(size)
    packed = np.empty((len(firsts), len(lower[0]), _LANES), values.dtype)
    for batch, first in zip(packed, firsts, strict=True):
        _gather(starts[first : first + _LANES + 1], others, values, regressors, blur, A)
        batch[:] = A[lower]
    return packed


def solve_equations(
    packed: np.ndarray, center: np.ndarray, penalty: np.ndarray, invert: bool
) -> Solved:
    """Finish the regressions from a sum of `normal_equations`."""
    out, size = Solved.blank(center), center.shape[1] + 1
    A, lower = np.zeros((size, size, _LANES), packed.dtype), np.tril_indices(size)
    for index, batch in enumerate(packed):
        A[lower], lines = batch, slice(index * _LANES, (index + 1) * _LANES)
        _finish(A, center[lines], penalty[lines], invert, *(part[lines] for part in out))
    return out


@kernel
def solve_span(
    starts: np.ndarray,
    others: np.ndarray,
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
    """The work of `Lines.solve`, on consecutive lines."""
    count, k = center.shape
    width = min(_LANES, count)
    A = np.empty((k + 1, k + 1, width), mean.dtype)
    for first in range(0, count, width):
        _gather(starts[first : first + width + 1], others, values, regressors, blur, A)
        lines = slice(first, first + width)
        _finish(A, center[lines], penalty[lines], invert, mean[lines], inverse[lines], error[lines])


@kernel
def _gather(
    starts: np.ndarray,
    others: np.ndarray,
    values: np.ndarray,
    regressors: np.ndarray,
    blur: np.ndarray,
    A: np.ndarray,
) -> None:
    """Write each line's lower triangle of [[V'V, V'x], [x'V, x'x]], doubt included, to a lane."""
    k, lanes, dtype = len(blur), len(starts) - 1, A.dtype
    gathered, gram, right = np.empty((256, k), dtype), np.empty((k, k), dtype), np.empty(k, dtype)
    for i in range(k):
        for j in range(i + 1):
            for lane in range(lanes):
                A[i, j, lane] = 0
    for lane in range(lanes):
        cell, stop, doubt, square = starts[lane], starts[lane + 1], 0.0, 0.0
        for d in range(k):
            right[d] = 0
        while cell < stop:
            filled = 0
            while cell < stop and filled < len(gathered):
                if not np.isnan(values[cell]):
                    other = np.uint32(others[cell])
                    value = values[cell] * regressors[other, k + 1]
                    for d in range(k):
                        regressor = regressors[other, d]
                        gathered[filled, d] = regressor
                        right[d] += value * regressor
                    doubt += regressors[other, k]
                    square += value * value
                    filled += 1
                cell += 1
            if filled:
                np.dot(gathered[:filled].T, gathered[:filled], gram)
                for i in range(k):
                    for j in range(i + 1):
                        A[i, j, lane] += gram[i, j]
        for d in range(k):
            A[d, d, lane] += doubt * blur[d]
            A[k, d, lane] = right[d]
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


@kernel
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


@kernel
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


@kernel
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
