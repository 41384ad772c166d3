"""Runs of one value down a column that are too long for that column's habit of repeating."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rankfold._engine.blocks import sum_blocks

# A run is stale if the column's habit would start one as long in fewer than this share of its rows.
_CHANCE = 1e-5
# A column is one of steps, as a policy rate is, if its repeats go on as often as this, or if half
# as much of it lies in long runs.
_STICKY = 0.4
_NEVER = 2**40


class Runs(NamedTuple):
    """Each run's column, first row, length and value. Rows before a batch count back from −1."""

    columns: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    values: np.ndarray

    @classmethod
    def none(cls) -> Runs:
        places = np.empty(0, np.int64)
        return cls(places, places, places, np.empty(0))

    def only(self, chosen: np.ndarray) -> Runs:
        return Runs(*(part[chosen] for part in self))

    def cells(self, rows: range) -> tuple[np.ndarray, np.ndarray]:
        """The frozen cells among some rows, counted from the first of those.

        A run's first value was news, unless it is 0: that is the return of a frozen price.
        """
        first = np.maximum(self.starts + (self.values != 0), rows.start)
        counts = np.maximum(np.minimum(self.starts + self.lengths, rows.stop) - first, 0)
        offsets = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        return np.repeat(first - rows.start, counts) + offsets, np.repeat(self.columns, counts)


class Repeats(NamedTuple):
    """For each column: the cells that repeat the one above, and the runs of just two and three."""

    rows: int
    cells: np.ndarray
    pairs: np.ndarray
    triples: np.ndarray

    @classmethod
    def of(cls, X: Any) -> Repeats:
        return cls(len(X), *sum_blocks(_count_repeats, [X]))

    @property
    def in_long_runs(self) -> np.ndarray:
        return self.cells - self.pairs - 2 * self.triples

    def stale_lengths(self, eligible: Any = True) -> np.ndarray:
        """The length from which a run is stale, if runs begin, and then go on, at steady rates.

        The rates are read from the short runs, which a freeze does not add to.
        """
        # With few runs to go by, one in ten is taken to go on.
        go_on = np.minimum((self.triples + 1) / (self.pairs + 10), _STICKY)
        begin = (self.pairs + 0.5) / (self.rows + 1) / (1 - go_on)
        lengths = 2 + np.ceil(np.log(_CHANCE / begin) / np.log(go_on))
        sticky = (go_on == _STICKY) | (self.in_long_runs > _STICKY / 2 * self.rows)
        return np.where(eligible & ~sticky, lengths.clip(3), _NEVER).astype(np.int64)


def _count_repeats(X: np.ndarray) -> np.ndarray:
    if not (same := _same(X)).any():
        return np.zeros((3, X.shape[1]), np.intp)
    same = np.pad(same, ((0, 2), (0, 0)))
    begins = same[1:-2] & ~same[:-3]
    found = same, begins & ~same[2:-1], begins & same[2:-1] & ~same[3:]
    return np.stack([each.sum(axis=0) for each in found])


def find_runs(X: Any, lengths: np.ndarray, before: Runs) -> tuple[Runs, Runs]:
    """The stale runs, and those still open at the last row. `before` were open before the first."""
    pieces = [before, *sum_blocks(_runs_in, [range(len(X)), X], lengths)]
    runs = Runs(*map(np.concatenate, zip(*pieces, strict=True)))
    columns, starts, counts, values = runs = runs.only(np.lexsort([runs.starts, runs.columns]))
    joined = (
        (np.diff(columns) == 0) & (np.diff(starts) == counts[:-1]) & (values[1:] == values[:-1])
    )
    heads = np.flatnonzero(np.append(True, ~joined))
    runs = runs.only(heads)._replace(lengths=np.add.reduceat(counts, heads))
    # A last value is kept only if it is 0 or repeats, so that a saved model holds no whole row.
    last = (runs.starts + runs.lengths == len(X)) & ((runs.lengths > 1) | (runs.values == 0))
    still = runs.only(last & (lengths[runs.columns] < _NEVER))
    stale = (runs.lengths >= lengths[runs.columns]) & (runs.starts + runs.lengths > 0)
    return runs.only(stale), still._replace(starts=-still.lengths)


def _runs_in(rows: range, X: np.ndarray, lengths: np.ndarray) -> list[Runs]:
    """A block's long runs, and those at its edges, which may go on in the next."""
    columns, starts = np.nonzero(~_same(X).T)
    counts = np.diff(columns * len(X) + starts, append=X.size)
    kept = (counts >= lengths[columns]) | (starts == 0) | (starts + counts == len(X))
    columns, starts = columns[kept], starts[kept]
    return [Runs(columns, starts + rows.start, counts[kept], X[starts, columns].astype(float))]


def _same(X: np.ndarray) -> np.ndarray:
    """The cells that repeat the one above. A whole row that does is a holiday or a duplicate."""
    same = np.zeros(X.shape, bool)
    np.equal(X[1:], X[:-1], out=same[1:])
    if X.shape[1] > 2 and same.any():
        same[10 * same.sum(axis=1) > 9 * (X == X).sum(axis=1)] = False
    return same
