"""The Gaussian prior of one side's factors, learned by empirical Bayes.

Row i's factors are drawn from N(center[i], diag(variance)). Everything is learned from two
by-products of the ridge solves: the gradient of the evidence in `center`, and the diagonal of its
curvature. The variances take MacKay's updates, which move much faster than EM's on thin rows.
"""

from __future__ import annotations

import numpy as np

# A variance changes by at most this factor in a sweep.
_LARGEST_STEP = 4.0


class Prior:
    """One centre for all rows. Starts with no factors."""

    def __init__(self, length: int, dtype: np.dtype) -> None:
        self.center = np.zeros((length, 0), dtype)
        self.variance = np.zeros(0, dtype)

    def widen(self, center: np.ndarray, variance: np.ndarray) -> None:
        """Take on more factors."""
        self.center = np.hstack([self.center, np.tile(center, (len(self.center), 1))])
        self.variance = np.append(self.variance, variance)

    def rotate(self, R: np.ndarray) -> None:
        """Follow the factors into a new basis."""
        self.center, self.variance = self.center @ R, self.variance @ R**2

    def learn(self, gradient: np.ndarray, curvature: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Take one step up the evidence, and return the squared error left in the centre."""
        stiffness = self._stiffness(curvature, counts)
        step = totals(gradient) / totals(stiffness)
        self.center += step
        self._rescale(squares(gradient - stiffness * step) / totals(curvature), curvature)
        return np.zeros_like(step)

    def _stiffness(self, curvature: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The curvature that a step assumes.

        Its diagonal alone overshoots, most on thin rows, where all factors chase the same cells.
        """
        damping = 2 + len(self.variance) / 2 / np.maximum(counts, 1)
        return np.minimum(damping[:, np.newaxis] * curvature, 1 / self.variance)

    def _rescale(self, ratio: np.ndarray, curvature: np.ndarray) -> None:
        # Once the data has almost no say, the gradient drowns in rounding: shrink no further.
        say = self.variance * totals(curvature) / len(curvature)
        self.variance = self.variance * bounded(np.maximum(ratio, np.minimum(1e-3 / say, 1)))


def bounded(ratio: np.ndarray) -> np.ndarray:
    """Limit the ratio by which a variance changes."""
    return np.minimum(np.maximum(ratio, 1 / _LARGEST_STEP), _LARGEST_STEP)


def totals(X: np.ndarray) -> np.ndarray:
    """Column sums. On a tall, narrow matrix a product is several times faster than `sum`."""
    return np.ones(len(X), X.dtype) @ X


def squares(X: np.ndarray) -> np.ndarray:
    """Column sums of squares."""
    return totals(X * X)
