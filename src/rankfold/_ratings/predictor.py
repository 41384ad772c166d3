"""The model of the ratings' values, with what held-out ratings said of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from rankfold._completion.factors import USUAL_PENALTY, fit_checked, shared_scale
from rankfold._completion.predictive import SOLVED_TO
from rankfold._completion.request import Request
from rankfold._completion.validation import Validation
from rankfold._core.convergence import Convergence
from rankfold._core.errors import warn
from rankfold._core.labels import Labels
from rankfold._core.parameters import DATA, POSITIVE, Saved
from rankfold._models.cell_test import column_fences
from rankfold._models.cells import AnyCells, Cells, means_without
from rankfold._models.factor.model import FactorModel
from rankfold._models.held_out import HeldOut, gaussian_multiplier
from rankfold._models.protocols import Forecast
from rankfold._models.splits import draw_cells
from rankfold._ratings.ratings import pair_name


@dataclass(frozen=True, eq=False)
class Predictor:
    """`held_out` and its `validation` are None where ratings were too few.

    Predictions keep within `bounds`, which an exact fit does not need.
    """

    model: FactorModel
    held_out: Annotated[HeldOut | None, DATA]
    validation: Validation | None
    bounds: tuple[float, float] | None
    mean: float
    deviation: Annotated[float, Saved(low=POSITIVE)]

    @classmethod
    def of(cls, model: FactorModel, found: HeldOut, *scale: Any) -> Predictor:
        errors = np.array([found.errors, found.baseline_errors])
        return cls(model, *((found, Validation.of(errors)) if len(found) else (None, None)), *scale)

    def is_consistent(self, sizes: Mapping[str, int]) -> bool:
        return self.model.shape == (sizes["m"], sizes["n"])

    def bounded(self, values: np.ndarray) -> np.ndarray:
        return values if self.bounds is None else np.clip(values, *self.bounds)

    def interval(
        self, rows: np.ndarray, columns: np.ndarray, level: float, determined: Callable[..., Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """`determined(rows, columns)` is slow, and is asked only if the fit is close."""
        forecast, held_out = self.model.forecast(rows, columns), self.held_out
        multiplier = held_out.multiplier(level) if held_out else gaussian_multiplier(level)
        mean, reach = forecast.mean, multiplier * forecast.deviation
        # A close low-rank fit is as sure of the cells that it was free to choose as of the rest.
        if not held_out or held_out.leaves_under(0.5):
            pinned = determined(rows, columns) if held_out else False
            usual = gaussian_multiplier(level) * self.deviation + np.abs(mean - self.mean)
            reach = np.maximum(reach, usual * np.where(pinned, SOLVED_TO, 1))
        return self.bounded(mean - reach), self.bounded(mean + reach)


def fit_predictor(cells: AnyCells, request: Request) -> tuple[Predictor, Convergence]:
    law = shared_scale(cells)
    mean, deviation = float(law.center[0]), float(law.scale[0])
    fold = draw_cells(len(cells), request.rng)
    hidden, penalty = cells.take(fold), request.penalty
    if request.method == "als" and penalty is None:
        penalty = USUAL_PENALTY * deviation

    def score(forecast: Forecast) -> HeldOut:
        actual = hidden.values.astype(np.float64)
        return HeldOut(hidden.rows, hidden.columns, actual, *forecast, means_without(cells, hidden))

    fit = fit_checked(cells, fold, request, penalty, True, score)
    bounds = None if fit.exact else cells.extremes
    predictor = Predictor.of(fit.model, fit.held_out, bounds, mean, deviation)
    return predictor, request.finish(fit.monitor, fit.converged)


def without_wild_ratings(cells: Any, labels: Labels, method: str) -> Any:
    """Ratings share one scale, and so one fence. "als" and a cluster take them as given."""
    if method != "bayes" or not isinstance(cells, Cells):
        return cells
    center, reach = column_fences(cells.values[:, np.newaxis], 2**16)[:, 0]
    if max(abs(end - center) for end in cells.extremes) <= reach:
        return cells
    far = np.flatnonzero(np.abs(cells.values - center) > reach)
    # A user or an item with several far cells, and few others, is just on a larger scale.
    alone = [
        4 * (np.bincount(lines[far])[lines[far]] - 1) < np.bincount(lines)[lines[far]]
        for lines in (cells.rows, cells.columns)
    ]
    if not len(spikes := far[alone[0] & alone[1]]):
        return cells
    warn(
        f"Lone ratings far beyond the others were not learnt from: {len(spikes):,}, such as "
        f"{cells.values[spikes[0]]:g} for {pair_name(cells, labels, spikes[0])}."
    )
    return cells.take(np.delete(np.arange(len(cells)), spikes))
