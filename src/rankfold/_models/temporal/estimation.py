"""The M-step: an autoregression's coefficients, from the moments of a series and its lags.

A full matrix for each lag is too much to learn, so two small models are fitted and averaged. In
one, each column follows its own past, as prices do. In the other, each common factor and each
spread between columns does, as yields do. Then come whatever leads and lags stand out in the
errors. The noise has a full covariance throughout, which is what borrows across columns.
"""

from __future__ import annotations

import math

import numpy as np

from rankfold._engine.jit import kernel
from rankfold._models.temporal.autoregression import Equation
from rankfold._stats.shrinkage import shrink_spectrum

# A random walk seems to revert: its squared t statistic averages 3 (Dickey and Fuller), not 1.
# Among n walks, that of a combination chosen afterwards averages about 2n more (Johansen).
_WALK, _WALK_A_SERIES = 3.0, 2.0
# No prior is tighter than this share of the sampling variance.
_LOOSEST = 0.1
# White noise of this variance is added to every cell, which keeps exact relations invertible.
_JITTER = 1e-10
# How much a disturbance may grow over the longest gap. A trend's doubles or quadruples.
_MOST_GROWTH = 4.0


def estimate(moments: np.ndarray, rows: int, lags: np.ndarray, horizon: int) -> Equation:
    """Fit `Smoothed.moments`, such that forecasts over `horizon` rows do not explode."""
    n, M = (len(moments) - 1) // len(lags), moments / rows + _JITTER * np.eye(len(moments))
    U = _coefficients(M, rows, n, across=n > 1)
    slopes = U[:-1].reshape(len(lags), n, n)
    slopes *= (_damping(slopes, lags, horizon) ** lags).reshape(-1, 1, 1)
    return _whitened(U, M, rows, lags)


def start_up(moments: np.ndarray, rows: int, lags: np.ndarray) -> tuple[Equation, ...]:
    """Plain equations with none, one and two of the lags, for the rows too early to have all."""
    n, equations = (len(moments) - 1) // len(lags), []
    for count in range(2, max(min(len(lags), 4), 3)):
        kept = np.r_[: count * n, -1]
        M = moments[np.ix_(kept, kept)] / rows + _JITTER * np.eye(len(kept))
        equations.append(_whitened(_coefficients(M, rows, n, across=False), M, rows, lags[:count]))
    return _first_row(equations[0], rows), *equations


def _whitened(U: np.ndarray, M: np.ndarray, rows: int, lags: np.ndarray) -> Equation:
    white = U @ _whitener(U.T @ M @ U, rows)
    return Equation(lags, white[:-1].reshape(len(lags), -1, U.shape[1]), -white[-1])


def _coefficients(M: np.ndarray, rows: int, n: int, across: bool) -> np.ndarray:
    """The matrix U for which (x[t], its lags, 1) @ U is a row's noise. Its first block is I."""
    count = (len(M) - 1) // n
    # The terms are the step to x[t], the last level, the earlier steps, and a constant. Shrinking
    # their coefficients leaves a random walk.
    terms = np.eye(count + 1)
    terms[1, 0] = -1
    terms[1:-2, 2:-1] += np.eye(count - 2)
    terms[2:-1, 2:-1] -= 2 * np.eye(count - 2)
    places = np.minimum(np.arange((count + 1) * n), len(M) - 1)
    blocks = M[np.ix_(places, places)].reshape(count + 1, n, count + 1, n)
    C = np.tensordot(terms, np.tensordot(terms, blocks, (0, 2)), (0, 1))
    U = _stack(_own_past(C, rows, pooled=True) @ terms.T, np.eye(n), np.eye(n))
    if not across:
        return U
    # These components are uncorrelated in their levels and in their steps.
    R = _whitener(C[0, 0], rows)
    means = M[-1, n : 2 * n] / M[-1, -1]
    W = R @ np.linalg.eigh(R.T @ (C[1, 1] - np.outer(means, means) * M[-1, -1]) @ R)[1]
    rotated = C.copy()
    rotated[:-1] = W.T @ rotated[:-1]
    rotated[:, :-1] = rotated[:, :-1] @ W
    V = _stack(_own_past(rotated, rows, pooled=False) @ terms.T, W, np.linalg.inv(W))
    # Either stands alone if it is much the better. The components had n² numbers more to fit with.
    models = np.array([U, (U + V) / 2, V])
    costs = np.linalg.slogdet(models.mT @ M @ models)[1] + [0, 0, _WALK * n * n / rows]
    U = models[costs.argmin()]
    return U - _leads_and_lags(M, rows, U, terms)


def _stack(coefficients: np.ndarray, W: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """U, from each component's coefficients on its own lags and on 1."""
    slopes = W * coefficients.T[:-1, np.newaxis]
    return np.vstack([*slopes, coefficients[:, -1]]) @ inverse


def _own_past(C: np.ndarray, rows: int, pooled: bool) -> np.ndarray:
    """Regress each series' first term on its others, under priors learnt from all the series.

    `C[a, b]` holds the moments between terms a and b. If `pooled`, the regressions are solved
    together by generalised least squares, which keeps columns that move as one alike.
    """
    size, n = len(C) - 1, C.shape[-1]
    own = C.diagonal(axis1=2, axis2=3).transpose(2, 0, 1)
    gram, target = own[:, 1:, 1:], own[:, 1:, 0]
    inverse = np.linalg.inv(gram)
    plain = np.einsum("jab,jb->ja", inverse, target)
    noise = np.maximum(own[:, 0, 0] - (plain * target).sum(axis=1), _JITTER)[:, np.newaxis]
    noise /= max(rows - size, 1)
    walk = _WALK if pooled else _WALK + _WALK_A_SERIES * n
    mean, variance = _priors(plain, noise * np.abs(inverse.diagonal(axis1=1, axis2=2)), walk)
    system = gram / noise[:, np.newaxis] + np.eye(size) / variance[:, np.newaxis]
    b = np.linalg.solve(system, (target / noise + mean / variance)[..., np.newaxis])[..., 0]
    if pooled and n > 1:
        u = np.vstack([np.ones(n), -b.T])
        R = _whitener(np.einsum("ai,bj,abij->ij", u, u, C), rows)
        weighted = C * (rows * R @ R.T)
        system = weighted[1:, 1:].transpose(0, 2, 1, 3).reshape(size * n, -1)
        system = system + np.diag(1 / variance.T.ravel())
        pull = weighted[1:, 0].sum(axis=-1) + (mean / variance).T
        b = np.linalg.solve(system, pull.ravel()).reshape(size, n).T
    b[:, 0] = np.minimum(b[:, 0], 0)
    return np.column_stack([np.ones(n), -b])


def _priors(b: np.ndarray, sampling: np.ndarray, walk: float) -> tuple[np.ndarray, np.ndarray]:
    """Empirical Bayes, for coefficients with these sampling variances: one series a row.

    A level is taken to wander unless it reverts by more than a random walk would seem to.
    """
    n, precision = len(b), (1 / sampling).sum(axis=0)
    common = (b / sampling).sum(axis=0) / precision
    # Series move together, so n of them count as √n.
    chance = math.sqrt(n) / precision
    common *= np.maximum(1 - chance / np.maximum(common**2, chance), 0) * (n > 1)
    common[0] = 0
    squares = (b - common) ** 2 / sampling
    excess = (squares + 2 * squares.mean(axis=0)) / 3 - 1
    excess[:, 0] = squares[:, 0] * (b[:, 0] < 0) - walk
    return common * np.ones_like(b), sampling * np.maximum(excess, _LOOSEST)


def _leads_and_lags(M: np.ndarray, rows: int, U: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Regress the noise on the principal axes of all the last levels and steps, where it shows."""
    n = U.shape[1]
    R = _whitener(U.T @ M @ U, rows)
    F = np.kron(terms[:-1, 1 : min(3, len(terms) - 1)], R)
    F = np.vstack([F, -M[-1, :-1] @ F / M[-1, -1]])
    lengths, axes = np.linalg.eigh(F.T @ M @ F)
    lengths = np.maximum(lengths, 1e-14 * lengths[-1])
    F = F @ (axes / np.sqrt(lengths))
    slopes = F.T @ M @ U
    evidence = rows * ((slopes @ R) ** 2).mean(axis=1)
    # Chance gives a mean of n squared scores, so this is two deviations above it.
    chance = 1 + 2 * math.sqrt(2 / n)
    # An axis may be a walk if it is as long as the shortest among n walks, about rows / 6n.
    chance += _WALK * lengths / (lengths + rows / (6 * n))
    return F @ (slopes * (1 - chance / np.maximum(evidence, chance))[:, np.newaxis])


def _whitener(S: np.ndarray, rows: int) -> np.ndarray:
    """R such that noise @ R is white, under the shrunk covariance."""
    deviations = np.sqrt(np.maximum(S.diagonal(), _JITTER))
    correlations = S / deviations / deviations[:, np.newaxis]
    np.fill_diagonal(correlations, 1)
    values, vectors = np.linalg.eigh(correlations)
    values = np.maximum(shrink_spectrum(values, rows), _JITTER / deviations**2 @ vectors**2)
    return vectors / np.sqrt(values) / deviations[:, np.newaxis]


def _first_row(equation: Equation, rows: int) -> Equation:
    """The law that a first-order equation gives a row after running many times this long."""
    unwhiten = np.linalg.inv(equation.slopes[0])
    A, S = -equation.slopes[1] @ unwhiten, unwhiten.T @ unwhiten
    for _ in range(rows.bit_length() + 2):
        S, A = S + A.T @ S @ A, A @ A
        # The columns have variance one, so this is as good as no knowledge at all.
        if S.max() > 1e2:
            break
    R = _whitener(S, rows)
    return Equation(equation.lags[:1], R[np.newaxis], np.zeros(len(R)))


def _damping(slopes: np.ndarray, lags: np.ndarray, horizon: int) -> float:
    """The factor by which all the roots must shrink."""
    path = np.zeros((2 * horizon + lags[-1], slopes.shape[1]))
    path[lags[-1] - 1] = 1
    _run_on(path, slopes, lags)
    earlier, later = np.abs(path[:-horizon]).max(), np.abs(path[-horizon:]).max()
    return min(_MOST_GROWTH * earlier / max(later, earlier), 1) ** (1 / horizon)


@kernel
def _run_on(path: np.ndarray, slopes: np.ndarray, lags: np.ndarray) -> None:
    for t in range(lags[-1], len(path)):
        for k in range(1, len(lags)):
            for i in range(path.shape[1]):
                value = min(max(path[t - lags[k], i], -1e100), 1e100)
                for j in range(path.shape[1]):
                    path[t, j] -= value * slopes[k, i, j]
