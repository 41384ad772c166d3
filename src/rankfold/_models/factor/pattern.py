"""A prior that reads who rated what.

What someone chose to rate says much about their taste, whatever ratings they gave. So

    center[i] = a + b log(count[i]) + Σ W[j] / √count[i],   over the j that row i crosses,

with W[j] drawn from N(0, diag(weight_variance)). W solves a ridge regression on the whole pattern,
by a few conjugate-gradient steps a sweep. The same steps run on a simulated twin whose truth is
known. It supplies the traces that the variance updates need, and a sample of the centre's error.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

import numpy as np

from rankfold._core.parameters import Saved
from rankfold._models.factor.side import Prior, Side, bounded, squares, totals
from rankfold._models.factor.sparse_rows import AnySparseRows, SparseRows
from rankfold._stats.conjugate_gradients import conjugate_gradients

_STEPS = 2
_TINY = 1e-30


def pattern_matters(side: Side, other: Side) -> bool:
    """A score test: do rows that cross the same columns pull their prior the same way?

    The pattern's rows have unit length, so with no such link each factor's ratio is about 1. It
    counts by the variance that the factor explains, because factors that fit noise stray higher.
    """
    gradient, seen = side.gradient(), side.counts > 0
    pull = (gradient - totals(gradient) / int(seen.sum())) * seen[:, np.newaxis]
    ratios = squares(other.cells.sums(_norms(side.counts) * pull)) / (squares(pull) + _TINY)
    deviations = side.mean - side.counts @ side.mean / side.counts.sum()
    explained = (side.counts @ deviations**2) * (other.counts @ other.mean**2).astype(float)
    # Among many factors that fit noise, one real one hardly moves the average.
    alone = (ratios > 2) & (4 * len(explained) * explained > explained.sum())
    return bool(explained @ ratios > 1.2 * explained.sum() or alone.any())


@dataclass(frozen=True, eq=False)
class PatternEffect:
    """What a new row's pattern adds to the prior centre of a row with no cells."""

    coefficients: Annotated[np.ndarray, Saved("2 k")]
    weights: Annotated[np.ndarray, Saved("lines k")]
    count_range: Annotated[tuple[float, float], Saved(low=1)]

    def of(self, cells: SparseRows, counts: np.ndarray) -> np.ndarray:
        """A row with fewer cells than any in the fit is taken as topped up with average ones."""
        (low, high), counts = self.count_range, counts[:, np.newaxis]
        topped_up = np.maximum(counts, low)
        trend = self.coefficients[0] + np.log(np.minimum(topped_up, high)) * self.coefficients[1]
        return counts / topped_up * trend + cells.sums(self.weights) / np.sqrt(topped_up)


class PatternPrior(Prior):
    """Takes over from a plain prior. Arrays of twice the rank hold the model, then its twin."""

    def __init__(
        self, plain: Prior, cells: AnySparseRows, crossing: AnySparseRows, rng: np.random.Generator
    ):
        dtype, rank = plain.variance.dtype, len(plain.variance)
        self.center, self.variance, self.weight_variance = (
            plain.center,
            plain.variance,
            plain.variance.copy(),
        )
        self.cells, self.crossing, self.rng = cells, crossing, rng
        self.weights = np.zeros((len(crossing), 2 * rank), dtype)
        self.coefficients = np.zeros((2, rank), dtype)
        self._draw_twin()

    def widen(self, center: np.ndarray, variance: np.ndarray) -> None:
        rank = len(self.variance)
        super().widen(center, variance)
        self.weight_variance = np.append(self.weight_variance, variance)
        self.weights = np.pad(self.weights[:, :rank], [(0, 0), (0, rank + 2 * len(variance))])
        self.coefficients = np.hstack([self.coefficients, np.vstack([center, 0 * center])])
        self._draw_twin()

    def rotate(self, R: np.ndarray) -> None:
        super().rotate(R)
        before, after = R.shape
        self.weight_variance, self.coefficients = self.weight_variance @ R**2, self.coefficients @ R
        twin = self.weights[:, before : before + after]
        self.weights = np.hstack([self.weights[:, :before] @ R, twin])

    def learn(self, gradient: np.ndarray, curvature: np.ndarray, counts: np.ndarray) -> np.ndarray:
        rank, stiffness = len(self.variance), self._stiffness(curvature, counts)
        twin_pull = np.sqrt(curvature) * self.twin_noise[:, :rank]
        target = np.hstack([stiffness * self.center + gradient, twin_pull])
        precision = np.hstack([stiffness, curvature])
        center, weight_pull = self._regress(target, precision, counts)
        pulls, weight_pulls = squares(target - precision * center), squares(weight_pull)
        self._rescale(pulls[:rank] / (pulls[rank:] + _TINY), curvature)
        self.weight_variance = self.weight_variance * bounded(
            weight_pulls[:rank] / (weight_pulls[rank:] + _TINY)
        )
        self.center, seen = center[:, :rank].copy(), counts > 0
        self.center[~seen] = self.center[seen].mean(axis=0)
        return center[:, rank:] ** 2 * seen[:, np.newaxis]

    def effect(self, counts: np.ndarray) -> PatternEffect:
        """What is kept for new rows. The last row is the one with no cells."""
        coefficients = self.coefficients - np.outer(np.array([1, 0], counts.dtype), self.center[-1])
        count_range = float(counts[counts > 0].min()), float(counts.max())
        return PatternEffect(
            coefficients, self.weights[:, : len(self.variance)].copy(), count_range
        )

    def _draw_twin(self) -> None:
        rank, dtype = len(self.variance), self.center.dtype
        self.twin_noise = self.rng.standard_normal((len(self.cells), rank), dtype)
        self.twin_weights = self.rng.standard_normal((len(self.crossing), rank), dtype)

    def _regress(
        self, target: np.ndarray, precision: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Improve W. Return the centres (for the twin, their errors) and the data's pull on W."""
        rank, norms, weight_variance = (
            len(self.variance),
            _norms(counts),
            np.tile(self.weight_variance, 2),
        )
        features = np.column_stack([np.ones_like(counts), np.log(np.maximum(counts, 1))])
        trend = _trend_fitter(features, precision)

        def pull_on_weights(pull: np.ndarray) -> np.ndarray:
            # The trend has no prior, so it takes its share first.
            return self.crossing.sums(norms * (pull - precision * (features @ trend(pull))))

        offsets = self.weights.copy()
        offsets[:, rank:] -= np.sqrt(self.weight_variance) * self.twin_weights[:, :rank]
        fitted = norms * self.cells.sums(offsets)
        residual = pull_on_weights(target - precision * fitted) - self.weights / weight_variance
        diagonal = self.crossing.sums(norms**2 * precision) + 1 / weight_variance
        change = fitted

        def times(direction: np.ndarray) -> np.ndarray:
            nonlocal change
            change = norms * self.cells.sums(direction)
            return pull_on_weights(precision * change) + direction / weight_variance

        steps = conjugate_gradients(
            times, self.weights, residual, lambda R: R / diagonal, lambda A, B: totals(A * B)
        )
        for length in islice(steps, _STEPS):
            fitted += length * change
        coefficients = trend(target - precision * fitted)
        self.coefficients = coefficients[:, :rank]
        return fitted + features @ coefficients, residual + self.weights / weight_variance


def _trend_fitter(
    features: np.ndarray, precision: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Weighted least squares on two features, with its own weights for each column."""
    pairs = (features[:, :, np.newaxis] * features[:, np.newaxis]).reshape(-1, 4)
    grams = (precision.T @ pairs).reshape(-1, 2, 2)
    # Where all rows have one count, the two features are one.
    inverses = np.linalg.pinv(grams, rcond=1e-5, hermitian=True)
    return lambda pull: np.einsum("kab,bk->ak", inverses, features.T @ pull)


def _norms(counts: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(np.maximum(counts, 1))[:, np.newaxis]
