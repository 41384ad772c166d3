"""The shape of each column, and the way from its cells to numbers that a Gaussian model can read.

Unlike a schema, which trusts every cell, this must hold where a few percent of them are wrong.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rankfold._columns.scaling import ColumnScale
from rankfold._columns.skew import Straightening
from rankfold._engine.blocks import sum_blocks
from rankfold._stats.quantiles import column_quantiles
from rankfold._stats.sampling import sample

# The share of a column, at each end, that may be gross errors.
TRIM = 0.04
# Fewer cells than this show no shape.
FEWEST = 20
# A column with at most this many common values is a scale of levels.
_MOST_LEVELS = 12
# A tied value is this many times as common as any other.
_TIED = 4
POSITIVE = np.finfo(np.float64).tiny


@dataclass(frozen=True, eq=False)
class Shapes(ColumnScale):
    """A model sees (bend(x) − center) / scale, whose noise is at least `floor`.

    It sees a gap where a cell holds its column's `mass` (NaN if there is none), as that `share` of
    them do; where a column is `muted`; and where a cell is under the `least` that it can be.
    """

    bend: Straightening
    mass: np.ndarray
    share: np.ndarray
    floor: np.ndarray
    least: np.ndarray
    muted: np.ndarray

    @classmethod
    def plain(cls, center: np.ndarray) -> Shapes:
        n = len(center)
        mass, share, floor, least = np.full((n, 4), [np.nan, 0, 0, -np.inf]).T.copy()
        scale, muted = np.ones(n, center.dtype), np.zeros(n, bool)
        return cls(center, scale, Straightening.none(n), mass, share, floor, least, muted)

    @classmethod
    def of(cls, X: np.ndarray, center: np.ndarray, kinds: np.ndarray) -> Shapes:
        """The ties, steps and signs of some rows, in their units. `kinds` is "" where unsaid."""
        found = sum_blocks(_survey, [X.T, kinds[:, np.newaxis]], min_rows=8)
        mass, floor, least, usual, mode, share = np.concatenate(found, axis=1)
        muted = kinds == "category"
        # Where most columns are nearly constant, that is a background, and not a default in each.
        if 2 * (background := (share > 0.75) & (mode != 0) & (floor != 0.5)).sum() > max(
            len(share), 8
        ):
            mass[background], floor[background] = np.nan, 0
        center = np.where(muted | (mass == mass), usual, center).astype(center.dtype)
        share *= mass == mass
        return replace(
            cls.plain(center), mass=mass, share=share, floor=floor, least=least, muted=muted
        )

    def straightened(self, X: np.ndarray, read: np.ndarray, *, bend: bool = True) -> Shapes:
        """Bend the skewed columns, and give all one scale. Categories `read` keep their codes."""
        cells = self.hide(X.astype(np.float64))
        low, middle, high = column_quantiles(cells, [0.1, 0.5, 0.9])
        curve = _bend(cells, bend & (high - low >= 5 * self.floor))
        # A step is at its widest, once bent, on the column's short side.
        rise, fall = (
            np.abs(curve.apply(end + step) - curve.apply(end))
            for end, step in ((low, self.floor), (high, -self.floor))
        )
        floor, deviation = np.maximum(rise, fall), (curve.apply(high) - curve.apply(low)) / 2.563
        rounding = 4 * np.finfo(X.dtype).eps * np.abs(middle) * ~curve.bent
        scale = np.maximum(np.maximum(deviation, floor), rounding)
        scale = np.where(self.muted | (scale == 0), 1, scale)
        center = np.where(self.muted, self.center * ~read, curve.apply(middle))
        return replace(
            self, center=center, scale=scale, bend=curve, floor=floor / scale,
            muted=self.muted & ~read,
        )  # fmt: skip

    def take(self, columns: np.ndarray | slice) -> Shapes:
        bend = Straightening(self.bend.origin[columns], self.bend.unit[columns])
        names = "center", "scale", "mass", "share", "floor", "least", "muted"
        return Shapes(bend=bend, **{name: getattr(self, name)[columns] for name in names})

    @cached_property
    def is_linear(self) -> bool:
        return not self.bend.bent.any() and bool((self.scale == 1).all())

    @property
    def read(self) -> int:
        """How many columns a model reads."""
        return max(int(np.count_nonzero(~self.muted)), 1)

    @cached_property
    def bounded(self) -> bool:
        return bool((self.least > -np.inf).any())

    @cached_property
    def hides(self) -> bool:
        return bool((self.mass == self.mass).any() or self.muted.any() or self.bounded)

    def hide(self, X: np.ndarray) -> np.ndarray:
        """The rows, with a gap in each cell that a model is not to read."""
        if not self.hides:
            return X
        return np.where((self.mass == X) | self.muted | (self.least > X), np.nan, X)

    def encode(self, X: np.ndarray) -> np.ndarray:
        X = self.hide(X)
        with np.errstate(over="ignore"):
            return X - self.center if self.is_linear else self.to_model(self.bend.apply(X))

    def decode(self, Z: np.ndarray) -> np.ndarray:
        return Z + self.center if self.is_linear else self.bend.undo(self.to_data(Z))

    def log_slopes(self, X: np.ndarray) -> np.ndarray:
        """The logarithm of the slope of `encode` at each cell."""
        run = np.hypot(X - self.bend.origin, self.bend.unit)
        return -np.log(np.where(self.bend.bent, run, 1) * self.scale)


def _bend(cells: np.ndarray, smooth: np.ndarray) -> Straightening:
    """The logarithms that straighten those `smooth` columns that need one."""
    if not smooth.any():
        return Straightening.none(len(smooth))
    known = np.count_nonzero(cells == cells, axis=0)
    # By chance, a normal column's quantiles miss their line by about 1 / its length.
    gain = np.maximum(0.02, 3 / np.maximum(known, 1))
    bend = Straightening.of(cells, TRIM, gain).only(smooth & (known >= FEWEST))
    # The logarithm is steepest near its origin, which must lie clear of the short tail too.
    first, low, middle, high, last = column_quantiles(cells, [0.005, TRIM, 0.5, 1 - TRIM, 0.995])
    rising = bend.origin < middle
    tail, way = np.where(rising, [low - first, middle - low], [last - high, high - middle])
    tail = np.minimum(tail, way) * bend.bent
    return Straightening(bend.origin - np.where(rising, tail, -tail), bend.unit + tail / 2)


def _survey(columns: np.ndarray, kinds: Any) -> list[np.ndarray]:
    """`_ties_and_sign` for columns, given as rows, but only those in which a glance shows need."""
    kinds, found = kinds[:, 0], np.full((len(columns), 6), [np.nan, 0, -np.inf, 0, 0, 0]).T
    glance = np.sort(columns[:, sample(columns.shape[1], 256)])
    tied = (glance[:, 1:] == glance[:, :-1]).sum(axis=1) > 1
    negative = (glance < 0).sum(axis=1) / np.maximum((glance == glance).sum(axis=1), 1)
    thin = np.isnan(glance[:, glance.shape[1] // 4])
    if len(at := np.flatnonzero(tied | thin | (negative < 2 * TRIM) | (kinds != ""))):
        found[:, at] = _ties_and_sign(np.sort(columns[at].astype(np.float64)), kinds[at])
    return [found]


def _ties_and_sign(ordered: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """For sorted rows: the mass, floor, least and usual value, and the mode and its share."""
    cells = np.count_nonzero(ordered == ordered, axis=1)[:, np.newaxis]
    counts = _counts(ordered)
    each, top = np.arange(len(ordered)), counts.argmax(axis=1)
    mode, most = ordered[each, top], counts[each, top]
    share, others = most / np.maximum(cells[:, 0], 1), cells[:, 0] - most
    floor = _half_level(ordered, counts, cells, kinds == "ordinal") * (kinds != "number")

    second = np.where(ordered == mode[:, np.newaxis], 0, counts).max(axis=1)
    negative = (ordered < 0).sum(axis=1) / np.maximum(cells[:, 0], 1)
    # Zero often means "none". Another value may be a code for an error, unless it is very common.
    none = (mode == 0) & (others >= 3) & (share >= np.where(negative > TRIM, 0.25, 0.03))
    default = (share >= 0.25) & (share <= 0.97) & (others >= 5)
    # A scale's commonest level is just a level, unless it is the zero of a count with a long tail.
    tailed = none & (np.count_nonzero(counts, axis=1) > _MOST_LEVELS / 2) & (second < others / 1.3)
    massed = (none | default) & (most >= _TIED * second) & (most >= 5) & ((floor == 0) | tailed)
    massed &= (kinds != "category") & (kinds != "ordinal")
    mass = np.where(massed, mode, np.nan)

    rest = np.where(ordered == mass[:, np.newaxis], np.nan, ordered).T
    # A handful of cells shows no noise level, so one of them stands out only if it dwarfs the rest.
    handful = massed & (others < FEWEST)
    floor = np.where(handful, column_quantiles(np.abs(rest - mass), 0.75, lower=True), floor)
    floor = np.maximum(floor, 0.5 * (kinds == "count"))

    usual = np.where(kinds == "category", mode, column_quantiles(rest, 0.5))
    least = _least(rest, mass, floor, cells[:, 0])
    least[(kinds == "category") | (cells[:, 0] < FEWEST)] = -np.inf
    return np.stack([mass, floor, np.where(kinds == "count", 0, least), usual, mode, share])


def _least(rest: np.ndarray, mass: np.ndarray, floor: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """0 for a column that cannot be negative, just over 0 if it cannot be zero, else −inf."""
    shares = [0.01, TRIM, 0.2, 0.5, 1 - TRIM]
    first, end, low, middle, high = column_quantiles(np.where(rest > 0, rest, np.nan), shares)
    negative, zero, above = (
        (test(rest, 0)).sum(axis=0) for test in (np.less, np.equal, np.greater)
    )
    # Losses that carry on from the small gains are real. Negatives far below them are not.
    below = column_quantiles(np.where(rest < 0, rest, np.nan), 0.8)
    piled = (mass == 0) | ((high - middle > 2 * (middle - end)) & (middle > 2 * end))
    positive = np.where(negative > 0, below < -2 * (low - end), piled)
    # A few zeros, where no other value comes near, stand for "unknown". A level is a step away.
    whole = ~(rest > np.floor(rest)).any(axis=0)
    coded = (zero > 0) & (first > np.maximum(low - first, 3 * whole)) & (mass != 0)
    coded &= first >= 2 * floor
    few = (negative + zero * coded < TRIM * cells) & (3 * negative < above)
    return np.select([few & coded, few & positive], [POSITIVE, 0], -np.inf)


def _counts(ordered: np.ndarray) -> np.ndarray:
    """For sorted rows, how often each value occurs, at its first place; 0 elsewhere."""
    starts = np.ones(ordered.shape, bool)
    starts[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    counts = np.zeros(ordered.shape, np.intp)
    counts[starts] = np.diff(np.flatnonzero(starts), append=starts.size)
    return counts * (ordered == ordered)


def _half_level(
    ordered: np.ndarray, counts: np.ndarray, cells: np.ndarray, ordinal: np.ndarray
) -> np.ndarray:
    """Half the widest step between the levels of each column that has few; 0 for the others."""
    common = counts >= np.maximum(3, 0.01 * cells)
    levels, held = common.sum(axis=1), (counts * common).sum(axis=1)
    chosen = (levels > 1) & (ordinal | ((levels <= _MOST_LEVELS) & (held > 0.85 * cells[:, 0])))
    floor = np.zeros(len(ordered))
    if chosen.any():
        values = np.sort(np.where(common, ordered, np.nan)[chosen])[:, : levels[chosen].max()]
        steps = np.nan_to_num(np.diff(values, axis=1))
        widest, each = steps.max(axis=1), np.arange(len(steps))
        edge = values[each, steps.argmax(axis=1)][:, np.newaxis]
        beyond = (ordered[chosen] > edge).sum(axis=1) / cells[chosen, 0]
        rest = steps.sum(axis=1) - widest
        # A rare value far from all the others, such as 99 among ratings, is a code for an error.
        code = (rest > 0) & (widest > 5 * rest) & (np.abs(beyond - 0.5) > 0.35)
        steps[each[code], steps[code].argmax(axis=1)] = 0
        floor[chosen] = steps.max(axis=1) / 2
    return floor
