"""Matrices whose row chunks live on the workers of a Dask cluster, and the jobs that run there.

Every job is pure: a task copies a chunk before a step writes to it, and the handle here then points
to the new chunk. So whatever a lost worker held can be computed again, from the last checkpoint.

A transpose is a view. Its chunks are cut from the matrix's columns when a step first needs them.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import pairwise
from operator import getitem, itemgetter
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask import delayed
from distributed import Client, Future, wait

from rankfold._core.elsewhere import Elsewhere, each_block
from rankfold._core.errors import warn
from rankfold._core.settings import check_memory
from rankfold._engine.blocks import add_summands, copy_blocks, map_blocks, spans, sum_blocks
from rankfold._engine.threads import own_threads

# A lost chunk costs at most this many steps to compute again.
_LINEAGE = 32

Job = Callable[..., Any]
# Summands are added on the workers in groups of this many.
_FAN_IN = 16
# True while jobs are being pickled.
sending = ContextVar("sending", default=False)

# In bytes: under the size that glibc maps, and more than the temporaries of a block.
_PIECE, _ROOM = 120_000, 2**24

_SETTING = "rankfold.checkpoint-directory"


@dataclass(frozen=True)
class _Chunks:
    """Item `slot` of each future's tuple, `depth` steps on from the `roots` or from the input."""

    futures: list[Future]
    slot: int
    depth: int = 0
    roots: frozenset[object] = frozenset()

    def cut(self, client: Client) -> _Chunks:
        """The same chunks, depending on a new checkpoint alone; failing that, as they were."""
        if (checkpoint := try_checkpoint(client, self.futures)) is None:
            return replace(self, depth=0)
        return _Chunks(checkpoint.futures, self.slot, 0, frozenset([checkpoint]))


@dataclass
class _Store:
    """What a matrix and its transpose share: the chunks of each, and any array that they are of."""

    chunks: dict[bool, _Chunks] = field(default_factory=dict)
    source: da.Array | None = None


@dataclass(eq=False, repr=False)
class OnCluster(Elsewhere):
    """`splits` gives the heights of the chunks, for each length that has more than one."""

    client: Client
    splits: dict[int, tuple[int, ...]]
    shape: tuple[int, ...]
    dtype: np.dtype
    _store: _Store = field(default_factory=_Store)
    _turned: bool = False
    immutable = True

    @classmethod
    def admit(cls, X: da.Array, client: Client) -> OnCluster:
        """X holds floats. The chunks keep the user's graph, and so can be recovered."""
        short, long = sorted(X.shape)
        along = X.chunks[len(X) < X.shape[1]]
        # A chunk with fewer rows than columns is smaller than the Gram matrix that it sends back.
        sizes = tuple(filter(None, along)) if max(along) >= short else _even(long, long // short)
        splits = {short: _even(short, min(len(sizes), short)), long: sizes}
        return cls(client, splits, X.shape, X.dtype, _Store(source=X))

    @classmethod
    def holding(cls, client: Client, X: da.Array, parts: list[Any]) -> OnCluster:
        """X, with the chunks that some delayed `parts` make of its rows, each in a tuple."""
        chunks = _Chunks(client.compute(parts), 0, roots=_roots(X))
        splits = {len(X): tuple(filter(None, X.chunks[0]))}
        return cls(client, splits, X.shape, X.dtype, _Store({False: chunks}))

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.splits.get(len(self), (len(self),))

    @property
    def T(self) -> OnCluster:
        return replace(self, shape=self.shape[::-1], _turned=not self._turned)

    @property
    def _chunks(self) -> _Chunks | None:
        """None if nothing has been written."""
        store, turned = self._store, self._turned
        if turned not in store.chunks:
            if store.source is not None:
                X = store.source.T if turned else store.source
                store.chunks[turned] = _Chunks(self._load(X), 0, roots=_roots(X))
            elif other := store.chunks.get(not turned):
                store.chunks[turned] = replace(other, futures=self._load(self.export()), slot=0)
        return store.chunks.get(turned)

    @property
    def _only_turned(self) -> bool:
        return list(self._store.chunks) == [not self._turned]

    def _load(self, X: da.Array) -> list[Future]:
        # Only a rechunk made of plain tasks can be computed again in part.
        parts = X.rechunk((self.sizes, -1), method="tasks").to_delayed()[:, 0]
        return self.client.compute([delayed(_held)(part) for part in parts])

    def beside(self, values: np.ndarray) -> Any:
        """What was computed here from all of a wide matrix goes back as a Dask array."""
        whole = values.shape == self.shape and len(self) < self.shape[1]
        here = isinstance(values, np.ndarray)
        return da.from_array(values, name=False) if whole and here else values

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> OnCluster:
        return OnCluster(self.client, self.splits, shape, np.dtype(dtype))

    def sum_blocks(
        self,
        step: Callable[..., Any],
        matrices: Sequence[Any],
        operands: tuple[Any, ...] = (),
        writes: Sequence[Any] = (),
        min_rows: int = 128,
    ) -> Any:
        # A matrix may be passed twice, and must then be copied once.
        distinct = list({_key(matrix): matrix for matrix in matrices}.values())
        place = {_key(matrix): index for index, matrix in enumerate(distinct)}
        written = sorted({place[_key(matrix)] for matrix in writes if matrix is not None})
        job = _Job(step, operands, [place[_key(matrix)] for matrix in matrices], written, min_rows)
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
                    matrix._store.chunks[matrix._turned] = read.cut(self.client)
        for slot, index in enumerate(written):
            store, turned = distinct[index]._store, distinct[index]._turned
            store.chunks, store.source = {turned: replace(chunks, slot=slot)}, None
        return total

    def fetch(self, rows: np.ndarray | None = None) -> np.ndarray:
        count = len(self) if rows is None else len(rows)
        check_memory(3 * self.itemsize * count * self.size / len(self), "Fetching", "Fetch less.")
        if self._only_turned:
            columns = slice(None) if rows is None else rows
            return np.concatenate(each_block(self.T, lambda block: block[:, columns])).T
        rows, back = np.unique(np.arange(count) if rows is None else rows, return_inverse=True)
        assert self._chunks
        shares = share_out(rows, np.cumsum((0, *self.sizes)))
        homes = [index for index, share in enumerate(shares) if share.size] or [0]
        jobs = (partial(_take, self._chunks.slot, shares[home]) for home in homes)
        found = start_each(self.client, jobs, [self._chunks.futures[home] for home in homes])
        return np.concatenate(self.client.gather(found))[back]

    def export(self) -> da.Array:
        if self._only_turned:
            return self.T.export().T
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

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle outlives the cluster, so it holds the cells."""
        if sending.get():
            raise TypeError("A step has captured a matrix on the cluster. Pass it as a block.")
        return np.asarray, (self.fetch(),)

    def __getitem__(self, index: tuple[slice, slice]) -> OnCluster:
        """Some of the columns. All of them are the matrix itself, as NumPy's view would be."""
        if (columns := range(self.shape[1])[index[1]]) == range(self.shape[1]):
            return self
        shape = len(self), len(columns)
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
        parts = np.split(matrix, np.cumsum(self.sizes)[:-1])
        if matrix.ndim == 2 and matrix.strides[1] == 0:
            return [partial(np.broadcast_to, part[:, :1], part.shape) for part in parts]
        return [partial(np.asarray, part) for part in parts]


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
        with _room_in_heap():
            summand = sum_blocks(self.step, matrices, *self.operands, min_rows=self.min_rows)
        return *(chunks[index] for index in self.written), summand


@contextmanager
def _room_in_heap() -> Iterator[None]:
    """Within this, the temporaries of a block use the same pages again and again.

    Dask sets MALLOC_TRIM_THRESHOLD_ for its workers. glibc then maps fresh pages for each array
    over 128 kB, and faulting them in takes longer than a step's arithmetic. But it first looks for
    a free stretch in the heap, and trims only the heap's top. So small pieces are taken, and all
    but the last are freed. No setting changes, and the pages go back to the system at the end.
    """
    pieces = [np.empty(_PIECE, np.uint8) for _ in range(_ROOM // _PIECE)]
    del pieces[:-1]
    yield


def _key(matrix: Any) -> Any:
    return (id(matrix._store), matrix._turned) if isinstance(matrix, OnCluster) else id(matrix)


def _even(length: int, count: int) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in spans(length, count))


def _roots(X: da.Array) -> frozenset[object]:
    """X may stem from an earlier result, whose checkpoints last only as long as X does."""
    return frozenset([partial(len, X)])


def _held(chunk: np.ndarray) -> tuple[np.ndarray]:
    return (np.ascontiguousarray(chunk),)


def _take(slot: int, rows: np.ndarray, held: tuple[np.ndarray, ...]) -> np.ndarray:
    return held[slot][rows]


def start_each(client: Client, jobs: Job | Iterable[Job], *parts: list[Future]) -> list[Future]:
    """Start job i, or the one job, on part i of each list."""
    each = [jobs] * len(parts[0]) if callable(jobs) else list(jobs)
    # Operands travel inside the tasks on purpose: scattered data could not be recovered.
    token = sending.set(True)
    try:
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return client.map(_run, each, *parts, pure=False)
    finally:
        sending.reset(token)


def add_futures(client: Client, summands: list[Future]) -> Any:
    """Add summands in order, mostly on the workers, and fetch the total."""
    while len(summands) > _FAN_IN:
        groups = [summands[i : i + _FAN_IN] for i in range(0, len(summands), _FAN_IN)]
        summands = [client.submit(_total, group, pure=False) for group in groups]
    return _total(client.gather(summands))


def share_out(positions: np.ndarray, firsts: np.ndarray) -> list[np.ndarray]:
    """Sorted positions in the whole, as positions in the parts that lie between `firsts`."""
    shares = np.split(positions, positions.searchsorted(firsts[1:-1]))
    return [share - first for share, first in zip(shares, firsts, strict=False)]


def _run(job: Job, *parts: Any) -> Any:
    with own_threads():
        return job(*parts)


def _total(summands: list[Any]) -> Any:
    # Adding works in place, and a task must leave its inputs as they are.
    return reduce(add_summands, summands[1:], deepcopy(summands[0]))


class Checkpoint:
    """A folder of chunks, which is removed when nothing depends on it any longer.

    `futures` hold the same chunks as `tasks` (all but the last item of each) and depend on nothing.
    """

    def __init__(self, client: Client, tasks: list[Future]) -> None:
        # A temporary folder is on a local disk, which is enough where the workers are local too.
        parent = dask.config.get(_SETTING, None) or dask.config.get("temporary-directory", None)
        folder = Path(tempfile.mkdtemp(prefix="rankfold-", dir=parent))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        allowed = client.run(os.access, folder, os.W_OK)
        if not all(allowed.values()):
            raise OSError(f"some workers cannot write to {folder.parent}")
        paths = [str(folder / f"{index}.npz") for index in range(len(tasks))]
        client.gather(start_each(client, (partial(_write, path) for path in paths), tasks))
        # A worker that joins later may not see the folder.
        nearby: dict[str, Any] = {"workers": list(allowed), "allow_other_workers": True}
        self.futures = client.map(_read, paths, pure=False, **nearby)
        wait(self.futures)


def try_checkpoint(client: Client, tasks: list[Future]) -> Checkpoint | None:
    """None where there is nowhere to write one. The answer does not depend on it."""
    try:
        return Checkpoint(client, tasks)
    except OSError as error:
        warn(
            f"A checkpoint was skipped: {error.strerror or error}. The answer is the same, but the "
            "task graph grows, and what a lost worker held is computed again from the start. To "
            f"avoid that, set Dask's {_SETTING} to a folder that all machines share."
        )
        return None


def _write(path: str, task: tuple[Any, ...]) -> None:
    np.savez(path, *task[:-1])


def _read(path: str) -> tuple[np.ndarray, ...]:
    with np.load(path) as arrays:
        return tuple(arrays[name] for name in arrays.files)
