"""Held-out cells that resemble gaps which come in runs, down columns or along rows.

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
_FEWEST_CELLS, _FEWEST_ROWS = 20, 8
_MOST_ROWS = 1000


def column_run_folds(table: np.ndarray, center: np.ndarray, scale: np.ndarray) -> list[np.ndarray]:
    """Runs to hold out, as positions among the observed cells. Empty if scattered ones will do."""
    gaps = np.isnan(table)
    if not (_gaps_run(gaps) and _rows_are_ordered((table - center) / scale)):
        return []
    positions, columns = _positions(gaps), np.flatnonzero(gaps.any(axis=0) & varies(table))
    runs = [positions[_beside_longest_gap(gaps[:, j]), j] for j in columns]
    runs = sorted(filter(len, runs), key=len, reverse=True)
    folds = [np.sort(np.concatenate(runs[i::_FOLDS])) for i in range(min(len(runs), _FOLDS))]
    return folds if sum(map(len, folds)) >= _FEWEST_CELLS else []


def borrowed_folds(table: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The gaps of random rows, moved onto well-filled ones. Empty unless gaps crowd into rows."""
    gaps = np.isnan(table)
    counts, shares = gaps.sum(axis=1), gaps.mean(axis=0)
    # A row with no cell has nothing to be predicted from, whatever the model.
    live = counts < table.shape[1]
    if counts[live].var() <= 1.5 * shares @ (1 - shares):
        return []
    donors = rng.permutation(np.flatnonzero(live & (counts > 0)))
    takers = rng.permutation(np.flatnonzero(counts <= np.median(counts[live])))[:_MOST_ROWS]
    hidden = gaps[np.resize(donors, len(takers))] & ~gaps[takers] & varies(table)
    hidden &= (~hidden & ~gaps[takers]).any(axis=1, keepdims=True)
    positions = _positions(gaps)[takers]
    parts = [slice(i, None, _FOLDS) for i in range(_FOLDS)]
    # Where the takers are a small part of the table, one fit can do without all of them.
    parts = [slice(None)] if _FOLDS * len(takers) <= len(table) else parts
    folds = [np.sort(positions[part][hidden[part]]) for part in parts]
    enough = hidden[parts[0]].any(axis=1).sum() >= _FEWEST_ROWS and len(folds[0]) >= _FEWEST_CELLS
    return folds if enough else []


def varies(table: np.ndarray) -> np.ndarray:
    """A constant column is predicted without error, which would flatter every score."""
    return np.fmin.reduce(table, axis=0) < np.fmax.reduce(table, axis=0)


def _positions(gaps: np.ndarray) -> np.ndarray:
    """Each observed cell's place among the observed cells."""
    return np.cumsum(~gaps).reshape(gaps.shape) - 1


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
