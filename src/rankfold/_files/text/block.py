"""Find the block of data in a grid: under its titles and header, above its totals and notes."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._core.errors import InputError, warn
from rankfold._engine.threads import run
from rankfold._files.text.grid import Grid, Style, flatten
from rankfold._files.text.header import find_header, has_labels
from rankfold._files.text.spelling import (
    DOUBTFUL,
    EMPTY,
    LIMIT,
    MEASURE,
    NUMBER,
    WORD,
    Cells,
    Parsed,
    decimal_mark,
    gaps,
    kinds,
    matches,
    parse_numbers,
    unescape,
)

_SAMPLE_CELLS = 20_000
_NOTE = re.compile(r"[*©]|(sources?|notes?)\b.*:", re.IGNORECASE)
# Leading zeros, a telephone's plus, or more digits than a float holds: arithmetic would spoil it.
_CODE = r"^\s*(0\d+|\+\d{8,}|9\d{15}|\d{17,})\s*$"
_TOTAL = re.compile(
    r"((grand |sub-?)?totals?|sum(me)?|gesamt|averages?|avg\.?|mean|median"
    r"|st(an)?d(ard)?\.? ?dev\w*)( \(.*\))?:?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Block:
    """The data rows of a grid, and the columns that have a name or a value.

    `rows` count from the grid's row `start`, and `places` are the grid's columns. `header` has the
    names as they are spelled. `plainly_text` marks the columns whose first cells are all words.
    The grid has `count` rows from `start` on, and the user's words for a gap are `missing`.
    """

    grid: Grid
    start: int
    rows: np.ndarray
    places: list[int]
    cells: pa.Table
    names_row: int | None
    header: list[str] | None
    decimal: str
    plainly_text: np.ndarray
    count: int
    missing: Sequence[str] = ()

    @cached_property
    def names(self) -> list[str] | None:
        return self.header and [name.strip() for name in self.header]

    @property
    def lines(self) -> np.ndarray:
        """Where each row starts in the file, from 1."""
        return self.grid.lines(self.start, self.count).take(self.rows, mode="clip")

    @property
    def style(self) -> Style:
        return replace(self.grid.style, decimal=self.decimal, header=self.names is not None)

    def parse(self, column: int) -> Parsed:
        return parse_numbers(self.blanked(self.cells[column]), self.decimal)

    @cached_property
    def text_columns(self) -> list[int]:
        """The columns that did not come as floats."""
        return [at for at, kind in enumerate(self.cells.schema.types) if kind == pa.string()]

    def blanked(self, cells: Cells) -> Cells:
        if not self.missing:
            return cells
        if cells.type != pa.string():
            numbers = parse_numbers(pa.array(self.missing), self.decimal).values
            return pc.if_else(pc.is_in(cells, pa.array(numbers)), None, cells)
        listed = pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(self.missing))
        return pc.if_else(listed, "", cells)

    def parse_text(self, skip: Collection[int]) -> dict[int, Parsed]:
        """Parse, on all cores, the columns that did not come as floats."""
        text, parsed = [at for at in self.text_columns if at not in skip], {}
        run(lambda i: parsed.update({text[i]: self.parse(text[i])}), len(text))
        return parsed

    def text(self, column: int) -> Cells:
        """A column's cells as they are spelled."""
        is_text = self.cells[column].type == pa.string()
        cells = self.cells[column] if is_text else self._spelled[self.places[column]]
        return _unescaped(self.grid, cells)

    def holds_codes(self, column: int) -> bool:
        """Whether a column is all whole numbers, some of which only text can hold."""
        cells = self.cells[column]
        if cells.type != pa.string() or not _all_digits(cells[:32]):
            return False
        return bool(matches(cells, _CODE).any()) and _all_digits(cells)

    def without(self, rows: np.ndarray) -> Block:
        kept = np.delete(np.arange(self.rows.size), rows)
        return replace(self, rows=self.rows[kept], cells=self.cells.take(kept))

    def refuse_strays(self, column: int, parsed: Parsed, other_fix: str) -> None:
        """Stop at the first cell of a numeric column that is not a number."""
        if not parsed.strays.size:
            return
        cells = self.cells[column]
        row = int(parsed.strays[matches(cells.take(parsed.strays), LIMIT).argmin()])
        problem = (
            f"is not a number like the others (the decimal mark is {self.decimal!r}). "
            f"Correct it, leave it empty, or {other_fix}."
            if parsed.limits is None
            else f"is a limit, not a value. Fill it with `rankfold complete` first, or {other_fix}."
        )
        raise self.error(row, column, f"{cells[row].as_py()[:40]!r} {problem}")

    def refuse_doubts(self, column: int, parsed: Parsed) -> None:
        """Stop at none or nil. None, as Python writes it, is a gap."""
        rows = np.flatnonzero(np.isnan(parsed.values))
        if self.cells[column].type != pa.string() or not rows.size:
            return
        cells = pc.utf8_trim_whitespace(self.blanked(self.cells[column].take(rows)))
        doubtful, python = matches(cells, DOUBTFUL), matches(cells, "^None$")
        if (asked := doubtful & ~python).any():
            word = cells[int(asked.argmax())].as_py()
            problem = f"{word!r} may mean zero, or missing. Write 0, or give --missing {word}."
            raise self.error(int(rows[asked.argmax()]), column, problem)
        if python.any():
            warn(f"Read None in {self.grid.name} as missing. Where it means zero, write 0.")

    def name_of(self, column: int) -> str | int:
        return self.names[column] if self.names and self.names[column] else self.places[column] + 1

    def error(self, row: int, column: int, problem: str) -> InputError:
        return self.grid.error(self.start + int(self.rows[row]), self.name_of(column), problem)

    @cached_property
    def _spelled(self) -> pa.Table:
        return _taken(self.grid.body(self.start, (), self.decimal), self.rows)


def find_block(grid: Grid, header: bool | None, decimal: str | None, keep_totals: bool) -> Block:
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
    plain &= ~_may_be_codes(first_cells, held[start:])
    body = grid.body(start, [int(place) for place in np.flatnonzero(plain) if place > 1], decimal)
    rows = _data_rows(body, has_labels(held[start:]), keep_totals)
    cells = _taken(body, rows)

    blank = np.flatnonzero((held[start if names_row is None else names_row :] == EMPTY).all(axis=0))
    unused = {place for place in blank.tolist() if _empty(cells[place]).all()}
    places, names = [place for place in range(cells.num_columns) if place not in unused], None
    if names_row is None:
        places = list(range(places[0], places[-1] + 1))
    else:
        names = _unescaped(grid, flatten(grid.cells.slice(names_row, 1))).take(places).to_pylist()
        names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes it
    below = held[start:, places]
    text = ((below == WORD).sum(axis=0) >= 24) & ~np.isin(below, [NUMBER, MEASURE]).any(axis=0)
    cells = cells.select(places)
    return Block(grid, start, rows, places, cells, names_row, names, decimal, text, body.num_rows)


def _taken(body: pa.Table, rows: np.ndarray) -> pa.Table:
    return body[: rows.size] if rows[-1] + 1 == rows.size else body.take(rows)


def _unescaped(grid: Grid, cells: Cells) -> Cells:
    """A worksheet needs no apostrophe to keep text from being a formula, so has none to remove."""
    return unescape(cells) if grid.typed is None else cells


def _may_be_codes(cells: Cells, held: np.ndarray) -> np.ndarray:
    """The columns that start with a code, or with digits of one width, as zip codes do."""
    digits, codes = (
        matches(cells, kind).reshape(held.shape, order="F") for kind in (r"^\d\d+$", _CODE)
    )
    widths = np.asarray(pc.binary_length(cells)).reshape(held.shape, order="F")
    alike = digits & (widths == (widths * digits).max(axis=0))
    return codes.any(axis=0) | (alike | (held != NUMBER)).all(axis=0)


def _all_digits(cells: Cells) -> bool:
    return bool(gaps(cells.filter(~matches(cells, r"^\s*\+?\d+\s*$"))).all())


def _data_rows(body: pa.Table, labelled: bool, keep_totals: bool) -> np.ndarray:
    """The rows that are not empty, without the notes and totals at the end."""
    empty = np.flatnonzero(_empty(body[0]))
    for column in body.itercolumns():
        if not empty.size:
            break
        empty = empty[_empty(column.take(empty))]
    rows = np.delete(np.arange(body.num_rows), empty)
    while rows.size > 1 and (remark := _remark(body, rows, labelled, keep_totals)):
        warn(f"Left out the last row, {remark[:40]!r}, as a total or a note.")
        rows = rows[:-1]
    if inside := int((empty < rows[-1]).sum()):
        warn(f"Left out {inside} wholly empty row{'s' * (inside > 1)}.")
    return rows


def _remark(body: pa.Table, rows: np.ndarray, labelled: bool, keep_totals: bool) -> str | None:
    """The text that starts the last row, if that row is a total or a note."""
    cells = (column[rows[-1]].as_py() for column in body.itercolumns())
    filled = filter(None, ("" if cell is None else str(cell).strip() for cell in cells))
    first, alone = next(filled), next(filled, None) is None
    # A label whose cells are all gaps is a row of data, unless an empty row cuts it off.
    apart = not labelled or rows[-1] - rows[-2] > 1 or _NOTE.match(first)
    note = alone and apart and kinds(pa.table({"cell": [first]})).item() == WORD
    # SUM is a ticker, and Average a grade that other rows have too. Arithmetic judges those.
    total = not keep_totals and _TOTAL.fullmatch(first) and not re.fullmatch("[A-Z]{3,4}", first)
    text = [cells[: rows[-1]] for cells in body.columns[:3] if total and cells.type == pa.string()]
    repeats = any(pc.any(pc.equal(cells, first)).as_py() for cells in text)
    return first if note or (total and not repeats) else None


def _empty(cells: Cells) -> np.ndarray:
    return matches(cells, r"^\s*$") if cells.type == pa.string() else np.asarray(cells.is_null())
