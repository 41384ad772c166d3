"""The door of robust PCA: settings, units, labels, tables and new rows."""

import numpy as np
import pandas as pd
import pytest
from pursuit.planted_noisy import NOISE, assert_found, plant
from scipy.stats import median_abs_deviation

import rankfold as rf

SMALL = plant((120, 15), 2, 0.05)


@pytest.fixture(scope="module")
def small():
    return rf.robust_pca(SMALL.X)


@pytest.fixture(scope="module")
def frame():
    return pd.DataFrame(SMALL.X, pd.date_range("2020-01-01", periods=120), list("abcdefghijklmno"))


@pytest.mark.parametrize("factor", [1e-150, 1e-6, 1e150])
def test_the_findings_scale_with_the_data(small, factor):
    result = rf.robust_pca(SMALL.X * factor)
    np.testing.assert_array_equal(result.outliers, small.outliers)
    np.testing.assert_allclose(result.cleaned / factor, small.cleaned, atol=1e-3)
    assert result.pca.error == pytest.approx(small.pca.error, rel=1e-3)


def test_the_transpose_has_the_same_findings(small):
    np.testing.assert_allclose(rf.robust_pca(SMALL.X.T).scores.T, small.scores, atol=1e-3)


def test_one_enormous_cell_hides_no_other(small):
    X = SMALL.X.copy()
    X[SMALL.bad & (np.cumsum(SMALL.bad).reshape(X.shape) == 1)] = 1e200
    assert_found(rf.robust_pca(X).outliers, SMALL.bad)


@pytest.mark.parametrize("X", [np.zeros((9, 4)), np.full((9, 4), 2.5), SMALL.X[:1], SMALL.X[:, :1]])
def test_a_trivial_matrix_is_left_as_it_is(X):
    result = rf.robust_pca(X)
    np.testing.assert_array_equal(result.cleaned, X)
    assert "no suspicious cell" in repr(result)
    assert np.isfinite(result.fold_in(X).low_rank).all()


def test_preprocessing_is_robust_recorded_and_undone():
    units, offsets = np.geomspace(1e-3, 1e3, 15), np.arange(15.0) * 100
    X = SMALL.X * units + offsets
    X[3, 4] = np.nan
    result = rf.robust_pca(X, center="median", scale="mad")
    center, scale = result.preprocessing.center, result.preprocessing.scale
    np.testing.assert_allclose(center, np.nanmedian(X, axis=0))
    np.testing.assert_allclose(scale, median_abs_deviation(X, scale="normal", nan_policy="omit"))
    np.testing.assert_allclose(result.low_rank + result.sparse + result.residual, X, atol=1e-9)
    by_hand = rf.robust_pca((X - center) / scale)
    np.testing.assert_allclose((result.low_rank - center) / scale, by_hand.low_rank, atol=1e-6)
    assert result.pca.rank == 2
    for signal in (result.pca.to_dense(), result.fold_in(X).low_rank):
        assert np.std((signal - offsets) / units - SMALL.signal) < 0.6 * NOISE


def test_given_vectors_are_matched_by_name(frame):
    scale = pd.Series(np.arange(1.0, 16), frame.columns)
    result = rf.robust_pca(frame, center=np.ones(15), scale=scale[::-1])
    np.testing.assert_array_equal(result.preprocessing.scale, scale)
    assert (result.audit.center, result.audit.scale) == ("given", "given")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"center": "mean"}, "center must be one of 'median'"),
        ({"center": True}, "one number for each of the 15"),
        ({"scale": np.ones(3)}, "one number for each of the 15"),
        ({"scale": np.arange(15)}, "not for column 0"),
        ({"center": np.full(15, np.nan)}, "finite number"),
        ({"false_discovery_rate": 5}, "false_discovery_rate"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(rf.InputError, match=message):
        rf.robust_pca(SMALL.X, **settings)


def test_a_matrix_of_gaps_is_refused():
    with pytest.raises(rf.InputError, match="Every cell"):
        rf.robust_pca(np.full((3, 3), np.nan))


@pytest.mark.parametrize(("lam", "empty"), [(1e-3, "low-rank"), (10, "sparse")])
def test_an_extreme_lam_gives_the_trivial_answer_and_says_so(lam, empty):
    with pytest.warns(rf.DataWarning, match=f"the {empty} part is zero"):
        result = rf.robust_pca(SMALL.X, noise=0, lam=lam)
    whole = result.low_rank if empty == "sparse" else result.sparse
    np.testing.assert_allclose(whole, SMALL.X, atol=1e-3)


def test_the_outlier_table_is_ranked_and_labelled(frame):
    result = rf.robust_pca(frame)
    for name in ("low_rank", "sparse", "residual", "scores", "outliers", "cleaned"):
        assert getattr(result, name).index.equals(frame.index)
    table = result.outlier_table()
    assert len(table) == result.outliers.to_numpy().sum()
    assert table.score.abs().is_monotonic_decreasing
    assert table.score.abs().min() >= result.threshold
    for row, column, value, expected, score in table.itertuples(index=False):
        assert (value, score) == (frame.loc[row, column], result.scores.loc[row, column])
        assert expected == pytest.approx(result.cleaned.loc[row, column])


@pytest.mark.parametrize("width", [20, 200])
@pytest.mark.parametrize("noise", [0, NOISE])
def test_new_rows_are_split_from_their_spikes(width, noise):
    X, signal, bad = plant((100, width), 3, 0.05, noise=noise)
    low_rank, sparse = rf.robust_pca(X[:80]).fold_in(X[80:])
    assert np.std(low_rank - signal[80:]) < 0.6 * noise + 1e-5
    assert_found(sparse != 0, bad[80:])
    np.testing.assert_allclose((low_rank + sparse)[bad[80:]], X[80:][bad[80:]])


def test_a_row_is_split_alike_in_any_batch(small):
    rows = plant((120, 15), 2, 0.2).X
    rows[::7, 3], rows[5] = np.nan, np.nan
    together = small.fold_in(np.tile(rows, (10, 1)))
    alone = [small.fold_in(row) for row in rows]
    for part in range(2):
        np.testing.assert_allclose(together[part][-120:], [row[part] for row in alone], atol=1e-12)


def test_a_new_row_that_is_an_event_has_no_outliers(small):
    assert not small.fold_in(np.random.default_rng(0).normal(size=15) * 5).sparse.any()


def test_a_labelled_row_is_matched_by_name(frame):
    result = rf.robust_pca(frame)
    row = frame.iloc[4]
    pd.testing.assert_series_equal(result.fold_in(row[::-1]).low_rank, result.fold_in(row).low_rank)
    with pytest.raises(rf.InputError, match="infinite"):
        result.fold_in(row * np.inf)
