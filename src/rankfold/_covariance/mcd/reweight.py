"""From the tightest h rows to all rows that fit them: an unbiased estimate, and a cutoff.

The h rows alone give a noisy covariance that is too small. So every row within a cutoff of them
is admitted, the estimate is made again, and so on until it settles. Each row is judged by the
fit of the *other* rows, for which the cutoff on normal data is an exact F quantile.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from rankfold._covariance.mcd.kernels import smallest
from rankfold._covariance.mcd.subset import Ridge, Subset, all_leverages, ridge_moments
from rankfold._covariance.tails import LEVEL
from rankfold._stats.quantiles import median_and_mad
from rankfold._stats.sampling import sample

_ROUNDS = 20
# Rounds end once fewer than this share of the rows change sides.
_SETTLED = 0.002
# The ridge is taken relative to the rows' own part, which must therefore not vanish.
_MOST_SHRINKAGE = 0.99


class Reweighted(NamedTuple):
    """The covariance is `factor` × that of `kept`, plus `ridge` I. Distances are in its terms."""

    kept: Subset
    factor: float
    ridge: float
    distances: np.ndarray
    cutoff: float
    dimension: int


def reweight(support: Subset, dimension: int, resolution: Ridge) -> Reweighted:
    """Reweight a subset that has variance in `dimension` directions."""
    n, h, p = len(support.Z), support.size, max(dimension, 1)
    factor = consistency(p, max(LEVEL, h / n))
    kept, limit = support, first_limit(n, p, h)
    for left in reversed(range(_ROUNDS)):
        inside, apart = _squared_distances(kept, resolution / factor)
        members = support.members | (apart <= limit)
        if kept is not support and (not left or _settled(kept, members)):
            break
        kept = kept.moved_to(members)
        limit = factor * new_row_limit(kept.size, p)
    cutoff = math.sqrt(new_row_limit(kept.size, p))
    return Reweighted(kept, factor, 0.0, np.sqrt(inside / factor), cutoff, dimension)


def reweight_wide(support: Subset, p: int) -> Reweighted:
    """Reweight with a shrunk covariance. No law gives its cutoff, so the distances themselves do.

    Such a fit passes close to its own rows however odd they are, so all distances are those to
    the fit of the other rows.
    """
    kept = support
    for left in reversed(range(_ROUNDS)):
        covariance = kept.covariance
        share = shrinkage(covariance, kept.size, p)
        ridge = share * np.trace(covariance) / p
        distances = np.sqrt(_squared_distances(kept, ridge / (1 - share))[1] / (1 - share))
        cutoff = empirical_cutoff(distances)
        members = support.members | (distances <= cutoff)
        if not left or _settled(kept, members):
            break
        kept = kept.moved_to(members)
    return Reweighted(kept, 1 - share, float(ridge), distances, cutoff, p)


def consistency(p: int, share: float) -> float:
    """By how much the central `share` of a normal distribution understates its covariance."""
    return share / special.chdtr(p + 2, special.chdtri(p, 1 - share)) if share < 1 else 1.0


def first_limit(n: int, p: int, h: int) -> float:
    """The LEVEL quantile of a normal row's squared distance from the tightest h of n rows.

    Rows that were *chosen* to be thin make the others seem far. The allowance for that was
    fitted to this search on normal data, for p from 1 to 40 and n from 2p to 800.
    """
    freedom = max(h - p, 1)
    choice = min((n - h) / freedom, 1)
    allowance = math.exp(24 * (1 - 1 / p) * choice / (freedom + 6))
    return allowance * consistency(p, h / n) * new_row_limit(h, p)


def new_row_limit(m: int, p: int) -> float:
    """The LEVEL quantile of a new normal row's squared distance from the plain fit of m rows."""
    freedom = max(m - p, 1)
    return (m + 1) * max(m - 1, 1) * p / (m * freedom) * special.fdtri(p, freedom, LEVEL)


def empirical_cutoff(distances: np.ndarray) -> float:
    """The LEVEL quantile of the bulk, taking its distances to the power 2/3 as normal."""
    median, spread = median_and_mad(distances ** (2 / 3))
    return float(median + special.ndtri(LEVEL) * spread) ** 1.5


def shrinkage(covariance: np.ndarray, m: int, p: int) -> float:
    """The weight of a multiple of I beside the covariance of m rows, by the OAS formula.

    Both traces are unchanged by rotation, so `covariance` may be that within the rows' span.
    """
    squared_trace, trace_of_square = np.trace(covariance) ** 2, np.sum(covariance**2)
    noise, structure = trace_of_square + squared_trace, m * (trace_of_square - squared_trace / p)
    return float(noise / max(structure, noise / _MOST_SHRINKAGE))


def _squared_distances(kept: Subset, ridge: Ridge) -> tuple[np.ndarray, np.ndarray]:
    """Each row's from the plain fit of `kept`, and from that fit without the row itself."""
    m = kept.size
    leverage = all_leverages(kept.Z, kept.moments + ridge_moments(kept.Z, m, ridge))
    inside = np.maximum(leverage - 1 / m, 0) * max(m - 1, 1)
    left_out = (m / max(m - 1, 1)) * inside / np.maximum(1 - leverage, 1e-14)
    return inside, np.where(kept.members, left_out, inside)


def _settled(kept: Subset, members: np.ndarray) -> bool:
    return bool(np.count_nonzero(members != kept.members) <= _SETTLED * len(members))


_PROBES = 500
# A rival is worth reweighting only if it rejects this share of the rows that the fit grew from.
_DISPUTED = 0.1


def unmask(
    fit: Reweighted, support: Subset, rivals: Sequence[np.ndarray], ridge: Ridge
) -> Reweighted:
    """Return `fit`, unless one that grows from the moments of a rival is clearly better."""
    Z, h = support.Z, support.size
    n, p = len(Z), max(fit.dimension, 1)
    probes = _probes(support)
    for moments in rivals:
        size = round(moments[0, 0])
        limit = (first_limit(round(n * size / h), p, size) + 1) / size
        if np.mean(all_leverages(probes, moments) > limit) < _DISPUTED:
            continue
        start = Subset.empty(Z).moved_to(smallest(all_leverages(Z, moments), h))
        other = reweight(start, fit.dimension, ridge)
        if _is_better(other.kept, fit.kept, ridge):
            fit, probes = other, _probes(start)
    return fit


def _probes(subset: Subset) -> np.ndarray:
    return subset.Z[np.flatnonzero(subset.members)[sample(subset.size, _PROBES)]]


def _is_better(other: Subset, kept: Subset, ridge: Ridge) -> bool:
    """Compare two ways of cutting in two the rows that either keeps. Both reject the rest."""
    union = kept.moved_to(kept.members | other.members)
    # The price, by BIC, of giving a cluster a centre of its own.
    margin = len(union.mean) * math.log(union.size) / 2
    return _cost(other, union, ridge) + margin < _cost(kept, union, ridge)


def _cost(kept: Subset, union: Subset, ridge: Ridge) -> float:
    """Minus the log-likelihood of `union` as two normal groups, `kept` and the rest."""
    rest = Subset(union.Z, union.members & ~kept.members, union.moments - kept.moments)
    groups = [(kept.size, kept.covariance)]
    if rest.size:
        # The rest may be too few for a covariance, so they borrow some rows' worth.
        weight = rest.size / (rest.size + len(kept.moments))
        groups.append((rest.size, weight * rest.covariance + (1 - weight) * kept.covariance))
    cost = 0.0
    for size, covariance in groups:
        variances = np.linalg.eigvalsh(covariance + ridge * np.eye(len(covariance)))
        log_det = np.log(np.maximum(variances, np.min(ridge))).sum()
        cost += size * (log_det / 2 - math.log(size / union.size))
    return cost
