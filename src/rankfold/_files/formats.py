"""The formats that a library reads as a typed table, each with the way that it is written back."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import pandas as pd
import pyarrow as pa

from rankfold._core.settings import check_memory
from rankfold._files.source import Source, parquet_parts, reading
from rankfold._files.stored import Stored

# Arrow's table, the data frame and the floats are all held at one moment.
_BYTES_A_CELL = 24
# What each of pyreadstat's writers takes, and what its readers call that.
_NOTES = {"column_labels": "column_labels", "file_label": "file_label"}
_LABELS = {"variable_value_labels": "variable_value_labels"}
_FORMATS = {"variable_format": "original_variable_types"}
_KEPT = {
    "dta": _NOTES | _LABELS | _FORMATS | {"missing_user_values": "missing_user_values"},
    "sav": _NOTES | _LABELS | _FORMATS | {"variable_measure": "variable_measure"},
    "xport": _NOTES | {"table_name": "table_name"},
}

Read = tuple[pa.Table, Callable[[pa.Table, Path], object]]


def read_stored(source: Source) -> Stored:
    """Read a file whose suffix is among `STORED`."""
    kind, suffix, read = STORED[source.suffix]
    with reading(source.name, f"{kind} file"):
        table, save = read(source)
        return Stored.of(table, source.name, suffix, save)


def _parquet(source: Source) -> Read:
    from pyarrow import parquet

    if source.folder is None:
        file = parquet.ParquetFile(pa.BufferReader(source.data))
        _check_size(source, [file.metadata])
        return file.read(), parquet.write_table
    from pyarrow import dataset

    parts = list(map(Path.as_posix, parquet_parts(source.folder)))
    _check_size(source, list(map(parquet.read_metadata, parts)))
    how = {"partitioning": "hive", "partition_base_dir": source.folder.as_posix()}
    found = dataset.dataset(parts, **how)
    # Left to itself, Arrow takes the first part's columns alone, and zip=00501 for a number.
    schema = pa.unify_schemas(
        [found.schema, *(part.physical_schema for part in found.get_fragments())],
        promote_options="permissive",
    )
    for name in {*re.findall(r"/([^/=]+)=0\d", "/".join(parts))} & {*schema.names}:
        schema = schema.set(schema.get_field_index(name), pa.field(name, pa.string()))
    return dataset.dataset(parts, schema, **how).to_table(), parquet.write_table


def _check_size(source: Source, parts: list[Any]) -> None:
    cells = sum(part.num_rows * part.num_columns for part in parts)
    check_memory(_BYTES_A_CELL * cells, f"Reading {source.name}", "Split it.")


def _feather(source: Source) -> Read:
    from pyarrow import feather

    return feather.read_table(pa.BufferReader(source.data)), feather.write_feather


def _json_lines(source: Source) -> Read:
    from pyarrow.json import ParseOptions, ReadOptions, read_json

    # A line must fit in a block.
    whole = ReadOptions(block_size=min(len(source.data) + 1, 2**30))
    table = read_json(pa.BufferReader(source.data), whole)
    if pa.timestamp("s") in table.schema.types:
        # Dates stay the text that they are, so that they go back as they came.
        text = {pa.timestamp("s"): pa.string()}
        schema = pa.schema(
            field.with_type(text.get(field.type, field.type)) for field in table.schema
        )
        table = read_json(pa.BufferReader(source.data), whole, ParseOptions(schema))
    return table, _write_json_lines


def _write_json_lines(table: pa.Table, path: Path) -> None:
    """pandas would round the floats."""
    lines = (json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in table.to_pylist())
    path.write_text("".join(lines), "utf-8")


def _statistical(kind: str, source: Source) -> Read:
    """A column is one of categories if each of its values has a label of its own."""
    import pyreadstat
    from pyarrow import parquet

    frame, about = getattr(pyreadstat, f"read_{kind}")(io.BytesIO(source.data))
    # These formats have no gap for text but the empty string.
    text, codes = frame.columns[frame.eq("").any()], {}
    frame[text] = frame[text].mask(frame[text] == "").astype("string")
    for name, labels in about.variable_value_labels.items():
        levels = pd.Index(labels.values())
        if levels.is_unique and frame[name].dropna().isin(labels).all():
            frame[name] = pd.Categorical(frame[name].map(labels), levels)
            codes[name] = dict(zip(levels, labels, strict=True))

    # Stata's gaps .a to .z may have labels, which its writer takes only once they are declared.
    about.missing_user_values = {name: [*ascii_lowercase] for name in about.variable_value_labels}

    def save(table: pa.Table, path: Path) -> None:
        frame = table.to_pandas(integer_object_nulls=True, ignore_metadata=True)
        for name, values in codes.items():
            frame[name] = frame[name].astype(object).map(values)
        kept = {key: getattr(about, own) for key, own in _KEPT[kind].items()}
        getattr(pyreadstat, f"write_{kind}")(frame, path, **kept)

    table = pa.Table.from_pandas(frame, preserve_index=False)
    return table, save if kind in _KEPT else parquet.write_table


# For each suffix: the format, the suffix of its outputs, and its reader.
STORED: dict[str, tuple[str, str, Callable[[Source], Read]]] = {
    **dict.fromkeys([".parquet", ".pq"], ("a Parquet", ".parquet", _parquet)),
    **dict.fromkeys([".feather", ".arrow"], ("a Feather", ".feather", _feather)),
    **dict.fromkeys([".jsonl", ".ndjson"], ("a JSON Lines", ".jsonl", _json_lines)),
    **dict.fromkeys([".sav", ".zsav"], ("an SPSS", ".sav", partial(_statistical, "sav"))),
    ".dta": ("a Stata", ".dta", partial(_statistical, "dta")),
    ".xpt": ("a SAS transport", ".xpt", partial(_statistical, "xport")),
    ".sas7bdat": ("a SAS", ".parquet", partial(_statistical, "sas7bdat")),
}
