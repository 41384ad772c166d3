"""The door to completion: tables, pictures, sparse matrices and ratings."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._completion import row_sample
from rankfold._completion.choice import choose, exact_if_small, score_on_like_gaps
from rankfold._completion.completion import Completion
from rankfold._completion.fit import Fit, Problem, Request, TableProblem
from rankfold._completion.runs import borrowed_folds
from rankfold._completion.spikes import find_fences, spikes_among, without_spikes
from rankfold._completion.spread import SpreadRatings, SpreadTable, fields_of
from rankfold._completion.units import rating_scales
from rankfold._core.elsewhere import fetch
from rankfold._core.errors import InputError, warn
from rankfold._core.labels import Labels
from rankfold._core.matrix import Matrix, check_matrix
from rankfold._core.settings import check_choice, check_count, check_memory, check_number, check_rng
from rankfold._engine.blocks import is_mapped
from rankfold._engine.places import admit, current_client
from rankfold._engine.threads import own_threads
from rankfold._models.cells import Cells
from rankfold._ratings.ratings import Ratings, pair_name, rating_columns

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
        A memory map, a Dask array, or a Dask data frame of ratings stays where it is.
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
        return _complete_ratings(X.cells, X.labels, request)
    home = type(X).__module__
    if home.startswith("dask.dataframe") and X.ndim == 2:
        return _complete_partitions(rating_columns(X), request)
    if (is_mapped(X) or home.startswith("dask.array")) and X.ndim == 2:
        return _complete_in_place(admit(X).check_cells(gaps=True).values, request)
    channels = None
    if isinstance(X, np.ndarray) and X.ndim == 3 and X.size:
        if method not in ("auto", "image") or rank is not None:
            raise InputError('X has three dimensions, which only method="image" takes.')
        X, channels, method = X.reshape(len(X), -1), X.shape[2], "image"
    matrix = check_matrix(X, gaps=True)
    _check_size(matrix.values.shape, request)
    _check_columns(matrix, method)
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
    return Request(method, rank, penalty, max_iter, time_limit, progress, check_rng(rng))


def _check_size(shape: tuple[int, ...], request: Request) -> None:
    _check_rank(request, shape)
    m, n = shape
    squares = 100 * min(m, n) ** 2 if request.method == "covariance" else 0
    job = f"Completing a {m:,}×{n:,} table"
    check_memory(80 * m * n + squares, job, "Pass its observed cells as rankfold.Ratings.")


def _check_columns(matrix: Matrix, method: str) -> None:
    table = matrix.values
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


def _complete_ratings(cells: Any, labels: Labels, request: Request) -> Completion:
    if request.method not in _FACTOR_METHODS:
        raise InputError(
            f'method="{request.method}" needs a dense table with NaN in its gaps. '
            'For ratings and sparse matrices, use "auto", "bayes" or "als".'
        )
    _check_rank(request, cells.shape)
    screened = isinstance(cells, Cells) and request.method != "als"
    learnt = _without_wild_ratings(cells, labels) if screened else cells
    with own_threads():
        fit = Problem(learnt, request).ratings()
    ends = np.array(learnt.extremes)[:, np.newaxis]
    labels = labels if labels.rows is None else replace(labels, library="pandas")
    return _finish(fit, cells, labels, ends.repeat(cells.shape[1], axis=1), request)


def _without_wild_ratings(cells: Cells, labels: Labels) -> Cells:
    if not len(spikes := spikes_among(cells)):
        return cells
    warn(
        f"Lone ratings far beyond the others were not learnt from: {len(spikes):,}, such as "
        f"{cells.values[spikes[0]]:g} for {pair_name(cells, labels, spikes[0])}."
    )
    return cells.take(np.delete(np.arange(len(cells)), spikes))


def _complete_partitions(frame: Any, request: Request) -> Completion:
    if (client := current_client()) is None:
        return _complete(Ratings(*(column for _, column in frame.compute().items())), request)
    from rankfold._ratings.partitions import Partitions

    cells, labels = Partitions.admit(frame, client)
    fit, users = _complete_ratings(cells, labels, request), cells.shape[0]
    count = min(max(users * row_sample.SAMPLE_CELLS // len(cells), 1), users)
    sampled = np.sort(request.rng.choice(users, count, replace=False))
    return SpreadRatings(**fields_of(fit), sampled=sampled, column_counts=cells.column_counts)


def _complete_in_place(table: Any, request: Request) -> Completion:
    """Learn from the rows that fit in memory, and validate as the others will be filled."""
    method, counts = request.method, row_sample.column_counts(table)
    if method in ("nuclear", "image"):
        learnt, checked = np.arange(len(table)), np.arange(0)
    else:
        learnt, checked = row_sample.draw_rows(table, counts, request.rng)
    _check_size((len(learnt), table.shape[1]), request)
    sample = Matrix(fetch(table, learnt))
    _check_columns(sample, method)
    with own_threads():
        fit = _complete_table(sample, method, request, None, len(learnt) == len(table))
    own = {"data": table, "sampled": learnt, "column_counts": counts}
    if len(checked):
        rows = without_spikes(np.asarray(fetch(table, checked)), fit.fences)
        others = TableProblem(Cells.of(rows), request, rows, borrowed_folds(rows, request.rng))
        own["held_out"] = others.fold_in(fit.model, fit.units)
    return SpreadTable(**fields_of(fit) | own)


def _complete_table(
    matrix: Matrix, method: str, request: Request, channels: int | None, adjacent: bool = True
) -> Completion:
    table, labels = np.array(matrix.values, order="C"), matrix.labels
    if method == "nuclear":
        from rankfold._completion.nuclear import solve_nuclear

        model, units, certificate = solve_nuclear(table, labels, **request.limits)
        run = certificate.convergence
        return Completion(table, labels, method, model, units, run, certificate=certificate)
    fences = None if method in ("image", "als") else find_fences(table)
    learnt = without_spikes(table, fences)
    problem = TableProblem(Cells.of(learnt), request, learnt)
    if method == "image":
        fit = problem.picture(channels or 1)
    elif method == "covariance":
        fit = problem.covariance()
    elif method == "auto" and request.rank is None:
        fit = choose(problem, adjacent)
    else:
        fit = exact_if_small(problem, problem.scaled_factors())
    fit = score_on_like_gaps(problem, fit)
    if fit.method == "image":
        bounds = np.array([[np.nanmin(table)], [np.nanmax(table)]]).repeat(table.shape[1], axis=1)
    else:
        bounds = rating_scales(learnt)
    return replace(_finish(fit, table, labels, bounds, request), channels=channels, fences=fences)


def _finish(
    fit: Fit, data: np.ndarray | Cells, labels: Labels, bounds: np.ndarray, request: Request
) -> Completion:
    run = replace(fit.monitor.finish(fit.converged), seconds=request.seconds)
    kept = None if fit.exact else bounds
    return Completion(data, labels, fit.method, fit.model, fit.units, run, fit.validation, kept)
