"""One side of a factorisation while it is being fitted, with its Gaussian prior.

The two sides are alike: the columns are the rows of the transpose, and are called rows here too.

Row i's factors are drawn from N(center[i], diag(variance)), which empirical Bayes learns from two
by-products of the ridge solves: the gradient of the evidence in `center`, and the diagonal of its
curvature. The variances take MacKay's updates, which move much faster than EM's on thin rows.
"""

from __future__ import annotations

import numpy as np

from rankfold._models.factor.ridge import pack_regressors
from rankfold._models.factor.sparse_rows import AnySparseRows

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


# A noise variance, as a share of the mean square, under which a fit may be on its way to exact.
NEARLY_EXACT = 1e-6


class Side:
    """Each row's factors, as a mean and a variance, and the precision of its noise.

    One row more than asked is kept, with no cells: it stands for any newcomer. The other side
    sees a row's covariance only as `spread[row] * diag(blur)`. That is scaled to be right at the
    row's own cells, so it vanishes with the noise even where the row is not pinned down.
    """

    def __init__(self, cells: AnySparseRows, hidden: np.ndarray, dtype: np.dtype) -> None:
        """`hidden` holds the row of each hidden cell."""
        self.cells = cells
        self.counts = (cells.lengths() - np.bincount(hidden, minlength=len(cells))).astype(dtype)
        self.mean = self.variance = np.zeros((len(cells), 0), dtype)
        self.weight, self.spread = np.ones_like(self.counts), np.zeros_like(self.counts)
        self.blur = np.zeros(0, dtype)
        self.prior = Prior(len(cells), dtype)

    def reveal(self, keys: np.ndarray, values: np.ndarray) -> None:
        """Put the hidden cells back."""
        self.cells.reveal(keys, values)
        self.counts = self.cells.lengths().astype(self.counts.dtype)

    def widen(self, mean: np.ndarray, center: float, variance: float) -> None:
        """Take on more factors."""
        ones = np.ones(mean.shape[1], mean.dtype)
        self.mean = np.hstack([self.mean, mean])
        self.variance = np.hstack([self.variance, np.zeros_like(mean)])
        self.blur = np.append(self.blur, 0 * ones)
        self.prior.widen(center * ones, variance * ones)

    def rotate(self, R: np.ndarray) -> None:
        self.mean, self.variance, self.blur = self.mean @ R, self.variance @ R**2, self.blur @ R**2
        self.prior.rotate(R)

    def place_newcomers(self, center: np.ndarray) -> None:
        """Put the rows with no cells at `center`, as unsure as the others are far from it."""
        seen = self.counts > 0
        variance = seen @ ((self.mean - center) ** 2 + self.variance) / int(seen.sum())
        self.mean[~seen], self.variance[~seen] = center, variance

    def noisiness(self) -> float:
        """The reciprocal of the weight, averaged over the cells."""
        return float(self.counts @ (1 / self.weight) / self.counts.sum())

    def regressors(self) -> np.ndarray:
        """This side as the ridge kernel reads it."""
        root = np.sqrt(self.weight)
        return pack_regressors(root[:, np.newaxis] * self.mean, self.spread, root)

    def solve(self, other: Side, noise: float) -> np.ndarray:
        """Find the posterior given the other side, and return each row's squared error."""
        own_noise = (noise / self.weight)[:, np.newaxis]
        center, penalty = self.prior.center, own_noise / self.prior.variance
        self.mean, inverse, error = self.cells.solve(
            other.regressors(), other.blur, center, penalty, invert=True
        )
        self.variance = inverse * own_noise
        return np.maximum(error, 0)

    def gradient(self) -> np.ndarray:
        """Of the evidence, in the prior's centre."""
        return (self.mean - self.prior.center) / self.prior.variance

    def learn(self, other: Side, noise: float, error: np.ndarray) -> float:
        """Learn the prior, the spread and the weights from a solve. Return the noise variance."""
        seen, variance = (self.counts > 0)[:, np.newaxis], self.prior.variance
        borrowed = np.minimum(self.variance / variance, 1 - 1e-6)
        curvature = (1 - borrowed) * seen / variance
        center_error = self.prior.learn(self.gradient(), curvature, self.counts)
        self.mean = np.where(seen, self.mean, self.prior.center)
        self.variance = (
            np.where(seen, self.variance, self.prior.variance) + borrowed**2 * center_error
        )

        # The degrees of freedom that each factor of each row takes from its cells.
        spent = curvature * (variance + borrowed * center_error)
        by_row, by_factor = spent @ np.ones_like(variance), totals(spent)
        energy = (other.counts * other.weight) @ other.mean**2
        energy += other.blur * (other.counts @ other.spread)
        self.spread = noise * by_row / np.maximum(self.counts, 1)
        self.blur = by_factor / by_factor.sum() * self.counts.sum() / energy

        free = np.maximum(self.counts - by_row, 1e-3 * self.counts)
        # MacKay's estimate, mixed with a little of EM's for where almost nothing is left free.
        spare = 0.1 * by_row.sum()
        estimate = float((error @ self.weight + noise * spare) / (free.sum() + spare))
        # Errors that are tiny or still falling show where the fit is slow, not where the noise is,
        # and weighing by them would slow it further.
        if estimate > max(0.9 * noise, NEARLY_EXACT):
            self.weight = _weights(error, free, self.counts)
        return estimate


def _weights(error: np.ndarray, free: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each row's noise precision, under a gamma prior whose strength is matched by moments."""
    error = error * (free.sum() / error.sum())
    chance = 2 * free.sum()
    unevenness = (((error - free) ** 2).sum() - chance) / (free @ free + chance)
    strength = 4 + 2 / max(unevenness, 1e-6)
    # Unbounded, a row that happens to be fitted exactly would draw the factors ever closer to it.
    weight = np.minimum((strength + free) / (strength + error), 10)
    return (weight * (counts.sum() / (counts @ weight))).astype(counts.dtype)


def balance(rows: Side, columns: Side, floor: float, most: int) -> np.ndarray:
    """Turn both sides to the singular vectors of their product, each row weighed by its count.

    That undoes the slow drift between factors that alternating solves leave. Keep `most` of the
    singular values at most, all above `floor`, and return them: each is a size per cell.
    """
    roots = []
    for side in rows, columns:
        gram = (side.mean.T * (side.counts / side.counts.sum())) @ side.mean
        lengths = np.sqrt(np.diag(gram), dtype=float) + 1e-150
        jitter = 10 * len(gram) * np.finfo(gram.dtype).eps * np.eye(len(gram))
        root = np.linalg.cholesky(gram / lengths / lengths[:, np.newaxis] + jitter)
        roots.append(root * lengths[:, np.newaxis])
    A, sizes, Bt = np.linalg.svd(roots[0].T @ roots[1])
    sizes = sizes[:most][sizes[:most] > floor]
    for side, R in (rows, roots[1] @ Bt.T), (columns, roots[0] @ A):
        side.rotate((R[:, : len(sizes)] / np.sqrt(sizes)).astype(side.mean.dtype))
    return sizes
