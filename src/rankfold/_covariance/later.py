"""Rows that come after the fitted ones: a series' recent covariance, or more rows in no order."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from scipy.special import betainc

from rankfold._approximate.merge import merge
from rankfold._core.parameters import Saved
from rankfold._covariance.judge import Ellipsoid, Estimate
from rankfold._covariance.reading import Units
from rankfold._description.table import Table
from rankfold._models.paths.feed import Arrival, Feed
from rankfold._models.protocols import Observed
from rankfold._models.recent import IDLE, Recent

# A forecast of more columns than this would take minutes and gigabytes.
WIDEST = 5000


@dataclass(frozen=True, eq=False)
class Moving:
    """The `recent` law of the numeric columns about their `center`, then of the admitted ones."""

    feed: Feed
    center: Annotated[np.ndarray, Saved("p")]
    recent: Recent

    @classmethod
    def of(cls, table: Table, center: np.ndarray, bad: np.ndarray) -> Moving:
        order, numeric = table.description.row_order, table.description.numeric
        assert order
        by_date = np.argsort(order.times)
        X, wrong = (part[np.ix_(by_date, numeric)] for part in (table.values, bad))
        # A return's mean is lost in its noise, and a return of 0 must stay one to be seen as dead.
        center = center * (np.abs(center) > table.description.spread[numeric] / 4)
        recent = Recent.of(X - center, np.zeros(len(X), np.intp), wrong=wrong)
        # Every fitted column has its place in the forecast.
        return cls(Feed.of(table), center, replace(recent, idle=0 * recent.idle))

    def updated(self, new: Arrival, bad: np.ndarray) -> Moving:
        numeric, count = new.table.description.numeric, len(self.center)
        X, wrong = (part[np.ix_(new.order, numeric)] for part in (new.table.values, bad))
        columns = np.where(np.arange(len(numeric)) < count, np.arange(len(numeric)), -1)
        center = np.append(self.center, np.zeros(len(numeric) - count))
        recent = self.recent.take(np.zeros(1, np.intp), columns)
        recent = recent.absorb(recent.standardise(X - center, new.units, wrong))
        staying = (recent.idle < IDLE) | ~new.feed.is_admitted(len(center))
        recent = recent.take(np.zeros(1, np.intp), np.flatnonzero(staying))
        return Moving(new.feed.retiring(staying), center[staying], recent)

    def forecast(self, horizon: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the columns that are not retired, and their covariance."""
        live = np.flatnonzero(self.recent.idle < IDLE)
        live = live if len(live) else np.arange(len(self.center))
        recent = self.recent.take(np.zeros(1, np.intp), live)
        # Among the fitted columns, one that has never moved has no risk. A newcomer has its peers'.
        still = (recent.seen == 0) & ~self.feed.is_admitted(len(self.center))[live]
        found = recent.covariance(horizon)
        found[still], found[:, still] = 0, 0
        return live, found

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        return len(self.recent.scales) == 1


def learn(estimate: Estimate, units: Units, new: Table, count: int, df: float) -> Estimate:
    """With the sound cells of some rows taken in, beside the `count` rows so far."""
    judge, X = estimate.judge, np.asarray(new.values, np.float64)
    bad, squares = judge.verdicts(X)
    X = np.where(bad, math.nan, X)[(squares <= estimate.cutoff**2) & (X == X).any(axis=1)]
    if not len(X):
        return estimate
    # The rows within the cutoff vary less than all do, by a share that their law gives.
    p, df = len(judge.ellipsoid.mean), np.clip(df, 2.5, 1e6)
    edge = estimate.cutoff**2 / (estimate.cutoff**2 + df - 2)
    widening = betainc(p / 2, df / 2, edge) / betainc(p / 2 + 1, df / 2 - 1, edge)
    given: Any = units.to_model(X[:, new.description.numeric]), judge.reading.apply(X)
    own, judged = (
        _merged(ellipsoid, rows, count, widening)
        for ellipsoid, rows in zip((estimate.ellipsoid, judge.ellipsoid), given, strict=True)
    )
    return estimate._replace(ellipsoid=own, judge=replace(judge, ellipsoid=judged))


def _merged(old: Ellipsoid, rows: np.ndarray, count: int, widening: float) -> Ellipsoid:
    total, D = count + len(rows), np.sqrt(count * old.variances)[:, np.newaxis] * old.axes
    centred = rows - old.mean
    if np.isnan(rows).any():
        seen = old.law.condition(Observed(rows)).distances(covariances=True)
        values, axes = np.linalg.eigh(seen.covariances)
        centred, D = seen.filled, np.vstack([D, (axes * np.sqrt(values.clip(0))).T])
    # The new rows hold the ridge too, which is kept apart from the axes.
    found = merge(0 * old.mean, D, count, centred * math.sqrt(widening), len(old.axes))
    variances = (found.values**2 - len(rows) * old.ridge) / total
    mean, variances[variances <= old.resolution] = old.mean + found.mean / math.sqrt(widening), 0
    return replace(old, mean=mean, axes=np.ascontiguousarray(found.axes), variances=variances)
