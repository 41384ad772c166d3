"""The kernel of the factor model: one small ridge regression for each row, or each column."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rankfold._completion.lines import Lines
from rankfold._engine.jit import kernel

# Small systems are solved side by side, so that the innermost loop is long and vectorises.
_LANES = 64


class Solved(NamedTuple):
    """Each line's solution, the diagonal of its inverse, and its squared error."""

    mean: np.ndarray
    inverse: np.ndarray
    error: np.ndarray


def solve_lines(
    lines: Lines,
    regressors: np.ndarray,
    blur: np.ndarray,
    center: np.ndarray,
    penalty: np.ndarray,
    *,
    invert: bool,
) -> Solved:
    """For each line, with values x and the rows [V, c, w] of `regressors` that it crosses, minimise

        ‖w x − V u‖² + sum(c) ⟨blur, u²⟩ + ⟨penalty, (u − center)²⟩.

    The middle term is what doubt about V adds to the expected error, and counts as error.
    The inverse is left at zero unless `invert`.
    """
    out = Solved(np.empty_like(center), np.zeros(center.shape, center.dtype), np.empty(len(center)))

    def solve(starts: np.ndarray, span: slice) -> None:
        prior, found = (center[span], penalty[span]), (part[span] for part in out)
        _solve(starts, lines.others, lines.values, regressors, blur, *prior, invert, *found)

    lines.each_span(solve)
    return out


@kernel
def _solve(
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
    count, k = center.shape
    width, dtype = min(_LANES, count), mean.dtype
    gathered, gram, right = np.empty((256, k), dtype), np.empty((k, k), dtype), np.empty(k, dtype)
    # The lower triangles of [[V'V, V'x], [x'V, x'x]], with the penalties added.
    A = np.empty((k + 1, k + 1, width), dtype)
    x, diagonal = np.empty((k, width), dtype), np.empty((k, width), dtype)
    for first in range(0, count, width):
        lanes = min(width, count - first)
        for i in range(k):
            for j in range(i + 1):
                for lane in range(lanes):
                    A[i, j, lane] = 0
        for lane in range(lanes):
            line = first + lane
            cell, stop, doubt, square = starts[line], starts[line + 1], 0.0, 0.0
            for d in range(k):
                right[d] = penalty[line, d] * center[line, d]
                square += right[d] * center[line, d]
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
                A[d, d, lane] += doubt * blur[d] + penalty[line, d]
                A[k, d, lane] = right[d]
            A[k, k, lane] = square
        _factorise(A, lanes)
        if invert:
            _invert_diagonal(A, lanes, x, diagonal)
        _substitute(A, lanes, x)
        for lane in range(lanes):
            line = first + lane
            error[line] = A[k, k, lane]
            for d in range(k):
                mean[line, d] = x[d, lane]
                error[line] -= penalty[line, d] * (x[d, lane] - center[line, d]) ** 2
                if invert:
                    inverse[line, d] = diagonal[d, lane]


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
