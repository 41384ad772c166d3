"""A model's forecast of some cells, turned into values that those cells could really hold."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfold._description.encoding import Classes, Encoding
from rankfold._models.protocols import Forecast

# The share of a column's spread to which a solver pins down a cell of an exact fit.
SOLVED_TO = 1e-5


@dataclass(frozen=True, eq=False)
class Predictive:
    """Cells in `columns` of the table. `forecast` is for the model's cells, as `spread` lays them.

    `limits` are those of each cell, in the data's units. An `exact` fit knows better than the
    support that the observed cells suggested.
    """

    encoding: Encoding
    columns: np.ndarray
    forecast: Forecast
    limits: np.ndarray | None = None
    exact: bool = False

    def take(self, chosen: np.ndarray) -> Predictive:
        """The cells of a mask."""
        spread = chosen.repeat(self.encoding.sizes[self.columns])
        forecast = Forecast(*(part[spread] for part in self.forecast))
        limits = None if self.limits is None else self.limits[:, chosen]
        return Predictive(self.encoding, self.columns[chosen], forecast, limits, self.exact)

    @cached_property
    def mean(self) -> np.ndarray:
        """In the data's units, and not yet within the support. For numeric cells only."""
        return self.encoding.to_data(self.forecast.mean[self._firsts], self.columns)

    @cached_property
    def deviation(self) -> np.ndarray:
        scale = self.encoding.scale.scale[self.encoding.starts[self.columns]]
        return self.forecast.deviation[self._firsts] * scale

    @cached_property
    def support(self) -> tuple[np.ndarray, np.ndarray]:
        description, columns = self.encoding.description, self.columns
        low, high = description.support(columns, self.mean, self.deviation)
        if self.exact:
            slack = SOLVED_TO * self.encoding.scale.scale[self.encoding.starts[columns]]
            low = np.where(self.mean < low - slack, -math.inf, low)
            high = np.where(self.mean > high + slack, math.inf, high)
        return (
            (low, high)
            if self.limits is None
            else (np.clip(low, *self.limits), np.clip(high, *self.limits))
        )

    def within(self, values: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(values, self.support[0]), self.support[1])

    def expected(self) -> np.ndarray:
        """Each cell's mean. That of a category means something only for two numbers."""
        values = self.within(self.mean)
        for here, classes, shares in self.categories():
            values[here] = shares @ np.resize(classes.levels, classes.size)
        return values

    def value(self) -> np.ndarray:
        """The mean of a number, and the likeliest level of a category."""
        values, encoding = self.within(self.mean), self.encoding
        texts = encoding.description.texts
        for here, classes, shares in self.categories():
            levels = classes.likeliest(shares)
            if self.exact and len(classes.levels) == 2 and self.columns[here[0]] not in texts:
                # An exact fit can show that a column of two numbers holds a third.
                line = classes.levels[0] + self.mean[here] * np.diff(classes.levels)
                off = np.abs(line - levels) > 1e3 * SOLVED_TO * np.ptp(classes.levels)
                levels = np.where(off, line, levels)
            values[here] = levels
        if encoding.whole.any():
            values = np.where(encoding.whole[self.columns], np.rint(values), values)
        return values

    def possible(self, values: np.ndarray) -> np.ndarray:
        """Draws as whole counts and real levels, with no pile at a detection limit."""
        description, columns = self.encoding.description, self.columns
        if self.limits is not None:
            values = 2 * np.clip(values, *self.limits) - values
        # Nor at an end where the column has none: a draw of exactly 0 would have no logarithm.
        smooth = ((description.kinds == "number") & np.isnan(description.mass))[columns]
        values = np.where(smooth, 2 * self.within(values) - values, values)
        values, (low, high) = self.within(values), self.support
        counts = (description.kinds[columns] == "count") & (np.ceil(low) <= high)
        values[counts] = np.clip(np.rint(values), np.ceil(low), np.floor(high))[counts]
        for j in np.flatnonzero(description.kinds == "ordinal").tolist():
            here = (columns == j) & (description.low[j] <= values) & (values <= description.high[j])
            values[here] = description.nearest_level(values[here], j)
        return values

    def categories(self) -> Iterator[tuple[np.ndarray, Classes, np.ndarray]]:
        """For each category: where its cells are, and the model's share for each class in each."""
        encoding = self.encoding
        if not encoding.classes:
            return
        cells = np.flatnonzero(~encoding.numeric[self.columns])
        cells = cells[np.argsort(self.columns[cells], kind="stable")]
        columns, firsts = np.unique(self.columns[cells], return_index=True)
        starts = np.arange(len(self.columns)) if isinstance(self._firsts, slice) else self._firsts
        for j, here in zip(columns.tolist(), np.split(cells, firsts[1:]), strict=False):
            steps = np.arange(encoding.sizes[j])
            means = self.forecast.mean[starts[here, np.newaxis] + steps]
            means = encoding.scale.to_data(means, encoding.starts[j] + steps)
            shares = np.maximum(np.column_stack([1 - means.sum(axis=1), means]), 0)
            yield here, encoding.classes[j], shares / shares.sum(axis=1, keepdims=True)

    @cached_property
    def _firsts(self) -> np.ndarray | slice:
        if len(self.forecast.mean) == len(self.columns):
            return slice(None)
        sizes = self.encoding.sizes[self.columns]
        return np.cumsum(sizes) - sizes
