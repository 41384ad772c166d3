"""The one sampler. It is seeded and random, because a stride keeps step with any cycle in rows."""

from typing import Any

import numpy as np

from rankfold._engine.blocks import sum_blocks
from rankfold._engine.tiles import pick

# Statistics are read from about this many cells, or from twice as many rows as there are columns.
SAMPLE_CELLS = 2**22
_FEWEST_ROWS = 2048
_ROWS_A_COLUMN = 10
# A column that would show fewer cells than this in the sample brings its own rows.
_CELLS_A_COLUMN = 500


def sample(count: int, size: int, rng: Any = 0) -> np.ndarray:
    """At most `size` distinct positions among `count`, in order.

    >>> sample(3, 5).tolist(), len(sample(100, 5))
    ([0, 1, 2], 5)
    """
    if count <= size:
        return np.arange(count)
    return np.sort(np.random.default_rng(rng).choice(count, size, replace=False))


def halves(count: int) -> np.ndarray:
    """A 0 or a 1 for each of `count` rows, in equal numbers. Rows may alternate, as sexes do."""
    return np.random.default_rng(0).permutation(count) % 2


def sample_rows(shape: tuple[int, ...], wanted: int | None = None) -> np.ndarray | None:
    """A bounded number of a matrix's rows; None where that would be most of them."""
    m, n = shape
    size = min(max(SAMPLE_CELLS // n, _FEWEST_ROWS, 2 * n), wanted or m)
    return None if m < 1.5 * size else sample(m, size)


def original_rows(X: np.ndarray) -> np.ndarray:
    """The rows that do not repeat an earlier one, in order."""
    whole_rows = np.ascontiguousarray(X).view(f"V{X[0].nbytes}")
    return np.sort(np.unique(whole_rows, return_index=True)[1])


def column_counts(table: Any) -> np.ndarray:
    """The number of observed cells in each column."""
    return sum_blocks(lambda block: (~np.isnan(block)).sum(axis=0), [table])


def learning_rows(
    table: Any, rng: np.random.Generator, size: int = 0, counts: np.ndarray | None = None
) -> np.ndarray:
    """Sorted rows to learn from: about `size`, by default as many as are quickly held."""
    m, n = table.shape
    size = size or max(SAMPLE_CELLS // n, _ROWS_A_COLUMN * n)
    if m <= size + size // 4:
        return np.arange(m)
    learnt, counts = sample(m, size, rng), column_counts(table) if counts is None else counts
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
