"""A table's rows in order of time, one unit after another, and what to call each row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axis import Axis

from rankfold._core.labels import Labels
from rankfold._description.table import Table
from rankfold._report import charts
from rankfold._report.parts import row_heading
from rankfold._report.text import label_text


@dataclass(frozen=True)
class Timeline:
    """A step is a place in `order`, which is None where the rows are already in theirs.

    Along `axis` 1 it is the columns that are in order. A table that is not long is one unit.
    `times` are by row, and are given where there is a series to draw.
    """

    data: Table
    order: np.ndarray | None
    axis: int = 0
    times: np.ndarray | None = None

    @classmethod
    def of(cls, data: Table, by_date: np.ndarray | None) -> Timeline:
        if data.keys is None:
            return cls(data, by_date)
        times = data.keys[:, 1] if _places(data)["Time"] else None
        return cls(data, np.lexsort(data.keys.T[::-1]), 0, times)

    def __len__(self) -> int:
        return self.data.values.shape[self.axis]

    def rows(self, steps: Any) -> np.ndarray:
        return np.asarray(steps) if self.order is None else self.order[steps]

    def steps(self, rows: Any) -> np.ndarray:
        return np.asarray(rows) if self.order is None else np.argsort(self.order)[rows]

    def span(self, steps: Any) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last step of the unit that holds each of these."""
        unit = self.starts.searchsorted(steps, "right")
        return self.starts[unit - 1], np.append(self.starts, len(self))[unit] - 1

    @cached_property
    def starts(self) -> np.ndarray:
        """The first step of each unit."""
        if self.data.keys is None:
            return np.zeros(1, int)
        return np.flatnonzero(np.diff(self.data.keys[self.order, 0], prepend=np.inf))

    def title(self, step: int, series: int) -> str:
        """The name of a series, after that of the unit at this step."""
        name = label_text(self.data.labels.names([series], 1 - self.axis)[0])
        if self.data.keys is None:
            return name
        assert self.data.units is not None
        unit = int(self.data.keys[self.rows(step), 0])
        return f"{label_text(self.data.units[unit]) if unit >= 0 else 'No unit'}: {name}"

    @cached_property
    def labels(self) -> Labels:
        """Rows go by their time, if a key or a column holds it and they have only numbers."""
        labels, dates = self.data.labels, self.data.date_column
        if places := _places(self.data)["Time"]:
            return replace(labels, rows=pd.Index([*_texts(self.data, places, slice(None))]))
        numbered = labels.rows is None or labels.rows.dtype.kind in "iu"
        dated = numbered and dates is not None and dates.is_unique
        return replace(labels, rows=dates) if dated else labels

    def names(self, steps: Any) -> list[str]:
        return [*map(label_text, self.labels.names(self.rows(steps), self.axis))]

    def name_ticks(self, axis: Axis, first: int, last: int) -> None:
        """Mark an axis of steps."""
        at = np.unique(np.linspace(first, last, charts.POINTS).astype(int))
        axis.set_label_text(row_heading(self.labels) if self.labels is self.data.labels else "")
        charts.name_ticks(axis, self.labels, self.axis, self.rows(at), at)

    def headed(self, rows: Any) -> dict[str, Any]:
        """The first columns of a list of these rows: their labels, and any unit and time."""
        labels = self.labels if self.data.keys is None else self.data.labels
        found = {row_heading(labels): map(label_text, labels.names(rows, 0))}
        for heading, places in _places(self.data).items():
            # Keys in the index are in the row's label.
            if columns := [at for at in places if at >= 0]:
                found[heading] = _texts(self.data, columns, rows)
        return found


def _places(data: Table) -> dict[str, Sequence[int]]:
    """Where a long table has its keys."""
    keys = data.description.keys
    if keys is None or data.keys is None:
        return {"Unit": (), "Time": ()}
    return {"Unit": keys.unit, "Time": keys.time}


def _texts(data: Table, places: Sequence[int], rows: Any) -> Any:
    """A key may take several columns, as a year and its month do."""
    return map(label_text, zip(*(_key(data, at)[rows] for at in places), strict=True))


def _key(data: Table, place: int) -> pd.Index:
    """A key's cells, which may be a level of the index, a column of numbers, or one of labels."""
    names, modelled = data.description.names, data.description.modelled
    if place < 0:
        assert data.labels.rows is not None
        return data.labels.rows.get_level_values(-1 - place)
    if place in modelled:
        j = int(modelled.searchsorted(place))
        cells = data.description.spell(data.values[:, j], np.full(len(data.values), j))
        return pd.Index(pd.Series(cells).convert_dtypes())
    assert data.layout
    return pd.Index(data.layout.labels[place if names is None else names[place]].tolist())
