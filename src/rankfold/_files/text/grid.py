"""A rectangle of text cells, as cut from a delimited file or a worksheet, and its file's style."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from rankfold._core.errors import InputError


@dataclass(frozen=True)
class Style:
    """How a table was written, so that its outputs can be written in the same way."""

    suffix: str = ".csv"
    delimiter: str = ","
    decimal: str = "."
    header: bool = True
    # Excel takes a CSV file for UTF-8 only if it starts with a byte-order mark.
    mark: bool = False
    newline: str = "\n"


@dataclass(frozen=True)
class Grid:
    """The rows of full width, titles and header included. Of a large file, `cells` has the first.

    `body(start, floats, decimal)` gives every row from `start` on, and may give the columns listed
    in `floats` as floats. `lines(start, count)` gives the lines in the file of those `count` rows,
    and `line` that of one. `typed` holds a worksheet's cells before they became text. `later` has a
    few cells from further down, to show the decimal mark of a file that starts with whole numbers.
    """

    name: str
    cells: pa.Table
    body: Callable[[int, Sequence[int], str], pa.Table]
    line: Callable[[int], int]
    lines: Callable[[int, int], Any]
    style: Style
    typed: list[list[Any]] | None = None
    later: Sequence[str] = ()
    encoding: str = "utf_8"

    def row(self, position: int) -> list[str]:
        return [cell.strip() for cell in flatten(self.cells.slice(position, 1)).to_pylist()]

    def error(self, row: int, column: object, problem: str) -> InputError:
        """An error that names a cell."""
        noun = "line" if self.typed is None else "row"
        return InputError(f"{self.name}, {noun} {self.line(row)}, column {column!r}: {problem}")


def text_table(rows: Sequence[Sequence[str]]) -> pa.Table:
    """Rows of equal length as a table of strings."""
    cells = pa.array([cell for column in zip(*rows, strict=True) for cell in column], pa.string())
    columns = [cells.slice(start, len(rows)) for start in range(0, len(cells), len(rows))]
    return pa.table(columns, names=[str(position) for position in range(len(columns))])


def flatten(cells: pa.Table) -> pa.Array:
    """All the cells in one array, column after column."""
    return pa.concat_arrays([chunk for column in cells.columns for chunk in column.chunks])
