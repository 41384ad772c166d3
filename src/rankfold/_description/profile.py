"""What a column of numbers is, judged from its values: its kind, its range and its ties.

Every rule must hold where a few percent of the cells are wrong, since screening reads it too.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rankfold._core.parameters import POSITIVE
from rankfold._description.transform import TRIM
from rankfold._stats.quantiles import column_quantiles
from rankfold._stats.sampling import sample

# Fewer cells share a sign, or show only two values, by chance more than once in 500 times.
_TELLING = 10
# Fewer cells than this show no shape; nor, in a wide matrix, fewer than the second.
FEWEST, SHORT = 20, 50
# A rating scale has at most this many levels (0 to 10 in halves), each used about ten times.
_MOST_LEVELS = 21
# A tied value is this many times as common as any other.
_TIED = 4
# Columns whose cells all differ in so many rows have no ties worth a closer look.
_GLANCE = 128


class Profile(NamedTuple):
    """One entry a column, as in a `Description`."""

    kinds: np.ndarray
    low: np.ndarray
    high: np.ndarray
    least: np.ndarray
    mass: np.ndarray
    share: np.ndarray
    step: np.ndarray
    whole: np.ndarray
    firm_low: np.ndarray
    firm_high: np.ndarray


def profile(X: np.ndarray, ends: np.ndarray, declared: np.ndarray) -> Profile:
    """Judge each column of a sample X. `ends` has the least and the greatest of all its cells.

    `declared` has the kinds that the user, a type or a name gave, and "" for the others.
    """
    n, glance = X.shape[1], np.sort(X[sample(len(X), _GLANCE)], axis=0)
    plain = [np.array("number", "U8"), -math.inf, math.inf, -math.inf, math.nan, 0.0, 0.0]
    found = Profile(*(np.full(n, value) for value in [*plain, False, False, False]))
    # Most columns of a large matrix take both signs and never repeat, so they are plain numbers.
    signs = np.minimum((glance < 0).mean(axis=0), (glance > 0).mean(axis=0))
    tied = (glance[1:] == glance[:-1]).any(axis=0) | ~(glance > np.floor(glance)).any(axis=0)
    if len(at := np.flatnonzero(tied | (signs < 2 * TRIM) | (declared != ""))):
        ordered = np.sort(X.T[at].astype(np.float64))
        for whole, part in zip(found, _of_sorted(ordered, ends[:, at], declared[at]), strict=True):
            whole[at] = part
        if len(at) == n and _on_one_scale(ordered):
            loose = found.kinds == "number"
            found.low[loose], found.high[loose] = np.nanmin(ends), np.nanmax(ends)
            found.firm_low[:] = found.firm_high[:] = True
    # Each column of a short, wide matrix is one chance in many to show a shape that is not there.
    unshaped = (declared == "") & (len(X) < min(n, SHORT))
    found.least[unshaped] = -math.inf
    # Where most columns are nearly constant, that is a background, and not a default in each.
    background = (found.share > 0.75) & (found.step != 0.5) & (glance[len(glance) // 2] != 0)
    unshaped |= background & (2 * background.sum() > max(n, _TELLING))
    found.mass[unshaped], found.step[unshaped] = math.nan, 0
    return found


def _of_sorted(ordered: np.ndarray, ends: np.ndarray, declared: np.ndarray) -> Profile:
    """For columns that are given as sorted rows."""
    (smallest, largest), counts = ends, _counts(ordered)
    cells, distinct = counts.sum(axis=1), np.count_nonzero(counts, axis=1)
    at_least, at_most = ((ordered == end[:, np.newaxis]).sum(axis=1) for end in ends)
    fractions = (ordered > np.floor(ordered)).sum(axis=1)

    telling = cells >= _TELLING
    few = (distinct > 2) & (distinct <= _MOST_LEVELS) & (cells >= _TELLING * distinct)
    # A count starts near zero and, unlike a scale, thins out towards its top.
    count = telling & (fractions == 0) & (smallest >= 0) & (smallest <= largest / 10)
    count &= (largest < 1e5) & (distinct > 2) & (~few | ((smallest == 0) & (50 * at_most < cells)))
    yes_or_no = (smallest == 0) & (largest == 1)
    two = (distinct == 2) & (at_least + at_most == cells) & (cells >= (2 - yes_or_no) * _TELLING)
    kinds = np.select([two, count, few], ["category", "count", "ordinal"], "number")
    kinds = np.where(declared != "", declared, kinds)

    signed = telling & (smallest >= 0)
    low, high = np.where(signed, 0, -math.inf), np.where(telling & (largest <= 0), 0, math.inf)
    for top in 1, 100:
        # Shares and percentages.
        high[signed & (0.9 * top < largest) & (largest <= top)] = top
    piled = np.maximum(_TIED * cells / np.maximum(distinct, 1), _TIED + 1)
    low, high = (
        np.where(at_least >= piled, smallest, low),
        np.where(at_most >= piled, largest, high),
    )

    step = _half_step(ordered, counts, declared == "ordinal") * (declared != "number")
    mass, share = _mass(ordered, counts, step)
    mass[(kinds == "category") | (declared == "ordinal")] = math.nan
    rest = np.where(ordered == mass[:, np.newaxis], math.nan, ordered).T
    # A handful of cells shows no noise level, so one of them stands out only if it dwarfs the rest.
    if (handful := (mass == mass) & (cells * (1 - share) < FEWEST)).any():
        step[handful] = column_quantiles(np.abs(rest - mass)[:, handful], 0.75, lower=True)
    step = np.maximum(step, 0.5 * (declared == "count"))
    least = np.where(
        (kinds != "category") & (cells >= FEWEST), _least(rest, mass, step, cells), -math.inf
    )
    least[declared == "count"] = 0
    low = np.maximum(low, np.where(least > -math.inf, 0, -math.inf))
    whole = (fractions <= TRIM * cells) & (cells >= FEWEST) & (declared != "number")
    # Values that merely stop short of an end do not show that it is one.
    firm_low = (kinds != "number") | (at_least >= piled) | (least > -math.inf)
    firm_high = (kinds != "number") | (at_most >= piled)
    return Profile(kinds, low, high, least, mass, share, step, whole, firm_low, firm_high)


def _counts(ordered: np.ndarray) -> np.ndarray:
    """For sorted rows, how often each value occurs, at its first place; 0 elsewhere."""
    starts = np.ones(ordered.shape, bool)
    starts[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    counts = np.zeros(ordered.shape, np.intp)
    counts[starts] = np.diff(np.flatnonzero(starts), append=starts.size)
    return counts * (ordered == ordered)


def _on_one_scale(ordered: np.ndarray) -> bool:
    """Whether all the columns draw on the same few values, as thinly rated items do."""
    if len(np.unique(ordered[0])) > _MOST_LEVELS + 1:
        return False
    cells = ordered[ordered == ordered]
    return 0 < len(np.unique(cells)) <= min(_MOST_LEVELS, len(cells) // _TELLING)


def _half_step(ordered: np.ndarray, counts: np.ndarray, ordinal: np.ndarray) -> np.ndarray:
    """Half the widest step between the common levels of each column that has few; else 0."""
    cells = counts.sum(axis=1, keepdims=True)
    common = counts >= np.maximum(3, cells / 100)
    levels, held = common.sum(axis=1), (counts * common).sum(axis=1)
    chosen = (levels > 1) & (ordinal | ((levels <= 12) & (held > 0.85 * cells[:, 0])))
    half = np.zeros(len(ordered))
    if chosen.any():
        values = np.sort(np.where(common, ordered, math.nan)[chosen])[:, : levels[chosen].max()]
        steps = np.nan_to_num(np.diff(values))
        below = (ordered[chosen, np.newaxis] <= values[:, :-1, np.newaxis]).sum(axis=2)
        # A rare value far from all the others, such as 99 among ratings, is no level of theirs.
        others = steps.sum(axis=1, keepdims=True) - steps
        stray = (others > 0) & (steps > 5 * others) & (np.abs(below / cells[chosen] - 0.5) > 0.35)
        half[chosen] = (steps * ~stray).max(axis=1) / 2
    return half


def _mass(ordered: np.ndarray, counts: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, ...]:
    """The value, if any, that means "none", a default or a limit; and the commonest one's share."""
    each, top, cells = np.arange(len(ordered)), counts.argmax(axis=1), counts.sum(axis=1)
    mode, most = ordered[each, top], counts[each, top]
    share, others = most / np.maximum(cells, 1), cells - most
    elsewhere = ordered != mode[:, np.newaxis]
    second = (counts * elsewhere).max(axis=1)
    amounts = (ordered < 0).sum(axis=1) <= TRIM * cells
    # Zero often means "none". Another value may be a run of errors, unless it is very common.
    none = (mode == 0) & (others >= 3) & (share >= np.where(amounts, 0.03, 0.25))
    default = (share >= 0.25) & (share <= 0.97) & (others > _TIED)
    # Cells press against a limit. A tie that lies far from them all is a cluster of bad rows.
    if default.any():
        distances = np.where(elsewhere.T, np.abs(ordered.T - mode), math.nan)[:, default]
        nearest, typical = column_quantiles(distances, [TRIM, 0.5])
        default[default] = nearest < typical / 2
    # A scale's commonest level is just a level, unless it is the zero of a count with a long tail.
    tailed = none & (np.count_nonzero(counts, axis=1) > 6) & (second < others / 1.3)
    massed = (none | default) & (most >= _TIED * second) & (most > _TIED) & ((step == 0) | tailed)
    return np.where(massed, mode, math.nan), share


def _least(rest: np.ndarray, mass: np.ndarray, step: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """0 for a column that cannot be negative, just over 0 if it cannot be zero, else −inf."""
    shares = [TRIM / 4, TRIM, 0.2, 0.5, 1 - TRIM]
    first, end, low, middle, high = column_quantiles(np.where(rest > 0, rest, math.nan), shares)
    negative, zero, above = (test(rest, 0).sum(axis=0) for test in (np.less, np.equal, np.greater))
    positive = (mass == 0) | ((high - middle > 2 * (middle - end)) & (middle > 2 * end))
    if negative.any():
        # Losses that carry on from the small gains are real. Negatives far below them are not.
        below = column_quantiles(np.where(rest < 0, rest, math.nan), 0.8)
        positive = np.where(negative > 0, below < -2 * (low - end), positive)
    # A few zeros, where no other value comes near, stand for "unknown". A level is a step away.
    whole = ~(rest > np.floor(rest)).any(axis=0)
    unknown = (zero > 0) & (first > np.maximum(low - first, 3 * whole)) & (first >= 2 * step)
    few = (negative + zero * unknown < TRIM * cells) & (3 * negative < above)
    return np.select([few & unknown, few & positive], [POSITIVE, 0], -math.inf)
