"""Write a table in the style of the file that it came from, with every digit of every float."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._files.text.grid import Style
from rankfold._files.text.spelling import escape
from rankfold._files.workbook import write_workbook

_BATCH_CELLS = 2**20


def write_table(frame: pd.DataFrame, path: Path, style: Style) -> None:
    """Write the columns of `frame`, without its index, in the format of the path's suffix."""
    if path.suffix == ".npy":
        np.save(path, frame.to_numpy())
    elif path.suffix == ".mat":
        from scipy.io import savemat

        savemat(path, {path.stem: frame.to_numpy()})
    elif path.suffix == ".parquet":
        if style.index:
            frame = frame.set_index([*frame.columns[: len(style.index)]]).rename_axis(
                [*style.index]
            )
        frame.to_parquet(path)
    elif path.suffix == ".xlsx":
        write_workbook(frame, path, style.header)
    else:
        with path.open("wb") as file:
            _write_delimited(frame, file, style)


def _write_delimited(frame: pd.DataFrame, file: BinaryIO, style: Style) -> None:
    """Arrow's own writer would quote all text and knows no decimal comma."""
    width = frame.shape[1]
    if style.mark:
        file.write("\ufeff".encode())
    if style.header:
        file.write(_lines(_words(frame.columns.to_series(), style), width, style))
    alike: dict[object, list[int]] = {}
    for place, kind in enumerate(frame.dtypes):
        alike.setdefault(kind if kind in (np.float32, np.float64) else place, []).append(place)
    order = np.argsort(np.concatenate(list(alike.values())))
    step = max(_BATCH_CELLS // width, 1)
    for start in range(0, len(frame), step):
        batch = frame.iloc[start : start + step]
        cells = pa.concat_arrays(
            [_cells(batch.iloc[:, places], style) for places in alike.values()]
        )
        by_row = (order * len(batch) + np.arange(len(batch))[:, np.newaxis]).ravel()
        file.write(_lines(cells.take(by_row), width, style))


def _cells(columns: pd.DataFrame, style: Style) -> pa.Array:
    """Floats of one type, or one column of anything else, as text, column after column."""
    first = columns.iloc[:, 0]
    if first.dtype.kind not in "fiu":
        return _words(first, style)
    numbers = pa.array(columns.to_numpy().ravel(order="F"), from_pandas=True)
    text = pc.cast(numbers, pa.string()).fill_null("")
    if style.decimal == ".":
        return text
    return _quoted(pc.replace_substring(text, ".", style.decimal), style)


def _words(column: pd.Series, style: Style) -> pa.Array:
    text = pa.array(column.astype(str).where(column.notna(), "").to_numpy(object), pa.string())
    return _quoted(escape(text), style)


def _quoted(text: pa.Array, style: Style) -> pa.Array:
    needed = pc.match_substring_regex(text, rf'["\r\n{style.delimiter}]')
    if not pc.any(needed).as_py():
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(needed, quoted, text)


def _lines(cells: pa.Array, width: int, style: Style) -> bytes:
    """Cells in reading order as lines of text."""
    rows = pa.ListArray.from_arrays(np.arange(0, len(cells) + 1, width, dtype=np.int32), cells)
    lines = pa.ListArray.from_arrays([0, len(rows)], pc.binary_join(rows, style.delimiter))
    return pc.binary_join(lines, "\n")[0].as_buffer().to_pybytes() + b"\n"
