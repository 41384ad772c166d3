"""Fit Student's law to rows with gaps, bad cells and bad rows, and give the data's covariance."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from rankfold._core.convergence import Monitor
from rankfold._covariance.student.cells import CellRule, allowance, cell_cut, gross_cells, judge
from rankfold._covariance.student.cluster import find_cluster
from rankfold._covariance.student.em import Rows, Scatter, Weigh
from rankfold._covariance.student.gaps import Conditioned
from rankfold._covariance.tails import LEVEL, Tails, fit_bulk
from rankfold._stats.quantiles import column_quantiles

# The weights' degrees of freedom until the tails are known, and their most: with these, one wild
# row cannot bend the fit, at almost no cost on Gaussian data.
_FIRST_FREEDOM, _MOST_FREEDOM = 4.0, 16.0
# Rows near the centre, as on days without trading, would otherwise draw the fit onto themselves.
_MOST_WEIGHT = 4.0
_REVIEWS = 4
# The first fit leaves out any cell this far from its column and its row. Reviews take many back.
_SUSPECT = 5.0
# A cluster is bad only if this share of it is beyond the cutoff of the other rows.
_CLEAR = 0.9
# Reviews need the fit only to within its sampling error, and end once they change few rows.
_ROUGH, _SETTLED = 1.0, 0.02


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
    """A rough fit, without the gross cells or any `cluster` of bad rows."""

    rows: Rows
    scatter: Scatter
    seen: Conditioned
    telling: np.ndarray
    cluster: np.ndarray


def open_fit(
    given: Rows, rng: np.random.Generator, monitor: Monitor, chance: float = 1 - LEVEL
) -> Opening:
    """Fit roughly, and look for a cluster: rows as far as the others lie with this `chance`."""
    Z, p = given.Z, given.Z.shape[1]
    sizes = np.abs(Z)
    # A high quantile, because up to half of a column's cells may be zero.
    deviations = np.maximum(column_quantiles(sizes, 0.8) / special.ndtri(0.9), 1.0)
    telling = _telling(given)
    rows = replace(given, Z=np.where(gross_cells(Z / deviations, _SUSPECT), np.nan, Z))
    weigh = partial(_weights, telling, _FIRST_FREEDOM)
    scatter = rows.converge(rows.start(deviations, weigh), weigh, monitor, _ROUGH)[0]
    seen = rows.expect(scatter, doubt=False)
    cluster = find_cluster(seen.filled, weigh(seen.squares, rows.counts), scatter, rng)
    if cluster.any():
        weigh = partial(_weights, telling & ~cluster, _FIRST_FREEDOM)
        rival = rows.converge(scatter, weigh, monitor, _ROUGH)[0]
        apart = rows.expect(rival, doubt=False)
        squares = apart.squares * p / np.maximum(rows.counts, 1)
        limit = (
            fit_bulk(squares[telling & ~cluster], p, _least_scale(given, rival))[0].limit(chance)
            * rival.optimism
        )
        # A group that overlaps the rest is part of the data.
        if np.mean(squares[cluster] > limit) >= _CLEAR:
            return Opening(rows, rival, apart, telling, cluster)
    return Opening(rows, scatter, seen, telling, np.zeros(len(Z), bool))


def fit_student(given: Rows, rng: np.random.Generator, monitor: Monitor, chance: float) -> Fitted:
    """Alternate EM with reviews of the tails, the cells and the rows."""
    Z, p = given.Z, given.Z.shape[1]
    rows, scatter, seen, telling, cluster = open_fit(given, rng, monitor, chance)
    bad, support = given.seen & ~rows.seen, telling & ~cluster
    for review in range(_REVIEWS):
        # A column that those before it determine adds nothing to a distance.
        cells = max(int(rows.is_real(scatter, scatter.root.diagonal() ** 2).sum()), 1)
        typical = seen.squares * p / np.maximum(rows.counts, 1)
        least = _least_scale(given, scatter)
        tails = fit_bulk(typical[support], cells, least)[0]
        slack = float(np.sum(scatter.precision.diagonal() * given.blur))
        rule = CellRule(cell_cut(seen, rows.seen, scatter.precision, tails), allowance(bad), slack)
        spread = np.linalg.norm(scatter.root, axis=1)
        verdicts = judge(Z - scatter.mean, scatter.precision, spread, tails, rule)
        squares = verdicts.squares / np.where(support, 1, scatter.optimism)
        tails, limit = fit_bulk(squares[telling & ~cluster], cells, least)
        limit = max(limit, special.chdtri(cells, 1 - LEVEL) / scatter.optimism)
        cluster &= squares > tails.limit()
        kept = telling & ~cluster & (squares <= limit)
        changed = (kept != support) | (verdicts.bad != bad).any(axis=1)
        bad, support = verdicts.bad, kept
        rows = replace(given, Z=np.where(bad, np.nan, Z))
        weigh = partial(_weights, support, min(tails.freedom, _MOST_FREEDOM))
        if changed.mean() <= _SETTLED or review == _REVIEWS - 1 or monitor.limit_reached:
            break
        scatter = rows.converge(scatter, weigh, monitor, _ROUGH)[0]
        seen = rows.expect(scatter, doubt=False)
    scatter, converged = rows.converge(scatter, weigh, monitor)
    support = support | (~telling & (given.counts > 0))
    rule = rule._replace(allowance=allowance(bad))
    return Fitted(rows, scatter, weigh, support, telling, tails, rule, converged)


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


def _weights(
    support: np.ndarray, freedom: float, squares: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    weights = (freedom + counts) / (freedom + squares)
    weights = np.minimum(weights, _MOST_WEIGHT * column_quantiles(weights[support, None], 0.5))
    return weights * support / weights[support].mean()
