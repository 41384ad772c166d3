"""The leading directions of some rows that are gone, and of a batch of new ones.

    XᵀX ≈ DᵀD + BᵀB + (m b / (m + b)) δδᵀ

D stands for the m earlier rows, B holds the b new ones less their mean, and δ is the step between
the two means. What is cut off D is never negative, so the result understates every variance.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator

from rankfold._approximate.svd import SvdOptions, of_operator, truncated_svd
from rankfold._core.limits import Limits
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.linalg import binary_scale, peak_signs
from rankfold._engine.threads import own_threads

# Well within what one pass costs.
_TOLERANCE = 1e-3
_NARROW = 500


class Merged(NamedTuple):
    """The mean, the leading `values` and `axes` about it, and the squares that the batch added."""

    mean: np.ndarray
    values: np.ndarray
    axes: np.ndarray
    added: float


def merge(
    mean: np.ndarray, D: np.ndarray, count: float, rows: Any, rank: int, center: bool = True
) -> Merged:
    """`rows` are dense or sparse. Unless told to `center`, the squares are those about zero."""
    b, own = rows.shape[0], np.asarray(rows.mean(axis=0, dtype=np.float64)).ravel()
    step, shift = (own - mean) * math.sqrt(count * b / (count + b)) * center, own * center
    D = np.vstack([D, step]).astype(rows.dtype)
    rank = min(rank, len(D) + b, D.shape[1])
    if isinstance(rows, np.ndarray):
        stack = np.empty((len(D) + b, D.shape[1]), rows.dtype)
        stack[: len(D)], B = D, np.subtract(rows, shift.astype(rows.dtype), out=stack[len(D) :])
        added = np.einsum("ij,ij->i", B, B).sum(dtype=np.float64)
        values, axes = _leading(stack, rank)
    else:
        added = max(rows.multiply(rows).sum(dtype=np.float64) - b * shift @ shift, 0)
        options = SvdOptions(rank, tol=_TOLERANCE, limits=Limits(progress=False))
        found = of_operator(
            _stacked(D, rows, shift.astype(rows.dtype)), rows.dtype.type, options, None
        )
        values, axes = found.values, found.right
    mean = mean + (own - mean) * (b / (count + b))
    return Merged(mean, values, axes, float(added + step @ step))


def _leading(stack: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """No U is wanted, so of a tall and narrow stack its Gram matrix tells all."""
    m, n = stack.shape
    if n > min(m, _NARROW):
        found = truncated_svd(stack, rank, tol=_TOLERANCE)
        return found.values, found.right
    stack, unit = stack.astype(np.float64, copy=False), np.abs(stack[:: m // 64 + 1]).max()
    stack /= (unit := binary_scale(float(unit)))
    with own_threads():
        G, basis = sum_blocks(lambda B: B.T @ B, [stack], min_rows=m // 2), np.eye(n)
        if 4 * rank < n:
            # The earlier directions are nearly right, so two Krylov steps from them suffice.
            first = np.linalg.qr(stack[:rank].T)[0]
            basis = np.linalg.qr(np.hstack([first, second := G @ first, G @ second]))[0]
        squares, V = np.linalg.eigh(basis.T @ G @ basis)
    squares, axes = squares[-rank:], V.T[: -rank - 1 : -1] @ basis.T
    return unit * np.sqrt(squares[::-1].clip(0)), axes * peak_signs(axes)[:, np.newaxis]


def _stacked(D: np.ndarray, rows: Any, shift: np.ndarray) -> LinearOperator:
    def times(V: np.ndarray) -> np.ndarray:
        return np.concatenate([D @ V, rows @ V - shift @ V])

    def transposed(U: np.ndarray) -> np.ndarray:
        upper, lower = U[: len(D)], U[len(D) :]
        return D.T @ upper + rows.T @ lower - np.multiply.outer(shift, lower.sum(axis=0))

    shape = len(D) + rows.shape[0], D.shape[1]
    return LinearOperator(shape, times, transposed, times, D.dtype, transposed)
