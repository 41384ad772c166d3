"""Held-out cells that are shaped like a series' own gaps: dates, outages, late starts, forecasts.

A scattered cell has neighbours on both sides, and a cell deep in an outage has none. So errors on
the first would promise too much for the second.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rankfold._models.factor.sparse_rows import runs
from rankfold._models.temporal.timeline import runs_of

_MOST_FOLDS = 4
# A fold aims for more cells than are enough, because some copies fall on gaps or on each other.
_WANTED_CELLS, _ENOUGH_CELLS, _ENOUGH_RUNS = 400, 300, 30
# The shares of the observed cells that a fold hides, and the most of any one column's.
_LEAST_HIDDEN, _MOST_HIDDEN, _MOST_OF_A_COLUMN = 0.05, 0.2, 0.45
_MOST_COPIES = 100
# Gaps are thinned in spells of this many rows, so that those which fall together stay together.
_SPELL = 8
_TURNS = 3


class Fold(NamedTuple):
    """The cells to hide, and those of them to score, with the run that each was hidden in.

    `turns` is 0 at the cells shown, and -1 at those that stay hidden. A fit sees none of the rest
    either, but each is then predicted with only its own turn hidden. Otherwise it would have twice
    the gaps around it that a real gap has.
    """

    turns: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    runs: np.ndarray

    def spread(self, kept: np.ndarray, sources: np.ndarray) -> Fold:
        """Score only some cells, in a table that has several columns for each of these."""
        starts = sources.searchsorted(np.arange(self.turns.shape[1] + 1))
        columns = self.columns[kept]
        sizes = np.diff(starts)[columns]
        places = runs(starts[columns], starts[columns + 1])
        rows, numbers = self.rows[kept].repeat(sizes), self.runs[kept].repeat(sizes)
        return Fold(self.turns[:, sources], rows, places, numbers)

    def in_turns(self) -> Iterator[tuple[tuple[np.ndarray, ...], np.ndarray]]:
        """The cells to hide in each turn, and which of the scored cells it predicts."""
        own = np.abs(self.turns[self.rows, self.columns])
        for turn in np.unique(own):
            yield np.nonzero((self.turns == turn) | (self.turns < 0)), own == turn


def draw_folds(gaps: np.ndarray, rng: np.random.Generator) -> Iterator[Fold]:
    """For gaps whose rows are in order of time. With no gaps, scattered cells are hidden."""
    m, n = gaps.shape
    counts = m - gaps.sum(axis=0)
    pattern = gaps & (counts > 0)
    columns, starts, lengths = runs_of(pattern if pattern.any() else rng.random((m, n)) < 0.1)
    late, early = (starts == 0) & (lengths > 2), (starts + lengths == m) & (lengths > 1)
    inner, ends = ~(late | early), np.flatnonzero(late | early)
    lengths = np.minimum(lengths, counts[columns] // 3)
    # Gaps that crowd into rows by more than chance must be hidden together.
    shares = pattern.mean(axis=0)
    together = pattern.sum(axis=1).var() > 1.5 * shares @ (1 - shares)
    cells = count = 0
    for number in range(_MOST_FOLDS):
        marks = np.zeros((m, n), np.int64)
        _move_inner_runs(marks, columns[inner], starts[inner], lengths[inner], counts.sum(), rng)
        for end in ends:
            _extend(marks, gaps, columns[end], lengths[end], late[end], number)
        # A few series' ends show little, so other series lose the same dates.
        others = np.setdiff1d(np.arange(n), columns[ends])
        if len(ends) and len(others) >= 3 * len(ends):
            for j in rng.choice(others, max(n // 4, 1), replace=False):
                end = rng.choice(ends)
                _extend(marks, gaps, j, min(lengths[end], counts[j] // 3), late[end], 0)
        marks *= ~gaps
        marks *= np.count_nonzero(marks, axis=0) <= _MOST_OF_A_COLUMN * counts + 1
        scored = np.nonzero(marks > 0)
        if len(scored[0]):
            turns = -(marks != 0).astype(np.int8)
            if not together:
                turns[scored] = np.where(marks[scored] > m, -1, 1 + scored[1] % _TURNS)
            yield Fold(turns, scored[0], scored[1], marks[scored] * _MOST_FOLDS + number)
        cells, count = cells + len(scored[0]), count + len(np.unique(marks[scored]))
        # A large table has cells to spare, and each fold costs another fit.
        if cells >= _ENOUGH_CELLS and (count >= _ENOUGH_RUNS or cells >= 50 * _WANTED_CELLS):
            return


def _move_inner_runs(
    marks: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    observed: int,
    rng: np.random.Generator,
) -> None:
    """Mark copies of the runs, each copy moved by a random time, with their first rows' numbers."""
    m, total = len(marks), lengths.sum()
    if not total:
        return
    # A tiny table would miss the larger share, and would need every fold all the same.
    most = _MOST_HIDDEN * observed / (1 if observed > 2 * _WANTED_CELLS else 2)
    wanted = np.clip(max(total, _WANTED_CELLS), _LEAST_HIDDEN * observed, most)
    # No column may lose much more than the others: it would be learnt less well than in the end.
    room = 0.3 * m / np.bincount(columns, lengths).max()
    copies = min(wanted / total, room, _MOST_COPIES)
    for share in np.diff(np.minimum(np.arange(np.ceil(copies) + 1), copies)):
        chances = rng.random(m // _SPELL + 1)[starts // _SPELL]
        kept = chances <= max(share, chances.min())
        sizes = lengths[kept]
        firsts = np.minimum((starts[kept] + rng.integers(m)) % m, m - sizes)
        marks[runs(firsts, firsts + sizes), columns[kept].repeat(sizes)] = 1 + firsts.repeat(sizes)


def _extend(
    marks: np.ndarray, gaps: np.ndarray, column: int, length: int, late: bool, number: int
) -> None:
    """Cut a series shorter by more in each fold, or else at its other end.

    Only the `length` cells nearest to what is left are scored.
    """
    seen = np.flatnonzero(~gaps[:, column])[:: 1 if late else -1]
    fitting = max(int(0.4 * len(seen)) // max(length, 1), 1)
    if number >= fitting:
        seen, number = seen[::-1], number - fitting
    if number < fitting:
        marks[seen[: number * length], column] = -1
        marks[seen[number * length :][:length], column] = len(marks) + 1 + column
