"""A worksheet, read as delimited text is, and its workbook written back with some cells changed."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, product
from math import isfinite
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._core.errors import InputError, warn
from rankfold._core.settings import check_memory
from rankfold._files.patch import Patch
from rankfold._files.source import Source, excel_library, reading
from rankfold._files.text.block import Block
from rankfold._files.text.grid import Grid, Style
from rankfold._files.text.spelling import Cells, decimal_mark, has_marks, matches

_BYTES_A_CELL = 150
_BOOK = "xl/workbook.xml"
_SPECIAL = re.compile(r"<(?:\w+:)?f[ />]")
_PLACED = r'<(?:\w+:)?c (?=[^>]*\br="(\w+)")'
_CODE, _VALUE = r"<(?:\w+:)?f\b[^>]*?(?:/>|>[^<]*<[^>]*>)\s*", r"<(?:\w+:)?v>([^<]*)"
# Each gives a cell's place and its stored value: of an error, and of a formula for a number.
_ERRORS = re.compile(rf'{_PLACED}[^>]*\bt="e"[^>]*>\s*(?:{_CODE})?{_VALUE}')
_FORMULAS = re.compile(rf'{_PLACED}(?![^>]*\bt="(?:e|str)")[^>]*(?<!/)>\s*{_CODE}(?:{_VALUE})?')
# The parts of a workbook that openpyxl drops, or rebuilds from what it understands of them.
_FRAGILE = {
    "xl/charts/": "charts",
    "xl/drawings/drawing": "drawings",
    "xl/slicers/": "slicers",
    "xl/threadedComments/": "threaded comments",
    "xl/ctrlProps/": "controls",
    "xl/embeddings/": "embedded objects",
    "xl/connections": "queries",
    "xl/vbaProject": "macros",
}


def is_workbook(source: Source) -> bool:
    """Many programs export plain text under the suffix .xls, so that one proves nothing."""
    packed = source.data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0"))
    return packed or source.suffix in {".xlsx", ".xlsm", ".xlsb", ".ods"}


def read_workbook(
    source: Source,
    sheet: str | None,
    header: bool | None,
    decimal: str | None,
    missing: Sequence[str],
    keep_totals: bool,
) -> Sheet:
    """Read the worksheet named, or else the first visible one that holds a table."""
    with reading(source.name, "a workbook"):
        book, visible = _opened(source)
        names, shown = list(visible), list(filter(visible.get, visible))
        if sheet not in (None, *names):
            raise InputError(f"{source.name} has no sheet {sheet!r} with cells, only {names}.")
        tables = [sheet] if sheet else list(filter(partial(_has_table, book), shown))
        chosen = [*tables, *shown, *names][0]
        name = f"{source.name} (sheet {chosen})"
        rows = _rows(book, chosen)
        _read_formulas(source, book.sheet_names.index(chosen), name, rows)
    hidden = [] if sheet else sorted({*names[: names.index(chosen)]} - {*shown})
    if passed := [*hidden, *tables[1:]]:
        warn(f"Read the sheet {chosen!r} and not {passed}. Choose another with --sheet.")
    # Stored numbers are spelled like those that were typed as text, so that both read alike.
    words = pa.array([cell for cell in chain(*rows) if isinstance(cell, str)], pa.string())
    mark = decimal or decimal_mark(words, ",", name)
    spell, text = partial(_text, mark), io.StringIO()
    csv.writer(text).writerows(map(spell, row) for row in rows)
    grid = Grid.of(name, text.getvalue().encode() + b"\n", ",", Style(".xlsx"))
    grid = replace(grid, lines=np.arange(len(grid.lines)) + 1, noun="row")
    return Sheet.of(grid, header, mark, missing, keep_totals, source=source, title=chosen)


def _opened(source: Source) -> tuple[Any, dict[str, bool]]:
    """The workbook, and whether each of its worksheets is visible. A chart sheet is none."""
    calamine = excel_library("python_calamine")
    book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(source.data))
    return book, {
        about.name: about.visible == calamine.SheetVisibleEnum.Visible
        for about in book.sheets_metadata
        if about.typ == calamine.SheetTypeEnum.WorkSheet
    }


def _rows(book: Any, title: str) -> list[list[Any]]:
    sheet = book.get_sheet_by_name(title, load_merged_cells=False)
    height, width = np.add(sheet.end or (0, 0), 1).tolist()
    job = f"The sheet {title!r}, of {height:,} rows and {width:,} columns,"
    check_memory(_BYTES_A_CELL * height * width, job, "Clear its stray cells, or save it as CSV.")
    return sheet.to_python(skip_empty_area=False)


def _has_table(book: Any, title: str) -> bool:
    """Whether two of its first rows have two numbers each."""
    rows = book.get_sheet_by_name(title, load_merged_cells=False).to_python(nrows=100)
    cells = (pa.array(map(str, row), pa.string()) for row in rows)
    return sum(matches(row, r"^\s*[-+−(]?[.,]?\d[\d.,' e+-]*\)?$").sum() > 1 for row in cells) > 1


def _text(decimal: str, cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(cell)


def _parts(source: Source) -> str:
    """The names of the files inside a workbook, a line each. The oldest format has none."""
    packed = source.data.startswith(b"PK")
    return "\n".join(zipfile.ZipFile(io.BytesIO(source.data)).namelist()) if packed else ""


def _read_formulas(source: Source, number: int, name: str, rows: list[list[Any]]) -> None:
    """Put the errors of an .xlsx sheet into its rows, and refuse formulas that were never run.

    Calamine gives both as empty cells. Programs that write formulas store no value, or store 0 and
    ask for the workbook to be calculated when it is opened.
    """
    if _BOOK not in _parts(source):
        return
    with zipfile.ZipFile(io.BytesIO(source.data)) as archive:
        book = archive.read(_BOOK)
        entry = ElementTree.fromstring(book).findall(".//{*}sheet")[number]
        (key,) = re.findall(r':id="([^"]+)"', ElementTree.tostring(entry, "unicode"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = PurePosixPath("/xl", links.findall(f'*[@Id="{key}"]')[0].attrib["Target"])
        text = archive.read(str(target)[1:]).decode(errors="replace")
    if not (_SPECIAL.search(text) or ' t="e"' in text):
        return
    from openpyxl.utils.cell import coordinate_to_tuple

    for place, error in _ERRORS.findall(text):
        row, column = coordinate_to_tuple(place)
        with suppress(IndexError):  # Calamine's rows may end above it.
            rows[row - 1][column - 1] = error
    # Each stored value, and the first formula that has it.
    stored = {value: place for place, value in reversed(_FORMULAS.findall(text))}
    never_run = "0" * (b'fullCalcOnLoad="1"' in book and stored.keys() == {"0"})
    if never_run in stored:
        raise InputError(
            f"{name}, cell {stored[never_run]}: the formula has no stored value. Open the workbook "
            "in a spreadsheet program and save it, so that its formulas are calculated."
        )


@dataclass(frozen=True, kw_only=True)
class Sheet(Block):
    """The table of the worksheet `title`. Its records are the sheet's rows."""

    source: Source
    title: str

    @staticmethod
    def _unescaped(cells: Cells) -> Cells:
        """A worksheet needs no apostrophe to keep text from being a formula."""
        return cells

    def write(self, patch: Patch, path: Path) -> None:
        """Write the whole workbook. Text is never a formula."""
        book = self._loaded()
        sheet = book[self.title]

        def put(rows: np.ndarray, place: int, values: Any) -> None:
            for line, value in zip(self.lines[rows].tolist(), values, strict=True):
                _put(sheet, line, self.places[place] + 1, value)

        for place in patch.places * (not patch.is_whole):
            marked = has_marks(self.words(place), self.style.decimal)
            put(marked, place, self.parse(place).values[marked].tolist())
        for place, changed, values in patch.columns():
            values = values.tolist()
            if place in patch.levels:
                # A level takes the type that it has elsewhere in its column: TRUE is no word.
                cells = (sheet.cell(line, self.places[place] + 1) for line in self.lines.tolist())
                spelt = pc.utf8_trim_whitespace(self.words(place)).to_pylist()
                typed = dict(zip(spelt, map(attrgetter("value"), cells), strict=True))
                values = map(typed.get, values, values)
            put(changed, place, values)
        totals = np.setdiff1d(self.layout.rows, self.rows).tolist()
        for row, column in product(totals, self.places):
            _put(sheet, row + 1, column + 1, None)
        # openpyxl would round every float to 16 digits. Its public walk makes the empty cells too.
        for own in book.worksheets:
            for (row, column), cell in own._cells.items():
                if isinstance(cell.value, float):
                    _put(own, row, column, cell.value)
        book.save(path)

    def _loaded(self) -> Any:
        """The workbook for openpyxl, with values for the formulas of the table's sheet.

        openpyxl stores no value with a formula, so no program could read the table otherwise.
        """
        openpyxl, source = excel_library("openpyxl"), self.source
        if _BOOK not in (parts := _parts(source)):
            warn(
                f"The copies of {source.name} have its values, but no formats, formulas or charts."
            )
            (stored, visible), book = _opened(source), openpyxl.Workbook()
            book.remove(book.active)
            for title, shown in visible.items():
                sheet = book.create_sheet(re.sub(r"[\\*?:/\[\]]", "_", title))
                sheet.sheet_state = ("hidden", "visible")[shown]
                for at, value in np.ndenumerate(np.array(_rows(stored, title), object)):
                    _put(sheet, at[0] + 1, at[1] + 1, value)
            return book
        load = partial(openpyxl.load_workbook, rich_text=True)
        with reading(source.name, "a workbook"):
            book = load(io.BytesIO(source.data))
        if lost := [noun for part, noun in _FRAGILE.items() if part in parts]:
            warn(f"The {' and '.join(lost)} of {source.name} may be changed or lost in its copies.")
        formulas = [cell for cell in book[self.title]._cells.values() if cell.data_type == "f"]
        if formulas:
            warn(f"The formulas of the sheet {self.title!r} are written as their stored values.")
            values = load(io.BytesIO(source.data), data_only=True)[self.title]
            for cell in formulas:
                stored = values[cell.coordinate]
                cell.value, cell.data_type = stored.value, stored.data_type
        return book


def _put(sheet: Any, row: int, column: int, value: Any) -> None:
    """openpyxl stores a string as it is under either type, so a float can keep every digit."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, MergedCell

    if isinstance(cell := sheet.cell(row, column), MergedCell):
        sheet.unmerge_cells(next(str(own) for own in sheet.merged_cells if cell.coordinate in own))
        cell = sheet.cell(row, column)
    if value != value or value == "":
        cell.value = None
    elif isinstance(value, str | float):
        cell.value = ILLEGAL_CHARACTERS_RE.sub("", _text(".", value))
        cell.data_type = "n" if isinstance(value, float) and isfinite(value) else "s"
    else:
        cell.value = value
