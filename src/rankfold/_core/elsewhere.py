"""Matrices that NumPy does not hold: those on a GPU, or spread over a cluster.

`Elsewhere` is one that is worked on where it is. `to_numpy` is for the methods that cannot do
that, and knows other libraries' arrays without importing the library.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from rankfold._core.errors import InputError
from rankfold._core.settings import check_memory

# PyTorch's tensors follow the array API through array-api-compat, and do not say so.
_MARKS = ("__array_namespace__", "__torch_function__", "__cuda_array_interface__")
# The most bytes that are taken off a cluster for work in memory: about two usual chunks.
_SMALL_DASK = 2**28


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


def is_foreign(X: Any) -> bool:
    kind: Any = type(X)
    return _is_foreign(kind)


@lru_cache
def _is_foreign(kind: type) -> bool:
    return not issubclass(kind, np.ndarray | np.generic) and any(hasattr(kind, m) for m in _MARKS)


def detached(X: Any) -> Any:
    """A foreign array without its gradient, and in a type that NumPy has."""
    if not hasattr(type(X), "__torch_function__"):
        return X
    import torch

    if X.layout != torch.strided:
        raise InputError("This is a sparse tensor. Pass a dense one, or a SciPy sparse matrix.")
    X = X.detach()
    # bfloat16 and the 8-bit floats are promoted as float16 is. Apple's GPUs have no float64.
    narrow = X.is_floating_point() and X.itemsize < 4
    return (X.cpu() if X.is_mps else X).double() if narrow else X


def to_numpy(X: Any) -> Any:
    """Another library's array, or a list of them, in this process's memory. Else X itself."""
    if isinstance(X, list | tuple) and X and is_foreign(X[0]):
        # Tensors hash by identity, so as ids they must become numbers.
        return [to_numpy(part) for part in X]
    if type(X).__module__.startswith("dask.array"):
        check_unasked(X.nbytes, "This")
        return X.compute()
    if not is_foreign(X):
        return X
    values = _fetched(detached(X))
    return values if values.ndim else values[()]


def check_unasked(size: float, job: str) -> None:
    """Refuse to take a large array off a cluster. An unknown size is NaN."""
    if not size <= _SMALL_DASK:
        large = "unknown size" if np.isnan(size) else f"{size / 1e6:,.0f} MB"
        raise InputError(
            f"{job} needs every row in memory, and will not fetch a Dask array of {large} "
            "unasked. Pass its .compute(), or a sample of its rows."
        )


def _fetched(X: Any) -> np.ndarray:
    if hasattr(type(X), "__torch_function__"):
        _check_room(0 if X.is_cpu else X.nbytes)
        return X.numpy(force=True)
    if type(X).__module__.startswith("cupy"):
        _check_room(X.nbytes)
        return X.get()
    from array_api_compat import is_writeable_array

    # The standard promises only DLPack. JAX's arrays, which may span devices, copy themselves.
    return np.from_dlpack(X, device="cpu") if is_writeable_array(X) else np.asarray(X)


def _check_room(size: int) -> None:
    check_memory(2 * size, "A copy from the device", "Keep to what the device holds.")
