"""Whether the minimum covariance determinant suits a table: a normal core, and some bad rows.

Each test returns the reason why it does not, or "".
"""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from rankfold._covariance.judge import Estimate
from rankfold._covariance.mcd.estimate import default_support, estimate_mcd
from rankfold._covariance.mcd.search import glance
from rankfold._covariance.shapes import Shapes
from rankfold._covariance.tails import LEVEL
from rankfold._stats.quantiles import column_quantiles
from rankfold._stats.sampling import sample

# Fewer rows seldom show their tails at a glance, and their search is quick. A glance is rougher
# than the search, so it needs this many times the evidence.
_GLANCE_ROWS, _GLANCE_MARGIN = 100, 1.5
# The most good rows that MCD may flag, and how many standard errors more it is forgiven.
_MOST_FLAGGED, _SURE = 0.04, 3.0
# A row stands apart if a normal one would be as far with this chance.
_APART = 1e-6
# In very many columns, this spread of the nearer half is that of 30 degrees of freedom.
_LEAST_SPREAD, _FEWEST_ROWS = 1.37, 20
# Bad cells call for Student's estimate once they spoil this share of the rows.
_MOST_SPOILT, _PROBES = 0.1, 500


def before_search(shapes: Shapes, resolution: float) -> str:
    """What a glance at a sample of the rows shows."""
    if shapes.inflated.any() and not _is_one_point(shapes):
        return "a column is mostly zero, or mostly at its limit"
    Z = shapes.sample
    if len(Z) < _GLANCE_ROWS:
        return ""
    lifted = np.column_stack([np.ones(len(Z)), Z])
    fit = estimate_mcd(lifted, shapes, default_support(*Z.shape), resolution, glance)
    return after_search(Z, shapes, fit, _GLANCE_MARGIN)


def after_search(Z: np.ndarray, shapes: Shapes, fit: Estimate, margin: float = 1.0) -> str:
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
        heavy = len(flagged) - far > margin * _allowed(len(Z) - far)
        # Ties bunch rows together too, so only plain columns can show this.
        heavy |= not reading and _is_uneven(np.delete(squares, flagged), p)
    skewed_amounts = (shapes.skewed & shapes.amounts).any()
    if heavy or (skewed_amounts and len(flagged) > margin * _allowed(len(Z))):
        return "some columns are skewed" if shapes.skewed.any() else "the rows have heavy tails"
    # Bad rows shift a group's mean a little, which is far where the other columns fix it exactly.
    if reading and reading.loses_a_group(Z, flagged):
        return "a whole group of rows lies off the core"
    most = margin * _MOST_SPOILT * len(Z)
    if len(flagged) > most and _scattered(Z[flagged], fit) > most:
        return "bad cells are scattered over many rows"
    return ""


def _is_one_point(shapes: Shapes) -> bool:
    """Whether most rows are equal: an exact fit, unless they are zero, which means "no change"."""
    tied = np.abs(shapes.sample - shapes.mode) < 1e-9
    return (
        tied.all(axis=1).mean() > 0.5 and (tied == tied[:, :1]).all() and not shapes.at_zero.all()
    )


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
    if ellipsoid.dimension < max(len(ellipsoid.mean), 5):
        return 0
    rows = flagged[sample(len(flagged), _PROBES)]
    rows = reading.apply(rows) if reading else rows
    errors, deviations = ellipsoid.surprises(rows - ellipsoid.mean)
    scores = (errors / deviations) ** 2
    rest = ellipsoid.squared_distances(rows) - scores.max(axis=1)
    lone = (rest < fit.cutoff**2) & (scores.max(axis=1) > 25)
    counts = np.bincount(scores.argmax(axis=1)[lone], minlength=1)
    return (counts.sum() - counts.max()) / len(rows) * len(flagged)
