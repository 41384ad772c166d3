"""Gaps that run down the columns of a table whose rows are in some order.

A scattered held-out cell has neighbours that are like it, and a cell deep in such a gap has none.
So errors on the first would promise too much for the second.
"""

from __future__ import annotations

import numpy as np

_LONG = 8
# The correlation between one row and the next, beyond chance, at which their order matters.
_ORDERED = 0.15
_FOLDS = 4
_MOST_CELLS_A_RUN = 3000
_FEWEST_CELLS = 20


def run_folds(table: np.ndarray, center: np.ndarray, scale: np.ndarray) -> list[np.ndarray]:
    """Runs to hold out, as positions among the observed cells. Empty if scattered ones will do."""
    gaps = np.isnan(table)
    if not (_gaps_run(gaps) and _rows_are_ordered((table - center) / scale)):
        return []
    positions = np.cumsum(~gaps).reshape(gaps.shape) - 1
    varies = np.fmin.reduce(table, axis=0) < np.fmax.reduce(table, axis=0)
    columns = np.flatnonzero(gaps.any(axis=0) & varies)
    runs = [positions[_beside_longest_gap(gaps[:, j]), j] for j in columns]
    runs = sorted(filter(len, runs), key=len, reverse=True)
    folds = [np.sort(np.concatenate(runs[i::_FOLDS])) for i in range(min(len(runs), _FOLDS))]
    return folds if sum(map(len, folds)) >= _FEWEST_CELLS else []


def _gaps_run(gaps: np.ndarray) -> bool:
    """Whether many more gaps than chance would give lie in long runs."""
    deep = gaps[_LONG - 1 :].copy()
    for lag in range(1, _LONG):
        deep &= gaps[_LONG - 1 - lag : -lag][: len(deep)]
    chance = len(deep) * np.sum(gaps.mean(axis=0) ** _LONG)
    return bool(deep.sum() - chance > (gaps.sum() - chance) / 4 > 0)


def _rows_are_ordered(Z: np.ndarray) -> bool:
    steps = Z[1:] - Z[:-1]
    steps = steps[~np.isnan(steps)]
    correlation = 1 - steps @ steps / max(2 * len(steps), 1)
    return bool(correlation > _ORDERED + 2 / np.sqrt(len(Z)))


def _beside_longest_gap(gaps: np.ndarray) -> np.ndarray:
    """The observed rows nearest a column's longest gap: as many as it has, or a third of them."""
    starts, ends = np.flatnonzero(np.diff(gaps, prepend=False, append=False)).reshape(-1, 2).T
    longest, seen = np.argmax(ends - starts), np.flatnonzero(~gaps)
    count = min(ends[longest] - starts[longest], len(seen) // 3, _MOST_CELLS_A_RUN)
    after = min(int(seen.searchsorted(ends[longest])), len(seen) - count)
    return seen[after : after + count]
