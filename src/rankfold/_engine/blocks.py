"""Map a step over the row blocks of aligned matrices, and add up what it returns.

A step takes one block of each matrix, then the shared operands. It sees nothing else, so the
same step serves wherever the blocks live. Blocks depend on the shape alone and summands are
added in block order, so the answer does not depend on the number of threads.
"""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rankfold._core.elsewhere import Elsewhere
from rankfold._core.errors import InputError
from rankfold._engine.threads import own_threads, run

# A few blocks of this many cells stay in a core's cache between the operations of a step.
_BLOCK_CELLS = 2**17


def row_blocks(shape: tuple[int, ...], min_rows: int = 128, effort: int = 1) -> list[slice]:
    """Cut the rows into blocks of nearly equal size, in a number that threads share evenly."""
    rows = shape[0]
    width = effort * (shape[1] if len(shape) > 1 else 1)
    count = max(1, round(rows / max(min_rows, _BLOCK_CELLS // max(width, 1))))
    # Two smaller blocks are still worth two threads.
    if count > 1 or (rows * width > 0.7 * _BLOCK_CELLS and rows >= 1.5 * min_rows):
        count += count % 2
    return spans(rows, count)


def sum_blocks(
    step: Callable[..., Any],
    matrices: Sequence[Any],
    *operands: Any,
    writes: Sequence[Any] = (),
    min_rows: int = 128,
    effort: int = 1,
) -> Any:
    """Add up `step(*blocks, *operands)`: a number, a new array or list, None, or a tuple of them.

    A step may write to its blocks of a matrix that the solver owns; if they can be on a cluster,
    `writes` must list that matrix. A matrix that is None is passed on as None, and one that is
    `range(m)` tells the step its rows. Raise `min_rows` where the summand or an operand is as
    large as a block, and `effort` where a cell costs so much that smaller blocks are worth a
    thread.
    """
    # Small problems come here at every step, and cutting them up would cost as much as the step.
    few = _BLOCK_CELLS // (2 * effort)
    if all(m is None or (type(m) is np.ndarray and m.size < few) for m in matrices):
        with own_threads():
            return step(*matrices, *operands)
    for matrix in matrices:
        if isinstance(matrix, Elsewhere):
            return matrix.sum_blocks(step, matrices, operands, writes, min_rows)
    widest = max((m.shape for m in matrices if hasattr(m, "shape")), key=math.prod)
    blocks = row_blocks(widest, min_rows, effort)
    matrices = [np.asarray(m) if isinstance(m, np.memmap) else m for m in matrices]
    if len(blocks) <= 1:
        with own_threads():
            return step(*matrices, *operands)
    total = _OrderedSum()
    run(lambda i: total.add(i, step(*_cut(matrices, blocks[i]), *operands)), len(blocks))
    return total.value


def map_blocks(
    step: Callable[..., Any], matrices: Sequence[Any], *operands: Any, out: Any, min_rows: int = 128
) -> Any:
    """Stack `step(*blocks, *operands)`, one row of `out` for each row of the matrices."""

    def store(*blocks: Any) -> None:
        blocks[-1][...] = step(*blocks[:-1], *operands)

    sum_blocks(store, [*matrices, out], writes=[out], min_rows=min_rows)
    return out


def allocate(like: Any, width: int | None = None, dtype: Any = np.float64) -> Any:
    """An unwritten matrix with the rows of another, and in its place. By default it is as wide."""
    shape = like.shape if width is None else (len(like), width)
    if isinstance(like, Elsewhere):
        return like.allocate(shape, np.dtype(dtype))
    return on_disk(shape, dtype) if is_mapped(like) else np.empty(shape, dtype)


def copy_blocks(matrix: Any, dtype: Any) -> Any:
    """A copy in the same place, with contiguous rows."""
    return map_blocks(lambda block: block, [matrix], out=allocate(matrix, dtype=dtype))


def is_mapped(matrix: Any) -> bool:
    # A copy of a memory map keeps its type, but has no mode.
    if not isinstance(matrix, np.memmap) or matrix.mode is None:
        return False
    # joblib hands its workers any array over a megabyte as a map, though it fits in memory.
    return "joblib_memmapping_folder" not in str(matrix.filename)


def on_disk(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A memory map of a temporary file, which goes when the array does."""
    with tempfile.TemporaryFile(prefix="rankfold-") as file:
        size = max(math.prod(shape) * np.dtype(dtype).itemsize, 1)
        folder = tempfile.gettempdir()
        if size > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"A scratch file needs {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free in "
                f"{folder}. Make room, or name another folder with TMPDIR (for a command, --out)."
            )
        # Without its space reserved, a full disk would kill the process in mid-write.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)
        mapped = np.memmap(file, dtype, "r+", shape=shape)
    # joblib sends a map by its file's name, and this file has none. Behind a buffer, it is copied.
    view = np.asarray(mapped.data).view(np.memmap)
    vars(view).update(vars(mapped))
    return view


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
                self.value = add_summands(self.value, self._early.pop(self._next))
                self._next += 1


def add_summands(total: Any, summand: Any) -> Any:
    if total is None:
        return summand
    if isinstance(total, tuple):
        return tuple(map(add_summands, total, summand))
    total += summand
    return total


def spans(work: int | np.ndarray, count: int) -> list[slice]:
    """Cut items into at most `count` runs of nearly equal work, none of them empty.

    `work` is the number of like items, or the rising total of the work before each item and after
    the last, as a CSR matrix's `indptr` is once each row has some.

    >>> spans(5, 2)
    [slice(0, 2, None), slice(2, 5, None)]
    >>> spans(np.array([0, 6, 8, 10, 12]), 2)
    [slice(0, 1, None), slice(1, 4, None)]
    """
    if isinstance(work, np.ndarray):
        cuts = work.searchsorted(np.linspace(work[0], work[-1], count + 1)).tolist()
    else:
        cuts = [work * index // count for index in range(count + 1)]
    return [slice(first, stop) for first, stop in pairwise(cuts) if stop > first]
