"""Ratings: the observed cells of a matrix that is never made dense."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Set, Sized
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from rankfold._core.elsewhere import to_numpy
from rankfold._core.errors import InputError, warn
from rankfold._core.labels import Labels
from rankfold._core.matrix import as_matrix
from rankfold._core.parameters import Saved
from rankfold._core.settings import check_choice, check_memory
from rankfold._engine.jit import kernel
from rankfold._engine.threads import run
from rankfold._models.cells import Cells
from rankfold._models.factor.sparse_rows import SparseRows

if TYPE_CHECKING:
    import pandas as pd

# The usual names of a column of times, as in timestamp, event_time, created_at and "Order Date".
TIME_NAME = re.compile(r"(?i)((\w+[-_ ])?(time ?stamp|datetime|date|time|ts)|\w+_at)(:\w+)?")


# What is done with a warning.
Say = Callable[[str], object]


@dataclass(frozen=True, eq=False)
class TimedCells(Cells):
    """`times` are those of each pair's first event. Dates are in seconds since 1970."""

    times: Annotated[np.ndarray, Saved("cells", dtype="float64")]

    def take(self, chosen: np.ndarray) -> TimedCells:
        rows, columns, values = self.rows[chosen], self.columns[chosen], self.values[chosen]
        return TimedCells(rows, columns, values, self.shape, self.times[chosen])


def times_of(cells: Cells) -> np.ndarray:
    """Empty where there are none."""
    return getattr(cells, "times", np.empty(0))


def with_times(cells: Cells, times: np.ndarray) -> Cells:
    """The inverse of `times_of`."""
    parts = cells.rows, cells.columns, cells.values, cells.shape
    return TimedCells(*parts, times) if len(times) else Cells(*parts)


def as_ratings(given: Any) -> Any:
    """A sparse matrix, or one sparse row, as `Ratings`. Anything else is left as it is."""
    if hasattr(given, "tocsr"):
        return Ratings.from_sparse(given.reshape(-1, given.shape[-1]))
    return given


class Ratings:
    """Who gave what to which, or who chose what: sequences of one length.

    Ids may be of any hashable kind, and are numbered in order of first appearance. Without `values`
    this is a log of clicks, purchases or plays, and each pair's value is its number of events.
    With them, the last rating of a pair counts and a NaN is no rating; either brings a
    `DataWarning`. `times` are numbers or dates, which put each user's events in order.

    `values_are` says what the values are, in place of a guess: "ratings"; "counts", which add up
    over a pair's events; or "events", for a log whose values are to be ignored.

    >>> ratings = Ratings(["ann", "bob", "ann"], [7, 7, 9], [4, 5, 2])
    >>> ratings
    Ratings: 3 ratings by 2 users of 2 items
    >>> ratings.users.tolist(), ratings.items.tolist(), ratings.values.tolist()
    (['ann', 'ann', 'bob'], [7, 9, 7], [4.0, 2.0, 5.0])
    >>> Ratings(["ann", "ann", "ann"], [7, 9, 7]).values.tolist()
    [1.0, 2.0]
    """

    cells: Cells
    labels: Labels
    values_are: str | None = None

    def __init__(
        self,
        users: Any,
        items: Any,
        values: Any = None,
        *,
        times: Any = None,
        values_are: str | None = None,
    ) -> None:
        if values_are is not None:
            check_choice("values_are", values_are, ("ratings", "counts", "events"))
        if values is None and values_are == "ratings":
            raise InputError("These events have no values, so they cannot be ratings.")
        self.values_are = "events" if values is None else values_are
        self.cells, self.labels = number_ratings(users, items, values, times, self.values_are, warn)

    @classmethod
    def from_sparse(cls, X: Any, values_are: str | None = None) -> Ratings:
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
        ratings.labels, ratings.values_are = Labels(), values_are
        cells = Cells(rows, columns, _numbers(stored.data, len(rows), values_are), X.shape)
        ratings.cells = _tidy(cells, ratings.labels, values_are, warn)
        return ratings

    @property
    def shape(self) -> tuple[int, int]:
        """The number of users and of items."""
        return self.cells.shape

    @property
    def users(self) -> np.ndarray:
        """The user of each rating. A user's ratings lie together, in order of time or as given."""
        return ids_of(self.labels, self.shape, 0).to_numpy()[self.cells.rows]

    @property
    def items(self) -> np.ndarray:
        """The item of each rating."""
        return ids_of(self.labels, self.shape, 1).to_numpy()[self.cells.columns]

    @property
    def values(self) -> np.ndarray:
        """A copy of the ratings themselves."""
        return self.cells.values.copy()

    @property
    def timed(self) -> bool:
        """Whether `times` were given."""
        return isinstance(self.cells, TimedCells)

    def __len__(self) -> int:
        return len(self.cells.values)

    def __repr__(self) -> str:
        count, noun = len(self), "ratings"
        if self.values_are == "events":
            count, noun = int(self.cells.values.sum(dtype=float)), "events"
        return f"Ratings: {count:,} {noun} by {self.shape[0]:,} users of {self.shape[1]:,} items"


def number_ratings(
    users: Any, items: Any, values: Any, times: Any, values_are: str | None, say: Say
) -> tuple[Cells, Labels]:
    """The cells and the ids of `Ratings`. `say` is told of what was left out."""
    users, items, values, times = map(to_numpy, (users, items, values, times))
    _check_sequence(users, "users")
    values = _numbers(values, len(users), values_are)
    coded: dict[int, tuple[np.ndarray, Any]] = {}
    given = (users, "users"), (items, "items")
    length = len(values), "users" if values_are == "events" else "values"
    run(lambda axis: coded.update({axis: _code(*given[axis], *length)}), 2)
    labels = Labels(coded[0][1], coded[1][1])
    cells = Cells(coded[0][0], coded[1][0], values, (len(coded[0][1]), len(coded[1][1])))
    if times is not None:
        _check_length(times, "times", *length)
        times = as_times(times)
        # The order is taken before the rounding to seconds, which can tie nanoseconds.
        cells = with_times(cells, _seconds(times)).take(times.argsort(kind="stable"))
    return _tidy(cells, labels, values_are, say), labels


def pair_name(cells: Cells, labels: Labels, cell: int) -> str:
    [user], [item] = labels.names([cells.rows[cell]], 0), labels.names([cells.columns[cell]], 1)
    return f"user {user!r} and item {item!r}"


def ids_of(labels: Labels, shape: tuple[int, int], axis: int) -> pd.Index:
    """The ids of the users or of the items. Those of a sparse matrix are its positions."""
    import pandas as pd

    ids = (labels.rows, labels.columns)[axis]
    return pd.RangeIndex(shape[axis]) if ids is None else ids


def _check_sequence(given: Any, name: str) -> None:
    dimensions = getattr(given, "ndim", int(isinstance(given, Sized)))
    if dimensions != 1 or isinstance(given, str | bytes | Set | Mapping):
        raise InputError(f"{name} must be one sequence, with an entry for each rating.")


def _numbers(values: Any, count: int, values_are: str | None) -> np.ndarray:
    """Each of `count` events counts once, whatever values came with it."""
    if values_are == "events":
        values = np.ones(count, np.float32)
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


def _check_length(given: Any, name: str, length: int, of: str) -> None:
    _check_sequence(given, name)
    if len(given) != length:
        raise InputError(f"There are {len(given):,} {name} for {length:,} {of}.")


def as_index(given: Any) -> Any:
    import pandas as pd

    given = given.to_numpy() if hasattr(given, "to_arrow") else given
    return pd.Index(given, copy=False, tupleize_cols=False)


def _code(ids: Any, name: str, length: int, of: str) -> tuple[np.ndarray, Any]:
    """Number the ids, and return each one's number with the index of distinct ids."""
    import pandas as pd

    _check_length(ids, name, length, of)
    try:
        ids = as_index(ids)
        # Small whole numbers need no hash table, and no second copy of the codes.
        if ids.dtype in (np.int32, np.int64) and 0 <= ids.min() <= (top := ids.max()) < length:
            codes, firsts = np.empty(length, np.int32), np.empty(top + 1, ids.dtype)
            count = _number_small(np.ascontiguousarray(ids), codes, firsts)
            return codes, pd.Index(firsts[:count])
        codes, distinct = ids.factorize()
    except TypeError as error:
        raise InputError(f"{name} must hold hashable ids: {error}.") from None
    if codes.min() < 0:
        raise InputError(f"The id at position {codes.argmin()} of {name} is missing.")
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.astype(distinct.categories.dtype)
    return codes.astype(np.int32), distinct


def as_times(given: Any) -> Any:
    """An index of numbers or dates, with none missing."""
    import pandas as pd

    times = as_index(given)
    if times.dtype == object or isinstance(times, pd.CategoricalIndex):
        times = pd.Index(times.tolist())
    if times.dtype.kind not in "iufmM" and not isinstance(times, pd.PeriodIndex):
        try:
            times = pd.to_datetime(times, format="ISO8601", utc=True)
        except (TypeError, ValueError):
            raise InputError(
                "times must hold numbers, dates, or text such as 2024-01-31 or 2024-01-31 14:30."
            ) from None
    if times.hasnans:
        raise InputError(f"The time at position {times.isna().argmax()} is missing.")
    return times


def _seconds(times: Any) -> np.ndarray:
    """Numbers as they are, and dates as Unix time, so that either can follow the other."""
    times = getattr(times, "start_time", times)
    if (kind := times.dtype.kind) in "mM":
        return times.to_numpy(f"{kind}8[us]").astype(np.int64) / 1e6
    return np.nan_to_num(np.asarray(times, float))


def _tidy(cells: Cells, labels: Labels, values_are: str | None, say: Say) -> Cells:
    """One finite value for each pair. Repeats are expected only of counts and events."""
    add = values_are in ("counts", "events")
    cells, last = _by_pair(_finite(cells, labels, say), add)
    if last.all():
        return cells
    if not add:
        say(
            f"Some users rated an item more than once, such as "
            f"{pair_name(cells, labels, int(last.argmin()))}. "
            f"The last rating counts, which leaves out {np.count_nonzero(~last):,}. "
            'To add up quantities instead, pass values_are="counts".'
        )
    return cells.take(last)


def _finite(cells: Cells, labels: Labels, say: Say) -> Cells:
    if (finite := np.isfinite(cells.values)).all():
        return cells
    if (infinite := np.flatnonzero(np.isinf(cells.values))).size:
        raise InputError(f"The rating for {pair_name(cells, labels, infinite[0])} is infinite.")
    if not finite.any():
        raise InputError("There are no ratings: every value is NaN.")
    say(
        f"Left out {np.count_nonzero(~finite):,} missing (NaN) of {len(finite):,} ratings, "
        f"the first for {pair_name(cells, labels, int(finite.argmin()))}."
    )
    return cells.take(finite)


def joined(earlier: Cells, later: Cells, add: bool) -> Cells:
    """The events of both. A pair that is in both has the later value or, with `add`, the sum."""
    both = Cells.stack([(earlier, 0), (later, 0)], later.shape)
    cells, last = _by_pair(with_times(both, np.append(times_of(earlier), times_of(later))), add)
    return cells.take(last)


def _by_pair(cells: Cells, add: bool) -> tuple[Cells, np.ndarray]:
    """The cells sorted by user, in memory of their own, and a mark on the last of each pair.

    That one has the pair's first time and, with `add`, the sum of its values.
    """
    m, n = cells.shape
    rows, times = SparseRows.group(cells.rows, cells.columns, cells.values, m), times_of(cells)
    values = rows.values.copy() if rows.values is cells.values else rows.values
    times = SparseRows.group(cells.rows[: len(times)], cells.columns, times, m).values
    found = with_times(Cells(rows.keys(), rows.indices, values, cells.shape), times)
    return found, _last_of_pairs(rows.starts, rows.indices, values, times, n, add)


@kernel
def _number_small(ids: np.ndarray, codes: np.ndarray, firsts: np.ndarray) -> int:
    """Number ids under `len(firsts)` in order of first appearance, and count them."""
    numbers, count = np.zeros(len(firsts), np.int32), 0
    for at in range(len(ids)):
        if not numbers[ids[at]]:
            firsts[count] = ids[at]
            count += 1
            numbers[ids[at]] = count
        codes[at] = numbers[ids[at]] - 1
    return count


@kernel
def _last_of_pairs(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    times: np.ndarray,
    width: int,
    add: bool,
) -> np.ndarray:
    last, after = np.ones(len(columns), np.bool_), np.zeros(width, np.int64)
    for row in range(len(starts) - 1):
        for cell in range(starts[row], starts[row + 1]):
            earlier = after[columns[cell]] - 1
            if earlier >= starts[row]:
                last[earlier] = False
                values[cell] += add * values[earlier]
                if len(times):
                    times[cell] = min(times[cell], times[earlier])
            after[columns[cell]] = cell + 1
    return last
