"""Where the search starts: a few subsets found by rule, and many at random."""

import numpy as np

from rankfold._covariance.mcd.kernels import moment_change, smallest
from rankfold._stats.quantiles import median_and_mad


def deterministic_starts(Z: np.ndarray, count: int) -> np.ndarray:
    """The moments of the `count` most central rows, by each of several robust measures.

    A random start must miss every outlier, which is hopeless with many columns. These instead
    take axes from a bounded transform of the data, and a robust scale along each axis.
    """
    X = Z[:, 1:]
    radii = np.vecdot(X, X)
    directions = X / np.sqrt(np.maximum(radii, 1e-200))[:, np.newaxis]
    inner = X[smallest(radii, count)]
    measures = [radii]
    for bounded in (np.tanh(X), directions, inner):
        centred = bounded - bounded.mean(axis=0)
        scores = X @ np.linalg.eigh(centred.T @ centred)[1]
        median, spread = median_and_mad(scores)
        deviations = (scores - median) / np.maximum(spread, 1e-12)
        # The sum misses a cluster that stands out along one axis of many; the maximum does not.
        measures += [np.vecdot(deviations, deviations), np.abs(deviations).max(axis=1)]
    return np.array([central_start(Z, measure, count) for measure in measures])


def central_start(Z: np.ndarray, measure: np.ndarray, count: int) -> np.ndarray:
    """The moments of the `count` rows that are least by some measure."""
    return moment_change(Z, np.zeros(len(Z), bool), smallest(measure, count))


def random_starts(Z: np.ndarray, size: int, number: int, rng: np.random.Generator) -> np.ndarray:
    """The moments of `number` random subsets of `size` rows, dealt from shuffles of them all."""
    hands = len(Z) // size
    shuffles = rng.random((-(-number // hands), len(Z))).argsort()
    rows = Z[shuffles[:, : hands * size].reshape(-1, size)[:number]]
    return rows.transpose(0, 2, 1) @ rows
