"""A file as a labelled table of floats, with the text columns that pass through to its outputs."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rankfold._core.errors import InputError, warn
from rankfold._core.matrix import as_matrix, float_type
from rankfold._core.settings import check_memory
from rankfold._files.content import read_content
from rankfold._files.source import Source
from rankfold._files.text.block import Block
from rankfold._files.text.grid import Style
from rankfold._files.text.spelling import Cells

ID_NAME = re.compile(r"(?i:(.*[_ .])?id)|.*[a-z]I[dD]")
_LABEL_NAME = re.compile(rf"(?i:|unnamed: 0|index|rownames|date)|{ID_NAME.pattern}")
_ORDER_NAME = re.compile(
    r"(?i)time|timestamp|datetime|year|month|week|day|sample|subject|datum|row|#|n[or]\."
)
_ISO_DATE = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_ANY_DATE = r"\d{1,4}[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{1,4}([ T].*)?"


@dataclass(frozen=True)
class Table:
    """A file's numbers, and its other columns by their place in the file, labels included."""

    numbers: pd.DataFrame
    others: dict[int, pd.Series]
    label_place: int | None
    style: Style

    @property
    def set_aside(self) -> list[Any]:
        """The names of the columns that are neither numbers nor labels."""
        labels = {self.label_place, *range(len(self.style.index))}
        return [text.name for place, text in self.others.items() if place not in labels]

    def like(self, values: Any) -> pd.DataFrame:
        """The file's columns in the file's order, with these values in place of its numbers."""
        frame = pd.DataFrame(np.asarray(values), columns=self.numbers.columns, copy=False)
        for place, text in self.others.items():
            frame.insert(place, text.name, text, allow_duplicates=True)
        return frame

    def by_row(self, columns: dict[str, Any]) -> pd.DataFrame:
        """One row for each of the file's: its label or its position, its text, then `columns`."""
        left = list(self.others.values())
        if self.label_place is None:
            left.insert(0, pd.Series(range(len(self.numbers)), name="row"))
        right = pd.DataFrame({name: np.asarray(values) for name, values in columns.items()})
        return pd.concat([*left, right], axis=1)


def read_table(
    path: str | PathLike[str],
    *,
    index: str | int | bool | None = None,
    text: Collection[str | int] = (),
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    variable: str | None = None,
) -> pd.DataFrame:
    """Read a table of numbers as a labelled DataFrame of floats, NaN where a cell is missing.

    The file may be CSV or other delimited text, a workbook, Parquet, .npy, .npz, .mat, Matrix
    Market or Octave text, compressed or not; "-" is standard input. Text columns are set aside
    with a `DataWarning`. A stray word among numbers, or a real ambiguity, is an `InputError`.

    Parameters
    ----------
    index
        The column of row labels, by name or by number from 1; False for none. Found if not given.
    text
        Columns to set aside although they hold numbers.
    header, decimal, encoding
        Whether a row names the columns; "." or ","; a codec. Each is found if not given.
    sheet, variable
        Which part of a workbook, or of a .npz, .mat or Octave file.
    """
    source = Source.of(path)
    content = read_content(
        source, header=header, decimal=decimal, encoding=encoding, sheet=sheet, variable=variable
    )
    table = as_table(content, source, index=index, text=[text] if isinstance(text, str) else text)
    if table.set_aside:
        warn(f"Set aside the text columns {table.set_aside} of {source.name}.")
    return table.numbers


def as_table(
    content: Any,
    source: Source,
    *,
    index: str | int | bool | None = None,
    text: Collection[str | int] = (),
) -> Table:
    """Sort the columns of what `read_content` found into labels, text and numbers."""
    if isinstance(content, Block):
        table = _from_block(content, index, text)
    elif isinstance(content, pd.DataFrame):
        table = _from_frame(content, source.name, index, text)
    else:
        table = _from_matrix(content, source)
    if table.numbers.empty:
        raise InputError(f"{source.name} has no column of numbers.")
    return table


def _from_block(block: Block, index: Any, text: Collection[str | int]) -> Table:
    count, file = block.cells.num_columns, block.grid.name
    names: list[Any] = [*(block.names or range(count))]
    aside = {position(names, name, file) for name in text}
    aside |= set(np.flatnonzero(block.plainly_text).tolist())
    parsed = block.parse_text(skip=aside)
    aside |= {column for column in parsed if not parsed[column].mostly_numbers}
    others = {column: _original(block, column, names[column]) for column in aside}
    label = _label_place(names, others, None if 0 in aside else parsed[0].values, index, file)
    if label is not None and label not in others:
        others[label] = _original(block, label, names[label])

    columns = block.cells.columns
    for column in set(range(count)).difference(others) if index is None else ():
        if _is_id(names[column], parsed[column].values if column in parsed else columns[column]):
            others[column] = _original(block, column, names[column])
    for column in sorted(parsed.keys() - others):
        block.refuse_strays(column, parsed[column], "set the column aside with --text or --index")
        columns[column] = parsed[column].values
    kept = [column for column in range(count) if column not in others]
    # Arrow gathers the columns into one array in a single pass, on all cores.
    numbers = pa.table({str(column): columns[column] for column in kept}).to_pandas()
    numbers.columns = [names[column] for column in kept] if block.names else range(len(kept))
    if label is not None:
        numbers.index = _labels(block.text(label)).rename(
            names[label] or None if block.names else None
        )
    return Table(numbers, dict(sorted(others.items())), label, block.style)


def _original(block: Block, column: int, name: Any) -> pd.Series:
    return pd.Series(block.original(column), name=name)


def _from_frame(stored: pd.DataFrame, file: str, index: Any, text: Collection[str | int]) -> Table:
    unlabelled = stored.index.equals(pd.RangeIndex(len(stored))) and stored.index.name is None
    levels = () if unlabelled else tuple(stored.index.names)
    frame = stored.reset_index(drop=unlabelled, allow_duplicates=True)
    names, columns = list(frame.columns), [column for _, column in frame.items()]
    aside = {place for place, column in enumerate(columns) if not _holds_numbers(column)}
    aside |= {*range(len(levels)), *(position(names, name, file) for name in text)}
    others = {place: columns[place] for place in aside}
    label = _label_place(names, others, columns[0], index, file) if columns else None
    if label is not None:
        others[label] = columns[label]
    for place in set(range(len(names))).difference(others) if index is None else ():
        if _is_id(names[place], columns[place]):
            others[place] = columns[place]
    numbers = frame.iloc[:, [place for place in range(len(names)) if place not in others]]
    if not numbers.empty:
        numbers = pd.DataFrame(as_matrix(numbers).values, columns=numbers.columns, copy=False)
    if label is not None:
        numbers.index = stored.index if label < len(levels) else pd.Index(others[label])
    return Table(numbers, dict(sorted(others.items())), label, Style(".parquet", index=levels))


def _holds_numbers(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" or pd.api.types.infer_dtype(column) in {"decimal", "empty"}


def _from_matrix(matrix: Any, source: Source) -> Table:
    if hasattr(matrix, "toarray"):
        size = 8.0 * matrix.shape[0] * matrix.shape[1]
        check_memory(size, f"A dense copy of {source.name}", "svd and complete keep it sparse.")
        matrix = matrix.toarray()
    suffix = {".npy": ".npy", ".npz": ".npy", ".mat": ".mat"}.get(source.suffix, ".csv")
    numbers = pd.DataFrame(matrix.astype(float_type(matrix.dtype), copy=False), copy=False)
    return Table(numbers, {}, None, Style(suffix, header=False))


def position(names: list[Any], wanted: str | int, file: str) -> int:
    """Find a column by its name, or by its number from 1."""
    if isinstance(wanted, str) and wanted in names:
        return names.index(wanted)
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise InputError(f"{file} has no column {wanted!r}. Give a name, or a number from 1.")


def _label_place(
    names: list[Any], text: dict[int, pd.Series], first: Any, index: Any, file: str
) -> int | None:
    """The first column, if it is text or is named like a label; or else a column of dates."""
    if index is not None:
        return None if index is False else position(names, 1 if index is True else index, file)
    if 0 in text or _LABEL_NAME.fullmatch(str(names[0])):
        return 0
    if _ORDER_NAME.fullmatch(str(names[0])) and _in_order(first):
        return 0
    return next((place for place in sorted(text) if _all_match(text[place][:99], _ANY_DATE)), None)


def _in_order(values: Any) -> bool:
    steps = np.diff(np.asarray(values, float))
    return bool((steps > 0).all() or (steps < 0).all())


def _is_id(name: Any, values: Any) -> bool:
    """Whether a column of numbers is named like an id, and has a whole number for each row."""
    if not ID_NAME.fullmatch(str(name)):
        return False
    values = pd.Series(np.asarray(values, float))
    return bool((values % 1 == 0).all()) and values.is_unique


def _labels(cells: Cells) -> pd.Index:
    """Whole numbers and ISO dates become such. 01/02/2024 stays text: it has two readings."""
    text = cells.to_pandas().str.strip()
    labels = pd.Index(text)
    if _all_match(text, r"0|-?[1-9]\d{0,17}"):
        return labels.astype("int64")
    if _all_match(text, _ISO_DATE):
        dates = pd.to_datetime(labels, format="ISO8601", errors="coerce")
        return labels if dates.hasnans else dates
    return labels


def _all_match(cells: pd.Series, pattern: str) -> bool:
    return all(part.astype(str).str.fullmatch(pattern).all() for part in (cells[:1], cells))
