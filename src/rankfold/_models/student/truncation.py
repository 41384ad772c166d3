"""Gaussian cells that are known to lie within limits, by expectation propagation.

Each limit is stood in for by the Gaussian factor that gives its cell the right mean and variance.
"""

import math

import numpy as np

from rankfold._engine.jit import inner, kernel
from rankfold._models.protocols import Forecast

_SWEEPS = 2
# The normal density underflows a little beyond this.
_FAR = 30.0


def truncated(forecast: Forecast, limits: np.ndarray) -> Forecast:
    """Each of some cells within its own two limits, whatever those of the others."""
    mean, variance = np.array(forecast, np.float64)
    _truncate_each(mean, variance, *np.array(limits, np.float64, order="C"))
    return Forecast(mean, variance)


@kernel
def _truncate_each(
    mean: np.ndarray, variance: np.ndarray, low: np.ndarray, high: np.ndarray
) -> None:
    for a in range(len(mean)):
        if low[a] > -math.inf or high[a] < math.inf:
            mean[a], variance[a], _ = _moments(mean[a], variance[a], low[a], high[a])


@inner
def truncate(
    mean: np.ndarray, C: np.ndarray, size: int, low: np.ndarray, high: np.ndarray
) -> float:
    """Update N(mean, C) in place, and return the log of the probability of the limits."""
    precisions, pulls, column = np.zeros(size), np.zeros(size), np.empty(size)
    log_mass = 0.0
    for sweep in range(_SWEEPS):
        for a in range(size):
            if low[a] == -math.inf and high[a] == math.inf:
                continue
            # The cell's law under all the limits but its own.
            variance = C[a, a]
            free_variance = 1 / max(1 / variance - precisions[a], 1e-9 / variance)
            free_mean = (mean[a] / variance - pulls[a]) * free_variance
            new_mean, new_variance, log_part = _moments(free_mean, free_variance, low[a], high[a])
            log_mass += log_part * (sweep == 0)
            precisions[a] = 1 / new_variance - 1 / free_variance
            pulls[a] = new_mean / new_variance - free_mean / free_variance
            step = new_mean - mean[a]
            for b in range(size):
                column[b] = C[a, b] / variance
            for b in range(size):
                mean[b] += column[b] * step
                for c in range(size):
                    C[b, c] -= (variance - new_variance) * column[b] * column[c]
    return log_mass


@inner
def _moments(mean: float, variance: float, low: float, high: float) -> tuple[float, float, float]:
    """The mean, the variance and the log probability of a normal cell within limits."""
    root = math.sqrt(max(variance, 1e-30))
    low, high = (low - mean) / root, (high - mean) / root
    # The upper tail is the one that erfc keeps accurate.
    if low + high < 0:
        root, low, high = -root, -high, -low
    if low > _FAR or high - low < 1e-3:
        reach = min((high - low) / 2, 1 / max(low, 1.0))
        shift, share, log_mass = low + reach, reach**2, math.log(reach + 1e-300) - low**2 / 2
    else:
        low, high = max(low, -_FAR), min(high, 2 * _FAR)
        mass = (math.erfc(low / math.sqrt(2)) - math.erfc(high / math.sqrt(2))) / 2
        total = mass * math.sqrt(2 * math.pi)
        below, above = math.exp(-(low**2) / 2) / total, math.exp(-(high**2) / 2) / total
        shift, log_mass = below - above, math.log(mass)
        share = 1 + low * below - high * above - shift**2
    return mean + root * shift, root**2 * max(share, 1e-6), log_mass
