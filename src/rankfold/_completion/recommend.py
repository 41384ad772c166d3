"""The best unrated items for one user, or for many in bounded memory."""

from __future__ import annotations

import numpy as np

from rankfold._core.settings import check_memory
from rankfold._engine.jit import kernel
from rankfold._engine.threads import run
from rankfold._models.cells import Cells
from rankfold._models.factor.model import FactorModel

# Users are scored a block at a time, in about this many cells.
_BLOCK_CELLS = 2**18


def top_items(
    model: FactorModel, rated: Cells, users: np.ndarray, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each user's `n` best items, and their scores. `rated`, sorted by row, is left out.

    Ties go to the earlier item. Where items run out, the rest of a row is -1 and NaN.
    """
    check_memory(16.0 * len(users) * n, f"A top {n:,} for each user", "Ask for fewer items.")
    A, B = model.factors()
    users = np.asarray(users, rated.rows.dtype)
    starts, stops = rated.rows.searchsorted(users), rated.rows.searchsorted(users, "right")
    items, scores = np.empty((len(users), n), np.intp), np.empty((len(users), n))
    size = max(1, _BLOCK_CELLS // len(B))

    def rank(index: int) -> None:
        block = slice(index * size, (index + 1) * size)
        table = A[users[block]] @ B.T
        _select(table, starts[block], stops[block], rated.columns, items[block], scores[block])

    if len(users) <= size:
        rank(0)
    else:
        run(rank, -(-len(users) // size))
    return items, scores


def top_for_new(
    model: FactorModel, columns: np.ndarray, values: np.ndarray, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `top_items`, for one user who is known only by these ratings."""
    columns, width = np.asarray(columns, np.int32), len(model.column_factors)
    table = model.fold_in(Cells(np.zeros(len(columns), np.int32), columns, values, (1, width)))
    ends = np.array([0, len(columns)])
    items, scores = np.empty((1, n), np.intp), np.empty((1, n))
    _select(table, ends[:1], ends[1:], columns, items, scores)
    return items[0], scores[0]


def best_of(scores: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's n highest scores that are not NaN, and their places; -1 past the last."""
    items = np.argsort(-scores, axis=1, kind="stable")[:, :n]
    best = np.take_along_axis(scores, items, axis=1)
    return np.where(np.isnan(best), -1, items), best


@kernel
def _select(
    table: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    rated: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Keep each row's best in order by insertion: few scores ever pass the worst one kept."""
    n = items.shape[1]
    for user in range(len(table)):
        for cell in range(starts[user], stops[user]):
            table[user, rated[cell]] = -np.inf
        for place in range(n):
            items[user, place], scores[user, place] = -1, np.nan
        kept, worst = 0, -np.inf
        for item in range(table.shape[1]):
            score = table[user, item]
            if score > worst:
                place = min(kept, n - 1)
                while place and scores[user, place - 1] < score:
                    items[user, place] = items[user, place - 1]
                    scores[user, place] = scores[user, place - 1]
                    place -= 1
                items[user, place], scores[user, place] = item, score
                kept += 1
                if kept >= n:
                    worst = scores[user, n - 1]
