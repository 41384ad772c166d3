"""Linear algebra that several solvers share. It calls NumPy's BLAS only, never SciPy's.

The products and factorisations are for matrices with many rows and few columns, in any place.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rankfold._core.elsewhere import each_block
from rankfold._core.matrix import largest_cell
from rankfold._engine.blocks import allocate, map_blocks, sum_blocks
from rankfold._engine.places import in_memory, sum_whole

# Thin blocks need this many rows to be worth a thread's while.
_ROWS = 2048
_EPSILON = float(np.finfo(np.float64).eps)
# A round of `thin_qr` gains seven digits, so four are enough for any matrix.
_ROUNDS = 8


def binary_scale(magnitude: float) -> float:
    """A power of two near `magnitude`: dividing by it is exact, and keeps squares in range."""
    return math.ldexp(1.0, math.frexp(magnitude)[1] - 1) if magnitude > 0 else 1.0


def sum_of_squares(block: Any) -> Any:
    """In float64, with no copy. In memory, each row is summed in its own precision."""
    if isinstance(block, np.ndarray):
        return np.vecdot(block, block).sum(dtype=np.float64)
    return block.sum_of_squares()


@np.errstate(over="ignore")
def norm_and_count(M: Any) -> tuple[list[float], float]:
    """The Frobenius norm of a block's known cells, in a list for `math.hypot`, and their number."""
    M = M.astype(np.float64, copy=False)
    if 1e-200 < (squares := float(np.vdot(M, M))) < math.inf:
        return [math.sqrt(squares)], M.size
    seen, unit = M == M, binary_scale(largest_cell(M))
    M = np.where(seen, M / unit, 0)
    return [unit * math.sqrt(np.vdot(M, M))], float(seen.sum())


def peak_signs(Vt: np.ndarray) -> np.ndarray:
    """The sign of each row's peak: the first entry near it, so that rounding decides no tie."""
    sizes = np.abs(Vt)
    peaks = (sizes >= 0.999 * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    return np.copysign(1, Vt[np.arange(len(Vt)), peaks])


def fix_signs(U: np.ndarray, Vt: np.ndarray) -> None:
    """Flip pairs of singular vectors in place, so that each row of Vt peaks above zero."""
    signs = peak_signs(Vt)
    U *= signs
    Vt *= signs[:, np.newaxis]


def sum_tall(step: Any, matrices: list[Any], *operands: Any, **options: Any) -> Any:
    """As `sum_blocks`, in blocks that outweigh a Gram matrix. One alone keeps BLAS's threads."""
    rows = max(_ROWS, 2 * min(matrices[0].shape))
    tall = len(matrices[0]) >= 2 * rows
    return (sum_blocks if tall else sum_whole)(step, matrices, *operands, min_rows=rows, **options)


def inner(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """AᵀB."""
    return sum_blocks(lambda left, right: left.T @ right, [A, B], min_rows=_ROWS)


def combine(A: np.ndarray, weights: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """A @ weights, in A's precision. `out` may be A."""
    out = allocate(A, weights.shape[1], A.dtype) if out is None else out
    return map_blocks(np.matmul, [A], weights.astype(A.dtype), out=out, min_rows=_ROWS)


def project_off(A: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Take the span of an orthonormal basis out of A, in place. Return what was taken: basisᵀA."""

    def subtract(known: np.ndarray, block: np.ndarray, weights: np.ndarray) -> None:
        block -= known @ weights

    weights = inner(basis, A)
    sum_blocks(subtract, [basis, A], weights, writes=[A], min_rows=_ROWS)
    return weights


def column_means(A: Any) -> np.ndarray:
    return sum_whole(lambda block: block.sum(axis=0, dtype=np.float64), [A]) / len(A)


def column_moments(X: Any, *, sparse: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of each column's known cells. Sparse blocks are CSR."""
    step, rows = (_sparse_sums, X.shape[0]) if sparse else (_dense_sums, 16)
    zeros = np.zeros(X.shape[1])
    counts, sums, sizes = sum_blocks(step, [X], zeros, zeros + 1, np.abs, min_rows=rows)
    counts = np.maximum(counts, 1)
    # In units of the mean size, no square overflows. The second pass also corrects the mean.
    means, sizes = sums / counts, np.where(sizes > 0, sizes / counts, 1.0)
    _, sums, squares = sum_blocks(step, [X], means, sizes, np.square, min_rows=rows)
    variances = squares / counts - (sums / counts) ** 2
    varies = variances > np.finfo(np.float64).eps ** 2
    return means + sizes * sums / counts, sizes * np.sqrt(variances * varies)


def _dense_sums(block: Any, origin: np.ndarray, unit: np.ndarray, size: np.ufunc) -> Any:
    known = block == block
    cells = np.where(known, (block - origin) / unit, 0.0)
    return known.sum(axis=0), cells.sum(axis=0), size(cells).sum(axis=0)


def _sparse_sums(block: Any, origin: np.ndarray, unit: np.ndarray, size: np.ufunc) -> Any:
    (rows, width), at = block.shape, block.indices
    absent, zero = rows - np.bincount(at, minlength=width), -origin / unit
    cells = (block.data - origin[at]) / unit[at]
    sums = (np.bincount(at, f(cells), width) + absent * f(zero) for f in (np.positive, size))
    return rows, *sums


def shifted(A: Any, row: np.ndarray) -> Any:
    """A − row, in A's place."""
    return A - row if in_memory(A) else map_blocks(np.subtract, [A], row, out=allocate(A))


def whitener(gram: np.ndarray, rounding: float) -> np.ndarray:
    """W such that A W is orthonormal, from AᵀA: shifted Cholesky QR.

    `rounding` is the Gram matrix's relative error. Directions that hold only that are shrunk.
    """
    floor = rounding**2 * float(gram.max()) or 1.0
    lengths = np.sqrt(np.maximum(gram.diagonal(), floor, dtype=float))
    cosines = (gram + gram.T) / (2 * np.outer(lengths, lengths))
    np.fill_diagonal(cosines, 1 + rounding * np.abs(cosines).sum(axis=0).max())
    try:
        inverse_root = np.linalg.inv(np.linalg.cholesky(cosines)).T
    except np.linalg.LinAlgError:
        # The most negative eigenvalue shows how large the rounding really is.
        values, vectors = np.linalg.eigh(cosines)
        inverse_root = vectors / np.sqrt(np.maximum(values, 10 * abs(values[0]) + rounding))
    return inverse_root / lengths[:, np.newaxis]


def thin_svd(A: np.ndarray, condition: float = 10) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The SVD of A, which it may overwrite.

    Columns that are far from dependent, whatever their lengths, go the quick way through their
    Gram matrix, whose `condition` multiplies the rounding in the orthogonality of U.
    """
    gram = inner(A, A).astype(np.float64)
    lengths = np.sqrt(gram.diagonal())
    if len(lengths) and lengths.min() > 0:
        values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
        if values[0] * condition > values[-1]:
            P, s, Vt = np.linalg.svd((vectors * np.sqrt(values)).T * lengths)
            return combine(A, vectors / np.outer(lengths, np.sqrt(values)) @ P, out=A), s, Vt
    if in_memory(A):
        return np.linalg.svd(A, full_matrices=False)
    Q, R = thin_qr(A)
    P, s, Vt = np.linalg.svd(R)
    return combine(Q, P, out=Q), s, Vt


def thin_qr(A: Any) -> tuple[Any, np.ndarray]:
    """A = QR, with Q orthonormal and in A's place. R is triangular only where LAPACK can reach A.

    Elsewhere Q is whitened by its own Gram matrix until that is the identity (Stathopoulos and Wu).
    """
    if in_memory(A):
        return np.linalg.qr(A)
    width, scale = A.shape[1], binary_scale(max(each_block(A, largest_cell)) if A.size else 0)
    Q, R = map_blocks(np.divide, [A], np.float64(scale), out=allocate(A)), np.eye(width)
    for seed in range(_ROUNDS if width else 0):
        gram = inner(Q, Q)
        shares = np.sqrt(gram.diagonal()) * np.linalg.norm(R, axis=1)
        # A column that holds only rounding may never part from the others, so it starts afresh.
        if (lost := shares <= _EPSILON * shares.max()).any():
            map_blocks(_redraw, [Q], lost, seed, out=Q, min_rows=max(_ROWS, 2 * width))
            gram, R[lost] = inner(Q, Q), 0
        lengths = np.sqrt(gram.diagonal())
        values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
        roots = np.sqrt(np.maximum(values, _EPSILON * values[-1]))
        combine(Q, vectors / np.outer(lengths, roots), out=Q)
        R = (vectors * roots).T * lengths @ R
        if 10 * values[0] > values[-1]:
            break
    return Q, R * scale


def _redraw(block: Any, columns: np.ndarray, seed: int) -> Any:
    return block * ~columns + np.random.default_rng(seed).standard_normal(block.shape) * columns
