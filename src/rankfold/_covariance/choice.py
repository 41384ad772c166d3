"""Whether the minimum covariance determinant suits a table: a normal core, and some bad rows.

Each test returns the reason why it does not, or "".
"""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from rankfold._covariance.judge import Estimate
from rankfold._covariance.shapes import Shapes
from rankfold._covariance.tails import LEVEL
from rankfold._stats.sampling import sample

TAILS = "the rows have heavy tails"
CELLS = "bad cells are scattered over many rows"
# With more columns, the search costs enough to be worth a look at the tails beforehand.
_CHEAP = 40
# The most good rows that MCD may flag, and how many standard errors more it is forgiven.
_MOST_FLAGGED, _SURE = 0.04, 3.0
# A row stands apart if a normal one would be as far with this chance.
_APART = 1e-6
# In very many columns, this spread of the nearer half is that of 30 degrees of freedom.
_LEAST_SPREAD, _FEWEST_ROWS = 1.37, 20
# Bad cells call for Student's estimate once they spoil this share of the rows.
_MOST_SPOILT, _PROBES = 0.1, 500


def before_search(shapes: Shapes) -> str:
    """What a sample of the rows shows."""
    if shapes.inflated.any() and not _is_one_point(shapes):
        return "a column is mostly zero, or mostly at its limit"
    n, p = shapes.sample.shape
    if p <= _CHEAP or n < 1.5 * p:
        return ""
    # Bad rows can widen this plain covariance, but do not spread the nearest rows apart.
    X = shapes.sample.clip(-10, 10)
    X -= X.mean(axis=0)
    S = X.T @ X
    root = np.linalg.cholesky(S + (1e-9 * S.trace() + 1e-300) * np.eye(p))
    squares = np.square(X @ np.linalg.inv(root).T).sum(axis=1)
    return TAILS if _dispersed(squares, p) else ""


def after_search(Z: np.ndarray, shapes: Shapes, fit: Estimate) -> str:
    """What its own distances show. Bad rows stand apart; tails run on past the cutoff."""
    squares, p = fit.distances**2, max(fit.judge.ellipsoid.dimension, 1)
    flagged = np.flatnonzero(fit.distances > fit.cutoff)
    if fit.ellipsoid.ridge:
        # The cutoff of wide data comes from the distances, so it tells nothing of their tails.
        heavy = _dispersed(squares, p)
    else:
        beyond = special.chdtri(p, _APART) / special.chdtri(p, 1 - LEVEL)
        far = int(np.count_nonzero(squares > beyond * fit.cutoff**2))
        heavy = len(flagged) - far > _allowed(len(Z) - far)
    if heavy or (len(flagged) > _allowed(len(Z)) and (shapes.skewed & shapes.amounts).any()):
        return "some columns are skewed" if shapes.skewed.any() else TAILS
    return CELLS if len(flagged) > _MOST_SPOILT * len(Z) and _scattered(Z, flagged, fit) else ""


def _is_one_point(shapes: Shapes) -> bool:
    """Whether most rows are equal: an exact fit, unless they are zero, which means "no change"."""
    tied = np.abs(shapes.sample - shapes.mode) < 1e-9
    return (
        tied.all(axis=1).mean() > 0.5 and (tied == tied[:, :1]).all() and not shapes.at_zero.all()
    )


def _dispersed(squares: np.ndarray, p: int) -> bool:
    """Whether the nearer half of the rows is twice as spread out, in logarithms, as normal rows."""
    if len(squares) < _FEWEST_ROWS:
        return False
    low, middle = np.quantile(squares, [0.1, 0.5])
    normal = special.chdtri(p, 0.5) / special.chdtri(p, 0.9)
    return bool(middle > max(normal**2, _LEAST_SPREAD) * low)


def _allowed(n: int) -> float:
    """MCD's false alarms vary about twice as much as independent ones would."""
    return max(_MOST_FLAGGED * n, (1 - LEVEL) * n + _SURE * math.sqrt(2 * (1 - LEVEL) * n))


def _scattered(Z: np.ndarray, flagged: np.ndarray, fit: Estimate) -> bool:
    """Whether many rows are far through one cell alone, and not always the same."""
    ellipsoid, reading = fit.judge.ellipsoid, fit.judge.reading
    if ellipsoid.dimension < max(len(ellipsoid.mean), 5):
        return False
    rows = Z[flagged[sample(len(flagged), _PROBES)]]
    rows = reading.apply(rows) if reading else rows
    errors, deviations = ellipsoid.surprises(rows - ellipsoid.mean)
    scores = (errors / deviations) ** 2
    rest = ellipsoid.squared_distances(rows) - scores.max(axis=1)
    lone = (rest < fit.cutoff**2) & (scores.max(axis=1) > 25)
    counts = np.bincount(scores.argmax(axis=1)[lone], minlength=1)
    return (counts.sum() - counts.max()) / len(rows) * len(flagged) > _MOST_SPOILT * len(Z)
