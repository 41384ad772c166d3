"""Map a step over the row blocks of aligned matrices, and add up what it returns.

A step takes one block of each matrix, then the shared operands. It sees nothing else, so the
same step serves wherever the blocks live. Blocks depend on the shape alone and summands are
added in block order, so the answer does not depend on the number of threads.
"""

import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rankfold._engine.threads import run

# A few blocks of this many cells stay in a core's cache between the operations of a step.
_BLOCK_CELLS = 2**16


def row_blocks(shape: tuple[int, ...], min_rows: int = 128) -> list[slice]:
    """Cut the rows into blocks of nearly equal size, in a number that threads share evenly."""
    rows = shape[0]
    width = shape[1] if len(shape) > 1 else 1
    count = max(1, round(rows / max(min_rows, _BLOCK_CELLS // max(width, 1))))
    count += count % 2 if count > 1 else 0
    return [slice(*ends) for ends in pairwise(rows * index // count for index in range(count + 1))]


def sum_blocks(
    step: Callable[..., Any], matrices: Sequence[Any], *operands: Any, min_rows: int = 128
) -> Any:
    """Add up `step(*blocks, *operands)`: a number, a fresh array, None, or a tuple of those.

    A step may write to its blocks of a matrix that the solver owns. A matrix that is None is
    passed on as None. Raise `min_rows` where the summand or an operand is as large as a block.
    """
    blocks = row_blocks(matrices[0].shape, min_rows)
    total = _OrderedSum()
    run(lambda i: total.add(i, step(*_cut(matrices, blocks[i]), *operands)), len(blocks))
    return total.value


def map_blocks(
    step: Callable[..., np.ndarray],
    matrices: Sequence[Any],
    *operands: Any,
    out: np.ndarray,
    min_rows: int = 128,
) -> np.ndarray:
    """Stack `step(*blocks, *operands)`, one row of `out` for each row of the matrices."""

    def store(*blocks: Any) -> None:
        blocks[-1][...] = step(*blocks[:-1], *operands)

    sum_blocks(store, [*matrices, out], min_rows=min_rows)
    return out


def _cut(matrices: Sequence[Any], rows: slice) -> list[Any]:
    return [None if matrix is None else matrix[rows] for matrix in matrices]


class _OrderedSum:
    """Adds summands in index order, holding only those that arrive early."""

    def __init__(self) -> None:
        self.value: Any = None
        self._early: dict[int, Any] = {}
        self._next = 0
        self._lock = threading.Lock()

    def add(self, index: int, summand: Any) -> None:
        with self._lock:
            self._early[index] = summand
            while self._next in self._early:
                self.value = _add(self.value, self._early.pop(self._next))
                self._next += 1


def _add(total: Any, summand: Any) -> Any:
    if total is None:
        return summand
    if isinstance(total, tuple):
        return tuple(map(_add, total, summand))
    total += summand
    return total
