"""Find the block of data in a grid: under its titles and header, above its totals and notes."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._core.errors import InputError, warn
from rankfold._files.grid import Grid, flatten
from rankfold._files.spelling import (
    EMPTY,
    MEASURE,
    NUMBER,
    WORD,
    Parsed,
    decimal_mark,
    kinds,
    matches,
    parse_numbers,
    unescape,
)

_SAMPLE_CELLS = 20_000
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
    names_row, start = _find_header(grid, held, header)
    rows = _data_rows(grid, start, labelled=_labelled(held[start:]))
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


def _labelled(held: np.ndarray) -> bool:
    """Whether the first column in use holds words."""
    used = held[:, (held != EMPTY).any(axis=0)]
    return bool(used.size) and 2 * (used[:, 0] == WORD).sum() > len(used)


def _find_header(grid: Grid, held: np.ndarray, header: bool | None) -> tuple[int | None, int]:
    """The row of names, and the first row of data."""
    filled = held != EMPTY
    # A header such as "3 Mo" or "10%" is a word above plain numbers.
    plain = (held == NUMBER).sum(axis=0) >= (held == MEASURE).sum(axis=0)
    numbers = (held == NUMBER) | ((held == MEASURE) & ~plain)
    words = (held >= MEASURE) & ~numbers
    if not numbers.any():
        raise InputError(f"{grid.name} has no rows of numbers.")
    # "Exported by, Ann" and "Rows, 120" are details, where the table is wider than they are.
    starts_with_word = words[np.arange(len(held)), filled.argmax(axis=1)]
    detail = starts_with_word & (filled.sum(axis=1) <= 2) & (filled.sum(axis=1).max() > 2)
    data = numbers.any(axis=1) & ~detail
    first = int(data.argmax() if data.any() else numbers.any(axis=1).argmax())
    numeric = numbers[first:].sum(axis=0) >= np.maximum(words[first:].sum(axis=0), 1)

    naming = 2 * words[:first, numeric].sum(axis=1) > filled[:first, numeric].sum(axis=1)
    naming &= 2 * filled[:first].sum(axis=1) >= filled[first].sum() + filled[:first, 0]
    if header is not False and naming.any():
        # Group names above the header and units below it repeat themselves; names do not.
        names_row = int(max(np.flatnonzero(naming), key=lambda row: len({*grid.row(row)} - {""})))
        return names_row, _below_header(grid, held[:first], names_row, numeric)
    if header or (header is None and _names_among_numbers(grid, held, first, numeric)):
        return first, first + 1
    start = first
    while start and filled[start - 1].any():
        if words[start - 1].any() and filled[start - 1].sum() == 1:
            break
        start -= 1
    if filled[:start].any():
        warn(f"Left out what stands above line {grid.line(start)}, as a title.")
    return None, start


def _below_header(grid: Grid, held: np.ndarray, names_row: int, numeric: np.ndarray) -> int:
    """Pass over the rows of units or of further names that lie between header and numbers."""
    start = names_row + 1
    for row in range(start, len(held)):
        units = (held[row, numeric] >= MEASURE).sum()
        alone = (held[row, ~numeric] == EMPTY).all()
        # Under a header of several rows, pandas gives the name of the index a row of its own.
        index_name = row > names_row + 1 and not re.search(r"\d", "".join(grid.row(row)))
        if (held[row] == NUMBER).any() or not (units > 1 or (units and alone) or index_name):
            break
        warn(f"Left out line {grid.line(row)}, a second row of names or of units.")
        start = row + 1
    return start


def _names_among_numbers(grid: Grid, held: np.ndarray, row: int, numeric: np.ndarray) -> bool:
    """Whether the first row with numbers is a header, such as years, wavelengths or 0, 1, 2."""
    places = np.flatnonzero(numeric & (held[row] == NUMBER))
    if row + 1 == len(held):
        return False
    cells = flatten(grid.cells.select(places).slice(row, len(held) - row)) if places.size else None
    if cells is None:
        return bool((held[row, numeric] >= MEASURE).any())
    mark = "," if matches(cells, r",\d\d?$").any() else "."
    values = parse_numbers(cells, mark).values.reshape(-1, places.size, order="F")
    names, below = values[0], values[1:]
    steps = np.diff(names)
    ordered = (steps > 0).all() or (steps < 0).all()
    named = (held[row, numeric] == WORD).sum()
    if named > places.size:
        return True
    if not ordered or places.size < 2 or np.isnan(below).all():
        return False

    below = below[np.isfinite(below)]
    whole = bool((names == names.round()).all())
    low, high = below.min(initial=np.inf), below.max(initial=-np.inf)
    margin = 2 * (high - low)
    far = len(values) > 3 and ((names < low - margin) | (names > high + margin)).all()
    unlike = whole and (below != below.round()).mean() > 0.5
    texts = grid.row(row)
    counts = [texts[place] for place in places] == [str(i) for i in range(places.size)]
    years = whole and 1800 <= names.min() and names.max() <= 2200 and (abs(steps) == 1).all()
    corner = int((held[row + 1 :] != EMPTY).any(axis=0).argmax())
    under = pc.utf8_trim_whitespace(grid.cells.column(corner)[row + 1 : len(held)])
    # An empty corner, or a plain word above dates or codes.
    cornered = held[row, corner] == EMPTY and (held[row + 1 :, corner] != EMPTY).all()
    cornered |= not re.search(r"\d|^$", texts[corner]) and matches(under, r"\d").all()
    labelled = named or (whole and _labelled(held[row:]))
    if sum(map(bool, [far, unlike, counts, years, cornered, labelled])) >= 2:
        return True
    if far or years or (counts and places.size > 2) or (unlike and places.size > 4):
        raise grid.error(
            row,
            int(places[0]) + 1,
            f"the numbers from {texts[places[0]]} on may be column names or data. "
            "Say which: --header or --no-header.",
        )
    return False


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
        apart = not labelled or rows[-1] - rows[-2] > 1 or len(last[0].split()) > 3
        if not (_TOTAL.fullmatch(last[0]) or (len(last) == 1 and word and apart)):
            break
        warn(f"Left out the last row, {last[0][:40]!r}, as a total or a note.")
        rows = rows[:-1]
    if rows.size and (inside := int((empty + start < rows[-1]).sum())):
        warn(f"Left out {inside} wholly empty row{'s' * (inside > 1)}.")
    return rows
