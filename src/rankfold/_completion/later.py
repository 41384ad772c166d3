"""Fill rows that follow a series or a long table, from the dates before them and never after.

A tracker's forecast is averaged with that of the model of single rows, by how sure each is. Where
the two disagree beyond the tracker's doubt, the series has left the range that the other knows.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rankfold._completion.imputer import Imputation, Imputer
from rankfold._description.codes import without_codes
from rankfold._description.table import Table
from rankfold._models.paths.feed import Arrival
from rankfold._models.paths.panel import Rivals
from rankfold._models.paths.tracker import Tracker
from rankfold._models.protocols import Forecast, Posterior
from rankfold._models.student.truncation import truncated

# The log odds for the tracker, where both are as sure: it knows the latest dates.
_ODDS = 1.5
# No cell is flagged in filling, but one this many deviations out is not carried on to later dates.
WILD = 12.0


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


def follow(new: Arrival, tracker: Tracker, alone: Imputer) -> tuple[Imputation, np.ndarray]:
    """The law of the fitted columns; and the admitted ones, filled from their first value on."""
    X, encoding, n = numbers(new.table), alone.encoding, len(alone.encoding.sizes)
    found = tracker.follow(new, X, WILD)
    # A unit's constants are its own here, and a later date must not speak for an earlier one.
    single = replace(alone, reach=None, constants=None).condition(fitted_part(new.table, alone))
    mean, variance = (
        np.where(found.known, part, math.nan)[:, :n].repeat(encoding.sizes, axis=1)
        for part in found.forecast
    )
    own = Forecast(encoding.scale.to_model(mean), variance / encoding.scale.scale**2)
    limits = None if single.limits is None else encoding.encode_limits(single.limits)
    late = np.where((X == X) | ~found.known, X, found.forecast.mean)[:, n:]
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
