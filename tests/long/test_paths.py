"""The filter and the smoother, against a Gaussian process that is written out in full."""

import numpy as np
import pytest
from scipy.linalg import expm

from rankfold._models.paths.kalman import Clock
from rankfold._models.paths.paths import Paths


def covariance(parameters, times):
    """Of the cells, from the state's differential equation by Van Loan's method."""
    level, slope, slope_memory, rate, memory, noise = parameters
    F = np.array([[0, 1, 0], [0, -1 / slope_memory, 0], [0, 0, -1 / memory]])
    Q, seen = np.diag([0, 2 * slope / slope_memory, rate]), np.array([1, 0, 1])
    start, K = np.diag([level, slope, rate * memory / 2]), np.empty((len(times),) * 2)
    for i, t in enumerate(times - times[0]):
        both = expm(np.block([[-F, Q], [0 * F, F.T]]) * t)
        A = both[3:, 3:].T
        P = A @ start @ A.T + A @ both[:3, 3:]
        for j in range(i, len(times)):
            K[i, j] = K[j, i] = seen @ expm(F * (times[j] - times[i])) @ P @ seen
    return K + noise * np.eye(len(times))


@pytest.mark.parametrize("seed", range(4))
def test_each_cell_and_each_jump_is_as_the_full_covariance_says(seed):
    rng = np.random.default_rng(seed)
    parameters = rng.uniform(0.5, 2, 6) * [1, 0.05, 8, 0.2, 5, 0.1]
    waits = np.append(0, rng.choice([0, 0.5, 1, 1.5], 11))
    K, y = covariance(parameters, waits.cumsum()), rng.normal(size=12)
    y[[3, 8, 11]] = np.nan
    # A second unit, which must make no difference.
    clock = Clock(np.repeat([0, 1], 12), np.tile(waits, 2))
    found = Paths(parameters[np.newaxis]).smooth(
        np.append(y, rng.normal(size=12))[np.newaxis], clock
    )
    seen = np.flatnonzero(y == y)
    for i in range(12):
        others = seen[seen != i]
        weights = np.linalg.solve(K[np.ix_(others, others)], K[others, i])
        assert found.mean[0, i] == pytest.approx(weights @ y[others], abs=1e-7)
        assert found.variance[0, i] == pytest.approx(K[i, i] - weights @ K[others, i], abs=1e-7)
    P = np.linalg.inv(K[np.ix_(seen, seen)])
    for i in seen:
        step = seen >= i
        assert found.jumps[0, i] == pytest.approx(step @ P @ y[seen] / np.sqrt(step @ P @ step))
