"""The truncated singular value decomposition, and the choice of its route.

    minimise ‖X − U diag(s) Vt‖ at a given rank (Eckart and Young)

A small dense matrix goes to LAPACK. Any other becomes an operator, whose triplets `stages.py` finds
from its Gram matrix or by block Lanczos.
"""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rankfold._approximate import half_precision
from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.operators import Dense, MatrixFree, Operator, SparseChunks
from rankfold._approximate.rank_choice import (
    choose_by_sketch,
    choose_rank,
    rank_for_error,
    unless_scattered,
)
from rankfold._approximate.stages import StagedSearch
from rankfold._approximate.threshold import RankChoice
from rankfold._approximate.whole_spectrum import EXACT, WIDEST
from rankfold._core.convergence import Convergence, Monitor
from rankfold._core.elsewhere import fetch
from rankfold._core.errors import InputError
from rankfold._core.limits import Limits
from rankfold._core.matrix import Matrix
from rankfold._core.settings import check_count, check_memory, check_number, check_rng
from rankfold._engine.blocks import allocate, map_blocks
from rankfold._engine.linalg import binary_scale, fix_signs, peak_signs
from rankfold._engine.places import admit, in_memory, sum_whole
from rankfold._engine.threads import own_threads

# LAPACK takes a few milliseconds for this many multiplications, and nothing is quicker to start.
_SMALL = 2**22

# Steps cost little each and a flat spectrum needs many, so the default limit is only a backstop.
_MAX_ITER = 2000


@dataclass
class SvdOptions:
    rank: int | None
    error: float | None = None
    center: bool = False
    tol: float = 1e-6
    rng: Any = 0
    limits: Limits = field(default_factory=Limits)
    # Which cells of a filled table were observed.
    known: np.ndarray | None = None

    def check(self, shape: tuple[int, ...]) -> None:
        """Refuse a bad setting, whether or not the route for this shape would use it."""
        if self.rank is not None and self.error is not None:
            raise InputError("Give either rank or error, not both.")
        if not isinstance(self.center, int | np.bool_ | None):
            raise InputError(f"center must be True or False, not {self.center!r}.")
        self.center = bool(self.center)
        if self.rank is not None:
            self.rank = check_count("rank", self.rank, 1, min(shape))
        if self.error is not None:
            self.error = check_number("error", self.error, 0, 1)
        # Making a generator takes as long as a small SVD.
        if not (isinstance(self.rng, int) and self.rng >= 0):
            check_rng(self.rng)
        self.tol = check_number("tol", self.tol, 0, 1)

    def record(self) -> dict[str, Any]:
        """The settings that shape the answer, as plain data. A generator has no such form."""
        seed = self.rng if isinstance(self.rng, int) else None
        return {
            "rank": self.rank,
            "error": self.error,
            "center": self.center,
            "tol": self.tol,
            "rng": seed,
        }


def truncated_svd(X: Any, rank: int | None = None, **settings: Any) -> LowRank:
    """`rankfold.svd` as a step of another solver: it takes no gaps, and draws no bar."""
    matrix = admit(X)
    result = of_matrix(matrix, SvdOptions(rank, limits=Limits(progress=False), **settings))
    if result is None:
        matrix.check_cells(gaps=False)
    assert result
    return result


def of_matrix(matrix: Matrix, options: SvdOptions) -> LowRank | None:
    """None if a cell is not finite."""
    X = matrix.values
    options.check(X.shape)
    if in_memory(X) and X.size * min(X.shape) <= _SMALL:
        return _by_lapack(matrix, options)
    return of_dense(matrix, options)


def _by_lapack(matrix: Matrix, options: SvdOptions) -> LowRank | None:
    """The whole SVD, cut short. None if a cell is not finite."""
    X, rank = matrix.values, options.rank
    # A finite sum of squares clears every cell in a third of the time that looking takes.
    if not (math.isfinite(np.vdot(X, X)) or np.isfinite(X).all()):
        return None
    A, mean = X, np.zeros(X.shape[1], X.dtype)
    if options.center:
        # Taking the first row off first makes a constant column vanish exactly.
        A = np.subtract(X, X[0], dtype=np.float64)
        shift = np.ones(len(A)).dot(A) / len(A)
        A -= shift
        mean += X[0] + shift
    choice = None
    if rank is None and options.error is None:
        choice = choose_rank(X, center=options.center, known=options.known, leading=True)
        choice = unless_scattered(choice, X)
        rank = choice.rank
    # At this size BLAS's threads cost more than they save, but so does stopping them for a speck.
    with own_threads() if A.size > 4000 else nullcontext():
        leading = _leading(A, rank) if rank and A.size > 200 else None
        U, s, Vt = leading or np.linalg.svd(A, full_matrices=False)
    if options.error:
        choice = rank_for_error(s, 0.0, options.error)
        rank = choice.rank
    values = s.tolist()
    error = math.hypot(*values[rank:]) / (math.hypot(*values) or 1.0)
    U, s, Vt = U[:, :rank].astype(X.dtype), s[:rank].astype(X.dtype), Vt[:rank].astype(X.dtype)
    fix_signs(U, Vt)
    run = Convergence(seconds=options.limits.seconds)
    return LowRank(U, s, Vt, mean, error, matrix.labels, run, choice, settings=options.record())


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


def of_dense(matrix: Matrix, options: SvdOptions) -> LowRank | None:
    """None if a cell is not finite."""
    X = matrix.values
    monitor, rng = _begin(X.shape, options, in_memory(X))
    # A GPU solves an eigenproblem of this size in the time of a few Lanczos steps.
    narrow = half_precision.on_gpu(X) and min(X.shape) <= 2048
    through_gram = narrow or _gram_is_cheaper(X.shape, options.rank)
    in_half_precision = half_precision.suits(X, options.rank, options.tol)
    repeated = not (through_gram or in_half_precision)
    with own_threads():
        A = Dense(X, options.center, repeated)
        # Reading the cells for faults is a pass that an ordinary sum of squares makes needless.
        # Lanczos squares that sum again, and must stay within float32's range.
        if not (1e-12 < A.total + A.offset < 1e24 and A.total < 1e18):
            if matrix.has_gaps or matrix.magnitude == np.inf:
                return None
            scale = binary_scale(matrix.magnitude)
            A = Dense(_divided(X, scale), options.center, repeated)
            A.scale = scale
    search = StagedSearch(
        A, options.rank, options.error or 0, monitor, rng, through_gram, in_half_precision
    )
    return replace(_solve(search, X, X.dtype.type, options), labels=matrix.labels)


def of_operator(
    X: Any, kind: type[np.floating], options: SvdOptions, units: np.ndarray | None
) -> LowRank:
    """For a sparse matrix, in memory or on a cluster, or a LinearOperator, divided by `units`."""
    monitor, rng = _begin(X.shape, options, in_memory(X))
    A: Operator
    with own_threads():
        if not in_memory(X):
            A = SparseChunks(X, options.center, 1.0 if units is None else units)
        elif hasattr(X, "tocsr"):
            from rankfold._approximate.sparse import Sparse

            A = Sparse(X, options.center, units)
        else:
            A = MatrixFree(X, options.center, units, options.error is not None, rng)
    return _solve(StagedSearch(A, options.rank, options.error or 0, monitor, rng), X, kind, options)


def _divided(X: Any, scale: float) -> Any:
    return map_blocks(np.divide, [X], scale, out=allocate(X, dtype=X.dtype))


def _begin(
    shape: tuple[int, ...], options: SvdOptions, holds_rows: bool = True
) -> tuple[Monitor, np.random.Generator]:
    size = (24 * sum(shape) if holds_rows else 8 * shape[1]) * (options.rank or 1)
    check_memory(size, f"An SVD of a {shape[0]:,} × {shape[1]:,} matrix", "Ask for a lower rank.")
    monitor = options.limits.monitor("svd", "error in the singular values", options.tol, _MAX_ITER)
    return monitor, np.random.default_rng(options.rng)


def _gram_is_cheaper(shape: tuple[int, ...], rank: int | None) -> bool:
    """Compare multiplications. An eigenproblem of size n costs about as much as 40 n³ of them."""
    m, n = max(shape), min(shape)
    basis = 3 * (rank or 64) + 120
    return m * n * n + 40 * n**3 < 8 * m * n * basis + 100 * basis**3


def _choose(
    search: StagedSearch, X: Any, kind: type[np.floating], options: SvdOptions
) -> RankChoice:
    A = search.A
    # A sketch would mix the known cells with the filled ones.
    if isinstance(A, Dense) and (A.shape[1] <= WIDEST or options.known is not None):
        gram = (lambda: fetch(A.gram())) if search.through_gram and A.scale == 1 else None
        return choose_rank(X, center=options.center, known=options.known, leading=True, gram=gram)
    with own_threads():
        return choose_by_sketch(A, kind, search.rng)


def _solve(search: StagedSearch, X: Any, kind: type[np.floating], options: SvdOptions) -> LowRank:
    A, choice = search.A, None
    if options.rank is None and options.error is None:
        choice = unless_scattered(_choose(search, X, kind, options), X)
        search = replace(search, rank=choice.rank)
        if choice.rank and not choice.equalised and A.shape[1] > WIDEST and options.known is None:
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
        if converged and options.error is None:
            choice = replace(choice, reason=EXACT.format(rank))
    error = math.hypot(beyond, *s[rank:]) / (math.hypot(beyond, *s) or 1.0)
    left, right = (right, left) if A.transposed else (left, right)
    Vt = np.ascontiguousarray(fetch(right).T[:rank], kind)
    signs = peak_signs(Vt).astype(kind)
    Vt *= signs[:, np.newaxis]
    U = _signed_columns(left, signs, A.rows)
    s, center = (s[:rank] * A.scale).astype(kind), (A.center * A.scale).astype(kind)
    run = search.monitor.finish(converged)
    fit = LowRank(U, s, Vt, center, error, convergence=run, choice=choice)
    return replace(fit, error_is_estimate=found.estimated, settings=options.record())


def _signed_columns(U: Any, signs: np.ndarray, rows: Any) -> Any:
    """U's first columns times their signs, in the precision of those and in the place of `rows`."""

    def store(block: Any, out: Any) -> None:
        np.multiply(block[:, : len(signs)], signs, out=out)

    fits = U.shape[1] == len(signs) and U.dtype == signs.dtype and in_memory(U) == in_memory(rows)
    out = U if fits else allocate(rows, len(signs), signs.dtype)
    sum_whole(store, [U, out], writes=[out])
    return out
