"""The best items by a dot product, for one user or for many in bounded memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rankfold._engine.jit import inlined, kernel
from rankfold._engine.threads import run
from rankfold._models.factor.sparse_rows import SparseRows

# Users are scored a block at a time: about this many scores, which a core's cache holds, but
# enough users that the item vectors are not read from memory for a handful.
_BLOCK_CELLS, _FEWEST_USERS, _MOST_CELLS = 2**18, 64, 2**24

# The scores of every item, for a block of the users.
Scores = Callable[[slice], np.ndarray]


def top_items(
    users: np.ndarray,
    items: np.ndarray,
    seen: SparseRows,
    n: int,
    offered: np.ndarray | None = None,
    extra: Scores | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each user's `n` best items by `users @ items.T` plus any `extra`, but for those `seen`.

    `offered` marks the items that may be listed. Ties go to the earlier item. Where items run out,
    the rest of a row is -1, with a score of -inf.
    """
    width = len(items)
    kept: Any = slice(None)
    # Gathering the vectors that are offered pays only if they are few.
    if offered is not None and 4 * np.count_nonzero(offered) < width:
        kept = np.flatnonzero(offered)
        seen = seen.where(offered[seen.indices])
        seen = SparseRows(
            seen.starts, kept.searchsorted(seen.indices).astype(np.int32), seen.values
        )
        items, offered = items[kept], None
    best, scores = np.empty((len(users), n), np.int32), np.empty((len(users), n), items.dtype)
    size = max(_BLOCK_CELLS // width, min(_FEWEST_USERS, _MOST_CELLS // width), 1)

    def rank(index: int) -> None:
        block = slice(index * size, (index + 1) * size)
        table = users[block] @ items.T
        if extra:
            table += extra(block)[:, kept]
        if offered is not None:
            table[:, ~offered] = -np.inf
        _select(table, seen.starts[block.start :], seen.indices, best[block], scores[block])

    if len(users) <= size:
        rank(0)
    else:
        run(rank, -(-len(users) // size))
    return best if len(items) == width else np.append(kept, -1)[best], scores


def emptied(rows: SparseRows) -> SparseRows:
    """As many rows, with no cell."""
    return SparseRows(np.zeros_like(rows.starts), rows.indices[:0], rows.values[:0])


@kernel
def _select(
    table: np.ndarray,
    starts: np.ndarray,
    skipped: np.ndarray,
    best: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Keep each row's best in a heap with the worst on top: few scores ever pass it."""
    n = best.shape[1]
    for user in range(len(table)):
        row, items, values = table[user], best[user], scores[user]
        for cell in range(starts[user], starts[user + 1]):
            row[skipped[cell]] = -np.inf
        items.fill(-1)
        values.fill(-np.inf)
        worst = values[0]
        for item in range(len(row)):
            if row[item] > worst:
                _sink(items, values, n, item, row[item])
                worst = values[0]
        for size in range(n - 1, -1, -1):
            item, value = items[0], values[0]
            _sink(items, values, size, np.intp(items[size]), values[size])
            items[size], values[size] = item, value


@inlined
def _sink(items: np.ndarray, values: np.ndarray, size: int, item: int, value: float) -> None:
    """Put an entry in place of the top of a heap."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            left, right = values[child], values[child + 1]
            child += (right < left) | ((right == left) & (items[child + 1] > items[child]))
        if values[child] > value or (values[child] == value and items[child] < item):
            break
        items[place], values[place], place = items[child], values[child], child
    items[place], values[place] = item, value
