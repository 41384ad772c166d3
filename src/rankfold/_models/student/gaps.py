"""The law of each row's gaps given its other cells, for one precision matrix P and many columns.

`conditioning.py` goes row by row, at p² + m³/2 multiplications for m gaps. Here the p² goes
to BLAS, and the m³/2 is shared. With the columns that lack most listed first, the gaps of one row
begin as those of the row before, and the factor of P[gaps, gaps] is renewed only past that point.
With 80 late starts and 10 stray gaps a row, that is a third of the work.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rankfold._engine.blocks import sum_blocks
from rankfold._engine.jit import inlined, inner, rolled

_LANES = 16


class Filled(NamedTuple):
    """Rows less their `mean`, with their gaps `filled`; their squared distances over the other
    cells, and the `counts` of those. `covariances` sums those of the fills, but for empty rows.
    """

    mean: np.ndarray
    filled: np.ndarray
    squares: np.ndarray
    counts: np.ndarray
    covariances: np.ndarray


def fill_gaps(Z: np.ndarray, mean: np.ndarray, P: np.ndarray, covariances: bool) -> Filled:
    """Condition each row of Z. The `covariances` are left empty unless they are asked for."""
    shape = P.shape if covariances else (0, 0)
    filled, squares, counts = np.empty(Z.shape), np.empty(len(Z)), np.full(len(Z), len(P))

    def step(block: Any, centred: np.ndarray, lengths: np.ndarray, counts: np.ndarray) -> Any:
        gaps, lower = np.isnan(np.subtract(block, mean, out=centred)), np.zeros(shape)
        if some := gaps.any():
            centred[gaps] = 0
        pulls = centred @ P
        np.einsum("ij,ij->i", centred, pulls, out=lengths)
        if some:
            by_column, by_row = gaps.sum(axis=0), gaps.sum(axis=1)
            order = np.argsort(-by_column, kind="stable")[: np.count_nonzero(by_column)]
            most = by_row.max() + _LANES
            work = np.zeros((2, most, most)), np.zeros((2, most)), np.empty((3, most), np.intp)
            _fill(np.ascontiguousarray(gaps), order, P, pulls, centred, lengths, lower, *work)
            counts -= by_row
        return lower

    lower = sum_blocks(step, [Z, filled, squares, counts], min_rows=max(len(P), 128))
    total = lower + lower.T - np.diag(lower.diagonal())
    return Filled(mean, filled, np.maximum(squares, 0), counts, total)


@rolled
def _fill(
    gaps: np.ndarray, order: np.ndarray, P: np.ndarray, pulls: np.ndarray, X: np.ndarray,
    squares: np.ndarray, lower: np.ndarray,
    matrices: np.ndarray, vectors: np.ndarray, lists: np.ndarray,
) -> None:  # fmt: skip
    """W is the inverse Cholesky factor for the columns `held`, whose covariance is thus WᵀW.

    Its row a has served since row born[a] of X. It is counted into C, and so `lower`, as it goes.
    """
    W, C, pull, fill = matrices[0], matrices[1], vectors[0], vectors[1]
    wanted, held, born, size = lists[0], lists[1], lists[2], 0
    for i in range(len(X) + 1):
        m = same = 0
        for j in order[: len(order) if i < len(X) else 0]:
            if gaps[i, j]:
                wanted[m] = j
                m += 1
        m *= m < len(P)
        while same < min(m, size) and wanted[same] == held[same]:
            same += 1
        for a in range(size - 1, same - 1 if len(lower) else size, -1):
            for b in range(a + 1):
                weight = (i - born[a]) * W[a, b]
                for c in range(_padded(b)):
                    C[b, c] += weight * W[a, c]
            for b in range(a + 1):
                lower[held[a], held[b]] += C[a, b]
                C[a, b] = 0.0
        for a in range(same, m):
            held[a], born[a] = wanted[a], i
            for b in range(a + 1):
                pull[b], fill[b] = P[held[a], held[b]], 0.0
            root = math.sqrt(max(pull[a] - _solve(W, pull, fill, a), 1e-14 * pull[a]))
            fill[a] = 1.0
            for b in range(a + 1):
                W[a, b] = fill[b] / root
        size = m
        if m:
            for a in range(m):
                pull[a], fill[a] = pulls[i, held[a]], 0.0
            squares[i] -= _solve(W, pull, fill, m)
            for a in range(m):
                X[i, held[a]] = fill[a]


@inner
def _solve(W: np.ndarray, v: np.ndarray, out: np.ndarray, size: int) -> float:
    """Take WᵀW v from `out`, and return ‖W v‖², for the first rows of W."""
    length = 0.0
    for a in range(size):
        total = 0.0
        for b in range(_padded(a)):
            total += W[a, b] * v[b]
        for b in range(_padded(a)):
            out[b] -= total * W[a, b]
        length += total * total
    return length


@inlined
def _padded(last: int) -> np.uint64:
    """W is zero past its diagonal, so a loop may run on to a whole number of vector registers."""
    return np.uint64((last // _LANES + 1) * _LANES)
