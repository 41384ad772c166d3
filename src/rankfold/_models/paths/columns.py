"""The paths of a table's columns in their own units, for screening them and for following them.

A column whose next cell is no more like its last than like any other, as a return's is, needs no
path: it is noise about a mean.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rankfold._description.description import Description
from rankfold._description.transform import ColumnScale, Transform
from rankfold._models.paths.kalman import Clock
from rankfold._models.paths.model import LEARNT_ROWS, Calendar, Course, PathModel, evenest
from rankfold._models.paths.paths import Paths, known_mean, steps
from rankfold._models.protocols import Observed
from rankfold._stats.quantiles import column_quantiles, median_and_deviation

WHITE = np.array([1e-8, 1e-14, 1, 1e-12, 1, 1])
# The correlation of neighbours that tell next to nothing of each other; and that of levels.
_LEAST, _LEVELS = 0.15, 0.9
# Parameters are learnt from about so many cells, or from this many rows.
_LEARNT_CELLS, _FEWEST_ROWS = 120_000, 250
# No noise is under the first share of the steps' mean deviation. Where a value mostly stays the
# same, its rare changes are real, and no noise is under the second times their root mean square.
_STILLEST, _STICKY = 0.3, 2


class Columns(NamedTuple):
    """Cells are read as `scale.to_model(transform.apply(x))`, and laid out in the `course`.

    Of those, `own` is left once `common` is taken off, which moves by `drift` a step and by shocks
    that are correlated by `share`. `moving` marks the columns with a path, and `floor` is the least
    noise.
    """

    transform: Transform
    scale: ColumnScale
    course: Course
    own: np.ndarray
    common: np.ndarray
    drift: np.ndarray
    share: np.ndarray
    paths: Paths
    moving: np.ndarray
    floor: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, keys: np.ndarray, description: Description) -> Columns:
        p, course = X.shape[1], Course.of(keys, Calendar.of(keys))
        size = int(np.clip(_LEARNT_CELLS // p, _FEWEST_ROWS, LEARNT_ROWS))
        clock = (some := course.learnt(LEARNT_ROWS)[1]).clock
        cells, given = X[some.order], description.transform
        moving = persists(clipped(given.apply(cells)).T, clock)
        moving &= ~np.isin(np.arange(p), list(description.levels))
        even = evenest(cells, clock, [given, Transform.from_zero(X, np.zeros(p))])
        transform = Transform(
            *np.where(moving, [even.origin, even.unit], [given.origin, given.unit])
        )
        Y = transform.apply(X)
        center, spread = median_and_deviation(Y[some.order])
        spread = np.where(spread > 0, spread, _mean_size((Y[some.order] - center).T))
        scale = ColumnScale(np.nan_to_num(center), np.where(spread > 0, spread, 1))
        Y = scale.to_model(Y)
        own = np.ascontiguousarray(Y[course.order].T)
        common, (drift, share), parameters = (
            0 * np.isnan(own) * 1.0,
            np.zeros((2, p)),
            np.tile(WHITE, (p, 1)),
        )
        moves = steps(Y[some.order].T, clock)[0].clip(-1, 1)
        still = _stillest(moves - column_quantiles(moves.T, 0.5)[:, np.newaxis])
        if moving.any():
            rows = Observed(Y[:, moving], None, keys)
            model = PathModel.fit(rows, [], _mean_size(moves)[moving] > 0, size)
            _, own[moving], common[moving] = model.lay_out(rows)
            drift[moving], share[moving] = model.drift, model.shocks.share
            parameters[moving] = model.paths.parameters
        # A step between whole numbers is at its widest, once transformed, at the short end.
        slopes = np.exp(transform.log_slopes(description.center))
        floor = np.maximum(description.step * slopes / scale.scale, still * moving)
        parts = drift, share, Paths(parameters), moving, floor
        return cls(transform, scale, course, own, common, *parts)

    def undo(self, own: np.ndarray) -> np.ndarray:
        """The rows, in their own order and units, of which this is what is left."""
        X = np.empty(own.T.shape)
        X[self.course.order] = self.transform.undo(self.scale.to_data((own + self.common).T))
        return X


def are_levels(X: np.ndarray, keys: np.ndarray) -> bool:
    """Whether most columns move as prices do. Undated rows that do not may be merely sorted."""
    some = Course.of(keys).learnt(LEARNT_ROWS)[1]
    return bool(persists(clipped(X[some.order]).T, some.clock, _LEVELS).mean() >= 0.5)


def persists(Y: np.ndarray, clock: Clock, least: float = _LEAST) -> np.ndarray:
    """Which of these clipped rows take smaller steps than noise does, beyond chance."""
    moves = steps(Y, clock)[0]
    variances = known_mean((Y - known_mean(Y)[:, np.newaxis]) ** 2)
    correlations = 1 - known_mean(moves**2) / np.maximum(2 * variances, 1e-300)
    chance = (2.5 + math.log(len(Y)) / 2) / np.sqrt(np.count_nonzero(moves == moves, axis=1) + 1)
    return (correlations > np.maximum(least, chance)) & (variances > 0)


def clipped(X: np.ndarray) -> np.ndarray:
    """Centred columns, without the size of their wildest cells."""
    center, spread = median_and_deviation(X)
    reach = np.where(spread > 0, 4 * spread, math.inf)
    return (X - center).clip(-reach, reach)


def _stillest(moves: np.ndarray) -> np.ndarray:
    sticky = column_quantiles(np.abs(moves).T, 0.5) == 0
    return np.where(sticky, _STICKY * np.sqrt(known_mean(moves**2)), _STILLEST * _mean_size(moves))


def _mean_size(Y: np.ndarray) -> np.ndarray:
    return known_mean(np.abs(Y))
