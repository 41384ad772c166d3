"""The model of the ratings' values, with what held-out ratings said of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfold._columns.scaling import ColumnScale
from rankfold._completion.factors import USUAL_PENALTY, fit_checked
from rankfold._completion.request import Request
from rankfold._completion.units import shared_scale
from rankfold._completion.validation import (
    Validation,
    deviation_of,
    draw_fold,
    gaussian_multiplier,
    means_without,
)
from rankfold._core.convergence import Convergence
from rankfold._models.cells import AnyCells, Forecast
from rankfold._models.factor.model import FactorModel

# The share of the ratings' spread to which a solver pins down a cell of an exact fit.
_SOLVED_TO = 1e-5


@dataclass(frozen=True)
class Errors:
    """What is kept of a `Validation` when its ratings are not."""

    cells: int
    rmse: float
    mae: float
    baseline_rmse: float
    baseline_mae: float
    standardized: bool
    helps: bool

    to_dict, __repr__ = Validation.to_dict, Validation.__repr__


@dataclass(frozen=True, eq=False)
class Predictor:
    """`held_out` is None where ratings were too few, and only `Errors` once saved without them.

    Predictions keep within `bounds`, which an exact fit does not need.
    """

    model: FactorModel
    held_out: Any
    bounds: tuple[float, float] | None
    mean: float
    deviation: float

    def bounded(self, values: np.ndarray) -> np.ndarray:
        return values if self.bounds is None else np.clip(values, *self.bounds)

    def interval(
        self, rows: np.ndarray, columns: np.ndarray, level: float, determined: Callable[..., Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """`determined(rows, columns)` is slow, and is asked only if the fit is close."""
        forecast, held_out = self.model.forecast(rows, columns), self.held_out
        multiplier = held_out.multiplier(level) if held_out else gaussian_multiplier(level)
        mean, reach = forecast.mean, multiplier * deviation_of(forecast)
        # A close low-rank fit is as sure of the cells that it was free to choose as of the rest.
        if not held_out or held_out.leaves_under(0.5):
            pinned = determined(rows, columns) if held_out else False
            usual = gaussian_multiplier(level) * self.deviation + np.abs(mean - self.mean)
            reach = np.maximum(reach, usual * np.where(pinned, _SOLVED_TO, 1))
        return self.bounded(mean - reach), self.bounded(mean + reach)


def fit_predictor(cells: AnyCells, request: Request) -> tuple[Predictor, Convergence]:
    law, width = shared_scale(cells), cells.shape[1]
    mean, deviation = float(law.center[0]), float(law.scale[0])
    fold = draw_fold(len(cells), request.rng)
    hidden, penalty = cells.take(fold), request.penalty
    if request.method == "als" and penalty is None:
        penalty = USUAL_PENALTY * deviation

    def score(forecast: Forecast) -> Validation:
        as_given = ColumnScale(np.zeros(width), np.ones(width))
        return Validation.of(hidden, forecast, as_given, means_without(cells, hidden))

    fit = fit_checked(cells, fold, request, penalty, True, score)
    held_out = fit.validation if len(fold) else None
    predictor = Predictor(
        fit.model, held_out, None if fit.exact else cells.extremes, mean, deviation
    )
    return predictor, request.finish(fit.monitor, fit.converged)
