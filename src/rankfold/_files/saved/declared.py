"""A result as plain parameters, and back, by what each class declares of its fields.

`_core/parameters.py` has the notation. A file is untrusted, and kernels trust shapes and indices,
so `read` raises ValueError unless every parameter is as declared.
"""

from __future__ import annotations

import dataclasses
import inspect
import math
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd

from rankfold._core.elsewhere import Elsewhere
from rankfold._core.parameters import UNSAVED, Saved, stored
from rankfold._core.result import Absent, RowsAbsentError

_DTYPES = {"float": ("float32", "float64"), "int": ("int32", "int64")}
_PLAIN = Saved()


class Parameter(NamedTuple):
    """A field or a `stored` property, and the types that it may have."""

    name: str
    hint: Any
    spec: Saved
    is_stored: bool


@cache
def parameters(cls: type) -> dict[str, Parameter]:
    """By their names in a file. A class that is neither a dataclass nor a named tuple has none."""
    names = [each.name for each in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    if not (names := names or list(getattr(cls, "_fields", ()))):
        return {}
    names_in = _late_names(cls)
    hints = get_type_hints(cls, localns=names_in, include_extras=True)
    kept = dict(inspect.getmembers_static(cls, lambda member: isinstance(member, stored)))
    for name, member in kept.items():
        hints[name] = get_type_hints(member.func, localns=names_in, include_extras=True)["return"]
    found = [Parameter(name, *_unwrapped(hints[name]), name in kept) for name in [*names, *kept]]
    return {each.spec.name or each.name: each for each in found if each.spec is not UNSAVED}


def write(value: Any, data: bool = True, *, compute: bool = True, absent: bool = False) -> Any:
    """Nested dictionaries and lists. Unless told to `compute`, only answers at hand are stored."""

    def part(value: Any, absent: bool = absent) -> Any:
        return write(value, data, compute=compute, absent=absent)

    if isinstance(value, np.ndarray | Elsewhere):
        return Absent(value.shape) if absent else value
    if declared := _declared(value):
        value = value.to_save(data) if compute and hasattr(value, "to_save") else value
        found: dict[str, Any] = {"type": type(value).__name__}
        for key, (name, hint, spec, is_stored) in declared.items():
            left_out = spec.data and not data
            if left_out and NoneType in get_args(hint):
                found[key] = None
            elif not is_stored or (not left_out and (compute or name in vars(value))):
                with suppress(RowsAbsentError):
                    found[key] = part(getattr(value, name), absent or left_out)
        return found
    if isinstance(value, dict):
        return {key: part(each) for key, each in value.items()}
    if isinstance(value, list) or (isinstance(value, tuple) and any(map(_declared, value))):
        return [part(each) for each in value]
    return value.value if isinstance(value, Enum) else value


def read(node: Any, cls: type) -> Any:
    """The object that `write` took apart."""
    reader = _Reader("", defaultdict(list), [], False)
    found = reader.read(node, cls, _PLAIN)
    # A rule may name a size that was met only later. The inner objects' rules come first.
    for check in reader.checks:
        check()
    return found


class _Reader(NamedTuple):
    """At one place in a file. Each of the `sizes` is a list, empty until the size is met."""

    path: str
    sizes: dict[str, list[int]]
    checks: list[Callable[[], None]]
    may_be_absent: bool

    def read(self, node: Any, hint: Any, spec: Saved) -> Any:
        options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        fitting = [each for each in options if _fits(node, each, spec)]
        self.require(fitting, "is missing, or of the wrong type")
        hint, origin = fitting[0], get_origin(fitting[0])
        if hint is Any and not spec.shape:
            return node
        if isinstance(node, np.ndarray | Absent):
            return self._array(node, spec)
        if isinstance(node, pd.Index | pd.DataFrame):
            self._agree(spec.shape, node.shape)
        elif origin is dict:
            keys, values = get_args(hint)
            self.require(all(isinstance(key, keys) for key in node), "has a key of the wrong type")
            return {key: self._at(key).read(each, values, spec) for key, each in node.items()}
        elif origin in (tuple, list):
            kinds = [each for each in get_args(hint) if each is not ...]
            self.require(len(kinds) in (1, len(node)), "has the wrong length")
            self._agree(spec.shape, node if kinds[0] is int else [len(node)])
            spec = dataclasses.replace(spec, shape="")
            return origin(self._at(at).read(each, kinds[0], spec) for at, each in enumerate(node))
        elif hint in (int, float):
            self._agree(spec.shape, [node])
            self._check_range(np.array([node], float), spec)
            return hint(node)
        elif isinstance(node, dict):
            return self._object(node, hint, spec)
        return hint(node) if inspect.isclass(hint) and issubclass(hint, Enum) else node

    def require(self, holds: Any, fault: str) -> None:
        if not holds:
            raise ValueError(f"its {self.path.lstrip('.') or 'result'} {fault}")

    def _at(self, key: Any) -> _Reader:
        return self._replace(path=f"{self.path}.{key}")

    def _object(self, node: dict[str, Any], cls: Any, spec: Saved) -> Any:
        shared = {"m": "m", "n": "n", "p": "p", **spec.sizes}
        sizes = defaultdict(list, {own: self._size(ours) for own, ours in shared.items() if ours})
        found: tuple[dict[str, Any], ...] = {}, {}
        for key, (name, hint, own, is_stored) in parameters(cls).items():
            if key in node:
                part = _Reader(
                    f"{self.path}.{key}", sizes, self.checks, self.may_be_absent or own.data
                )
                found[is_stored][name] = part.read(node[key], hint, own)
        value = cls(**found[0])
        getattr(value, "__dict__", {}).update(found[1])

        def check() -> None:
            known = {name: size[0] for name, size in sizes.items() if size}
            self.require(value.is_consistent(known), "has parts that disagree")

        if hasattr(value, "is_consistent"):
            self.checks.append(check)
        return value

    def _array(self, array: Any, spec: Saved) -> Any:
        self._agree(spec.shape, array.shape)
        if isinstance(array, Absent):
            self.require(self.may_be_absent, "is missing")
            return array
        native = array.dtype.newbyteorder("=")
        name = "str" if native.kind == "U" else native.name
        self.require(name in _DTYPES.get(spec.dtype, [spec.dtype]), f"cannot be of type {native}")
        if name != "str":
            self._check_range(array, spec)
        # The solver keeps a wide matrix by columns.
        return np.asarray(array, native, order="K" if spec.data else "C")

    def _size(self, name: str) -> list[int]:
        return [int(name)] if name.lstrip("-").isdigit() else self.sizes[name]

    def _agree(self, shape: str, sizes: Any) -> None:
        """An axis named * may have any size."""
        if not (names := shape.split()):
            return
        self.require(len(names) == len(sizes), f"has {len(sizes)} dimensions")
        for name, size in zip(names, sizes, strict=True):
            known = [] if name == "*" else self._size(name)
            known.append(size)
            self.require(known[0] == size, f"has a size of {size:,} where {known[0]:,} belongs")

    def _check_range(self, array: np.ndarray, spec: Saved) -> None:
        smaller, larger = (np.fmin, np.fmax) if "nan" in spec.allow else (np.minimum, np.maximum)
        if not array.size:
            return
        least, most = float(smaller.reduce(array, None)), float(larger.reduce(array, None))
        if "nan" in spec.allow and math.isnan(least):
            return
        finite = "inf" in spec.allow or (math.isfinite(least) and math.isfinite(most))

        def check() -> None:
            high = self._size(spec.high)[0] - 1 if isinstance(spec.high, str) else spec.high
            self.require(finite and spec.low <= least and most <= high, "is out of range")

        self.checks.append(check)


def _late_names(cls: type) -> dict[str, Any]:
    """The names in a class's annotations that its module leaves unimported, or leaves open."""
    annotations = str([inspect.get_annotations(each) for each in cls.__mro__])
    # Saving an SVD must not wait for the compiler to load.
    if not re.search("RowModel|Layout|Certificate", annotations):
        return {"pd": pd}
    from rankfold._description.frames import Layout
    from rankfold._models.dense import Components, DenseModel
    from rankfold._models.factor.model import FactorRows
    from rankfold._models.paths.panel import PanelModel
    from rankfold._models.student.ensemble import Ensemble
    from rankfold._models.temporal.model import TemporalModel
    from rankfold._models.wrappers import Averaged, Transformed, Transposed
    from rankfold._pursuit.certificate import Certificate

    models = Ensemble | FactorRows | TemporalModel | PanelModel | Components | DenseModel
    wrappers = Transformed | Transposed | Averaged
    return {"pd": pd, "Layout": Layout, "Certificate": Certificate, "RowModel": models | wrappers}


def _declared(value: Any) -> dict[str, Parameter]:
    return parameters(value.__class__)


def _unwrapped(hint: Any) -> tuple[Any, Saved]:
    return get_args(hint)[:2] if get_origin(hint) is Annotated else (hint, _PLAIN)


def _fits(node: Any, hint: Any, spec: Saved) -> bool:
    """An `Any` that declares a shape is an array, which may have been in any place."""
    origin = get_origin(hint) or hint
    if origin is Literal:
        return isinstance(node, str) and node in get_args(hint)
    if origin is np.ndarray or (hint is Any and spec.shape):
        return isinstance(node, np.ndarray | Absent)
    if hint is Any or (issubclass(origin, Enum) and isinstance(node, str)):
        return True
    if parameters(origin):
        return isinstance(node, dict) and node.get("type") == origin.__name__
    kinds = {float: (int, float), int: (int,), tuple: (tuple, list)}.get(origin)
    return type(node) in kinds if kinds else isinstance(node, origin)
