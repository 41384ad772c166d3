"""Fit the factor model, and validate it on the way for the price of a few sweeps."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._core.limits import Limits
from rankfold._engine.linalg import binary_scale
from rankfold._engine.threads import own_threads
from rankfold._models.cells import AnyCells, Scaling
from rankfold._models.factor.als import AlternatingFit
from rankfold._models.factor.factorisation import Factorisation
from rankfold._models.factor.model import FactorModel
from rankfold._models.factor.variational import BayesianFit
from rankfold._models.protocols import Forecast
from rankfold._stats.sampling import sample

# Predictions that move by less than this share of the noise in a sweep have settled.
_TOLERANCE = 0.05
# The priors of ratings settle more slowly than their predictions.
_RATINGS_TOLERANCE = 0.035
# Single precision pays from this many cells on, and serves down to this noise variance or penalty.
_MANY_CELLS = 2**15
_SINGLE_NOISE = 1e-3
# Noisy ratings are moved this many deviations from zero. One factor, (μ + a)(1 + b / μ), then adds
# the biases a and b almost exactly, and is too large to be pruned however few the ratings are.
_SHIFT = 8
# Under this share of their variance, the noise hides no bias, and a shift would only add a rank.
_PRECISE = 0.1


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

    With a `penalty` (and a `rank`) the fit is plain alternating least squares. `pattern` is for
    ratings, where who rated what informs the priors. The last value says if the fit settled.
    """

    def start(scaling: Scaling) -> Factorisation:
        if rank is not None and penalty is not None:
            return AlternatingFit(cells, held_out, scaling, rng).start(rank, penalty)
        return BayesianFit(cells, held_out, scaling, rng).start(rank, pattern)

    def first_to_settle(tolerance: float) -> tuple[Factorisation, bool]:
        for scaling, least_noise in _attempts(cells, pattern and rank is None, penalty):
            # The last attempt's cells are freed before the next one's are grouped.
            fit = None
            fit = start(scaling)
            settled = _settle(fit, monitor, tolerance, least_noise)
            if settled or monitor.limit_reached:
                break
        assert fit is not None
        return fit, settled

    if pattern and penalty is None:
        monitor.tolerance = _RATINGS_TOLERANCE
    with own_threads():
        # The last sweeps come after the held-out cells are back, so a looser fit will do first.
        fit, settled = first_to_settle(monitor.tolerance * (2 if len(held_out) else 1))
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
    scaling = Scaling(0.0, math.hypot(*_mean_and_deviation(cells)) or 1.0, np.float64)
    hidden = cells.take(held_out)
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
        if fit.estimate < least_noise:
            return False
        if movement < tolerance and not fit.reopen():
            return True
    return False


def _attempts(
    cells: AnyCells, may_shift: bool, penalty: float | None
) -> Iterator[tuple[Scaling, float]]:
    """The ways to see the values, each with the noise variance under which the next is needed."""
    mean, deviation = _mean_and_deviation(cells)
    single = len(cells) >= _MANY_CELLS
    if may_shift and deviation and _has_offsets(cells, mean, deviation):
        dtype = np.float32 if single else np.float64
        offset = _in_precision_of(cells, mean - _SHIFT * deviation)
        yield Scaling(offset, _SHIFT * deviation, dtype), _PRECISE / _SHIFT**2
    # Centring raises the rank, so only a huge mean is taken off.
    offset, scale = 0.0, math.hypot(mean, deviation) or 1.0
    if penalty is None and abs(mean) > 30 * deviation > 0:
        offset, scale = _in_precision_of(cells, mean), deviation
    if single and (penalty is None or penalty / scale >= _SINGLE_NOISE):
        yield Scaling(offset, scale, np.float32), _SINGLE_NOISE
    yield Scaling(offset, scale, np.float64), 0


def _in_precision_of(cells: AnyCells, number: float) -> float:
    return float(cells.take(np.zeros(0, np.intp)).values.dtype.type(number))


def _has_offsets(cells: AnyCells, mean: float, deviation: float) -> bool:
    """Whether the mean is large, or two cells of a row or of a column are alike beyond chance."""
    if abs(mean) > deviation:
        return True
    some = cells.take(sample(len(cells), 2**18))
    scores = (some.values - mean) / deviation
    for keys in some.rows, some.columns:
        counts, sums = np.bincount(keys), np.bincount(keys, scores)
        pairs = float(counts @ (counts - 1.0))
        # Factors about zero alone make two cells of a row of n correlate by about 1 / n.
        chance = 3 * math.sqrt(2 * pairs) + 3 * pairs / min(cells.shape)
        if sums @ sums - scores @ scores > chance:
            return True
    return False


def _mean_and_deviation(cells: AnyCells) -> tuple[float, float]:
    unit = binary_scale(max(map(abs, cells.extremes)))
    first = float(cells.take(np.zeros(1, np.intp)).values[0])
    total, squares = cells.add_up(_moments, first, unit) / len(cells)
    return first + unit * total, unit * math.sqrt(max(squares - total**2, 0))


def _moments(_: np.ndarray, values: np.ndarray, shift: float, unit: float) -> np.ndarray:
    shifted = (values.astype(float) - shift) / unit
    return np.array([shifted.sum(), shifted @ shifted])
