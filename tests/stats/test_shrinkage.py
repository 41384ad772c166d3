"""Nonlinear shrinkage, against the best that any estimate with the same eigenvectors can do."""

import numpy as np
import pytest

from rankfold._stats.shrinkage import shrink_spectrum


def shrink_covariance(S, rows):
    values, vectors = np.linalg.eigh(S)
    return vectors * shrink_spectrum(values, rows) @ vectors.T


@pytest.mark.parametrize("rows", [40, 99, 100, 101, 300])
def test_most_of_the_possible_gain_is_made_at_any_shape(rows):
    variances = np.repeat([1.0, 3, 10], [20, 40, 40])
    X = np.random.default_rng(rows).normal(size=(rows, 100)) * np.sqrt(variances)
    S, truth = X.T @ X / rows, np.diag(variances)
    V = np.linalg.eigh(S)[1]
    oracle = V * np.diag(V.T @ truth @ V) @ V.T
    shrunk = shrink_covariance(S, rows)
    plain, ours, best = (np.sum((estimate - truth) ** 2) for estimate in (S, shrunk, oracle))
    assert (plain - ours) / (plain - best) > 0.9
    assert np.trace(shrunk) == pytest.approx(np.trace(S))
    assert np.linalg.cond(shrunk) < 100


def test_a_sum_of_other_columns_stays_one():
    X = np.random.default_rng(0).normal(size=(50, 3))
    X = np.column_stack([X, X.sum(axis=1)])
    np.testing.assert_allclose(shrink_covariance(X.T @ X / 50, 50) @ [1, 1, 1, -1], 0, atol=1e-12)
    assert not shrink_covariance(np.zeros((3, 3)), 10).any()
