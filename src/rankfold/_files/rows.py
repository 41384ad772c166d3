"""The rows of data in a file of any format: what is read from them, and how they go back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from rankfold._core.errors import InputError
from rankfold._files.patch import Patch
from rankfold._files.text.grid import Style
from rankfold._files.text.spelling import Cells, Parsed

# The kinds that a user gives to say that a column holds numbers.
MEASURED = ("number", "count", "ordinal")


class Numbers(NamedTuple):
    """The columns at `places`, as a `frame` of floats.

    `parsed` has those that came as text, and `whole` those whose type holds no fractions. `codes`
    are other columns, which look like numbers but which arithmetic would spoil.
    """

    frame: pd.DataFrame
    places: list[int]
    parsed: Mapping[int, Parsed] = {}
    whole: Collection[int] = ()
    codes: Collection[int] = ()


@dataclass(frozen=True, kw_only=True)
class Rows(ABC):
    """A column's place is its position among the `names`, which are numbers if it has no header.

    `rows` are the positions of the rows among all that the file has. A stored `index` is also the
    first of the columns, one for each of its levels.
    """

    name: str
    names: list[Any]
    style: Style
    rows: np.ndarray
    index: pd.Index | None = None
    # What one of its `lines` is called.
    noun: str = "row"

    @property
    @abstractmethod
    def lines(self) -> np.ndarray | None:
        """Each row's line in the file, or its number from 1. A bare matrix has only positions."""

    @abstractmethod
    def numbers(self, kinds: Mapping[int, str]) -> Numbers:
        """The columns of numbers, given the kinds that the user has named."""

    @abstractmethod
    def original(self, place: int) -> pd.Series:
        """A column as the file has it."""

    @abstractmethod
    def without(self, rows: np.ndarray) -> Self:
        """Leave out the rows at these positions, here and in what is written."""

    @abstractmethod
    def write(self, patch: Patch, path: Path) -> None:
        """Write the file again, with some cells changed."""

    @abstractmethod
    def error(self, row: int, place: int, problem: str) -> InputError:
        """An error that names a cell."""

    @abstractmethod
    def words(self, place: int, rows: int | None = None) -> Cells:
        """A column, or its first `rows`, as text with nothing in its gaps."""

    def name_of(self, place: int) -> Any:
        """A column's name, or else its number from 1."""
        return self._title(place) or place + 1

    def _title(self, place: int) -> Any:
        return self.style.header and self.names[place]

    def is_text(self, place: int) -> bool:
        """Whether a column that is not of numbers holds text, and not dates or lists."""
        return True

    def levels(self, place: int) -> pd.Series:
        """A column that is not of numbers, with NaN in its gaps."""
        return self.original(place)

    def labels(self, place: int) -> pd.Index:
        """A column as row labels, under its name if it has one."""
        return self._as_index(place).rename(self._title(place) or None)

    def _as_index(self, place: int) -> pd.Index:
        return pd.Index(self.original(place))

    def with_index(self) -> Self:
        """The same rows, with any stored index among the columns."""
        return self
