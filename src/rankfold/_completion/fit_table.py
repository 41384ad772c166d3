"""Complete a table or a picture: read its columns, learn from its rows, and choose a model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rankfold._columns.encoding import Encoding
from rankfold._columns.scaling import ColumnScale, standard_scale
from rankfold._columns.schema import Schema
from rankfold._columns.table import Table, as_table
from rankfold._completion import row_sample
from rankfold._completion.accuracy import Trial
from rankfold._completion.bounds import opened, reaching, read_bounds
from rankfold._completion.candidates import fit_factors, fit_picture
from rankfold._completion.choice import choose, exact_if_small
from rankfold._completion.codec import TableCodec
from rankfold._completion.covariance import fit_covariance
from rankfold._completion.holdout import FEWEST_CELLS
from rankfold._completion.order import Order, order_of
from rankfold._completion.order_fit import with_order
from rankfold._completion.predictive import Predictive
from rankfold._completion.problem import Fit, Problem
from rankfold._completion.request import Request
from rankfold._completion.spikes import find_fences, without_spikes
from rankfold._completion.table import TableCompletion
from rankfold._core.elsewhere import fetch
from rankfold._core.errors import InputError, warn
from rankfold._core.settings import check_memory
from rankfold._engine.blocks import is_mapped
from rankfold._engine.places import admit, in_memory
from rankfold._engine.threads import own_threads
from rankfold._models.cells import Forecast
from rankfold._models.image import looks_like_picture

# These take every cell as a number, and the whole table at once.
_PLAIN = ("nuclear", "image")


def complete_table(X: Any, request: Request, kinds: Any, bounds: Any) -> TableCompletion:
    channels = None
    if isinstance(X, np.ndarray) and X.ndim == 3 and X.size:
        if request.method not in ("auto", "image") or request.rank is not None:
            raise InputError('X has three dimensions, which only method="image" takes.')
        X, channels = X.reshape(len(X), -1), X.shape[2]
        request = replace(request, method="image")
    with own_threads():
        table, counts, learnt, smooth = _read(X, request, kinds)
        shared, own = read_bounds(bounds, table)
        table = replace(table, limits=own)
        if request.method in _PLAIN:
            _check_plain(table, request.method, shared)
        if not counts.any():
            raise InputError("Every cell of X is missing, so there is nothing to learn from.")
        sample = np.ascontiguousarray(fetch(table.values, learnt))
        order = None if channels else _order(table, sample, learnt, request)
        if order:
            smooth &= request.ordered == "auto" and not order.dated
            table = replace(table, schema=_across(table.schema, sample)) if order.axis else table
        found = (_by_program if request.method == "nuclear" else _by_model)(
            table, sample, learnt, shared, request, smooth, channels
        )
        fit = TableCompletion(
            table=replace(table, schema=found["codec"].encoding.schema),
            labels=table.labels,
            shape=table.values.shape,
            column_counts=counts,
            sampled=learnt,
            channels=channels,
            settings=request.settings,
            **found,
        )
        fit = with_order(fit, order, request) if order else fit
    _warn_of_empty_columns(fit)
    return fit


def _order(table: Table, sample: np.ndarray, learnt: Any, request: Request) -> Order | None:
    """A sample of the rows has no neighbours, so series must fit in memory."""
    if in_memory(table.values) or learnt is None:
        return order_of(table, sample if learnt is None else table.values, request.ordered)
    if request.ordered not in (False, "auto"):
        raise InputError("Series this long are filled in order only in memory. Load X first.")
    return None


def _across(schema: Schema, X: np.ndarray) -> Schema:
    """Columns that are dates are all of one kind, which a few cells of each would not show."""
    low = 0.0 if np.nanmin(X) >= 0 else -np.inf
    return replace(schema.as_numbers(), low=np.full(X.shape[1], low))


def _read(X: Any, request: Request, kinds: Any) -> tuple[Table, np.ndarray, Any, bool]:
    """The table, each column's cells, the rows to learn from, and whether it may be a picture.

    The rows are None where they are all of them.
    """
    elsewhere = (is_mapped(X) or type(X).__module__.startswith("dask.array")) and X.ndim == 2
    table = None if elsewhere else as_table(X, kinds)
    values = (table or admit(X).check_cells(gaps=True)).values
    counts, learnt = row_sample.column_counts(values), None
    candid = table and request.method == "auto" and not (request.rank or table.schema.texts)
    smooth = bool(candid) and looks_like_picture(values)
    if request.method not in _PLAIN and not smooth:
        learnt = row_sample.draw_rows(values, counts, request.rng)
        learnt = None if len(learnt) == len(values) else learnt
    _check_size((len(values if learnt is None else learnt), values.shape[1]), request)
    if table:
        return replace(table, values=np.array(values, order="C")), counts, learnt, smooth
    part = as_table(np.asarray(fetch(values, learnt)), kinds)
    if part.kept is not None:
        raise InputError("A table on disk or on a cluster can have no column of labels.")
    whole = learnt is None and request.method == "auto" and not request.rank
    return replace(part, values=values), counts, learnt, whole and looks_like_picture(part.values)


def _by_program(
    table: Table, X: np.ndarray, learnt: Any, shared: Any, request: Request, *_: Any
) -> dict[str, Any]:
    from rankfold._completion.nuclear import assess_nuclear, solve_nuclear

    model, scale, certificate = solve_nuclear(X, table.labels, request.limits)
    encoding, usual = Encoding(table.schema.as_numbers(), {}, scale), standard_scale(X)
    return {
        "method": "nuclear",
        "convergence": certificate.convergence,
        "certificate": certificate,
        "codec": TableCodec(encoding),
        "joint": model,
        "usual": usual,
        "assess": partial(assess_nuclear, X, encoding, usual),
        "model_noise": 0.0,
        "known_rank": len(certificate.split.s),
    }


def _by_model(
    table: Table,
    X: np.ndarray,
    learnt: np.ndarray | None,
    shared: np.ndarray | None,
    request: Request,
    smooth: bool,
    channels: int | None,
) -> dict[str, Any]:
    method, schema = request.method, table.schema
    own = table.limits if learnt is None or table.limits is None else table.limits[:, learnt]
    smooth &= shared is None and own is None
    if smooth or method == "image":
        schema = schema.as_numbers(keeping_support=smooth)
    codec = TableCodec(Encoding.unscaled(schema, X), None, shared)
    if (limits := codec.limits(X, own)) is not None:
        schema = opened(schema, X, limits)
    fences = None if method in ("image", "als") else find_fences(X, schema.kinds != "category")
    X = without_spikes(X, fences)
    encoding = Encoding.unscaled(schema, X)
    encoding = replace(encoding, scale=standard_scale(encoding.encode(X)))
    usual = standard_scale(X) if encoding.classes else encoding.scale
    if limits is not None:
        encoding = replace(encoding, scale=reaching(encoding.scale, encoding.encode_limits(limits)))
    problem = Problem(encoding, TableCodec(encoding).observe(X, limits), request)

    fit = _fit(problem, smooth, channels)
    if fit.method == "image":
        ends = (np.full(X.shape[1], float(end(X))) for end in (np.nanmin, np.nanmax))
        schema = replace(schema.as_numbers(), low=next(ends), high=next(ends))
    encoding = replace(encoding, schema=schema, scale=fit.scale)
    # Some factors stand in for noisy columns. They help predictions, but are not signal.
    settled = request.rank or fit.exact or fit.method == "als"
    return {
        "method": fit.method,
        "convergence": request.finish(fit.monitor, fit.converged),
        "codec": TableCodec(encoding, fences, shared, fit.exact),
        "model": fit.model,
        "joint": fit.joint if learnt is None else None,
        "usual": usual,
        "assess": _trial(fit, problem, encoding, X, usual).assess,
        "model_noise": fit.noise,
        "known_rank": fit.rank if settled else None,
        "most_rank": fit.rank,
    }


def _fit(problem: Problem, smooth: bool, channels: int | None) -> Fit:
    request = problem.request
    if request.method == "image":
        return fit_picture(problem, channels or 1)
    if request.method == "covariance":
        return fit_covariance(problem)
    if request.method == "auto" and request.rank is None:
        return choose(problem, smooth)
    return exact_if_small(problem, fit_factors(problem))


def _trial(
    fit: Fit, problem: Problem, encoding: Encoding, X: np.ndarray, usual: ColumnScale
) -> Trial:
    """The fit's held-out cells, as cells of the table."""
    rows, places = fit.places
    sources = np.arange(len(encoding.sizes)).repeat(encoding.sizes)[places]
    # The columns of a wide table are held out one by one, even those of one category.
    kept = ~(problem.wide & (encoding.sizes[sources] > 1)) & (problem.counts.sum() >= FEWEST_CELLS)
    if fit.imitates is not None:
        kept &= fit.imitates
    first = kept & (places == encoding.starts[sources])
    forecast = Forecast(*(part[kept] for part in fit.forecast))
    cells = Predictive(encoding, sources[first], forecast, None, fit.exact)
    counts = problem.counts[encoding.starts[:-1]]
    actual = X[rows[first], sources[first]].astype(np.float64)
    standardized = problem.request.method != "image"
    patterned = fit.imitates is not None and not fit.imitates.all()
    low_rank = fit.rank is not None and (fit.exact or not patterned)
    return Trial(cells, rows[first], actual, usual, counts, len(X) - counts, standardized, low_rank)


def _check_size(shape: tuple[int, int], request: Request) -> None:
    request.check_rank(shape)
    m, n = shape
    squares = 100 * min(m, n) ** 2 if request.method == "covariance" else 0
    job = f"Completing a {m:,}×{n:,} table"
    check_memory(80 * m * n + squares, job, "Pass its observed cells as rankfold.Ratings.")


def _check_plain(table: Table, method: str, bounds: np.ndarray | None) -> None:
    if table.schema.texts:
        [name] = table.labels.names(list(table.schema.texts)[:1], 1)
        raise InputError(f'method="{method}" takes only numbers, and column {name!r} holds text.')
    if bounds is not None or table.limits is not None:
        raise InputError(f'method="{method}" takes no limits on the gaps. Use "auto".')


def _warn_of_empty_columns(fit: TableCompletion) -> None:
    empty = fit.unknowable
    if len(empty) and fit.method != "image":
        others = f", nor in {len(empty) - 1:,} more" if len(empty) > 1 else ""
        warn(
            f"There is no value in column {fit.labels.names(empty[:1], 1)[0]!r}{others}. "
            "Such a column is unknowable: it is filled with a placeholder, and marked undetermined."
        )
