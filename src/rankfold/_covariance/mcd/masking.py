"""A guard against the determinant's own blind spot.

A tight cluster of outliers, or a large one in many columns, can make a subset that takes it in
*thinner* than any clean subset. The least determinant then hides the cluster. A start from the
middle of the data still sees it, and once both are reweighted the clean fit is far the better.
"""

import math
from collections.abc import Sequence

import numpy as np

from rankfold._covariance.mcd.kernels import smallest
from rankfold._covariance.mcd.reweight import Reweighted, first_limit, reweight
from rankfold._covariance.mcd.subset import Ridge, Subset, all_leverages
from rankfold._stats.sampling import sample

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
