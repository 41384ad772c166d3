"""Ridge regression of one row on orthonormal components, as cells come and go.

Unlike `fit_scores`, it updates its Gram matrix by the few cells that change between refits.
"""

from typing import NamedTuple

import numpy as np

from rankfold._engine.jit import inner
from rankfold._stats import cholesky


class Regression(NamedTuple):
    """The state of one regression. `gram` and its Cholesky `factor` are lower triangles."""

    Vt: np.ndarray
    kept: np.ndarray
    gram: np.ndarray
    factor: np.ndarray
    weights: np.ndarray
    errors: np.ndarray
    column: np.ndarray


@inner
def keep(fit: Regression, z: np.ndarray, cut: float) -> tuple[bool, int]:
    """Keep just the cells where |z| is within the cut. Return any change, and their count."""
    Vt, kept, gram, v = fit.Vt, fit.kept, fit.gram, fit.column
    changed, count = False, 0
    for j in range(len(z)):
        inside = abs(z[j]) <= cut
        count += inside
        if inside != kept[j]:
            changed, kept[j] = True, inside
            for a in range(len(v)):
                v[a] = Vt[a, j]
            for a in range(len(v)):
                signed = v[a] if inside else -v[a]
                for b in range(a + 1):
                    gram[a, b] += signed * v[b]
    return changed, count


@inner
def regress(fit: Regression, x: np.ndarray, count: int) -> None:
    """Solve the normal equations of the `count` kept cells, and write every cell's error."""
    Vt, kept, factor, weights, errors = fit.Vt, fit.kept, fit.factor, fit.weights, fit.errors
    r, n = Vt.shape
    for j in range(n):
        errors[j] = x[j] if kept[j] else 0.0
    for a in range(r):
        total = 0.0
        for j in range(n):
            total += Vt[a, j] * errors[j]
        weights[a] = total
    if count == n:
        # The components are orthonormal, so a whole row's Gram matrix is diagonal.
        for a in range(r):
            weights[a] /= fit.gram[a, a]
    else:
        cholesky.factor(fit.gram, factor, r, 1.0)
        cholesky.forward(factor, weights, r)
        cholesky.backward(factor, weights, r)
    for j in range(n):
        errors[j] = x[j]
    for a in range(r):
        weight = weights[a]
        for j in range(n):
            errors[j] -= weight * Vt[a, j]


@inner
def predict(fit: Regression, j: int) -> tuple[float, float]:
    """The fitted value of a cell that is not kept, and the variance of that value."""
    v, value = fit.column, 0.0
    for a in range(len(v)):
        v[a] = fit.Vt[a, j]
        value += fit.weights[a] * v[a]
    return value, cholesky.forward(fit.factor, v, len(v))
