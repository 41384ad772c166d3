"""Rows in order, wild days, and the verdict on new rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pursuit.planted_noisy import plant

import rankfold as rf
from rankfold._engine import blocks
from rankfold._screening.series import Runs, find_runs

DAYS = pd.bdate_range("2020-01-01", periods=700)


def returns():
    X = 0.01 * plant((700, 12), 1, 0, noise=1).X
    return pd.DataFrame(X, DAYS, [*"abcdefghijkl"])


@pytest.fixture(scope="module")
def past():
    return rf.robust_pca(returns()[:600], tol=1e-2)


@pytest.mark.parametrize("dated", [True, False])
def test_noise_follows_its_recent_level(dated):
    X = returns()
    X.iloc[400:, 3] *= 5
    X.iloc[100, 3] = 0.09
    result = rf.robust_pca(X if dated else X.to_numpy(), tol=1e-2)
    assert result.ordered
    assert np.argwhere(result.outliers).tolist() == [[100, 3]]


def test_rows_that_show_no_order_are_not_given_one():
    assert not rf.robust_pca(returns().to_numpy(), tol=1e-2).ordered
    assert not rf.robust_pca(returns(), ordered=False, tol=1e-2).ordered


def test_rows_in_groups_are_no_series():
    rng = np.random.default_rng(0)
    X = plant((700, 8), 1, 0, noise=0.3).X + np.repeat(rng.normal(size=(35, 8)), 20, axis=0)
    assert not rf.robust_pca(X, tol=1e-2).ordered


def test_a_value_that_a_group_of_undated_rows_shares_is_not_stale():
    X = plant((700, 8), 1, 0, noise=1).X + 100
    X[300:350, 2] = 100
    assert not rf.robust_pca(X, tol=1e-2).outliers.any()
    assert len(rf.robust_pca(X, ordered=True, tol=1e-2).stale_table()) == 1


def test_a_long_run_of_errors_does_not_become_the_level():
    X = returns()
    X.iloc[300:340, 2] += 0.2
    X.iloc[342, 2] = -0.2
    fit = rf.robust_pca(X, tol=1e-2)
    [shift] = fit.shift_table().itertuples(index=False)
    assert shift == ("c", X.index[300], X.index[339], 40, pytest.approx(0.2, abs=0.01))
    assert fit.outliers.c[300:343].tolist() == [False] * 42 + [True]


@pytest.mark.parametrize("dated", [True, False])
def test_a_frozen_reading_is_stale_and_a_column_of_steps_is_not(dated):
    X = returns().assign(rate=np.repeat([0.01, 0.02, 0.0, 0.015], 175))
    X.iloc[50:56, 1] = X.iloc[50, 1]
    X.iloc[[200, 201, 202]] = X.iloc[200]
    result = rf.robust_pca(X if dated else X.reset_index(drop=True), tol=1e-2)
    ends = DAYS[[50, 55]] if dated else [50, 55]
    assert result.stale_table().to_numpy().tolist() == [["b", *ends, 6, X.iloc[50, 1]]]
    assert np.argwhere(result.outliers).tolist() == [[row, 1] for row in range(51, 56)]
    assert "stale" in repr(result)


def test_a_thinly_traded_stock_is_held_to_its_own_habit():
    X = returns()
    X.a *= np.random.default_rng(1).random(700) < 0.3
    X.iloc[650:655, :2] = 0
    verdict = rf.robust_pca(X[:600], tol=1e-2).screen(X[600:])
    assert verdict.stale_table().column.tolist() == ["b"]
    # A new value is stale only once its run is too long.
    assert np.argwhere(verdict.outliers).tolist() == [[53, 1], [54, 1]]


def test_a_freeze_that_began_before_the_new_rows_is_counted_whole(tmp_path):
    X = returns()
    X.iloc[598:603, 4] = 0
    rf.robust_pca(X[:600], tol=1e-2).save(tmp_path / "model.npz", data=False)
    runs = rf.load(tmp_path / "model.npz").screen(X[600:]).stale_table()
    assert runs.to_numpy().tolist() == [["e", DAYS[600], DAYS[602], 5, 0]]


def test_runs_are_joined_across_blocks(monkeypatch):
    X = np.random.default_rng(0).integers(0, 2, (1000, 2)).astype(float)
    X[100:700, 0] = 5
    ends = [np.flatnonzero(np.diff(cells, prepend=-1, append=-1)) for cells in X.T]
    expected = [
        (j, at, n)
        for j in (0, 1)
        for at, n in zip(ends[j], np.diff(ends[j]), strict=False)
        if n >= 6
    ]
    monkeypatch.setattr(blocks, "_BLOCK_CELLS", 1)
    assert list(zip(*find_runs(X, np.full(2, 6), Runs.none())[0][:3], strict=True)) == expected


@pytest.mark.parametrize("wrong", [99, -0.6])
def test_a_bad_quote_on_a_wild_day_is_flagged_and_no_other(past, wrong):
    X = returns()
    X.iloc[650] *= 6
    X.iloc[650, 4] = wrong
    for verdict in past.screen(X[600:]), rf.robust_pca(X, tol=1e-2):
        assert verdict.outlier_table()[["row", "column"]].to_numpy().tolist() == [[DAYS[650], "e"]]
        (event,) = verdict.event_table().itertuples()
        assert (event.label, event.cells) == (DAYS[650], ["e"])
    assert np.flatnonzero(past.fold_in(X.iloc[650]).sparse).tolist() == [4]


def test_a_split_is_flagged_however_wild_its_stock_has_been(past):
    X = returns()[600:]
    X["a"] = np.random.default_rng(0).normal(0, np.linspace(0.01, 0.15, 100))
    X.iloc[-1, 0] = -0.5
    assert past.screen(X).outliers.a.iloc[-1]


def test_a_new_row_is_judged_by_the_rows_before_it_alone(past):
    X = returns()[600:]
    assert_allclose(past.screen(X).scores[:40], past.screen(X[:40]).scores, atol=1e-12)


def test_rows_of_garbage_are_events_and_are_counted(past):
    X = returns()[600:604]
    X.iloc[2], X.iloc[3] = np.random.default_rng(0).normal(size=12), 1000 * X.iloc[3]
    verdict = past.screen(X)
    assert sorted(verdict.event_table().label) == list(DAYS[602:604])
    assert "found 2 events in 4 new rows" in repr(verdict)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_columns_may_come_and_go(past, library):
    X = returns()[600:]
    X.iloc[5, 2], X.iloc[6, 3] = 1, np.nan
    given = X.drop(columns="a").iloc[:, ::-1].assign(listed=np.nan, name="x")
    rows = given if library == "pandas" else pytest.importorskip("polars").from_pandas(given)
    with pytest.warns(rf.DataWarning) as caught:
        verdict = past.screen(rows)
    assert ["listed, name" in str(each.message) for each in caught] == [True, False]
    assert (verdict.new_columns, verdict.missing_columns) == (["listed", "name"], ["a"])
    expected = past.screen(X.assign(a=np.nan))
    for name in "scores", "outliers", "cleaned":
        ours = getattr(verdict, name)
        assert list(ours.columns) == list(given)
        for column in "cd":
            assert_array_equal(ours[column], getattr(expected, name)[column])
    assert verdict.outlier_table().column.tolist() == ["c"]
    assert np.isnan(verdict.cleaned["listed"].to_numpy()).all()
    with pytest.raises(rf.InputError, match="none of the model's columns"):
        past.screen(given[["listed"]])


def test_one_flat_row_gives_flat_answers(past):
    row = returns().iloc[600].copy()
    row["c"] = 1
    for given in row, row[::-1], row.to_numpy():
        verdict = past.screen(given)
        assert verdict.scores.shape == verdict.cleaned.shape == (12,)
        assert verdict.outlier_table().column.tolist() == ["c"]
