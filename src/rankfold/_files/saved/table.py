"""A saved `Schema`, and a saved `Table`, which results of mixed tables nest."""

from __future__ import annotations

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from rankfold._columns.frame import Kept
from rankfold._columns.kinds import KINDS
from rankfold._columns.schema import Schema
from rankfold._columns.table import Table
from rankfold._core.labels import Labels
from rankfold._files.saved.reader import Reader


def write_schema(schema: Schema) -> dict[str, Any]:
    return {
        **{key: getattr(schema, key) for key in ("names", "width", "modelled", "low", "high")},
        "mass": schema.mass,
        "integers": schema.integers,
        "kinds": (schema.kinds[:, np.newaxis] == KINDS).argmax(axis=1),
        "levels": [
            {"column": j, "values": values, "texts": schema.texts.get(j)}
            for j, values in schema.levels.items()
        ],
    }


def read_schema(saved: Reader) -> Schema:
    """The size "n" is the number of modelled columns."""
    width = saved.count("width", 1, 2**31)
    modelled, names = saved.indices("modelled", "n", width), saved.value("names", pd.Index | None)
    saved.require((np.diff(modelled) > 0).all(), "modelled", "is not in order")
    saved.require(names is None or len(names) == width, "names", "has the wrong length")
    saved.require(names is not None or width <= 100 * len(modelled), "width", "is out of range")
    kinds = np.array(KINDS)[saved.indices("kinds", "n", len(KINDS) - 1)]
    levels, texts = {}, {}
    for part in saved.parts("levels"):
        j = part.count("column", 0, len(kinds) - 1)
        levels[j] = part.array("values", "levels", dtype=np.float64)
        part.require(len(levels[j]) and (np.diff(levels[j]) > 0).all(), "values", "do not rise")
        if part.has("texts"):
            texts[j] = part.value("texts", pd.Index)
            numbered = np.array_equal(levels[j], np.arange(len(texts[j])))
            part.require(numbered, "texts", "do not match their values")
    levelled = np.flatnonzero((kinds == "category") | (kinds == "ordinal"))
    saved.require(set(levelled.tolist()) == set(levels), "levels", "do not match the kinds")
    low, high = (saved.array(key, "n", allow="inf") for key in ("low", "high"))
    kept = all((low[j], high[j]) == (0, len(words) - 1) for j, words in texts.items())
    saved.require(kept and (low <= high).all(), "low", "does not match the other end")
    mass, integers = saved.array("mass", "n", allow="nan"), saved.array("integers", "n", dtype=bool)
    return Schema(names, width, modelled, kinds, low, high, mass, integers, levels, texts)


def write_table(table: Table, data: bool) -> dict[str, Any]:
    """Without data, nothing but the schema."""
    rows = {
        "values": table.values,
        "limits": table.limits,
        "kept": table.kept and _kept(table.kept),
    }
    return {"schema": write_schema(table.schema), **(rows if data else {})}


def read_table(saved: Reader, labels: Labels) -> Table:
    """The sizes "m" and "n" must be known."""
    schema = read_schema(saved.part("schema"))
    values = saved.array("values", "m n", allow="nan", data=True)
    limits = saved.array("limits", "2 m n", allow="inf") if saved.has("limits") else None
    kept = _read_kept(saved.part("kept"), schema, labels) if saved.has("kept") else None
    for j, words in schema.texts.items() if saved.has("values") else ():
        numbered = np.isin(np.nan_to_num(values[:, j]), np.arange(len(words))).all()
        saved.require(numbered, "values", "hold a level that does not exist")
    named = labels.library and labels.columns is not None and schema.names is not None
    saved.require(named or not schema.texts, "schema", "has text, unnamed")
    return Table(values, labels, False, kept, limits, schema=schema)


def _kept(kept: Kept) -> dict[str, Any]:
    """Other libraries' types are Arrow's, which keeps them better than pandas could."""
    if isinstance(kept.columns, pd.DataFrame):
        return {"places": kept.places, "frame": kept.columns}
    columns, stream = kept.columns.to_arrow(), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, columns.schema) as writer:
        writer.write_table(columns)
    return {"places": kept.places, "arrow": np.frombuffer(stream.getvalue(), np.uint8)}


def _read_kept(saved: Reader, schema: Schema, labels: Labels) -> Kept:
    places = saved.indices("places", "kept", schema.width)
    whole = len(np.union1d(places, schema.modelled)) == schema.width
    saved.require(whole and (np.diff(places) > 0).all(), "places", "do not match the columns")
    columns: Any
    if saved.has("arrow"):
        arrow = pa.ipc.open_stream(saved.array("arrow", "bytes", dtype=np.uint8)).read_all()
        arrow.validate(full=True)
        columns = nw.from_arrow(arrow, backend=labels.library)  # type: ignore[arg-type]
    else:
        columns = saved.value("frame", pd.DataFrame)
    saved.require(columns.shape == (saved.sizes["m"], len(places)), "", "has the wrong shape")
    names = pd.RangeIndex(schema.width) if schema.names is None else schema.names
    return Kept(columns, places, schema.modelled, names)
