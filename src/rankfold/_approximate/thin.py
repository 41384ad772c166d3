"""Products and factorisations of matrices with many rows and few columns."""

import numpy as np

from rankfold._engine.blocks import map_blocks, sum_blocks

# Thin blocks need this many rows to be worth a thread's while.
_ROWS = 2048


def inner(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """AᵀB."""
    return sum_blocks(lambda left, right: left.T @ right, [A, B], min_rows=_ROWS)


def combine(A: np.ndarray, weights: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """A @ weights, in A's precision. `out` may be A."""
    out = np.empty((len(A), weights.shape[1]), A.dtype) if out is None else out
    return map_blocks(np.matmul, [A], weights.astype(A.dtype), out=out, min_rows=_ROWS)


def project_off(A: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Take the span of an orthonormal basis out of A, in place. Return what was taken: basisᵀA."""

    def subtract(known: np.ndarray, block: np.ndarray, weights: np.ndarray) -> None:
        block -= known @ weights

    weights = inner(basis, A)
    sum_blocks(subtract, [basis, A], weights, min_rows=_ROWS)
    return weights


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
    return np.linalg.svd(A, full_matrices=False)
