"""Matrices whose row chunks live on the workers of a Dask cluster.

A task copies a chunk before a step writes to it, and the handle here then points to the new chunk.
So whatever a lost worker held can be computed again, from the last checkpoint.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from operator import getitem, itemgetter
from typing import Any

import dask.array as da
import numpy as np
from dask import delayed
from distributed import Client, Future

from rankfold._core.elsewhere import Elsewhere
from rankfold._core.matrix import float_type
from rankfold._core.settings import check_memory
from rankfold._engine.blocks import copy_blocks, map_blocks, sum_blocks
from rankfold._engine.checkpoint import Checkpoint
from rankfold._engine.tasks import add_futures, share_out, start_each

# A lost chunk costs at most this many steps to compute again.
_LINEAGE = 32


@dataclass(frozen=True)
class _Chunks:
    """Item `slot` of each future's tuple, `depth` steps on from the `roots` or from the input."""

    futures: list[Future]
    slot: int
    depth: int = 0
    roots: frozenset[object] = frozenset()

    def cut(self, client: Client) -> _Chunks:
        """The same chunks, depending on a new checkpoint and on nothing else."""
        checkpoint = Checkpoint(client)
        return _Chunks(checkpoint.replace(self.futures), self.slot, 0, frozenset([checkpoint]))


class OnCluster(Elsewhere):
    immutable = True

    def __init__(
        self, client: Client, sizes: tuple[int, ...], shape: tuple[int, ...], dtype: Any
    ) -> None:
        self.client, self.sizes = client, sizes
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._chunks: _Chunks | None = None

    @classmethod
    def admit(cls, X: da.Array, client: Client) -> OnCluster:
        """Load the chunks on the workers. They keep the user's graph, and so can be recovered."""
        Checkpoint(client).check_shared()
        # A chunk with fewer rows than columns is smaller than the Gram matrix that it sends back.
        rows = X.chunks[0] if max(X.chunks[0]) >= X.shape[1] else X.shape[1]
        X, dtype = X.rechunk((rows, -1)), float_type(X.dtype)
        parts = [part for part, size in zip(X.to_delayed()[:, 0], X.chunks[0], strict=True) if size]
        matrix = cls(client, tuple(filter(None, X.chunks[0])), X.shape, dtype)
        futures = client.compute([delayed(_load)(part, dtype) for part in parts])
        # X may stem from an earlier result, whose checkpoints last only as long as X does.
        matrix._chunks = _Chunks(futures, 0, roots=frozenset([partial(len, X)]))
        return matrix

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> OnCluster:
        return OnCluster(self.client, self.sizes, shape, dtype)

    def sum_blocks(
        self,
        step: Callable[..., Any],
        matrices: Sequence[Any],
        operands: tuple[Any, ...] = (),
        writes: Sequence[Any] = (),
        min_rows: int = 128,
    ) -> Any:
        # A matrix may be passed twice, and must then be copied once.
        distinct = list({id(matrix): matrix for matrix in matrices}.values())
        place = {id(matrix): index for index, matrix in enumerate(distinct)}
        written = sorted({place[id(matrix)] for matrix in writes if matrix is not None})
        job = _Job(step, operands, [place[id(matrix)] for matrix in matrices], written, min_rows)
        held = [m._chunks for m in distinct if isinstance(m, OnCluster) and m._chunks]
        readers = zip(*(self._readers(matrix) for matrix in distinct), strict=True)
        jobs = (partial(job.run, list(chunk)) for chunk in readers)
        tasks = start_each(self.client, jobs, *(chunks.futures for chunks in held))
        total = add_futures(self.client, start_each(self.client, itemgetter(-1), tasks))
        depth = 1 + max((chunks.depth for chunks in held), default=0)
        roots = frozenset().union(*(chunks.roots for chunks in held))
        chunks = _Chunks(tasks, 0, depth, roots)
        if written and depth >= _LINEAGE:
            chunks = chunks.cut(self.client)
            # A deep matrix that is only read would bring every later step to the limit again.
            for index, matrix in enumerate(distinct):
                read = isinstance(matrix, OnCluster) and index not in written and matrix._chunks
                if read and read.depth > _LINEAGE // 2:
                    matrix._chunks = read.cut(self.client)
        for slot, index in enumerate(written):
            distinct[index]._chunks = replace(chunks, slot=slot)
        return total

    def fetch(self, rows: np.ndarray | None = None) -> np.ndarray:
        count = len(self) if rows is None else len(rows)
        check_memory(3 * self.itemsize * count * self.size / len(self), "Fetching", "Fetch less.")
        rows, back = np.unique(np.arange(count) if rows is None else rows, return_inverse=True)
        assert self._chunks
        shares = share_out(rows, np.cumsum((0, *self.sizes)))
        homes = [index for index, share in enumerate(shares) if share.size] or [0]
        jobs = (partial(_take, self._chunks.slot, shares[home]) for home in homes)
        found = start_each(self.client, jobs, [self._chunks.futures[home] for home in homes])
        return np.concatenate(self.client.gather(found))[back]

    def export(self) -> da.Array:
        assert self._chunks
        futures = start_each(self.client, itemgetter(self._chunks.slot), self._chunks.futures)
        # The checkpoint must outlive every array that the user derives from this one.
        for future in futures:
            weakref.finalize(future, len, self._chunks.roots)
        return da.concatenate(
            [
                da.from_delayed(future, (size, *self.shape[1:]), self.dtype)
                for future, size in zip(futures, self.sizes, strict=True)
            ]
        )

    def __getitem__(self, index: tuple[slice, slice]) -> OnCluster:
        """Some of the columns."""
        shape = (len(self), len(range(self.shape[1])[index[1]]))
        return map_blocks(getitem, [self], index, out=self.allocate(shape, self.dtype))

    def astype(self, dtype: Any, copy: bool = True) -> OnCluster:
        if self.dtype == dtype and not copy:
            return self
        return copy_blocks(self, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """Arithmetic that takes each row alone: this matrix with scalars, rows or its like."""
        if method != "__call__" or inputs[0] is not self:
            return NotImplemented
        matrices = [value for value in inputs if isinstance(value, OnCluster)]
        operands = inputs[len(matrices) :]
        trial = ufunc(*(np.empty((0, *m.shape[1:]), m.dtype) for m in matrices), *operands)
        (out,) = options.get("out") or [self.allocate((len(self), *trial.shape[1:]), trial.dtype)]
        return map_blocks(ufunc, matrices, *operands, out=out)

    def _readers(self, matrix: Any) -> list[Any]:
        """For each chunk: the slot that holds it, or a call that makes it on the worker."""
        if matrix is None:
            return [None] * len(self.sizes)
        if isinstance(matrix, range):
            return [partial(range, *ends) for ends in pairwise(np.cumsum((0, *self.sizes)))]
        if isinstance(matrix, OnCluster) and matrix._chunks:
            return [matrix._chunks.slot] * len(self.sizes)
        shapes = [(size, *matrix.shape[1:]) for size in self.sizes]
        if isinstance(matrix, OnCluster):
            return [partial(np.empty, shape, matrix.dtype) for shape in shapes]
        if matrix.strides[0] == 0:
            return [partial(np.broadcast_to, matrix[0], shape) for shape in shapes]
        return [partial(np.asarray, p) for p in np.split(matrix, np.cumsum(self.sizes)[:-1])]


@dataclass(frozen=True)
class _Job:
    """One step, as a pure function of one chunk of each matrix."""

    step: Callable[..., Any]
    operands: tuple[Any, ...]
    order: list[int]
    written: list[int]
    min_rows: int

    def run(self, readers: list[Any], *held: tuple[np.ndarray, ...]) -> tuple[Any, ...]:
        """Return the chunks that were written, and last the summand."""
        chunks: list[Any] = []
        stored = iter(held)
        for index, reader in enumerate(readers):
            if isinstance(reader, int):
                chunk = next(stored)[reader]
                chunks.append(chunk.copy() if index in self.written else chunk)
            else:
                chunks.append(reader and reader())
        matrices = [chunks[index] for index in self.order]
        summand = sum_blocks(self.step, matrices, *self.operands, min_rows=self.min_rows)
        return *(chunks[index] for index in self.written), summand


def _load(chunk: Any, dtype: Any) -> tuple[np.ndarray]:
    return (np.ascontiguousarray(np.ma.filled(chunk.astype(dtype, copy=False), np.nan)),)


def _take(slot: int, rows: np.ndarray, held: tuple[np.ndarray, ...]) -> np.ndarray:
    return held[slot][rows]
