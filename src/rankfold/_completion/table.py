"""A completed table or picture, wherever its rows are: in memory, on disk or on a cluster."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.svd import truncated_svd
from rankfold._columns.scaling import ColumnScale
from rankfold._columns.table import Table
from rankfold._completion import intervals, table_pattern, table_rank, table_text, table_use
from rankfold._completion.accuracy import Accuracy, Assessment
from rankfold._completion.codec import TableCodec
from rankfold._completion.completion import Completion
from rankfold._completion.predictive import SOLVED_TO, Predictive
from rankfold._completion.spikes import without_spikes
from rankfold._core.elsewhere import fetch
from rankfold._core.errors import InputError
from rankfold._core.result import Absent
from rankfold._core.settings import check_count, check_number, check_rng
from rankfold._engine.blocks import allocate, map_blocks
from rankfold._engine.places import in_memory
from rankfold._engine.tiles import pick
from rankfold._models.dense import Components
from rankfold._models.protocols import Posterior, RowModel

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TableCompletion(Completion):
    """The data is `table`. All else is parameters.

    Attributes
    ----------
    model, joint
        What fills each row alone, and what fills the fitted table as a whole. One may be None.
    usual
        Each column's mean and deviation.
    assess
        Works out what the held-out cells show, which is wanted less often than the fills.
    sampled
        The rows that the model was learnt from, unless it was all of them.
    channels
        For a picture that came with three dimensions. They lie side by side in the table.
    """

    table: Table
    codec: TableCodec
    model: RowModel | None = None
    joint: RowModel | None = None
    usual: ColumnScale
    column_counts: np.ndarray
    assess: Callable[[], Assessment]
    model_noise: float
    known_rank: int | None = None
    most_rank: int | None = None
    sampled: np.ndarray | None = None
    channels: int | None = None

    is_table = True

    @property
    def kinds(self) -> dict[Any, str]:
        """What each column was taken for: "number", "count", "ordinal", "category" or "label"."""
        return self.table.schema.by_name()

    @cached_property
    def filled(self) -> Any:
        if self.channels:
            return self.values.reshape(self.shape[0], -1, self.channels).copy()
        return self.table.restore(self.values.copy() if in_memory(self.values) else self.values)

    @cached_property
    def values(self) -> Any:
        """The modelled columns with their gaps filled, as numbers, in the place of the data."""
        X = self.table.values
        if self.joint is None:
            sides = (None, None) if self.table.limits is None else self.table.limits
            out = allocate(X, dtype=X.dtype)
            return map_blocks(_fill, [X, *sides], self.codec, self.model, out=out)
        filled = self.codec.overlay(*self._whole)
        if in_memory(X):
            return filled
        # The rows go inside the tasks on purpose: scattered data could not be recovered.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return map_blocks(np.asarray, [filled], out=allocate(X, dtype=X.dtype))

    @cached_property
    def sample(self) -> TableCompletion:
        """The same model with the rows that it was learnt from, in memory."""
        if self.sampled is None and in_memory(self.table.values):
            return self
        table = self.table.take(self.sampled)
        counts = np.count_nonzero(table.values == table.values, axis=0)
        own = {"labels": table.labels, "shape": table.values.shape, "column_counts": counts}
        return replace(self, table=table, sampled=None, **own)

    @cached_property
    def rank(self) -> int:
        """The rank that was given, or else that of the table's signal."""
        return table_rank.signal_rank(self) if self.known_rank is None else self.known_rank

    @property
    def noise(self) -> float:
        """The standard deviation of what the model leaves unexplained, in a typical column."""
        encoding = self.codec.encoding
        scales = encoding.scale.scale[encoding.starts[encoding.measured]]
        return self.model_noise * float(np.median(scales))

    @cached_property
    def assessment(self) -> Assessment:
        return self.assess()

    @property
    def validation(self) -> Accuracy | None:  # type: ignore[override]
        return self.assessment.accuracy

    @cached_property
    def spikes(self) -> tuple[np.ndarray, ...]:
        if self.codec.fences is None or not self.has_rows:
            return super().spikes
        return tuple(pick(_spikes, [self.table.values], self.codec.fences))

    @property
    def has_rows(self) -> bool:
        return not isinstance(self.table.values, Absent)

    @cached_property
    def undetermined(self) -> Any:
        return table_pattern.undetermined(self)

    @cached_property
    def columns_are_pinned(self) -> bool:
        return table_pattern.columns_are_pinned(self)

    @cached_property
    def pca(self) -> LowRank:
        return table_rank.principal_components(self)

    @cached_property
    def row_model(self) -> RowModel:
        """For new rows. A model of the whole table lends them its components."""
        if self.model is not None:
            return self.model
        X, posterior, limits = self._whole
        Z = self.codec.observe(X, limits).values
        cells = np.nonzero(np.isnan(Z) | (self.method != "covariance"))
        Z[cells] = posterior.marginal(*cells).mean
        if self.method == "covariance":
            return Components.of(Z, self.model_noise)
        return Components(*truncated_svd(Z, max(self.rank, 1))._prior())

    def gap_table(self, level: float = 0.9, *, rows: Any = None) -> pd.DataFrame:
        """One line for each gap: row, column, value, low, high, determined.

        In a table with categories, `probability` is that of the level given. With `rows`, the
        gaps are those of these new rows.
        """
        return table_use.gap_table(self, check_number("level", level, 0, 1), rows)

    def draw(self, count: int, rng: Any = 0) -> list[Any]:
        """Tables like `filled`, whose gaps hold random values that they might have held.

        Run an analysis on each, and combine the results with `rankfold.pool`.
        """
        return table_use.draw(self, check_count("count", count), check_rng(rng))

    def fold_in(self, rows: Any) -> Any:
        return table_use.fold_in(self, rows)

    def recommend(self, user: Any = None, n: int = 10, **for_ratings: Any) -> Any:
        """The `n` gaps of a row with the highest fills, as `{column: fill}`, best first.

        `user` is a row's label, or a new row as `{column: value}`. With None, the answer is a
        data frame (user, item, score) for every row.
        """
        if for_ratings and for_ratings != {"by": "rating"}:
            raise InputError(
                f"{next(iter(for_ratings))}= is for rankfold.Ratings, not for a table."
            )
        n = min(check_count("n", n), self.shape[1])
        if isinstance(user, Mapping) or hasattr(user, "items"):
            return table_use.recommend_to_new(self, user, n)
        return table_use.recommend(self, user, n)

    def forecasts(self, rows: np.ndarray, columns: np.ndarray) -> Iterator[tuple[Any, Predictive]]:
        """Paired cells, a bounded batch of rows at a time, each with its places among them."""
        if self.joint is not None:
            yield slice(None), self.codec.predict(self._whole[1], rows, columns, self._whole[2])
            return
        for batch, here, own in table_pattern.row_batches(rows, self.shape[1]):
            part = self.table.take(batch, kept=False)
            limits = self.codec.limits(part.values, part.limits)
            posterior = self.row_model.condition(self.codec.observe(part.values, limits))
            yield here, self.codec.predict(posterior, own, columns[here], limits)

    def ends(self, cells: Predictive, level: float, pinned: Callable[[], np.ndarray]) -> Any:
        """The intervals of some cells. `pinned` tells which of them are determined."""
        accuracy, calibration = self.assessment
        least: Any = 0.0
        if not accuracy or accuracy.overconfident:
            least = intervals.ignorance(cells, self.usual, level)
            least *= np.where(pinned(), SOLVED_TO, 1) if accuracy else 1
        counts = None if self.method == "image" else self.column_counts
        return intervals.interval(cells, calibration, level, counts, least)

    def _headline(self) -> str:
        return table_text.headline(self)

    def describe(self) -> list[str]:
        headline, *rest = super().describe()
        return [headline, *rest[:1], *table_text.notes(self), *rest[1:]]

    def _figures(self) -> dict[str, Any]:
        return super()._figures() | table_text.figures(self)

    def _predict(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.table.schema.spell(self.numbers(rows, columns), columns)

    def numbers(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The model's value for each cell, with text as its level's number."""
        values = np.empty(len(rows))
        for here, cells in self.forecasts(rows, columns):
            values[here] = cells.value()
        return values

    def _interval(self, rows: np.ndarray, columns: np.ndarray, level: float) -> Any:
        low, high = np.empty((2, len(rows)))
        for here, cells in self.forecasts(rows, columns):
            pinned = partial(self._determined, rows[here], columns[here])
            low[here], high[here] = self.ends(cells, level, pinned)
        return low, high

    def _determined(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return table_pattern.pinned(self, rows, columns)

    @cached_property
    def _whole(self) -> tuple[np.ndarray, Posterior, np.ndarray | None]:
        """The table, its law under the joint model, and its limits."""
        assert self.joint is not None
        X = np.asarray(fetch(self.table.values))
        limits = self.codec.limits(X, self.table.limits)
        return X, self.joint.condition(self.codec.observe(X, limits)), limits


def _fill(X: np.ndarray, low: Any, high: Any, codec: TableCodec, model: RowModel) -> np.ndarray:
    return codec.fill(X, None if low is None else np.array([low, high]), model)


def _spikes(X: np.ndarray, fences: np.ndarray) -> tuple[np.ndarray, ...]:
    return np.nonzero(np.isnan(without_spikes(X, fences)) & ~np.isnan(X))
