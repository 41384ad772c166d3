"""The Student estimate: fit the rows as they are read, and give the covariance as they came."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import special

from rankfold._core.convergence import Monitor
from rankfold._covariance.ellipsoid import Ellipsoid
from rankfold._covariance.judge import Estimate, Judge
from rankfold._covariance.reading import Reading
from rankfold._covariance.shapes import Shapes
from rankfold._covariance.student.calibration import data_covariance
from rankfold._covariance.student.em import Rows, Scatter
from rankfold._covariance.student.fit import Fitted, fit_student, open_fit, pilot_rows
from rankfold._covariance.tails import LEVEL, Tails

# The share of skewed or discrete columns up to which a table is still near enough to an ellipsoid.
_FEW = 0.2
# Past it, bending makes lumps of its own. Such a cluster must lie as far as this share of rows.
_LUMPY = 1e-3


def estimate_student(
    Z: np.ndarray, shapes: Shapes, resolution: float, rng: np.random.Generator, monitor: Monitor
) -> Estimate:
    """Estimate from rows in the working units."""
    clustered = False
    if shapes.skewed.any():
        # A large cluster makes columns look skewed, and their logarithms would hide it.
        pilot = Z[pilot_rows(Rows(Z, resolution), rng)]
        plain = Rows(pilot[:, ~(shapes.massed | shapes.two_valued)], resolution)
        cluster = open_fit(plain, rng, monitor).review.cluster
        if clustered := bool(cluster.any()):
            shapes = shapes.within(pilot[~cluster])
    reading = Reading.of(Z, shapes, bent=True)
    lumpy = reading and reading.bend.bent.mean() > _FEW and not clustered
    rows = Rows(reading.apply(Z), resolution, reading.blur) if reading else Rows(Z, resolution)
    fit = fit_student(rows, rng, monitor, _LUMPY if lumpy else 1 - LEVEL)
    smooth = ~(shapes.discrete | shapes.skewed | shapes.massed & shapes.floored)
    read = smooth[reading.judged] if reading else smooth
    judged = data_covariance(fit.rows, fit.scatter, fit.weigh, fit.support, read)
    ellipsoid = Ellipsoid.of(judged.mean, judged.matrix, resolution)
    # The covariance is wider than the scatter, so distances under it are shorter.
    narrowing = np.vdot(judged.precision, fit.scatter.root @ fit.scatter.root.T) / len(judged.mean)
    tails = replace(fit.tails, scale=fit.tails.scale * narrowing)
    judge = Judge(ellipsoid, reading, tails, fit.rule)

    bad, squares = judge.verdicts(Z)
    bulk = Tails.of(np.sort(squares[fit.support & fit.telling]), tails.cells)
    # A row that would be ordinary among Gaussian ones is never flagged.
    limit = max(bulk.limit() * judged.optimism, special.chdtri(tails.cells, 1 - LEVEL))
    if len(Z) < 2 * Z.shape[1]:
        squares[fit.support] *= judged.optimism

    converged = fit.converged
    if reading:
        judged, finished = _as_they_came(Z, reading, fit, smooth, monitor)
        ellipsoid = Ellipsoid.of(judged.mean, judged.matrix, resolution)
        converged &= finished
    full = ellipsoid.dimension == Z.shape[1]
    return Estimate(
        ellipsoid,
        judge,
        fit.support,
        np.sqrt(squares),
        math.sqrt(limit),
        log_det=ellipsoid.log_det() if full else -math.inf,
        shrinkage=judged.shrinkage,
        converged=converged,
        bad=bad,
    )


def _as_they_came(
    Z: np.ndarray, reading: Reading, fit: Fitted, smooth: np.ndarray, monitor: Monitor
) -> tuple[Scatter, bool]:
    """The covariance of all the columns on their own scales, with the weights that the fit gave."""
    aside = np.zeros(Z.shape, bool)
    aside[:, reading.judged] = ~fit.rows.seen
    rows = Rows(Z, fit.rows.resolution).without(aside)
    # A row that shows only its groups was never judged, and counts as a typical one.
    unjudged = np.isnan(Z[:, reading.judged]).all(axis=1) & (rows.counts > 0)
    support = fit.support | unjudged
    # Weights that are fair to an ellipsoid would thin a long tail, or a rare group.
    weights = support.astype(float)
    if np.mean(~smooth) <= _FEW:
        weights = fit.weigh(fit.rows.expect(fit.scatter, doubt=False).squares, fit.rows.counts)
        weights[unjudged] = 1

    def weigh(*_: np.ndarray) -> np.ndarray:
        return weights

    scatter, converged = rows.converge(rows.start(np.ones(Z.shape[1]), weigh), weigh, monitor)
    return data_covariance(rows, scatter, weigh, support, smooth), converged
