"""Signs that a table's order was made by copying or sorting its rows, gaps and all.

Its neighbours are then alike, and held-out cells gain from them, but the real gaps do not.
"""

from __future__ import annotations

import numpy as np

from rankfold._columns.scaling import standard_scale
from rankfold._stats.sampling import sample

_PAIRS = 150
# In a column that the rows are sorted by, at most one step in this many goes the other way.
_STEADY = 5


def has_copies(table: np.ndarray, rows: np.ndarray) -> bool:
    """Whether rows are often repeated with their gaps. `rows` are those in use, in their order."""
    starts = sample(max(len(rows) - 1, 0), _PAIRS)
    first, second = table[rows[starts]], table[rows[starts + 1]]
    gaps = np.isnan(first)
    gappy = gaps.any(axis=1)
    same = ((first == second) | (gaps & np.isnan(second))).all(axis=1)
    return bool(3 * np.count_nonzero(same & gappy) > np.count_nonzero(gappy))


def is_sort_key(column: np.ndarray) -> bool:
    """Whether the rows look sorted by this column, perhaps within groups, with its gaps put aside.

    pandas and spreadsheets put them last, where they would be taken for the largest values.
    """
    gaps = np.isnan(column)
    seen = column[~gaps]
    steps = np.sign(np.diff(seen))
    moves, breaks = np.count_nonzero(steps), steps == (-1 if steps.sum() > 0 else 1)
    # Sorted text has each of its levels in one block, in whatever order their codes are.
    blocks = _STEADY * moves < len(seen) and len(np.unique(seen)) == moves + 1
    if not moves or not (blocks or _STEADY * breaks.sum() <= moves):
        return False
    aside = np.r_[True, breaks, True][np.cumsum(~gaps)[gaps]]
    return bool(2 * aside.sum() > len(aside))


def jumps_at(table: np.ndarray, rows: np.ndarray, marked: np.ndarray) -> bool:
    """Whether the steps to and from the `marked` rows are large, and twice the usual in square."""
    touching, squares = marked[1:] | marked[:-1], []
    units = standard_scale(table[rows[sample(len(rows), 10 * _PAIRS)]]).scale
    for starts in np.flatnonzero(touching), np.flatnonzero(~touching):
        starts = starts[sample(len(starts), _PAIRS)]
        steps = (table[rows[starts + 1]] - table[rows[starts]]) / units
        counts = np.maximum(np.count_nonzero(steps == steps, axis=0), 1)
        squares.append(np.median(np.nansum(steps**2, axis=0) / counts))
    # In the typical column, unrelated rows give 2.
    return bool(squares[0] > max(2 * squares[1], 0.5))
