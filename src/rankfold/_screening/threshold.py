"""The score above which cells are flagged, at a stated false-discovery rate."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rankfold._engine.blocks import sum_blocks
from rankfold._engine.jit import kernel
from rankfold._stats.quantiles import column_quantiles

_STEP, _BINS = 1 / 16, 1024
# The null is fitted to the scores under four deviations, and checked on those under three.
_FITTED_BINS, _CHECKED_BINS = 64, 48
# A law is refuted if it is this much less likely than another, in logarithms.
_REFUTED = 3.0
_WIDTHS = np.linspace(0.8, 1.3, 21)
_BEYOND_DOUBT = 8.0
# Tails heavier than the last of these cannot be told from a sparse part, which is what they are.
_TAILS = np.array([np.inf, 60, 30, 20, 14, 10])


@dataclass(frozen=True)
class Threshold:
    """Cells whose |score| reaches `score` are flagged, at a false-discovery `rate`.

    Scores of mere noise are taken to be `width` times Student's t with `tails` degrees of freedom.
    """

    score: float
    rate: float
    tails: float
    width: float

    @property
    def at_heaviest(self) -> bool:
        return bool(self.tails == _TAILS[-1])

    def capped(self) -> Threshold:
        """For real tables, whose heavy tails would set the bar out of reach if few cells were bad.

        It is never above where it would be if one cell in a hundred were flagged.
        """
        from scipy.special import stdtrit

        cap = -float(stdtrit(min(self.tails, _TAILS[-1]), self.rate / 200))
        return replace(self, score=min(self.score, cap))


def find_threshold(
    scores: np.ndarray, rate: float, rank: int | None, lightest: float, smooth: bool
) -> Threshold:
    """Fit the null to the bulk of the scores, and apply Benjamini and Hochberg's rule.

    `rank` is that of the fit from which the noise was measured; None if there is no noise.
    The tails have at most `lightest` degrees of freedom. Noise is `smooth` unless it has steps.
    """
    from scipy.special import stdtr

    counts = sum_blocks(_histogram, [scores])
    tails, width = _fit_null(counts, smooth)
    if rank is not None:
        # In a small matrix the noise levels are themselves uncertain, which widens the tails.
        freedom = (counts.sum() - rank * (sum(scores.shape) - rank)) // 5
        tails = min(tails, max(float(freedom), 1.0)) if freedom < _TAILS[1] else tails
    tails = min(tails, lightest)
    edges = _STEP * np.arange(_BINS + 1)
    expected = 2 * stdtr(tails, -edges / width) * counts.sum()
    # Counting at least one lets a new row be judged where no fitted cell was flagged.
    passes = expected <= rate * np.maximum(np.cumsum(counts[::-1])[::-1], 1)
    passes[-1] = True
    return Threshold(float(edges[passes.argmax()]), rate, tails, width)


def column_widths(scores: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """How much further each column's low and high scores reach than a Gaussian's (2 × n).

    They are read 3% from each end, without the scores that are errors beyond doubt.
    """
    sound = np.where((np.abs(scores) < _BEYOND_DOUBT) & numbers, scores, np.nan)
    return np.maximum(column_quantiles(sound, [0.03, 0.97]) / [[-1.881], [1.881]], 1)


def habit_widths(scores: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Widths for the columns that keep a relation nearly always, and break it with `usual` values.

    Discounts on a list price are such a habit. Errors would not gather in one column, with values
    that it often has. The width leaves only the worst 1.5% of its cells beyond four deviations.
    """
    sizes = np.where(usual, np.abs(scores), 0 * scores)
    shares = (sizes > 4).sum(axis=0) / np.maximum((sizes == sizes).sum(axis=0), 1)
    habit = shares > np.maximum(0.03, 4 * np.median(shares))
    return np.where(habit, column_quantiles(sizes, 0.985, lower=True) / 4, 1)


def _histogram(scores: np.ndarray) -> np.ndarray:
    counts = np.zeros(_BINS + 1, np.int64)
    _count_sizes(scores.ravel(), counts)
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
    freedom = np.minimum(_TAILS, 1e6)[:, np.newaxis, np.newaxis]
    density = (1 + (middles / _WIDTHS[:, np.newaxis]) ** 2 / freedom) ** (-(freedom + 1) / 2)
    density /= density.sum(axis=-1, keepdims=True)
    return np.max([np.log((1 - p) * density + p / len(bulk)) @ bulk for p in shares], axis=0)
