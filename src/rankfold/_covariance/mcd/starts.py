"""Where the search starts: a few subsets found by rule, and many at random."""

import numpy as np

from rankfold._covariance.mcd.kernels import moment_change, smallest
from rankfold._stats.quantiles import median_and_mad


def deterministic_starts(Z: np.ndarray, count: int) -> list[np.ndarray]:
    """The moments of the `count` most central rows, by each of several robust measures.

    A random start must miss every outlier, which is hopeless with many columns. These instead
    take axes from a bounded transform of the data, and a robust scale along each axis.
    """
    X = Z[:, 1:]
    radii = _squared_lengths(X)
    directions = X / np.sqrt(np.maximum(radii, 1e-200))[:, np.newaxis]
    inner = X[smallest(radii, count)]
    measures = [radii]
    for bounded in (np.tanh(X), directions, inner):
        centred = bounded - bounded.mean(axis=0)
        scores = X @ np.linalg.eigh(centred.T @ centred)[1]
        median, spread = median_and_mad(scores)
        deviations = (scores - median) / np.maximum(spread, 1e-12)
        # The sum misses a cluster that stands out along one axis of many; the maximum does not.
        measures += [_squared_lengths(deviations), np.abs(deviations).max(axis=1)]
    none = np.zeros(len(Z), bool)
    return [moment_change(Z, none, smallest(measure, count)) for measure in measures]


def random_starts(Z: np.ndarray, size: int, number: int, rng: np.random.Generator) -> np.ndarray:
    """The moments of `number` random subsets of `size` rows."""
    rows = Z[rng.random((number, len(Z))).argpartition(size - 1)[:, :size]]
    return rows.transpose(0, 2, 1) @ rows


def _squared_lengths(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
