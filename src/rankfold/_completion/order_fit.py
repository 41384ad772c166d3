"""Try the temporal model on a table that has been completed as if its rows had no order."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtr, stdtrit

from rankfold._columns.scaling import standard_scale
from rankfold._completion.accuracy import BY_COLUMN, Assessment, Trial
from rankfold._completion.calibration import SCORES
from rankfold._completion.order import Order, correlate
from rankfold._completion.order_result import SeriesCompletion, codec_along
from rankfold._completion.order_view import SeriesView
from rankfold._completion.predictive import Predictive
from rankfold._completion.request import Request
from rankfold._completion.table import TableCompletion
from rankfold._completion.validation import gaussian_multiplier
from rankfold._core.elsewhere import fetch
from rankfold._core.settings import check_memory
from rankfold._models.cells import Forecast
from rankfold._models.temporal import em
from rankfold._models.temporal.blend import FREEDOM
from rankfold._models.temporal.model import Layout, TemporalModel
from rankfold._models.temporal.timeline import Timeline
from rankfold._models.temporal.trial import Outcome, try_order
from rankfold._stats.sampling import sample

_BYTES_A_CELL = 200
_PAIRS = 50
# Without dates, the order is tried only if neighbours may remove this share of the squared error.
_WORTHWHILE = 0.15
# Intervals of 90% that hold less than this have failed, whatever the error of the fills.
_FAILED = 0.7
# A few runs cannot tell squared errors this near apart, and only one model's intervals grow.
_NEAR = 1.3


def with_order(fit: TableCompletion, order: Order, request: Request) -> TableCompletion:
    """The temporal completion, if it is asked for or does better on held-out cells; else `fit`."""
    forced = request.ordered != "auto"
    X = np.asarray(fetch(fit.table.values))
    if not forced and not (fit.convergence.converged and _may_gain(fit, X, order)):
        return fit
    check_memory(_BYTES_A_CELL * X.size, "Filling these series in order", "Pass ordered=False.")
    codec = codec_along(fit.codec, order.axis)
    view = SeriesView(fit, codec.observe(X, codec.limits(X, fit.table.limits)), order.axis, request)
    layout = Layout(Timeline.of(order.times), view.sources, view.zeros)
    monitor = request.limits.monitor("Completion", "change in the fills", em.TOLERANCE, 10**6)
    outcome = try_order(view.rows, layout, view.learners, monitor, request.rng)
    if not forced and not (outcome and _gains(outcome, view)):
        monitor.finish(converged=True)
        return fit
    unordered = view.unordered(outcome.best if outcome else 0)
    earlier = outcome.model if outcome else None
    model = TemporalModel.fit(view.rows, layout, unordered, monitor, earlier)
    assess = partial(_assess, _trial(fit, X, view, outcome), bool(outcome and outcome.in_runs))
    run = request.finish(monitor, not monitor.limit_reached)
    return SeriesCompletion.of(fit, view.restore(model), assess, run)


def _may_gain(fit: TableCompletion, X: np.ndarray, order: Order) -> bool:
    """Rows that are sorted by kind are like their neighbours, but the rest of a row says as much.

    So this asks whether the unordered model's errors are like their neighbours too.
    """
    gaps = np.isnan(X)
    empty = gaps.all(axis=1 - order.axis)
    if fit.method == "image" or not gaps.any() or (fit.codec.exact and not empty.any()):
        return False
    # With this many rows, a covariance has learnt how scattered gaps follow their neighbours.
    learnt = fit.method == "covariance" and len(X) >= 2 * X.shape[1] and not empty.any()
    if order.axis and learnt and 2 * np.sum(gaps[:, 1:] & gaps[:, :-1]) < gaps.sum():
        return False
    if order.dated or order.fades or order.axis or fit.model is None:
        return True
    live = np.argsort(order.times)
    live = live[~empty[live]]
    rows = live[
        sample(len(live) - 1, min(max(len(live) // 20, _PAIRS), 10 * _PAIRS)) + np.array([[0], [1]])
    ]
    distinct, rows = np.unique(rows, return_inverse=True)
    shown = fit.codec.observe(X[distinct], None)
    errors, seen = shown.values.copy(), np.nonzero(~np.isnan(shown.values))
    errors[seen] -= fit.model.condition(shown).marginal(*seen).mean
    [correlations], [pairs] = correlate(errors[rows.reshape(2, -1)])
    left = np.nansum(errors**2, axis=0) / np.maximum(np.count_nonzero(errors == errors, 0), 1)
    left /= standard_scale(shown.values).scale ** 2
    counts = (gaps.sum(axis=0) - empty.sum()).repeat(fit.codec.encoding.sizes)
    losses = np.append(counts * left, empty.sum() * len(left))
    squares = np.append(correlations**2 - 1 / (pairs + 1), order.correlation**2)
    # Two neighbours with the correlation r explain 2r² / (1 + r²).
    return bool(losses @ (2 * squares / (1 + np.abs(squares))) > _WORTHWHILE * losses.sum())


def _gains(outcome: Outcome, view: SeriesView) -> bool:
    rival = outcome.unordered[view.rival]
    ours, theirs = ((each.mean - outcome.actual) for each in (outcome.forecast, rival))
    held = np.mean(theirs**2 <= gaussian_multiplier(0.9) ** 2 * rival.variance)
    allowance = _NEAR if outcome.in_runs else 1
    lower = np.sum((ours / outcome.units) ** 2) < allowance * np.sum((theirs / outcome.units) ** 2)
    return bool(lower or held < _FAILED)


def _trial(fit: TableCompletion, X: np.ndarray, view: SeriesView, outcome: Outcome | None) -> Trial:
    """The held-out cells, as cells of the user's table."""
    encoding, counts = fit.codec.encoding, fit.column_counts
    rows = places = np.arange(0)
    mean = variance = lines = np.empty(0)
    if outcome:
        rows, places = (outcome.rows, outcome.columns)[:: -1 if view.axis else 1]
        (mean, variance), lines = outcome.forecast, outcome.lines
    if view.change:
        mean, lines = view.change.to_data(np.array([mean, lines]), places)
        variance = variance * view.change.scale[places] ** 2
    first = np.isin(places, encoding.starts)
    rows, columns = rows[first], encoding.starts.searchsorted(places[first])
    cells = Predictive(encoding, columns, Forecast(mean, variance))
    actual = X[rows, columns].astype(float)
    # Lines do worse than its average in a series that is mostly noise.
    lines, means = encoding.scale.to_data(lines, places)[first], fit.usual.center[columns]
    gains = np.bincount(columns, np.abs(means - actual) - np.abs(lines - actual))
    lines = np.where(gains[columns] > 0, lines, means)
    return Trial(
        cells, rows, actual, fit.usual, counts, len(X) - counts, low_rank=False, baseline=lines
    )


def _assess(trial: Trial, in_runs: bool) -> Assessment:
    """A few runs show the size of the errors, which the model has taken in, but not their shape."""
    accuracy, calibration = trial.assess()
    # A series that wanders is not held to the range that it has had so far.
    calibration = replace(calibration, usual=None)
    if not (in_runs and accuracy):
        return Assessment(accuracy, calibration)
    score, cells, table = gaussian_multiplier(0.9), trial.cells, accuracy.columns.copy()
    law = stdtrit(FREEDOM, ndtr(SCORES)) * score / stdtrit(FREEDOM, 0.95)
    held = np.abs(cells.mean - trial.actual) <= score * cells.deviation
    counts = np.bincount(cells.columns, minlength=len(table)) * cells.encoding.numeric
    shares = np.bincount(cells.columns, held, len(table)) / np.where(counts, counts, np.nan)
    table[:, BY_COLUMN.index("coverage")] = shares
    quantiles = np.tile(law, (*calibration.quantiles.shape[:2], 1))
    calibration = replace(calibration, quantiles=quantiles, margins=np.zeros(len(table)))
    return Assessment(replace(accuracy, columns=table), calibration)
