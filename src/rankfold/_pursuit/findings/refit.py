"""From the convex split, which is shrunk and holds noise, to the signal's own components.

Choose the rank; then, in turn, fit each row without the cells that stand out, and fit the
components and noise levels to what is left. This is factor analysis, made robust. Everything
here takes a tall matrix, whose short rows are the hard side to fit.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rankfold._approximate.rank_choice import RankChoice, choose_rank
from rankfold._approximate.svd import svd
from rankfold._engine.blocks import map_blocks, sum_blocks
from rankfold._pursuit.findings.levels import (
    log_spread,
    moderate,
    precision,
    resolution,
    row_levels,
    true_spread,
)
from rankfold._pursuit.findings.row_fit import CUT
from rankfold._pursuit.findings.row_model import RowModel, standardise
from rankfold._pursuit.preprocessing import column_quantiles

_MOST_SWEEPS = 30
_MOST_CHOICES = 3


@dataclass(frozen=True, eq=False)
class Refit:
    """M ≈ A @ B, where the noise in a cell has deviation `levels[i] * model.noise[j]`.

    `measured` is each row's level before it was drawn towards the others. `scores` is NaN in
    the gaps. `novelty` is as for `RowModel.fit`.
    """

    A: np.ndarray
    B: np.ndarray
    model: RowModel
    measured: np.ndarray
    levels: np.ndarray
    scores: np.ndarray
    novelty: float = 1.0


def refit(M: np.ndarray, A: np.ndarray, B: np.ndarray) -> tuple[Refit, RankChoice | None]:
    """Refit a tall M whose convex low-rank part is A @ B. An exact split needs no choice of rank."""
    rows = sample_rows(*M.shape)
    X, L = np.ascontiguousarray(M[rows]), A[rows] @ B
    least = precision(X)
    if len(B) and (noise := _exact_to(X - L, least, len(B))) is not None:
        model = RowModel.of(loadings(A, B, np.ones(len(M))), noise, noise, 0)
        scores = map_blocks(_errors, [M, A], B, noise, out=np.empty(M.shape))
        return Refit(A, B, model, np.ones(len(M)), np.ones(len(M)), scores), None

    floor = np.maximum(least, resolution(X))
    noise = np.maximum(column_quantiles(np.abs(X - L), 2 / 3), floor)
    tame = L / noise + np.nan_to_num(standardise(X - L, noise).clip(-2.5, 2.5), copy=False)
    choice = choose_rank(tame)
    for _ in range(_MOST_CHOICES):
        fit = _settle(X, _first_model(X, tame, noise, floor, choice.rank))
        # Clipped outliers can pass for a component, or hide one: choose again without them.
        noise = fit.model.noise
        tame = standardise(np.where(np.abs(fit.scores) <= CUT, X, fit.A @ fit.B), noise)
        before, choice = choice, choose_rank(tame)
        if choice.rank == before.rank or len(fit.B) < before.rank < choice.rank:
            break
    if len(X) < len(M):
        fit = _sweep(M, _improve(fit), fit.novelty)
    if choice.rank != len(fit.B):
        reason = f"The rank is {len(fit.B)}: the data cannot tell more from outliers and noise."
        choice = replace(choice, rank=len(fit.B), reason=reason)
    return fit, choice


def sample_rows(m: int, n: int) -> np.ndarray | slice:
    """Enough rows to settle a model, so that one sweep over all of them finishes it."""
    size = max(2048, 16 * n, m // 8)
    if m < 1.5 * size:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(m, size, replace=False))


def loadings(A: np.ndarray, B: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """A matrix with the second moments of the rows of A @ B, in which noisy rows count less."""
    root = np.linalg.qr(A / np.maximum(levels, 1)[:, np.newaxis], mode="r")
    return root @ B / len(A) ** 0.5


def novelty(rows: float, rank: int) -> float:
    """How much more a new cell varies than a fitted one, about components learnt from `rows`."""
    return float((rows + rank) / max(rows - rank, rows / 2))


def _exact_to(errors: np.ndarray, least: np.ndarray, rank: int) -> np.ndarray | None:
    """Each column's precision, if L meets far more cells than it has freedom to; else None."""
    (m, n), observed = errors.shape, errors == errors
    met = np.abs(errors, out=errors) <= 10 * least
    if 2 * met.sum() <= observed.sum() + rank * (m + n - rank):
        return None
    for axis in (0, 1):
        if (met.sum(axis) < np.minimum(observed.sum(axis), rank + 1)).any():
            return None
    return np.maximum(least, 10 * errors.sum(0, where=met) / np.maximum(met.sum(0), 1))


def _errors(M: np.ndarray, A: np.ndarray, B: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return standardise(M - A @ B, noise)


def _first_model(
    X: np.ndarray, tame: np.ndarray, noise: np.ndarray, floor: np.ndarray, rank: int
) -> RowModel:
    """Start from the leading components of `tame`: X in units of `noise`, without gross errors."""
    # With more components than this, a row has too few spare cells to show which are bad.
    rank = min(rank, max(X.shape[1] // 2, 1))
    A, B = np.zeros((len(X), 0)), np.zeros((0, X.shape[1]))
    if rank:
        rows = _excess(np.linalg.norm(tame, axis=1))[:, np.newaxis]
        columns = _excess(np.linalg.norm(tame / rows, axis=0))
        first = svd(tame / rows / columns, rank, tol=1e-2, progress=False)
        A, B = first.U * first.s * rows, first.Vt * columns
    errors = standardise(X, noise) - A @ B
    levels = np.maximum(row_levels(errors.T), floor / noise)
    spread = true_spread(row_levels(errors / levels), (X == X).sum(axis=1) - rank)
    signal = loadings(A, B, _excess(np.linalg.norm(A, axis=1))) * noise
    return RowModel.of(signal, noise * levels, floor, spread)


def _excess(norms: np.ndarray) -> np.ndarray:
    """What to divide rows or columns by, so that no single one can become a component."""
    usual = np.median(norms[norms > 0]) if norms.any() else 1.0
    return np.maximum(norms / (2 * usual), 1)


def _settle(X: np.ndarray, model: RowModel) -> Refit:
    """Sweep until the noise levels stop moving."""
    inflation = novelty(np.count_nonzero(X == X) / X.shape[1] or 1, len(model.Vt))
    fit = _sweep(X, model, inflation)
    for _ in range(_MOST_SWEEPS):
        model = _improve(fit)
        change = np.log(model.noise / fit.model.noise)
        fit = _sweep(X, model, inflation)
        if abs(change.mean()) < 0.02 and change.std() < max(0.03, 0.5 / len(X) ** 0.5):
            break
    return fit


def _sweep(M: np.ndarray, model: RowModel, inflation: float) -> Refit:
    """Fit every row to the model, and then the components to the rows."""
    A, scores, scales = np.empty((len(M), len(model.Vt))), np.empty(M.shape), np.empty((len(M), 2))
    gram, cross = sum_blocks(_fit_block, [M, A, scores, scales], model, inflation)
    # Components may differ in size by many digits, which this scaling keeps out of the solve.
    sizes = np.sqrt(np.maximum(gram.diagonal(), 1e-300))[:, np.newaxis]
    B = np.linalg.pinv(gram / sizes / sizes.T, hermitian=True) @ (cross / sizes) / sizes
    return Refit(A, B * model.noise, model, scales[:, 0], scales[:, 1], scores, inflation)


def _fit_block(
    M: np.ndarray,
    A: np.ndarray,
    scores: np.ndarray,
    scales: np.ndarray,
    model: RowModel,
    inflation: float,
) -> tuple[np.ndarray, np.ndarray]:
    filled, A[...], scores[...], scales[:, 0], scales[:, 1] = model.fit(M, inflation)
    weighted = A / np.square(np.maximum(scales[:, 1:], 1))
    return weighted.T @ A, weighted.T @ filled


def _improve(fit: Refit) -> RowModel:
    """The next model: the sweep's components, and the noise levels that its scores show."""
    observed, rank, floor = fit.scores == fit.scores, len(fit.B), fit.model.floor
    typical = np.exp(log_spread(fit.levels)[0])
    noise = np.maximum(fit.model.noise * row_levels(fit.scores.T) * typical, floor)
    noise = np.maximum(moderate(noise, observed.sum(axis=0) - rank), floor)
    spread = true_spread(fit.measured, observed.sum(axis=1) - rank)
    model = RowModel.of(loadings(fit.A, fit.B, fit.levels), noise, floor, spread)
    # A component weaker than the noise is rounding.
    real = model.strengths > 1
    return replace(model, Vt=model.Vt[real], strengths=model.strengths[real])
