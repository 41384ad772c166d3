"""Fit the factor model, and validate it on the way for the price of a few sweeps."""

from __future__ import annotations

import math

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._core.limits import Limits
from rankfold._engine.linalg import binary_scale
from rankfold._engine.threads import own_threads
from rankfold._models.cells import AnyCells, Forecast, Scaling
from rankfold._models.factor.als import AlternatingFit
from rankfold._models.factor.factorisation import Factorisation
from rankfold._models.factor.model import FactorModel
from rankfold._models.factor.variational import BayesianFit

# Predictions that move by less than this share of the noise in a sweep have settled.
_TOLERANCE = 0.05
# Single precision pays from this many cells on, and serves down to this noise variance or penalty.
_MANY_CELLS = 2**15
_SINGLE_NOISE = 1e-3


def new_monitor(limits: Limits) -> Monitor:
    """The monitor that `fit_factors` expects."""
    return limits.monitor("Completion", "change over noise", _TOLERANCE, 1000)


def fit_factors(
    cells: AnyCells,
    held_out: np.ndarray,
    monitor: Monitor,
    rng: np.random.Generator,
    *,
    rank: int | None = None,
    penalty: float | None = None,
    pattern: bool = False,
) -> tuple[FactorModel, Forecast, bool]:
    """Fit without the cells at the sorted positions `held_out`, forecast them, and finish with all.

    With a `penalty` (and a `rank`) the fit is plain alternating least squares. `pattern` lets the
    priors depend on which cells were observed. The last value returned says if the fit settled.
    """

    def start(dtype: type[np.floating]) -> Factorisation:
        data = cells, held_out, Scaling(offset, scale, dtype), rng
        if rank is not None and penalty is not None:
            return AlternatingFit(*data).start(rank, penalty)
        return BayesianFit(*data).start(rank, pattern)

    with own_threads():
        offset, scale = _units(cells, may_centre=penalty is None)
        # The last sweeps come after the held-out cells are back, so a looser fit will do first.
        tolerance = monitor.tolerance * (2 if len(held_out) else 1)
        ridge = math.inf if penalty is None else penalty / scale
        single = len(cells) >= _MANY_CELLS and ridge >= _SINGLE_NOISE
        fit = start(np.float32 if single else np.float64)
        settled = _settle(fit, monitor, tolerance, _SINGLE_NOISE if single else 0)
        if not settled and not monitor.limit_reached:
            del fit
            fit = start(np.float64)
            settled = _settle(fit, monitor, tolerance)
        hidden = cells.take(held_out)
        forecast = fit.model().forecast(hidden.rows, hidden.columns)
        if len(held_out):
            fit.reveal()
            if monitor.limit_reached:
                fit.sweep()
            settled = _settle(fit, monitor, monitor.tolerance)
        return fit.model(), forecast, settled


def adopt_factors(
    cells: AnyCells, held_out: np.ndarray, U: np.ndarray, V: np.ndarray, rng: np.random.Generator
) -> tuple[FactorModel, Forecast]:
    """The model at an exact fit U Vᵀ, and its forecast of held-out cells once they are hidden."""
    scaling, hidden = Scaling(*_units(cells, may_centre=False), np.float64), cells.take(held_out)
    whole, blind = (
        BayesianFit(cells, fold, scaling, rng).adopt(U / scaling.scale, V).model()
        for fold in (held_out[:0], held_out)
    )
    return whole, blind.forecast(hidden.rows, hidden.columns)


def _settle(fit: Factorisation, monitor: Monitor, tolerance: float, least_noise: float = 0) -> bool:
    """Sweep until the fit settles, a limit is reached, or the noise falls under `least_noise`."""
    for _ in monitor.steps():
        movement = fit.sweep()
        monitor.record(movement)
        if fit.noise < least_noise:
            return False
        if movement < tolerance and not fit.reopen():
            return True
    return False


def _units(cells: AnyCells, may_centre: bool) -> tuple[float, float]:
    """The offset and the scale. Centring raises the rank, so only a huge mean is taken off."""
    unit = binary_scale(max(map(abs, cells.extremes)))
    values = cells.take(np.zeros(1, np.intp)).values
    first = float(values[0])
    total, squares = cells.add_up(_moments, first, unit) / len(cells)
    mean, deviation = first + unit * total, unit * math.sqrt(max(squares - total**2, 0))
    if may_centre and abs(mean) > 30 * deviation > 0:
        return float(values.dtype.type(mean)), deviation
    return 0.0, math.hypot(mean, deviation) or 1.0


def _moments(_: np.ndarray, values: np.ndarray, shift: float, unit: float) -> np.ndarray:
    shifted = (values.astype(float) - shift) / unit
    return np.array([shifted.sum(), shifted @ shifted])
