"""Parameters as JSON and a set of arrays, and back.

What JSON cannot hold (an array, an infinity, a label) is `{"$type": ..., ...}`, and only the types
listed here are built.
"""

from __future__ import annotations

import datetime
import decimal
import math
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rankfold._core.elsewhere import Elsewhere
from rankfold._core.errors import InputError
from rankfold._core.result import Absent

# Labels that their own text restores. A subclass comes before its base.
_SPELLED: dict[str, tuple[type | Any, Callable[[str], Any]]] = {
    "float": (float, float),
    "timestamp": (datetime.datetime, pd.Timestamp),
    "timedelta": (datetime.timedelta, pd.Timedelta),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "uuid": (uuid.UUID, uuid.UUID),
    "missing": (type(pd.NA), lambda _: pd.NA),
}


class Encoder:
    """Walks parameters, and gathers their `arrays` under their dotted paths."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self._names: dict[Any, str] = {}

    def encode(self, value: Any, path: str = "") -> Any:
        if isinstance(value, Absent):
            return {"$type": "absent", "shape": [*map(int, value.shape)]}
        if isinstance(value, np.ndarray | Elsewhere):
            return self._array(value, path)
        if isinstance(value, np.datetime64 | np.timedelta64):
            value = pd.Index([value])[0]
        elif isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if isinstance(value, list):
            return [self.encode(item, f"{path}.{place}") for place, item in enumerate(value)]
        # A key becomes part of a member's name, so other keys are stored as a "mapping".
        if isinstance(value, dict) and all(type(k) is str and k.isidentifier() for k in value):
            return {k: self.encode(part, f"{path}.{k}".lstrip(".")) for k, part in value.items()}
        name, parts = _taken_apart(value)
        return {"$type": name, **self.encode(parts, path)}

    def _array(self, array: Any, path: str) -> dict[str, Any]:
        if array.dtype.kind in "OT":
            parts = {"items": array.ravel().tolist(), "shape": [*array.shape]}
            return {"$type": "objects", **self.encode(parts, path)}
        # Parameters that share memory share one stored array, named after the first of them.
        start = id(array) if isinstance(array, Elsewhere) else (array.ctypes.data, array.strides)
        name = self._names.setdefault((start, array.shape, array.dtype), path)
        self.arrays.setdefault(name, array)
        return {"$type": "array", "name": name}


def _taken_apart(value: Any) -> tuple[str, dict[str, Any]]:
    """The type and the parts of a value from another library. `_BUILDERS` puts them together."""
    for kind, (cls, _) in _SPELLED.items():
        if isinstance(value, cls):
            return kind, {"text": str(value)}
    if isinstance(value, pd.Index):
        return _index_apart(value)
    if isinstance(value, pd.DataFrame):
        columns = [_column(cells) for _, cells in value.items()]
        return "frame", {"index": value.index, "names": value.columns, "columns": columns}
    if isinstance(value, bytes):
        return "bytes", {"text": value.hex()}
    if isinstance(value, tuple):
        return "tuple", {"items": list(value)}
    if isinstance(value, Mapping):
        return "mapping", {"keys": list(value), "values": list(value.values())}
    raise InputError(
        f"A {type(value).__name__} cannot be saved without pickle. "
        "If it is a label, convert the labels to text, numbers or dates."
    )


def _column(cells: pd.Series) -> Any:
    """An Index can hold every type of column but these."""
    if isinstance(cells.dtype, pd.ArrowDtype):
        table, stream = pa.table({"cells": pa.array(cells)}), pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table)
        return {"arrow": np.frombuffer(stream.getvalue(), np.uint8)}
    if isinstance(cells.dtype, pd.SparseDtype):
        return {"dense": _column(cells.sparse.to_dense()), "fill": cells.dtype.fill_value}
    return cells.to_numpy() if cells.dtype == np.float16 else pd.Index(cells)


def _series(cells: Any) -> pd.Series:
    """What `_column` took apart."""
    if not isinstance(cells, dict):
        return pd.Series(cells, dtype=cells.dtype)
    if "dense" in cells:
        return pd.Series(pd.arrays.SparseArray(_series(cells["dense"]), fill_value=cells["fill"]))
    table = pa.ipc.open_stream(cells["arrow"]).read_all()
    table.validate(full=True)
    return pd.Series(pd.arrays.ArrowExtensionArray(table["cells"]))


def _index_apart(index: Any) -> tuple[str, dict[str, Any]]:
    parts: dict[str, Any]
    if isinstance(index, pd.MultiIndex):
        parts = {"levels": [*index.levels], "codes": [*index.codes], "names": [*index.names]}
        return "multi_index", parts
    if isinstance(index, pd.RangeIndex):
        kind, parts = "range", {"start": index.start, "stop": index.stop, "step": index.step}
    elif isinstance(index, pd.DatetimeIndex):
        instants = (index.tz_convert(None) if index.tz else index).to_numpy()
        zone = pa.array(index[:0]).type.tz
        # A calendar with holidays is more than its name says.
        freq = index.freqstr if index.freq == index.freqstr else None
        kind, parts = "dates", {"values": instants, "zone": zone, "freq": freq}
    elif isinstance(index, pd.PeriodIndex):
        kind, parts = "periods", {"ordinals": index.asi8, "freq": index.freqstr}
    elif isinstance(index, pd.IntervalIndex):
        kind, parts = (
            "intervals",
            {"left": index.left, "right": index.right, "closed": index.closed},
        )
    elif isinstance(index, pd.CategoricalIndex):
        parts = {"codes": index.codes, "categories": index.categories, "ordered": index.ordered}
        kind = "categories"
    else:
        plain = isinstance(index.dtype, np.dtype) and index.dtype.kind != "O"
        values = index.to_numpy() if plain else index.tolist()
        kind, parts = "index", {"values": values, "dtype": str(index.dtype)}
    return kind, {**parts, "name": index.name}


def _dates(values: np.ndarray, zone: str | None, freq: str | None, name: Any) -> pd.Index:
    dates = pd.DatetimeIndex(values, name=name)
    return pd.DatetimeIndex(dates.tz_localize("UTC").tz_convert(zone), freq=freq)


def _frame(index: pd.Index, names: pd.Index, columns: list[Any]) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(map(_series, columns))), pd.RangeIndex(len(index)))
    return frame.set_axis(index).set_axis(names, axis=1)


def _index(values: Any, dtype: str, name: Any) -> pd.Index:
    # pandas 2 reads "str" as NumPy's, which would turn a missing label into the text "nan".
    kind = pd.Index([""]).dtype if dtype == "str" else dtype
    return pd.Index(values, dtype=kind, name=name, tupleize_cols=False)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "absent": lambda shape: Absent(tuple(shape)),
    "bytes": lambda text: bytes.fromhex(text),
    "tuple": lambda items: tuple(items),
    "mapping": lambda keys, values: dict(zip(keys, values, strict=True)),
    "objects": lambda items, shape: np.fromiter(items, object).reshape(shape),
    "frame": _frame,
    "index": _index,
    "dates": _dates,
    "range": pd.RangeIndex,
    "multi_index": pd.MultiIndex,
    "periods": pd.PeriodIndex.from_ordinals,
    "intervals": pd.IntervalIndex.from_arrays,
    "categories": lambda name, **parts: pd.Index(pd.Categorical.from_codes(**parts), name=name),
}


TYPES = {"array", *_SPELLED, *_BUILDERS}


def decode(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Build what `Encoder.encode` described."""
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    parts = {key: decode(part, arrays) for key, part in node.items()}
    match parts.pop("$type", None):
        case None:
            return parts
        case "array":
            return arrays[parts["name"]]
        case name if name in _SPELLED:
            return _SPELLED[name][1](parts["text"])
        case name if name in _BUILDERS:
            return _BUILDERS[name](**parts)
        case name:
            raise ValueError(f"it holds a {name!r}, which this release does not know")
