"""Users and items by their ids: new users' ratings coming in, and recommendations going out."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._completion.recommend import best_of, top_for_new
from rankfold._core.errors import InputError, warn
from rankfold._core.labels import Labels
from rankfold._core.matrix import check_new_rows
from rankfold._core.settings import check_memory
from rankfold._models.cells import Cells
from rankfold._ratings.ratings import Ratings

if TYPE_CHECKING:
    import pandas as pd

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


def positions_of(names: Any, ids: pd.Index) -> np.ndarray:
    """The positions of one id or a sequence of them; -1 for any that is not in `ids`."""
    import pandas as pd

    several = pd.api.types.is_list_like(names) and not (isinstance(names, tuple) and names in ids)
    return ids.get_indexer(pd.Index(names if several else [names], tupleize_cols=False))


def is_by_item(rows: Any, table: bool) -> bool:
    """Whether new rows name the items that they hold, and so may leave the others out."""
    named = not table and (hasattr(rows, "items") or hasattr(rows, "columns"))
    return named or isinstance(rows, Mapping | Ratings) or hasattr(rows, "tocsr")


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
        rows = Ratings.from_sparse(rows)
    if isinstance(rows, Ratings):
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


def recommend_to_new(fit: Completion, rated: Mapping[Any, float], n: int) -> dict[Any, float]:
    columns, values = fit._items.read(rated)
    if not fit.is_table:
        return _by_id(fit, *top_for_new(fit._factor_model, columns, values, n))
    scores = fit._fill_new(_one_row(columns, values, fit.shape[1]))
    scores[0, columns] = math.nan
    return _by_id(fit, *(part[0] for part in best_of(scores, n)))


def recommend_to_known(fit: Completion, user: int, n: int) -> dict[Any, float]:
    if user < 0:
        warn("This user has no ratings in the model, so these are the items for anybody.")
        return recommend_to_new(fit, {}, n)
    return _by_id(fit, *(part[0] for part in fit._top(np.array([user]), n)))


def recommend_to_all(fit: Completion, n: int) -> pd.DataFrame:
    import pandas as pd

    check_memory(100 * fit.shape[0] * n, f"A list of {n:,} items for every user", "Lower n.")
    items, scores = fit._top(np.arange(fit.shape[0]), n)
    found = items >= 0
    user, item = np.nonzero(found)[0], items[found]
    return pd.DataFrame(
        {
            "user": user if fit.labels.rows is None else fit.labels.rows[user],
            "item": item if fit.labels.columns is None else fit.labels.columns[item],
            "score": fit._bounded(scores[found], item),
        }
    )


def _by_id(fit: Completion, items: np.ndarray, scores: np.ndarray) -> dict[Any, float]:
    ids, pairs = (
        fit._items.ids,
        zip(items.tolist(), fit._bounded(scores, items).tolist(), strict=True),
    )
    return {ids[item]: score for item, score in pairs if item >= 0}


def _one_row(columns: np.ndarray, values: np.ndarray, width: int) -> Cells:
    return Cells(np.zeros_like(columns), columns, values, (1, width))


def _note_skipped(unknown: list[Any]) -> None:
    if unknown:
        others = f" and {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
        warn(f"Skipped item {unknown[0]!r}{others}, which the model has never seen.")
