"""The refit to even Gaussian noise, which needs no regression of each row.

It takes hard steps from the convex answer, and gives up unless the residual bears it out.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rankfold._approximate.rank_choice import RankChoice
from rankfold._approximate.threshold import clear_of_noise
from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import allocate, sum_blocks
from rankfold._engine.jit import kernel
from rankfold._pursuit.alternation import Alternation
from rankfold._screening.component_model import Noise
from rankfold._screening.crowded import NARROWEST
from rankfold._screening.levels import precision, resolution
from rankfold._screening.sweep import Refit
from rankfold._screening.trimmed_regression import CUT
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
