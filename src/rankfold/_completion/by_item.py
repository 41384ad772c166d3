"""New rows that name the columns which they hold, as a new user's ratings do."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._core.errors import InputError, warn
from rankfold._core.labels import Labels
from rankfold._core.matrix import check_new_rows, float_type
from rankfold._core.settings import check_memory
from rankfold._models.cells import Cells

if TYPE_CHECKING:
    from rankfold._completion.completion import Completion


@dataclass(frozen=True, eq=False)
class Items:
    """Item ids in plain containers, because one look-up in an Index outlasts a recommendation."""

    ids: list[Any]
    positions: dict[Any, int]

    @classmethod
    def of(cls, labels: Labels, width: int) -> Items:
        ids = labels.names(np.arange(width), 1)
        return cls(ids, {item: position for position, item in enumerate(ids)})

    def read(self, rated: Mapping[Any, float]) -> tuple[np.ndarray, np.ndarray]:
        """The positions and the values of one user's ratings of known items."""
        columns, values, unknown = [], [], []
        for item, value in rated.items():
            try:
                value = float(value)
            except (TypeError, ValueError):
                value = math.inf
            if math.isinf(value):
                raise InputError(f"The rating for item {item!r} is not a finite number.")
            if item not in self.positions:
                unknown.append(item)
            elif not math.isnan(value):
                columns.append(self.positions[item])
                values.append(value)
        _note_skipped(unknown)
        return np.array(columns, np.int32), np.array(values, np.float64)


def is_by_item(rows: Any, table: bool) -> bool:
    """Whether new rows name the items that they hold, and so may leave the others out."""
    named = not table and (hasattr(rows, "items") or hasattr(rows, "columns"))
    return (
        named
        or isinstance(rows, Mapping)
        or isinstance(getattr(rows, "cells", None), Cells)
        or hasattr(rows, "tocsr")
    )


def read_new_users(rows: Any, fit: Completion) -> tuple[Cells, Callable[[np.ndarray], Any]]:
    """The cells of new users, and a function that labels their filled rows."""
    width = fit.shape[1]
    if isinstance(rows, Mapping) or (getattr(rows, "ndim", 2) == 1 and hasattr(rows, "items")):
        return _one_row(*fit._items.read(rows), width), lambda row: fit.labels.wrap_vector(
            row[0], 1
        )
    if hasattr(rows, "tocsr"):
        if rows.shape[-1] != width:
            raise InputError(f"The rows have {rows.shape[-1]} columns, but the model has {width}.")
        stored, labels = rows.tocoo(), Labels()
        down, across = stored.row.astype(np.int32), stored.col.astype(np.int32)
        values = stored.data.astype(float_type(stored.dtype))
        if np.isinf(values).any():
            raise InputError("The rows hold an infinite value.")
        cells = Cells(down, across, values, (math.prod(rows.shape[:-1]), width)).take(
            values == values
        )
    elif isinstance(getattr(rows, "cells", None), Cells):
        cells, labels = rows.cells, rows.labels
    else:
        table = check_new_rows(rows, Labels(), rows.shape[1], gaps=True)
        cells, labels = Cells.of(table.values), table.labels
    if labels.columns is not None:
        places = np.array([fit._items.positions.get(item, -1) for item in labels.columns], np.int32)
        _note_skipped(labels.names(np.flatnonzero(places < 0), 1))
        cells = replace(cells, columns=places[cells.columns]).take(places[cells.columns] >= 0)
    count = cells.shape[0]
    check_memory(24 * count * width, f"Filling {count:,} rows", "Pass fewer, or use recommend.")
    return replace(cells, shape=(count, width)), replace(fit.labels, rows=labels.rows).wrap


def _one_row(columns: np.ndarray, values: np.ndarray, width: int) -> Cells:
    return Cells(np.zeros_like(columns), columns, values, (1, width))


def _note_skipped(unknown: list[Any]) -> None:
    if unknown:
        others = f" and {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
        warn(f"Skipped item {unknown[0]!r}{others}, which the model has never seen.")
