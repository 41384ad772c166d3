"""What a model that moves on has seen: which columns and units, and each one's last date.

A series is a long table with one unit. Time counts in usual waits, from the last date seen.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np

from rankfold._core.errors import InputError, warn
from rankfold._core.parameters import DATA, POSITIVE, Saved
from rankfold._core.wording import label
from rankfold._description.description import Description
from rankfold._description.order import dates_of
from rankfold._description.table import Table, as_new_rows, new_numbers
from rankfold._models.paths.model import Calendar

if TYPE_CHECKING:
    import pandas as pd

# In usual waits: a unit is forgotten after the first, and a model is far behind after the second.
_FORGOTTEN, _BEHIND = 252, 21


def keys_of(table: Table) -> np.ndarray | None:
    """Each fitted row's unit and time, if the rows have either."""
    order = table.description.row_order
    if table.keys is not None or order is None:
        return table.keys
    return np.column_stack([np.zeros(len(order.times)), order.times])


class Arrival(NamedTuple):
    """New rows, and the `feed` once it has seen them.

    In the `order` of time, each row has one of the `units`, a time, and a wait since its unit's
    last row. `kept` and `columns` give each unit's and each column's former place, or −1.
    """

    table: Table
    feed: Feed
    order: np.ndarray
    units: np.ndarray
    times: np.ndarray
    waits: np.ndarray
    kept: np.ndarray
    columns: np.ndarray

    @property
    def is_past(self) -> bool:
        """Whether they are a fitted series' own dates, for which its latest state is no guide."""
        keys = self.table.description.keys
        return self.times[-1] <= 0 and not (self.feed.extra or (keys and keys.unit))


@dataclass(frozen=True, eq=False)
class Feed:
    """`now` and `step` are in the table's own count of time, and the `span` so far is in steps.

    The `admitted` columns came after the fit.
    """

    now: Annotated[float, Saved(allow="nan")] = math.nan
    step: Annotated[float, Saved(low=POSITIVE)] = 1.0
    span: Annotated[float, Saved(low=0)] = 0.0
    admitted: pd.Index | None = None
    units: Annotated[pd.Index | None, DATA] = None
    times: Annotated[np.ndarray | None, Saved("units", allow="nan", data=True)] = None

    @classmethod
    def of(cls, table: Table) -> Feed:
        if not table.has_rows or (keys := keys_of(table)) is None:
            return cls()
        keys = keys[keys[:, 0] >= 0]
        step = Calendar.of(keys).step
        feed = cls(float(keys[:, 1].max()), step, float(np.ptp(keys[:, 1]) / step))
        if table.units is None:
            return feed
        times = np.full(len(table.units), math.nan)
        np.fmax.at(times, keys[:, 0].astype(np.intp), keys[:, 1])
        return replace(feed, units=table.units, times=times)

    def read(
        self, rows: Any, description: Description, *, learn: bool, admit: bool = True
    ) -> Arrival:
        """Rows without dates follow on. To `learn`, all units are kept, and no date may repeat."""
        wide, admitted = description.widened(self.admitted), self.admitted
        count = len(wide.kinds)
        if admit and (new := new_numbers(rows, wide)) is not None:
            wide, admitted = wide.widened(new), new if admitted is None else admitted.append(new)
        table = as_new_rows(rows, wide, lenient=True)
        m, columns = len(table.values), np.arange(len(wide.kinds))
        now, feed = self.now, replace(self, admitted=admitted)
        if description.keys and description.keys.unit:
            units, times, kept, names = self._units(table, learn)
            last = np.append(self.times if self.times is not None else [], math.nan)[kept]
        else:
            units, kept, last = np.zeros(m, np.intp), np.zeros(1, np.intp), np.array([now])
            names, dates = (
                None,
                dates_of(table, getattr(rows, "name", None) if table.single_row else None),
            )
            times = np.nan_to_num(now) + self.step * np.arange(1, m + 1) if dates is None else dates
            # Rows that follow on do not say what the date now is.
            now = math.nan if dates is None and _is_dated(description) else now
        timed = not (description.keys and description.keys.unit) or bool(description.keys.time)
        if learn and timed and len(seen := np.flatnonzero(times <= last[units])):
            raise InputError(
                f"The model has already learnt from the date of row {_name(table, seen[0])}, or "
                "from a later one. Pass only the rows that follow."
            )
        order, start = np.argsort(times, kind="stable"), np.fmin(self.now, times.min())
        units, times = units[order], times[order]
        waits = _waits(units, times, last) / self.step
        np.fmax.at(last, units, times)
        if now == now or self.now != self.now:
            feed = replace(feed, now=float(np.fmax(now, times[-1])))
        if names is not None:
            feed = replace(feed, units=names, times=last[: len(names)])
        times = (times - (self.now if self.now == self.now else start - self.step)) / self.step
        self._check_jumps(table, order, times, learn)
        feed = replace(feed, span=self.span + max(float(times[-1]), 0))
        return Arrival(
            table, feed, order, units, times, waits, kept, np.where(columns < count, columns, -1)
        )

    @property
    def extra(self) -> int:
        return 0 if self.admitted is None else len(self.admitted)

    def is_admitted(self, width: int) -> np.ndarray:
        """Which of so many columns came after the fit. They are the last."""
        return np.arange(width) >= width - self.extra

    def _check_jumps(self, table: Table, order: np.ndarray, times: np.ndarray, learn: bool) -> None:
        """One mistyped year must not become the date that all later rows are refused by."""
        jumps = np.ediff1d(np.append(0, np.maximum(times, 0)))
        if (longest := jumps.max()) > max(self.span, _FORGOTTEN) and learn:
            raise InputError(
                f"Row {_name(table, order[jumps.argmax()])} comes {longest:,.0f} steps after the "
                "last date, which is longer than all that the model has seen. Mend that date, or "
                "fit again."
            )
        if times[0] > _BEHIND:
            warn(
                f"The model last learnt {times[0]:,.0f} steps before these rows, and knows nothing "
                "of the time between. Update it with any rows that it has missed."
            )

    def retiring(self, staying: np.ndarray) -> Feed:
        """`staying` marks the columns to keep."""
        if self.admitted is None:
            return self
        admitted = self.admitted[staying[self.is_admitted(len(staying))]]
        return replace(self, admitted=admitted if len(admitted) else None)

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        counts = [-1 if each is None else len(each) for each in (self.units, self.times)]
        return counts[0] == counts[1] and (self.units is None or self.units.is_unique)

    def _units(self, table: Table, learn: bool) -> tuple[Any, ...]:
        """Each row's unit and time; each unit's former place; and the named units."""
        import pandas as pd

        m, known = len(table.values), pd.Index([], object) if self.units is None else self.units
        codes, times = np.full((2, m), -1) if table.keys is None else table.keys.T
        names = known[:0] if table.units is None else table.units
        if table.keys is None and learn:
            raise InputError("The rows lack the unit or the time of the model's long table.")
        if len(known) and not names.isin(known).any():
            warn("No row names a unit that the model knows, with its time. All are taken as new.")
        if learn and self.times is not None:
            live = known[self.times >= self.now - _FORGOTTEN * self.step]
            names = names.append(live[~live.isin(names)])
        alone, kept = codes < 0, known.get_indexer(names)
        units = np.where(alone, len(names) + np.cumsum(alone) - 1, codes).astype(np.intp)
        times = np.where(alone, np.nan_to_num(self.now), times)
        return units, times, np.append(kept, np.full(alone.sum(), -1)), names


def _is_dated(description: Description) -> bool:
    return bool(description.order and description.order.dated)


def _waits(units: np.ndarray, times: np.ndarray, last: np.ndarray) -> np.ndarray:
    """A row from before a unit's last one is as far from it as a later one would be."""
    by_unit, waits = np.argsort(units, kind="stable"), times - last[units]
    again = units[by_unit[1:]] == units[by_unit[:-1]]
    waits[by_unit[1:][again]] = (times[by_unit[1:]] - times[by_unit[:-1]])[again]
    return np.abs(np.where(waits == waits, waits, 0))


def _name(table: Table, row: int) -> str:
    return label(table.labels.names([row], 0)[0])
