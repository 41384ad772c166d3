"""A wide covariance as its leading factors and a diagonal, which is safe to share.

    covariance ≈ Σ over the leading k of variance × axis axisᵀ + diag(what each column has left)

The whole one spans the rows that it was fitted to, so some cells of a row give away the others.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._covariance.judge import Ellipsoid, Estimate, Judge
from rankfold._covariance.reading import Units
from rankfold._covariance.tails import Tails

# A row has a leverage of about one in so many on the factors, at most.
_ROWS_A_FACTOR = 10


def as_factors(estimate: Estimate, units: Units, X: np.ndarray) -> tuple[Estimate, Units]:
    """The estimate from the rows X, in units that make the diagonal 1."""
    m, judge = int(estimate.support.sum()), estimate.judge
    ellipsoid, scale = _factored(estimate.ellipsoid, m)
    judged, own = _factored(judge.ellipsoid, m)
    encoding = replace(judge.reading.encoding, scale=judge.reading.encoding.scale * own)
    categories = (replace(each, effects=each.effects / own) for each in judge.reading.categories)
    reading = replace(judge.reading, encoding=encoding, categories=tuple(categories))
    # A new row lies further out than a fitted one, which the mean, the factors and the diagonal
    # have each followed a little.
    k, squares = len(judged.axes), Judge(reading, judged).verdicts(X).squares[estimate.support]
    typical = np.median(squares) * (m + k + 1) / max(m - k - 3, 1)
    ratio = typical / max(np.median(estimate.distances[estimate.support] ** 2.0), 1e-300)
    rule, cells = judge.rule, len(judged.mean)
    if rule:
        middle = float(Tails(cells, rule.tails.df, 1.0).limit(0.5))
        rule = rule._replace(tails=Tails(cells, rule.tails.df, max(typical / middle, 1e-300)))
    found: Any = {"ellipsoid": ellipsoid, "cutoff": estimate.cutoff * math.sqrt(ratio)}
    estimate = estimate._replace(judge=Judge(reading, judged, rule), **found)
    return estimate, replace(units, scale=units.scale * scale)


def _factored(whole: Ellipsoid, m: int) -> tuple[Ellipsoid, np.ndarray]:
    """For a fit to m rows. Also what the columns are divided by."""
    deviations = whole.deviations
    roots = np.sqrt(whole.variances - whole.variances.min() * (not whole.ridge))[:, np.newaxis]
    _, s, Vt = np.linalg.svd(
        (roots * whole.axes)[np.argsort(-whole.variances)[:m]] / deviations, False
    )
    # The factors of the correlations that pure noise would not reach.
    rest = 1 - np.cumsum(s**2) / len(deviations)
    clear = s**2 > rest * (1 + math.sqrt(len(deviations) / m)) ** 2
    k = min(int(np.logical_and.accumulate(clear).sum()), m // _ROWS_A_FACTOR)
    loadings = s[:k, np.newaxis] * Vt[:k]
    own = np.sqrt(np.maximum(1 - np.square(loadings).sum(axis=0), whole.resolution))
    _, s, axes = np.linalg.svd(loadings / own, full_matrices=False)
    scale = deviations * own
    return Ellipsoid(whole.mean / scale, axes, s**2, whole.resolution, 1.0), scale
