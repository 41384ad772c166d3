"""Block steps for a matrix of either shape, wherever it is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import allocate, sum_blocks


def sum_tiles(
    step: Callable[..., Any],
    cells: Sequence[Any],
    rows: Sequence[Any] = (),
    columns: Sequence[Any] = (),
) -> Any:
    """Add up `step(*cells, *rows, *columns)` over tiles that cut the long side.

    `cells` are m × n, `rows` m × k and `columns` k × n, and the step sees them that way round.
    """
    return _over_tiles(step, cells, rows, columns, ())


def map_tiles(
    step: Callable[..., Any],
    cells: Sequence[Any],
    rows: Sequence[Any] = (),
    columns: Sequence[Any] = (),
    dtype: Any = None,
) -> Any:
    """As `sum_tiles`, but lay the tiles out in a new matrix, in the place of the first."""

    def store(out: Any, *tiles: Any) -> None:
        out[...] = step(*tiles)

    like = cells[0]
    dtype, wide = dtype or like.dtype, len(like) < like.shape[1]
    out = allocate(like.T, dtype=dtype).T if wide else allocate(like, dtype=dtype)
    _over_tiles(store, [out, *cells], rows, columns, [out])
    return out


def pick(
    step: Callable[..., Any], matrices: Sequence[Any], *operands: Any, min_rows: int = 128
) -> list[np.ndarray]:
    """Join the `(rows, *values)` that a step picks in each block, counting rows from the top."""

    def from_the_top(rows: range, *blocks: Any) -> list[tuple[np.ndarray, ...]]:
        found, *values = step(*blocks)
        return [(found + rows.start, *values)]

    rows = range(len(matrices[0]))
    parts = sum_blocks(from_the_top, [rows, *matrices], *operands, min_rows=min_rows)
    return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]


def count_nonzero(matrix: Any) -> int:
    return int(sum_tiles(lambda tile: (tile != 0).sum(), [matrix]))


def _over_tiles(
    step: Callable[..., Any],
    cells: Sequence[Any],
    rows: Sequence[Any],
    columns: Sequence[Any],
    writes: Sequence[Any],
) -> Any:
    if len(cells[0]) >= cells[0].shape[1]:
        return sum_blocks(step, [*cells, *rows], *columns, writes=writes)

    count, shared = len(cells), [fetch(matrix) for matrix in rows]

    def turned(*blocks: Any) -> Any:
        tiles = [block.T for block in blocks]
        return step(*tiles[:count], *shared, *tiles[count:])

    matrices = [matrix.T for matrix in (*cells, *columns)]
    return sum_blocks(turned, matrices, writes=[matrix.T for matrix in writes])
