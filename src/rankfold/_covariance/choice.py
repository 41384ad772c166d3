"""Whether the minimum covariance determinant suits a table: a normal core, and some bad rows.

Each test returns the reason why it does not, or "".
"""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from rankfold._covariance.judge import Estimate
from rankfold._covariance.spells import local_levels, time_of
from rankfold._covariance.tails import LEVEL, MOST_BAD
from rankfold._description.description import Description
from rankfold._description.transform import Transform
from rankfold._models.protocols import Observed
from rankfold._stats.quantiles import column_quantiles
from rankfold._stats.sampling import sample

# Fewer rows seldom show their tails at a glance, and their search is quick. A glance is rougher
# than the search, so it needs this many times the evidence.
GLANCE_ROWS, GLANCE_MARGIN = 100, 1.5
_GLANCE_CELLS = 2**15
# The most good rows that MCD may flag, and how many standard errors more it is forgiven.
_MOST_FLAGGED, _SURE = 0.04, 3.0
# A row stands apart if a normal one would be as far with this chance.
_APART = 1e-6
# In very many columns, this spread of the nearer half is that of 30 degrees of freedom.
_LEAST_SPREAD, _FEWEST_ROWS = 1.37, 20
# Bad cells call for Student's estimate once they spoil this share of the rows.
_MOST_SPOILT, _PROBES = 0.1, 500


def before_search(X: np.ndarray, description: Description) -> str:
    """What the description shows. Rows of zeros mean "no change", and are no exact fit."""
    if np.mean(~X[sample(len(X), _PROBES)].any(axis=1)) > MOST_BAD:
        return "many rows are all zero"
    mass, ends = description.mass, np.array([description.low, description.high])
    # A tie elsewhere may be the plane of an exact fit.
    inflated = ((mass == 0) | (mass == ends).any(axis=0)) & (description.step == 0)
    found = (inflated & (description.share > MOST_BAD))[description.numeric].any()
    return "a column is mostly zero, or mostly at its limit" if found else ""


def after_search(
    X: np.ndarray, description: Description, fit: Estimate, margin: float = 1.0
) -> str:
    """What its own distances show. Bad rows stand apart; tails run on past the cutoff."""
    squares, p = fit.distances**2, max(fit.judge.ellipsoid.dimension, 1)
    flagged, reading = np.flatnonzero(fit.distances > fit.cutoff), fit.judge.reading
    if fit.ellipsoid.ridge:
        # The cutoff of wide data comes from the distances, so it tells nothing of their tails.
        normal = special.chdtri(p, 0.5) / special.chdtri(p, 0.9)
        heavy = _dispersed(squares, max(normal**2, _LEAST_SPREAD))
    else:
        beyond = special.chdtri(p, _APART) / special.chdtri(p, 1 - LEVEL)
        far = int(np.count_nonzero(squares > beyond * fit.cutoff**2))
        heavy = len(flagged) - far > margin * _allowed(len(X) - far)
        # Ties bunch rows together too, so only plain columns can show this.
        heavy |= reading.is_plain and _is_uneven(np.delete(squares, flagged), p)
    many, skewed = len(flagged) > margin * _allowed(len(X)), description.transform.logged
    if skewed.any() and many and len(flagged) <= MOST_BAD * len(X):
        # A group of bad rows makes columns look skewed too, but their other rows do not.
        skewed = (
            skewed
            & Transform.of(
                np.delete(X, flagged, axis=0)[: _GLANCE_CELLS // X.shape[1] + GLANCE_ROWS]
            ).logged
        )
    if heavy or (many and (skewed & (description.low == 0)).any()):
        return "some columns are skewed" if skewed.any() else "the rows have heavy tails"
    if len(X) == len(order.times if (order := time_of(description)) else ()):
        calm = (squares / local_levels(squares, order))[flagged] <= fit.cutoff**2
        if calm.sum() > max(len(flagged) / 2, 2):
            return "the rows have volatile spells"
    # Bad rows shift a group's mean a little, which is far where the other columns fix it exactly.
    if reading.loses_a_group(X, flagged):
        return "a whole group of rows lies off the core"
    most = margin * _MOST_SPOILT * len(X)
    if len(flagged) > most and _scattered(X[flagged], fit) > most:
        return "bad cells are scattered over many rows"
    return ""


def _is_uneven(squares: np.ndarray, p: int) -> bool:
    """Whether the rows that were fitted are no normal core: they have tails, or hold a cluster.

    With few rows a column, either can push all the other rows far away, like bad ones.
    """
    m = len(squares)
    low, middle = special.betaincinv(p / 2, max(m - p - 1, 1) / 2, [0.1, 0.5])
    # The logarithm of that ratio has a relative error of about 1.3/√m.
    return _dispersed(squares, (middle / low) ** max(1.5, 1 + 2 * _SURE * 1.3 / math.sqrt(m)))


def _dispersed(squares: np.ndarray, ratio: float) -> bool:
    """Whether the median is over `ratio` times the first decile."""
    low, middle = column_quantiles(squares[:, np.newaxis], [0.1, 0.5])[:, 0]
    return len(squares) >= _FEWEST_ROWS and bool(middle > ratio * low)


def _allowed(n: int) -> float:
    """MCD's false alarms vary about twice as much as independent ones would."""
    return max(_MOST_FLAGGED * n, (1 - LEVEL) * n + _SURE * math.sqrt(2 * (1 - LEVEL) * n))


def _scattered(flagged: np.ndarray, fit: Estimate) -> float:
    """How many of these rows are far through one cell alone, the commonest column aside."""
    ellipsoid, reading = fit.judge.ellipsoid, fit.judge.reading
    if ellipsoid.ridge or ellipsoid.dimension < max(len(ellipsoid.mean), 5):
        return 0
    rows = reading.apply(flagged[sample(len(flagged), _PROBES)])
    scores = ellipsoid.law.condition(Observed(rows)).residuals(math.inf).scores ** 2
    rest = ellipsoid.squared_distances(rows) - scores.max(axis=1)
    lone = (rest < fit.cutoff**2) & (scores.max(axis=1) > 25)
    counts = np.bincount(scores.argmax(axis=1)[lone], minlength=1)
    return (counts.sum() - counts.max()) / len(rows) * len(flagged)
