"""The minimum covariance determinant (Rousseeuw), from the search to the reweighted estimate.

minimise det Cov(rows in H) over the sets H of h rows
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from rankfold._covariance.judge import Ellipsoid, Estimate, Judge
from rankfold._covariance.mcd.reweight import Reweighted, reweight, reweight_wide, unmask
from rankfold._covariance.mcd.search import Found
from rankfold._covariance.mcd.subset import Ridge, Subset
from rankfold._covariance.reading import Reading

# What the search adds to each variance of wide data, where a typical column has variance 1.
_WIDE_RIDGE = 0.25

# Finds h tight rows among lifted ones, given h and a ridge.
Find = Callable[[np.ndarray, int, Ridge], Found]


def is_wide(n: int, p: int) -> bool:
    return n < 2 * p


def default_support(n: int, p: int) -> int:
    """The h that withstands the most outliers."""
    return n // 2 + 1 if is_wide(n, p) else (n + p + 1) // 2


def estimate_mcd(
    X: np.ndarray, lifted: np.ndarray, numeric: np.ndarray, reading: Reading,
    h: int, resolution: float, find: Find,
) -> Estimate:  # fmt: skip
    """Estimate from a table X, trusting h of its rows. `lifted` has 1 and its `numeric` columns."""
    Z = lifted[:, 1:]
    if reading.is_plain and len(reading.judged) == Z.shape[1]:
        within, basis = _within_span(lifted)
        found, support, fit, masked = _fit(within, Z.shape[1], h, resolution, 0.0, find)
        ellipsoid = _ellipsoid(fit, resolution, basis)
        judge = Judge(reading, ellipsoid)
    else:
        Y = np.column_stack([lifted[:, 0], reading.apply(X)])
        found, _, fit, masked = _fit(Y, len(reading.judged), h, resolution, reading.blur, find)
        covariance = fit.factor * fit.kept.covariance + np.diag(reading.blur)
        judge = Judge(reading, Ellipsoid.of(fit.kept.mean, covariance, resolution))
        support, kept = (
            Subset.empty(lifted).moved_to(m) for m in (found.support, fit.kept.members)
        )
        # The cutoff trims only the columns that have tails.
        trimmed = np.isin(numeric, reading.judged[reading.blur == 0])
        stretch = np.where(trimmed, math.sqrt(fit.factor), 1)
        ellipsoid = Ellipsoid.of(
            kept.mean, kept.covariance * np.outer(stretch, stretch), resolution
        )
    full = support.dimension(resolution) == Z.shape[1]
    return Estimate(
        ellipsoid,
        judge,
        found.support,
        fit.distances,
        fit.cutoff,
        log_det=float(np.linalg.slogdet(support.covariance)[1]) if full else -math.inf,
        shrinkage=1 - fit.factor if fit.ridge else 0.0,
        converged=found.converged,
        masked=masked,
    )


def _fit(
    Z: np.ndarray, p: int, h: int, resolution: float, blur: Ridge, find: Find
) -> tuple[Found, Subset, Reweighted, bool]:
    """Search, reweight, and say whether the support hid a cluster."""
    wide, ridge = is_wide(len(Z), p), resolution + blur
    found = find(Z, h, _WIDE_RIDGE if wide else ridge)
    support = Subset.empty(Z).moved_to(found.support)
    dimension = support.dimension(resolution, blur)
    if wide and dimension:
        return found, support, reweight_wide(support, p), False
    first = reweight(support, dimension, ridge)
    fit = unmask(first, support, found.central, ridge)
    return found, support, fit, fit is not first


def _ellipsoid(fit: Reweighted, resolution: float, basis: np.ndarray | None) -> Ellipsoid:
    variances, vectors = np.linalg.eigh(fit.kept.covariance)
    variances = np.maximum(variances, 0) * fit.factor
    if not fit.ridge:
        variances[: len(variances) - fit.dimension] = 0
    mean, axes = fit.kept.mean, vectors.T
    if basis is not None:
        mean, axes = mean @ basis, axes @ basis
    return Ellipsoid(mean, axes, variances, resolution, fit.ridge)


def _within_span(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Rotate lifted rows into their own span, if that is smaller, and return its basis too."""
    if len(Z) >= Z.shape[1] - 1:
        return Z, None
    # Unlike an SVD, QR keeps the digits of every row when one of them is wild.
    Q, R = np.linalg.qr(Z[:, 1:].T)
    return np.ascontiguousarray(np.column_stack([Z[:, 0], R.T])), Q.T
