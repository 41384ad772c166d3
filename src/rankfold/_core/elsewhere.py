"""A matrix that NumPy does not hold: one on a GPU, or spread over a cluster."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from rankfold._core.foreign import check_unasked


class Elsewhere(NDArrayOperatorsMixin, ABC):
    """It has NumPy's shape and dtype, and is worked on where it is, by steps on its row blocks."""

    shape: tuple[int, ...]
    dtype: np.dtype
    # Whether the user's own array is safe from their later edits.
    immutable = False

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise TypeError("This matrix is not in this process's memory, and must be fetched by name.")

    @abstractmethod
    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> Elsewhere:
        """An unwritten matrix with the same rows, in the same place."""

    @abstractmethod
    def sum_blocks(
        self,
        step: Callable[..., Any],
        matrices: Sequence[Any],
        operands: tuple[Any, ...] = (),
        writes: Sequence[Any] = (),
        min_rows: int = 128,
    ) -> Any:
        """The engine's `sum_blocks`, for matrices in this place."""

    @abstractmethod
    def fetch(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Copy some rows, or all, into this process's memory."""

    @abstractmethod
    def export(self) -> Any:
        """This matrix as the kind of array that the user gave us."""

    def on_host(self) -> Any:
        """This matrix where a compiled kernel can read its blocks."""
        return self

    def beside(self, values: np.ndarray) -> Any:
        """A small result, as a user who gave us this matrix would want it."""
        return values

    def keep(self) -> Any:
        """This summand, marked to be left where it is if it is large."""
        return self


def keep(summand: Any) -> Any:
    """Let a large summand stay on its device, for a caller that can work on it there."""
    return summand.keep() if isinstance(summand, Elsewhere) else summand


def each_block(values: Any, read: Callable[[Any], Any]) -> list[Any]:
    """What `read` makes of each row block, in order. An array in memory is one block."""
    if isinstance(values, Elsewhere):
        return values.sum_blocks(lambda block: [read(block)], [values])
    return [read(values)]


def fetch(values: Any, rows: np.ndarray | None = None) -> np.ndarray:
    """Some rows of any matrix, or all of them, in this process's memory."""
    if isinstance(values, Elsewhere):
        return values.fetch(rows)
    return values if rows is None else values[rows]


def fetch_whole(values: Any, job: str) -> np.ndarray:
    """All of a matrix, for a `job` that the user may not know to need it in memory."""
    if isinstance(values, Elsewhere) and values.immutable:
        check_unasked(values.size * values.itemsize, job)
    return fetch(values)


def on_host(values: Any) -> Any:
    """Any matrix where a compiled kernel can read its blocks: a device's is copied off it."""
    return values.on_host() if isinstance(values, Elsewhere) else values


def beside(matrix: Any, values: np.ndarray) -> Any:
    """A small result that goes with a matrix: on its device, if it is on one."""
    return matrix.beside(values) if isinstance(matrix, Elsewhere) else values


def export(values: Any) -> Any:
    """Any matrix, as the kind of array that the user gave us."""
    return values.export() if isinstance(values, Elsewhere) else values
