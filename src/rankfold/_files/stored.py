"""Rows whose cells have types: a table that Arrow holds, or a bare matrix."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from rankfold._core.errors import InputError
from rankfold._core.matrix import as_matrix, float_type
from rankfold._files.outputs import as_words, write_delimited
from rankfold._files.patch import Patch
from rankfold._files.rows import Numbers, Rows
from rankfold._files.text.grid import Style
from rankfold._files.text.spelling import Cells

_FRACTIONS = ["floating", "decimal", "empty"]
_BINARY = ("binary", "large_binary", "binary_view", "fixed_size_binary")


@dataclass(frozen=True, kw_only=True)
class Framed(Rows):
    """Rows that a data `frame` holds."""

    frame: pd.DataFrame

    def original(self, place: int) -> pd.Series:
        return self.frame.iloc[:, place].reset_index(drop=True)

    def words(self, place: int, rows: int | None = None) -> Cells:
        return as_words(self.frame.iloc[:rows, place])

    def without(self, rows: np.ndarray) -> Self:
        kept = np.delete(np.arange(self.rows.size), rows)
        index = None if self.index is None else self.index[kept]
        return replace(self, rows=self.rows[kept], frame=self.frame.iloc[kept], index=index)

    def error(self, row: int, place: int, problem: str) -> InputError:
        return InputError(f"Row {self.rows[row] + 1}, column {self.name_of(place)!r}: {problem}")


@dataclass(frozen=True, kw_only=True)
class Bare(Framed):
    """A matrix with no labels."""

    lines = None

    @classmethod
    def of(cls, X: np.ndarray, name: str, suffix: str = "") -> Self:
        suffix = {".npy": ".npy", ".npz": ".npy", ".mat": ".mat"}.get(suffix, ".csv")
        return cls(
            name=name,
            names=list(range(X.shape[1])),
            style=Style(suffix, header=False),
            rows=np.arange(len(X)),
            frame=pd.DataFrame(X, copy=False),
        )

    def numbers(self, kinds: Mapping[int, str]) -> Numbers:
        X = self.frame.to_numpy()
        floats = X.astype(float_type(X.dtype), copy=False)
        return Numbers(pd.DataFrame(floats, copy=False), self.names)

    def write(self, patch: Patch, path: Path) -> None:
        X = self.frame.to_numpy(patch.numbers.dtype, copy=True)
        X[:, patch.places] = np.where(patch.where, patch.numbers, X[:, patch.places])
        if path.suffix == ".npy":
            np.save(path, X)
        elif path.suffix == ".mat":
            from scipy.io import savemat

            savemat(path, {path.stem: X})
        else:
            write_delimited(path, {}, Patch(self.names, X), pa.repeat("", len(X) + 1), self.style)


@dataclass(frozen=True, kw_only=True)
class Stored(Framed):
    """An Arrow `table`, which `save` writes in the file's own format."""

    table: pa.Table
    save: Callable[[pa.Table, Path], object]

    @classmethod
    def of(cls, table: pa.Table, name: str, suffix: str, save: Any) -> Self:
        """Binary ids are shown in hexadecimal. Whole numbers with gaps keep all their digits."""
        shown = table
        for field in np.flatnonzero(_are_binary(table)).tolist():
            digits = table[field].to_pandas().map(bytes.hex, na_action="ignore")
            shown = shown.set_column(field, table.field(field).name, pa.array(digits, pa.string()))
        frame = shown.to_pandas()
        for place, cells in enumerate(table.select(_fields(table)).columns):
            if pa.types.is_integer(cells.type) and cells.null_count:
                whole = cells.fill_null(0).to_numpy()
                frame.isetitem(place, pd.arrays.IntegerArray(whole, cells.is_null().to_numpy()))
        if frame.empty:
            raise InputError(f"{name} has no column of numbers.")
        about = {
            "names": list(frame.columns),
            "style": Style(suffix),
            "rows": np.arange(len(frame)),
        }
        return cls(name=name, frame=frame, table=table, save=save, **about)  # type: ignore[arg-type]

    @property
    def lines(self) -> np.ndarray:
        return self.rows + 1

    def is_text(self, place: int) -> bool:
        return infer_dtype(self.frame.iloc[:, place]) == "string"

    def with_index(self) -> Self:
        index = self.frame.index
        if index.identical(pd.RangeIndex(len(index))):
            return self
        frame = self.frame.reset_index(allow_duplicates=True)
        return replace(self, names=list(frame.columns), frame=frame, index=index)

    def numbers(self, kinds: Mapping[int, str]) -> Numbers:
        fields, types = self._fields, [infer_dtype(cells) for _, cells in self.frame.items()]
        integers = np.flatnonzero(np.array(types) == "integer").tolist()
        # A float would lose the digits of a longer one.
        whole = {
            at for at in integers if at in kinds or not (self.original(at).abs() > 2**53).any()
        }
        places = sorted({*whole, *np.flatnonzero(np.isin(types, _FRACTIONS)).tolist()})
        values = as_matrix(self.frame.iloc[:, places]).values if places else None
        frame = pd.DataFrame(values, range(len(self.rows)), copy=False)
        codes = np.flatnonzero(_are_binary(self.table)[fields] & (fields >= 0)).tolist()
        return Numbers(frame, places, whole=whole, codes=codes)

    def write(self, patch: Patch, path: Path) -> None:
        table = self.table.take(self.rows)
        fields, columns, schema = self._fields, table.columns, table.schema
        note = schema.pandas_metadata or {}
        entries = {entry.get("field_name"): entry for entry in note.get("columns", [])}
        for place, changed, values in patch.columns():
            field, new = int(fields[place]), pa.array(values, from_pandas=True)
            old = schema.field(field)
            whole = patch.is_whole and not pa.types.is_floating(old.type)
            columns[field] = new = new if whole else _replaced(columns[field], changed, new)
            nullable = old.nullable or new.null_count > 0
            schema = schema.set(field, old.with_type(new.type).with_nullable(nullable))
            if new.type != old.type and old.name in entries:
                # pandas would turn the column back into the type that its own note names.
                kind = np.dtype(new.type.to_pandas_dtype()).name
                entries[old.name].update(pandas_type=kind, numpy_type=kind, metadata=None)
                schema = schema.with_metadata(schema.metadata | {b"pandas": json.dumps(note)})
        self.save(pa.table(columns, schema=schema), path)

    @property
    def _fields(self) -> np.ndarray:
        """Each column's field in the table, or −1 for a level of the index."""
        fields = _fields(self.table)
        return np.array([-1] * (len(self.names) - len(fields)) + fields)


def _fields(table: pa.Table) -> list[int]:
    """The fields that become a data frame's columns, and not its index."""
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    return [field for field, name in enumerate(table.column_names) if name not in index]


def _are_binary(table: pa.Table) -> np.ndarray:
    return np.array([str(kind).startswith(_BINARY) for kind in table.schema.types])


def _replaced(column: pa.ChunkedArray, changed: np.ndarray, new: pa.Array) -> pa.Array:
    """Keep the column's type, to which new numbers are rounded, unless they do not fit in it."""
    old, kind = column.combine_chunks(), column.type
    if pa.types.is_dictionary(kind):
        levels = pc.unique(pa.concat_arrays([old.dictionary, new.cast(kind.value_type)]))
        codes = pc.index_in(new.cast(kind.value_type), levels).cast(kind.index_type)
        codes = pc.replace_with_mask(old.indices, changed, codes)
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=kind.ordered)
    rounded = pc.round(new) if pa.types.is_integer(kind) else new
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return _spliced(old, changed, rounded.cast(kind))
    return _spliced(old.cast(new.type), changed, new)


def _spliced(old: pa.Array, changed: np.ndarray, new: pa.Array) -> pa.Array:
    order = np.arange(len(old))
    order[changed] = len(old) + np.arange(len(new))
    return pa.concat_arrays([old, new]).take(order)
