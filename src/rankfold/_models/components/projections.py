"""Refits by alternating projections, which need no regression of each row.

Each step sets aside the cells beyond a limit, and projects the rest on matrices of the rank. That
suits two cases: even Gaussian noise, and so many errors that the convex answer is far from the
signal. There the limit follows the smallest quarter of the errors, so most cells may be wrong.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from rankfold._approximate.svd import truncated_svd
from rankfold._approximate.threshold import RankChoice, clear_of_noise
from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import allocate, map_blocks, sum_blocks
from rankfold._engine.jit import kernel
from rankfold._models.cell_test import CUT
from rankfold._models.components.model import Noise, Refit
from rankfold._models.components.noise import precision, resolution, signal_rank
from rankfold._pursuit.alternation import MOST_RANK, Alternation
from rankfold._stats.quantiles import column_quantiles
from rankfold._stats.sampling import sample

# A row with fewer cells for each component may side with its outliers.
_CELLS_A_COMPONENT = 6
# The variance of a Gaussian within `CUT` deviations, and that of its square.
_KEPT_VARIANCE, _KEPT_FOURTH = 0.9886, 1.87


def even_refit(M: Any, A: Any, B: np.ndarray, floor: np.ndarray) -> tuple[Refit, RankChoice] | None:
    """Undo the shrinkage of a convex A @ B, if it leaves the same Gaussian noise everywhere."""
    (m, n), rank = M.shape, len(B)
    if n < NARROWEST or not 0 < rank <= n / _CELLS_A_COMPONENT:
        return None
    few = fetch(M, sample(m, 32))
    if np.isnan(few).any() or floor.any():
        return None
    fit = Alternation.at(M, A, B, rank)
    level, edge, freedom = fit.spread(), m**0.5 + n**0.5, rank * (m + n - rank)
    least, flat = precision(few)
    floor = np.maximum(least, resolution(few))
    if flat.any() or level * fit.unit < 10 * floor.max():
        return None
    for _ in range(8):
        seen, sigma = fit.step(CUT * level, 1.0), fit.spectrum.sigma
        fit.s = sigma[:rank]
        level *= CUT * math.sqrt(seen.squares / max(seen.cells - freedom, 1) / _KEPT_VARIANCE)
        # A component near the noise's own is for the rank chooser to judge.
        if sigma[rank - 1] < 3 * level * edge or sigma[rank] > 1.2 * level * edge:
            return None
        if fit.moved < 0.15 * level:
            break
    else:
        return None

    A, scores, level = fit.factor(), allocate(M), level * fit.unit
    operands = fit.Vt, fit.s * fit.unit, level
    rows, columns = sum_blocks(_score, [M, A, scores], *operands, writes=[scores], min_rows=16)
    if not (_alike(np.hstack(rows), n) and _alike(columns, m)):
        return None
    noise = Noise(np.full(n, level), floor, flat, 0.05**2)
    choice = RankChoice(rank, clear_of_noise(rank), sigma * fit.unit, level * edge)
    return Refit(A, fit.Vt, noise, np.broadcast_to(1.0, (m, 2)), scores), choice


def _score(
    M: Any, A: Any, scores: Any, Vt: np.ndarray, s: np.ndarray, level: float
) -> tuple[list[np.ndarray], np.ndarray]:
    """Write each cell's error when left out of the fit, over that error's deviation.

    Return the count and the squares of the scores within the cut, by row and by column.
    """
    np.matmul(A, Vt, out=scores)
    rows, columns = np.zeros((2, len(M))), np.zeros((2, M.shape[1]))
    leverages = np.square(A / s).sum(axis=1), np.square(Vt).sum(axis=0)
    _standardise(scores, np.ascontiguousarray(M), *leverages, level, rows, columns)
    return [rows], columns


@kernel
def _standardise(
    L: np.ndarray, M: np.ndarray, down: np.ndarray, across: np.ndarray, level: float,
    rows: np.ndarray, columns: np.ndarray,
) -> None:  # fmt: skip
    counts, squares = columns[0], columns[1]
    for i in range(len(L)):
        fitted, cells, count, total = L[i], M[i], 0.0, 0.0
        for j in range(len(cells)):
            z, h = (cells[j] - fitted[j]) / level, down[i] + across[j]
            # 1 / √(1 ∓ h), to second order.
            fitted[j] = z = z * (1 + h * ((0.5 if abs(z) <= CUT else -0.5) + 0.375 * h))
            kept = 1.0 if abs(z) < CUT else 0.0
            count, total = count + kept, total + (z * kept) ** 2
            counts[j] += kept
            squares[j] += (z * kept) ** 2
        rows[0, i], rows[1, i] = count, total


def _alike(tallies: np.ndarray, length: int) -> bool:
    """Whether these lines of `length` cells differ in their noise no more than by chance."""
    counts, squares = tallies
    if not np.isfinite(squares).all() or counts.min() < 0.6 * length:
        return False
    # The cube root of a mean square is close to Gaussian.
    z = 3 * (np.cbrt(squares / counts / (squares.sum() / counts.sum())) - 1)
    z *= np.sqrt(counts / _KEPT_FOURTH)
    spread = z @ z / len(z) - 4 * math.sqrt(2 / len(z))
    return bool(spread < 1.3 and np.abs(z).max() < math.sqrt(2 * math.log(len(z))) + 2)


# A shorter row may side with its outliers.
NARROWEST = 48
# The limit, in lower quartiles of the errors, and the share of it that is left after a step,
# in a first try and in a second.
_WIDTH, _DECAYS = 4.0, (0.85, 0.95)
_PROBING_STEPS, _MOST_HALTS = 16, 8
# The size that 85% of cells stay under, in lower quartiles, is 4.5 for a Gaussian.
_CROWDED = 7.0


def trimmed_start(
    M: Any, X: np.ndarray, misfit: float
) -> tuple[Any, np.ndarray, RankChoice] | None:
    """The factors of M without its large cells, if many dwarf the rest.

    X is a sample of M. None too if `misfit`, the convex answer's usual error, is small beside it.
    """
    if M.shape[1] < NARROWEST:
        return None
    few = X[sample(len(X), 256)]
    medians = np.nan_to_num(column_quantiles(few, 0.5))
    low, high = np.nanquantile(np.abs(few - medians), [0.25, 0.85])
    if not 0 < low < min(high / _CROWDED, misfit / 2):
        return None
    # Medians that are no offset would add a component of their own.
    medians *= np.abs(medians).max() > _WIDTH * low
    kept = np.mean(np.abs(few - medians) < _WIDTH * low)

    def trim(rows: np.ndarray) -> np.ndarray:
        rest = (rows - medians).astype(np.float64) / low
        return np.where(np.abs(rest) < _WIDTH, rest / kept, 0) + medians / low

    tame = trim(X)
    if not 0 < (choice := signal_rank(tame)).rank <= MOST_RANK * M.shape[1]:
        return None
    Vt = truncated_svd(tame, choice.rank, tol=1e-2).Vt
    return map_blocks(lambda M: trim(M) @ Vt.T, [M], out=allocate(M, len(Vt))), low * Vt, choice


def descents(M: Any, A: Any, B: np.ndarray, rank: int) -> Iterator[tuple[Any, np.ndarray]]:
    """Factors that meet many cells far better than the first `rank` of A and B do, if any are near.

    A second pair, found more slowly, follows if the first left no noise.
    """
    if M.shape[1] < NARROWEST or not 0 < rank <= min(len(B), MOST_RANK * M.shape[1]):
        return
    # Errors that are noise hold up under a limit that follows them closely.
    probe = Alternation.at(M, A, B, rank)
    first, eps = probe.misfit(0.25), float(np.finfo(M.dtype).eps)
    for step in range(_PROBING_STEPS):
        if (size := probe.misfit(0.25)) < max(first / 3, 1e-3 * probe.typical):
            break
        if step > 1 and size > first * 0.95**step:
            return
        _project(probe, _WIDTH * size)
    else:
        return
    # Such a limit leaves some rows behind for good, so start again under one that falls slowly.
    for decay in _DECAYS:
        fit = Alternation.at(M, A, B, rank)
        limit, goal, halts = 10 * first, max(1e-6, 8 * eps) * fit.typical, 0
        start = fit.s
        while limit > goal and halts < _MOST_HALTS:
            _project(fit, limit)
            # Both starts are too small, so a component that shrinks was an artefact.
            fit.s = fit.s[: max(np.count_nonzero(fit.s > 0.7 * start[: len(fit.s)]), 1)]
            before, limit = limit, max(_WIDTH * fit.misfit(0.25), decay * limit, fit.lag(limit))
            halts += limit > 0.98 * before
        if fit.misfit(0.25) < max(first / 3, goal):
            yield fit.factor(), fit.Vt
        if limit > goal:
            return


def _project(fit: Alternation, limit: float) -> None:
    rank, fit.searching = len(fit.s), False
    fit.step(limit, 1.5)
    fit.s = fit.spectrum.sigma[:rank]
