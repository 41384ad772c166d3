"""What a fit does with new rows, labels and gaps."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rankfold as rf
from rankfold._svd import streamed_svd


def table(rows=300, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal((rows, 3)) @ np.random.default_rng(9).standard_normal((3, 20))
    return 4 + signal + noise * rng.standard_normal(signal.shape)


def hide(X, share):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def test_the_textbook_fold_in():
    fit = rf.svd([[1, 3, 5], [2, 4, 4], [2, 3, 5], [1, 3, 4]], 2)
    assert_allclose(fit.fold_in([2, 4, np.nan], shrink=False), [2, 4, 4.641329], atol=5e-7)


def test_unshrunk_fold_in_is_the_shortest_least_squares_fit():
    fit, rows = rf.svd(table(), 3, center=True), hide(table(40, seed=2), 0.8)
    for row, filled in zip(rows, fit.fold_in(rows, shrink=False), strict=True):
        known = ~np.isnan(row)
        scores = np.linalg.lstsq(fit.Vt.T[known], (row - fit.center)[known])[0]
        assert_allclose(filled, np.where(known, row, fit.center + scores @ fit.Vt), atol=1e-6)


@pytest.mark.parametrize(("rank", "center"), [(3, True), (4, False)])
def test_shrinking_beats_least_squares_and_the_means_on_thin_rows(rank, center):
    train, truth = table(), table(500, seed=2)
    fit, rows = rf.svd(train, rank, center=center), hide(truth, 0.85)
    means = np.where(np.isnan(rows), train.mean(axis=0), rows)
    shrunk, exact = fit.fold_in(rows), fit.fold_in(rows, shrink=False)
    misses = [np.linalg.norm(guess - truth) for guess in (shrunk, exact, means)]
    assert misses[0] < 0.8 * min(misses[1:])
    assert_array_equal(shrunk[~np.isnan(rows)], truth[~np.isnan(rows)])
    assert_allclose(fit.fold_in(rows[7]), shrunk[7])
    assert_allclose(fit.fold_in(np.full(20, np.nan)), train.mean(axis=0), atol=0.01)


@pytest.mark.parametrize("rank", [4, 6])
@pytest.mark.parametrize("shrink", [True, False])
def test_noiseless_rows_are_recovered_even_with_surplus_components(rank, shrink):
    fit, truth = rf.svd(table(noise=0), rank), table(30, noise=0, seed=2)
    assert_allclose(fit.fold_in(hide(truth, 0.3), shrink), truth, atol=1e-7)
    assert_allclose(fit.project(hide(truth, 0.3)), truth @ fit.Vt.T, atol=1e-7)


def test_labels_come_back():
    frame = pd.DataFrame(table(), pd.date_range("2020", periods=300)).add_prefix("c")
    fit = rf.svd(frame, 3, center=True)
    assert fit.to_dense().index.equals(frame.index)
    assert fit.components.columns.equals(frame.columns)
    pd.testing.assert_frame_equal(fit.project(frame.iloc[:, ::-1]), fit.scores)
    assert fit.fold_in(frame.iloc[0].mask(lambda row: row > 4)).index.equals(frame.columns)
    assert rf.svd(pl.DataFrame(frame.to_dict("list")), 3).to_dense().columns == list(frame)
    with pytest.raises(rf.InputError, match="'note'"):
        rf.svd(frame.assign(note="text"), 3)


@pytest.mark.parametrize("rows", [300, 12000])
def test_a_table_with_gaps_gets_its_components(rows):
    X = table(rows)
    whole, fit = rf.svd(X, center=True), rf.svd(pd.DataFrame(hide(X, 0.25)), center=True)
    assert fit.rank == whole.rank == 3
    assert np.linalg.svd(fit.Vt @ whole.Vt.T, compute_uv=False).min() > 0.999
    assert_allclose(fit.s, whole.s, rtol=0.03)
    assert "filled first" in repr(fit)
    assert isinstance(fit.to_dense(), pd.DataFrame)


def test_a_column_with_no_value_is_named():
    with pytest.raises(rf.InputError, match="'b' has no value"):
        rf.svd(pd.DataFrame({"a": [1.0, 2, 3], "b": np.nan}), 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"rank": 0},
        {"rank": 1.5},
        {"error": 1},
        {"rank": 1, "error": 0.1},
        {"tol": 0},
        {"center": "median"},
        {"max_iter": 0},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(rf.InputError, match=next(iter(settings))):
        rf.svd(np.eye(3), **settings)


def test_from_factors_matches_the_svd_of_their_product():
    rng = np.random.default_rng(0)
    A, B = rng.random((50, 6)), rng.random((6, 30))
    fit, direct = (
        rf.LowRank.from_factors(A, B, rank=4, recenter=True),
        rf.svd(A @ B, 4, center=True),
    )
    for name in ("U", "s", "Vt", "center", "error"):
        assert_allclose(getattr(fit, name), getattr(direct, name), atol=1e-10)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("settings", [{"rank": 5}, {"error": 0.3}, {}])
def test_streaming_is_nearly_optimal_and_reports_its_true_error(center, settings):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((50, 8)) * 0.7 ** np.arange(8)) @ rng.standard_normal((8, 4000))
    X += 0.5 + 0.02 * rng.standard_normal(X.shape)
    fit = streamed_svd(lambda: X, X.shape, np.arange(0, 4000, 8), 20, center=center, **settings)
    best = rf.svd(X, center=center, **settings)
    actual = np.linalg.norm(X - fit.to_dense()) / np.linalg.norm(X - best.center)
    assert fit.rank == best.rank
    assert fit.error == pytest.approx(actual, rel=1e-3)
    assert actual < 1.02 * best.error


@pytest.mark.parametrize("settings", [{"error": 1e-3}, {}])
def test_streaming_says_when_memory_cuts_the_rank(settings):
    X = table(noise=0).T
    with pytest.warns(rf.DataWarning, match="holds the rank to 2"):
        fit = streamed_svd(lambda: X, X.shape, np.arange(100), 2, **settings)
    assert fit.rank == 2
    assert fit.error == pytest.approx(np.linalg.norm(X - fit.to_dense()) / np.linalg.norm(X), 1e-4)
