"""`rankfold.robust_covariance`: the minimum covariance determinant, for outlying rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._core.errors import warn
from rankfold._core.limits import Limits
from rankfold._core.matrix import Matrix, as_matrix
from rankfold._core.settings import check_count, check_memory, check_rng
from rankfold._covariance.ellipsoid import Ellipsoid
from rankfold._covariance.estimate import RobustCovariance
from rankfold._covariance.mcd.masking import unmask
from rankfold._covariance.mcd.reweight import Reweighted, reweight, reweight_wide
from rankfold._covariance.mcd.search import sample_size, search
from rankfold._covariance.mcd.subset import Subset
from rankfold._covariance.mcd.ties import untie
from rankfold._covariance.units import Units
from rankfold._engine.threads import own_threads

# What the search adds to each variance of wide data, where a typical column has variance 1.
_WIDE_RIDGE = 0.25


def robust_covariance(
    X: Any,
    *,
    support_size: int | None = None,
    rng: Any = 0,
    max_iter: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> RobustCovariance:
    """Estimate a centre and a covariance that outlying rows cannot move, and flag those rows.

    Searches for the h rows whose covariance has the least determinant, then refits on every row
    that agrees with them. The search is a heuristic: it does not prove that no better rows exist.
    With fewer than two rows a column, the covariance is shrunk towards a diagonal one.

    Parameters
    ----------
    X
        n rows (samples) by p columns, with no missing cell.
    support_size
        h, from half of the rows to all of them: the estimate withstands n − h outliers. The
        default withstands the most: (n + p + 1) // 2, or n // 2 + 1 where n < 2p.
    rng
        A seed or a NumPy Generator, for the random starts.
    max_iter, time_limit, progress
        Limits on the passes over all rows and on the seconds, and whether to draw a bar.

    Examples
    --------
    >>> import numpy as np, rankfold as rf
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> X[:100] += 8
    >>> fit = rf.robust_covariance(X)
    >>> bool(fit.outliers[:100].all()), bool(np.abs(fit.location).max() < 0.2)
    (True, True)
    """
    limits = Limits(max_iter, time_limit, progress)
    monitor = limits.monitor("robust_covariance", "share of the support replaced", 0.0, 200)
    matrix = as_matrix(X)
    n, p = matrix.values.shape
    wide = n < 2 * p
    h = n // 2 + 1 if wide else (n + p + 1) // 2
    if support_size is not None:
        fewest = max((n + 1) // 2, min(n, 2) if wide else p + 1)
        h = check_count("support_size", support_size, fewest, n)
    check_memory(
        8 * (3 * n * p + 50 * min(n, p) ** 2),
        f"The robust covariance of {n:,} × {p:,} cells",
        "Fit a sample of the rows, and measure the others with distances_to.",
    )
    with own_threads():
        result = _fit(matrix, h, wide, check_rng(rng), monitor)
    for caveat in result.caveats():
        warn(caveat)
    return result


def _fit(
    matrix: Matrix, h: int, wide: bool, rng: np.random.Generator, monitor: Monitor
) -> RobustCovariance:
    X = matrix.values
    n, p = X.shape
    units = Units.of(X, rng.choice(n, sample_size(n, p), replace=False, shuffle=False))
    lifted = units.lift(matrix)
    Z, basis = _within_span(lifted)
    found = search(Z, h, _WIDE_RIDGE if wide else units.resolution, rng, monitor)
    support = Subset.empty(Z).moved_to(found.support)

    dimension, log_det = support.dimension(units.resolution), -math.inf
    if dimension == p:
        log_det = float(np.linalg.slogdet(support.covariance)[1] + 2 * np.log(units.scales).sum())
    if wide and dimension:
        fit = first = reweight_wide(support, p)
    else:
        first = reweight(support, dimension, units.resolution)
        fit = unmask(first, support, found.central, units.resolution)
    fit, finished = (fit, True) if wide else untie(fit, h, units.resolution, rng, monitor)

    return RobustCovariance(
        ellipsoid=_ellipsoid(fit, units, basis),
        rows=lifted[:, 1:],
        support_mask=found.support,
        row_distances=np.minimum(fit.distances, np.finfo(X.dtype).max).astype(X.dtype, copy=False),
        cutoff=fit.cutoff,
        log_det=log_det,
        shrinkage=1 - fit.factor if fit.ridge else 0.0,
        support_is_masked=fit is not first,
        labels=matrix.labels,
        convergence=monitor.finish(found.converged and finished),
    )


def _ellipsoid(fit: Reweighted, units: Units, basis: np.ndarray | None) -> Ellipsoid:
    variances, vectors = np.linalg.eigh(fit.kept.covariance)
    variances = np.maximum(variances, 0) * fit.factor
    if not fit.ridge:
        variances[: len(variances) - fit.dimension] = 0
    mean, axes = fit.kept.mean, vectors.T
    if basis is not None:
        mean, axes = mean @ basis, axes @ basis
    return Ellipsoid(units, mean, axes, variances, fit.ridge)


def _within_span(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Rotate lifted rows into their own span, if that is smaller, and return its basis too."""
    if len(Z) >= Z.shape[1] - 1:
        return Z, None
    # Unlike an SVD, QR keeps the digits of every row when one of them is wild.
    Q, R = np.linalg.qr(Z[:, 1:].T)
    return np.ascontiguousarray(np.column_stack([Z[:, 0], R.T])), Q.T
