"""The kernels and the search, against NumPy and against trying every subset."""

from itertools import combinations

import numpy as np
import pytest
from sklearn.covariance import MinCovDet
from threadpoolctl import threadpool_limits

import rankfold as rf
from rankfold._covariance.mcd import kernels
from rankfold._covariance.mcd.search import race


def lifted(n, p, seed=0):
    return np.column_stack([np.ones(n), np.random.default_rng(seed).normal(size=(n, p))])


def log_det(rows):
    return np.linalg.slogdet(np.atleast_2d(np.cov(rows.T)))[1]


def shifted(n, p, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X[: n // 5] += 6
    return X @ rng.normal(size=(p, p))


@pytest.mark.parametrize("p", [1, 4, 30])
def test_leverages_are_mahalanobis_distances(p):
    Z, h = lifted(700, p), 400
    M, W = Z[:h].T @ Z[:h], np.empty((p + 1, p + 1))
    assert kernels.whiten(M, W) == pytest.approx(np.linalg.slogdet(M)[1])
    centred = Z[:, 1:] - Z[:h, 1:].mean(axis=0)
    precision = np.linalg.inv(np.atleast_2d(np.cov(Z[:h, 1:].T)))
    squares = np.einsum("ij,jk,ik->i", centred, precision, centred)
    np.testing.assert_allclose(kernels.leverages(Z, W), 1 / h + squares / (h - 1))


def test_moment_change_is_the_difference_of_moments():
    Z = lifted(50, 3)
    old, new = np.random.default_rng(1).random((2, 50)) < 0.5
    expected = Z[new].T @ Z[new] - Z[old].T @ Z[old]
    np.testing.assert_allclose(kernels.moment_change(Z, old, new), expected, atol=1e-12)
    assert not kernels.moment_change(Z, old, old).any()


@pytest.mark.parametrize("distinct", [1, 3, 1000])
def test_smallest_agrees_with_a_stable_sort(distinct):
    keys = np.random.default_rng(distinct).integers(distinct, size=60).astype(float)
    for count in range(61):
        expected = np.sort(np.argsort(keys, kind="stable")[:count])
        np.testing.assert_array_equal(np.flatnonzero(kernels.smallest(keys, count)), expected)


def test_moments_stay_exact_after_a_wild_row_leaves_the_subset():
    Z = lifted(100, 3)
    Z[0, 1] = 1e9
    # A start that is flat along every other column takes the wild row in at the first step.
    start = np.diag([1, 1e30, 1e-3, 1e-3])
    Z[0, 2:] = 0
    _, (moments,), (support,) = race(Z, np.zeros((4, 4)), 52, start[np.newaxis], 50)
    assert not support[0]
    np.testing.assert_allclose(moments, Z[support].T @ Z[support], atol=1e-10)


@pytest.mark.parametrize(("n", "p"), [(12, 1), (13, 2), (14, 3), (13, 5)])
@pytest.mark.parametrize("seed", range(2))
def test_small_data_reaches_the_minimum_over_all_subsets(n, p, seed):
    X = shifted(n, p, seed)
    best = min(log_det(X[list(rows)]) for rows in combinations(range(n), (n + p + 1) // 2))
    assert rf.robust_covariance(X, rng=seed).log_det == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize(("n", "p"), [(300, 6), (2500, 10)])
def test_determinant_is_no_higher_than_scikit_learns(n, p):
    X = shifted(n, p, 0)
    theirs = MinCovDet(random_state=0).fit(X).raw_support_
    fit = rf.robust_covariance(X, support_size=theirs.sum())
    assert fit.log_det <= log_det(X[theirs]) + 1e-9


@pytest.mark.parametrize(("n", "p", "h"), [(500, 4, None), (500, 4, 390), (30_000, 5, None)])
def test_the_support_is_its_own_h_nearest_rows(n, p, h):
    X = shifted(n, p, 1)
    fit = rf.robust_covariance(X, support_size=h)
    inside = X[fit.support]
    assert len(inside) == (h or (n + p + 1) // 2)
    assert fit.log_det == pytest.approx(log_det(inside), abs=1e-8)
    centred = X - inside.mean(axis=0)
    squares = (centred @ np.linalg.inv(np.cov(inside.T)) * centred).sum(axis=1)
    assert squares[fit.support].max() <= squares[~fit.support].min()


def test_the_answer_does_not_depend_on_the_number_of_threads():
    X = shifted(20_000, 8, 2)
    with threadpool_limits(1):
        alone = rf.robust_covariance(X)
    with threadpool_limits(2):
        np.testing.assert_array_equal(rf.robust_covariance(X).distances, alone.distances)


def test_a_run_cut_short_says_so_and_returns_h_rows():
    with pytest.warns(rf.ConvergenceWarning, match="raise max_iter"):
        fit = rf.robust_covariance(shifted(5000, 5, 3), max_iter=1)
    assert fit.convergence.status is rf.Status.MAX_ITER
    assert fit.support.sum() == 2503
    assert fit.outliers[:1000].all()
