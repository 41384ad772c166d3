"""Fits for data in which so many cells are wrong that the convex answer is far from the signal.

Hard steps follow the smallest quarter of the errors, so most of the cells may be wrong.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from rankfold._approximate.rank_choice import RankChoice
from rankfold._approximate.svd import truncated_svd
from rankfold._engine.blocks import allocate, map_blocks
from rankfold._pursuit.alternation import MOST_RANK, Alternation
from rankfold._screening.first_model import signal_rank
from rankfold._stats.quantiles import column_quantiles
from rankfold._stats.sampling import sample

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
        _hard_step(probe, _WIDTH * size)
    else:
        return
    # Such a limit leaves some rows behind for good, so start again under one that falls slowly.
    for decay in _DECAYS:
        fit = Alternation.at(M, A, B, rank)
        limit, goal, halts = 10 * first, max(1e-6, 8 * eps) * fit.typical, 0
        start = fit.s
        while limit > goal and halts < _MOST_HALTS:
            _hard_step(fit, limit)
            # Both starts are too small, so a component that shrinks was an artefact.
            fit.s = fit.s[: max(np.count_nonzero(fit.s > 0.7 * start[: len(fit.s)]), 1)]
            before, limit = limit, max(_WIDTH * fit.misfit(0.25), decay * limit, fit.lag(limit))
            halts += limit > 0.98 * before
        if fit.misfit(0.25) < max(first / 3, goal):
            yield fit.factor(), fit.Vt
        if limit > goal:
            return


def _hard_step(fit: Alternation, limit: float) -> None:
    rank, fit.searching = len(fit.s), False
    fit.step(limit, 1.5)
    fit.s = fit.spectrum.sigma[:rank]
