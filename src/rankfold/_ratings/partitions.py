"""Ratings that stay on the workers of a Dask cluster, each user's in one partition.

Every task is pure and descends from the user's own frame, so a lost worker costs only time.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from operator import itemgetter
from operator import methodcaller as method
from typing import Any

import dask
import numpy as np
import pandas as pd
from distributed import Client, Future

from rankfold._core.errors import InputError, warn
from rankfold._core.labels import Labels
from rankfold._engine.cluster import Job, add_futures, share_out, start_each
from rankfold._models.cells import Cells, Scaling
from rankfold._models.factor.ridge import Solved, normal_equations, solve_equations
from rankfold._models.factor.sparse_rows import SparseRows, runs
from rankfold._ratings.ids import extended
from rankfold._ratings.ratings import TIME_NAME, number_ratings, times_of, with_times


def event_columns(frame: Any) -> Any:
    """A Dask data frame's columns user and item, with its rating and its time if it has them.

    Those that are not so named are the first two, and the third.
    """
    names = list(frame.columns)
    if {"user", "item"} <= set(names):
        names = [*dict.fromkeys(["user", "item", *names])]
    elif len(names) < 2 or any(kind.kind == "f" for kind in frame.dtypes.iloc[:2]):
        raise InputError(
            "A Dask data frame is read as ratings: the columns user, item and rating, or else two "
            "of ids and one of values. For a table, pass its to_dask_array()."
        )
    roles = {names[0]: "user", names[1]: "item"}
    # Each role goes to the first column that suits it, and one that is named rating comes first.
    others: dict[str, Any] = {}
    for name in sorted(names[2:], key=lambda name: name != "rating"):
        others.setdefault("time" if TIME_NAME.fullmatch(str(name)) else "rating", name)
    roles |= zip(others.values(), others, strict=True)
    return frame[list(roles)].rename(columns=roles)


@dataclass(frozen=True, eq=False)
class Partitions:
    """`AnyCells`, as futures of `Cells` that number users from 0 and items as the whole does.

    Partition i holds the users from `firsts[i]` to `firsts[i + 1]`.
    """

    client: Client
    parts: list[Future]
    firsts: np.ndarray
    row_counts: np.ndarray
    column_counts: np.ndarray
    extremes: tuple[float, float]

    @classmethod
    def admit(
        cls, frame: Any, values_are: str | None, features: Any, client: Client
    ) -> tuple[Partitions, Labels]:
        """Bring each user's ratings together, from what `event_columns` gives."""
        placed = frame.map_partitions(_with_order, meta=_with_order(frame._meta))
        frames = placed.shuffle("user", shuffle_method="tasks").to_delayed()
        numbered = client.compute([dask.delayed(_number)(part, values_are) for part in frames])
        facts = client.gather(start_each(client, itemgetter(1), numbered))
        found = [(part, fact) for part, fact in zip(numbered, facts, strict=True) if fact]
        if not found:
            raise InputError("There are no ratings.")
        numbered, facts = (list(column) for column in zip(*found, strict=True))
        users, items, row_counts, extremes, notes = zip(*facts, strict=True)
        for note in next(filter(None, notes), []):
            warn(f"{note} That counts one partition only.")
        labels = Labels(users[0].append(list(users[1:])), items[0].append(list(items[1:])).unique())
        labels, _ = extended(labels, (0, 0), 1, getattr(features, "index", None))
        assert labels.columns is not None
        width, places = len(labels.columns), map(labels.columns.get_indexer, items)
        parts = start_each(client, (partial(_renumber, own, width) for own in places), numbered)
        counts = add_futures(client, start_each(client, _column_counts, parts))
        firsts, ends = np.cumsum([0, *map(len, users)]), (np.min(extremes), np.max(extremes))
        return cls(client, parts, firsts, np.concatenate(row_counts), counts, ends), labels

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_counts), len(self.column_counts)

    def __len__(self) -> int:
        return int(self.column_counts.sum())

    def take(self, chosen: np.ndarray) -> Cells:
        """Fetch the cells at sorted positions."""
        jobs = (method("take", own) for own in share_out(chosen, self._first_cells()))
        found = self.client.gather(start_each(self.client, jobs, self.parts))
        cells = Cells.stack(zip(found, self.firsts, strict=False), self.shape)
        return with_times(cells, np.concatenate([*map(times_of, found)]))

    def of_rows(self, rows: np.ndarray) -> Cells:
        """Fetch the cells of some users, given in order, who are numbered anew."""
        counts, ends = self.row_counts[rows], self.row_counts.cumsum()[rows]
        cells = self.take(runs(ends - counts, ends))
        own = np.repeat(np.arange(len(rows), dtype=np.int32), counts)
        return replace(cells, rows=own, shape=(len(rows), self.shape[1]))

    def add_up(self, step: Callable[..., Any], *operands: Any) -> Any:
        job = method("add_up", step, *operands)
        return add_futures(self.client, start_each(self.client, job, self.parts))

    def group(self, scaling: Scaling, hidden: np.ndarray) -> tuple[_Users, _Items]:
        def grouped(hidden: np.ndarray) -> list[Future]:
            jobs = (method("group", scaling, own) for own in share_out(hidden, self._first_cells()))
            return start_each(self.client, jobs, self.parts)

        shown, whole = grouped(hidden), cache(partial(grouped, hidden[:0]))
        return _Users(self, shown, whole), _Items(self, shown, whole)

    def _first_cells(self) -> np.ndarray:
        return np.append(0, self.row_counts.cumsum())[self.firsts]


@dataclass(eq=False)
class _Grouped:
    """`AnySparseRows`, over futures of each partition's cells by user and by item."""

    cells: Partitions
    pairs: list[Future]
    whole: Callable[[], list[Future]]

    def reveal(self, keys: np.ndarray, values: np.ndarray) -> None:
        """A task may not write to its input, so the cells are grouped again."""
        self.pairs = self.whole()

    def _start(self, axis: int, job: Callable[[slice], Job]) -> list[Future]:
        """Run `job(users)` on each partition's cells. Its users end with a spare, empty row."""
        spans = (slice(first, stop + 1) for first, stop in pairwise(self.cells.firsts))
        jobs = (partial(_on_side, job(users), axis) for users in spans)
        return start_each(self.cells.client, jobs, self.pairs)


class _Users(_Grouped):
    """A user's cells are all in one partition, so answers are stacked."""

    def __len__(self) -> int:
        return self.cells.shape[0] + 1

    def lengths(self) -> np.ndarray:
        return np.append(self.cells.row_counts, 0)

    def sums(self, X: np.ndarray) -> np.ndarray:
        return _stack(self._run(lambda _: method("sums", X)))

    def residual_times(self, A: np.ndarray, B: np.ndarray, X: np.ndarray) -> np.ndarray:
        return _stack(self._run(lambda users: method("residual_times", A[users], B, X)))

    def solve(
        self, V: np.ndarray, blur: np.ndarray, center: np.ndarray, penalty: np.ndarray, invert: bool
    ) -> Solved:
        found = self._run(lambda own: method("solve", V, blur, center[own], penalty[own], invert))
        return Solved(*map(_stack, zip(*found, strict=True)))

    def _run(self, job: Callable[[slice], Any]) -> list[Any]:
        return self.cells.client.gather(self._start(0, job))


class _Items(_Grouped):
    """An item's cells are in every partition, so answers are added up."""

    def __len__(self) -> int:
        return self.cells.shape[1] + 1

    def lengths(self) -> np.ndarray:
        return np.append(self.cells.column_counts, 0)

    def sums(self, X: np.ndarray) -> np.ndarray:
        return self._run(lambda users: method("sums", X[users]))

    def residual_times(self, A: np.ndarray, B: np.ndarray, X: np.ndarray) -> np.ndarray:
        return self._run(lambda users: method("residual_times", A, B[users], X[users]))

    def solve(
        self, U: np.ndarray, blur: np.ndarray, center: np.ndarray, penalty: np.ndarray, invert: bool
    ) -> Solved:
        equations = self._run(lambda users: partial(_equations, U[users], blur))
        return solve_equations(equations, center, penalty, invert)

    def _run(self, job: Callable[[slice], Any]) -> np.ndarray:
        return add_futures(self.cells.client, self._start(1, job))


def _stack(parts: Any) -> np.ndarray:
    """Only the last partition's spare row is the whole's."""
    return np.concatenate([*(part[:-1] for part in parts), parts[-1][-1:]])


def _with_order(frame: pd.DataFrame, partition_info: dict[str, Any] | None = None) -> pd.DataFrame:
    """A shuffle keeps no order, but the last of repeated ratings must be known."""
    number = partition_info["number"] if partition_info else 0
    for name in "user", "item":
        if frame[name].isna().any():
            raise InputError(f"The {name} of a rating in partition {number} is missing.")
    return frame.assign(order=(number << 32) + np.arange(len(frame), dtype=np.int64))


def _number(frame: pd.DataFrame, values_are: str | None) -> tuple[Cells | None, tuple[Any, ...]]:
    """A partition's cells, and what the whole must know of them: nothing, if there are none."""
    if frame.get("rating", frame["user"]).isna().all():
        return None, ()
    frame, notes = frame.sort_values("order"), list[str]()
    given = frame["user"], frame["item"], frame.get("rating"), frame.get("time")
    cells, labels = number_ratings(*given, values_are, notes.append)
    counts = np.bincount(cells.rows, minlength=cells.shape[0])
    return cells, (labels.rows, labels.columns, counts, cells.extremes, notes)


def _renumber(places: np.ndarray, width: int, numbered: tuple[Cells, Any]) -> Cells:
    cells = numbered[0]
    return replace(
        cells, columns=places.astype(np.int32)[cells.columns], shape=(cells.shape[0], width)
    )


def _column_counts(cells: Cells) -> np.ndarray:
    return np.bincount(cells.columns, minlength=cells.shape[1])


def _on_side(job: Job, axis: int, pair: tuple[SparseRows, SparseRows]) -> Any:
    return job(pair[axis])


def _equations(regressors: np.ndarray, blur: np.ndarray, lines: SparseRows) -> np.ndarray:
    return normal_equations(lines.starts, lines.indices, lines.values, regressors, blur)
