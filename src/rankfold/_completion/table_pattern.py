"""Which cells of a completed table its pattern of gaps pins down, without reading every row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._core.elsewhere import fetch
from rankfold._engine.tiles import pick
from rankfold._models.cells import Cells
from rankfold._models.factor.determined import Undetermined
from rankfold._stats.sampling import sample

if TYPE_CHECKING:
    from rankfold._completion.table import TableCompletion

_BATCH_CELLS = 2**20
# So many rows nearly always pin down the columns' factors. If they do not, more are asked.
_ROWS_A_COLUMN = 20


@dataclass(frozen=True, eq=False)
class ThinRows:
    """The rows and columns with fewer cells than the rank. Blocks are not looked for."""

    rows: np.ndarray
    columns: np.ndarray
    rank: int
    blocks: None = None


def undetermined(fit: TableCompletion) -> Undetermined | ThinRows:
    rank = max(fit.rank, 1)
    if fit.sampled is None:
        return _pattern_of(fit, None)
    rows = rows_with_under(fit.table.values, min(rank, fit.shape[1]))
    return ThinRows(rows, np.flatnonzero(fit.column_counts < rank), rank)


def rows_with_under(X: Any, cells: int) -> np.ndarray:
    return pick(lambda X: np.nonzero(np.count_nonzero(X == X, axis=1) < cells), [X])[0]


def pinned(fit: TableCompletion, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """What some of the rows pin down, all the rows pin down too."""
    found = np.empty(len(rows), bool)
    if fit.columns_are_pinned:
        for batch, here, own in row_batches(rows, fit.shape[1]):
            seen = ~np.isnan(fetch(fit.table.values, batch))
            found[here] = (seen.sum(axis=1) >= max(fit.rank, 1))[own] | seen[own, columns[here]]
    elif fit.sampled is None:
        found[:] = fit.undetermined.pinned(rows, columns)
    else:
        most_cells = 4 * len(fit.sampled) * fit.shape[1]
        for batch, here, _ in row_batches(rows, fit.shape[1], most_cells):
            both = np.union1d(batch, fit.sampled)
            found[here] = _pattern_of(fit, both).pinned(
                both.searchsorted(rows[here]), columns[here]
            )
    return found


def row_batches(
    rows: np.ndarray, width: int, cells: int = _BATCH_CELLS
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Distinct rows, in order; where `rows` names them; and which of them it names there."""
    order, size = np.argsort(rows, kind="stable"), cells // width + 1
    ends = np.append(np.flatnonzero(np.diff(rows[order], prepend=-1)), len(rows))
    for first in range(0, len(ends) - 1, size):
        cuts = ends[first : first + size + 1]
        own = np.arange(len(cuts) - 1).repeat(np.diff(cuts))
        yield rows[order[cuts[:-1]]], order[cuts[0] : cuts[-1]], own


def columns_are_pinned(fit: TableCompletion) -> bool:
    """Whether a few rows of a tall table fix its row space. Any row then needs only `rank` cells.

    They do if `rank` of them are pinned in every column.
    """
    (m, n), size = fit.shape, _ROWS_A_COLUMN * fit.shape[1]
    if m < 4 * size:
        return False
    rows = sample(m, size) if fit.sampled is None else fit.sampled[sample(len(fit.sampled), size)]
    found = _pattern_of(fit, rows)
    whole = found.pinned(*np.divmod(np.arange(len(rows) * n), n)).reshape(-1, n).all(axis=1)
    return bool(whole.sum() >= found.rank)


def _pattern_of(fit: TableCompletion, rows: np.ndarray | None) -> Undetermined:
    return Undetermined(Cells.of(np.asarray(fetch(fit.table.values, rows))), max(fit.rank, 1))
