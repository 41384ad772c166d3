"""Left-out residuals under the factor model: each row's least trimmed squares on the components.

A row is fitted, the cells that stand furthest out are set aside, and it is fitted again, until
what is left looks like noise. No row reads another, so its answer cannot depend on its batch. The
work is in r × r Gram matrices, which are updated by the few cells that change, where a Student law
of n columns would take n × n.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rankfold._engine.jit import inner, kernel
from rankfold._models.cell_test import CUT
from rankfold._models.components.noise import SCALE_VARIANCE, robust_scale, within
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


# In a short row a few outliers can side with one another. It then gets this many fresh starts.
_SHORT, _RESTARTS = 64, 32
# A weight, or a cell judged without the rest of its row, is wild beyond this many deviations.
_WILD = 4.0


class Operands(NamedTuple):
    """A `ComponentModel` as the kernel reads it, in noise deviations.

    `prior` is each weight's precision, and `odds` is h / (1 − h) for each column's leverage h.
    `sizes` is each column's deviation, signal and noise together.
    `mute` is NaN for a flat column, and otherwise 0. `least` is the typical floor of the others:
    a row's noise level cannot be seen to go under it.
    """

    Vt: np.ndarray
    prior: np.ndarray
    odds: np.ndarray
    sizes: np.ndarray
    floor: np.ndarray
    mute: np.ndarray
    spread: float
    least: float


@kernel
def fit_rows(
    X: np.ndarray, model: Operands, share: float, scores: np.ndarray, scales: np.ndarray
) -> None:
    """Fit each row of X, and write the fit into its gaps and over the cells that stand out.

    `scales` gets each row's noise level as measured, and as used. A cell's score is its error
    when left out of the fit, over that error's deviation.
    """
    r, n = model.Vt.shape
    fit = Regression(
        model.Vt, np.empty(n, np.bool_), np.empty((r, r)), np.empty((r, r)),
        np.empty(r), np.empty(n), np.empty(r),
    )  # fmt: skip
    work = np.empty((3, n))
    for i in range(len(X)):
        x, z, believed = X[i], scores[i], work[2]
        observed = 0
        for j in range(n):
            believed[j] = x[j]
            observed += x[j] == x[j]
        # Start 0 keeps every cell. It is taken again last, if no other leaves an ordinary row.
        for start in range(_RESTARTS + 2):
            last = start > _RESTARTS
            if last:
                _hide_wild(believed, observed, model, z)
            measured, level, freedom = _eliminate(
                believed, 0 if last else start, model, fit, z, work
            )
            surprise = 0.0
            for a in range(r):
                surprise += model.prior[a] * fit.weights[a] ** 2
            # So few cells can be met by any weights, gross error and all.
            bent = freedom <= 2 and surprise > _WILD**2 + r
            if observed > _SHORT or (measured < (1.5 if start else 3) * level and not bent):
                break
        # A wider window gives a steadier level, now that it cannot hide an outlier from the fit.
        count, squares = within(work[0], 4.5 * max(measured, level))
        level = _moderate(max(np.sqrt(squares / max(count, 1.0)), measured), freedom, model.spread)
        # In a row that is wrong throughout, no single cell stands out.
        level = max(level, measured - 1.5 * level)
        # A row pulls the components towards its kept cells, and so away from the others.
        pull = min(share * surprise, 0.6)
        for j in range(n):
            if not fit.kept[j]:
                value, variance = predict(fit, j)
                x[j], z[j] = value, (x[j] - value) * (1 - pull) / np.sqrt(1 + variance)
            z[j] /= max(level, model.floor[j])
        scales[0, i], scales[1, i] = measured, level


@inner
def _hide_wild(x: np.ndarray, observed: int, model: Operands, z: np.ndarray) -> None:
    """Make gaps of the cells that are far too large for their column, in a row of this size."""
    for j in range(len(x)):
        z[j] = x[j] / model.sizes[j]
    # The fewer its cells, the less a row can show that all of it is huge.
    cut, most = _WILD, _WILD ** min(observed, 200) * np.exp(3 * np.sqrt(model.spread))
    while 2 * within(z, cut / 2.5)[0] < observed and 1.5 * cut < most:
        cut *= 1.5
    for j in range(len(x)):
        x[j] = x[j] if abs(z[j]) <= cut else np.nan


@inner
def _eliminate(
    x: np.ndarray, start: int, model: Operands, fit: Regression, z: np.ndarray, work: np.ndarray
) -> tuple[float, float, float]:
    """Set cells aside until the rest agree. Return the two noise levels and degrees of freedom.

    `z` gets the cells' errors when left out, and `work[0]` those of the columns that are not flat.
    """
    (r, n), kept, errors = model.Vt.shape, fit.kept, fit.errors
    odds, floor, mute, heard, judged = model.odds, model.floor, model.mute, work[0], work[1]
    observed, count = _begin(x, start, model.prior, fit, z)
    # A fit to fewer cells than this could agree with them by chance.
    fewest = min((observed + r + 1) // 2, max(observed // 2, 3 * r), observed)
    previous, stalls = np.inf, 0
    while True:
        regress(fit, x, count)
        freedom = max(count - r, 0.5)
        # Exact leverages would cost r times as much: scale those of a whole row instead.
        thinning = max(n - r, 1) / freedom
        for j in range(n):
            inflation = np.sqrt(1 + odds[j] * thinning)
            z[j] = errors[j] * inflation if kept[j] else errors[j] / inflation
            heard[j] = z[j] + mute[j]
        measured = max(robust_scale(heard), model.least) if observed > r else 1.0
        level = _moderate(measured, freedom, model.spread)
        for j in range(n):
            judged[j] = z[j] / max(level, floor[j])
        cut = _next_cut(judged, kept, previous / level, fewest)
        stalls += not CUT * level < cut * level < 0.99 * previous
        if stalls > 4:
            return measured, level, freedom
        changed, count = keep(fit, judged, cut)
        if not changed:
            return measured, level, freedom
        previous = cut * level


@inner
def _begin(
    x: np.ndarray, start: int, prior: np.ndarray, fit: Regression, draws: np.ndarray
) -> tuple[int, int]:
    """Keep every observed cell, or for a later start about r + 2 of them. Count both."""
    r, n = fit.Vt.shape
    for a in range(r):
        for b in range(r):
            fit.gram[a, b] = 1 + prior[a] if a == b else 0.0
    for j in range(n):
        fit.kept[j] = True
    observed = keep(fit, x, np.inf)[1]
    if start == 0:
        return observed, observed
    # A fixed sequence, so that the same row always gets the same starts.
    state = 7919 * start
    for j in range(n):
        state = state * 48271 % 2147483647
        draws[j] = state / 2147483647 + 0 * x[j]
    return observed, keep(fit, draws, (r + 2) / max(observed, 1))[1]


@inner
def _moderate(level: float, freedom: float, spread: float) -> float:
    """Few cells say little about a row's noise, so draw it towards the typical row's."""
    trust = spread / (spread + SCALE_VARIANCE / freedom)
    return np.exp(trust * max(np.log(level), -3 * np.sqrt(spread)))


@inner
def _next_cut(z: np.ndarray, kept: np.ndarray, previous: float, fewest: int) -> float:
    """Lower the cut a step: a gross error smears over its row, and hides the lesser ones."""
    largest = squares = count = 0.0
    for j in range(len(z)):
        size = abs(z[j]) if kept[j] else 0.0
        largest = size if size > largest else largest
        squares += size * size
        count += kept[j]
    cut = max(CUT, min(previous, 0.7 * largest, 2.5 * np.sqrt(squares / max(count, 1.0))))
    while cut < 1e150 and within(z, cut)[0] < fewest:
        cut *= 1.2
    return cut
