"""A file's columns once they are sorted, and what the user says of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rankfold._core.errors import InputError
from rankfold._files.text.block import Block
from rankfold._files.text.grid import Style
from rankfold._files.text.spelling import Parsed, levels_of, matches

_SET_ASIDE = "set the column aside with --text"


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
    numbers, places
        The measured columns as floats, and their places.
    others
        The rest as the file has them, in its order. `ids` are those that must not be modelled.
    whole
        Measured columns that must stay whole numbers.
    limits
        Measured columns with cells such as <0.5, which are NaN among the numbers.
    strays
        Measured columns with cells that are words or infinite, and so NaN too: their text, by row.
    block, stored
        The cells of a text file or a workbook; the frame of a Parquet file, whose first
        `index_levels` columns were its index and whose `rows` are kept.
    """

    names: list[Any]
    numbers: pd.DataFrame
    places: list[int]
    others: dict[int, pd.Series]
    style: Style
    ids: frozenset[int] = frozenset()
    whole: frozenset[int] = frozenset()
    limits: dict[int, Parsed] = field(default_factory=dict)
    strays: dict[int, dict[int, str]] = field(default_factory=dict)
    label_place: int | None = None
    labels: pd.Index | None = None
    block: Block | None = None
    stored: pd.DataFrame | None = None
    index_levels: int = 0
    rows: Any = None

    @cached_property
    def in_labels(self) -> set[int | None]:
        return {self.label_place, *range(self.index_levels)}

    @cached_property
    def lines(self) -> np.ndarray | None:
        """Each row's line in the file, or its number from 1. A bare matrix has only positions."""
        if self.block is not None:
            return self.block.lines
        return None if self.rows is None else self.rows + 1

    def original(self, place: int) -> pd.Series:
        if self.block is not None:
            return self.block.text(place).to_pandas().rename(self.names[place])
        return (self.numbers if self.stored is None else self.stored).iloc[:, place]

    def typed(self, place: int) -> pd.Series:
        """A column that is more than floats, as the library takes it."""
        if place in self.others:
            if self.block is None:
                return self.others[place]
            return levels_of(self.block.blanked(self.block.text(place))).to_pandas()
        numbers = self.numbers.iloc[:, self.places.index(place)]
        if place not in self.limits or self.block is None:
            return numbers.astype("Int64")
        parsed, cells = self.limits[place], numbers.astype(object)
        below = matches(self.block.cells[place].take(parsed.strays), "[<≤]")
        cells[parsed.strays] = np.char.add(
            np.where(below, "<", ">"), np.asarray(parsed.limits, str)
        )
        return cells

    def refuse_limits(self) -> None:
        if self.block is not None:
            for place, parsed in self.limits.items():
                self.block.refuse_strays(place, parsed, _SET_ASIDE)

    def with_strays(self, rows_by_place: dict[int, np.ndarray]) -> Columns:
        """Make gaps of these cells and of any infinite ones, and keep their text."""
        infinite, strays = np.isinf(self.numbers.to_numpy()), {}
        for at in np.flatnonzero(infinite.any(axis=0) | np.isin(self.places, [*rows_by_place])):
            place = self.places[at]
            rows = [*rows_by_place.get(place, ()), *np.flatnonzero(infinite[:, at])]
            texts = map(str, self.original(place).take(rows))
            strays[place] = dict(zip(rows, texts, strict=True))
        numbers = self.numbers.mask(infinite) if infinite.any() else self.numbers
        return replace(self, numbers=numbers, strays=strays)

    def setting_aside(self, places: set[int]) -> Columns:
        moved = places.difference(self.others)
        if not moved:
            return self
        kept = [at for at, place in enumerate(self.places) if place not in moved]
        others = self.others | {place: self.original(place) for place in moved}
        return replace(
            self,
            # A slice is no copy.
            numbers=self.numbers.iloc[:, slice(1, None) if moved == {self.places[0]} else kept],
            places=[self.places[at] for at in kept],
            others=dict(sorted(others.items())),
            ids=self.ids | moved,
            whole=self.whole - moved,
        )


def position(names: list[Any], wanted: str | int, file: str) -> int:
    """Find a column by its name, or by its number from 1."""
    if isinstance(wanted, str) and wanted in names:
        return names.index(wanted)
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise InputError(f"{file} has no column {wanted!r}. Give a name, or a number from 1.")
