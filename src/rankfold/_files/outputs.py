"""Write delimited text: an input with some cells changed, or a list. Floats keep every digit."""

from __future__ import annotations

import re
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._engine.threads import run
from rankfold._files.patch import Patch
from rankfold._files.text.grid import Style
from rankfold._files.text.spelling import IN_QUOTES, escape

_BATCH_CELLS, _BATCHES_AT_ONCE = 2**19, 8


def write_list(frame: pd.DataFrame, path: Path, style: Style) -> None:
    """Write the columns of `frame`, without its index."""
    doubles = frame.dtypes.isin([np.dtype(float)]).to_numpy()
    text = {at: _column(frame.iloc[:, at], style) for at in np.flatnonzero(~doubles).tolist()}
    patch = Patch(np.flatnonzero(doubles).tolist(), frame.iloc[:, doubles].to_numpy(np.float64))
    names = as_cells(as_words(frame.columns.to_series()), style).to_pylist()
    header = (style.delimiter.join(names) + style.newline) * style.header
    between = pa.concat_arrays([pa.array([header]), pa.repeat("", len(frame))])
    write_delimited(path, text, patch, between, style)


def write_delimited(
    path: Path, text: dict[int, Any], patch: Patch, between: pa.Array, style: Style
) -> None:
    """Write rows of `text`, patched. `between` has what stands before each, and after the last.

    Only the changed numbers are spelled, which is the slow part. The rest is one gather. Arrow's
    own writer would quote all text and knows no decimal comma.
    """
    width, where = len({*text, *patch.places}), patch.where
    step = max(_BATCH_CELLS // width, 1)
    starts, made = range(0, len(where), step), {}

    def spell(start: int) -> None:
        rows = slice(start, start + step)
        numbers, changed = patch.numbers[rows], where[rows]
        new = _numbers(numbers.ravel() if patch.is_whole else numbers[changed], style)
        order = np.empty((len(numbers), width), np.int32)
        order[:, list(text)] = (
            len(new) + np.arange(len(text) * len(order)).reshape(-1, len(order)).T
        )
        if patch.is_whole:
            order[:, patch.places] = np.arange(len(new)).reshape(numbers.shape)
        else:
            i, j = np.nonzero(changed)
            order[i, np.array(patch.places, int)[j]] = np.arange(len(new))
        old = (getattr(part := column[rows], "chunks", [part]) for column in text.values())
        cells = pa.concat_arrays([new, *chain.from_iterable(old)]).take(order.ravel())
        lines = pa.ListArray.from_arrays(np.arange(0, len(cells) + 1, width, dtype=np.int32), cells)
        parts = between[start : start + len(order)], pc.binary_join(lines, style.delimiter)
        made[start] = _bytes(pc.binary_join_element_wise(*parts, style.newline, ""))

    with path.open("wb") as file:
        file.write("\ufeff".encode() * style.mark)
        for first in range(0, len(starts), _BATCHES_AT_ONCE):
            some = starts[first : first + _BATCHES_AT_ONCE]
            run(lambda k, some=some: spell(some[k]), len(some))  # type: ignore[misc]
            file.writelines(map(made.pop, some))
        file.write(between[-1].as_py().encode())


def as_words(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.StringDtype):
        return pa.table({"": column})[0].cast(pa.string()).combine_chunks().fill_null("")
    return pa.array(column.astype(str).where(column.notna(), "").to_numpy(object), pa.string())


def as_cells(text: pa.Array, style: Style) -> pa.Array:
    """Text that a spreadsheet reads as the same text."""
    return quoted(escape(text, IN_QUOTES * (not style.quoting)), style)


def quoted(text: pa.Array, style: Style) -> pa.Array:
    """Put quotes round the cells that need them."""
    marks = f"\r\n{style.delimiter}" + '"' * style.quoting
    # A search of the bytes is many times as quick as a test of each cell.
    if not any(map(_bytes(pa.concat_arrays([text])).to_pybytes().__contains__, marks.encode())):
        return text
    needed = pc.match_substring_regex(text, f"[{re.escape(marks)}]")
    inside = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(needed, inside, text)


def _column(column: pd.Series, style: Style) -> pa.Array:
    if column.dtype.kind in "fiu":
        return _numbers(column.array, style)
    # A column of values may hold numbers beside levels.
    if column.dtype == object and (floats := column.map(pd.api.types.is_float)).any():
        numbers = _numbers(column.where(floats).to_numpy(np.float64), style)
        return pc.if_else(floats.to_numpy(), numbers, _column(column.astype("string"), style))
    return as_cells(as_words(column), style)


def _numbers(values: object, style: Style) -> pa.Array:
    text = pc.cast(pa.array(values, from_pandas=True), pa.string()).fill_null("")
    if style.decimal == ".":
        return text
    return quoted(pc.replace_substring(text, ".", style.decimal), style)


def _bytes(text: pa.Array) -> pa.Buffer:
    """The cells of a new array, one after another."""
    _, offsets, data = text.buffers()
    return data[: np.frombuffer(offsets, np.int32)[len(text)]]
