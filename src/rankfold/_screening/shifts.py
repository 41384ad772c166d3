"""Cells of one column that moved together. Errors strike one by one, so these are no errors.

    a run          flags that follow each other in time: a recalibrated sensor
    a level        most of the rows of some category or unit: houses with no basement
    a population   far more flags on one side, of about one size, than any other column has

Each group is one finding, and its cells are left as they are.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy.special import bdtrc

from rankfold._core.elsewhere import fetch
from rankfold._core.parameters import Saved, index
from rankfold._description.description import Description
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.tiles import pick
from rankfold._models.cell_test import column_fences
from rankfold._stats.quantiles import median_and_mad
from rankfold._stats.sampling import sample_rows

_FEWEST = 5
# A group is one that scattered flags would form with under this chance, in the whole table.
_CHANCE = 1e-3
# A population holds at least this share of the rows, and so many times the usual column's flags.
_POPULATION, _FAR_POPULATION, _EXCESS = 0.02, 0.05, 4
# Its members lie within this many of their own deviations. So may new rows, to be of it.
_TIGHT = 4
# A run goes on over so many rows without a flag.
_PAUSE = 3


class Flags(NamedTuple):
    """Flagged cells, by position: their values, what was expected of them, and their scores."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    expected: np.ndarray
    scores: np.ndarray

    def only(self, chosen: np.ndarray) -> Flags:
        return Flags(*(part[chosen] for part in self))


class Shifts(NamedTuple):
    """Each group's column, first and last row, number of rows, and median distance."""

    columns: Annotated[np.ndarray, index("shifts", "n")]
    first: Annotated[np.ndarray, index("shifts", "m")]
    last: Annotated[np.ndarray, index("shifts", "m")]
    rows: Annotated[np.ndarray, Saved("shifts", 1, dtype="int")]
    size: Annotated[np.ndarray, Saved("shifts", allow="inf")]

    @classmethod
    def of(cls, groups: list[Flags]) -> Shifts:
        """The cells of each group are in order."""
        places = [(own.columns[0], own.rows[0], own.rows[-1], len(own.rows)) for own in groups]
        sizes = [np.median(own.values - own.expected) for own in groups]
        columns, first, last, rows = np.array(places, np.int64).reshape(-1, 4).T
        return cls(columns, first, last, rows, np.array(sizes, float))


class Populations(NamedTuple):
    """The scores, from `low` to `high`, that mark a new row's cell as one of a fitted group."""

    columns: Annotated[np.ndarray, index("groups", "n")]
    low: Annotated[np.ndarray, Saved("groups", allow="inf")]
    high: Annotated[np.ndarray, Saved("groups", allow="inf")]

    @classmethod
    def of(cls, groups: list[Flags]) -> Populations | None:
        if not groups:
            return None
        middle, deviation = np.array([median_and_mad(own.scores) for own in groups]).T
        columns, reach = np.array([own.columns[0] for own in groups]), _TIGHT * deviation
        return cls(columns, middle - reach, middle + reach)

    def among(self, flags: Flags) -> list[Flags]:
        found = []
        for column, low, high in zip(*self, strict=True):
            members = (flags.columns == column) & (low <= flags.scores) & (flags.scores <= high)
            found.append(flags.only(members))
            flags = flags.only(~members)
        return [each for each in found if len(each.rows)]


class Tally(NamedTuple):
    """For each side of each column (2 × n): its flags, and those that a like one follows.

    `usual` is what scattered errors give it: as many as most columns, or half of its other side.
    """

    flags: np.ndarray
    followed: np.ndarray
    usual: np.ndarray

    @classmethod
    def of(cls, signs: Any, varied: np.ndarray) -> Tally:
        def count(signs: np.ndarray) -> np.ndarray:
            sides = np.array([signs < 0, signs > 0])
            return np.array([sides.sum(axis=1), (sides[:, 1:] & sides[:, :-1]).sum(axis=1)])

        flags, followed = sum_blocks(count, [signs])
        most = np.quantile(flags[:, varied], 0.5, axis=1, keepdims=True, method="lower")
        return cls(flags, followed, np.maximum(most, flags[::-1] / 2))


def suspects(tally: Tally, m: int, description: Description, ordered: bool) -> np.ndarray:
    """The columns that may hold a group."""
    found = _crowded(tally, m) | (tally.flags >= _FEWEST) & bool(
        description.levels or description.keys
    )
    in_runs = (tally.followed >= _FEWEST - 2) & (tally.followed > 4 * tally.flags**2 / m)
    # Where most columns have runs, as when people walk through a film, runs are how errors come.
    found |= in_runs & (ordered and in_runs.any(axis=0).sum() <= max(in_runs.shape[1] / 2, 1))
    return np.flatnonzero(found.any(axis=0) & ~description.nominal)


def find_groups(
    X: Any, flags: Flags, tally: Tally, description: Description, dates: np.ndarray | None,
    keys: np.ndarray | None,
) -> tuple[list[Flags], list[Flags]]:  # fmt: skip
    """The runs, if the rows have `dates` (their ranks in time); and the other groups."""
    (m, n), runs, others = X.shape, [], []
    categories = np.flatnonzero(description.kinds == "category")
    codes = pick(lambda X: (np.arange(len(X)), X[:, categories]), [X])[1].T
    if keys is not None:
        categories, codes = np.append(categories, -1), np.vstack([codes, keys[:, 0]])
    center, reach = column_fences(fetch(X, sample_rows(X.shape)))
    crowded, rates = _crowded(tally, m), (tally.usual + 1) / m
    for j in np.unique(flags.columns).tolist():
        rows = flags.rows[flags.columns == j]
        levels = [(own, each) for own in codes[categories != j] for each in _levels(own, rows, n)]
        for side in 0, 1:
            own = flags.only((flags.columns == j) & ((flags.scores > 0) == side))
            own = own.only(np.argsort(own.rows if dates is None else dates[own.rows]))
            left = np.ones(len(own.rows), bool)
            named = (cells[own.rows] == level for cells, level in levels)
            for members in sorted(named, key=np.count_nonzero, reverse=True):
                others += [own.only(members & left)] * int((members & left).any())
                left &= ~members
            at = np.flatnonzero(left)
            for run in () if dates is None else _runs(dates[own.rows[at]], rates[side, j], m * n):
                runs.append(own.only(at[run]))
                left[at[run]] = False
            # Values that no law of their column reaches are slips of the unit, unless very common.
            near = (np.abs(own.values - center[j]) < reach[j]) | (own.values == 0)
            left &= near | (left.sum() >= _FAR_POPULATION * m)
            left &= (own.values >= 0) | (description.least[j] < 0)
            if crowded[side, j] and left.sum() >= max(_POPULATION * m, _FEWEST):
                middle, deviation = median_and_mad(own.scores[left])
                members = left & (np.abs(own.scores - middle) <= _TIGHT * deviation)
                others += [own.only(members)] * int(2 * deviation < abs(middle))
    return runs, others


def _crowded(tally: Tally, m: int) -> np.ndarray:
    return tally.flags >= np.maximum(max(_POPULATION * m, 2 * _FEWEST), _EXCESS * (tally.usual + 1))


def _runs(dates: np.ndarray, rate: float, cells: int) -> Iterator[np.ndarray]:
    for members in np.split(np.arange(len(dates)), np.flatnonzero(np.diff(dates) > _PAUSE) + 1):
        if len(members) >= _FEWEST:
            span = np.ptp(dates[members]) + 1
            if bdtrc(len(members) - 1, span, min(rate, 1)) * cells < _CHANCE:
                yield members


def _levels(cells: np.ndarray, rows: np.ndarray, n: int) -> Iterator[float]:
    """The levels of the category `cells` of which most rows are among the flagged `rows`."""
    levels, counts = np.unique(cells[rows], return_counts=True)
    for level, count in zip(levels[counts >= _FEWEST], counts[counts >= _FEWEST], strict=True):
        size = np.count_nonzero(cells == level)
        chance = bdtrc(count - 1, size, len(rows) / len(cells)) * n * len(cells) / max(size, 1)
        if 0 < size < 2 * count and chance < _CHANCE:
            yield level
