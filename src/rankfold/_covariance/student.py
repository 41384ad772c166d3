"""The Student estimate: a covariance from rows with heavy tails, gaps, bad cells and bad rows.

    x ~ t(df; mean, scatter),    covariance = scatter × df / (df − 2), corrected by `calibration.py`

EM alternates with reviews, which fit the tails, and set aside the cells and rows beyond them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from rankfold._core.convergence import Monitor
from rankfold._covariance.calibration import data_covariance
from rankfold._covariance.cluster import find_cluster
from rankfold._covariance.judge import (
    GROSS,
    CellRule,
    Ellipsoid,
    Estimate,
    Judge,
    gross_cells,
    judge_rows,
)
from rankfold._covariance.reading import Reading, Units
from rankfold._covariance.spells import local_levels, time_of
from rankfold._covariance.tails import LEVEL, MOST_BAD, Tails, fit_bulk
from rankfold._description.description import Description
from rankfold._description.order import Order
from rankfold._description.transform import Transform
from rankfold._models.protocols import Observed
from rankfold._models.student import em
from rankfold._models.student.em import Scatter, Weigh
from rankfold._models.student.gaps import Filled
from rankfold._models.student.mixture import DF
from rankfold._stats.quantiles import column_quantiles, median_and_deviation
from rankfold._stats.sampling import sample

# The weights' degrees of freedom until the tails are known.
_FIRST_DF = 4.0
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
# The share of skewed or discrete columns up to which a table is still near enough to an ellipsoid.
_FEW = 0.2
# Past it, a transform makes lumps of its own. Such a cluster must lie as far as this share of rows.
_LUMPY = 1e-3
# A cell this many deviations from its row is set aside even where columns jump, as stocks do.
_JUMP = 10.0
# In such a table, over this share of the rows are a population of its own, unless they lie so many
# deviations away even with the correlations ignored.
_POPULATION, _APART = 0.08, 6.0
_SCORED = 20_000


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows with gaps. A variance under `resolution` is rounding; `blur` is added to each.

    Rows that have an `order` are judged beside their neighbours in it. At most a share
    `most_bad` of them is left out.
    """

    Z: np.ndarray
    resolution: float
    blur: np.ndarray | float = 0.0
    order: Order | None = None
    most_bad: float = MOST_BAD

    @cached_property
    def seen(self) -> np.ndarray:
        return self.Z == self.Z

    @cached_property
    def counts(self) -> np.ndarray:
        return np.count_nonzero(self.seen, axis=1)

    @cached_property
    def prior(self) -> em.Shrinkage:
        coverage = np.count_nonzero(self.seen, axis=0) / len(self.Z)
        return em.Shrinkage(coverage, self.resolution, self.blur)

    def without(self, cells: np.ndarray) -> Rows:
        return replace(self, Z=np.where(cells, np.nan, self.Z)) if cells.any() else self

    def under(self, scatter: Scatter, covariances: bool = False) -> Filled:
        return scatter.condition(Observed(self.Z)).distances(covariances)

    def start(self, deviations: np.ndarray, weigh: Weigh) -> Scatter:
        Z = np.where(self.seen, self.Z, 0)
        return self.prior.start(Z, weigh(np.square(Z) @ deviations**-2.0, self.counts))

    def converge(
        self, scatter: Scatter, weigh: Weigh, monitor: Monitor, tolerance: float = em.TOLERANCE
    ) -> tuple[Scatter, bool]:
        return em.converge(scatter, Observed(self.Z), self.prior, weigh, monitor, tolerance)

    def covariance(
        self, scatter: Scatter, weigh: Weigh, support: np.ndarray, smooth: np.ndarray
    ) -> Scatter:
        seen = self.under(scatter, covariances=True)
        weights = weigh(seen.squares, seen.counts)
        return data_covariance(seen, self.seen, self.prior, scatter, weights, support, smooth)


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
    rule: CellRule
    converged: bool


class Opening(NamedTuple):
    """A rough fit, without the gross cells or any cluster of bad rows."""

    scatter: Scatter
    seen: Filled
    review: Review


def estimate_student(
    X: np.ndarray, Z: np.ndarray, description: Description, units: Units,
    rng: np.random.Generator, monitor: Monitor,
) -> Estimate:  # fmt: skip
    """Estimate from a table X, whose numeric columns in their `units` are Z."""
    numeric, resolution, transform = description.numeric, units.resolution, description.transform
    plain = ((description.kinds != "category") & np.isnan(description.mass))[numeric]
    clustered = False
    if transform.logged[numeric][plain].any():
        # A large cluster makes columns look skewed, and their logarithms would hide it.
        pilot = _pilot_rows(Rows(Z, resolution), rng)
        cluster = _open_fit(Rows(Z[pilot][:, plain], resolution), rng, monitor).review.cluster
        if clustered := bool(cluster.any()):
            transform = Transform.of(X[pilot[~cluster]]).only(transform.logged)
    reading = Reading.of(X, description, units, transform)
    as_given = reading.is_plain and len(reading.judged) == len(numeric)
    lumpy = transform.logged[reading.judged].mean() >= _FEW
    rows = Rows(Z if as_given else reading.apply(X), resolution, reading.blur, time_of(description))
    fit = _fit_student(rows, rng, monitor, _LUMPY if lumpy and not clustered else 1 - LEVEL)
    if lumpy and _is_population(rows.Z, fit.support | ~fit.telling):
        fit = _fit_student(replace(rows, most_bad=_POPULATION / 2), rng, monitor, 0)

    smooth = (description.step == 0) & ~transform.logged & ~(description.mass == description.low)
    judged = fit.rows.covariance(fit.scatter, fit.weigh, fit.support, smooth[reading.judged])
    ellipsoid = Ellipsoid.of(judged.mean, judged.matrix, resolution)
    # The covariance is wider than the scatter, so distances under it are shorter.
    narrowing = np.vdot(judged.precision, fit.scatter.root @ fit.scatter.root.T) / len(judged.mean)
    tails, optimism = fit.rule.tails, judged.spectrum.optimism
    rule = fit.rule._replace(tails=replace(tails, scale=tails.scale * narrowing))
    judge = Judge(reading, ellipsoid, rule)
    bad, squares = judge.verdicts(X)
    bulk = Tails.of(np.sort(squares[fit.support & fit.telling]), tails.cells)
    # A row that would be ordinary among Gaussian ones is never flagged.
    limit = max(bulk.limit() * optimism, special.chdtri(tails.cells, 1 - LEVEL))
    if len(Z) < 2 * Z.shape[1]:
        squares[fit.support] *= optimism
    converged = fit.converged
    if not as_given or (fit.support & ~fit.telling).any():
        aside = np.zeros(X.shape, bool)
        aside[:, reading.judged] = rows.seen & ~fit.rows.seen
        own = Rows(Z, resolution).without(aside[:, numeric])
        judged, finished = _as_they_came(own, ~fit.telling, fit, smooth[numeric], monitor)
        ellipsoid, converged = (
            Ellipsoid.of(judged.mean, judged.matrix, resolution),
            converged and finished,
        )
    log_det = ellipsoid.log_det() if ellipsoid.dimension == Z.shape[1] else -math.inf
    found = np.sqrt(squares), math.sqrt(limit), log_det, judged.spectrum.shrinkage, converged, bad
    return Estimate(ellipsoid, judge, fit.support, *found)


def _is_population(Z: np.ndarray, support: np.ndarray) -> bool:
    """Whether the rows that were left out are many, and hold values much like the others'.

    A table that is no ellipsoid has groups and curves of its own, which lie off any thin axis.
    """
    if support.mean() > 1 - _POPULATION:
        return False
    (middle, spread), others = median_and_deviation(Z[support]), median_and_deviation(Z[~support])
    return bool(np.sqrt(np.sum((others[0] - middle) ** 2 / (spread**2 + 1e-12))) < _APART)


def _as_they_came(
    rows: Rows, unjudged: np.ndarray, fit: Fitted, smooth: np.ndarray, monitor: Monitor
) -> tuple[Scatter, bool]:
    """The covariance of all the columns on their own scales, with the weights that the fit gave.

    A row that is still, or shows only categories and ties, was `unjudged`, and counts as typical.
    """
    unjudged = unjudged & (rows.counts > 0)
    support = fit.support | unjudged
    # Weights that are fair to an ellipsoid would thin a long tail, or a rare group.
    weights = support.astype(float)
    if np.mean(~smooth) <= _FEW:
        weights = fit.weigh(fit.rows.under(fit.scatter).squares, fit.rows.counts)
        weights[unjudged] = 1

    def weigh(*_: np.ndarray) -> np.ndarray:
        return weights

    scatter, converged = rows.converge(rows.start(np.ones(len(smooth)), weigh), weigh, monitor)
    return rows.covariance(scatter, weigh, support, smooth), converged


def _pilot_rows(given: Rows, rng: np.random.Generator) -> np.ndarray:
    """The positions of enough rows to learn the tails and find a cluster: all, or under half."""
    n, p = given.Z.shape
    size = int(max(_PILOT, _PILOT_A_COLUMN * p) / max(given.prior.coverage.min(initial=1), 1 / n))
    return sample(n, size if 2 * size < n else n, rng)


def _open_fit(
    given: Rows, rng: np.random.Generator, monitor: Monitor, chance: float = 1 - LEVEL
) -> Opening:
    """Fit roughly, and look for a cluster: rows as far as the others lie with this `chance`."""
    Z, p = given.Z, given.Z.shape[1]
    # A high quantile, because up to half of a column's cells may be zero.
    deviations = np.maximum(column_quantiles(np.abs(Z), 0.8) / special.ndtri(0.9), 1.0)
    telling, bad = _telling(given), gross_cells(Z / deviations, _SUSPECT)
    rows = given.without(bad)
    weigh = partial(_weights, telling, _FIRST_DF)
    scatter = rows.converge(rows.start(deviations, weigh), weigh, monitor, _ROUGH)[0]
    seen = rows.under(scatter)
    cluster = find_cluster(seen.filled, weigh(seen.squares, rows.counts), scatter, rng)
    if cluster.any() and chance:
        weigh = partial(_weights, telling & ~cluster, _FIRST_DF)
        rival = rows.converge(scatter, weigh, monitor, _ROUGH)[0]
        apart = rows.under(rival)
        squares = apart.squares * p / np.maximum(rows.counts, 1)
        tails = fit_bulk(squares[telling & ~cluster], p, _least_scale(given, rival))[0]
        # A group that overlaps the rest is part of the data.
        if np.mean(squares[cluster] > tails.limit(chance) * rival.spectrum.optimism) >= _CLEAR:
            return Opening(rival, apart, Review(bad, telling, telling & ~cluster, cluster))
    return Opening(scatter, seen, Review(bad, telling, telling, np.zeros(len(Z), bool)))


def _fit_student(given: Rows, rng: np.random.Generator, monitor: Monitor, chance: float) -> Fitted:
    """Alternate EM with reviews of the tails, the cells and the rows."""
    picked = _pilot_rows(given, rng)
    pilot = given if len(picked) == len(given.Z) else replace(given, Z=given.Z[picked], order=None)
    scatter, seen, review = _open_fit(pilot, rng, monitor, chance)
    rows = pilot.without(review.bad)
    for left in reversed(range(_REVIEWS)):
        last, rule = review, _rule(rows, scatter, seen, review, given.Z.size)
        review, tails = _review(pilot, scatter, rule, last)
        changed = (review.support != last.support) | (review.bad != last.bad).any(axis=1)
        if changed.mean() <= _SETTLED or not left or monitor.limit_reached:
            break
        rows = pilot.without(review.bad)
        scatter = rows.converge(scatter, _weigh(review, tails), monitor, _ROUGH)[0]
        seen = rows.under(scatter)
    if pilot is not given:
        review, tails = _review(given, scatter, rule, _spread(review, seen, picked, given, scatter))
    rows, weigh = given.without(review.bad), _weigh(review, tails)
    scatter, converged = rows.converge(scatter, weigh, monitor)
    support = review.support | (~review.telling & (given.counts > 0))
    rule = rule._replace(tails=tails, allowance=_allowance(review.bad))
    return Fitted(rows, scatter, weigh, support, review.telling, rule, converged)


def _rule(rows: Rows, scatter: Scatter, seen: Filled, review: Review, size: int) -> CellRule:
    """The tails of the rows that were fitted, and the rule for a table of `size` cells."""
    # A column that those before it determine adds nothing to a distance.
    cells = max(int(rows.prior.is_real(scatter, scatter.root.diagonal() ** 2).sum()), 1)
    typical = seen.squares * len(scatter.mean) / np.maximum(rows.counts, 1)
    tails = fit_bulk(typical[review.support], cells, _least_scale(rows, scatter))[0]
    return CellRule(
        tails, _cut(seen, rows.seen, scatter.precision, tails, size), _allowance(review.bad)
    )


def _review(given: Rows, scatter: Scatter, rule: CellRule, last: Review) -> tuple[Review, Tails]:
    """Judge every cell and row afresh. A row may leave the cluster, and none joins it."""
    bad, squares = judge_rows(given.Z, scatter.law, scatter.deviations, rule)
    squares /= np.where(last.support, 1, scatter.spectrum.optimism)
    others = last.telling & ~last.cluster
    # The cluster counts towards the most rows that can be bad.
    sure = (1 - given.most_bad) * last.telling.sum() / others.sum()
    tails, limit = fit_bulk(squares[others], rule.tails.cells, _least_scale(given, scatter), sure)
    limit = max(limit, special.chdtri(tails.cells, 1 - LEVEL) / scatter.spectrum.optimism)
    squares /= local_levels(squares, given.order)
    cluster = last.cluster & (squares > tails.limit())
    return Review(bad, last.telling, last.telling & ~cluster & (squares <= limit), cluster), tails


def _spread(
    review: Review, seen: Filled, picked: np.ndarray, given: Rows, scatter: Scatter
) -> Review:
    """Carry the pilot's review to all rows. Its cluster takes those that are nearer to it."""
    support, cluster = np.zeros((2, len(given.Z)), bool)
    telling, support[picked] = _telling(given), review.support
    if review.cluster.any():
        moved = replace(scatter, mean=scatter.mean + seen.filled[review.cluster].mean(axis=0))
        rows = given.without(gross_cells((given.Z - scatter.mean) / scatter.deviations, _SUSPECT))
        there, here = (rows.under(fit).squares for fit in (moved, scatter))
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
    return 1 / scatter.spectrum.optimism if np.any(rows.blur) else 0.0


def _weigh(review: Review, tails: Tails) -> Weigh:
    return partial(_weights, review.support, min(tails.df, DF))


def _weights(support: np.ndarray, df: float, squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    weights = (df + counts) / (df + squares)
    weights = np.minimum(weights, _MOST_WEIGHT * column_quantiles(weights[support, None], 0.5))
    return weights * support / weights[support].mean()


def _cut(seen: Filled, shown: np.ndarray, P: np.ndarray, tails: Tails, size: int) -> float:
    """The score that `size` good cells reach one time in twenty, by their tails or the rows'."""
    rows, chance = sample(len(shown), max(_SCORED // len(P), 1)), 0.05 / size
    squares = (seen.filled[rows] @ P) ** 2 / P.diagonal()
    others = (seen.squares[rows, np.newaxis] - squares).clip(0) + tails.df * tails.scale
    squares *= (tails.df + shown[rows].sum(axis=1, keepdims=True) - 1) / others
    own = Tails.of(np.sort(np.append(squares[shown[rows]], 1)), 1).limit(chance)
    usual = Tails(1, tails.df + tails.cells - 1, 1.0).limit(chance)
    return min(min(math.sqrt(usual), GROSS) * math.sqrt(max(own / usual, 1)), _JUMP)


def _allowance(bad: np.ndarray) -> int:
    """How many bad cells a row can hold by chance, if they fall as they do in most columns."""
    n, p = bad.shape
    counts = np.sort(bad.sum(axis=0))[: math.ceil(0.6 * p)]
    expected = p * (counts[-1] + 1) / n
    return int(np.clip(np.ceil(special.pdtrik(0.999, expected)), 1, max((p - 1) // 2, 1)))
