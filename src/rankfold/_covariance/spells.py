"""What the order of the rows says of the far ones: a volatile spell is risk, and no fault.

Nor is a quote that has stopped moving a sign of no risk. Its returns of 0 are gaps.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rankfold._description.description import Description
from rankfold._description.order import Order
from rankfold._screening.series import Repeats, Runs, find_runs

# A row is in a spell if most of so many rows just before it, or just after it, are far too.
_SPELL = 3
# The stock markets' wildest weeks have had five or six times their usual volatility.
_WILDEST = 6.0**2
_FEWEST_MOVES = 3


def time_of(description: Description) -> Order | None:
    """The order that dates or the user gave. A block of bad rows makes a table seem a series."""
    order = description.row_order
    return order if order and (order.dated or not order.persistent) else None


def local_levels(squares: np.ndarray, order: Order | None) -> np.ndarray | float:
    """How many times the typical squared distance each row's neighbours in time have, from 1 up."""
    if order is None:
        return 1.0
    by_date = np.argsort(order.times)
    padded = np.pad(squares[by_date], _SPELL)
    around = np.median(sliding_window_view(padded, _SPELL), axis=1)
    levels = np.empty(len(squares))
    levels[by_date] = np.maximum(around[: -_SPELL - 1], around[_SPELL + 1 :])
    levels /= max(np.median(squares), 1e-300)
    return np.where(levels > _SPELL, levels.clip(max=_WILDEST), 1)


def dead_quotes(X: np.ndarray, order: Order | None) -> np.ndarray:
    """Mark the runs of 0 that are too long for chance, in columns that move both ways."""
    dead = np.zeros(X.shape, bool)
    if order is None or not (zeros := (X == 0).any(axis=0)).any():
        return dead
    moves = np.minimum((X < 0).sum(axis=0), (X > 0).sum(axis=0))
    by_date = np.argsort(order.times)
    lengths = Repeats.of(X[by_date]).chance_lengths(zeros & (moves >= _FEWEST_MOVES))
    runs = find_runs(X[by_date], lengths, Runs.none())[0]
    dead[runs.only(runs.values == 0).cells(by_date)] = True
    return dead
