"""Delimited text as records, each of which is cut into cells only when it is wanted."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rankfold._core.errors import InputError
from rankfold._files.text.spelling import GAP_WORDS, Cells, matches

QUOTED = r'"(?:[^"]++|"")*+"'
_GAPS = ["", "NaN", *GAP_WORDS, *map(str.upper, GAP_WORDS)]
_CHUNK = 2**20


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
    # Between tabs, a quote may be a letter like any other.
    quoting: bool = True


@dataclass(frozen=True)
class Grid:
    """UTF-8 `data`, whose records start at `offsets` and on `lines`, blank ones included.

    It is `quoted` if some of its cells stand in quotes, and `broken` if one of those holds a line
    break. A worksheet calls a line a "row", and has one for each record.
    """

    name: str
    data: bytes
    delimiter: str
    style: Style
    offsets: np.ndarray
    lines: np.ndarray
    quoted: bool
    broken: bool
    encoding: str = "utf_8"
    noun: str = "line"

    @classmethod
    def of(cls, name: str, data: bytes, delimiter: str, style: Style) -> Grid:
        """Join the lines that a quoted cell runs over."""
        offsets, mark = _line_offsets(data), re.escape(delimiter)
        opening = rf'"(?<![^{mark}\r\n]")'.encode()
        quoted = b'"' in data and re.search(opening, data) is not None
        opens, end = np.ones(len(offsets), bool), 0
        cell = rf'(?:{QUOTED}|(?:[^"{mark}\r\n][^{mark}\r\n]*+)?)'
        record = rf"{cell}(?:{mark}{cell})*+(?:\r\n|\r|\n|$)"
        if quoted:
            # Arrow's expressions never backtrack, and have no mark to forbid it.
            whole = matches(_records(data, offsets), "^" + re.sub(r"(?<=[*+])\+", "", record))
            for line in np.flatnonzero(~whole).tolist():
                if offsets[line] < end:
                    continue
                if found := re.compile(record.encode()).match(data, offsets[line]):
                    end = found.end()
                    opens[line + 1 : offsets.searchsorted(end)] = False
                elif delimiter == "\t":
                    opens[:], quoted = True, False
                    break
                else:
                    raise InputError(f"{name}, line {line + 1}: a quote is out of place.")
        lines = np.flatnonzero(opens[:-1]) + 1
        style = replace(style, quoting=quoted or delimiter != "\t")
        return cls(name, data, delimiter, style, offsets[opens], lines, quoted, not opens.all())

    @cached_property
    def records(self) -> pa.Array:
        return _records(self.data, self.offsets)

    def starting(self, initials: str, pattern: str) -> np.ndarray:
        """The records that match. Only those that open with one of the `initials` are tried."""
        possible = np.isin(np.arange(256), list(initials.encode()))
        rows = np.flatnonzero(possible[np.frombuffer(self.data, np.uint8)[self.offsets[:-1]]])
        return rows[matches(self.records.take(rows), pattern)]

    def split(self, rows: np.ndarray) -> pa.Array:
        """A list of cells for each of these records, with their quotes."""
        text = pc.utf8_rtrim(self.records.take(rows).cast(pa.string()), "\r\n")
        if not self.quoted:
            return pc.split_pattern(text, self.delimiter)
        mark = re.escape(self.delimiter)
        cell = re.compile(rf"{mark}({QUOTED}|[^{mark}]*)")
        cells = [cell.findall(self.delimiter + record) for record in text.to_pylist()]
        return pa.array(cells, pa.list_(pa.string()))

    def unquoted(self, cells: Cells) -> Cells:
        if not self.quoted:
            return cells
        inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
        return pc.if_else(pc.starts_with(cells, '"'), inner, cells)

    def read(
        self, rows: np.ndarray, width: int, floats: Iterable[int] = (), decimal: str = "."
    ) -> pa.Table:
        """These records as columns, on all cores: of text, or of `floats` if those all are such."""
        text = pa.py_buffer(self.data)[self.offsets[rows[0]] : self.offsets[rows[-1] + 1]]
        if rows[-1] - rows[0] >= len(rows):
            text = self.records.take(rows).buffers()[2]
        # A block holds whole records, and costs a fixed amount for each column.
        block = min(2**20 + 2**12 * width + 2 * int(np.diff(self.offsets).max()), 2**31 - 1)
        cutting = pyarrow.csv.ParseOptions(
            delimiter=self.delimiter,
            quote_char=self.quoted and '"',
            newlines_in_values=self.broken,
        )
        names = list(map(str, range(width)))
        as_text = dict.fromkeys(names, pa.string())
        for types in as_text | dict.fromkeys(map(str, floats), pa.float64()), as_text:
            with suppress(pa.ArrowInvalid):
                return pyarrow.csv.read_csv(
                    text,
                    pyarrow.csv.ReadOptions(column_names=names, block_size=block),
                    cutting,
                    pyarrow.csv.ConvertOptions(
                        check_utf8=False,
                        column_types=types,
                        null_values=_GAPS,
                        decimal_point=decimal,
                    ),
                )
        widths = np.asarray(pc.list_value_length(self.split(rows)))
        raise self.ragged(rows[np.argmax(widths != width)], width)

    def ragged(self, row: int, width: int) -> InputError:
        (cells,) = self.split(np.array([row])).to_pylist()
        return InputError(
            f"{self.name}, line {self.lines[row]}: it has {len(cells)} cells where the table has "
            f"{width}, starting with {cells[0][:40]!r}. Leave a missing cell empty, and put "
            "quotes round a cell that holds the separator. If that is not "
            f"{self.delimiter!r}, give --sep."
        )

    def error(self, row: int, column: object, problem: str) -> InputError:
        """An error that names a cell."""
        where = f"{self.noun} {self.lines[row]}, column {column!r}"
        return InputError(f"{self.name}, {where}: {problem}")


def _line_offsets(data: bytes) -> np.ndarray:
    """Where each line starts, and where the last one ends. A line may end in CR alone."""
    text = np.frombuffer(data, np.uint8)

    def after(mark: bytes) -> np.ndarray:
        # A chunk stays in the cache, and one search shows that most files have no CR.
        starts = range(data.find(mark) % (len(data) + 1), len(data) - 1, _CHUNK)
        found = [np.flatnonzero(text[:-1][at : at + _CHUNK] == ord(mark)) + at + 1 for at in starts]
        return np.concatenate([np.empty(0, np.int64), *found])

    returns = after(b"\r")
    ends = np.concatenate([[0], after(b"\n"), returns[text[returns] != ord("\n")], [len(data)]])
    return np.sort(ends, kind="stable")[: len(data) + 1]


def _records(data: bytes, offsets: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
