"""Delimited text, cut into a grid.

The first lines, where titles and odd headers live, go through the `csv` module. The body of a
large file goes through Arrow on all cores, unless it too has irregular lines.
"""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from charset_normalizer import from_bytes
from clevercsv import Detector

from rankfold._core.errors import InputError
from rankfold._files.source import Source, reading
from rankfold._files.text.grid import Grid, Style, text_table
from rankfold._files.text.spelling import GAP_WORDS

# Given every code page, the detector takes a few accents among numbers for Arabic or Japanese.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAMPLE_BYTES = 2**11
_HEAD_BYTES = 2**16
_HEAD_LINES = 12
_WHOLE_RECORDS = re.compile(rb'^(?:(?:[^"\n]|"[^"]*")*+\n)*+')
_CRLF = re.compile(rb"[^\r\n]*\r\n")
_ONE_COLUMN = re.compile(
    rb"(?:(?P<name>[^-\d,\n][^,;\t\n]*)\n+)*(?P<numbers>(?:-?[\d.]+(?:,\d+)? *\n+|NA\n+)++)"
)
_STARTS_AS_NUMBER = re.compile(r"\s*[-+]?[.,]?\d")


class _Record(NamedTuple):
    line: int
    offset: int
    cells: list[str]


def read_delimited(source: Source, encoding: str | None, decimal: str | None) -> Grid:
    """Cut a text file into cells, whatever its encoding and separator."""
    name, encoding = source.name, encoding or _encoding(source)
    data = source.data
    if encoding != "utf_8":
        with reading(name, "text"):
            data = data.decode(encoding).encode()
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"")
    marked, newline = len(data) != len(source.data), "\r\n" if _CRLF.match(data) else "\n"
    if re.match(rb"\w+::\w+::", data):  # MovieLens 1M and 10M
        data = data.replace(b"::", b"\t")
    delimiter = "\t" if _is_one_column(data, decimal, name) else _delimiter(data, name)
    if delimiter == " ":
        data = _single_spaces(data)

    head, large = _head(_records(data, delimiter, name))
    if not head:
        raise InputError(f"{name} is empty.")
    lengths = Counter(len(record.cells) for record in head)
    width = max(lengths, key=lambda length: (length * lengths[length], length))
    top = list(_full_rows(head, width, name))
    cells = text_table([record.cells for record in top])

    def rows(start: int) -> Iterator[_Record]:
        return islice(_full_rows(_records(data, delimiter, name), width, name), start, None)

    def body(start: int, floats: Sequence[int], decimal: str) -> pa.Table:
        if not large or start >= len(top):
            return cells[start:]
        for attempt in floats, ():
            with suppress(pa.ArrowInvalid):
                return _regular_rows(data, top[start].offset, delimiter, width, attempt, decimal)
        return text_table([record.cells for record in rows(start)])

    def lines(start: int, count: int) -> np.ndarray:
        end = max(len(data) - _SAMPLE_BYTES, 0) + len(data[-_SAMPLE_BYTES:].rstrip(b"\r\n"))
        if data.count(b"\n", top[start].offset, end) + 1 == count:
            return top[start].line + np.arange(count)
        return np.array([record.line for record in rows(start)])

    suffix = ".tsv" if source.suffix == ".tsv" else ".csv"
    style = Style(suffix, "," if delimiter == " " else delimiter, mark=marked, newline=newline)
    later = _marked_cells(data, delimiter) if large and delimiter != "," else []
    return Grid(
        name, cells, body, lambda row: next(rows(row)).line, lines, style, None, later, encoding
    )


def _encoding(source: Source) -> str:
    """The first that fits. Numbers are no prose, so the least of the text is judged as such."""
    found = from_bytes(
        source.data, steps=1, chunk_size=1, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if found is None:
        raise InputError(
            f"{source.name} is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding, "
            "as in --encoding cp1251, or give the file the suffix of its format."
        )
    return found.encoding


def _is_one_column(data: bytes, decimal: str | None, name: str) -> bool:
    """Whether the lines are single numbers with decimal commas, and not pairs of whole numbers."""
    head = data if len(data) < _HEAD_BYTES else data[:_HEAD_BYTES].rpartition(b"\n")[0]
    found = _ONE_COLUMN.fullmatch(head.replace(b"\r", b"\n").strip() + b"\n")
    if not found or b"," not in found["numbers"]:
        return False
    if found["name"] and decimal is None:
        raise InputError(
            f"{name} has one name above lines like 1,5. Give --decimal , for one column with "
            "decimal commas, or --decimal . for two columns under a title."
        )
    return decimal == ","


def _delimiter(data: bytes, name: str) -> str:
    """Ask the detector, which is slow, about a few lines."""
    # The middle of the head is clear of preambles and footnotes.
    middle = max(min(len(data), _HEAD_BYTES) - _SAMPLE_BYTES, 0) // 2
    start = len(_WHOLE_RECORDS.findall(data, 0, middle)[0])
    sample = data[start : start + _SAMPLE_BYTES]
    if len(sample) == _SAMPLE_BYTES:
        sample = _WHOLE_RECORDS.findall(sample)[0] or sample
    # The detector would weigh these as quotes and escapes, and give up when they tie.
    sample = sample.translate(None, b"'~\\")
    with reading(name, "a table"):
        dialect = Detector().detect(sample.decode(errors="ignore"), [",", ";", "\t", "|", " "])
    if dialect is None:
        raise InputError(f"Cannot tell what separates the cells of {name}. Save it as CSV.")
    # One column has no separator, and a tab leaves its decimal commas alone.
    return dialect.delimiter or "\t"


def _head(records: Iterator[_Record]) -> tuple[list[_Record], bool]:
    """The first records, and whether more follow."""
    head: list[_Record] = []
    for record in records:
        if record.offset > _HEAD_BYTES and len(head) >= _HEAD_LINES:
            return head, True
        head.append(record)
    return head, False


def _marked_cells(data: bytes, delimiter: str) -> list[str]:
    """The cells round the first point and the first comma below the head."""
    places = (data.find(mark, _HEAD_BYTES) for mark in (b".", b","))
    texts = (data[at - 64 : at + _SAMPLE_BYTES].decode(errors="ignore") for at in places if at > 0)
    return [cell for text in texts for cell in re.split(rf'[{delimiter}"\r\n]', text)[1:-1]]


def _single_spaces(data: bytes) -> bytes:
    """Columns aligned with spaces, as cells with one space between them and no comment lines."""
    data = re.sub(rb"  +", b" ", b"\n" + data.replace(b"\r\n", b"\n").replace(b"\t", b" ") + b"\n")
    data = data.replace(b"\n ", b"\n").replace(b" \n", b"\n")
    return re.sub(rb"\n[#%](?!N/A|[A-Z/0]+[!?] ).*", b"\n", data)[1:]


def _records(data: bytes, delimiter: str, name: str) -> Iterator[_Record]:
    """Yield each record that is not a blank line, with the offset of its first byte."""
    offset = end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for text in io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""):
            end += len(text.encode())
            yield text

    # Spaces belong to their cell, unless they stand between a separator and a quote.
    padded = re.search(rf'\{delimiter} +"'.encode(), data[:_HEAD_BYTES]) is not None
    reader, line = csv.reader(lines(), delimiter=delimiter, skipinitialspace=padded, strict=True), 1
    try:
        for cells in reader:
            if len(cells) > 1 or "".join(cells).strip():
                yield _Record(line, offset, cells)
            line, offset = reader.line_num + 1, end
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: a quote is out of place ({error}).") from None


def _regular_rows(
    data: bytes, start: int, delimiter: str, width: int, floats: Sequence[int], decimal: str
) -> pa.Table:
    """The records from a byte on. Raises `ArrowInvalid` unless all are as expected."""
    quoted = data.find(b'"', start) >= 0
    if quoted and data.count(b'"', start) % 2:
        raise pa.ArrowInvalid("Arrow would take all that follows an open quote as one cell.")
    types = {str(place): pa.string() for place in range(width)}
    types |= {str(place): pa.float64() for place in floats}
    gaps = ["", "NaN", *GAP_WORDS, *map(str.upper, GAP_WORDS)]
    # Each block costs a fixed amount for each column.
    block = min(2**20 + 2**12 * width, 2**30)
    return pyarrow.csv.read_csv(
        pa.py_buffer(data)[start:],
        pyarrow.csv.ReadOptions(column_names=list(types), block_size=block),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=quoted),
        pyarrow.csv.ConvertOptions(
            column_types=types, null_values=gaps, decimal_point=decimal, check_utf8=False
        ),
    )


def _full_rows(records: Iterable[_Record], width: int, name: str) -> Iterator[_Record]:
    """Yield the records that have `width` cells. Only titles, comments and footnotes may not."""
    records = iter(records)
    above: list[_Record] = []
    while len((first := next(records)).cells) != width:
        above.append(first)
    for record in above:
        if _STARTS_AS_NUMBER.match(record.cells[-1]) and 2 * len(record.cells) > max(width, 4):
            raise _ragged(record, width, name)
    if above and above[-1].line == first.line - 1:
        yield from _uneven_header(above[-1], first, name)
    footnote = None
    for record in chain([first], records):
        if len(record.cells) == width:
            if footnote:
                raise _ragged(footnote, width, name)
            yield record
        elif "".join(record.cells).strip() and not record.cells[0].lstrip().startswith("#"):
            if any(map(_STARTS_AS_NUMBER.match, record.cells)):
                raise _ragged(record, width, name)
            footnote = footnote or record


def _uneven_header(record: _Record, below: _Record, name: str) -> Iterator[_Record]:
    """Yield the line just above the table, evened out, if it is a header and not a title."""
    cells, width = record.cells, len(below.cells)
    numbers_below = 2 * sum(bool(_STARTS_AS_NUMBER.match(cell)) for cell in below.cells) >= width
    if len(cells) < 2 or cells[0].startswith("#") or not numbers_below:
        return
    if _STARTS_AS_NUMBER.match(cells[0]):
        raise _ragged(record, width, name)
    if len(cells) == width - 1:
        # Either the rows end in a separator, or R left the column of row names unnamed.
        yield record._replace(cells=["", *cells] if below.cells[-1].strip() else [*cells, ""])
    elif len(cells) > width and not "".join(cells[width:]).strip():
        yield record._replace(cells=cells[:width])
    elif len(cells) > 2:
        raise _ragged(record, width, name)


def _ragged(record: _Record, width: int, name: str) -> InputError:
    return InputError(
        f"{name}, line {record.line}: it has {len(record.cells)} cells where the table has "
        f"{width}, starting with {record.cells[0][:40]!r}. Leave a missing cell empty, and put "
        "quotes round a cell that holds the separator."
    )
