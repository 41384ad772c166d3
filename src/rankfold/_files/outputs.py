"""Write tables: an input with some cells changed, or a list of our own. Floats keep every digit."""

from __future__ import annotations

from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._engine.threads import run
from rankfold._files.patch import Patch
from rankfold._files.text.block import Block
from rankfold._files.text.grid import Style
from rankfold._files.text.spelling import escape, without_marks

_BATCH_CELLS, _BATCHES_AT_ONCE = 2**19, 8


def write_list(frame: pd.DataFrame, path: Path, style: Style) -> None:
    """Write the columns of `frame`, without its index, as delimited text."""
    doubles = [place for place, kind in enumerate(frame.dtypes) if kind == np.float64]
    others = sorted(set(range(frame.shape[1])).difference(doubles))
    text = {place: _column(frame.iloc[:, place], style) for place in others}
    patch = Patch(doubles, frame.iloc[:, doubles].to_numpy(np.float64))
    _write_delimited(path, _words(frame.columns.to_series()), text, patch, style)


def write_block(block: Block, patch: Patch, path: Path) -> None:
    """Write a text file's header and rows of data, patched."""
    style, text = block.style, {}
    for place in sorted(set(range(block.cells.num_columns)).difference(patch.places)):
        cells = block.text(place).combine_chunks()
        if place in patch.levels:
            changed, levels = patch.levels[place]
            cells = pc.replace_with_mask(cells, changed, _words(pd.Series(levels)))
        text[place] = _quoted(escape(cells), style)
    for place in () if patch.is_whole else patch.places:
        text[place] = block.text(place)
        # A column that Arrow took for floats has no marks, and is not even copied.
        if block.cells[place].type == pa.string() or style.decimal == style.delimiter:
            text[place] = _quoted(without_marks(text[place].combine_chunks(), block.decimal), style)
    _write_delimited(path, pa.array(block.header or [], pa.string()), text, patch, style)


def write_matrix(values: np.ndarray, path: Path) -> None:
    """Write a matrix with no labels, in the format of the path's suffix."""
    if path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".mat":
        from scipy.io import savemat

        savemat(path, {path.stem: values})
    else:
        patch = Patch(list(range(values.shape[1])), values)
        _write_delimited(path, None, {}, patch, Style(header=False))


def _write_delimited(
    path: Path, names: pa.Array, text: dict[int, pa.Array], patch: Patch, style: Style
) -> None:
    """Only the changed numbers are spelled, which is the slow part. The rest is one gather.

    Arrow's own writer would quote all text and knows no decimal comma.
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
        cells = pa.concat_arrays([new, *chain.from_iterable(old)])
        made[start] = _lines(cells.take(order.ravel()), width, style)

    with path.open("wb") as file:
        if style.mark:
            file.write("\ufeff".encode())
        if style.header:
            file.writelines(_lines(_quoted(escape(names), style), width, style))
        for first in range(0, len(starts), _BATCHES_AT_ONCE):
            some = starts[first : first + _BATCHES_AT_ONCE]
            run(lambda k, some=some: spell(some[k]), len(some))  # type: ignore[misc]
            file.writelines(piece for start in some for piece in made.pop(start))


def _column(column: pd.Series, style: Style) -> pa.Array:
    if column.dtype.kind in "fiu":
        return _numbers(column.array, style)
    # A column of values may hold numbers beside levels.
    if column.dtype == object and (floats := column.map(pd.api.types.is_float)).any():
        numbers = _numbers(column.where(floats).to_numpy(np.float64), style)
        return pc.if_else(floats.to_numpy(), numbers, _column(column.astype("string"), style))
    return _quoted(escape(_words(column)), style)


def _numbers(values: object, style: Style) -> pa.Array:
    text = pc.cast(pa.array(values, from_pandas=True), pa.string()).fill_null("")
    if style.decimal == ".":
        return text
    return _quoted(pc.replace_substring(text, ".", style.decimal), style)


def _words(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.StringDtype):
        return pa.table({"": column})[0].cast(pa.string()).combine_chunks().fill_null("")
    return pa.array(column.astype(str).where(column.notna(), "").to_numpy(object), pa.string())


def _quoted(text: pa.Array, style: Style) -> pa.Array:
    # A search of the bytes is many times as quick as a test of each cell.
    raw = pa.concat_arrays([text]).buffers()[2].to_pybytes()
    if not any(mark.encode() in raw for mark in f'"\r\n{style.delimiter}'):
        return text
    needed = pc.match_substring_regex(text, rf'["\r\n{style.delimiter}]')
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(needed, quoted, text)


def _lines(cells: pa.Array, width: int, style: Style) -> list[Any]:
    """Cells in reading order as lines of text."""
    rows = pa.ListArray.from_arrays(np.arange(0, len(cells) + 1, width, dtype=np.int32), cells)
    lines = pa.ListArray.from_arrays([0, len(rows)], pc.binary_join(rows, style.delimiter))
    return [pc.binary_join(lines, style.newline)[0].as_buffer(), style.newline.encode()]
