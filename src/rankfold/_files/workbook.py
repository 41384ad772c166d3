"""A worksheet as a grid, and written back with some cells changed."""

from __future__ import annotations

import io
import math
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from rankfold._core.errors import InputError, warn
from rankfold._core.settings import check_memory
from rankfold._files.patch import Patch
from rankfold._files.source import Source, excel_library, reading
from rankfold._files.text.block import Block
from rankfold._files.text.grid import Grid, Style, text_table
from rankfold._files.text.spelling import NUMBER, decimal_mark, has_marks, kinds

_BYTES_A_CELL = 150
_CELL = re.compile(r"<(?:\w+:)?c (?P<tag>[^>]*[^/>])>(?P<inside>.*?)</(?:\w+:)?c>", re.DOTALL)
_FORMULA = re.compile(r"<(?:\w+:)?f[ />]")


class _Error(str):
    """A cell that holds an error, such as #N/A, and not that text."""


def is_workbook(source: Source) -> bool:
    """Many programs export plain text under the suffix .xls, so that one proves nothing."""
    packed = source.data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0"))
    return packed or source.suffix in {".xlsx", ".xlsm", ".xlsb", ".ods"}


def read_workbook(source: Source, sheet: str | None, decimal: str | None) -> Grid:
    """Read the sheet named, or else the first visible one that holds a table."""
    calamine = excel_library("python_calamine")
    with reading(source.name, "a workbook"):
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(source.data))
        names = book.sheet_names
        if sheet is not None and sheet not in names:
            raise InputError(f"{source.name} has no sheet {sheet!r}, only {names}.")
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        visible = calamine.SheetVisibleEnum.Visible
        shown = [about.name for about in book.sheets_metadata if about.visible == visible]
        tables = [sheet] if sheet else [name for name in shown if _has_table(load(name))]
        chosen = (tables or shown or names)[0]
        found = load(chosen)
        height, width = (last + 1 for last in found.end or (0, 0))
        job = f"The sheet {chosen!r}, of {height:,} rows and {width:,} columns,"
        check_memory(
            _BYTES_A_CELL * height * width, job, "Clear its stray cells, or save it as CSV."
        )
        rows = found.to_python(skip_empty_area=False)
        name = f"{source.name} (sheet {chosen})"
        for row, column, error in _errors(source, chosen, name):
            if row < len(rows) and column < len(rows[row]):
                rows[row][column] = error
    hidden = [] if sheet else [name for name in names[: names.index(chosen)] if name not in shown]
    if passed := [*hidden, *tables[1:]]:
        warn(f"Read the sheet {chosen!r} and not {passed}. Choose another with --sheet.")
    if not rows:
        raise InputError(f"{name} is empty.")
    # Stored numbers are spelled like those that were typed as text, so that both read alike.
    words = pa.array([cell for row in rows for cell in row if isinstance(cell, str)], pa.string())
    mark = decimal or decimal_mark(words, ",", name)
    cells = text_table([[_text(cell, mark) for cell in row] for row in rows])

    def lines(start: int, count: int) -> np.ndarray:
        return start + 1 + np.arange(count)

    style = Style(".xlsx", decimal=mark)
    return Grid(
        name, cells, lambda start, *_: cells[start:], lambda row: row + 1, lines, style, rows
    )


def _errors(source: Source, sheet: str, name: str) -> Iterator[tuple[int, int, _Error]]:
    """The error cells of an .xlsx sheet; and a refusal, if it has formulas that were never run.

    Calamine gives both as empty cells. Programs that write formulas store no value, or store 0 and
    ask for the workbook to be calculated when it is opened.
    """
    text, uncalculated = _sheet_xml(source, sheet)
    if not (_FORMULA.search(text) or ' t="e"' in text):
        return
    from openpyxl.utils.cell import coordinate_to_tuple

    formulas = {}
    for tag, inside in _CELL.findall(text):
        if 't="e"' not in tag and not _FORMULA.search(inside):
            continue
        place = "".join(re.findall(r'\br="(\w+)"', tag))
        value = "".join(re.findall(r"<(?:\w+:)?v>([^<]*)", inside))
        if 't="e"' in tag and place:
            row, column = coordinate_to_tuple(place)
            yield row - 1, column - 1, _Error(value)
        elif value or 't="str"' not in tag:
            formulas[place] = value
    zeros = uncalculated and set(formulas.values()) == {"0"}
    if empty := [place for place, value in formulas.items() if zeros or not value]:
        raise InputError(
            f"{name}, cell {empty[0]}: the formula has no stored value. Open the workbook in a "
            "spreadsheet program and save it, so that its formulas are calculated."
        )


def _sheet_xml(source: Source, sheet: str) -> tuple[str, bool]:
    """Nothing, for any format but .xlsx."""
    if not source.data.startswith(b"PK"):
        return "", False
    with zipfile.ZipFile(io.BytesIO(source.data)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return "", False
        book = archive.read("xl/workbook.xml")
        entries = ElementTree.fromstring(book).iterfind(".//{*}sheet")
        entry = next(entry.attrib for entry in entries if entry.get("name") == sheet)
        key = next(value for name, value in entry.items() if name.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        part = archive.read(target[1:] if target[0] == "/" else f"xl/{target}")
    return part.decode(errors="replace"), b'fullCalcOnLoad="1"' in book


def _has_table(sheet: Any) -> bool:
    rows = [[_text(cell, ".") for cell in row] for row in sheet.to_python(nrows=100)]
    return bool(rows) and ((kinds(text_table(rows)) == NUMBER).sum(axis=1) >= 2).sum() >= 2


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(cell)


def write_workbook(block: Block, patch: Patch, path: Path) -> None:
    """Write the header and the rows of data, patched. Text is never a formula."""
    openpyxl = excel_library("openpyxl")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")
    grid = np.array(block.grid.typed, object)[:, block.places]
    cells = grid[block.start + block.rows]
    for place in () if patch.is_whole else patch.places:
        text = block.text(place)
        if (marked := has_marks(text, block.decimal)).any():
            cells[marked, place] = block.parse(place).values[marked].tolist()
    for place, changed, values in patch.columns():
        values = values.tolist()
        if place in patch.levels:
            # A level takes the type that it has elsewhere in its column: TRUE is no word.
            typed = {_text(cell, block.decimal).strip(): cell for cell in cells[:, place]}
            values = [typed.get(level, level) for level in values]
        cells[changed, place] = np.array(values, object)

    def cell(value: Any) -> Any:
        if value != value or value == "":
            return None
        if not isinstance(value, str | float):
            return value
        # openpyxl rounds a float to 16 digits, but stores a string as it is under either type.
        text = openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.sub("", _text(value, "."))
        made = openpyxl.cell.WriteOnlyCell(sheet, text)
        number = isinstance(value, float) and math.isfinite(value)
        made.data_type = "n" if number else "e" if isinstance(value, _Error) else "s"
        return made

    for row in [*([] if block.names_row is None else [grid[block.names_row]]), *cells]:
        sheet.append([cell(value) for value in row])
    book.save(path)
