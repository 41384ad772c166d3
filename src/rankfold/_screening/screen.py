"""Everything that judges a row. It holds parameters only, so it can be saved without the data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfold._core.elsewhere import Elsewhere
from rankfold._engine.blocks import allocate, sum_blocks
from rankfold._screening.events import Events, RowRule
from rankfold._screening.row_model import RowModel
from rankfold._screening.threshold import Threshold

# Under this many cells, handing rows to the threads costs more than splitting them.
_SMALL_BATCH = 2**13


@dataclass(frozen=True, eq=False)
class Screen:
    """Rows less `center` follow `model`. No cell of the `broken` columns is flagged."""

    center: np.ndarray
    model: RowModel
    rule: RowRule
    threshold: Threshold
    broken: Events

    def split(self, rows: Any) -> tuple[Any, Any]:
        """The signal of new rows, and their outliers' distances from it."""
        parts = allocate(rows, dtype=rows.dtype), allocate(rows, dtype=rows.dtype)
        if rows.size < _SMALL_BATCH and not isinstance(rows, Elsewhere):
            self._split_block(rows, *parts)
        else:
            sum_blocks(self._split_block, [rows, *parts], writes=parts, min_rows=1)
        return parts

    def _split_block(self, rows: np.ndarray, low_rank: np.ndarray, sparse: np.ndarray) -> None:
        fit = self.model.condition(rows - self.center)
        low_rank[...] = self.center + fit.weights @ self.model.Vt * self.model.noise.columns
        outliers = np.abs(fit.scores) >= self.threshold.score
        outliers[self.rule.breaks(fit.weights, fit.measured)] = False
        outliers[:, self.broken.positions] = False
        sparse[...] = np.where(outliers, rows - low_rank, 0)
