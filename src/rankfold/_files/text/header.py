"""Find a grid's header among its titles, export details and units, or find that it has none.

`held` says what each cell of the first rows holds, as `spelling.kinds` gives it.
"""

from __future__ import annotations

import re

import numpy as np

from rankfold._core.errors import InputError, warn
from rankfold._files.text.grid import Grid, flatten
from rankfold._files.text.spelling import (
    EMPTY,
    MEASURE,
    NUMBER,
    WORD,
    Cells,
    matches,
    parse_numbers,
)

# A column with this many more words than numbers is text, whatever stands above its header.
_TITLE_ROWS = 10


def find_header(grid: Grid, held: np.ndarray, header: bool | None) -> tuple[int | None, int]:
    """The row of names, if any, and the first row of data."""
    filled = held != EMPTY
    # A name such as "3 Mo" or "10%" is a word, where it stands above plain numbers.
    plain = (held == NUMBER).sum(axis=0) >= (held == MEASURE).sum(axis=0)
    numbers = (held == NUMBER) | ((held == MEASURE) & ~plain)
    words = (held >= MEASURE) & ~numbers
    if not (numbers.any(axis=0) & (words.sum(axis=0) <= numbers.sum(axis=0) + _TITLE_ROWS)).any():
        return _header_of_words(grid, filled, header)
    # "Rows, 120" is a detail of the export, where the table is wider than that.
    starts_with_word = words[np.arange(len(held)), filled.argmax(axis=1)]
    detail = starts_with_word & (filled.sum(axis=1) <= 2) & (filled.sum(axis=1).max() > 2)
    data = numbers.any(axis=1) & ~detail
    first = int(data.argmax() if data.any() else numbers.any(axis=1).argmax())
    numeric = numbers[first:].sum(axis=0) >= np.maximum(words[first:].sum(axis=0), 1)

    if not numeric.any():
        return _header_of_words(grid, filled, header)
    naming = 2 * words[:first, numeric].sum(axis=1) > filled[:first, numeric].sum(axis=1)
    # A title fills one cell of its row, the first.
    naming &= 2 * filled[:first].sum(axis=1) >= filled[first].sum() + filled[:first, 0]
    if header is not False and naming.any():
        # Group names above the header and units below it repeat themselves; names do not.
        row = max(np.flatnonzero(naming).tolist(), key=lambda row: len({*grid.row(row)} - {""}))
        return row, _below_header(grid, held, row, first, numeric)
    if header or (header is None and _numbers_are_names(grid, held, first, numeric)):
        return first, first + 1
    # Rows of gaps, and sparse rows that looked like details, are data after all.
    while first and filled[first - 1].any() and words[first - 1].sum() < filled[first - 1].sum():
        first -= 1
    if filled[:first].any():
        warn(f"Left out what stands above line {grid.line(first)}, as a title.")
    return None, first


def _header_of_words(grid: Grid, filled: np.ndarray, header: bool | None) -> tuple[int | None, int]:
    """In a table of categories, such as a survey's, the levels repeat and the names do not."""
    if header is False:
        return None, 0
    row = int((2 * filled.sum(axis=1) > filled.any(axis=0).sum()).argmax())
    below = [column[row + 1 :].to_pylist() for column in grid.cells.columns]
    recurs = any(name and name in cells for name, cells in zip(grid.row(row), below, strict=True))
    if header or (not recurs and any(2 * len(set(cells)) <= len(cells) > 0 for cells in below)):
        return row, row + 1
    way_out = " For a table of text, give --header or --no-header." * bool(below[0])
    raise InputError(f"{grid.name} has no rows of numbers.{way_out}")


def has_labels(held: np.ndarray) -> bool:
    """Whether the first column in use holds words."""
    used = held[:, (held != EMPTY).any(axis=0)]
    return bool(used.size) and 2 * (used[:, 0] == WORD).sum() > len(used)


def _below_header(
    grid: Grid, held: np.ndarray, names_row: int, first: int, numeric: np.ndarray
) -> int:
    """Pass over the rows of units or of further names that lie between header and numbers."""
    start, texts = names_row + 1, (held[first, ~numeric] != EMPTY).any()
    for row in range(start, first):
        # A rule, as in Markdown or in what a database prints.
        if re.fullmatch(r" *(:?[-=]{3,}:? *)+", " ".join(grid.row(row))):
            start = row + 1
            continue
        units = (held[row, numeric] >= MEASURE).sum()
        alone = (held[row, ~numeric] == EMPTY).all()
        # Under a header of several rows, pandas gives the name of the index a row of its own.
        index_name = row > names_row + 1 and not re.search(r"\d", "".join(grid.row(row)))
        # A dash is "no unit" in a row that lacks the label or the text which the others have.
        dashes = alone and texts and {*grid.row(row)} - {""} == {"-"}
        if (held[row] == NUMBER).any() or not (
            units > 1 or (units and alone) or index_name or dashes
        ):
            break
        warn(f"Left out line {grid.line(row)}, a second row of names or of units.")
        start = row + 1
    return start


def _numbers_are_names(grid: Grid, held: np.ndarray, row: int, numeric: np.ndarray) -> bool:
    """Whether the first row with numbers is a header, such as years, wavelengths or 0, 1, 2.

    Its corner cell can say so. A row that only stands apart is a question for the user.
    """
    places = np.flatnonzero(numeric & (held[row] == NUMBER)).tolist()
    if (held[row, numeric] >= MEASURE).sum() > len(places):
        return True
    if len(places) < 2 or row + 1 == len(held):
        return False
    cells = flatten(grid.cells.select(places)[row : len(held)])
    mark = "," if matches(cells, r",\d\d?$").any() else "."
    values = parse_numbers(cells, mark).values.reshape(-1, len(places), order="F")
    names, below = values[0], values[1:][np.isfinite(values[1:])]
    if not below.size or not np.isfinite(names).all() or len(set(names)) < len(names):
        return False

    steps, whole = np.diff(names), (names == names.round()).all()
    ordered = (steps > 0).all() or (steps < 0).all()
    counting = [cell.strip() for cell in cells[:: len(values)].to_pylist()] == [
        *map(str, range(len(places)))
    ]
    rounder = whole and (below != below.round()).mean() > 0.5
    # 0, 1, 2 is how pandas names columns.
    if ((whole or ordered) and _has_corner(grid, held, row)) or (counting and rounder):
        return True
    margin, labelled = 2 * np.ptp(below), has_labels(held[row:])
    outside = (names < below.min() - margin) | (names > below.max() + margin)
    far = ordered and outside.all() and len(values) > 3
    calendar = whole and (abs(names - 2000) <= 200).all()
    years = calendar and (rounder or np.median(abs(below - 2000)) > 200)
    if labelled and ordered and (far or years or counting):
        return True
    numbered = (
        len(places) > 2 and (abs(steps) == 1).all() and (calendar or (labelled and names[0] == 1))
    )
    long_run = whole and (rounder or labelled) and len(places) > 4
    lone_round = labelled and rounder and len(values) > 3
    if not (far or years or counting or (ordered and (numbered or long_run or lone_round))):
        return False
    problem = "this row's numbers may be names or data. Say which: --header or --no-header."
    raise grid.error(row, places[0] + 1, problem)


def _has_corner(grid: Grid, held: np.ndarray, row: int) -> bool:
    """Whether the first cell is empty above labels, or a plain word above numbers or codes."""
    column = int((held[row + 1 :] != EMPTY).any(axis=0).argmax())
    cells = grid.cells[column][row : len(held)]
    if held[row, column] == EMPTY:
        return has_labels(held[row + 1 :]) or _in_order(cells[1:])
    digits = matches(cells, r"\d")
    return bool(held[row, column] == WORD and not digits[0] and digits[1:].all())


def _in_order(cells: Cells) -> bool:
    values = parse_numbers(cells, ".").values
    return bool((values % 1 == 0).all() and (np.diff(values) > 0).all())
