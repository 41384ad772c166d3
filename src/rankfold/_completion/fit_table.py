"""Complete a table or a picture: put its sample in a model's units, and fit what was asked for."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rankfold._columns.encoding import Encoding
from rankfold._columns.scaling import ColumnScale, standard_scale
from rankfold._completion.accuracy import Trial
from rankfold._completion.bounds import opened, reaching
from rankfold._completion.candidates import fit_factors, fit_picture
from rankfold._completion.choice import choose, exact_if_small
from rankfold._completion.codec import TableCodec
from rankfold._completion.covariance import fit_covariance
from rankfold._completion.order import Order, order_of
from rankfold._completion.order_fit import with_order
from rankfold._completion.predictive import Predictive
from rankfold._completion.problem import Fit, Problem
from rankfold._completion.reading import Reading, read_table
from rankfold._completion.request import Request
from rankfold._completion.spikes import find_fences, without_spikes
from rankfold._completion.table import TableCompletion
from rankfold._completion.validation import FEWEST_CELLS
from rankfold._core.errors import InputError, warn
from rankfold._engine.places import in_memory
from rankfold._engine.threads import own_threads
from rankfold._models.cells import Forecast


def complete_table(X: Any, request: Request, kinds: Any, bounds: Any) -> TableCompletion:
    channels = None
    if isinstance(X, np.ndarray) and X.ndim == 3 and X.size:
        if request.method not in ("auto", "image") or request.rank is not None:
            raise InputError('X has three dimensions, which only method="image" takes.')
        X, channels = X.reshape(len(X), -1), X.shape[2]
        request = replace(request, method="image")
    with own_threads():
        read = read_table(X, request, kinds, bounds, channels)
        if order := None if channels else _order(read, request):
            read = _in_order(read, order, request)
        fit = (_by_program if request.method == "nuclear" else _by_model)(read, request)
        fit = with_order(fit, order, request) if order else fit
    _warn_of_empty_columns(fit)
    return fit


def _order(read: Reading, request: Request) -> Order | None:
    """A sample of the rows has no neighbours, so series must fit in memory."""
    table, whole = read.table, read.learnt is None
    if whole or in_memory(table.values):
        return order_of(table, read.sample if whole else table.values, request.ordered)
    if request.ordered not in (False, "auto"):
        raise InputError("Series this long are filled in order only in memory. Load X first.")
    return None


def _in_order(read: Reading, order: Order, request: Request) -> Reading:
    """Columns that are dates are all of one kind, which a few cells of each would not show."""
    table, smooth = read.table, read.smooth and request.ordered == "auto" and not order.dated
    if order.axis:
        low = np.full(read.sample.shape[1], 0.0 if np.nanmin(read.sample) >= 0 else -np.inf)
        table = replace(table, schema=replace(table.schema.as_numbers(), low=low))
    return replace(read, table=table, smooth=smooth)


def _by_program(read: Reading, request: Request) -> TableCompletion:
    from rankfold._completion.nuclear import assess_nuclear, solve_nuclear

    X, table = read.sample, read.table
    model, scale, certificate = solve_nuclear(X, table.labels, request.limits)
    encoding, usual = Encoding(table.schema.as_numbers(), {}, scale), standard_scale(X)
    return read.completion(
        request,
        TableCodec(encoding),
        method="nuclear",
        convergence=certificate.convergence,
        certificate=certificate,
        joint=model,
        usual=usual,
        assess=partial(assess_nuclear, X, encoding, usual),
        model_noise=0.0,
        known_rank=len(certificate.split.s),
    )


def _by_model(read: Reading, request: Request) -> TableCompletion:
    X, method, schema, own = read.sample, request.method, read.table.schema, read.table.limits
    own = own if read.learnt is None or own is None else own[:, read.learnt]
    if read.smooth or method == "image":
        schema = schema.as_numbers(keeping_support=read.smooth)
    codec = TableCodec(Encoding.unscaled(schema, X), None, read.bounds)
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

    fit = _fit(problem, read.smooth, read.channels)
    if fit.method == "image":
        ends = (np.full(X.shape[1], float(end(X))) for end in (np.nanmin, np.nanmax))
        schema = replace(schema.as_numbers(), low=next(ends), high=next(ends))
    encoding = replace(encoding, schema=schema, scale=fit.scale)
    # Some factors stand in for noisy columns. They help predictions, but are not signal.
    settled = request.rank or fit.exact or fit.method == "als"
    return read.completion(
        request,
        TableCodec(encoding, fences, read.bounds, fit.exact),
        method=fit.method,
        convergence=request.finish(fit.monitor, fit.converged),
        model=fit.model,
        joint=fit.joint if read.learnt is None else None,
        usual=usual,
        assess=_trial(fit, problem, encoding, X, usual).assess,
        model_noise=fit.noise,
        known_rank=fit.rank if settled else None,
        most_rank=fit.rank,
    )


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


def _warn_of_empty_columns(fit: TableCompletion) -> None:
    empty = fit.unknowable
    if len(empty) and fit.method != "image":
        others = f", nor in {len(empty) - 1:,} more" if len(empty) > 1 else ""
        warn(
            f"There is no value in column {fit.labels.names(empty[:1], 1)[0]!r}{others}. "
            "Such a column is unknowable: it is filled with a placeholder, and marked undetermined."
        )
