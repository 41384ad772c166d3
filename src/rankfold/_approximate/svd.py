"""The truncated singular value decomposition of a dense matrix: the choice of route."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.rank_choice import choose_rank, rank_for_error
from rankfold._approximate.ranks.scattered import unless_scattered
from rankfold._approximate.request import Request
from rankfold._core.convergence import Convergence
from rankfold._core.limits import Limits
from rankfold._core.matrix import Matrix
from rankfold._engine.linalg import fix_signs
from rankfold._engine.places import admit, in_memory
from rankfold._engine.threads import own_threads

# LAPACK takes a few milliseconds for this many multiplications, and nothing is quicker to start.
_SMALL = 2**22


def truncated_svd(X: Any, rank: int | None = None, **settings: Any) -> LowRank:
    """`rankfold.svd` as a step of another solver: it takes no gaps, and draws no bar."""
    matrix = admit(X)
    result = of_matrix(matrix, Request(rank, limits=Limits(progress=False), **settings))
    if result is None:
        matrix.check_cells(gaps=False)
    assert result
    return result


def of_matrix(matrix: Matrix, request: Request) -> LowRank | None:
    """None if a cell is not finite."""
    X = matrix.values
    request.check(X.shape)
    if in_memory(X) and X.size * min(X.shape) <= _SMALL:
        return _by_lapack(matrix, request)
    from rankfold._approximate.large import of_dense

    return of_dense(matrix, request)


def _by_lapack(matrix: Matrix, request: Request) -> LowRank | None:
    """The whole SVD, cut short. None if a cell is not finite."""
    X, rank = matrix.values, request.rank
    # A finite sum of squares clears every cell in a third of the time that looking takes.
    if not (math.isfinite(np.vdot(X, X)) or np.isfinite(X).all()):
        return None
    A, mean = X, np.zeros(X.shape[1], X.dtype)
    if request.center:
        # Taking the first row off first makes a constant column vanish exactly.
        A = np.subtract(X, X[0], dtype=np.float64)
        shift = np.ones(len(A)).dot(A) / len(A)
        A -= shift
        mean += X[0] + shift
    choice = None
    if rank is None and request.error is None:
        choice = choose_rank(X, center=request.center, known=request.known, leading=True)
        choice = unless_scattered(choice, X)
        rank = choice.rank
    # At this size BLAS's threads cost more than they save, but so does stopping them for a speck.
    with own_threads() if A.size > 4000 else nullcontext():
        leading = _leading(A, rank) if rank and A.size > 200 else None
        U, s, Vt = leading or np.linalg.svd(A, full_matrices=False)
    if request.error:
        choice = rank_for_error(s, 0.0, request.error)
        rank = choice.rank
    values = s.tolist()
    error = math.hypot(*values[rank:]) / (math.hypot(*values) or 1.0)
    U, s, Vt = U[:, :rank].astype(X.dtype), s[:rank].astype(X.dtype), Vt[:rank].astype(X.dtype)
    fix_signs(U, Vt)
    run = Convergence(seconds=request.limits.seconds)
    return LowRank(U, s, Vt, mean, error, matrix.labels, run, choice, settings=request.record())


def _leading(A: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Every value and the first vectors, from the Gram matrix, in a third of an SVD's time.

    None unless squaring leaves twelve digits in the values kept, and in the sum of the others.
    """
    tall = (A.T if len(A) < A.shape[1] else A).astype(np.float64, copy=False)
    if not 1e-200 < np.vdot(tall, tall) < 1e200:
        return None
    squares, V = np.linalg.eigh(tall.T.dot(tall))
    if squares[max(len(squares) - 1 - rank, 0)] < 1e-4 * squares[-1]:
        return None
    s, V = np.sqrt(np.maximum(squares, 0.0))[::-1], V[:, : -rank - 1 : -1].copy()
    U = tall.dot(V / s[:rank])
    return (V, s, U.T) if len(A) < A.shape[1] else (U, s, V.T)
