"""The truncated singular value decomposition: the checks at the door, and the choice of route."""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

import rankfold
from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.rank_choice import choose_rank, rank_for_error
from rankfold._approximate.request import Request
from rankfold._core.convergence import Convergence
from rankfold._core.errors import InputError
from rankfold._core.matrix import Matrix
from rankfold._engine.linalg import fix_signs
from rankfold._engine.places import admit, in_memory
from rankfold._engine.threads import own_threads

# LAPACK takes a few milliseconds for this many multiplications, and nothing is quicker to start.
_SMALL = 2**22


def svd(
    X: Any,
    rank: int | None = None,
    *,
    error: float | None = None,
    center: bool = False,
    tol: float = 1e-6,
    rng: Any = 0,
    max_iter: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> LowRank:
    """Minimise ‖X − center − U diag(s) Vt‖ in the Frobenius norm, at a given or chosen rank.

    Parameters
    ----------
    X
        An array, a data frame, a SciPy sparse matrix (absent cells are zeros) or a
        LinearOperator. Gaps in a dense table are first filled by `rankfold.complete`. A memory
        map, a tall Dask array, or a PyTorch or CuPy array is worked on where it is, and the
        large results stay there. Those must have no gaps.
    rank, error
        The number of components, or the relative error that the fewest possible must meet.
        With neither, the components that stand clear of the noise are kept.
    center
        Take each column's mean off first, as PCA does. Sparse input stays sparse.
    tol
        The relative error allowed in each singular value.
    rng
        A seed or a NumPy generator, for the starting vectors.
    max_iter, time_limit, progress
        Limits on the Krylov steps and their seconds, and whether to show a bar.

    Examples
    --------
    >>> import numpy as np, rankfold as rf
    >>> X = np.outer([1, 2, 3, 4], [1, 0, 2]) + np.outer([1, -1, 1, -1], [0, 1, 0])
    >>> rf.svd(X).rank, rf.svd(X, error=0.2).rank
    (2, 1)
    """
    request = Request(rank, error, center, tol, rng, max_iter, time_limit, progress)
    if not isinstance(X, np.ndarray) and _is_sparse_or_operator(X):
        from rankfold._approximate.large import of_operator

        return of_operator(X, request)
    matrix = admit(X)
    request.check(matrix.values.shape)
    local = in_memory(matrix.values)
    if local and matrix.values.size * min(matrix.values.shape) <= _SMALL:
        result = _by_lapack(matrix, request)
    else:
        from rankfold._approximate.large import of_dense

        result = of_dense(matrix, request)
    return result or _with_gaps(matrix.check_cells(gaps=local), request)


def _is_sparse_or_operator(X: Any) -> bool:
    # Asking the type keeps a data frame with a column of either name out.
    return hasattr(type(X), "tocsr") or hasattr(type(X), "rmatmat")


def _by_lapack(matrix: Matrix, request: Request) -> LowRank | None:
    """The whole SVD, cut short. None if a cell is not finite."""
    started, X, rank = perf_counter(), matrix.values, request.rank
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
        choice = choose_rank(X, center=request.center)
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
    run = Convergence(seconds=perf_counter() - started)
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


def _with_gaps(matrix: Matrix, request: Request) -> LowRank:
    # The completion models are built on this room, so they are reached by their public name.
    complete: Any = rankfold.complete
    limits = {name: getattr(request, name) for name in ("rng", "time_limit", "progress")}
    gaps = np.isnan(matrix.values)
    if (empty := np.flatnonzero(gaps.all(axis=0))).size:
        raise InputError(f"Column {matrix.labels.names(empty[:1], 1)[0]!r} has no value. Drop it.")
    completion = complete(matrix.values, **limits)
    result = svd(completion.filled, **vars(request))
    run = result.convergence if completion.convergence.converged else completion.convergence
    return replace(result, labels=matrix.labels, convergence=run, filled_cells=int(gaps.sum()))
