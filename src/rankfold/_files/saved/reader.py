"""Checked access to a file's parameters. Kernels trust shapes and indices, and a file is untrusted.

A shape is written as words, such as "m k" or "n 2". A name takes its size where it first appears,
and must have that size wherever it appears again.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from rankfold._core.result import Absent

_FLOATS = (np.float32, np.float64)


class Reader:
    """One dictionary of parameters. Every getter raises ValueError unless its value is usable."""

    def __init__(self, parameters: Any, path: str = "", sizes: dict[str, int] | None = None):
        self._parameters, self._path = parameters, path
        self.sizes = {} if sizes is None else sizes
        self.require(isinstance(parameters, dict), "", "is not a set of parameters")

    def require(self, holds: Any, key: str, fault: str) -> None:
        if not holds:
            raise ValueError(f"its {(self._path + key).rstrip('.') or 'result'} {fault}")

    def has(self, key: str) -> bool:
        return self._parameters.get(key) is not None

    def part(self, key: str, **sizes: int) -> Reader:
        """A nested dictionary. It shares this one's sizes, unless it is given its own."""
        return Reader(self._parameters.get(key), f"{self._path}{key}.", sizes or self.sizes)

    def resized(self, **sizes: int) -> Reader:
        """The same parameters, with sizes of their own."""
        return Reader(self._parameters, self._path, sizes)

    def parts(self, key: str) -> list[Reader]:
        """A list of dictionaries. Each starts from this one's sizes, and keeps its own apart."""
        items = enumerate(self.value(key, list))
        return [Reader(item, f"{self._path}{key}.{at}.", dict(self.sizes)) for at, item in items]

    def value(self, key: str, types: Any) -> Any:
        value = self._parameters.get(key)
        self.require(isinstance(value, types), key, "is missing, or of the wrong type")
        return value

    def flag(self, key: str) -> bool:
        return self.value(key, bool)

    def text(self, key: str, choices: Collection[str] | None = None) -> str:
        text = self.value(key, str)
        self.require(choices is None or text in choices, key, f"cannot be {text!r}")
        return text

    def count(self, key: str, low: int = 0, high: int = 2**53, *, size: str = "") -> int:
        """A whole number from `low` to `high`, which may be the `size` of that name."""
        count = self.value(key, int)
        self.require(type(count) is int and low <= count <= high, key, "is out of range")
        return self.agree(key, size, count) if size else count

    def number(
        self, key: str, low: float = -math.inf, high: float = math.inf, *, allow: str = ""
    ) -> float:
        """A number from `low` to `high`. It is finite, but for what `allow` names: "nan", "inf"."""
        number = float(self.value(key, int | float))
        self._check_range(key, np.array([number]), low, high, allow)
        return number

    def array(
        self,
        key: str,
        shape: str,
        low: float = -math.inf,
        high: float = math.inf,
        *,
        allow: str = "",
        dtype: Any = _FLOATS,
        data: bool = False,
        order: Any = "C",
    ) -> Any:
        """An array of one of these dtypes, with cells as in `number`.

        One marked as `data` may have been left out, and is then `Absent`: its sizes must be known.
        """
        dtypes, names = dtype if isinstance(dtype, tuple) else (dtype,), shape.split()
        if data and not self.has(key):
            return Absent(tuple(int(self.sizes.get(name, name)) for name in names), dtypes[-1])
        array = self.value(key, np.ndarray)
        native = array.dtype.newbyteorder("=")
        self.require(native in dtypes, key, f"cannot be of type {array.dtype}")
        self.require(array.ndim == len(names), key, f"has {array.ndim} dimensions")
        for name, size in zip(names, array.shape, strict=True):
            self.agree(key, name, size)
        self._check_range(key, array, low, high, allow)
        return np.asarray(array, native, order=order)

    def indices(
        self, key: str, shape: str, below: int | str, *, low: int = 0, data: bool = False
    ) -> Any:
        """An array of positions from `low` up to a number, or a named size, and short of it."""
        high = (self.sizes[below] if isinstance(below, str) else below) - 1
        return self.array(key, shape, low, high, dtype=(np.int32, np.int64), data=data)

    def agree(self, key: str, name: str, size: int) -> int:
        """Hold `size` to the size of that name."""
        expected = int(name) if name.isdigit() else self.sizes.setdefault(name, size)
        self.require(size == expected, key, f"has a size of {size:,} where {expected:,} belongs")
        return size

    def _check_range(
        self, key: str, array: np.ndarray, low: float, high: float, allow: str
    ) -> None:
        if not array.size:
            return
        smaller, larger = (np.fmin, np.fmax) if "nan" in allow else (np.minimum, np.maximum)
        least, most = float(smaller.reduce(array, None)), float(larger.reduce(array, None))
        if "nan" in allow and math.isnan(least):
            return
        finite = "inf" in allow or (math.isfinite(least) and math.isfinite(most))
        self.require(finite and low <= least and most <= high, key, "is out of range")


# As a lower bound, for a scale or a variance.
POSITIVE = math.ulp(0.0)
