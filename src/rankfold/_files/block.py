"""Find the block of data in a grid: under its titles and header, above its totals and notes."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._core.errors import InputError, warn
from rankfold._files.grid import Grid, Style, flatten
from rankfold._files.header import find_header, has_labels
from rankfold._files.spelling import (
    EMPTY,
    WORD,
    Parsed,
    decimal_mark,
    kinds,
    matches,
    parse_numbers,
    unescape,
)

_SAMPLE_CELLS = 20_000
_NOTE = re.compile(r"[*©]|(sources?|notes?)\b.*:", re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)


@dataclass(frozen=True)
class Block:
    """The data rows of a grid, and the columns that have a name or a value."""

    grid: Grid
    rows: np.ndarray
    cells: pa.Table
    places: list[int]
    names: list[str] | None
    decimal: str

    @property
    def style(self) -> Style:
        return replace(self.grid.style, decimal=self.decimal, header=self.names is not None)

    def parse(self, column: int) -> Parsed:
        return parse_numbers(self.cells[column], self.decimal)

    def refuse_strays(self, column: int, parsed: Parsed, other_fix: str = "") -> None:
        """Stop at the first cell of a numeric column that is not a number."""
        if parsed.strays.size:
            row = int(parsed.strays[0])
            raise self.error(
                row,
                column,
                f"{self.cells[column][row].as_py()[:40]!r} is not a number like the others "
                f"(the decimal mark is {self.decimal!r}). Correct it or leave it empty{other_fix}.",
            )

    def error(self, row: int, column: int, problem: str) -> InputError:
        name = self.names[column] if self.names and self.names[column] else self.places[column] + 1
        return self.grid.error(int(self.rows[row]), name, problem)

    def original(self, column: int) -> Any:
        """A column as the file has it."""
        if self.grid.typed is None:
            return unescape(self.cells[column]).to_pandas()
        return [self.grid.typed[row][self.places[column]] for row in self.rows]

    def sample_matches(self, pattern: str) -> np.ndarray:
        """Which cells of the first rows a regular expression is found in."""
        sample = _sample(self.cells)
        return matches(flatten(sample), pattern).reshape(sample.shape, order="F")


def find_block(grid: Grid, header: bool | None, decimal: str | None) -> Block:
    """Find the header, if there is one, and the rows of data."""
    sample = _sample(grid.cells)
    held = kinds(sample)
    names_row, start = find_header(grid, held, header)
    rows = _data_rows(grid, start, has_labels(held[start:]))
    if not rows.size:
        raise InputError(f"{grid.name} has no rows of numbers.")
    unbroken = rows[-1] - rows[0] + 1 == rows.size
    cells = grid.cells.slice(rows[0], rows.size) if unbroken else grid.cells.take(rows)
    names = None if names_row is None else grid.row(names_row)

    unnamed = np.flatnonzero(
        (held[start if names_row is None else names_row :] == EMPTY).all(axis=0)
    )
    unused = {place for place in unnamed if matches(cells[int(place)], r"^\s*$").all()}
    places = [place for place in range(cells.num_columns) if place not in unused]
    if names is None:
        places = list(range(places[0], places[-1] + 1))
    else:
        names = unescape(pa.array(names)).take(places).to_pylist()
        names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes it
    if grid.typed is not None:
        decimal = grid.style.decimal
    decimal = decimal or decimal_mark(flatten(sample.slice(start)), grid.style.delimiter, grid.name)
    return Block(grid, rows, cells.select(places), places, names, decimal)


def _sample(cells: pa.Table) -> pa.Table:
    return cells.slice(0, max(_SAMPLE_CELLS // cells.num_columns, 12))


def _data_rows(grid: Grid, start: int, labelled: bool) -> np.ndarray:
    """The rows from `start` on, without empty ones, and without the notes and totals at the end."""
    body = grid.cells.slice(start)
    empty = np.arange(body.num_rows)
    for position, column in enumerate(body.itercolumns()):
        if empty.size:
            cells = pc.utf8_trim_whitespace(column.take(empty) if position else column)
            empty = empty[np.asarray(pc.binary_length(cells)) == 0]
    rows = np.delete(np.arange(start, grid.cells.num_rows), empty)
    while rows.size > 1:
        last = [cell for cell in grid.row(rows[-1]) if cell]
        word = kinds(pa.table({"cell": last[:1]})).item() == WORD
        # A label whose cells are all gaps is a row of data, unless an empty row cuts it off.
        apart = not labelled or rows[-1] - rows[-2] > 1 or _NOTE.match(last[0])
        if not (_TOTAL.fullmatch(last[0]) or (len(last) == 1 and word and apart)):
            break
        warn(f"Left out the last row, {last[0][:40]!r}, as a total or a note.")
        rows = rows[:-1]
    if rows.size and (inside := int((empty + start < rows[-1]).sum())):
        warn(f"Left out {inside} wholly empty row{'s' * (inside > 1)}.")
    return rows
