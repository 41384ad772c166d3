"""The SVD's entry points. They stand above `complete`, which fills any gaps first."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.rank_choice import rank_for_error
from rankfold._approximate.svd import SvdOptions, of_matrix, of_operator
from rankfold._core.errors import InputError, warn
from rankfold._core.labels import Labels
from rankfold._core.limits import Limits
from rankfold._core.matrix import Matrix, check_new_rows, float_type
from rankfold._core.settings import check_choice, check_memory
from rankfold._engine.blocks import allocate, map_blocks, sum_blocks
from rankfold._engine.linalg import column_moments, fix_signs, thin_svd
from rankfold._engine.places import (
    admit,
    admit_sparse,
    has_sparse_chunks,
    in_memory,
    with_known_shape,
)

# Rows held at a time, so that adding them to the factors is a matrix product.
BATCH = 16


def svd(
    X: Any,
    rank: int | None = None,
    *,
    error: float | None = None,
    center: bool = False,
    scale: Any = None,
    tol: float = 1e-6,
    rng: Any = 0,
    max_iter: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> LowRank:
    """Minimise ‖(X − center) / scale − U diag(s) Vt‖ in the Frobenius norm, at some rank.

    Parameters
    ----------
    X
        An array, a data frame, a SciPy sparse matrix (absent cells are zeros) or a
        LinearOperator. Gaps in a dense table are first filled by `rankfold.complete`. A memory
        map, a Dask array of dense or sparse chunks, or a PyTorch or CuPy array is worked on
        where it is, and the large results stay there. Those must have no gaps.
    rank, error
        The number of components, or the relative error that the fewest possible must meet.
        With neither, the components that stand clear of the noise are kept.
    center
        Take each column's mean off first, as PCA does. Sparse input stays sparse.
    scale
        For columns in unlike units: "sd" divides each by its standard deviation, or give one
        number a column. `to_dense`, `project` and `fold_in` still work in the input's units.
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
    options = SvdOptions(rank, error, center, tol, rng, Limits(max_iter, time_limit, progress))
    # Asking the type keeps a data frame with a column of either name out.
    operator = hasattr(type(X), "tocsr") or hasattr(type(X), "rmatmat") or has_sparse_chunks(X)
    fit, units = _of_operator(X, scale, options) if operator else _of_dense(X, scale, options)
    if units is None:
        return fit
    units, rule = units.astype(fit.origin.dtype), scale if isinstance(scale, str) else "given"
    settings = fit.settings | {"scale": rule}
    return replace(fit, origin=fit.origin * units, units=units, settings=settings)


def _of_operator(X: Any, scale: Any, options: SvdOptions) -> tuple[LowRank, np.ndarray | None]:
    if len(X.shape) != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
        raise InputError(f"X must be a matrix of real numbers, not {X.dtype} of shape {X.shape}.")
    X, kind = with_known_shape(X), float_type(X.dtype)
    options.check(X.shape)
    if not hasattr(X, "rmatmat"):
        X = admit_sparse(X)
    elif isinstance(scale, str):
        raise InputError("A LinearOperator has no cells to measure: give scale as numbers.")
    units = None if scale is None else _column_units(X, scale, Labels(), sparse=True)
    return of_operator(X, kind, options, units), units


def _of_dense(X: Any, scale: Any, options: SvdOptions) -> tuple[LowRank, np.ndarray | None]:
    matrix, units = admit(X), None
    local = in_memory(matrix.values)
    if scale is not None:
        options.check(matrix.values.shape)
        units = _column_units(matrix.check_cells(gaps=local).values, scale, matrix.labels)

    def solve(X: Any, options: SvdOptions) -> LowRank | None:
        if units is not None:
            X = map_blocks(np.divide, [X], units.astype(X.dtype), out=allocate(X, dtype=X.dtype))
        return of_matrix(Matrix(X, matrix.labels), options)

    if fit := solve(matrix.values, options):
        return fit, units
    if not matrix.check_cells(gaps=local).has_gaps:
        raise InputError("X / scale is too large for floating point. Give a larger scale.")
    known = ~np.isnan(matrix.values)
    completion = _completed(matrix, known, options)
    fit = solve(completion.filled, replace(options, known=known))
    assert fit
    run = fit.convergence if completion.convergence.converged else completion.convergence
    fit = fit.with_unseen(completion.unseen_squares(np.ones(1) if units is None else units))
    return replace(fit, convergence=run, filled_cells=int(np.sum(~known))), units


def _column_units(X: Any, scale: Any, labels: Labels, *, sparse: bool = False) -> np.ndarray:
    """The standard deviations, or the user's own numbers, matched by name if they have labels."""
    width = X.shape[1]
    if isinstance(scale, str):
        check_choice("scale", scale, ["sd"])
        means, deviations = column_moments(X, sparse=sparse)
        # A constant column is measured by its value, so that its unit matters no more than others'.
        return np.where(deviations > 0, deviations, np.where(means != 0, np.abs(means), 1.0))
    wanted = f'scale must be None, "sd", or one number above 0 for each of the {width} columns'
    if np.shape(scale) != (width,):
        raise InputError(f"{wanted}, but its shape is {np.shape(scale)}.")
    try:
        units = check_new_rows(scale, labels, width, gaps=False).values[0]
    except InputError as error:
        raise InputError(f"{wanted}. {error}") from None
    if units.min() <= 0:
        raise InputError(f"{wanted}, and is not for {labels.names([units.argmin()], 1)[0]!r}.")
    return units.astype(np.float64)


def _completed(matrix: Matrix, known: np.ndarray, options: SvdOptions) -> Any:
    from rankfold._complete import complete

    if (empty := np.flatnonzero(~known.any(axis=0))).size:
        raise InputError(f"Column {matrix.labels.names(empty[:1], 1)[0]!r} has no value. Drop it.")
    limits = options.limits
    return complete(
        matrix.values,
        ordered=False,
        rng=options.rng,
        time_limit=limits.time_limit,
        progress=limits.progress,
    )


def streamed_svd(
    rows: Callable[[], Iterable[np.ndarray]],
    shape: tuple[int, int],
    columns: np.ndarray,
    most: int,
    **settings: Any,
) -> LowRank:
    """Two passes: find U from a sample of `columns`, then fit every column to it.

    `rows()` yields flat rows. The rank is held to `most`. The error is that of the whole matrix.
    """
    sample = np.empty((shape[0], len(columns)), np.float32)
    for position, row in enumerate(rows()):
        sample[position] = row[columns]
    error = settings.get("error")
    if error and len(columns) < shape[1] and 0 < error < 1:
        # A fit is a little better on its own sample than elsewhere.
        settings["error"] = 0.9 * error
    first = svd(sample, **settings)
    del sample
    if first.rank <= most and len(columns) == shape[1]:
        return first
    U, center = first.U[:, :most], bool(settings.get("center"))
    factors, mean, total = _regress(rows(), U, shape[1], center)
    V, s, Wt = thin_svd(factors, condition=100)
    beyond = np.sqrt(max(total - s.astype(float) @ s, 0))
    choice = rank_for_error(s, beyond, error) if error else first.choice
    if choice and first.rank > most and choice.rank >= most:
        warn(f"The budget of memory holds the rank to {most}, where about {first.rank} was needed.")
        choice = replace(choice, rank=most, reason="It is the highest rank that memory allowed.")
    rank = choice.rank if choice else len(s)
    U, Vt = (U @ Wt.T[:, :rank]).astype(np.float32), V.T[:rank]
    fix_signs(U, Vt)
    left = np.hypot(beyond, np.linalg.norm(s[rank:])) / (np.sqrt(total) or 1)
    s, asked = s[:rank].astype(np.float32), first.settings | {"error": error}
    return replace(
        first, left=U, values=s, right=Vt, origin=mean, error=float(left), choice=choice,
        settings=asked,
    )  # fmt: skip


def _regress(
    rows: Iterable[np.ndarray], U: np.ndarray, width: int, center: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    """AᵀU for the matrix A of rows less their mean, that mean (or zeros), and ‖A‖²."""
    check_memory(12 * width * U.shape[1], "The fit", "Ask for a lower rank.")
    # Centring U has the same effect on the product as centring the rows.
    U = U - center * U.mean(axis=0, dtype=np.float64)
    factors, sums = np.zeros((width, U.shape[1]), np.float32), np.zeros(width)
    remaining, total = iter(rows), 0.0
    for first in range(0, len(U), BATCH):
        batch = np.stack(list(islice(remaining, BATCH)))
        weights = U[first : first + BATCH]
        total += sum_blocks(_accumulate, [batch.T, factors, sums], weights)
    mean = (sums / len(U) * center).astype(np.float32)
    return factors, mean, max(total - center * float(sums @ sums) / len(U), 0)


def _accumulate(
    block: np.ndarray, factors: np.ndarray, sums: np.ndarray, weights: np.ndarray
) -> float:
    block = block.astype(np.float64)
    factors += block @ weights
    sums += block.sum(axis=1)
    return float(np.einsum("ij,ij", block, block))
