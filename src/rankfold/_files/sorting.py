"""Sort a file's columns into numbers, text, ids and row labels, and leave out its totals."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._core.errors import InputError, warn
from rankfold._core.matrix import as_matrix, float_type
from rankfold._core.settings import check_memory
from rankfold._description.columns import is_id
from rankfold._files.columns import Columns, Wishes, position
from rankfold._files.labels import identifies, label_places, spelled_labels
from rankfold._files.source import Source
from rankfold._files.text.block import Block
from rankfold._files.text.grid import Style
from rankfold._files.text.spelling import DOUBTFUL, LIMIT, Cells, Parsed, matches, parse_numbers
from rankfold._files.text.totals import TOTAL_WORD, find_totals

_OR_LEVELS = "give --missing WORD, --kinds COLUMN=category or --text COLUMN"
# Totals are named at the left of a table.
_NAMING_COLUMNS = 3
_MOST_SLIPS = 0.05


def sort_columns(content: Any, source: Source, wishes: Wishes) -> Columns:
    if isinstance(content, Block):
        return _of_block(content, wishes)
    if isinstance(content, pd.DataFrame):
        columns = _of_frame(content, np.arange(len(content)), source.name, wishes)
    else:
        columns = _of_matrix(content, source, wishes)
    return columns.with_strays({}) if wishes.pass_strays else columns


def _of_block(block: Block, wishes: Wishes) -> Columns:
    count, file = block.cells.num_columns, block.grid.name
    names: list[Any] = [*(block.names or range(count))]
    kinds = wishes.kinds_by_place(names, file)
    block = replace(block, missing=wishes.missing)
    text, ids, parsed = _parsed(block, kinds)
    places, cells = [at for at in range(count) if at not in text], block.cells.columns
    numbers = pd.DataFrame(index=range(block.rows.size))
    if places:
        # Arrow gathers the columns into one array in a single pass, on all cores.
        floats = {str(at): parsed[at].values if at in parsed else cells[at] for at in places}
        numbers = _blanking(pa.table(floats).to_pandas(), wishes.missing, block.decimal)
        numbers.columns = [names[at] for at in places]
    if not wishes.keep_totals:
        naming = [cells[at] for at in block.text_columns if at < _NAMING_COLUMNS and at in text]
        totals = _totals_among_numbers(block, parsed)
        totals = totals if totals.size else _totals(numbers, naming)
        if 0 < totals.size < len(numbers):
            _announce(block.lines[totals], "line" if block.grid.typed is None else "row")
            return _of_block(block.without(totals), wishes)
        _mention_kept(block, naming)

    columns = Columns(names, numbers, places, {}, block.style, frozenset(ids), block=block)
    columns = replace(columns, others={at: columns.original(at) for at in sorted(text)})
    columns = _with_labels(columns, file, wishes)
    measured = {at: parsed[at] for at in columns.places if at in parsed}
    limits, strays = {}, {}
    for place, column in measured.items():
        block.refuse_doubts(place, column)
        if column.limits is not None:
            limits[place] = column
        elif wishes.pass_strays and _are_slips(column.strays, cells[place], columns.numbers):
            strays[place] = column.strays
        else:
            block.refuse_strays(place, column, _OR_LEVELS)
    columns = replace(columns, limits=limits)
    return columns.with_strays(strays) if wishes.pass_strays else columns


def _are_slips(rows: np.ndarray, cells: Cells, numbers: pd.DataFrame) -> bool:
    """Words that are many or repeat are codes, and a row with no number is a heading."""
    if not 0 < rows.size <= max(_MOST_SLIPS * len(numbers), 1):
        return False
    words, in_data = cells.take(rows), numbers.iloc[rows].notna().any(axis=1).all()
    return bool(in_data) and len(words.unique()) == rows.size and not matches(words, LIMIT).any()


def _parsed(block: Block, kinds: dict[int, str]) -> tuple[set[int], set[int], dict[int, Parsed]]:
    """The columns of text; those of them that are ids; and the numbers in the rest."""
    words = set(np.flatnonzero(block.plainly_text).tolist())
    unsure = [at for at in block.text_columns if at not in words]
    codes = {at for at in unsure if kinds.get(at) in (None, "category") and block.holds_codes(at)}
    ids = {at for at, kind in kinds.items() if kind == "label"} | codes.difference(kinds)
    text = words | codes | ids | {at for at, kind in kinds.items() if kind == "text"}
    parsed = block.parse_text(skip=text)
    for at, column in parsed.items():
        levels = kinds.get(at) == "category" and column.strays.size
        only_none = np.isnan(column.values).all() and matches(block.cells[at], DOUBTFUL).any()
        if levels or only_none or not column.mostly_numbers:
            text.add(at)
    return text, ids, {at: column for at, column in parsed.items() if at not in text}


def _of_frame(stored: pd.DataFrame, rows: np.ndarray, file: str, wishes: Wishes) -> Columns:
    index = stored.index if rows.size == len(stored) else stored.index[rows]
    unlabelled = stored.index.equals(pd.RangeIndex(len(stored))) and index.name is None
    levels = 0 if unlabelled else index.nlevels
    frame = stored if rows.size == len(stored) else stored.iloc[rows]
    frame = frame.reset_index(drop=unlabelled, allow_duplicates=True)
    if frame.empty:
        raise InputError(f"{file} has no column of numbers.")
    names, cells = list(frame.columns), [column for _, column in frame.items()]
    kinds = wishes.kinds_by_place(names, file)
    ids = {place for place, kind in kinds.items() if kind == "label"}
    whole = frozenset(at for at, column in enumerate(cells) if column.dtype.kind in "iu")
    # No one counts past 2⁵³, where a float would also lose digits.
    ids |= {at for at in whole if at not in kinds and (cells[at].abs() > 2**53).any()}
    text = {*ids, *range(levels), *(at for at, own in enumerate(cells) if not _holds_numbers(own))}
    places = [at for at in range(len(names)) if at not in text]
    numbers = frame.iloc[:, places]
    if places:
        numbers = pd.DataFrame(as_matrix(numbers).values, columns=numbers.columns, copy=False)
        numbers = _blanking(numbers, wishes.missing)
    if not wishes.keep_totals:
        named = [cells[at] for at in text if at < _NAMING_COLUMNS and _holds_text(cells[at])]
        totals = _totals(numbers, [pa.array(own.fillna(""), pa.string()) for own in named])
        if 0 < totals.size < len(numbers):
            _announce(rows[totals] + 1, "row")
            return _of_frame(stored, np.delete(rows, totals), file, wishes)
    others = {at: cells[at] for at in sorted(text)}
    columns = Columns(
        names, numbers, places, others, Style(".parquet"), frozenset(ids), whole - text
    )
    columns = replace(columns, stored=frame, index_levels=levels, rows=rows)
    if levels and wishes.index is None:
        return _with_ids(replace(columns, label_place=0, labels=index), kinds, wishes)
    return _with_labels(columns, file, wishes)


def _holds_numbers(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" or pd.api.types.infer_dtype(column) in {"decimal", "empty"}


def _holds_text(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) == "string"


def _of_matrix(matrix: Any, source: Source, wishes: Wishes) -> Columns:
    if hasattr(matrix, "toarray"):
        size = 8.0 * matrix.shape[0] * matrix.shape[1]
        check_memory(size, f"A dense copy of {source.name}", "svd and complete keep it sparse.")
        matrix = matrix.toarray()
    suffix = {".npy": ".npy", ".npz": ".npy", ".mat": ".mat"}.get(source.suffix, ".csv")
    numbers = pd.DataFrame(matrix.astype(float_type(matrix.dtype), copy=False), copy=False)
    places = list(range(matrix.shape[1]))
    return Columns(
        [*places], _blanking(numbers, wishes.missing), places, {}, Style(suffix, header=False)
    )


def _blanking(numbers: pd.DataFrame, missing: Sequence[str], decimal: str = ".") -> pd.DataFrame:
    if not missing:
        return numbers
    return numbers.mask(numbers.isin(parse_numbers(pa.array(missing), decimal).values))


def _with_labels(columns: Columns, file: str, wishes: Wishes) -> Columns:
    """Labels that are found must tell the rows apart. A column that repeats is data."""
    names, index = columns.names, wishes.index
    kinds = wishes.kinds_by_place(names, file)
    if index is None:
        first = None if 0 in columns.others else columns.numbers.iloc[:, 0]
        found = label_places(names[0], first, columns.others)
        places = [at for at in found if kinds.get(at, "label") == "label"]
    else:
        places = [] if index is False else [position(names, 1 if index is True else index, file)]
    for place in places:
        columns = columns.setting_aside({place})
        cells = columns.others[place]
        labels = pd.Index(cells) if columns.block is None else spelled_labels(cells)
        if index is not None or identifies(labels):
            name = names[place] if columns.style.header and names[place] != "" else None
            columns = replace(columns, label_place=place, labels=labels.rename(name))
            break
    return _with_ids(columns, kinds, wishes)


def _with_ids(columns: Columns, kinds: dict[int, str], wishes: Wishes) -> Columns:
    values = columns.numbers.to_numpy()
    top, blank = values[:32], np.isnan(values[:32]).all(axis=0)
    maybe = np.flatnonzero(((top == top.round()) | np.isnan(top)).all(axis=0))
    ids, whole = set(), set()
    for at in maybe.tolist():
        place = columns.places[at]
        name, kind = columns.names[place], kinds.get(place)
        if kind is None:
            # The name alone rules most columns out.
            named = wishes.find_ids and is_id(name, np.zeros(1)) and is_id(name, values[:, at])
            # An empty year or wavelength is one of a series, whose neighbours tell of it.
            unused = wishes.pass_empty and blank[at] and not re.search(r"\d", str(name))
            if named or (unused and np.isnan(values[:, at]).all()):
                ids.add(place)
        elif kind in ("count", "ordinal") and not (values[:, at] % 1 > 0).any():
            whole.add(place)
    columns = replace(columns, whole=columns.whole | whole).setting_aside(ids)
    if not columns.style.header:
        return replace(
            columns, numbers=columns.numbers.set_axis(range(len(columns.places)), axis=1)
        )
    return columns


def _totals(numbers: pd.DataFrame, naming: list[Any]) -> np.ndarray:
    return np.empty(0, np.intp) if numbers.empty else find_totals(numbers.to_numpy(), naming)


def _totals_among_numbers(block: Block, parsed: dict[int, Parsed]) -> np.ndarray:
    """Total, under years or ids, cannot be one of them."""
    strays = [(block.cells[at], own.strays) for at, own in parsed.items() if at < _NAMING_COLUMNS]
    found = [rows[matches(cells.take(rows), TOTAL_WORD)] for cells, rows in strays]
    return np.unique(np.concatenate([np.empty(0, np.intp), *found]))


def _announce(lines: np.ndarray, noun: str) -> None:
    listed = ", ".join(map(str, lines[:8])) + f" and {len(lines) - 8:,} more" * (len(lines) > 8)
    warn(
        f"Left out {noun}{'s' * (len(lines) > 1)} {listed}, as a total of other rows. "
        "To take totals as data, give --keep-totals."
    )


def _mention_kept(block: Block, naming: list[Any]) -> None:
    for cells in naming:
        named = pc.is_in(cells, pa.array(["Total", "TOTAL", "Subtotal", "Grand Total"]))
        if (row := pc.index(named, True).as_py()) >= 0:
            warn(
                f"Line {block.lines[row]} is named {cells[row]} but does not add up, so it is data."
            )
