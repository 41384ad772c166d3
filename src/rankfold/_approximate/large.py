"""The SVD of input that is too large, or not stored densely enough, for one call of LAPACK."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._approximate import halves
from rankfold._approximate.dense import Dense
from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.operator import Operator
from rankfold._approximate.rank_choice import RankChoice, choose_rank, rank_for_error
from rankfold._approximate.ranks.scattered import unless_scattered
from rankfold._approximate.ranks.whole import EXACT, WIDEST
from rankfold._approximate.request import Request
from rankfold._approximate.stages import Search
from rankfold._core.convergence import Monitor
from rankfold._core.elsewhere import fetch
from rankfold._core.matrix import Matrix
from rankfold._core.settings import check_memory
from rankfold._engine.blocks import allocate, map_blocks
from rankfold._engine.linalg import binary_scale, peak_signs
from rankfold._engine.places import in_memory, sum_whole
from rankfold._engine.threads import own_threads

# Steps cost little each and a flat spectrum needs many, so the default limit is only a backstop.
_MAX_ITER = 2000


def of_dense(matrix: Matrix, request: Request) -> LowRank | None:
    """None if a cell is not finite."""
    X = matrix.values
    monitor, rng = _begin(X.shape, request, in_memory(X))
    # A GPU solves an eigenproblem of this size in the time of a few Lanczos steps.
    narrow = halves.on_gpu(X) and min(X.shape) <= 2048
    through_gram = narrow or _gram_is_cheaper(X.shape, request.rank)
    by_halves = halves.suits(X, request.rank, request.tol)
    repeated = not (through_gram or by_halves)
    with own_threads():
        A = Dense(X, request.center, repeated)
        # Reading the cells for faults is a pass that an ordinary sum of squares makes needless.
        # Lanczos squares that sum again, and must stay within float32's range.
        if not (1e-12 < A.total + A.offset < 1e24 and A.total < 1e18):
            if matrix.has_gaps or matrix.magnitude == np.inf:
                return None
            scale = binary_scale(matrix.magnitude)
            A = Dense(_divided(X, scale), request.center, repeated)
            A.scale = scale
    search = Search(A, request.rank, request.error or 0, monitor, rng, through_gram, by_halves)
    return replace(_solve(search, X, X.dtype.type, request), labels=matrix.labels)


def of_operator(
    X: Any, kind: type[np.floating], request: Request, units: np.ndarray | None
) -> LowRank:
    """For a sparse matrix, in memory or on a cluster, or a LinearOperator, divided by `units`."""
    monitor, rng = _begin(X.shape, request, in_memory(X))
    A: Operator
    with own_threads():
        if not in_memory(X):
            from rankfold._approximate.sparse_chunks import SparseChunks

            A = SparseChunks(X, request.center, 1.0 if units is None else units)
        elif hasattr(X, "tocsr"):
            from rankfold._approximate.sparse import Sparse

            A = Sparse(X, request.center, units)
        else:
            from rankfold._approximate.matrix_free import MatrixFree

            A = MatrixFree(X, request.center, units, request.error is not None, rng)
    return _solve(Search(A, request.rank, request.error or 0, monitor, rng), X, kind, request)


def _divided(X: Any, scale: float) -> Any:
    return map_blocks(np.divide, [X], scale, out=allocate(X, dtype=X.dtype))


def _begin(
    shape: tuple[int, ...], request: Request, holds_rows: bool = True
) -> tuple[Monitor, np.random.Generator]:
    size = (24 * sum(shape) if holds_rows else 8 * shape[1]) * (request.rank or 1)
    check_memory(size, f"An SVD of a {shape[0]:,} × {shape[1]:,} matrix", "Ask for a lower rank.")
    monitor = request.limits.monitor("svd", "error in the singular values", request.tol, _MAX_ITER)
    return monitor, np.random.default_rng(request.rng)


def _gram_is_cheaper(shape: tuple[int, ...], rank: int | None) -> bool:
    """Compare multiplications. An eigenproblem of size n costs about as much as 40 n³ of them."""
    m, n = max(shape), min(shape)
    basis = 3 * (rank or 64) + 120
    return m * n * n + 40 * n**3 < 8 * m * n * basis + 100 * basis**3


def _choose(search: Search, X: Any, kind: type[np.floating], request: Request) -> RankChoice:
    A = search.A
    # A sketch would mix the known cells with the filled ones.
    if isinstance(A, Dense) and (A.shape[1] <= WIDEST or request.known is not None):
        gram = (lambda: fetch(A.gram())) if search.through_gram and A.scale == 1 else None
        return choose_rank(X, center=request.center, known=request.known, leading=True, gram=gram)
    from rankfold._approximate.ranks.sketch import choose_by_sketch

    with own_threads():
        return choose_by_sketch(A, kind, search.rng)


def _solve(search: Search, X: Any, kind: type[np.floating], request: Request) -> LowRank:
    A, choice = search.A, None
    if request.rank is None and request.error is None:
        choice = unless_scattered(_choose(search, X, kind, request), X)
        search = replace(search, rank=choice.rank)
        if choice.rank and not choice.equalised and A.shape[1] > WIDEST and request.known is None:
            # A sketch can merge components, so an exact rank is counted on A itself.
            search = replace(search, rank=None, error=100 * float(np.finfo(kind).eps))
    with own_threads():
        found, converged = search.run()
    rank, goal = search.rank, search.error
    left, s, right = found.U, found.s, found.V
    beyond = math.sqrt(found.remainder)
    if goal:
        choice = rank_for_error(s * A.scale, beyond * A.scale, goal)
        rank = choice.rank
        if converged and request.error is None:
            choice = replace(choice, reason=EXACT.format(rank))
    error = math.hypot(beyond, *s[rank:]) / (math.hypot(beyond, *s) or 1.0)
    left, right = (right, left) if A.transposed else (left, right)
    Vt = np.ascontiguousarray(fetch(right).T[:rank], kind)
    signs = peak_signs(Vt).astype(kind)
    Vt *= signs[:, np.newaxis]
    U = _leading(left, signs, A.rows)
    s, center = (s[:rank] * A.scale).astype(kind), (A.center * A.scale).astype(kind)
    run = search.monitor.finish(converged)
    fit = LowRank(U, s, Vt, center, error, convergence=run, choice=choice)
    return replace(fit, error_is_estimate=found.estimated, settings=request.record())


def _leading(U: Any, signs: np.ndarray, rows: Any) -> Any:
    """U's first columns times their signs, in the precision of those and in the place of `rows`."""

    def store(block: Any, out: Any) -> None:
        np.multiply(block[:, : len(signs)], signs, out=out)

    fits = U.shape[1] == len(signs) and U.dtype == signs.dtype and in_memory(U) == in_memory(rows)
    out = U if fits else allocate(rows, len(signs), signs.dtype)
    sum_whole(store, [U, out], writes=[out])
    return out
