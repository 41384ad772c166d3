"""Try the temporal model on a table that has been fitted as if its rows had no order."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtr, stdtrit

from rankfold._completion.calibration import SCORES
from rankfold._completion.candidates import Fit, Problem, fit_covariance, fit_factors
from rankfold._completion.validation import BY_COLUMN, Assessment
from rankfold._core.settings import check_memory
from rankfold._description.encoding import Encoding
from rankfold._description.order import Order
from rankfold._description.transform import ColumnScale, Transform, standard_scale
from rankfold._models.held_out import HeldOut, gaussian_multiplier, select
from rankfold._models.protocols import Forecast, Observed, RowModel
from rankfold._models.temporal.blend import ERROR_DF
from rankfold._models.temporal.dynamics import TOLERANCE
from rankfold._models.temporal.model import Layout, TemporalModel
from rankfold._models.temporal.timeline import Timeline
from rankfold._models.temporal.trial import Learner, Outcome, try_order
from rankfold._models.wrappers import Link, Transformed, Transposed

BASELINE = "the better of straight lines and column averages"
_BYTES_A_CELL = 200
# The unordered model is fitted again for each fold, in one run if it has this many rows.
_AMPLE_ROWS = 150
# From this many series a date, the dates can be modelled as the columns of a table of series.
_PANEL = 0.75
# From this many, the covariance model learns by itself how the dates are related.
_AMPLE_SERIES = 8
# Held-out cells are said to come in runs if those are longer than this on average.
_RUN = 2.5
# Undated rows whose categories take more columns than this are sorted records, and no series.
_FEW_INDICATORS = 12


def may_gain(fit: Fit, gaps: np.ndarray, order: Order, encoding: Encoding) -> bool:
    """Whether an order that was only found, and not asked for, is worth the work of trying."""
    dates, series = gaps.shape[:: -1 if order.axis else 1]
    if fit.method == "image" or not (order.persistent and fit.converged and gaps.any()):
        return False
    # Nothing but the order can fill an empty date.
    if gaps.all(axis=1 - order.axis).any():
        return True
    if not order.dated and encoding.starts[-1] - len(encoding.sizes) > _FEW_INDICATORS:
        return False
    # With this many rows, a covariance has learnt how scattered gaps follow their neighbours.
    learnt = order.axis and fit.method == "covariance" and series >= 2 * dates
    scattered = 2 * np.sum(gaps[:, 1:] & gaps[:, :-1]) < gaps.sum()
    return not (fit.exact or series > _AMPLE_SERIES * dates or (learnt and scattered))


def fit_series(problem: Problem, fit: Fit, order: Order) -> Fit | None:
    """The temporal model, if it is asked for or the unordered `fit` does not beat it.

    `problem` has all the table's rows, even if `fit` was learnt from a sample.
    """
    request, axis, (m, p) = problem.request, order.axis, problem.rows.values.shape
    check_memory(_BYTES_A_CELL * m * p, "Filling these series in order", "Pass ordered=False.")
    (dates, series), units = (m, p)[:: -1 if axis else 1], problem.scale
    panel = series >= _PANEL * dates and len(problem.groups) > p
    if axis or panel:
        # The series of a panel may share a unit, and then how one date follows from the others is
        # best learnt across them. So both ways are tried, whichever way round the table came.
        seen = problem.counts > 0
        units = ColumnScale.uniform(p, np.median(units.center[seen]), np.median(units.scale[seen]))
    link, transform = problem.link_to(units), problem.transform
    own = replace(problem, scale=units, transform=transform.relative_to(link.scale))
    turned = Problem(
        problem.rows,
        ColumnScale.uniform(m, units.center[0], units.scale[0]),
        Transform.none(m),
        np.arange(m + 1),
        request,
    )
    by_series, by_date = (turned, own) if axis else (own, turned)
    learners: list[Learner] = [partial(_learn, by_series, fit.rank is not None)]
    rows, gaps = problem.rows.changed(link.apply), np.isnan(problem.rows.values).sum(axis=1)
    if panel:
        learners.append(
            lambda rows: Transposed(_learn(by_date, fit.rank is not None, rows.transposed()))
        )
    elif not axis and (alone := fit.model) and gaps.any() and not (gaps % p).any():
        # Only whole dates will be hidden, and of those a model of rows can give nothing away.
        learners = [lambda _: alone]
    rows, sources = rows.transposed() if axis else rows, np.diff(by_series.groups)
    zeros = np.where(
        np.repeat(sources, sources) == 1, by_series.scale.to_model(np.zeros(1)), np.nan
    )
    growth = Transform.from_zero(rows.values, zeros)
    layout = Layout(Timeline.of(order.times), np.arange(len(sources)).repeat(sources), growth)

    monitor = request.limits.monitor("Completion", "change in the fills", TOLERANCE, 10**6)
    outcome = try_order(rows, layout, learners, monitor, request.rng)
    held_out = _in_table(outcome, link, axis) if outcome else fit.held_out.take(np.arange(0))
    if request.ordered == "auto":
        # The rival is the unordered model that is turned as the user's table is, if one is.
        rival = outcome and outcome.unordered[min(axis, len(learners) - 1)]
        if (
            not outcome
            or not rival
            or select([outcome.temporal, rival])
            or _is_outdone(held_out, fit)
        ):
            monitor.finish(converged=True)
            return None
    best = outcome.best if outcome else 0
    if best == axis:
        back = Link.linear(ColumnScale.uniform(p).relative_to(link.scale))
        unordered: RowModel = Transformed(back, fit.of_table)
        unordered = Transposed(unordered) if axis else unordered
    else:
        unordered = learners[best](rows)
    model = TemporalModel.fit(rows, layout, unordered, monitor, outcome and outcome.model)
    joint = Transformed(link, Transposed(model) if axis else model)
    run = np.ones(len(held_out), bool), monitor, not monitor.limit_reached, fit.noise
    return Fit("temporal", None, joint, held_out, *run)


def _is_outdone(found: HeldOut, fit: Fit) -> bool:
    """The rival is a quick fit. The full one was tried on other cells, so must halve the MSE."""
    single = found.runs is not None and len(found) <= _RUN * len(np.unique(found.runs))
    own = fit.held_out.errors[fit.like_gaps]
    return single and len(own) > 0 and bool(2 * np.mean(own**2) < np.mean(found.errors**2))


def _learn(like: Problem, factors: bool, rows: Observed) -> RowModel:
    """An unordered model of `rows`, which are in the units of `like`."""
    standard = standard_scale(rows.values)
    problem = replace(
        like,
        rows=rows.changed(standard.to_model),
        scale=ColumnScale(like.scale.to_data(standard.center), like.scale.scale * standard.scale),
        transform=like.transform.relative_to(standard),
        most_runs=1 if len(rows.values) >= _AMPLE_ROWS else None,
    )
    fit = fit_factors(problem) if factors or not problem.is_affordable else fit_covariance(problem)
    fit.monitor.finish(converged=True)
    return Transformed(Link.linear(standard), fit.of_table)


def _in_table(outcome: Outcome, link: Link, axis: int) -> HeldOut:
    """The held-out cells, as cells of the user's table."""
    cells = outcome.temporal
    rows, columns = (cells.rows, cells.columns)[:: -1 if axis else 1]

    def back(mean: np.ndarray, variance: np.ndarray = cells.variance) -> Forecast:
        return link.undo(
            Link.linear(outcome.scale).undo(Forecast(mean, variance), cells.columns), columns
        )

    actual, lines = back(cells.actual).mean, back(cells.baseline).mean
    # Lines do worse than its average in a series that is mostly noise.
    gains = np.bincount(columns, np.abs(actual) - np.abs(lines - actual))
    lines *= gains[columns] > 0
    return HeldOut(rows, columns, actual, *back(cells.mean), lines, cells.runs)


def of_series(found: Assessment, held_out: HeldOut, encoding: Encoding) -> Assessment:
    """A series is not held to its range so far, nor set beside its average, which would flatter."""
    validation, calibration = found[0], replace(found[1], usual=None)
    if not validation or not validation.columns or held_out.runs is None:
        return Assessment(validation, calibration)
    if len(held_out) > _RUN * len(np.unique(held_out.runs)):
        # A few runs show the size of the errors, which the model has taken in, but not their shape.
        score, figures = gaussian_multiplier(0.9), validation.columns.figures
        law = stdtrit(ERROR_DF, ndtr(SCORES)) * score / stdtrit(ERROR_DF, 0.95)
        quantiles = np.tile(law, (*calibration.quantiles.shape[:2], 1))
        calibration = replace(calibration, quantiles=quantiles, margins=np.zeros(len(figures)))
        held = held_out.errors <= score * held_out.forecast.deviation
        cells, inside = (
            np.bincount(held_out.columns, each, encoding.starts[-1])[encoding.starts[:-1]]
            for each in (None, held)
        )
        figures[:, BY_COLUMN.index("coverage")] = inside / np.where(
            cells * encoding.numeric, cells, np.nan
        )
    # Only a series with no value at all is undetermined, and it gets its own wide interval.
    return Assessment(replace(validation, baseline=BASELINE, overconfident=True), calibration)
