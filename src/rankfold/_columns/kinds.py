"""What a column of numbers is, judged from its values: its kind, its range and its ties."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rankfold._stats.sampling import sample

KINDS = ("number", "count", "ordinal", "category", "label")

# Fewer cells share a sign, or show only two values, by chance more than once in 500 times.
_TELLING = 10
# A rating scale has at most this many levels (0 to 10 in halves), each used about ten times.
_MOST_LEVELS = 21
# A value is tied if it is this many times as common as the column's average value.
_TIED = 4
_SAMPLED_ROWS = 4000


class Profile(NamedTuple):
    """One entry a column. `mass` is a value that many cells share, or NaN."""

    kinds: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mass: np.ndarray


def profile(X: np.ndarray) -> Profile:
    """Judge each column. The ends come from all the rows, and the rest from a sample of them."""
    least, most = np.fmin.reduce(X, axis=0).astype(float), np.fmax.reduce(X, axis=0).astype(float)
    ordered = np.array(X[sample(len(X), _SAMPLED_ROWS)].T, order="C")
    ordered.sort()
    seen = ordered == ordered
    cells, starts = seen.sum(axis=1), seen.copy()
    starts[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    distinct, telling = starts.sum(axis=1), cells >= _TELLING

    places = np.arange(ordered.shape[1], dtype=np.int32)
    runs = (places + 1 - np.maximum.accumulate(starts * places, axis=1)) * seen
    commonest, ties = ordered[np.arange(len(runs)), runs.argmax(axis=1)], runs.max(axis=1)
    many = np.maximum(_TIED * cells / np.maximum(distinct, 1), _TIED + 1)
    at_least, at_most = ((ordered == end[:, np.newaxis]).sum(axis=1) for end in (least, most))

    whole = ((ordered == np.round(ordered)) == seen).all(axis=1)
    few = (distinct > 2) & (distinct <= _MOST_LEVELS) & (cells >= _TELLING * distinct)
    # A count starts near zero and, unlike a scale, thins out towards its top.
    count = telling & whole & (least >= 0) & (least <= most / 10) & (most < 1e5) & (distinct > 2)
    count &= ~few | ((least == 0) & (50 * at_most < cells))
    yes_or_no = (least == 0) & (most == 1)
    two = (distinct == 2) & (at_least + at_most == cells) & (cells >= (2 - yes_or_no) * _TELLING)
    kinds = np.select([two, count, few], ["category", "count", "ordinal"], "number")

    signed = telling & (least >= 0)
    low, high = np.where(signed, 0, -math.inf), np.where(telling & (most <= 0), 0, math.inf)
    for top in 1, 100:
        # Shares and percentages.
        high[signed & (0.9 * top < most) & (most <= top)] = top
    closed = two | (few & ~count)
    low = np.where(closed | (at_least >= many), least, low)
    high = np.where(closed | (at_most >= many), most, high)
    if (loose := ~closed & ~count).any() and _on_one_scale(ordered[seen], distinct):
        low[loose], high[loose] = np.nanmin(least), np.nanmax(most)
    tied = (ties >= many) & (20 * ties >= cells) & ~two
    return Profile(kinds, low, high, np.where(tied, commonest, math.nan).astype(float))


def _on_one_scale(cells: np.ndarray, distinct: np.ndarray) -> bool:
    """Whether all the columns draw on the same few values, as thinly rated items do."""
    if not 0 < distinct.max() <= _MOST_LEVELS:
        return False
    return len(np.unique(cells)) <= min(_MOST_LEVELS, len(cells) // _TELLING)
