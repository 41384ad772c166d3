"""A file's columns as numbers, text and row labels, without its totals.

Only spellings are read here. What kind a column is, the library's description decides.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, count
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rankfold._core.errors import InputError, warn
from rankfold._core.wording import listing
from rankfold._description.columns import is_id
from rankfold._files.labels import are_dates, identifies, names_rows
from rankfold._files.rows import Numbers, Rows
from rankfold._files.text.spelling import LIMIT, Parsed, matches, parse_numbers
from rankfold._files.text.totals import TOTAL_WORD, find_totals

_OR_LEVELS = "give --missing WORD, --kinds COLUMN=category or --text COLUMN"
# Totals are named at the left of a table.
_NAMING_COLUMNS = 3
_MOST_SLIPS = 0.05
# The kinds that say whose row it is, and when. The library needs such a column as it came.
KEYS = ("unit", "time")


@dataclass(frozen=True)
class Wishes:
    """What the user says of a table. `kinds` goes by a column's name, or its number from 1.

    Beside the library's kinds it may say "text", for levels that only look like numbers.
    """

    index: str | int | bool | None = None
    kinds: Mapping[Any, str] = field(default_factory=dict)
    missing: Sequence[str] = ()
    keep_totals: bool = False
    find_ids: bool = True
    # An empty column, such as one for remarks, gives a solver nothing to fill it from.
    pass_empty: bool = False
    # For a model's columns: those that `kinds` leaves out are labels, and it may name absent ones.
    only_these: bool = False
    # For a caller that reports them: infinity or a rare word among numbers is a gap, not an error.
    pass_strays: bool = False

    def kinds_by_place(self, names: list[Any], file: str) -> dict[int, str]:
        if self.only_these:
            return {at: self.kinds.get(str(name), "label") for at, name in enumerate(names)}
        return {position(names, name, file): kind for name, kind in self.kinds.items()}


@dataclass(frozen=True)
class Columns:
    """A file's columns, each known by its place in the file.

    Attributes
    ----------
    found, kinds
        The columns of numbers; and the kinds that the user gave.
    label_places, labels
        The columns that label the rows, if any do, and those labels.
    ids
        Columns of any type that are no measurements: codes, empty ones, and the row labels.
    limits
        Measured columns with cells such as <0.5, which are NaN among the numbers.
    strays
        Measured columns with cells that are words or infinite, and so NaN too: their text, by row.
    """

    content: Any
    found: Numbers
    kinds: dict[int, str]
    label_places: list[int]
    labels: pd.Index | None
    ids: set[int]
    limits: dict[int, Parsed] = field(default_factory=dict)
    strays: dict[int, dict[int, str]] = field(default_factory=dict)

    @cached_property
    def measured(self) -> list[int]:
        return sorted(set(self.found.places) - self.ids)

    @cached_property
    def others(self) -> list[int]:
        return sorted(set(range(len(self.content.names))).difference(self.measured))

    def numbers(self, places: Sequence[int]) -> pd.DataFrame:
        """Some of the columns of numbers, in rising order."""
        at = np.searchsorted(self.found.places, places)
        # A slice is no copy.
        unbroken = len(at) and at[-1] - at[0] < len(at)
        return self.found.frame.iloc[:, slice(at[0], at[-1] + 1) if unbroken else at]

    def typed(self, place: int) -> pd.Series:
        """A column as the library takes it: numbers stay numbers, and <0.5 stays so."""
        if place not in self.found.places:
            return self.content.levels(place)
        numbers = self.numbers([place]).iloc[:, 0]
        if place in self.limits:
            rows, limits = self.limits[place].strays, np.asarray(self.limits[place].limits, str)
            below = matches(self.content.words(place).take(rows), "[<≤]")
            numbers = numbers.astype(object)
            numbers[rows] = np.char.add(np.where(below, "<", ">"), limits)
            return numbers
        # The type is how the library learns that a fill must be whole.
        whole = place in self.found.whole or self.kinds.get(place) in ("count", "ordinal", *KEYS)
        fits = not ((numbers % 1 > 0) | (numbers.abs() > 2**53)).any()
        return numbers.astype("Int64") if whole and fits else numbers

    def refuse_limits(self) -> None:
        for place, parsed in self.limits.items():
            self.content.refuse_strays(place, parsed, "set the column aside with --text")


def sort_columns(content: Rows, wishes: Wishes) -> Columns:
    kinds = wishes.kinds_by_place(content.names, content.name)
    found = content.numbers(kinds)
    if wishes.missing:
        marks = parse_numbers(pa.array(wishes.missing), content.style.decimal).values
        found = found._replace(frame=found.frame.mask(found.frame.isin(marks)))
    if not wishes.keep_totals and (totals := _totals(content, found)).size:
        return sort_columns(content.without(totals), wishes)

    places, labels = _labels(content, found, kinds, wishes.index)
    ids = {place for place, kind in kinds.items() if kind in ("label", *KEYS)}
    ids |= {*found.codes, *_unmeasured(content, found, wishes)}.difference(kinds)
    ids |= {*places, *range(getattr(content.index, "nlevels", 0))}
    # An id with a word among its numbers is text.
    text = [place for place in ids & found.parsed.keys() if found.parsed[place].strays.size]
    kept = ~np.isin(found.places, text)
    found = found._replace(frame=found.frame.loc[:, kept], places=[*compress(found.places, kept)])
    columns = Columns(content, found, kinds, places, labels, ids)
    return _with_strays(columns, wishes.pass_strays)


def _totals(content: Rows, found: Numbers) -> np.ndarray:
    """The rows that total others, which are named in a warning."""
    lines, totals = content.lines, np.empty(0, np.intp)
    if lines is None or not found.places:
        return totals
    left = range(min(_NAMING_COLUMNS, len(content.names)))
    naming = [*map(content.words, filter(content.is_text, sorted({*left} - {*found.places})))]
    # Total, under years or ids, cannot be one of them.
    for place in found.parsed.keys() & left:
        rows = found.parsed[place].strays
        totals = np.union1d(totals, rows[matches(content.words(place).take(rows), TOTAL_WORD)])
    totals = totals if totals.size else find_totals(found.frame.to_numpy(), naming)
    noun = content.noun
    if 0 < totals.size < len(lines):
        named = f"{noun}{'s' * (totals.size > 1)} {listing(lines[totals].tolist())}"
        warn(
            f"Left out {named}, as a total of other rows, here and in any copy. "
            "To take totals as data, give --keep-totals."
        )
        return totals
    for cells in naming:
        for row in np.flatnonzero(matches(cells, "^(Total|TOTAL|Subtotal|Grand Total)$"))[:1]:
            name = f"{noun.title()} {lines[row]} is named {cells[row]}"
            warn(f"{name} but does not add up, so it is data.")
    return totals[:0]


def _labels(
    content: Rows, found: Numbers, kinds: dict[int, str], index: str | int | bool | None
) -> tuple[list[int], pd.Index | None]:
    """Labels that are found must tell the rows apart. A column that repeats is data."""
    names = content.names
    if index is False:
        return [], None
    if index is not None:
        place = position(names, index, content.name)
        return [place], content.labels(place)
    if content.index is not None:
        return list(range(content.index.nlevels)), content.index
    text = set(range(len(names))).difference(found.places)
    first = 0 in text or names_rows(names[0], found.frame.iloc[:, 0].to_numpy())
    for place in sorted({0, *text}):
        fits = are_dates(content.words(place, 99)) if place else first
        free = kinds.get(place, "label") == "label"
        if fits and free and identifies(labels := content.labels(place)):
            return [place], labels
    return [], None


def _unmeasured(content: Rows, found: Numbers, wishes: Wishes) -> Iterator[int]:
    """The columns of numbers that the library takes for ids, and those with nothing in them."""
    values = found.frame.to_numpy()
    whole = ~(values[:32] > np.floor(values[:32])).any(axis=0) & content.style.header
    for at in np.flatnonzero(whole).tolist():
        name, cells = content.names[found.places[at]], values[:, at]
        # The name alone rules most columns out.
        named = wishes.find_ids and is_id(name, np.zeros(1)) and is_id(name, cells)
        # An empty year or wavelength is one of a series, whose neighbours tell of it.
        unused = wishes.pass_empty and not re.search(r"\d", str(name)) and np.isnan(cells).all()
        if named or unused:
            yield found.places[at]


def _with_strays(columns: Columns, passed: bool) -> Columns:
    """Refuse a word among numbers. If slips are `passed`, they and infinities become gaps."""
    content, found, limits, slips = columns.content, columns.found, {}, {}
    for place in sorted(found.parsed.keys() & columns.measured):
        content.refuse_doubts(place, parsed := found.parsed[place])
        if parsed.limits is not None:
            limits[place] = parsed
        elif passed and _are_slips(parsed.strays, columns, place):
            slips[place] = parsed.strays
        else:
            content.refuse_strays(place, parsed, _OR_LEVELS)
    if not passed:
        return replace(columns, limits=limits)
    infinite = np.isinf(found.frame.to_numpy()) & np.isin(found.places, columns.measured)
    strays = {}
    for at in np.flatnonzero(infinite.any(axis=0) | np.isin(found.places, [*slips])):
        place = found.places[at]
        rows = [*slips.get(place, ()), *np.flatnonzero(infinite[:, at])]
        strays[place] = dict(zip(rows, content.words(place).take(rows).to_pylist(), strict=True))
    found = found._replace(frame=found.frame.mask(infinite))
    return replace(columns, found=found, limits=limits, strays=strays)


def _are_slips(rows: np.ndarray, columns: Columns, place: int) -> bool:
    """Words that are many or repeat are codes, and a row with no number is a heading."""
    if not 0 < rows.size <= max(_MOST_SLIPS * len(columns.content.rows), 1):
        return False
    words = columns.content.words(place).take(rows)
    in_data = columns.numbers(columns.measured).iloc[rows].notna().any(axis=1).all()
    return bool(in_data) and len(words.unique()) == rows.size and not matches(words, LIMIT).any()


def position(names: list[Any], wanted: str | int, file: str) -> int:
    """Find a column by its name, or by its number from 1."""
    if isinstance(wanted, str) and wanted in names:
        return names.index(wanted)
    with suppress(ValueError, TypeError):
        return range(1, len(names) + 1).index(int(wanted))
    raise InputError(f"{file} has no column {wanted!r}. Give a name, or a number from 1.")


def find_each(names: Iterable[Any], wanted: Iterable[Any]) -> list[int]:
    """Where each wanted name is, or `KeyError`. Columns of one name are taken in their order."""

    def numbered(names: Iterable[Any]) -> list[tuple[Any, int]]:
        seen: defaultdict[Any, Iterator[int]] = defaultdict(count)
        return [(name, next(seen[name])) for name in names]

    return list(map(dict(zip(numbered(names), count())).__getitem__, numbered(wanted)))
