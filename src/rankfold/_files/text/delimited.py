"""The encoding and the separator of a text file."""

from __future__ import annotations

import codecs
import io
import re
from dataclasses import replace

from charset_normalizer import from_bytes
from clevercsv import Detector

from rankfold._core.errors import InputError
from rankfold._files.source import Source, reading
from rankfold._files.text.grid import QUOTED, Grid, Style

# Given every code page, the detector takes a few accents among numbers for Arabic or Japanese.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAMPLE_BYTES = 2**10
_HEAD_BYTES = 2**16
_WHOLE_RECORDS = re.compile(rb'^(?:(?:[^"\n]|"[^"]*")*+\n)*+')
_CRLF = re.compile(rb"[^\r\n]*\r\n")
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")
# Single numbers with decimal commas, which may as well be pairs of whole numbers.
_ONE_COLUMN = re.compile(
    rb"(?P<name>[^-\d,\n][^,;\t\n]*\n+)*(?=[^,]*,)(?:-?[\d.]+(?:,\d+)? *\n+|NA\n+)++"
)


def read_delimited(
    source: Source, encoding: str | None, sep: str | None, decimal: str | None
) -> Grid:
    """Cut a text file into records, whatever its encoding and separator."""
    name, data, encoding = source.name, source.data, encoding or _encoding(source)
    if encoding != "utf_8":
        with reading(name, "text"):
            data = data.decode(encoding).encode()
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"")
    if _CONTROL.search(data, 0, 128):
        raise _not_text(name)
    suffix = ".tsv" if source.suffix == ".tsv" else ".csv"
    newline = "\r\n" if _CRLF.match(data) else "\n"
    style = Style(suffix, mark=len(data) != len(source.data), newline=newline)

    sep = sep or ("\t" if suffix == ".tsv" else _delimiter(data, decimal, name))
    sep = sep.replace(r"\t", "\t")
    if len(sep.encode()) > 1:
        data, sep = data.replace(sep.encode(), b"\t"), "\t"
    mark = re.escape(sep)
    if sep == " ":
        data = _single_spaces(data)
    elif re.search(rf'{mark} +"(?!")'.encode(), data[:_HEAD_BYTES]):
        # Spaces belong to their cell, unless they stand between a separator and a quote.
        data = re.sub(rf"(?<![^{mark}\r\n]) *({QUOTED})".encode(), rb"\1", data)
    grid = Grid.of(name, data, sep, replace(style, delimiter=sep.replace(" ", ",")))
    return replace(grid, encoding=encoding)


def _encoding(source: Source) -> str:
    """The first that fits. Numbers are no prose, so the least of the text is judged as such."""
    # An ASCII file shows all that it can in its first lines.
    data = source.data[:_HEAD_BYTES] if source.data.isascii() else source.data
    found = from_bytes(
        data, steps=1, chunk_size=1, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if found is None:
        raise _not_text(source.name)
    return found.encoding


def _not_text(name: str) -> InputError:
    return InputError(
        f"{name} is not text in UTF-8, UTF-16 or Windows-1252. If it is a binary file, give it "
        "the suffix of a format that rankfold reads, or export it as CSV or Parquet. If it is "
        "text, name its encoding, as in --encoding cp1251."
    )


def _delimiter(data: bytes, decimal: str | None, name: str) -> str:
    """Ask the detector, which is slow, about a few lines. One column is said to have tabs."""
    if re.match(rb"\w+::\w+::", data):  # MovieLens 1M and 10M
        return "::"
    head = b"".join(io.BytesIO(data).readlines(_HEAD_BYTES))
    if single := _ONE_COLUMN.fullmatch(head.replace(b"\r", b"\n").strip() + b"\n"):
        if single["name"] and decimal is None:
            raise InputError(
                f"{name} has one name above lines like 1,5. Give --decimal , for one column with "
                "decimal commas, or --decimal . for two columns under a title."
            )
        return "\t" if decimal == "," else ","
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
        raise InputError(f"Cannot tell what separates the cells of {name}. Give --sep.")
    return dialect.delimiter or "\t"


def _single_spaces(data: bytes) -> bytes:
    """Columns aligned with spaces, as cells with one space between them."""
    data = re.sub(rb"  +", b" ", b"\n" + data.replace(b"\r\n", b"\n").replace(b"\t", b" "))
    return data.replace(b"\n ", b"\n").replace(b" \n", b"\n").rstrip(b" ")[1:]
