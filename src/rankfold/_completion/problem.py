"""A table made ready for its models, and what each of them hands back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfold._columns.encoding import Encoding
from rankfold._columns.scaling import ColumnScale, relative
from rankfold._completion.holdout import HoldOut, Places
from rankfold._completion.request import Request
from rankfold._completion.validation import Validation, deviation_of
from rankfold._core.convergence import Monitor
from rankfold._models.cells import Forecast
from rankfold._models.protocols import Observed, RowModel


@dataclass(frozen=True, eq=False)
class Fit:
    """A candidate. Its monitor is finished, which may warn, only once the choice is made.

    Attributes
    ----------
    scale
        The units of its columns, in which `forecast` predicts the held-out cells at `places`.
    model, joint
        What fills each row alone, and what fills the fitted table as a whole. One may be None.
    noise, rank
        The deviation left in a cell, in those units; the rank, if the model has one.
    imitates
        Which of the held-out cells are shaped like the real gaps, if not all are.
    """

    method: str
    scale: ColumnScale
    model: RowModel | None
    joint: RowModel | None
    places: Places
    forecast: Forecast
    validation: Validation
    monitor: Monitor
    converged: bool
    noise: float
    rank: int | None = None
    exact: bool = False
    imitates: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    """`rows` are the table's, in the standard units of `encoding`.

    A `wide` table is modelled by its columns, and its cells are held out accordingly.
    `most_runs` makes the covariance model of a tall one cheaper, and a little rougher.
    """

    encoding: Encoding
    rows: Observed
    request: Request
    most_runs: int | None = None

    @property
    def wide(self) -> bool:
        return len(self.rows.values) < len(self.encoding.sizes)

    @cached_property
    def counts(self) -> np.ndarray:
        """The observed cells of each of the model's columns."""
        return np.count_nonzero(self.rows.values == self.rows.values, axis=0)

    @cached_property
    def hold_out(self) -> HoldOut:
        return self.hold_out_of(self.rows.values)

    @cached_property
    def fold(self) -> Places:
        """The cells that a model of the whole table is fitted without, row by row."""
        hidden = self.hold_out.fold[0]
        rows, columns = np.nonzero(hidden.T if self.wide else hidden)
        return rows, columns

    @cached_property
    def fold_imitates(self) -> np.ndarray:
        rows, columns = self.fold[::-1] if self.wide else self.fold
        return self.hold_out.imitates(columns, self.hold_out.fold[1][rows, columns])

    def hold_out_of(self, Z: np.ndarray) -> HoldOut:
        if self.wide:
            return HoldOut(Z.T, np.arange(len(Z) + 1), np.ones(len(Z)), self.request.rng)
        encoding = self.encoding
        sizes = (
            encoding.scale.scale / encoding.scale.scale[encoding.starts[:-1]].repeat(encoding.sizes)
        ) ** 2
        totals = np.add.reduceat(sizes, encoding.starts[:-1]).repeat(encoding.sizes)
        return HoldOut(Z, encoding.starts, sizes / totals, self.request.rng, self.most_runs)

    def in_units(self, scale: ColumnScale) -> Observed:
        return self.rows.changed(relative(scale, self.encoding.scale).to_model)

    def score(self, places: Places, forecast: Forecast, scale: ColumnScale) -> Validation:
        """Judge a forecast that is in the units `scale`, in standard ones."""
        standard, columns = self.encoding.scale, places[1]
        actual = self.rows.values[places]
        predicted = standard.to_model(scale.to_data(forecast.mean, columns), columns)
        deviations = deviation_of(forecast) * (scale.scale / standard.scale)[columns]
        # The mean of the column's other cells.
        baseline = -actual / np.maximum(self.counts[columns] - 1, 1)
        return Validation(actual, predicted, baseline, deviations)
