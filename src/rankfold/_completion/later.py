"""Fill rows that follow a series or a long table, from the dates before them and never after.

A tracker's forecast is averaged with that of the model of single rows, by how sure each is. Where
the two disagree beyond the tracker's doubt, the series has left the range that the other knows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from rankfold._completion.calibration import Calibration
from rankfold._completion.imputer import Imputation, Imputer
from rankfold._core.parameters import Saved
from rankfold._description.codes import without_codes
from rankfold._description.encoding import Encoding
from rankfold._description.table import Table
from rankfold._models.paths.columns import persists
from rankfold._models.paths.feed import Arrival, keys_of
from rankfold._models.paths.model import LEARNT_ROWS, Course
from rankfold._models.paths.panel import Rivals
from rankfold._models.paths.paths import known_mean, steps
from rankfold._models.paths.tracker import Tracker
from rankfold._models.protocols import Forecast, Posterior
from rankfold._models.student.truncation import truncated

# The log odds for the tracker, where both are as sure: it knows the latest dates.
_ODDS = 1.5
# No cell is flagged in filling, but one this many deviations out is not carried on to later dates.
WILD = 12.0


@dataclass(frozen=True, eq=False)
class Carried:
    """Each unit's `last` values, for the categories and scales that have no path but seldom change.

    `steps` is the mean square of each of the model's columns' steps, or NaN if it is not carried.
    """

    steps: Annotated[np.ndarray, Saved("*", 0, allow="nan")]
    last: Annotated[np.ndarray | None, Saved("* n", allow="nan", data=True)]

    @classmethod
    def of(cls, table: Table, encoding: Encoding) -> Carried | None:
        keys, description = keys_of(table), table.description
        assert keys is not None
        some = Course.of(keys).learnt(LEARNT_ROWS)[1]
        Z = encoding.encode(table.values[some.order]).T
        levelled = np.isin(range(len(encoding.sizes)), list(description.levels))
        chosen = persists(Z, some.clock) & (levelled & ~description.timing).repeat(encoding.sizes)
        if not chosen.any():
            return None
        squares = known_mean(steps(Z, some.clock)[0] ** 2)
        order, count = np.argsort(keys[:, 1], kind="stable"), int(keys[:, 0].max()) + 1
        empty = np.full((count if table.units is None else len(table.units), len(levelled)), np.nan)
        last = _carry(empty, keys[order, 0].astype(int), table.values[order])[1]
        return cls(np.where(chosen, squares, math.nan), last)

    def through(self, new: Arrival, width: int) -> tuple[np.ndarray, Carried]:
        """The new rows with each unit's last value in their gaps; and what is then carried."""
        known = np.empty((0, width)) if self.last is None else self.last
        places = np.where(new.kept < len(known), new.kept, -1)
        before, filled = (
            np.vstack([known, np.full(width, math.nan)])[places],
            np.empty((len(new.order), width)),
        )
        filled[new.order], last = _carry(before, new.units, new.table.values[new.order, :width])
        return filled, replace(self, last=last)


def _carry(before: np.ndarray, units: np.ndarray, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    import pandas as pd

    rows = pd.DataFrame(np.vstack([before, X])).groupby(np.append(np.arange(len(before)), units))
    return rows.ffill().to_numpy()[len(before) :], rows.last().loc[0:].to_numpy()


def numbers(table: Table) -> np.ndarray:
    """The cells that a path can read, with gaps for the others."""
    description = table.description
    unread = (description.kinds == "category") | description.timing
    return np.where(unread, math.nan, without_codes(table.values, description.codes))


def fitted_part(table: Table, imputer: Imputer) -> Table:
    """Without the columns that were admitted later."""
    description, n = imputer.encoding.description, len(imputer.encoding.sizes)
    limits = None if table.limits is None else table.limits[..., :n]
    return replace(table, values=table.values[:, :n], limits=limits, description=description)


def follow(
    new: Arrival, tracker: Tracker, carried: Carried | None, alone: Imputer
) -> tuple[Imputation, np.ndarray]:
    """The law of the fitted columns; and the admitted ones, filled from their first value on."""
    X, encoding, n = numbers(new.table), alone.encoding, len(alone.encoding.sizes)
    forecast = (found := tracker.follow(new, X, WILD)).forecast()
    # A unit's constants are carried on, since a later date must not speak for an earlier one.
    imputer, tested = replace(alone, reach=None, constants=None), alone.assessment
    # The held-out cells were filled without paths, so only the tracker's own law can speak for it.
    own_law = tested._replace(calibration=Calibration.uniform(n))
    vars(imputer).update(assessment=own_law if tracker.has_paths else tested)
    single = imputer.condition(fitted_part(new.table, alone))
    mean, variance = (
        np.where(found.known, part, math.nan)[:, :n].repeat(encoding.sizes, axis=1)
        for part in forecast
    )
    own = Forecast(encoding.scale.to_model(mean), variance / encoding.scale.scale**2)
    if carried:
        last = (
            encoding.encode(carried.through(new, n)[0]),
            carried.steps[np.newaxis].repeat(len(X), axis=0),
        )
        own = Forecast(*np.where(np.isfinite(last).all(axis=0), last, own))
    limits = None if single.limits is None else encoding.encode_limits(single.limits)
    late = np.where((X == X) | ~found.known, X, forecast.mean)[:, n:]
    return replace(single, posterior=_Blend(single.posterior, own, limits)), late


class _Blend(NamedTuple):
    single: Posterior
    tracked: Forecast
    limits: np.ndarray | None

    def predict(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        by_row = self.single.predict(rows, columns)
        parts = np.array([part[rows, columns] for part in self.tracked])
        own = Forecast(*np.where(np.isfinite(parts).all(axis=0), parts, by_row))
        own = own if self.limits is None else truncated(own, self.limits[:, rows, columns])
        doubt = by_row.variance + ((by_row.mean - own.mean) ** 2 - 4 * own.variance).clip(0)
        return Rivals(own, by_row, np.log(doubt + 1e-300) - 2 * np.log(own.deviation)).blend(_ODDS)

    def sample(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.single.sample(rows, columns, rng)
