"""Fit the factor model to the cells of a table or of ratings, and check it on held-out ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rankfold._completion.request import Request
from rankfold._completion.validation import Validation
from rankfold._core.convergence import Monitor
from rankfold._models.cells import AnyCells, Cells, Forecast
from rankfold._models.factor.determined import Undetermined
from rankfold._models.factor.fit import fit_factors, new_monitor
from rankfold._models.factor.model import FactorModel

# For "als", in standard deviations of the cells.
USUAL_PENALTY = 0.05
_EXACT = 1e-4
# The rank of an offset for each row and one for each column.
_OFFSETS = 2


class Checked(NamedTuple):
    """The monitor is finished, which may warn, only once the model is chosen."""

    model: FactorModel
    forecast: Forecast
    validation: Validation
    monitor: Monitor
    converged: bool
    exact: bool


def fit_checked(
    cells: AnyCells,
    fold: np.ndarray,
    request: Request,
    penalty: float | None,
    pattern: bool,
    score: Callable[[Forecast], Validation],
) -> Checked:
    """`fold` holds the sorted positions of the held-out cells, whose forecast `score` judges."""

    def fit_at(rank: int | None) -> Checked:
        monitor = new_monitor(request.limits)
        settings: dict[str, Any] = {"rank": rank, "penalty": penalty, "pattern": pattern}
        model, forecast, converged = fit_factors(cells, fold, monitor, request.rng, **settings)
        validation = score(forecast)
        exact = _is_exact(model, validation, cells, fold)
        return Checked(model, forecast, validation, monitor, converged, exact)

    fit = fit_at(request.rank)
    # Rows with no noise at all can draw the fit into chasing the noise of the others.
    for rank in range(0 if request.rank else _OFFSETS, 0, -1):
        if fit.model.rank > rank and fit.validation.harms:
            fit, loser = sorted([fit, fit_at(rank)], key=lambda each: each.validation.rmse)
            loser.monitor.finish(converged=True)
    return fit


def _is_exact(model: FactorModel, found: Validation, cells: AnyCells, fold: np.ndarray) -> bool:
    """Whether the factors hit the held-out cells, bar those that the others left open."""
    if not found.cells:
        return model.noise <= _EXACT * max(map(abs, cells.extremes))
    if not found.leaves_under(_EXACT):
        return False
    missed = cells.take(fold[found.errors > found.baseline_rmse / 100])
    # Telling which were left open takes the whole pattern, in this process.
    if len(missed) and isinstance(cells, Cells):
        shown = cells.take(np.delete(np.arange(len(cells)), fold))
        pinned = Undetermined(shown, max(model.rank, 1)).pinned(missed.rows, missed.columns)
        missed = missed.take(pinned)
    return len(missed) <= found.cells / 200
