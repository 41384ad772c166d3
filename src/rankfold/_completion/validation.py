"""Cells that a model was not shown: how to pick them, and what its errors there say."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from rankfold._columns.scaling import ColumnScale
from rankfold._core.wording import number
from rankfold._models.cells import AnyCells, Cells, Forecast

FEWEST_CELLS = 20
# A fit that must do without its held-out cells gives up a tenth of them, and at most this many.
MOST_HELD_OUT = 5000
# Fewer scores than this may widen a model's own intervals, but not narrow them.
_TOO_FEW_TO_NARROW = 30


def draw_fold(count: int, rng: np.random.Generator) -> np.ndarray:
    """The sorted positions of those to hold out, among `count` cells."""
    size = min(count // 10, MOST_HELD_OUT) if count >= FEWEST_CELLS else 0
    return np.sort(rng.choice(count, size, replace=False))


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """Observed cells that were hidden from a fit, and then predicted by it and by column means.

    Attributes
    ----------
    rmse, mae, baseline_rmse, baseline_mae
        The root mean square and the mean absolute difference, of the model and of column means.
    actual, predicted, baseline, deviations
        For each cell, in the data's units: its value, both predictions, and the model's own
        standard deviation.
    """

    actual: np.ndarray
    predicted: np.ndarray
    baseline: np.ndarray
    deviations: np.ndarray

    # A table's errors count in its columns' deviations, and are an `Accuracy`.
    standardized = False

    @classmethod
    def of(
        cls, held_out: Cells, forecast: Forecast, units: ColumnScale, baseline: np.ndarray
    ) -> Validation:
        """Score a forecast that is in `units`."""
        actual, columns = held_out.values.astype(np.float64), held_out.columns
        deviations = deviation_of(forecast) * units.scale[columns]
        return cls(actual, units.to_data(forecast.mean, columns), baseline, deviations)

    @property
    def cells(self) -> int:
        return len(self.actual)

    @property
    def errors(self) -> np.ndarray:
        return np.abs(self.predicted - self.actual)

    @property
    def baseline_errors(self) -> np.ndarray:
        return np.abs(self.baseline - self.actual)

    @property
    def rmse(self) -> float:
        return _root_mean_square(self.errors)

    @property
    def mae(self) -> float:
        return float(self.errors.mean())

    @property
    def baseline_rmse(self) -> float:
        return _root_mean_square(self.baseline_errors)

    @property
    def baseline_mae(self) -> float:
        return float(self.baseline_errors.mean())

    @property
    def helps(self) -> bool:
        """Whether the model beats column means by more than chance would."""
        return clearly_lower(self.errors, self.baseline_errors)

    @property
    def harms(self) -> bool:
        """Whether column means beat the model, and not only on a few cells."""
        return self.cells > 0 and self.rmse > self.baseline_rmse and not self.leaves_under(0.5)

    def leaves_under(self, share: float) -> bool:
        """Whether the typical error is under this share of that of column means."""
        return bool(np.median(self.errors) < share * np.median(self.baseline_errors))

    def multiplier(self, level: float) -> float:
        """How many of the model's deviations hold `level` of new cells: a conformal quantile."""
        scores = np.abs(self.predicted - self.actual) / self.deviations
        # A level beyond what the cells can show is reached along a Gaussian tail.
        shown = min(level, self.cells / (self.cells + 1))
        # Few cells fix a quantile loosely, so it errs on the wide side by one standard error.
        safe = min(shown + math.sqrt(shown * (1 - shown) / self.cells), 1)
        quantile = float(np.quantile(scores, safe))
        stretch = quantile / gaussian_multiplier(shown)
        return gaussian_multiplier(level) * max(stretch, self.cells < _TOO_FEW_TO_NARROW)

    def to_dict(self) -> dict[str, Any]:
        names = "cells", "rmse", "mae", "baseline_rmse", "baseline_mae", "standardized", "helps"
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        verdict = "" if self.helps else " That is not clearly better."
        return (
            f"Predictions of {self.cells:,} hidden ratings were typically off by "
            f"{number(self.rmse)} (RMSE), against {number(self.baseline_rmse)} for each "
            f"item's average.{verdict}"
        )


def means_without(cells: AnyCells, held_out: Cells) -> np.ndarray:
    """For each held-out cell, the mean of the other cells of its column, or of all the others."""
    if not len(held_out):
        return np.empty(0)
    width, columns, values = cells.shape[1], held_out.columns, held_out.values
    sums = cells.add_up(_column_sums, width)
    totals, others = sums[0], sums[1][columns] - 1
    overall = (totals.sum() - values) / (len(cells) - 1)
    return np.where(others > 0, (totals[columns] - values) / np.maximum(others, 1), overall)


def _column_sums(columns: np.ndarray, values: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
    return np.bincount(columns, values, width), np.bincount(columns, minlength=width)


def clearly_lower(errors: np.ndarray, rivals: np.ndarray) -> bool:
    """Whether paired errors have a mean square two standard errors below their rivals'."""
    size = max(errors.max(), rivals.max()) or 1.0
    gains = (rivals / size) ** 2 - (errors / size) ** 2
    return bool(gains.mean() > 2 * gains.std() / math.sqrt(len(gains)))


def deviation_of(forecast: Forecast) -> np.ndarray:
    """The standard deviation, kept above zero so that errors can be divided by it."""
    return np.sqrt(np.maximum(forecast.variance, 1e-30 * forecast.mean**2 + 1e-300, dtype=float))


def gaussian_multiplier(level: float) -> float:
    return -NormalDist().inv_cdf((1 - level) / 2)


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.hypot.reduce(values)) / math.sqrt(len(values))
