"""The columns of a table: what each is, and the values that it can take."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._columns.kinds import profile
from rankfold._core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Schema:
    """Labels are not modelled, so all but the first three fields skip them.

    Attributes
    ----------
    names, width, modelled
        The user's column labels, if any; how many columns there are; where the modelled ones are.
    kinds
        "number", "count", "ordinal" or "category".
    low, high
        The ends of each column's support.
    mass
        A value that many cells share, such as the zeros of rainfall; else NaN.
    integers
        Whether the column's type holds whole numbers only.
    levels
        The sorted values of each category and ordinal column.
    texts
        Where those values are positions 0, 1, ...: what the user's cells hold in their place.
    """

    names: pd.Index | None
    width: int
    modelled: np.ndarray
    kinds: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mass: np.ndarray
    integers: np.ndarray
    levels: dict[int, np.ndarray] = field(default_factory=dict)
    texts: dict[int, pd.Index] = field(default_factory=dict)

    @classmethod
    def plain(cls, names: pd.Index | None, width: int) -> Schema:
        """Columns of numbers that can take any value."""
        ends = np.full(width, -math.inf), np.full(width, math.inf)
        kinds, mass = np.full(width, "number"), np.full(width, math.nan)
        return cls(names, width, np.arange(width), kinds, *ends, mass, np.zeros(width, bool))

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        names: pd.Index | None,
        given: list[str | None],
        texts: dict[int, pd.Index],
    ) -> Schema:
        """`given` has each of the user's columns' kind, or None where `values` should tell it."""
        modelled = np.flatnonzero([kind != "label" for kind in given])
        found, low, high, mass = profile(values)
        kinds = np.array([given[at] or kind for at, kind in zip(modelled, found, strict=True)])
        freed = (kinds != found) & np.isin(found, ["ordinal", "category"])
        low[freed], high[freed] = np.where(low[freed] < 0, -math.inf, 0), math.inf
        for j in np.flatnonzero((kinds == "count") & (kinds != found)).tolist():
            if (values[:, j] < 0).any():
                name = modelled[j] if names is None else names[modelled[j]]
                raise InputError(f"Column {name!r} has a value below 0, so it is not a count.")
            low[j] = max(low[j], 0)
        levels = {}
        for j in np.flatnonzero((kinds == "ordinal") | (kinds == "category")).tolist():
            cells = values[:, j]
            steps = np.arange(len(texts[j])) if j in texts else np.unique(cells[cells == cells])
            # A third value may lie outside the rows that were profiled.
            if not len(steps) or (
                len(steps) > 2 and not given[modelled[j]] and found[j] != "ordinal"
            ):
                kinds[j] = "number"
                continue
            levels[j], low[j], high[j] = steps.astype(float), steps[0], steps[-1]
        mass[kinds == "category"] = math.nan
        return cls(
            names,
            len(given),
            modelled,
            kinds,
            low,
            high,
            mass,
            np.zeros(len(kinds), bool),
            levels,
            texts,
        )

    @cached_property
    def columns(self) -> pd.Index | None:
        """The labels of the modelled columns; None where they go by position."""
        if len(self.modelled) == self.width:
            return self.names
        import pandas as pd

        return pd.Index(self.modelled) if self.names is None else self.names[self.modelled]

    def as_numbers(self, keeping_support: bool = False) -> Schema:
        """The same columns, all taken as plain numbers. None may hold text."""
        plain = replace(
            Schema.plain(self.names, len(self.kinds)),
            width=self.width,
            modelled=self.modelled,
            integers=self.integers,
        )
        return replace(plain, low=self.low, high=self.high) if keeping_support else plain

    def by_name(self) -> dict[Any, str]:
        """The kind of every column, labels included."""
        kinds = np.full(self.width, "label", object)
        kinds[self.modelled] = self.kinds
        names = range(self.width) if self.names is None else self.names
        return dict(zip(names, map(str, kinds), strict=True))

    def spell(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Some cells' values as the user wrote them: objects, if there is text among them."""
        worded = [j for j in self.texts if (columns == j).any()]
        spelt = values.astype(object) if worded else values
        for j in worded:
            here = (columns == j) & ~np.isnan(values)
            spelt[here] = np.asarray(self.texts[j], object)[np.rint(values[here]).astype(int)]
        return spelt
