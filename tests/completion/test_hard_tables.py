"""Spikes, thin columns, gaps in runs, and exact tables with few cells to spare."""

import re

import numpy as np
import pytest
from scipy.sparse import coo_array

import rankfold as rf
from rankfold.lab import block_mask, gaussian_mask


def planted(shape, rank, noise, missing, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))
    X += noise * rng.standard_normal(shape)
    return X, np.where(rng.random(shape) < missing, np.nan, X)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.fixture(scope="module")
def spiked():
    X, gappy = planted((200, 15), 2, 0.1, 0.2)
    rows, columns = [3, 50, 50, 120, 199], [0, 4, 9, 4, 14]
    gappy[rows, columns] = 1e3, -1e6, 500, 2e3, 1e4
    return X, gappy, (rows, columns)


@pytest.mark.parametrize("method", ["auto", "bayes"])
def test_spikes_are_kept_and_named_but_spoil_no_fill(spiked, method):
    X, gappy, places = spiked
    fit, gaps = rf.complete(gappy, method=method), np.isnan(gappy)
    np.testing.assert_array_equal(fit.spikes, places)
    assert re.search("ignored 5 values.* first is in row 3, column 0", " ".join(fit.describe()))
    assert fit.rank == 2
    for filled in fit.filled, fit.fold_in(gappy):
        np.testing.assert_array_equal(filled[~gaps], gappy[~gaps])
        assert rms((filled - X)[gaps]) < 0.14


def test_spikes_among_ratings_spoil_no_prediction(spiked):
    X, gappy, _ = spiked
    gaps = np.isnan(gappy)
    with pytest.warns(rf.DataWarning, match="5, such as 1000 for user 3 and item 0"):
        fit = rf.complete(coo_array((gappy[~gaps], np.nonzero(~gaps))))
    assert rms((fit.filled - X)[gaps]) < 0.2


@pytest.mark.parametrize("sparse", [False, True])
def test_a_row_that_is_large_throughout_is_no_spike(sparse):
    X, gappy = planted((100, 20), 2, 0, 0.2)
    X[7], gappy[7] = 200 * X[7], 200 * gappy[7]
    seen = ~np.isnan(gappy)
    fit = rf.complete(coo_array((gappy[seen], np.nonzero(seen))) if sparse else gappy)
    np.testing.assert_allclose(fit.filled[7], X[7], rtol=1e-3)


def test_columns_that_leap_together_predict_each_other():
    X = np.random.default_rng(0).standard_normal((300, 8))
    X[:8, 0] += np.arange(100, 900, 100)
    X[:, 1] += X[:, 0]
    gappy = X.copy()
    gappy[4, 1] = np.nan
    assert rf.complete(gappy).filled[4, 1] == pytest.approx(X[4, 1], rel=0.25)


@pytest.mark.parametrize("method", ["covariance", "bayes"])
def test_columns_of_a_cell_or_two_borrow_their_spread(method):
    X, gappy = planted((15, 200), 1, 1, 0.85)
    gappy[0, np.isnan(gappy).all(axis=0)] = X[0, np.isnan(gappy).all(axis=0)]
    offsets, gaps = np.linspace(1e9, 2e9, 200), np.isnan(gappy)
    fit = rf.complete(gappy + offsets, method=method)
    assert rms((fit.filled - offsets - X)[gaps]) < 1.1 * rms((np.nanmean(gappy, axis=0) - X)[gaps])
    low, high = fit.interval(*np.nonzero(gaps))
    assert 0.8 < np.mean((low <= (X + offsets)[gaps]) & ((X + offsets)[gaps] <= high)) < 0.99


def test_intervals_allow_for_drift_across_long_gaps():
    held = []
    for seed in range(4):
        X = planted((400, 10), 2, 0.5, 0, seed)[0].cumsum(axis=0)
        hidden = block_mask(X.shape, 0.2, block=(60, 1), rng=seed)
        low, high = rf.complete(np.where(hidden, np.nan, X)).interval(*np.nonzero(hidden))
        held.append(np.mean((low <= X[hidden]) & (X[hidden] <= high)))
    assert 0.8 < np.mean(held) < 0.99


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("shape", "rank", "gaps"), [((4, 4), 2, 2), ((30, 12), 5, 72)])
def test_exact_tables_with_few_cells_to_spare(shape, rank, gaps, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((shape[0], rank)) @ rng.random((rank, shape[1]))
    gappy = X.copy()
    gappy.flat[rng.choice(X.size, gaps, replace=False)] = np.nan
    fit = rf.complete(gappy)
    determined = fit.determined(*np.indices(shape).reshape(2, -1))
    assert fit.rank == rank
    np.testing.assert_allclose(fit.filled.flat[determined], X.flat[determined], atol=1e-5)


def test_an_exact_fit_keeps_no_spare_factor():
    U, V = np.random.default_rng(2).random((2, 100, 5))
    hidden = gaussian_mask((100, 100), 0.8, covariance=900 * np.eye(2), rng=2)
    fit = rf.complete(np.where(hidden, np.nan, U @ V.T))
    assert fit.rank == 5
    assert rms((fit.filled - U @ V.T)[hidden][fit.determined(*np.nonzero(hidden))]) < 1e-5


def test_a_column_of_zeros_does_not_pass_for_an_exact_fit():
    _, gappy = planted((200, 6), 2, 0.5, 0.03)
    gappy[:, 0] *= 0
    assert rf.complete(gappy).method == "covariance"


@pytest.mark.parametrize("seed", range(4))
def test_repeated_columns_do_not_pass_for_an_exact_fit_of_too_low_a_rank(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((12, 6)).repeat(2, axis=1)
    gappy = X.copy()
    gappy.flat[rng.choice(144, 46, replace=False)] = np.nan
    low, high = rf.complete(gappy).interval(*np.nonzero(np.isnan(gappy)))
    assert np.median(high - low) > 0.1


def test_constant_items_do_not_lure_the_factors_into_the_noise():
    X, gappy = planted((200, 15), 0, 1, 0.7)
    X[:, ::3] = 0
    seen = ~np.isnan(gappy)
    fit = rf.complete(coo_array((X[seen], np.nonzero(seen))))
    assert rms((fit.filled - X)[~seen]) < 1.15 * rms(X[~seen])


@pytest.mark.parametrize("method", ["auto", "bayes"])
def test_validation_allows_for_gaps_that_run_along_rows(method):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 24)).cumsum(axis=1).cumsum(axis=1)[:, ::-1]
    gaps = np.arange(24) < (rng.integers(1, 15, 600) * (rng.random(600) < 0.3))[:, np.newaxis]
    fit = rf.complete(np.where(gaps, np.nan, X), method=method)
    low, high = fit.interval(*np.nonzero(gaps))
    assert 0.84 < np.mean((low <= X[gaps]) & (X[gaps] <= high)) < 0.97
    assert fit.validation.rmse == pytest.approx(rms(((fit.filled - X) / X.std(0))[gaps]), rel=0.4)


def test_a_table_too_small_to_validate_can_be_stopped_short():
    with pytest.warns(rf.ConvergenceWarning, match="max_iter"):
        fit = rf.complete(planted((5, 3), 1, 0.5, 0.2)[1], method="covariance", max_iter=1)
    assert np.isfinite(fit.filled).all()
