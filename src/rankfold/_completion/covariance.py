"""Fit the covariance model to a table: as it is, on logarithms, or as a blend of the two."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rankfold._columns.scaling import ColumnScale, standard_scale
from rankfold._columns.skew import Straightening
from rankfold._completion.problem import Fit, Problem
from rankfold._completion.row_sample import draw_rows
from rankfold._models.cells import Forecast
from rankfold._models.gaussian.em import TOLERANCE, Search, Stage
from rankfold._models.gaussian.model import sample_size
from rankfold._models.logarithmic import Logarithmic, Logarithms, blend, surprise, variance_shares
from rankfold._models.protocols import RowModel
from rankfold._stats.sampling import sample

# A second view of the table doubles the work, so it must lower the held-out loss by this share.
_WORTHWHILE = 0.005
# Or it must narrow the intervals by about this share, by knowing which cells are vague.
_SHARPER = 0.05


def fit_covariance(problem: Problem) -> Fit:
    request, wide = problem.request, problem.wide
    samples = problem.rows.transposed() if wide else problem.rows
    count, width = samples.values.shape
    kept = np.arange(count)
    if count > sample_size(width):
        counts = np.count_nonzero(samples.values == samples.values, axis=0)
        kept = draw_rows(samples.values, counts, request.rng, sample_size(width))
    hold_out = problem.hold_out
    if len(kept) < count:
        samples = samples.take(kept)
        hold_out = replace(hold_out, Z=samples.values)
    quiz, monitor = hold_out.quiz, request.monitor("change in held-out error", TOLERANCE)
    places = kept[quiz.sources[quiz.rows]], quiz.columns
    places = places[::-1] if wide else places

    plain = Search(samples, quiz, wide, monitor)
    first, both = plain.anneal(), None
    if len(quiz.rows) and (logarithms := logarithms_for(problem)):
        rows = logarithms.apply(problem.rows)
        own = replace(quiz, actual=rows.values[places])
        logged = Search((rows.transposed() if wide else rows).take(kept), own, wide, monitor)
        both = _with_logarithms(plain, first, logged, logarithms, places[1])
    model, forecast = both or _grown(plain, first, True)

    scale = problem.encoding.scale
    imitates = hold_out.imitates(quiz.columns, quiz.hidden[quiz.rows, quiz.columns])
    validation = problem.score(places, forecast, scale)
    single = validation.errors[~quiz.hidden[quiz.rows, quiz.columns]]
    noise = float(np.sqrt(np.mean(single**2))) if len(single) else 1.0
    found, run = (places, forecast, validation), (monitor, not monitor.limit_reached, noise)
    alone, joint = (None, model) if wide else (model, None)
    return Fit("covariance", scale, alone, joint, *found, *run, imitates=imitates)


def logarithms_for(problem: Problem) -> Logarithms | None:
    """For the skewed columns, and for positive ones with cells under a detection limit."""
    encoding, (Z, limits) = problem.encoding, problem.rows
    numeric = encoding.numeric.repeat(encoding.sizes)
    some = Z[sample(len(Z), 10_000)]
    # A few cells look skewed by chance.
    skew = Straightening.of(some, least_gain=0.02 + 1.5 / np.maximum(problem.counts, 1))
    skew = skew.only(numeric & (problem.counts >= 10))
    over: np.ndarray | bool = False
    if limits is not None:
        # Cutting off one tail makes any column look skewed, so these are judged with their limits.
        below, above = limits[1] < np.fmax.reduce(Z, axis=0), limits[0] > 0
        censored, over = (below | above).any(axis=0), above.any(axis=0)
        zero = -encoding.scale.center / encoding.scale.scale
        positive = np.fmin(np.fmin.reduce(Z, axis=0), limits[1].min(axis=0)) > zero
        known = np.where(below, -np.inf, np.where(above, np.inf, Z))[sample(len(Z), 10_000)]
        logged = Straightening.of_censored(known, zero).only(censored & positive)
        skew = skew.only(~censored)
        skew = Straightening(skew.origin + logged.origin, skew.unit + logged.unit)
    if skew.bent.sum() <= problem.wide * len(numeric) / 2:
        return None
    bent = skew.apply(some)
    scale = standard_scale(bent)
    scale = ColumnScale(scale.center * skew.bent, np.where(skew.bent, scale.scale, 1))
    # Twice the largest cell, or far more where gaps are known to be larger.
    ends = skew.apply(np.array([np.fmin.reduce(Z, axis=0), np.fmax.reduce(Z, axis=0)]))
    return Logarithms(
        skew, scale, np.nan_to_num(np.abs(ends).max(axis=0)) + np.log(np.where(over, 1000, 2))
    )


def _grown(search: Search, first: list[Stage], split: bool) -> tuple[RowModel, Forecast]:
    stages = search.grow(first) if split else first
    return search.model(stages), search.blend(stages)


def _with_logarithms(
    plain: Search, first: list[Stage], logged: Search, logarithms: Logarithms, columns: np.ndarray
) -> tuple[RowModel, Forecast] | None:
    """None if logarithms do not help one component. `columns` are those of the quiz's cells."""
    quiz, second = plain.quiz, logged.anneal(5 * first[0].shrinkage)
    singles = [first[0].forecast, logarithms.undo(second[0].forecast, columns)]
    both = (1 + _WORTHWHILE) * quiz.loss(quiz.cross_blend(singles))
    gains = np.subtract(*(surprise(each, quiz.actual, columns) for each in singles))
    sharper = gains.mean() > _SHARPER
    if quiz.loss(singles[0]) <= both and not sharper and plain.rows.limits is None:
        return None
    # Splitting both would double the work, for components that would mostly be the same.
    ahead = quiz.loss(singles[1]) < quiz.loss(singles[0]) or plain.rows.limits is not None
    model, forecast = _grown(logged, second, ahead)
    forecast, width = logarithms.undo(forecast, columns), len(logarithms.ceiling)
    if quiz.loss(singles[1]) <= both:
        return Logarithmic(logarithms, model, None, np.ones((2, width))), forecast
    other, as_given = _grown(plain, first, not ahead)
    shares, crossed = np.full((2, width), 0.5), quiz.cross_shares([as_given, forecast])[1]
    if plain.wide:
        shares[:] = crossed.mean()
    else:
        shares[0] = quiz.shares([as_given, forecast])[1]
        found = variance_shares(as_given, forecast, crossed, quiz.actual, columns)
        shares[1, : len(found)] = found
    forecast = blend(as_given, forecast, np.array([crossed, shares[1, columns]]))
    return Logarithmic(logarithms, model, other, shares), forecast
