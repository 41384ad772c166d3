"""Fit the factor model to the cells of a table or of ratings, and check it on held-out ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rankfold._completion.request import Request
from rankfold._core.convergence import Monitor
from rankfold._description.transform import FEW_CELLS, ColumnScale, standard_scale
from rankfold._models.cells import AnyCells, Cells
from rankfold._models.factor.determined import Undetermined
from rankfold._models.factor.fit import fit_factors, new_monitor
from rankfold._models.factor.model import FactorModel
from rankfold._models.held_out import HeldOut, select
from rankfold._models.protocols import Forecast
from rankfold._stats import sampling

# For "als", in standard deviations of the cells.
USUAL_PENALTY = 0.05
_EXACT = 1e-4
# The rank of an offset for each row and one for each column.
_OFFSETS = 2


class Checked(NamedTuple):
    """The monitor is finished, which may warn, only once the model is chosen."""

    model: FactorModel
    held_out: HeldOut
    monitor: Monitor
    converged: bool
    exact: bool


def fit_checked(
    cells: AnyCells,
    fold: np.ndarray,
    request: Request,
    penalty: float | None,
    pattern: bool,
    score: Callable[[Forecast], HeldOut],
) -> Checked:
    """`fold` holds the sorted positions of the held-out cells, whose forecast `score` judges."""

    def fit_at(rank: int | None) -> Checked:
        monitor = new_monitor(request.limits)
        settings: dict[str, Any] = {"rank": rank, "penalty": penalty, "pattern": pattern}
        model, forecast, converged = fit_factors(cells, fold, monitor, request.rng, **settings)
        held_out = score(forecast)
        exact = _is_exact(model, held_out, cells, fold)
        return Checked(model, held_out, monitor, converged, exact)

    fit = fit_at(request.rank)
    # Rows with no noise at all can draw the fit into chasing the noise of the others.
    for rank in range(0 if request.rank else _OFFSETS, 0, -1):
        if fit.model.rank > rank and _harms(fit.held_out):
            fits = [fit_at(rank), fit]
            fit = fits.pop(select([each.held_out for each in fits]))
            fits[0].monitor.finish(converged=True)
    return fit


def _harms(found: HeldOut) -> bool:
    """Whether column means beat the model, and not only on a few cells."""
    worse = np.hypot.reduce(found.errors, initial=0) > np.hypot.reduce(
        found.baseline_errors, initial=0
    )
    return bool(worse) and not found.leaves_under(0.5)


def _is_exact(model: FactorModel, found: HeldOut, cells: AnyCells, fold: np.ndarray) -> bool:
    """Whether the factors hit the held-out cells, bar those that the others left open."""
    if not len(found):
        return model.noise <= _EXACT * max(map(abs, cells.extremes))
    if not found.leaves_under(_EXACT):
        return False
    missed = cells.take(fold[found.errors > np.sqrt(np.mean(found.baseline_errors**2)) / 100])
    # Telling which were left open takes the whole pattern, in this process.
    if len(missed) and isinstance(cells, Cells):
        shown = cells.take(np.delete(np.arange(len(cells)), fold))
        pinned = Undetermined(shown, max(model.rank, 1)).pinned(missed.rows, missed.columns)
        missed = missed.take(pinned)
    return len(missed) <= len(found) / 200


# Past this many deviations, a column's mean would drown the rest of it in a factor model.
_HUGE_OFFSET = 30


def shared_scale(cells: AnyCells) -> ColumnScale:
    """One mean and one deviation for all the columns, from a sample if cells are many."""
    whole = standard_scale(cells.take(sampling.sample(len(cells), 2**16)).values[:, np.newaxis])
    return ColumnScale.uniform(cells.shape[1], whole.center[0], whole.scale[0])


def keeping_rank(standard: ColumnScale, counts: np.ndarray) -> ColumnScale:
    """Scale without centring, because taking off observed means raises an exact rank."""
    huge = np.abs(standard.center) > _HUGE_OFFSET * standard.scale
    # Two or three cells can lie close together by chance.
    huge &= (counts > 3) | (huge.mean() > 0.5)
    # A column of few cells is given the size that the others have once they are scaled.
    few = (counts < FEW_CELLS) & ~huge
    sizes, usual = np.hypot(standard.center, standard.scale), ~few & ~huge
    size = np.median(sizes[usual] / standard.scale[usual]) if usual.any() else 1.0
    scale = np.where(few, sizes / size, standard.scale)
    return ColumnScale(np.where(huge, standard.center, 0.0), scale)
