"""How well a table's gaps are filled, as held-out cells show it, column by column."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rankfold._columns.scaling import ColumnScale
from rankfold._columns.schema import Schema
from rankfold._completion.calibration import Calibration
from rankfold._completion.predictive import Predictive
from rankfold._core.wording import count, number, percent
from rankfold._stats.sampling import halves

if TYPE_CHECKING:
    import pandas as pd

FIGURES = (
    "rmse",
    "mae",
    "baseline_rmse",
    "baseline_mae",
    "category_error",
    "baseline_category_error",
)
BY_COLUMN = ("gaps", "cells", "error", "baseline_error", "coverage")
# The shares of the held-out cells at which their errors are kept, for the report.
CURVE = np.linspace(0, 0.99, 100)


@dataclass(frozen=True, eq=False, repr=False)
class Accuracy:
    """Known cells that were hidden from a fit, and then predicted by it and by their columns alone.

    Each column counts by its number of gaps, so the figures are those to expect of the fills.

    Attributes
    ----------
    rmse, mae, baseline_rmse, baseline_mae
        The root mean square and the mean absolute error in numeric columns, of the model and of
        column means. Where `standardized`, they count in each column's standard deviations.
    category_error, baseline_category_error
        The share of wrong levels, for the model and for the commonest level; NaN without any.
    baseline
        What the baseline's numbers are, in words.
    helps
        Whether the model beats those baselines by more than chance would.
    overconfident
        Whether the model is as sure of cells that it was free to choose as of the rest, which
        the held-out cells could not show. Such cells get their column's own interval.
    """

    schema: Schema
    cells: int
    rmse: float
    mae: float
    baseline_rmse: float
    baseline_mae: float
    category_error: float
    baseline_category_error: float
    helps: bool
    standardized: bool
    overconfident: bool
    columns: np.ndarray
    curves: np.ndarray
    baseline: str = "column averages"

    @property
    def by_column(self) -> pd.DataFrame:
        """Each column's kind, gaps and held-out cells; its error and the baseline's; and coverage.

        The error is the root mean square in the column's own units, or a category's share of wrong
        levels. The coverage is that of 90% intervals that were calibrated on other rows.
        """
        import pandas as pd

        names = self.schema.columns
        names = pd.RangeIndex(len(self.columns)) if names is None else names
        table = pd.DataFrame(self.columns, names, BY_COLUMN).astype({"gaps": int, "cells": int})
        table.insert(0, "kind", self.schema.kinds)
        return table

    def to_dict(self) -> dict[str, Any]:
        figures = {
            name: getattr(self, name) for name in ("cells", *FIGURES, "standardized", "helps")
        }
        return {name: figure for name, figure in figures.items() if figure == figure}

    def __repr__(self) -> str:
        found = []
        if (self.schema.kinds != "category").any():
            found.append(self._numbers())
        if not math.isnan(self.category_error):
            better = self.category_error < self.baseline_category_error
            found.append(
                f"{percent(self.category_error)} of the categories were wrong, "
                f"{'against' if better else 'which is no better than the'} "
                f"{percent(self.baseline_category_error)} for always taking the commonest"
            )
        verdict = "" if self.helps else " Overall that is not clearly better than such guesses."
        return f"In a test that hid {count(self.cells, 'known cell')}, {'; '.join(found)}.{verdict}"

    def _numbers(self) -> str:
        """Columns in unlike units have no common error, so theirs is given beside the baseline."""
        if not (self.standardized and self.baseline_rmse):
            return (
                f"numbers were typically off by {number(self.rmse)}, against "
                f"{number(self.baseline_rmse)} for {self.baseline}"
            )
        gain = 1 - self.rmse / self.baseline_rmse
        change = f"{percent(abs(gain))} {'less' if gain > 0 else 'more'}"
        return f"filled numbers had {change} error than {self.baseline}"


class Assessment(NamedTuple):
    accuracy: Accuracy | None
    calibration: Calibration


class Trial(NamedTuple):
    """Held-out cells. `usual` has each column's mean and deviation, and `counts` its cells.

    `low_rank` says that the model is, and that the cells may miss what it leaves undetermined.
    `baseline` has a simple guess of each numeric cell, in place of its column's mean.
    """

    cells: Predictive
    rows: np.ndarray
    actual: np.ndarray
    usual: ColumnScale
    counts: np.ndarray
    gaps: np.ndarray
    standardized: bool = True
    low_rank: bool = True
    baseline: np.ndarray | None = None

    def assess(self) -> Assessment:
        if not len(self.actual):
            return Assessment(None, Calibration.uniform(len(self.gaps)))
        cells = self.rows.astype(np.int64) * len(self.gaps) + self.cells.columns
        _, which, repeats = np.unique(cells, return_inverse=True, return_counts=True)
        worth = 1 / repeats[which]
        return Assessment(
            self._accuracy(worth), Calibration.of(self.cells, self.actual, worth, self.usual)
        )

    def _accuracy(self, worth: np.ndarray) -> Accuracy:
        encoding, columns, actual = self.cells.encoding, self.cells.columns, self.actual
        numeric, width = encoding.numeric[columns], len(self.gaps)
        spreads, others = self.usual.scale[columns], np.maximum(self.counts[columns] - 1, 1)
        guesses = self.cells.value()
        simple = self.baseline
        if simple is None:
            simple = actual + (self.usual.center[columns] - actual) * (1 + 1 / others)
        errors = np.abs([guesses - actual, simple - actual]) / spreads
        for here, classes, _ in self.cells.categories():
            errors[:, here] = guesses[here] != actual[here], classes.levels[0] != actual[here]

        cells = np.bincount(columns, minlength=width)

        def by_column(values: np.ndarray) -> np.ndarray:
            return np.bincount(columns, values, width) / np.where(cells, cells, math.nan)

        squares = np.array([by_column(each**2) for each in errors])
        own = np.where(encoding.numeric, np.sqrt(squares) * self.usual.scale, squares)
        coverage = np.where(encoding.numeric, by_column(self._covered(worth)), math.nan)

        def weights_of(kind: np.ndarray) -> np.ndarray:
            weights = kind * (self.gaps / np.maximum(cells, 1))[columns]
            weights = weights if weights.any() else kind
            return weights / max(weights.sum(), 1e-300)

        wrong = errors @ weights_of(~numeric) if not numeric.all() else (math.nan, math.nan)
        weights = weights_of(numeric if numeric.any() else ~numeric)
        shown = errors if self.standardized else errors * spreads
        rmse, mae = np.hypot.reduce(shown * np.sqrt(weights), axis=1), shown @ weights
        weights = weights_of(np.ones(len(columns)))
        gains = (errors[1] ** 2 - errors[0] ** 2) / max(errors.max() ** 2, 1e-300)
        gain = gains @ weights
        helps = bool(gain > 2 * math.sqrt((gains - gain) ** 2 @ (weights**2 / worth)))
        figures: Any = map(float, (rmse[0], mae[0], rmse[1], mae[1], *wrong))
        table = np.column_stack(
            [self.gaps, np.bincount(columns, worth, width).round(), *own, coverage]
        )
        curves = np.quantile(shown[:, numeric | ~numeric.any()], CURVE, axis=1).T
        close = self.low_rank and bool(np.median(shown[0]) < np.median(shown[1]) / 2)
        return Accuracy(
            schema=encoding.schema,
            cells=round(worth.sum()),
            helps=helps,
            standardized=self.standardized,
            overconfident=close,
            columns=table,
            curves=curves,
            **dict(zip(FIGURES, figures, strict=True)),
        )

    def _covered(self, worth: np.ndarray) -> np.ndarray:
        """Whether each cell lies in the 90% interval that the other half of the rows gives it."""
        covered = np.zeros(len(self.actual))
        distinct, which = np.unique(self.rows, return_inverse=True)
        first = halves(len(distinct))[which] == 1
        for half in (first, ~first):
            calibration = Calibration.of(
                self.cells.take(~half), self.actual[~half], worth[~half], self.usual
            )
            cells, actual = self.cells.take(half), self.actual[half]
            low, high = calibration.ends(cells, 0.9, self.counts[cells.columns])
            covered[half] = (cells.within(low) <= actual) & (actual <= cells.within(high))
        return covered
