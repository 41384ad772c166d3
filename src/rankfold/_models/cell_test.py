"""The one test of a cell: a filter by column, then a model's left-out residuals, then a threshold.

1. A cell far beyond its column, and beyond the rest of its row, would drown any fit. `lone_cells`
   finds those without a model.
2. Every other cell is set against what the rest of its row predicts, by the model's `residuals`.
3. Scores are flagged at a false-discovery rate, by Benjamini and Hochberg's rule against an
   empirical null (Efron).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from scipy.special import stdtr, stdtrit

from rankfold._core.parameters import POSITIVE, Saved
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.jit import kernel
from rankfold._stats.quantiles import column_quantiles
from rankfold._stats.sampling import sample

# A cell this many deviations from the rest of its row is set aside, and the others judged anew.
CUT = 3.3
_FEWEST_CELLS = 8
# A spike is this many times as far out as the typical cell of its row.
_ALONE = 20

_STEP, _BINS = 1 / 16, 1024
# The null is fitted to the scores under four deviations, and checked on those under three.
_FITTED_BINS, _CHECKED_BINS = 64, 48
# A law is refuted if it is this much less likely than another, in logarithms.
_REFUTED = 3.0
_WIDTHS = np.linspace(0.8, 1.3, 21)
# Tails heavier than the last of these cannot be told from a sparse part, which is what they are.
_TAILS = np.array([np.inf, 60, 30, 20, 14, 10])


def lone_cells(sizes: np.ndarray, alone: float, lower: bool = False) -> np.ndarray:
    """The cells whose size is over 1, and `alone` times that of the median cell of their row.

    With `lower` that is the lower median, so that one cell of two, or of one, can be lone.
    """
    lone = sizes > 1
    rows = np.flatnonzero(lone.any(axis=1))
    several = np.count_nonzero(sizes[rows] == sizes[rows], axis=1) > 1
    typical = column_quantiles(sizes[rows].T, 0.5, lower=lower) * (several | (not lower))
    lone[rows] &= sizes[rows] > alone * typical[:, np.newaxis]
    return lone


def column_fences(X: np.ndarray, rows: int = 2000) -> np.ndarray:
    """Each column's median, and how far from it a spike lies: 20 deviations, if it is Gaussian.

    The bulk's own tail is extended, so that skewed columns keep their true extremes.
    """
    X = X[sample(len(X), rows)].astype(float)
    center = column_quantiles(X, 0.5, lower=True)
    middle, far = column_quantiles(np.abs(X - center), [0.5, 0.9], lower=True)
    judged = (middle > 0) & (np.count_nonzero(X == X, axis=0) >= _FEWEST_CELLS)
    reach = np.full(len(center), math.inf)
    reach[judged] = far[judged] * np.clip(2 * (far[judged] / middle[judged]) ** 2, 10, 1e6)
    return np.array([center, reach])


def spikes(X: np.ndarray, fences: np.ndarray) -> np.ndarray:
    """The lone cells beyond their columns' fences. Each row is judged alone."""
    center, reach = fences
    rows = np.flatnonzero(((center - reach > X) | (center + reach < X)).any(axis=1))
    found = np.zeros(X.shape, bool)
    found[rows] = lone_cells(
        np.abs(X[rows] - center) / np.where(reach < math.inf, reach, math.nan), _ALONE, lower=True
    )
    return found


def find_fences(X: np.ndarray, numeric: np.ndarray) -> np.ndarray | None:
    """The fences of the `numeric` columns; None if the table has no spike."""
    fences = column_fences(X)
    fences[1, ~numeric] = math.inf
    spiked = spikes(X, fences)
    # Columns that leap together are telling the truth, and predict each other when they do.
    rows, often = np.flatnonzero(spiked.any(axis=1)), np.flatnonzero(spiked.sum(axis=0) > 2)
    leaps = spiked[np.ix_(rows, often)].astype(float)
    together = leaps.T @ leaps - np.diag(leaps.sum(axis=0))
    chances = leaps.T @ ~np.isnan(X[np.ix_(rows, often)])
    fences[1, often[((together > 2) & (2 * together > chances)).any(axis=1)]] = math.inf
    return fences if spiked[rows][:, np.isfinite(fences[1])].any() else None


@dataclass(frozen=True)
class Threshold:
    """Cells whose |score| reaches `score` are flagged, at a false-discovery `rate`.

    Scores of mere noise are taken to be `width` times Student's t with `df` degrees of freedom.
    """

    score: Annotated[float, Saved(low=POSITIVE)]
    rate: Annotated[float, Saved(low=POSITIVE, high=1)]
    df: Annotated[float, Saved(low=POSITIVE, allow="inf")]
    width: Annotated[float, Saved(low=POSITIVE)]

    @property
    def at_heaviest(self) -> bool:
        return bool(self.df == _TAILS[-1])

    def capped(self) -> Threshold:
        """For real tables, whose heavy tails would set the bar out of reach if few cells were bad.

        It is never above where it would be if one cell in a hundred were flagged.
        """
        cap = -float(stdtrit(min(self.df, _TAILS[-1]), self.rate / 200))
        return replace(self, score=min(self.score, cap))


def find_threshold(
    scores: Any, rate: float, rank: int | None, lightest: float, smooth: bool
) -> Threshold:
    """Fit the null to the bulk of the scores, and apply Benjamini and Hochberg's rule.

    `rank` is that of the fit from which the noise was measured; None if there is no noise.
    The tails have at most `lightest` degrees of freedom. Noise is `smooth` unless it has steps.
    """
    counts = sum_blocks(_histogram, [scores])
    df, width = _fit_null(counts, smooth)
    if rank is not None:
        # In a small matrix the noise levels are themselves uncertain, which widens the tails.
        spare = (counts.sum() - rank * (sum(scores.shape) - rank)) // 5
        df = min(df, max(float(spare), 1.0)) if spare < _TAILS[1] else df
    df = min(df, lightest)
    edges = _STEP * np.arange(_BINS + 1)
    expected = 2 * stdtr(df, -edges / width) * counts.sum()
    # Counting at least one lets a new row be judged where no fitted cell was flagged.
    passes = expected <= rate * np.maximum(np.cumsum(counts[::-1])[::-1], 1)
    passes[-1] = True
    return Threshold(float(edges[passes.argmax()]), rate, df, width)


def _histogram(scores: np.ndarray) -> np.ndarray:
    counts = np.zeros(_BINS + 1, np.int64)
    _count_sizes(scores.ravel("K"), counts)
    return counts


@kernel
def _count_sizes(scores: np.ndarray, counts: np.ndarray) -> None:
    for score in scores:
        if score == score:
            counts[int(min(abs(score) / _STEP, _BINS))] += 1


def _fit_null(counts: np.ndarray, smooth: bool) -> tuple[float, float]:
    """The likeliest t distribution, beside a flat share of outliers. It is never below N(0, 1)."""
    # Outliers are taken to be no denser within the bulk than they are seen to be well beyond it.
    fits = _likelihoods(counts[:_FITTED_BINS], counts[2 * _FITTED_BINS : 3 * _FITTED_BINS].sum())
    # Errors that lie just beyond it pass for a heavy tail, but for one that the inner scores lack.
    # Those of counts lie on a few steps, and say nothing of the tail.
    if smooth:
        near = counts[_CHECKED_BINS : 2 * _CHECKED_BINS].sum()
        inner = _likelihoods(counts[:_CHECKED_BINS], near).max(axis=1)
        fits[inner < np.maximum.accumulate(inner) - _REFUTED] = -np.inf
    # The Gaussian stands unless the scores clearly refute it.
    fits[0] += _REFUTED
    tail, width = np.unravel_index(fits.argmax(), fits.shape)
    return float(_TAILS[tail]), max(float(_WIDTHS[width]), 1.0)


def _likelihoods(bulk: np.ndarray, outliers: int) -> np.ndarray:
    """The log-likelihood of each of the tails and widths, with up to so many flat outliers."""
    shares = np.linspace(0, outliers / max(bulk.sum() + outliers, 1), 5)
    middles = _STEP * (np.arange(len(bulk)) + 0.5)
    df = np.minimum(_TAILS, 1e6)[:, np.newaxis, np.newaxis]
    density = (1 + (middles / _WIDTHS[:, np.newaxis]) ** 2 / df) ** (-(df + 1) / 2)
    density /= density.sum(axis=-1, keepdims=True)
    return np.max([np.log((1 - p) * density + p / len(bulk)) @ bulk for p in shares], axis=0)
