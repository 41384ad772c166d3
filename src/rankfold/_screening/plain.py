"""Two refits that need no regression of each row: to even Gaussian noise, and to no noise at all.

Each takes hard steps from a start that is close, and gives up unless the residual bears it out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from rankfold._approximate.rank_choice import RankChoice
from rankfold._approximate.ranks.reading import clear_of_noise
from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import allocate, sum_blocks
from rankfold._engine.cells import cellwise, where
from rankfold._engine.linalg import binary_scale
from rankfold._pursuit.alternation import Alternation
from rankfold._pursuit.projections import MOST_RANK
from rankfold._screening.component_model import Noise
from rankfold._screening.levels import precision, resolution
from rankfold._screening.sweep import Refit
from rankfold._screening.trimmed_regression import CUT
from rankfold._stats.sampling import sample

# A shorter row, or one with fewer cells for each component, may side with its outliers.
_NARROWEST, _CELLS_A_COMPONENT = 48, 12
# The variance of a Gaussian within `CUT` deviations, and that of its square.
_KEPT_VARIANCE, _KEPT_FOURTH = 0.9886, 1.87
# The limit, in lower quartiles of the errors, and the share of it that is left after a step,
# in a first try and in a second.
_WIDTH, _DECAYS = 4.0, (0.85, 0.95)
_PROBING_STEPS, _MOST_HALTS = 16, 8


def even_refit(M: Any, A: Any, B: np.ndarray, floor: np.ndarray) -> tuple[Refit, RankChoice] | None:
    """Undo the shrinkage of a convex A @ B, if it leaves the same Gaussian noise everywhere."""
    (m, n), rank = M.shape, len(B)
    if n < _NARROWEST or not 0 < rank <= n / _CELLS_A_COMPONENT:
        return None
    few = fetch(M, sample(m, 32))
    if np.isnan(few).any() or floor.any():
        return None
    fit = _started(M, A, B, rank)
    level, edge, freedom = fit.spread(), m**0.5 + n**0.5, rank * (m + n - rank)
    least, flat = precision(few)
    floor = np.maximum(least, resolution(few))
    if flat.any() or level * fit.unit < 10 * floor.max():
        return None
    for _ in range(4):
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


def exact_refits(M: Any, A: Any, B: np.ndarray, rank: int) -> Iterator[tuple[Any, np.ndarray]]:
    """Factors near the first of A and B that meet many cells exactly, by a slowly falling limit.

    The limit follows the smallest quarter of the errors, so most of the cells may be wrong.
    """
    if M.shape[1] < _NARROWEST or not 0 < rank <= min(len(B), MOST_RANK * M.shape[1]):
        return
    # Errors that are noise hold up under a limit that follows them closely.
    probe = _started(M, A, B, rank)
    first, eps = probe.misfit(0.25), float(np.finfo(M.dtype).eps)
    for step in range(_PROBING_STEPS):
        if (size := probe.misfit(0.25)) < max(first / 3, 1e-3 * probe.typical):
            break
        if step > 1 and size > first * 0.95**step:
            return
        _hard_step(probe, _WIDTH * size)
    else:
        return
    # Such a limit leaves some rows behind for good, so start again under one that falls slowly.
    for decay in _DECAYS:
        fit = _started(M, A, B, rank)
        limit, goal, halts = max(10 * first, fit.typical), max(1e-6, 8 * eps) * fit.typical, 0
        while limit > goal:
            _hard_step(fit, limit)
            before, limit = limit, max(_WIDTH * fit.misfit(0.25), decay * limit, fit.lag(limit))
            if (halts := halts + (limit > 0.98 * before)) >= _MOST_HALTS:
                return
        yield fit.factor(), fit.Vt


def _hard_step(fit: Alternation, limit: float) -> None:
    rank, fit.searching = len(fit.s), False
    fit.step(limit, 1.5)
    fit.s = fit.spectrum.sigma[:rank]


def _started(M: Any, A: Any, B: np.ndarray, rank: int) -> Alternation:
    some = fetch(A, sample(len(M), 16)) @ B
    fit = Alternation(M, binary_scale(float(np.abs(some).max())))
    fit.start_at(A, B)
    fit.s = fit.s[:rank]
    return fit


def _score(
    M: Any, A: Any, scores: Any, Vt: np.ndarray, s: np.ndarray, level: float
) -> tuple[list[np.ndarray], np.ndarray]:
    """Write each cell's error when left out of the fit, over that error's deviation.

    Return the count and the squares of the scores within the cut, by row and by column.
    """
    np.matmul(A, Vt, out=scores)
    leverages = np.square(A / s).sum(axis=1)[:, np.newaxis] + np.square(Vt).sum(axis=0)
    standardise(scores, np.ascontiguousarray(M), leverages, 1 / level)
    kept = np.less(np.abs(scores, out=leverages), CUT, out=leverages)
    squares, across, down = scores * kept, np.ones(M.shape[1]), np.ones(len(M))
    squares *= squares
    return [np.array([kept @ across, squares @ across])], np.array([down @ kept, down @ squares])


def _standardise(reciprocal: float, L: Any, M: Any, h: Any) -> tuple[Any, tuple[Any]]:
    z = (M - L) * reciprocal
    # 1 / √(1 ∓ h), to second order.
    return z * (1 + h * (where(abs(z) <= CUT, 0.5, -0.5) + 0.375 * h)), (h,)


standardise = cellwise(_standardise)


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
