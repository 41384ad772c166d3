"""Ratings: the observed cells of a matrix that is never made dense."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._core.errors import InputError, warn
from rankfold._core.labels import Labels
from rankfold._core.matrix import as_matrix
from rankfold._core.settings import check_memory
from rankfold._engine.jit import kernel
from rankfold._engine.threads import run
from rankfold._models.cells import Cells
from rankfold._models.factor.sparse_rows import SparseRows


class Ratings:
    """Who gave what to which: three sequences of one length, with ids of any hashable kind.

    Where a user rated an item more than once, the last rating counts. A NaN is no rating.
    Either brings a `DataWarning`. Users and items are numbered in order of first appearance.

    >>> ratings = Ratings(["ann", "bob", "ann"], [7, 7, 9], [4, 5, 2])
    >>> ratings
    Ratings: 3 ratings by 2 users of 2 items
    >>> ratings.users.tolist(), ratings.items.tolist(), ratings.values.tolist()
    (['ann', 'ann', 'bob'], [7, 9, 7], [4.0, 2.0, 5.0])
    """

    cells: Cells
    labels: Labels

    def __init__(self, users: Any, items: Any, values: Any) -> None:
        self.cells, self.labels = number_ratings(users, items, values, warn)

    @classmethod
    def from_sparse(cls, X: Any) -> Ratings:
        """The stored entries of a SciPy sparse matrix, zeros included. Ids are positions."""
        if X.ndim != 2:
            raise InputError(f"X must have two dimensions, but its shape is {X.shape}.")
        way_out = "Pass its rows, columns and entries to rankfold.Ratings, which numbers them anew."
        if max(X.shape) >= 2**31 - 1:
            raise InputError(f"X has shape {X.shape}, which is too large. {way_out}")
        check_memory(64.0 * sum(X.shape), f"A sparse matrix of shape {X.shape}", way_out)
        stored = X.tocoo()
        rows, columns = stored.row.astype(np.int32), stored.col.astype(np.int32)
        ratings = cls.__new__(cls)
        ratings.labels = Labels()
        cells = Cells(rows, columns, _numbers(stored.data), X.shape)
        ratings.cells = _tidy(cells, ratings.labels, warn)
        return ratings

    @property
    def shape(self) -> tuple[int, int]:
        """The number of users and of items."""
        return self.cells.shape

    @property
    def users(self) -> np.ndarray:
        """The user of each rating. A user's ratings lie together, in the order given."""
        return _ids(self.labels.rows, self.cells.rows)

    @property
    def items(self) -> np.ndarray:
        """The item of each rating."""
        return _ids(self.labels.columns, self.cells.columns)

    @property
    def values(self) -> np.ndarray:
        """A copy of the ratings themselves."""
        return self.cells.values.copy()

    def __len__(self) -> int:
        return len(self.cells.values)

    def __repr__(self) -> str:
        return (
            f"Ratings: {len(self):,} ratings by {self.shape[0]:,} users of {self.shape[1]:,} items"
        )


def number_ratings(
    users: Any, items: Any, values: Any, say: Callable[[str], object]
) -> tuple[Cells, Labels]:
    """The cells and the ids of `Ratings`. `say` is told of what was left out."""
    values = _numbers(values)
    coded: dict[int, tuple[np.ndarray, Any]] = {}
    given = (users, "users"), (items, "items")
    run(lambda axis: coded.update({axis: _code(*given[axis], len(values))}), 2)
    (rows, user_ids), (columns, item_ids) = coded[0], coded[1]
    labels = Labels(user_ids, item_ids)
    return _tidy(Cells(rows, columns, values, (len(user_ids), len(item_ids))), labels, say), labels


def rating_columns(frame: Any) -> Any:
    """A Dask data frame's columns user, item and rating, or else its first three, so named."""
    names = ["user", "item", "rating"]
    if set(names) <= set(frame.columns):
        return frame[names]
    if len(frame.columns) < 3 or any(kind.kind == "f" for kind in frame.dtypes.iloc[:2]):
        raise InputError(
            "A Dask data frame is read as ratings: the columns user, item and rating, or else two "
            "of ids and one of values. For a table, pass its to_dask_array()."
        )
    first = list(frame.columns[:3])
    return frame[first].rename(columns=dict(zip(first, names, strict=True)))


def pair_name(cells: Cells, labels: Labels, cell: int) -> str:
    [user], [item] = labels.names([cells.rows[cell]], 0), labels.names([cells.columns[cell]], 1)
    return f"user {user!r} and item {item!r}"


def _ids(index: Any, positions: np.ndarray) -> np.ndarray:
    return positions.copy() if index is None else index.to_numpy()[positions]


def _check_sequence(given: Any, name: str) -> None:
    unfit = isinstance(given, str | bytes | Set | Mapping) or not hasattr(given, "__len__")
    if unfit or getattr(given, "ndim", 1) != 1:
        raise InputError(f"{name} must be one sequence, with an entry for each rating.")


def _numbers(values: Any) -> np.ndarray:
    _check_sequence(values, "values")
    if not len(values):
        raise InputError("There are no ratings.")
    if hasattr(values, "to_frame"):
        column = values.to_frame()
    else:
        try:
            column = np.asanyarray(values).reshape(len(values), 1)
        except ValueError:
            raise InputError("values must hold one number for each rating.") from None
    return as_matrix(column, "values").values[:, 0]


def _code(ids: Any, name: str, length: int) -> tuple[np.ndarray, Any]:
    """Number the ids, and return each one's number with the index of distinct ids."""
    import pandas as pd

    _check_sequence(ids, name)
    try:
        ids = ids.to_numpy() if hasattr(ids, "to_arrow") else ids
        codes, distinct = pd.Index(ids, copy=False, tupleize_cols=False).factorize()
    except TypeError as error:
        raise InputError(f"{name} must hold hashable ids: {error}.") from None
    if len(codes) != length:
        raise InputError(f"There are {len(codes):,} {name} for {length:,} values.")
    if codes.min() < 0:
        raise InputError(f"The id at position {codes.argmin()} of {name} is missing.")
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.astype(distinct.categories.dtype)
    return codes.astype(np.int32), distinct


def _tidy(cells: Cells, labels: Labels, say: Callable[[str], object]) -> Cells:
    """Return the cells sorted by user, each once and finite, in memory of their own."""
    if not (finite := np.isfinite(cells.values)).all():
        if (infinite := np.flatnonzero(np.isinf(cells.values))).size:
            raise InputError(f"The rating for {pair_name(cells, labels, infinite[0])} is infinite.")
        if not finite.any():
            raise InputError("There are no ratings: every value is NaN.")
        say(
            f"Left out {np.count_nonzero(~finite):,} missing (NaN) of {len(finite):,} ratings, "
            f"the first for {pair_name(cells, labels, int(finite.argmin()))}."
        )
        cells = cells.take(finite)
    lines = SparseRows.group(cells.rows, cells.columns, cells.values, cells.shape[0])
    if lines.values is cells.values:
        cells = replace(cells, values=cells.values.copy())
    else:
        cells = Cells(lines.keys(), lines.indices, lines.values, cells.shape)
    latest = _latest(cells.rows, cells.columns, cells.shape[1])
    if latest.all():
        return cells
    say(
        f"Some users rated an item more than once, such as "
        f"{pair_name(cells, labels, int(latest.argmin()))}. "
        f"The last rating counts, which leaves out {np.count_nonzero(~latest):,}."
    )
    return cells.take(latest)


@kernel
def _latest(rows: np.ndarray, columns: np.ndarray, width: int) -> np.ndarray:
    """Mark the last of each run of repeats, among cells that are sorted by row."""
    latest, seen_by = np.empty(len(rows), np.bool_), np.zeros(width, np.int32)
    for cell in range(len(rows) - 1, -1, -1):
        latest[cell] = seen_by[columns[cell]] != rows[cell] + 1
        seen_by[columns[cell]] = rows[cell] + 1
    return latest
