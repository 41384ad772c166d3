"""The rows that a model is learnt from, when a table is too long to fetch."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rankfold._engine.blocks import sum_blocks

SAMPLE_CELLS = 2**22
_ROWS_A_COLUMN = 10
# A column that would show fewer cells than this in the sample brings its own rows.
_CELLS_A_COLUMN = 500


def column_counts(table: Any) -> np.ndarray:
    """The number of observed cells in each column."""
    return sum_blocks(lambda block: (~np.isnan(block)).sum(axis=0), [table])


def rows_where(table: Any, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The positions of the rows that `test` marks in each block."""
    blocks = sum_blocks(lambda block: [(len(block), np.flatnonzero(test(block)))], [table])
    firsts = np.cumsum([0, *(length for length, _ in blocks)])
    return np.concatenate([rows + first for (_, rows), first in zip(blocks, firsts, strict=False)])


def draw_rows(
    table: Any, counts: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sorted rows to learn from, and others to check on. A short table is learnt from whole."""
    m, n = table.shape
    size = max(SAMPLE_CELLS // n, _ROWS_A_COLUMN * n)
    if m <= size + size // 4:
        return np.arange(m), np.arange(0)
    learnt, checked = np.split(rng.choice(m, size + size // 4, replace=False), [size])
    shares = _CELLS_A_COLUMN / np.maximum(counts, 1)
    shares[(shares <= size / m) | (counts == 0)] = 0
    if shares.any():
        more = rng.permutation(rows_where(table, partial(_shows_rare, shares)))[:size]
        learnt = np.append(learnt, more)
    return np.unique(learnt), np.setdiff1d(checked, learnt)


def _shows_rare(shares: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Mark about the given share of the rows that show each column."""
    # A block does not know its place, so its bytes seed its draws.
    draws = np.random.default_rng(zlib.crc32(block.tobytes())).random((len(block), 1))
    return (~np.isnan(block) & (draws < shares)).any(axis=1)
