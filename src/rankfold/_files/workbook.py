"""A worksheet as a grid, and a table as a workbook."""

from __future__ import annotations

import io
import math
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from rankfold._core.errors import InputError, warn
from rankfold._core.settings import check_memory
from rankfold._files.source import Source, excel_library, reading
from rankfold._files.text.grid import Grid, Style, text_table
from rankfold._files.text.spelling import NUMBER, decimal_mark, kinds

_MOST_ROWS, _MOST_COLUMNS = 2**20, 2**14
_BYTES_A_CELL = 150


def is_workbook(source: Source) -> bool:
    """Many programs export plain text under the suffix .xls, so that one proves nothing."""
    packed = source.data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0"))
    return packed or source.suffix in {".xlsx", ".xlsm", ".xlsb", ".ods"}


def read_workbook(source: Source, sheet: str | None, decimal: str | None) -> Grid:
    """Read the sheet named, or else the first that holds a table."""
    calamine = excel_library("python_calamine")
    with reading(source.name, "a workbook"):
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(source.data))
        names = book.sheet_names
        if sheet is not None and sheet not in names:
            raise InputError(f"{source.name} has no sheet {sheet!r}, only {names}.")
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        tables = [sheet] if sheet else [name for name in names if _has_table(load(name))]
        chosen = (tables or names)[0]
        found = load(chosen)
        height, width = (last + 1 for last in found.end or (0, 0))
        job = f"The sheet {chosen!r}, of {height:,} rows and {width:,} columns,"
        check_memory(
            _BYTES_A_CELL * height * width, job, "Clear its stray cells, or save it as CSV."
        )
        rows = found.to_python(skip_empty_area=False)
    if len(tables) > 1:
        warn(f"Read the sheet {chosen!r} and not {tables[1:]}. Choose another with --sheet.")
    name = f"{source.name} (sheet {chosen})"
    if not rows:
        raise InputError(f"{name} is empty.")
    # Stored numbers are spelled like those that were typed as text, so that both read alike.
    words = pa.array([cell for row in rows for cell in row if isinstance(cell, str)], pa.string())
    mark = decimal or decimal_mark(words, ",", name)
    cells = text_table([[_text(cell, mark) for cell in row] for row in rows])
    style = Style(".xlsx", decimal=mark)
    return Grid(name, cells, lambda start, *_: cells[start:], lambda row: row + 1, style, rows)


def _has_table(sheet: Any) -> bool:
    rows = [[_text(cell, ".") for cell in row] for row in sheet.to_python(nrows=100)]
    return bool(rows) and ((kinds(text_table(rows)) == NUMBER).sum(axis=1) >= 2).sum() >= 2


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(cell)


def write_workbook(frame: pd.DataFrame, path: Path, header: bool) -> None:
    """Write one sheet, in which text is never a formula and a float keeps every digit."""
    if len(frame) >= _MOST_ROWS or frame.shape[1] > _MOST_COLUMNS:
        raise InputError(f"A table of shape {frame.shape} does not fit a sheet: use CSV input.")
    openpyxl = excel_library("openpyxl")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def cell(value: Any) -> Any:
        if pd.isna(value) or value == "":
            return None
        if not isinstance(value, str | float):
            return value
        # openpyxl rounds a float to 16 digits, but stores a string as it is under either type.
        text = openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.sub("", str(value))
        made = openpyxl.cell.WriteOnlyCell(sheet, text)
        made.data_type = "n" if isinstance(value, float) and math.isfinite(value) else "s"
        return made

    if header:
        sheet.append([cell(name) for name in frame.columns])
    for row in frame.itertuples(index=False, name=None):
        sheet.append([cell(value) for value in row])
    book.save(path)
