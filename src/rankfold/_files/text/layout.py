"""One rule finds the table: the longest run of rows that look alike, under its header.

Each record gets a letter for its look, and the rule is a pattern over those letters.

    d  data: numbers in the columns of numbers    h  a heading: words in those columns
    s  sparse: one number at most, after a word   w  just one word there, beside a label
    l  a label alone                              c  codes above dates, or units among dashes
    t  data under a name such as Total            y  years, where the data are not
    n  a note                                     r  numbers in too few or too many cells
    #  a comment, or a rule of dashes             (a space)  a blank row

Only a blank row and then a heading end a run. Any other odd row in it stays, and is refused by its
line when its cells are read, so a damaged table is never taken for a shorter one. That is also why
only the rows near the ends and the blanks of a large file need a look.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._core.errors import InputError, warn
from rankfold._core.wording import NAMED, count, listing
from rankfold._files.text.grid import Grid
from rankfold._files.text.spelling import (
    DATE,
    EMPTY,
    MEASURE,
    NUMBER,
    WORD,
    Cells,
    kinds,
    matches,
    parse_numbers,
)

_RUN = re.compile(r"(?:[dyt]|[cs](?![^d]*[hw]))(?:[^ ]++| ++(?![ #nlrsw]*(?:[hy]|w *s)))*+")
# What follows a run's last row of data is part of it only if it follows at once.
_ROWS = ".*[dycs][lhwr]*|t*"
# Codes take a few rows. More words above dates are labels like the dates.
_UNDER_NAMES = "[hn #]*(c[hn #]*){1,3}+(?!c)|[hn #]*"
# What stands above the first row of numbers; or, in a table of sparse rows, above the first of all.
_ABOVE = "[^dyt]*?(?=[dyt]|c(?![^d]*[hw]))|[^s]*"
_NOTE = r"(?i)^([*©]|(sources?|notes?)\b.*:)"
_TOTAL = (
    r"(?i)^((grand |sub-?)?totals?|sum(me)?|gesamt|averages?|avg\.?|mean|median"
    r"|st(an)?d(ard)?\.? ?dev\w*)( \(.*\))?:?$"
)
# A column with this many more words than numbers is text, whatever stands above its header.
_TITLE_ROWS = 10
# The look is of so many bytes, or rows if those are more: at the top, and at any other edge.
_TOP, _EDGE = (2**16, 16), (2**13, 6)
_MOST_BLANKS = 16
_YEARS = np.arange(1800, 2201)


class Layout(NamedTuple):
    """The records of the table's `rows`, and those that give its `names`, if any do."""

    rows: np.ndarray
    heading: np.ndarray
    names: list[str] | None


@dataclass(frozen=True)
class Look:
    """The records `at` a grid's edges, each cut or padded to the table's width.

    `text` has their cells in reading order, `held` what each holds, and `widths` their true counts.
    """

    grid: Grid
    blanks: np.ndarray
    at: np.ndarray
    text: Cells
    held: np.ndarray
    widths: np.ndarray

    @classmethod
    def of(cls, grid: Grid, missing: Sequence[str]) -> Look:
        gap = rf'(""|[\s{re.escape(grid.delimiter)}])'
        blanks = grid.starting(f' \t\r\n"{grid.delimiter}', f"^{gap}*$")
        at = _edges(grid, blanks)
        if not at.size:
            raise InputError(f"{grid.name} is empty.")
        lists = grid.split(at)
        spelt = pc.utf8_trim_whitespace(grid.unquoted(lists.flatten()))
        widths, owner = np.diff(lists.offsets), np.asarray(lists.value_parent_indices())
        starts, numbered = np.cumsum(widths) - widths, matches(spelt, r"^[-+]?[.,]?\d")
        has_number = np.bincount(owner, numbered) > 0
        # A record stands for the cells down to the next. Comments and prose only break a tie.
        speaks = has_number & ~matches(spelt.take(starts), "^#") | ~has_number.any()
        votes = np.bincount(widths, widths * _spans(grid, at) * np.where(speaks, 1, 1e-3))
        width = len(votes) - 1 - int(votes[::-1].argmax())

        # A header may lack the separator that ends each row, or have it alone. R leaves its
        # column of row names unnamed.
        filled = np.asarray(pc.binary_length(spelt)) > 0
        reach = np.maximum.reduceat(filled * (np.arange(len(owner)) - starts[owner] + 1), starts)
        above_data = np.append(((widths == width) & has_number)[1:], False) & ~has_number
        below_data = np.insert((widths == width)[:-1], 0, False)
        evened = above_data & ~below_data & (widths >= max(width - 1, 2)) & (reach <= width)
        shift = evened & (widths < width) & (np.roll(reach, -1) == width)
        places = np.arange(width) - shift[:, np.newaxis]
        inside = (places >= 0) & (places < widths[:, np.newaxis])
        cells = pa.array((starts[:, np.newaxis] + places).ravel(), mask=~inside.ravel())
        text = spelt.take(cells).fill_null("")
        held = kinds(text, width, missing)
        return cls(grid, blanks, at, text, held, np.where(evened, width, widths))

    @property
    def width(self) -> int:
        return self.held.shape[1]

    def cells(self, rows: Any, places: Any = slice(None)) -> Cells:
        """Some cells in reading order. `rows` count among those that are looked at."""
        return self.text.take(
            np.arange(self.held.size).reshape(-1, self.width)[rows][..., places].ravel()
        )

    @cached_property
    def full(self) -> np.ndarray:
        return self.widths == self.width

    @cached_property
    def numbers(self) -> np.ndarray:
        """A name such as "3 Mo" or "10%" is no number, where it stands above plain ones."""
        plain, measures = self.held == NUMBER, self.held == MEASURE
        return plain | measures & (measures[self.full].sum(axis=0) > plain[self.full].sum(axis=0))

    @cached_property
    def words(self) -> np.ndarray:
        return (self.held >= MEASURE) & ~self.numbers

    @cached_property
    def numeric(self) -> np.ndarray:
        """The columns of numbers."""
        numbers, words = self.numbers[self.full], self.words[self.full]
        beside_numbers, found = words[numbers.any(axis=1)].sum(axis=0), numbers.sum(axis=0)
        return (found >= beside_numbers.clip(1)) & (words.sum(axis=0) <= found + _TITLE_ROWS)

    @cached_property
    def left(self) -> int:
        """The first column that is in common use."""
        used = (self.held[self.full] != EMPTY).sum(axis=0)
        return int(np.argmax(2 * used >= used.max()))

    @cached_property
    def labelled(self) -> bool:
        return not self.numeric[self.left]

    def letters(self, keep_totals: bool) -> str:
        """The look of every record. One that was passed over is data, or as ragged as the last."""
        held, numeric, every = self.held, self.numeric, np.arange(len(self.at))
        filled = held != EMPTY
        cells, lead = filled.sum(axis=1), filled.argmax(axis=1)
        opening, worded = self.text.take(every * self.width + lead), held[every, lead] == WORD
        numbers, words = (own[:, numeric].sum(axis=1) for own in (self.numbers, self.words))
        unnamed, dates = ~filled[:, ~numeric].any(axis=1), held[:, self.left] == DATE
        dated = 2 * dates[numbers > 0].sum() > np.count_nonzero(numbers)

        def all_like(pattern: str, rows: np.ndarray) -> np.ndarray:
            found = rows.copy()
            alike = matches(self.cells(rows), f"^({pattern}|)$").reshape(-1, self.width)
            found[rows] = alike.all(axis=1)
            return found

        spaced = self.grid.delimiter == " "
        comment = matches(opening, "^[#%]" if spaced else "^#") & worded & ~self.full
        comment |= spaced & matches(opening, "^[#%]") & ~matches(opening, r"^#(N/A|[A-Z/0]+[!?])$")
        rule, dashes = all_like(r":?[-=]{3,}:?", numbers == 0), all_like("-", numbers == 0)
        alone = worded & (cells == 1) & (lead <= self.left)
        alone &= (cells.max() > 1) | (np.cumsum(numbers) > 0)
        note = matches(opening, _NOTE) & (~self.full | (cells <= 2) & (numbers == 0))
        # SUM is a ticker, and Average a grade that other rows have too. Arithmetic judges those.
        total = matches(opening, _TOTAL) & ~matches(opening, "^[A-Z]{3,4}$") & (not keep_totals)
        total &= (alone | (numbers > 0)) & ~opening.to_pandas().duplicated(False).to_numpy()
        heading = (numbers == 0) & (2 * words > filled[:, numeric].sum(axis=1))
        units = unnamed & (numbers == 0) & ((words > 0) | dashes & self.labelled)
        # Where the only numbers are a data frame's index, no name stands above them.
        unnamed_index = (filled != numeric).all(axis=1) & (np.cumsum(numbers) == 0)
        unnamed_index &= numeric[0] & (numeric.sum() == 1)
        years = matches(self.text, r"^(19|20)\d\d$").reshape(held.shape)[:, numeric].sum(axis=1)
        years = (years == numbers) & (years > 1)
        looks = {
            "#": comment | rule,
            "r": ~self.full & self.numbers.any(axis=1) & ~note,
            "t": total,
            "n": ~self.full | note | alone & (dated | (not self.labelled)),
            "l": alone,
            "h": heading & ((words > 1) | unnamed),
            "w": heading | unnamed_index,
            "y": years & (2 * years.sum() <= np.count_nonzero(numbers)),
            "c": dated & worded & (lead == self.left) | units,
            "s": (numbers == 0) & numeric.any() | worded & (cells <= 2) & (cells.max() > 2),
        }
        found = np.select(list(looks.values()), list(map(ord, looks)), ord("d")).astype(np.uint8)
        letters = np.full(len(self.grid.lines), ord("d"), np.uint8)
        passed = np.where(found == ord("r"), found, np.uint8(ord("d")))
        letters[self.at[0] :] = np.repeat(passed, _spans(self.grid, self.at))
        letters[self.at], letters[self.blanks] = found, ord(" ")
        return letters.tobytes().decode()


def find_layout(look: Look, header: bool | None, keep_totals: bool) -> Layout:
    """The longest run, and its header. Whatever else holds more than a title is named, once."""
    grid, letters = look.grid, look.letters(keep_totals)
    runs = list(_RUN.finditer(letters))
    if not runs:
        raise InputError(f"{grid.name} has no rows of numbers.")
    longest = int(np.argmax([len(run[0]) - run[0].count(" ") for run in runs]))
    top, first = runs[longest - 1].end() * (longest > 0), runs[longest].start()
    end = first + _length(_ROWS, runs[longest][0])
    looked = np.flatnonzero((look.at >= top) & (look.at < end))
    own = "".join(map(letters.__getitem__, look.at[looked]))

    levels, names = _header(look, looked, own, header)
    heading = look.at[levels]
    if names is None:
        start = len(letters[:first].rstrip("sc"))
        # Just above the data, such a line is a damaged row or header, and no title.
        damaged = ~look.full & ((look.widths > 2) | look.numbers[:, 0])
        if start - 1 in look.at[damaged] and letters[start - 1] != "#":
            raise grid.ragged(start - 1, look.width)
    else:
        start = heading[-1] + 1 + _length(_UNDER_NAMES, letters[heading[-1] + 1 : end])
    if start >= end:
        raise InputError(f"{grid.name} has no rows of numbers.")
    codes = np.frombuffer(letters.encode(), np.uint8)
    written = (codes != ord(" ")) & (codes != ord("#"))
    rows = start + np.flatnonzero(written[start:end])

    written[rows] = written[heading] = False
    if heading.size and not re.search("[dy]|rrr", letters[: heading[0]]):
        written[: heading[0]] = False
    _announce(look, np.flatnonzero(written), rows)
    return Layout(rows, heading, names)


def _announce(look: Look, left_out: np.ndarray, rows: np.ndarray) -> None:
    grid, blanks = look.grid, look.blanks
    if left_out.size:
        shown = left_out[:NAMED]
        starts = pc.utf8_trim(pc.binary_join(grid.split(shown), " "), ' "').to_pylist()
        named = [
            f"{grid.noun} {line} ({text[:30]!r})"
            for line, text in zip(grid.lines[shown], starts, strict=True)
        ]
        warn(
            f"Left out of {grid.name}, as a second row of names, units, codes, notes, totals or "
            f"another table: {listing(named, left_out.size)}."
        )
    inside = grid.records.take(blanks[(blanks > rows[0]) & (blanks < rows[-1])])
    if empty := matches(inside, f'["{re.escape(grid.delimiter)}]').sum():
        warn(f"Left out {count(empty, 'wholly empty row')}.")


def _header(
    look: Look, rows: np.ndarray, letters: str, header: bool | None
) -> tuple[np.ndarray, list[str] | None]:
    """The rows that name the columns, and the names. `letters` are those of the looked-at `rows`.

    Of the headings above the data, the one with the most names gives them: group names and units
    repeat themselves. If its names repeat too, its neighbours are levels that tell them apart.
    """
    if header is False:
        return rows[:0], None
    first = _length(_ABOVE, letters)
    filled = look.held[rows[: first + 1]] != EMPTY
    # A title fills few cells of its row, and the first of them.
    wide = 2 * filled.sum(axis=1) >= filled[first].sum() + filled[:, 0]
    spelt = np.asarray(look.cells(rows[: first + 2 + _TITLE_ROWS])).reshape(-1, look.width)
    named = [at for at in range(first) if letters[at] in "hw" and wide[at]]
    if not named:
        are_names = _numbers_are_names if look.numeric.any() else _words_are_names
        grouped_years = letters[: first + 1].endswith("hy")
        if not (header or grouped_years or are_names(look, rows[first:])):
            return rows[:0], None
        named, letters = [first], f"{letters[:first]}h{letters[first + 1 :]}"
    best = max(named, key=lambda at: len({*spelt[at]} - {""}))
    top, end = len(letters[:best].rstrip("h")), best + _length(".h*y?", letters[best:])
    distinct = (
        pd.Index(spelt[best, look.numeric]).is_unique & (spelt[best, look.numeric] != "").all()
    )
    if end - top == 1 or distinct:
        return rows[best : best + 1], spelt[best].tolist()
    levels = pd.DataFrame(spelt[top:end]).replace("", None)
    # A merged cell gives its name once.
    levels.iloc[:-1, look.left + 1 :] = levels.iloc[:-1, look.left + 1 :].ffill(axis=1)
    names = [" ".join(level.dropna()) for _, level in levels.items()]
    if letters[end : end + 1] in ("l", "n") and look.labelled:
        # pandas gives the name of the index a row of its own.
        names[look.left], end = spelt[end, look.left], end + 1
    return rows[top:end], names


def _words_are_names(look: Look, rows: np.ndarray) -> bool:
    """In a table of categories, such as a survey's, the levels repeat and the names do not."""
    names, *below = np.asarray(look.cells(rows)).reshape(-1, look.width)
    levels = pd.DataFrame(below, columns=range(look.width))
    recurs = ((levels == names) & (names != "")).any(axis=None)
    if recurs or not (2 * levels.nunique().clip(1) <= len(levels)).any():
        way_out = " For a table of text, give --header or --no-header." * len(below[:1])
        raise InputError(f"{look.grid.name} has no rows of numbers.{way_out}")
    return True


def _numbers_are_names(look: Look, rows: np.ndarray) -> bool:
    """Whether the first row with numbers is a header, such as years, wavelengths or 0, 1, 2.

    Names are distinct, and whole or in order. They are a header under a corner cell, or if they
    stand apart from the data over a column of labels. Weaker signs are a question for the user.
    """
    row, labelled = rows[0], look.labelled
    places = np.flatnonzero(look.numeric & (look.held[row] == NUMBER))
    if look.words[row, look.numeric].sum() > len(places):
        return True
    cells = look.cells(rows, places)
    values = parse_numbers(cells, "," if matches(cells, r",\d\d?$").any() else ".").values
    names, below = np.split(values, [len(places)])
    below, steps = below[np.isfinite(below)], np.diff(names)
    if not below.size or len(set(names[np.isfinite(names)])) < max(len(names), 2):
        return False

    whole, ordered = (names % 1 == 0).all(), np.ptp(np.sign(steps)) == 0
    rounder = whole and np.count_nonzero(below % 1) > max(below.size / 2, 2)
    # 0, 1, 2 is how pandas names columns.
    counting = cells[: len(places)].to_pylist() == [*map(str, range(len(places)))]
    calendar = np.isin(names, _YEARS).all()
    beyond = abs(names - (below.min() + below.max()) / 2) > 2.5 * np.ptp(below)
    far = ordered and beyond.all() and len(rows) > 3
    years = calendar and (rounder or np.median(abs(below - 2000)) > 200)
    apart, cornered = counting or far or years, _has_corner(look, rows) and (whole or ordered)
    if cornered or (counting and rounder) or (apart and labelled and ordered):
        return True
    # Whole numbers in order may be chance, but not with two more signs.
    many = len(names) > 4 or names[:3].tolist() == [1, 2, 3]
    if apart or (whole and ordered and sum(map(bool, [labelled, rounder, calendar, many])) > 1):
        problem = "this row's numbers may be names or data. Say which: --header or --no-header."
        raise look.grid.error(look.at[row], places[0] + 1, problem)
    return False


def _has_corner(look: Look, rows: np.ndarray) -> bool:
    """Whether the first cell is empty above labels, or a plain word above numbers or codes."""
    cells = look.cells(rows, look.left)
    if look.held[rows[0], look.left] == EMPTY:
        values = parse_numbers(cells[1:], ".").values
        rising = np.array_equal(values, np.unique(values.round()))
        return look.labelled or rising
    plain = ~matches(cells, r"\d")
    return bool(look.words[rows[0], look.left]) and np.flatnonzero(plain).tolist() == [0]


def _edges(grid: Grid, blanks: np.ndarray) -> np.ndarray:
    """The records to look at, with the comments and the first marks that may be decimal."""
    offsets, last = grid.offsets, len(grid.lines)
    comments = grid.starting(" #%", r"^\s*[#%]")
    pauses = np.union1d(blanks, comments)
    starts = np.r_[0, pauses[:_MOST_BLANKS], pauses[-_MOST_BLANKS:]]
    sizes = np.array([_TOP, *[_EDGE] * (len(starts) - 1)])
    stops = np.maximum(offsets.searchsorted(offsets[starts] + sizes[:, 0]), starts + sizes[:, 1])
    tail = min(offsets.searchsorted(offsets[-1] - _EDGE[0]), last - _EDGE[1])
    marks = np.array([grid.data.find(mark, offsets[min(stops[0], last)]) for mark in (b".", b",")])
    windows = map(np.arange, [*starts, tail], [*stops, last])
    rows = np.concatenate([*windows, comments, offsets.searchsorted(marks, "right") - 1])
    return np.setdiff1d(rows[(rows >= 0) & (rows < last)], blanks)


def _length(pattern: str, letters: str) -> int:
    """How many letters at the start fit a pattern, which may fit none."""
    return next(re.finditer(pattern, letters)).end()


def _spans(grid: Grid, at: np.ndarray) -> np.ndarray:
    return np.diff(at, append=len(grid.lines))
