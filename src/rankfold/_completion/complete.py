"""The door to completion: tables, pictures, sparse matrices and ratings."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._completion.choice import choose
from rankfold._completion.completion import Completion
from rankfold._completion.fit import Fit, Problem, Request, TableProblem
from rankfold._completion.model import Cells
from rankfold._completion.ratings import Ratings
from rankfold._completion.units import rating_scales
from rankfold._core.errors import InputError, warn
from rankfold._core.labels import Labels
from rankfold._core.matrix import Matrix, check_matrix
from rankfold._core.settings import check_choice, check_count, check_memory, check_number
from rankfold._engine.threads import own_threads

METHODS = ("auto", "bayes", "als", "covariance", "nuclear", "image")
_FACTOR_METHODS = ("auto", "bayes", "als")


def complete(
    X: Any,
    rank: int | None = None,
    *,
    method: str = "auto",
    penalty: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
    rng: Any = 0,
) -> Completion:
    """Predict the missing cells of a table, a picture or a set of ratings.

    Parameters
    ----------
    X
        An array or a data frame with NaN in its gaps; a picture of shape (height, width,
        channels); a SciPy sparse matrix, whose stored entries are the observed ones; or `Ratings`.
    rank
        The number of factors. Giving it selects the factor model.
    method
        "auto" chooses the model, its rank and its shrinkage on held-out cells. By name:
        "bayes" (variational matrix factorisation), "als" (ridge-penalised factors, at a given
        `rank`), "covariance" (regress each gap on its row), "nuclear" (the least nuclear norm,
        with a certificate) and "image" (from neighbouring pixels).
    penalty
        For "als": the ridge penalty on each factor, per observed cell of its row or column.
        It is in the ratings' units, or a table's column deviations. The default is 0.05 deviations.
    max_iter, time_limit, progress
        A cap on each model's iterations, a cap on the seconds, and whether to draw a bar.
    rng
        A seed or a NumPy generator. It picks the held-out cells and the starting factors.

    Examples
    --------
    >>> import numpy as np, rankfold as rf
    >>> X = np.outer(np.arange(1.0, 11), np.arange(1.0, 7))
    >>> X[2, 3] = np.nan
    >>> fit = rf.complete(X)
    >>> fit.rank, round(float(fit.filled[2, 3]), 3)
    (1, 12.0)
    """
    check_choice("method", method, METHODS)
    request = _check_request(method, rank, penalty, max_iter, time_limit, progress, rng)
    seed = rng if isinstance(rng, int) else None
    settings = {"method": method, "rank": request.rank, "penalty": request.penalty, "rng": seed}
    return replace(_complete(X, request), settings=settings)


def _complete(X: Any, request: Request) -> Completion:
    method, rank = request.method, request.rank
    if hasattr(X, "tocsr"):
        X = Ratings.from_sparse(X)
    if isinstance(X, Ratings):
        return _complete_ratings(X, method, request)
    channels = None
    if isinstance(X, np.ndarray) and X.ndim == 3 and X.size:
        if method not in ("auto", "image") or rank is not None:
            raise InputError('X has three dimensions, which only method="image" takes.')
        X, channels, method = X.reshape(len(X), -1), X.shape[2], "image"
    matrix = check_matrix(X, gaps=True)
    _check_table(matrix, method, request)
    with own_threads():
        return _complete_table(matrix, method, request, channels)


def _check_request(
    method: str, rank: Any, penalty: Any, max_iter: Any, time_limit: Any, progress: Any, rng: Any
) -> Request:
    if rank is not None:
        rank = check_count("rank", rank)
        if method not in _FACTOR_METHODS:
            raise InputError(f'method="{method}" takes no rank. Leave it out, or use "bayes".')
    if method == "als":
        if rank is None:
            raise InputError('method="als" needs a rank. Give one, or let "bayes" find it.')
        if penalty is not None:
            penalty = check_number("penalty", penalty, ends="[)")
    elif penalty is not None:
        raise InputError(f'Only method="als" takes a penalty: "{method}" needs none.')
    if max_iter is not None:
        check_count("max_iter", max_iter)
    if time_limit is not None:
        check_number("time_limit", time_limit, ends="(]")
    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InputError(f"rng must be a seed or a NumPy generator, not {rng!r}.") from None
    return Request(method, rank, penalty, max_iter, time_limit, progress, generator)


def _check_table(matrix: Matrix, method: str, request: Request) -> None:
    table = matrix.values
    _check_rank(request, table.shape)
    squares = 100 * min(table.shape) ** 2 if method == "covariance" else 0
    job = f"Completing a {len(table):,}×{table.shape[1]:,} table"
    check_memory(80 * table.size + squares, job, "Pass its observed cells as rankfold.Ratings.")
    empty = np.flatnonzero(np.isnan(np.fmax.reduce(table, axis=0)))
    if len(empty) == table.shape[1]:
        raise InputError("Every cell of X is missing, so there is nothing to learn from.")
    if len(empty) and method != "image":
        others = f", nor in {len(empty) - 1:,} more" if len(empty) > 1 else ""
        warn(
            f"There is no value in column {matrix.labels.names(empty[:1], 1)[0]!r}{others}. "
            "Such a column is unknowable: it is filled with a placeholder, and marked undetermined."
        )


def _check_rank(request: Request, shape: tuple[int, ...]) -> None:
    if request.rank is not None:
        check_count("rank", request.rank, 1, min(shape))


def _complete_ratings(ratings: Ratings, method: str, request: Request) -> Completion:
    if method not in _FACTOR_METHODS:
        raise InputError(
            f'method="{method}" needs a dense table with NaN in its gaps. '
            'For ratings and sparse matrices, use "auto", "bayes" or "als".'
        )
    cells, labels = ratings.cells, ratings.labels
    _check_rank(request, cells.shape)
    with own_threads():
        fit = Problem(cells, request).factors()
    ends = np.array([[cells.values.min()], [cells.values.max()]], np.float64)
    labels = labels if labels.rows is None else replace(labels, library="pandas")
    return _finish(fit, cells, labels, ends.repeat(cells.shape[1], axis=1), request)


def _complete_table(
    matrix: Matrix, method: str, request: Request, channels: int | None
) -> Completion:
    table, labels = np.array(matrix.values, order="C"), matrix.labels
    if method == "nuclear":
        from rankfold._completion.nuclear import solve_nuclear

        model, units, certificate = solve_nuclear(table, labels, **request.limits)
        run = certificate.convergence
        return Completion(table, labels, method, model, units, run, certificate=certificate)
    problem = TableProblem(Cells.of(table), request, table)
    if method == "image":
        fit = problem.picture(channels or 1)
    elif method == "covariance":
        fit = problem.covariance()
    elif method == "auto" and request.rank is None:
        fit = choose(problem)
    else:
        fit = problem.scaled_factors()
    if fit.method == "image":
        bounds = np.array([[np.nanmin(table)], [np.nanmax(table)]]).repeat(table.shape[1], axis=1)
    else:
        bounds = rating_scales(table)
    return replace(_finish(fit, table, labels, bounds, request), channels=channels)


def _finish(
    fit: Fit, data: np.ndarray | Cells, labels: Labels, bounds: np.ndarray, request: Request
) -> Completion:
    run = replace(fit.monitor.finish(fit.converged), seconds=request.seconds)
    kept = None if fit.exact else bounds
    return Completion(data, labels, fit.method, fit.model, fit.units, run, fit.validation, kept)
