"""A guard against ties, which make a table look thinner than it is.

Where a column takes few values (a category, a score from 1 to 5), half of the rows can share one.
They have no determinant, and every other row seems infinitely far from them. So the search is run
again, with such a column blurred by the variance of an even split between two neighbouring values.
"""

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._covariance.mcd.reweight import Reweighted, reweight
from rankfold._covariance.mcd.search import search
from rankfold._covariance.mcd.subset import Subset

# A fit that flags less than this share of the rows may have found a true plane, and stands.
_SUSPECT = 0.3
# A value is a level of its column if this share of the rows, and at least two, have it.
_COMMON = 0.05


def untie(
    fit: Reweighted, h: int, resolution: float, rng: np.random.Generator, monitor: Monitor
) -> tuple[Reweighted, bool]:
    """Return `fit`, unless it flags many rows only for being a level away from the rest.

    The second value is False if a limit cut the new search short.
    """
    Z, flagged = fit.kept.Z, _flagged(fit)
    if flagged < _SUSPECT or not (steps := np.array([_step(column) for column in Z.T])).any():
        return fit, True
    if monitor.limit_reached:
        return fit, False
    blur = steps**2 / 4 + resolution
    found = search(Z, h, blur, rng, monitor)
    start = reweight(Subset.empty(Z).moved_to(found.support), Z.shape[1] - 1, blur).kept
    other = reweight(start, start.dimension(resolution), resolution)
    return other if _flagged(other) < 0.75 * flagged else fit, found.converged


def _flagged(fit: Reweighted) -> float:
    return float(np.mean(fit.distances > fit.cutoff))


def _step(column: np.ndarray) -> float:
    """The least distance between two levels; 0 unless levels hold most of the column."""
    values, counts = np.unique(column, return_counts=True)
    common = counts >= max(_COMMON * len(column), 2)
    if common.sum() < 2 or counts[common].sum() < 2 / 3 * len(column):
        return 0.0
    return float(np.diff(values[common]).min())
