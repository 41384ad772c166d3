"""The rows that a model is learnt from, when a table is long."""

from __future__ import annotations

from typing import Any

import numpy as np

from rankfold._engine.blocks import sum_blocks
from rankfold._engine.tiles import pick
from rankfold._stats import sampling

_ROWS_A_COLUMN = 10
# A column that would show fewer cells than this in the sample brings its own rows.
_CELLS_A_COLUMN = 500


def column_counts(table: Any) -> np.ndarray:
    """The number of observed cells in each column."""
    return sum_blocks(lambda block: (~np.isnan(block)).sum(axis=0), [table])


def draw_rows(
    table: Any, counts: np.ndarray, rng: np.random.Generator, size: int | None = None
) -> np.ndarray:
    """Sorted rows to learn from: about `size`, by default as many as are quickly held."""
    m, n = table.shape
    size = size or max(sampling.SAMPLE_CELLS // n, _ROWS_A_COLUMN * n)
    if m <= size + size // 4:
        return np.arange(m)
    learnt = sampling.sample(m, size, rng)
    shares = _CELLS_A_COLUMN / np.maximum(counts, 1)
    shares[(shares <= size / m) | (counts == 0)] = 0
    if shares.any():
        more = rng.permutation(pick(_showing_rare, [table, range(m)], shares)[0])[:size]
        learnt = np.append(learnt, more)
    return np.unique(learnt)


def _showing_rare(block: np.ndarray, rows: range, shares: np.ndarray) -> tuple[np.ndarray, ...]:
    """Pick about the given share of the rows that show each column."""
    draws = np.random.default_rng(rows.start).random((len(block), 1))
    return (~np.isnan(block) & (draws < shares)).any(axis=1).nonzero()
