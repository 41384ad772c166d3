"""Completions whose data stays on disk or on a cluster, and is fetched a few rows at a time."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._completion.completion import Completion
from rankfold._completion.units import ColumnUnits
from rankfold._core.elsewhere import fetch
from rankfold._core.errors import InputError
from rankfold._core.settings import check_memory
from rankfold._engine.blocks import allocate, map_blocks
from rankfold._engine.tiles import pick
from rankfold._models.cells import Cells, Forecast

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class ThinLines:
    """The rows and columns with fewer cells than the rank. Blocks are not looked for."""

    rows: np.ndarray
    columns: np.ndarray
    rank: int
    blocks: None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SpreadCompletion(Completion):
    """A `Completion` of data that is not in memory.

    Attributes
    ----------
    sampled
        The positions of the rows in `sample`.
    column_counts
        The number of observed cells in each column.
    """

    data: Any
    sampled: np.ndarray
    column_counts: np.ndarray

    @cached_property
    def sample(self) -> Completion:
        """The same model on a bounded sample of the rows, in memory. It can be saved."""
        return self._part(self.sampled)

    @property
    def observed(self) -> int:
        return int(self.column_counts.sum())

    @cached_property
    def cells(self) -> Cells:
        way_out = "Ask for the cells that you need with predict, interval or recommend."
        check_memory(40 * self.observed, "Fetching every observed cell", way_out)
        parts = [(self._part(rows).cells, rows[0]) for rows in self._all_rows()]
        return Cells.stack(parts, self.shape)

    @cached_property
    def undetermined(self) -> Any:
        if self._is_whole:
            return self.sample.undetermined
        rank = max(self.rank, 1)
        return ThinLines(self._rows_under(rank), np.flatnonzero(self.column_counts < rank), rank)

    def plot(self) -> dict[str, Figure]:
        return self.sample.plot()

    def report(self, path: str | PathLike[str]) -> None:
        self.sample.report(path)

    def save(self, path: str | PathLike[str]) -> None:
        if not self._is_whole:
            raise InputError(
                "A saved completion holds its data, and this one's is not in memory. "
                "Save its `sample`, which has the same model for new rows."
            )
        self.sample.save(path)

    def _figures(self) -> dict[str, Any]:
        return {"result": "Completion", **super()._figures(), "sampled_rows": len(self.sampled)}

    @abstractmethod
    def _part(self, rows: np.ndarray) -> Completion:
        """The completion of some rows, given in order, in memory."""

    @abstractmethod
    def _rows_under(self, count: int) -> np.ndarray:
        """The rows with fewer cells than this."""

    @property
    def _is_whole(self) -> bool:
        return len(self.sampled) == self.shape[0]

    @cached_property
    def _counts(self) -> np.ndarray:
        return self.column_counts

    @cached_property
    def _column_laws(self) -> ColumnUnits:
        return self.sample._column_laws

    def _with(self, rows: np.ndarray, data: Any, model: Any) -> Completion:
        """An ordinary completion of these rows, which keep their ids or their positions."""
        import pandas as pd

        labels = self.labels
        if len(rows) < self.shape[0]:
            ids = pd.RangeIndex(self.shape[0]) if labels.rows is None else labels.rows
            labels = replace(labels, rows=ids[rows])
        return replace(Completion(**fields_of(self)), data=data, model=model, labels=labels)

    def _batches(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Distinct rows, no more at once than the sample holds, and a mask of where they stand."""
        distinct, size = np.unique(rows), len(self.sampled)
        for first in range(0, len(distinct), size):
            batch = distinct[first : first + size]
            yield batch, (batch[0] <= rows) & (rows <= batch[-1])

    def _all_rows(self) -> Iterator[np.ndarray]:
        return (batch for batch, _ in self._batches(np.arange(self.shape[0])))

    def _pinned(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """What the sample and a cell's own row pin down, all the rows pin down too."""
        if self._is_whole:
            return self.sample._pinned(rows, columns)
        pinned = np.empty(len(rows), bool)
        for batch, here in self._batches(rows):
            both = np.union1d(batch, self.sampled)
            found = replace(self.sample.undetermined, cells=self._part(both).cells)
            pinned[here] = found.pinned(both.searchsorted(rows[here]), columns[here])
        return pinned

    def _top(self, rows: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        found = [self._part(own)._top(np.arange(len(own)), n) for own, _ in self._batches(rows)]
        items, scores = map(np.concatenate, zip(*found, strict=True))
        return items, scores


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SpreadRatings(SpreadCompletion):
    """Its `data` is `Partitions`, and its model knows every user."""

    @property
    def is_table(self) -> bool:
        return False

    def _part(self, rows: np.ndarray) -> Completion:
        return self._with(rows, self.data.of_rows(rows), self._factor_model.of_known(rows))

    def _rows_under(self, count: int) -> np.ndarray:
        return np.flatnonzero(self.data.row_counts < count)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SpreadTable(SpreadCompletion):
    """Its model was learnt from the sample. Unless that is all, each row is folded into it."""

    model: Any

    @property
    def is_table(self) -> bool:
        return True

    @cached_property
    def sample(self) -> Completion:
        return self._with(self.sampled, self._fetch(self.sampled), self.model)

    @cached_property
    def rank(self) -> int:
        return self.sample.rank

    @cached_property
    def spikes(self) -> tuple[np.ndarray, ...]:
        """Those of the sample."""
        rows, columns = self.sample.spikes
        return self.sampled[rows], columns

    @cached_property
    def filled(self) -> Any:
        """The table with its gaps filled, as a memory map or a Dask array."""
        return self.labels.wrap(self._dense)

    @cached_property
    def _dense(self) -> Any:
        out = allocate(self.data, dtype=self.data.dtype)
        if self._is_whole:
            # The rows go inside the tasks on purpose: scattered data could not be recovered.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                return map_blocks(np.asarray, [self.sample._dense], out=out)
        # A completion of one row is all of the model, and small enough to send to every block.
        return map_blocks(_fill, [self.data], self._part(self.sampled[:1]), out=out)

    def _fetch(self, rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(fetch(self.data, rows))

    def _part(self, rows: np.ndarray) -> Completion:
        if self._is_whole:
            return self.sample
        table = self._fetch(rows)
        return self._with(rows, table, self.model.of_new(self._for_model(Cells.of(table))))

    def _rows_under(self, count: int) -> np.ndarray:
        most_gaps = max(self.shape[1] - count, 0)
        return pick(lambda X: np.nonzero(np.isnan(X).sum(axis=1) > most_gaps), [self.data])[0]

    def _forecast(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        if self._is_whole:
            return self.model.forecast(rows, columns)
        found = np.empty((2, len(rows)))
        for batch, here in self._batches(rows):
            own = batch.searchsorted(rows[here])
            found[:, here] = self._part(batch).model.forecast(own, columns[here])
        return Forecast(*found)

    def _top(self, rows: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        return self.sample._top(rows, n) if self._is_whole else super()._top(rows, n)


def fields_of(fit: Completion) -> dict[str, Any]:
    """What every completion is built from."""
    return {field.name: getattr(fit, field.name) for field in fields(Completion)}


def _fill(block: np.ndarray, fit: Completion) -> np.ndarray:
    return fit._fill_new(Cells.of(block))
