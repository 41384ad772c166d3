"""Parquet files and folders of their parts: read, and written back with some cells changed."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._core.settings import check_memory
from rankfold._files.patch import Patch
from rankfold._files.source import Source, parquet_parts, reading

# Arrow's table, the data frame and the floats are all held at one moment.
_BYTES_A_CELL = 24


def read_parquet(source: Source) -> pd.DataFrame:
    """The stored frame. Whole numbers with gaps stay whole, as floats would round long ids."""
    stored = _stored(source)
    with reading(source.name, "a Parquet file"):
        frame = stored.to_pandas()
        for place, field in enumerate(_fields(stored)):
            if pa.types.is_integer(stored[field].type) and stored[field].null_count:
                whole = stored[field].fill_null(0).to_numpy()
                absent = stored[field].is_null().to_numpy()
                frame.isetitem(place, pd.arrays.IntegerArray(whole, absent))
    return frame


def write_parquet(source: Source, rows: np.ndarray, levels: int, patch: Patch, path: Path) -> None:
    """Write these rows of the source, patched. The patch counts the index's `levels` as columns."""
    from pyarrow import parquet

    stored = _stored(source)
    stored = stored if rows.size == stored.num_rows else stored.take(rows)
    fields, columns = _fields(stored), stored.columns
    for place, changed, values in patch.columns():
        field = fields[place - levels]
        whole = patch.is_whole and not pa.types.is_floating(columns[field].type)
        new = pa.array(values, from_pandas=True)
        columns[field] = new if whole else _replaced(columns[field], changed, new)
    parquet.write_table(pa.table(columns, schema=_retyped(stored.schema, columns)), path)


def _stored(source: Source) -> pa.Table:
    from pyarrow import parquet

    with reading(source.name, "a Parquet file"):
        if source.folder is None:
            file = parquet.ParquetFile(pa.BufferReader(source.data))
            _check_size(source, [file.metadata])
            return file.read()
        from pyarrow import dataset

        parts = [str(part) for part in parquet_parts(source.folder)]
        _check_size(source, [parquet.read_metadata(part) for part in parts])
        how = {"partitioning": "hive", "partition_base_dir": str(source.folder)}
        found = dataset.dataset(parts, **how)
        # Left to itself, Arrow takes the first part's columns and drops any others.
        schemas = [found.schema, *(part.physical_schema for part in found.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        return dataset.dataset(parts, schema, **how).to_table()


def _check_size(source: Source, parts: list[Any]) -> None:
    cells = sum(part.num_rows * part.num_columns for part in parts)
    check_memory(_BYTES_A_CELL * cells, f"Reading {source.name}", "Split it.")


def _fields(stored: pa.Table) -> list[int]:
    """The fields that become a data frame's columns, and not its index."""
    index = (stored.schema.pandas_metadata or {}).get("index_columns", [])
    return [field for field, name in enumerate(stored.column_names) if name not in index]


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


def _retyped(schema: pa.Schema, columns: list[Any]) -> pa.Schema:
    """pandas would turn a column back into the type that its own note in the file names."""
    note, fields = schema.pandas_metadata, list(schema)
    entries = {entry.get("field_name"): entry for entry in (note or {}).get("columns", [])}
    for place, (field, column) in enumerate(zip(schema, columns, strict=True)):
        fields[place] = field.with_type(column.type)
        if column.null_count:
            fields[place] = fields[place].with_nullable(True)
        if column.type != field.type and field.name in entries:
            kind = np.dtype(column.type.to_pandas_dtype()).name
            entries[field.name].update(pandas_type=kind, numpy_type=kind, metadata=None)
    return pa.schema(fields, {"pandas": json.dumps(note)} if note else None)
