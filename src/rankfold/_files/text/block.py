"""Find the block of data in a grid: under its titles and header, above its totals and notes."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rankfold._core.errors import InputError, warn
from rankfold._engine.threads import run
from rankfold._files.text.grid import Grid, Style, flatten
from rankfold._files.text.header import find_header, has_labels
from rankfold._files.text.spelling import (
    EMPTY,
    MEASURE,
    NUMBER,
    WORD,
    Cells,
    Parsed,
    decimal_mark,
    kinds,
    matches,
    parse_numbers,
    unescape,
)

_SAMPLE_CELLS = 20_000
_NOTE = re.compile(r"[*©]|(sources?|notes?)\b.*:", re.IGNORECASE)
# Leading zeros, or more digits than a float holds: a code, which arithmetic would spoil.
_CODE = r"^\s*(0\d+|\d{17,})\s*$"
_TOTAL = re.compile(
    r"((grand |sub-?)?totals?|sum(me)?|gesamt|averages?|avg\.?|mean|median"
    r"|st(an)?d(ard)?\.? ?dev\w*)( \(.*\))?:?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Block:
    """The data rows of a grid, and the columns that have a name or a value.

    `rows` count from the grid's row `start`, and `places` are the grid's columns. `plainly_text`
    marks the columns whose first cells already show them to hold words or codes.
    """

    grid: Grid
    start: int
    rows: np.ndarray
    places: list[int]
    cells: pa.Table
    names: list[str] | None
    decimal: str
    plainly_text: np.ndarray

    @property
    def style(self) -> Style:
        return replace(self.grid.style, decimal=self.decimal, header=self.names is not None)

    def parse(self, column: int) -> Parsed:
        return parse_numbers(self.cells[column], self.decimal)

    def parse_text(self, skip: Collection[int]) -> dict[int, Parsed]:
        """Parse, on all cores, the columns that did not come as floats."""
        types, parsed = self.cells.schema.types, {}
        text = [i for i, kind in enumerate(types) if kind == pa.string() and i not in skip]
        run(lambda i: parsed.update({text[i]: self.parse(text[i])}), len(text))
        return parsed

    def text(self, column: int) -> Cells:
        """A column's cells as they are spelled."""
        is_text = self.cells[column].type == pa.string()
        cells = self.cells[column] if is_text else self._spelled[self.places[column]]
        return _unescaped(self.grid, cells)

    def original(self, column: int) -> Any:
        """A column as the file has it."""
        if self.grid.typed is None:
            return self.text(column).to_pandas()
        return [self.grid.typed[self.start + row][self.places[column]] for row in self.rows]

    def without(self, rows: np.ndarray) -> Block:
        kept = np.delete(np.arange(self.rows.size), rows)
        return replace(self, rows=self.rows[kept], cells=self.cells.take(kept))

    def refuse_strays(self, column: int, parsed: Parsed, other_fix: str) -> None:
        """Stop at the first cell of a numeric column that is not a number."""
        if parsed.strays.size:
            row = int(parsed.strays[0])
            raise self.error(
                row,
                column,
                f"{self.cells[column][row].as_py()[:40]!r} is not a number like the others (the "
                f"decimal mark is {self.decimal!r}). Correct it, leave it empty, or {other_fix}.",
            )

    def error(self, row: int, column: int, problem: str) -> InputError:
        name = self.names[column] if self.names and self.names[column] else self.places[column] + 1
        return self.grid.error(self.start + int(self.rows[row]), name, problem)

    @cached_property
    def _spelled(self) -> pa.Table:
        return self.grid.body(self.start, (), self.decimal).take(self.rows)


def find_block(grid: Grid, header: bool | None, decimal: str | None) -> Block:
    """Find the header, if there is one, and the rows of data."""
    sample = grid.cells[: max(_SAMPLE_CELLS // grid.cells.num_columns, 24)]
    held = kinds(sample)
    names_row, start = find_header(grid, held, header)
    if not (held[start:] != EMPTY).any():
        raise InputError(f"{grid.name} has no rows of numbers.")
    first_cells = flatten(sample[start:])
    if grid.typed is not None:
        decimal = grid.style.decimal
    evidence = pa.concat_arrays([first_cells, pa.array(grid.later, pa.string())])
    decimal = decimal or decimal_mark(evidence, grid.style.delimiter, grid.name)

    # The first two columns are often ids, whose spelling matters.
    plain = (held[start:] <= NUMBER).all(axis=0) & (held[start:] == NUMBER).any(axis=0)
    body = grid.body(start, [int(place) for place in np.flatnonzero(plain) if place > 1], decimal)
    rows = _data_rows(body, has_labels(held[start:]))
    cells = body[: rows.size] if rows[-1] + 1 == rows.size else body.take(rows)

    blank = np.flatnonzero((held[start if names_row is None else names_row :] == EMPTY).all(axis=0))
    unused = {place for place in blank.tolist() if _empty(cells[place]).all()}
    places, names = [place for place in range(cells.num_columns) if place not in unused], None
    if names_row is None:
        places = list(range(places[0], places[-1] + 1))
    else:
        names = _unescaped(grid, pa.array(grid.row(names_row))).take(places).to_pylist()
        names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes it
    text = _plainly_text(first_cells, held[start:])[places]
    return Block(grid, start, rows, places, cells.select(places), names, decimal, text)


def _unescaped(grid: Grid, cells: Cells) -> Cells:
    """A worksheet needs no apostrophe to keep text from being a formula, so has none to remove."""
    return unescape(cells) if grid.typed is None else cells


def _plainly_text(cells: Cells, held: np.ndarray) -> np.ndarray:
    def where(pattern: str) -> np.ndarray:
        return matches(cells, pattern).reshape(held.shape, order="F")

    codes = where(_CODE).any(axis=0) & where(r"^[\s\d]*$").all(axis=0)
    words = ((held == WORD).sum(axis=0) >= 24) & ~np.isin(held, [NUMBER, MEASURE]).any(axis=0)
    return codes | words


def _data_rows(body: pa.Table, labelled: bool) -> np.ndarray:
    """The rows that are not empty, without the notes and totals at the end."""
    empty = np.flatnonzero(_empty(body[0]))
    for column in body.itercolumns():
        if not empty.size:
            break
        empty = empty[_empty(column.take(empty))]
    rows = np.delete(np.arange(body.num_rows), empty)
    while rows.size > 1 and (remark := _remark(body, rows, labelled)):
        warn(f"Left out the last row, {remark[:40]!r}, as a total or a note.")
        rows = rows[:-1]
    if inside := int((empty < rows[-1]).sum()):
        warn(f"Left out {inside} wholly empty row{'s' * (inside > 1)}.")
    return rows


def _remark(body: pa.Table, rows: np.ndarray, labelled: bool) -> str | None:
    """The text that starts the last row, if that row is a total or a note."""
    cells = (column[rows[-1]].as_py() for column in body.itercolumns())
    filled = filter(None, ("" if cell is None else str(cell).strip() for cell in cells))
    first, alone = next(filled), next(filled, None) is None
    # A label whose cells are all gaps is a row of data, unless an empty row cuts it off.
    apart = not labelled or rows[-1] - rows[-2] > 1 or _NOTE.match(first)
    note = alone and apart and kinds(pa.table({"cell": [first]})).item() == WORD
    return first if note or _TOTAL.fullmatch(first) else None


def _empty(cells: Cells) -> np.ndarray:
    return matches(cells, r"^\s*$") if cells.type == pa.string() else np.asarray(cells.is_null())
