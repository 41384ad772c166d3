"""Fit Student's law to rows with gaps, bad cells and bad rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from rankfold._core.convergence import Monitor
from rankfold._covariance.student.cells import (
    CellRule,
    allowance,
    cell_cut,
    gross_cells,
    judge_rows,
)
from rankfold._covariance.student.cluster import find_cluster
from rankfold._covariance.student.em import Rows, Scatter, Weigh
from rankfold._covariance.student.gaps import Conditioned
from rankfold._covariance.tails import LEVEL, MOST_BAD, Tails, fit_bulk
from rankfold._stats.quantiles import column_quantiles
from rankfold._stats.sampling import sample

# The weights' degrees of freedom until the tails are known, and their most: with these, one wild
# row cannot bend the fit, at almost no cost on Gaussian data.
_FIRST_FREEDOM, _MOST_FREEDOM = 4.0, 16.0
# Rows near the centre, as on days without trading, would otherwise draw the fit onto themselves.
_MOST_WEIGHT = 4.0
_REVIEWS = 4
# The first fit leaves out any cell this far from its column and its row. Reviews take many back.
_SUSPECT = 5.0
# A cluster is bad only if this share of it is beyond the cutoff of the other rows.
_CLEAR = 0.95
# Reviews need the fit only to within its sampling error, and end once they change few rows.
_ROUGH, _SETTLED = 1.0, 0.02
# A long table is reviewed on a pilot sample with so many values a column, or so many for each
# other column. Only the last review and the last fit then read every row.
_PILOT, _PILOT_A_COLUMN = 4000, 50


class Review(NamedTuple):
    """The `bad` cells, and which of the `telling` rows are in the `support` or a `cluster`."""

    bad: np.ndarray
    telling: np.ndarray
    support: np.ndarray
    cluster: np.ndarray


class Fitted(NamedTuple):
    """What the reviews found. `rows` has gaps for the bad cells, and bad rows have no weight."""

    rows: Rows
    scatter: Scatter
    weigh: Weigh
    support: np.ndarray
    telling: np.ndarray
    tails: Tails
    rule: CellRule
    converged: bool


class Opening(NamedTuple):
    """A rough fit, without the gross cells or any cluster of bad rows."""

    scatter: Scatter
    seen: Conditioned
    review: Review


def pilot_rows(given: Rows, rng: np.random.Generator) -> np.ndarray:
    """The positions of enough rows to learn the tails and find a cluster: all, or under half."""
    n, p = given.Z.shape
    size = int(max(_PILOT, _PILOT_A_COLUMN * p) / max(given.coverage.min(initial=1), 1 / n))
    return sample(n, size if 2 * size < n else n, rng)


def open_fit(
    given: Rows, rng: np.random.Generator, monitor: Monitor, chance: float = 1 - LEVEL
) -> Opening:
    """Fit roughly, and look for a cluster: rows as far as the others lie with this `chance`."""
    Z, p = given.Z, given.Z.shape[1]
    # A high quantile, because up to half of a column's cells may be zero.
    deviations = np.maximum(column_quantiles(np.abs(Z), 0.8) / special.ndtri(0.9), 1.0)
    telling, bad = _telling(given), gross_cells(Z / deviations, _SUSPECT)
    rows = given.without(bad)
    weigh = partial(_weights, telling, _FIRST_FREEDOM)
    scatter = rows.converge(rows.start(deviations, weigh), weigh, monitor, _ROUGH)[0]
    seen = rows.expect(scatter, doubt=False)
    cluster = find_cluster(seen.filled, weigh(seen.squares, rows.counts), scatter, rng)
    if cluster.any():
        weigh = partial(_weights, telling & ~cluster, _FIRST_FREEDOM)
        rival = rows.converge(scatter, weigh, monitor, _ROUGH)[0]
        apart = rows.expect(rival, doubt=False)
        squares = apart.squares * p / np.maximum(rows.counts, 1)
        tails = fit_bulk(squares[telling & ~cluster], p, _least_scale(given, rival))[0]
        # A group that overlaps the rest is part of the data.
        if np.mean(squares[cluster] > tails.limit(chance) * rival.optimism) >= _CLEAR:
            return Opening(rival, apart, Review(bad, telling, telling & ~cluster, cluster))
    return Opening(scatter, seen, Review(bad, telling, telling, np.zeros(len(Z), bool)))


def fit_student(given: Rows, rng: np.random.Generator, monitor: Monitor, chance: float) -> Fitted:
    """Alternate EM with reviews of the tails, the cells and the rows."""
    picked = pilot_rows(given, rng)
    pilot = given if len(picked) == len(given.Z) else replace(given, Z=given.Z[picked])
    scatter, seen, review = open_fit(pilot, rng, monitor, chance)
    rows = pilot.without(review.bad)
    for left in reversed(range(_REVIEWS)):
        last, law = review, _law(rows, scatter, seen, review, given.Z.size)
        review, tails = _review(pilot, scatter, *law, last)
        changed = (review.support != last.support) | (review.bad != last.bad).any(axis=1)
        if changed.mean() <= _SETTLED or not left or monitor.limit_reached:
            break
        rows = pilot.without(review.bad)
        scatter = rows.converge(scatter, _weigh(review, tails), monitor, _ROUGH)[0]
        seen = rows.expect(scatter, doubt=False)
    if pilot is not given:
        review, tails = _review(given, scatter, *law, _spread(review, seen, picked, given, scatter))
    rows, weigh = given.without(review.bad), _weigh(review, tails)
    scatter, converged = rows.converge(scatter, weigh, monitor)
    support = review.support | (~review.telling & (given.counts > 0))
    rule = law[1]._replace(allowance=allowance(review.bad))
    return Fitted(rows, scatter, weigh, support, review.telling, tails, rule, converged)


def _law(
    rows: Rows, scatter: Scatter, seen: Conditioned, review: Review, size: int
) -> tuple[Tails, CellRule]:
    """The tails of the rows that were fitted, and the rule for a table of `size` cells."""
    # A column that those before it determine adds nothing to a distance.
    cells = max(int(rows.is_real(scatter, scatter.root.diagonal() ** 2).sum()), 1)
    typical = seen.squares * len(scatter.mean) / np.maximum(rows.counts, 1)
    tails = fit_bulk(typical[review.support], cells, _least_scale(rows, scatter))[0]
    cut = cell_cut(seen, rows.seen, scatter.precision, tails, size)
    return tails, CellRule(cut, allowance(review.bad))


def _review(
    given: Rows, scatter: Scatter, tails: Tails, rule: CellRule, last: Review
) -> tuple[Review, Tails]:
    """Judge every cell and row afresh. A row may leave the cluster, and none joins it."""
    bad, squares = judge_rows(
        given.Z, scatter.mean, scatter.precision, scatter.deviations, tails, rule
    )
    squares /= np.where(last.support, 1, scatter.optimism)
    others = last.telling & ~last.cluster
    # The cluster counts towards the most rows that can be bad.
    sure = (1 - MOST_BAD) * last.telling.sum() / others.sum()
    tails, limit = fit_bulk(squares[others], tails.cells, _least_scale(given, scatter), sure)
    limit = max(limit, special.chdtri(tails.cells, 1 - LEVEL) / scatter.optimism)
    cluster = last.cluster & (squares > tails.limit())
    return Review(bad, last.telling, last.telling & ~cluster & (squares <= limit), cluster), tails


def _spread(
    review: Review, seen: Conditioned, picked: np.ndarray, given: Rows, scatter: Scatter
) -> Review:
    """Carry the pilot's review to all rows. Its cluster takes those that are nearer to it."""
    support, cluster = np.zeros((2, len(given.Z)), bool)
    telling, support[picked] = _telling(given), review.support
    if review.cluster.any():
        moved = replace(scatter, mean=scatter.mean + seen.filled[review.cluster].mean(axis=0))
        rows = given.without(gross_cells((given.Z - scatter.mean) / scatter.deviations, _SUSPECT))
        there, here = (rows.expect(fit, doubt=False).squares for fit in (moved, scatter))
        cluster = telling & (there < here)
    return review._replace(telling=telling, support=support, cluster=cluster)


def _telling(rows: Rows) -> np.ndarray:
    """The rows that are not empty, nor still: all at the centre, as on a day without trading.

    Still rows say nothing of the tails or the correlations, unless ties alone explain them.
    """
    moved, shown = np.abs(rows.Z) > 0, rows.counts > 0
    telling = moved.any(axis=1)
    by_chance = np.prod(1 - moved[shown].mean(axis=0))
    return telling if 1 - telling[shown].mean() > 2 * by_chance and telling.sum() > 2 else shown


def _least_scale(rows: Rows, scatter: Scatter) -> float:
    """Ties bunch the distances together, and must not make the next value seem far."""
    return 1 / scatter.optimism if np.any(rows.blur) else 0.0


def _weigh(review: Review, tails: Tails) -> Weigh:
    return partial(_weights, review.support, min(tails.freedom, _MOST_FREEDOM))


def _weights(
    support: np.ndarray, freedom: float, squares: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    weights = (freedom + counts) / (freedom + squares)
    weights = np.minimum(weights, _MOST_WEIGHT * column_quantiles(weights[support, None], 0.5))
    return weights * support / weights[support].mean()
