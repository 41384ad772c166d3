"""The events that a completion of ratings keeps, which may be on a cluster."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rankfold._core.settings import check_memory
from rankfold._models.cells import Cells
from rankfold._models.factor.determined import Undetermined, pinned_with_sample
from rankfold._models.factor.sparse_rows import SparseRows


@dataclass(frozen=True, eq=False)
class Events:
    """`data` is sorted by user. On a cluster, only the users at `sampled` are kept in memory."""

    data: Any
    sampled: np.ndarray | None

    @cached_property
    def cells(self) -> Cells:
        if isinstance(self.data, Cells):
            return self.data
        way_out = "Ask for the cells that you need with predict, interval or recommend."
        users = np.arange(self.data.shape[0])
        check_memory(40 * self.data.row_counts.sum(), "Fetching every observed cell", way_out)
        return self.data.of_rows(users)

    @cached_property
    def sample(self) -> Cells:
        return self.cells if self.sampled is None else self.data.of_rows(self.sampled)

    def of_users(self, rows: np.ndarray) -> SparseRows:
        """The user at -1 has no events."""
        if self.sampled is None:
            return self._by_user.take(rows % len(self._by_user))
        known = np.unique(rows[rows >= 0])
        events = _with_stranger(self.data.of_rows(known))
        return events.take(np.where(rows < 0, len(known), known.searchsorted(rows)))

    def pinned(self, rows: np.ndarray, columns: np.ndarray, rank: int) -> np.ndarray:
        """On a cluster. What the sample and a cell's own user pin down, all the users do too."""
        assert self.sampled is not None

        def pattern(users: np.ndarray) -> Undetermined:
            return Undetermined(self.data.of_rows(users), rank)

        return pinned_with_sample(pattern, self.sampled, rows, columns)

    @cached_property
    def _by_user(self) -> SparseRows:
        return _with_stranger(self.data)


def _with_stranger(cells: Cells) -> SparseRows:
    return SparseRows.group(cells.rows, cells.columns, cells.values, cells.shape[0] + 1)
