"""Arrays of any library that follows the array API, such as PyTorch's and CuPy's on a GPU.

`OnDevice` answers the NumPy calls that the steps make, so a step is written once, for NumPy.
Small NumPy operands go to the device as they meet it, and only summands come back.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_cupy_array, is_torch_array

from rankfold._core.elsewhere import Elsewhere
from rankfold._core.errors import InputError
from rankfold._core.settings import check_memory
from rankfold._engine.blocks import add_summands
from rankfold._engine.spans import spans

# Large enough to hide the launch of a kernel; small enough for a step's temporaries to fit.
_BLOCK_CELLS = 2**24
_KINDS = ("float32", "float64", "bool", "int64")
_RENAMED = {"absolute": "abs", "invert": "bitwise_invert"}


class OnDevice(Elsewhere):
    def __init__(self, array: Any) -> None:
        self.array, self.xp = array, array_namespace(array)
        self.shape = tuple(array.shape)
        self.dtype = next(np.dtype(k) for k in _KINDS if array.dtype == getattr(self.xp, k))

    @classmethod
    def admit(cls, X: Any) -> OnDevice:
        """The user's array, in float32 or float64, and cut off from any gradient."""
        xp = array_namespace(X)
        X = X.detach() if is_torch_array(X) else X
        if is_torch_array(X) and X.layout != xp.strided:
            raise InputError("X is a sparse tensor. Pass a dense one, or a SciPy sparse matrix.")
        if is_torch_array(X) and X.is_mps:
            raise InputError("Apple's GPUs have no float64, which the solvers need. Pass X.cpu().")
        if xp.isdtype(X.dtype, "complex floating"):
            raise TypeError("it holds complex values")
        return cls(X if X.dtype == xp.float32 else xp.astype(X, xp.float64, copy=False))

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> OnDevice:
        return OnDevice(self.xp.empty(shape, dtype=self._kind(dtype), device=device(self.array)))

    def sum_blocks(
        self,
        step: Callable[..., Any],
        matrices: Sequence[Any],
        operands: tuple[Any, ...] = (),
        writes: Sequence[Any] = (),
        min_rows: int = 128,
    ) -> Any:
        def summand(rows: slice) -> Any:
            blocks = [None if m is None else self._adopt(m[rows]) for m in matrices]
            return _fetched(step(*blocks, *operands))

        cells = max(getattr(matrix, "size", 0) for matrix in matrices)
        cuts = spans(len(self), max(min(-(-cells // _BLOCK_CELLS), len(self) // min_rows), 1))
        return reduce(add_summands, map(summand, cuts), None)

    def fetch(self, rows: np.ndarray | None = None) -> np.ndarray:
        array = self.array if rows is None else self[rows].array
        size = self.itemsize * math.prod(array.shape)
        check_memory(2 * size, "A copy from the device", "Keep to what the device holds.")
        if is_cupy_array(array):
            return array.get()
        return np.array(np.from_dlpack(array.cpu() if is_torch_array(array) else array))

    def on_host(self) -> np.ndarray:
        return self.fetch()

    def export(self) -> Any:
        return self.array

    def beside(self, values: np.ndarray) -> Any:
        return self._native(values)

    @property
    def T(self) -> OnDevice:
        return OnDevice(self.array.T)

    def astype(self, dtype: Any, copy: bool = True) -> OnDevice:
        return OnDevice(self.xp.astype(self.array, self._kind(dtype), copy=copy))

    def copy(self) -> OnDevice:
        return self.astype(self.dtype)

    def sum(self, axis: int | None = None, dtype: Any = None) -> OnDevice:
        cells = self.astype(dtype or (np.int64 if self.dtype == bool else self.dtype), copy=False)
        return OnDevice(self.xp.sum(cells.array, axis=axis))

    def any(self, axis: int | None = None) -> OnDevice:
        return OnDevice(self.xp.any(self.array, axis=axis))

    def ravel(self, order: str) -> OnDevice:
        return OnDevice(self.xp.reshape(self.array, (-1,)))

    def max(self, axis: int | None = None) -> OnDevice:
        return OnDevice(self.xp.max(self.array, axis=axis))

    def min(self, axis: int | None = None) -> OnDevice:
        return OnDevice(self.xp.min(self.array, axis=axis))

    def __float__(self) -> float:
        return float(self.array)

    def __getitem__(self, index: Any) -> OnDevice:
        index = index if isinstance(index, tuple) else (index,)
        if isinstance(index[-1], np.ndarray):
            return OnDevice(self.xp.take(self.array, self._native(index[-1]), axis=len(index) - 1))
        return OnDevice(self.array[index if len(index) >= self.ndim else (*index, ...)])

    def __setitem__(self, everything: Any, values: Any) -> None:
        self.array[everything] = self._native(values, self.dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "reduce" and ufunc in (np.fmax, np.fmin):
            cells = np.where(self == self, self, options["initial"])
            return cells.max() if ufunc is np.fmax else cells.min()
        function = getattr(self.xp, _RENAMED.get(ufunc.__name__, ufunc.__name__))
        result = OnDevice(function(*self._alike(inputs, options.get("dtype"))))
        if "out" not in options:
            return result
        options["out"][0][...] = result
        return options["out"][0]

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        if function is np.vdot:
            return (inputs[0] * inputs[1]).sum()
        if function is np.empty_like:
            return self.allocate(self.shape, inputs[1])
        if function is np.where:
            return OnDevice(self.xp.where(inputs[0].array, *self._alike(inputs[1:])))
        if function in (np.sort, np.take_along_axis):
            return OnDevice(
                getattr(self.xp, function.__name__)(*map(self._native, inputs), **options)
            )
        return NotImplemented

    def _kind(self, dtype: Any) -> Any:
        return getattr(self.xp, np.dtype(dtype).name)

    def _adopt(self, values: Any) -> Any:
        return values if isinstance(values, OnDevice | range) else OnDevice(self._native(values))

    def _native(self, values: Any, dtype: Any = None) -> Any:
        if isinstance(values, OnDevice):
            return values.astype(dtype or values.dtype, copy=False).array
        values = np.asarray(values)
        # A row or a column that is repeated, as a centre is, crosses to the device once.
        once = values[tuple(slice(None if step else 1) for step in values.strides)]
        sent = self.xp.asarray(np.array(once, dtype), device=device(self.array))
        return sent if once.shape == values.shape else self.xp.broadcast_to(sent, values.shape)

    def _alike(self, inputs: Sequence[Any], dtype: Any = None) -> list[Any]:
        """On the device, in the one type that NumPy would promote them to."""
        dtype = dtype or np.result_type(*(getattr(value, "dtype", value) for value in inputs))
        return [self._native(value, dtype) for value in inputs]


def _fetched(summand: Any) -> Any:
    if isinstance(summand, tuple | list):
        return type(summand)(map(_fetched, summand))
    return summand.fetch()[()] if isinstance(summand, OnDevice) else summand
