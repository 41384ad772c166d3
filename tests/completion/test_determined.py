"""Determined cells against the null space of an explicit Jacobian."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space

import rankfold as rf
from rankfold._models.cells import Cells
from rankfold._models.factor.determined import Undetermined


def jacobian_test(U, V, observed):
    m, n = observed.shape
    J = np.hstack(
        [np.kron(np.eye(m), V), np.einsum("ik,jb->ijbk", U, np.eye(n)).reshape(m * n, -1)]
    )
    free = null_space(J[observed.ravel()].T @ J[observed.ravel()], rcond=1e-12)
    return (np.linalg.norm(J @ free, axis=1) < 1e-5).reshape(m, n)


def pinned(observed, rank):
    found = Undetermined(Cells.of(np.where(observed, 1.0, np.nan)), rank)
    return found.pinned(*np.indices(observed.shape).reshape(2, -1)).reshape(observed.shape)


@pytest.mark.parametrize("seed", range(24))
def test_random_patterns_near_the_limit(seed):
    rng = np.random.default_rng(seed)
    m, n, rank = rng.integers(10, 25), rng.integers(10, 25), rng.integers(1, 4)
    observed = rng.random((m, n)) < rng.uniform(0.8, 1.5) * rank * (m + n - rank) / (m * n)
    U, V = rng.standard_normal((m, rank)), rng.standard_normal((n, rank))
    np.testing.assert_array_equal(pinned(observed, rank), jacobian_test(U, V, observed))


def test_blocks_that_are_linked_by_too_few_cells_stay_free():
    observed = np.kron(np.eye(2), np.ones((6, 6))) > 0
    observed[[0, 1, 8], [7, 9, 3]] = True
    np.testing.assert_array_equal(pinned(observed, 2), observed)
    observed[9, 4] = True
    assert pinned(observed, 2).all()


@pytest.mark.parametrize(("removed", "width"), [(0.5, 10), (0.65, 20), (0.8, 20), (0.8, 60)])
def test_a_central_hole_is_filled_exactly_where_it_is_determined(removed, width):
    rng = np.random.default_rng(1)
    U, V = rng.random((2, 100, 5))
    X, distance = U @ V.T, (np.arange(100) - 49.5) ** 2
    pull = rng.gumbel(size=X.shape) - np.add.outer(distance, distance) / (2 * width**2)
    hidden = pull > np.quantile(pull, 1 - removed)
    fit = rf.complete(np.where(hidden, np.nan, X))
    determined = fit.determined(*np.nonzero(hidden))
    assert fit.rank == 5
    assert np.mean(determined == jacobian_test(U, V, ~hidden)[hidden]) > 0.99
    assert np.mean((fit.filled - X)[hidden][determined] ** 2) < 1e-8


def test_the_summary_names_thin_rows_and_blocks_and_their_intervals_are_wide():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 2)) @ rng.standard_normal((2, 40))
    gappy = pd.DataFrame(X).add_prefix("c").add_prefix("r", axis=0)
    gappy.iloc[:30, 25:] = gappy.iloc[30:, :25] = gappy.iloc[3, 1:] = gappy.iloc[5, 5] = np.nan
    fit = rf.complete(gappy, rank=2)
    assert fit.summary()["undetermined"]["rows"] == ["r3"]
    assert "2 unconnected blocks" in " ".join(fit.describe())
    assert "rows r30, r31" in " ".join(fit.describe())
    cells = ["r5", "r3", "r0"], ["c5", "c5", "c30"]
    assert fit.determined(*cells).tolist() == [True, False, False]
    low, high = fit.interval(*cells)
    assert (high - low)[0] < 1e-3
    assert ((high - low)[1:] > 2 * X.std(axis=0)[[5, 30]]).all()


@pytest.mark.parametrize("apart", [False, True])
def test_a_tall_table_is_judged_as_its_whole_pattern_would_be(apart):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((900, 2)) @ rng.standard_normal((2, 6))
    X[rng.random(X.shape) < 0.4] = np.nan
    if apart:
        X[:450, 3:] = X[450:, :3] = np.nan
    fit, cells = rf.complete(X, 2, method="als"), np.divmod(rng.permutation(X.size), 6)
    expected = Undetermined(Cells.of(X), 2).pinned(*cells)
    assert fit._pattern._columns_are_pinned != apart
    assert 0.2 < expected.mean() < 1
    np.testing.assert_array_equal(fit.determined(*cells), expected)
