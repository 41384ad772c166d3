"""Each column by itself, in a long table or a series: what all units do, and each one's own path.

    link(x[unit, t]) = trend(t) + common shocks up to t + path[unit](t)

The link is a logarithm where that evens out the steps. The trend is a line and a few bends, found
by generalised least squares, so units that drop out do not bias it. The shock of a date is the mean
step of the units then, shrunk as a random effect is.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from rankfold._core.parameters import POSITIVE, Saved
from rankfold._description.transform import Transform
from rankfold._models.paths.kalman import Clock
from rankfold._models.paths.paths import Paths, known_mean, regress, steps
from rankfold._models.protocols import Observed
from rankfold._models.wrappers import Link
from rankfold._stats.sampling import sample

_KNOTS = 8
# Parameters are learnt from about so many rows, in whole units, or from the last of a long one.
LEARNT_ROWS = 4000
# No fill is more than this many times the largest cell.
_FARTHEST = 10
# A step counts towards its date's shock for at most so many times the mean step.
_CLIP = 4


class Course(NamedTuple):
    """Some rows by unit and then by time: their positions, their clock, and their times."""

    order: np.ndarray
    clock: Clock
    times: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, calendar: Calendar | None = None) -> Course:
        """A row without a unit is one of its own."""
        alone = keys[:, 0] < 0
        units = np.where(alone, keys[:, 0].max() + 1 + np.arange(len(keys)), keys[:, 0])
        times = np.nan_to_num(calendar.count(keys[:, 1]) if calendar else keys[:, 1])
        order = np.lexsort([times, units])
        return cls._along(order, units[order], times[order])

    @classmethod
    def _along(cls, order: np.ndarray, units: np.ndarray, times: np.ndarray) -> Course:
        starts = np.diff(units, prepend=-1) != 0
        waits = np.where(starts, 0.0, np.diff(times, prepend=0))
        return cls(order, Clock(np.cumsum(starts) - 1, waits), times)

    def learnt(self, size: int) -> tuple[np.ndarray, Course]:
        """About `size` of its rows, by their places in it."""
        units, m = self.clock.units, len(self.order)
        ends = np.flatnonzero(np.diff(units, append=-1))
        chosen = sample(len(ends), max(math.ceil(size * len(ends) / m), min(len(ends), 8)))
        rows = np.flatnonzero(np.isin(units, chosen) & (ends[units] - np.arange(m) < size))
        return rows, self.part(rows)

    def part(self, rows: np.ndarray | slice) -> Course:
        return self._along(self.order[rows], self.clock.units[rows], self.times[rows])


@dataclass(frozen=True, eq=False)
class Calendar:
    """Time counts from `origin` in usual waits, of one `step`. The trend bends at its `knots`."""

    origin: float
    step: Annotated[float, Saved(low=POSITIVE)]
    knots: Annotated[np.ndarray, Saved("knots")]

    @classmethod
    def of(cls, keys: np.ndarray) -> Calendar:
        course = Course.of(keys[keys[:, 0] >= 0])
        waits, origin = course.clock.waits, float(np.median(course.times))
        step = float(np.median(waits[waits > 0])) if waits.any() else 1.0
        # What few units have in common cannot be told from their own paths.
        shares = np.linspace(0, 1, int(np.clip(course.clock.units[-1] + 1, 2, _KNOTS)))
        knots = np.unique(np.quantile(course.times, shares, method="nearest"))
        return cls(origin, step, (knots - origin) / step)

    def count(self, times: np.ndarray) -> np.ndarray:
        return (times - self.origin) / self.step

    def basis(self, times: np.ndarray) -> np.ndarray:
        """A row for the constant, one for the line, and one for a bend at each knot."""
        bends = [np.interp(times, self.knots, each) / 3 for each in np.eye(len(self.knots))]
        return np.array([np.ones(len(times)), 3 * times / max(np.ptp(self.knots), 1), *bends])


class Shocks(NamedTuple):
    """For each column: its usual step, the most that one counts for, and the units' correlation."""

    drift: Annotated[np.ndarray, Saved("p")]
    limit: Annotated[np.ndarray, Saved("p", 0)]
    share: Annotated[np.ndarray, Saved("p", 0, 1)]

    @classmethod
    def of(cls, Y: np.ndarray, course: Course) -> Shocks:
        """The intraclass correlation of the steps that end on one date."""
        moves, dates = _between_dates(Y, course)
        counts = np.maximum(np.count_nonzero(moves == moves, axis=1), 1)
        drift = known_mean(moves)
        limit = _CLIP * known_mean(np.abs(moves - drift[:, np.newaxis]))
        sums, sizes, squares = cls(drift, limit, drift).totals(moves, dates)
        pairs = np.maximum((sizes * (sizes - 1)).sum(axis=1), 1)
        share = ((sums**2).sum(axis=1) - squares) / pairs / (squares / counts + 1e-300)
        return cls(drift, limit, share.clip(0, 0.9999) * (pairs > 1))

    def totals(self, moves: np.ndarray, dates: np.ndarray) -> tuple[np.ndarray, ...]:
        """The sum and the number of each date's steps, and each column's sum of squares."""
        limit = self.limit[:, np.newaxis]
        own = np.nan_to_num((moves - self.drift[:, np.newaxis]).clip(-limit, limit))
        sums, sizes = (
            [np.bincount(dates, each) for each in part] for part in (own, moves == moves)
        )
        return np.array(sums), np.array(sizes), np.einsum("ji,ji->j", own, own)

    def by_date(self, moves: np.ndarray, dates: np.ndarray) -> np.ndarray:
        (sums, sizes, _), share = self.totals(moves, dates), self.share[:, np.newaxis]
        return sums * share / (1 + (sizes - 1).clip(0) * share)

    def so_far(self, Y: np.ndarray, course: Course) -> np.ndarray:
        """At each row, the sum of the shocks up to its date."""
        if not self.share.any():
            return np.zeros(Y.shape)
        moves, dates = _between_dates(Y, course)
        return self.by_date(moves, dates).cumsum(axis=1)[:, dates]


def _between_dates(Y: np.ndarray, course: Course) -> tuple[np.ndarray, np.ndarray]:
    """The steps from one of the table's dates to the next, or NaN; and each row's date."""
    dates = np.unique(course.times, return_inverse=True)[1]
    adjacent = (np.diff(dates, prepend=0) == 1) & (course.clock.waits > 0)
    return np.where(adjacent, np.diff(Y, prepend=math.nan), math.nan), dates


class Laid(NamedTuple):
    """Columns as rows, in the order of `course`: what is left of the cells, less `common`."""

    course: Course
    own: np.ndarray
    common: np.ndarray


@dataclass(frozen=True, eq=False)
class PathModel:
    link: Link
    calendar: Calendar
    shocks: Shocks
    trend: Annotated[np.ndarray, Saved("p terms")]
    paths: Paths

    @classmethod
    def fit(
        cls,
        rows: Observed,
        transforms: list[Transform],
        varied: np.ndarray,
        size: int = LEARNT_ROWS,
    ) -> PathModel:
        """Each of the `varied` columns takes one of the `transforms`, or none. Others are level."""
        assert rows.keys is not None
        calendar = Calendar.of(rows.keys)
        course = Course.of(rows.keys, calendar)
        at, some = course.learnt(size)
        transform = evenest(rows.values[some.order], some.clock, transforms).only(varied)
        link = Link.of(rows.values, transform, _FARTHEST)
        Y = np.ascontiguousarray(link.apply(rows.values[course.order]).T)
        shocks = Shocks.of(Y, course)
        Y -= shocks.so_far(Y, course)
        basis, own = calendar.basis(some.times), Y[np.ix_(varied, at)]
        start, trend = Paths.start(Y[:, at], some.clock), np.zeros((len(Y), len(basis)))
        paths, terms = start.take(varied), np.tile(np.arange(len(basis)), (len(own), 1))
        for most_steps in (3, 6) if len(own) else ():
            found = regress(paths, own, basis, terms, some.clock)
            paths = paths.learn(own - found @ basis, some.clock, most_steps)
        at, some = course.learnt(10 * size)
        basis = calendar.basis(some.times)
        trend[varied] = regress(paths, Y[np.ix_(varied, at)], basis, terms, some.clock)
        start.parameters[varied] = paths.parameters
        return cls(link, calendar, shocks, trend, start)

    @property
    def drift(self) -> np.ndarray:
        """How far the trend goes in a step, once it is past its last knot."""
        return (
            self.trend @ np.diff(self.calendar.basis(self.calendar.knots[-1] + np.arange(2)))[:, 0]
        )

    def lay_out(self, rows: Observed) -> Laid:
        assert rows.keys is not None
        course = Course.of(rows.keys, self.calendar)
        Y = np.ascontiguousarray(self.link.apply(rows.values[course.order]).T)
        common = self.shocks.so_far(Y, course)
        common += self.trend @ self.calendar.basis(course.times)
        Y -= common
        return Laid(course, Y, common)

    def is_consistent(self, sizes: dict[str, int]) -> bool:
        knots = self.calendar.knots
        return sizes["terms"] == len(knots) + 2 > 2 and bool((np.diff(knots) > 0).all())


def varies_within(X: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Which columns are not constant within the units, as far as enough repeats show."""
    course = Course.of(keys)
    moves = steps(X[course.order].T, course.clock)[0]
    return (np.abs(moves) > 0).any(axis=1) | (np.count_nonzero(moves == moves, axis=1) < _KNOTS)


def evenest(X: np.ndarray, clock: Clock, transforms: list[Transform]) -> Transform:
    """Box and Cox's choice for each column, under a Laplace law of its steps."""
    choices = [Transform.none(X.shape[1]), *transforms]
    costs = []
    for each in choices:
        moves = np.abs(steps(each.apply(X).T, clock)[0])
        slopes = known_mean(each.log_slopes(X).T + 0 * moves)
        costs.append(np.log(known_mean(moves) + 1e-300) - slopes)
    best, columns = np.argmin(costs, axis=0), np.arange(X.shape[1])
    origins, units = (
        np.array(part) for part in zip(*(vars(each).values() for each in choices), strict=True)
    )
    return Transform(origins[best, columns], units[best, columns])
