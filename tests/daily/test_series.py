"""Series that go on: one call is a backtest, and equals the job that runs each day."""

import warnings

import numpy as np
import pandas as pd
import pytest

import rankfold as rf
from rankfold._cli import main

pytestmark = pytest.mark.filterwarnings("ignore:The model does not know:rankfold.DataWarning")


def returns(days=500, stocks=8, seed=0):
    rng = np.random.default_rng(seed)
    moves = rng.normal(size=(days, 1)) * rng.uniform(0.6, 1.4, stocks) + rng.normal(
        size=(days, stocks)
    )
    return pd.DataFrame(moves / 100, pd.bdate_range("2020", periods=days)).add_prefix("S")


def prices(days=500):
    return 100 * (1 + returns(days)).cumprod()


def rmse(a, b):
    return np.sqrt(np.nanmean((np.asarray(a, float) - np.asarray(b, float)) ** 2))


def eventful(make):
    """A listing, gaps, a bad tick, a lasting shift and a frozen quote, all after day 300."""
    X = make(345)
    X.iloc[:310, -1] = X.iloc[303::9, 0] = np.nan
    X.iloc[305, 1] += 20 * X.S1.diff().std()
    X.iloc[315:, 2] += 20 * X.S2.diff().std()
    X.iloc[325:335, 3] = X.iloc[325, 3]
    return X.iloc[:300, :-1], X[300:]


@pytest.mark.parametrize("make", [returns, prices])
def test_screening_in_one_call_equals_a_loop_through_files(make, tmp_path):
    old, new = eventful(make)
    model, days = rf.robust_pca(old), []
    whole = model.screen(new.sample(frac=1, random_state=0))
    for at in range(len(new)):
        days.append(model.screen(day := new.iloc[[at]]))
        model = model.update(day)
        if at % 10 == 5:
            model.save(tmp_path / "state.npz")
            model = rf.load(tmp_path / "state.npz")
    for name in "scores", "cleaned":
        found = pd.concat([getattr(day, name) for day in days])
        assert np.allclose(found, getattr(whole, name).sort_index(), atol=1e-6, equal_nan=True)
    assert whole.outliers.sort_index().iloc[5, 1]
    assert whole.shift_table()[["column", "first"]].to_numpy().tolist()[0] == ["S2", new.index[15]]
    assert whole.cleaned.S7.isna().sum() == 10
    assert (whole.scores.S7 != 0).sum() >= 20


@pytest.mark.parametrize("make", [returns, prices])
def test_filling_in_one_call_equals_a_loop(make):
    old, new = eventful(make)
    model, days = rf.complete(old), []
    whole = model.fold_in(new[::-1])[::-1]
    for at in range(len(new)):
        days.append(model.fold_in(day := new.iloc[[at]]))
        model = model.update(day)
    assert np.allclose(pd.concat(days), whole, equal_nan=True)


def test_new_prices_are_filled_from_the_past_with_honest_intervals():
    truth = prices(700)
    X = truth.mask(np.random.default_rng(1).random(truth.shape) < 0.1)
    model, new = rf.complete(X[:300]), X[300:]
    assert rmse(model.fold_in(new), truth[300:]) < 0.85 * rmse(X.ffill()[300:], truth[300:])
    gaps = model.gap_table(rows=new)
    actual = truth.stack()[list(zip(gaps.row, gaps.column, strict=True))].to_numpy()
    assert 0.83 < ((gaps.low <= actual) & (actual <= gaps.high)).mean() < 0.97


def test_a_bad_tick_is_mended_and_a_split_stays():
    truth = prices()
    truth.iloc[400:, 5] /= 2
    X = truth.copy()
    X.iloc[200, 3] *= 1.1
    found = rf.robust_pca(X)
    assert np.argwhere(found.outliers.to_numpy()).tolist() == [[200, 3]]
    assert np.allclose(found.cleaned, truth, rtol=0.03)
    [shift] = found.shift_table().itertuples()
    assert (shift.column, shift.first, shift.rows) == ("S5", X.index[400], 100)
    assert shift.size == pytest.approx(-truth.iloc[400, 5], rel=0.1)


def test_a_step_in_a_column_of_noise_is_one_finding():
    X = returns(200) + returns(200, 1, 1).to_numpy() * 5
    X.iloc[150:, 2] += 0.4
    found = rf.robust_pca(X)
    assert found.shift_table()[["column", "first"]].to_numpy().tolist() == [["S2", X.index[150]]]
    assert not found.outliers.to_numpy().any()


def test_a_wild_spell_is_learnt_and_a_bad_cell_is_not():
    X = returns(600)
    X.iloc[400:] *= 4
    model, new = rf.robust_pca(X[:300]), X[300:]
    assert model.screen(new).outliers.iloc[130:].to_numpy().sum() <= 1
    spoilt = new[:50].copy()
    spoilt.iloc[-1, 0] = 0.9
    after = (
        model.update(each).screen(new[50:60]).scores for each in (spoilt, spoilt.mask(spoilt > 0.5))
    )
    assert np.allclose(*after, atol=0.02)


@pytest.mark.parametrize("solve", [rf.robust_pca, rf.complete, rf.robust_covariance])
def test_a_date_is_learnt_once_and_the_state_does_not_grow(solve, tmp_path):
    X, sizes = returns(900), []
    first = model = solve(X[:300])
    for start in 300, 600:
        model = model.update(X[start : start + 300])
        model.save(tmp_path / "m.npz")
        sizes.append((tmp_path / "m.npz").stat().st_size)
    assert abs(sizes[1] - sizes[0]) < 500
    assert "600 more rows" in str(model)
    with pytest.raises(rf.InputError, match="already learnt from the date of row 2023"):
        model.update(X[-1:])
    assert "1 more row" in str(first.update(X[300:301]))


def test_columns_that_come_and_go_are_retired():
    X = returns(700)
    X.iloc[:320, -1] = X.iloc[400:, -2:] = np.nan
    model = rf.robust_pca(X.iloc[:300, :-1]).update(X[300:400])
    with pytest.warns(rf.DataWarning, match="lack 2 columns"):
        model.screen(X.iloc[400:401, :-2])
    with warnings.catch_warnings(action="error"):
        model.update(X[400:600]).screen(X.iloc[600:, :-2])
    risk = rf.robust_covariance(X.iloc[:300, :-1]).update(X[300:400])
    assert risk.forecast().columns.equals(X.columns)
    assert risk.update(X[400:600]).forecast().columns.equals(X.columns[:-2])


def test_a_forecast_follows_volatility_through_gaps_and_bad_cells():
    rng, X = np.random.default_rng(1), returns(1000)
    usual = X.cov().to_numpy()
    X.iloc[-100:] *= 3
    dirty = (X + (rng.random(X.shape) < 0.005)).mask(rng.random(X.shape) < 0.05)
    dirty.iloc[:800, 0] = np.nan
    found = rf.robust_covariance(dirty)
    near, far = (np.diag(found.forecast(days)) / usual.diagonal() for days in (1, 2000))
    assert 5 < np.median(near) < 11
    assert near.max() < 16
    assert np.median(far) < 0.6 * np.median(near)
    for S in found.forecast(1).to_numpy(), found.forecast(60).to_numpy():
        assert np.linalg.eigvalsh(S)[0] > 0
        assert np.abs(S / np.sqrt(np.outer(*[S.diagonal()] * 2)) - X.corr()).max(axis=None) < 0.25
    with pytest.raises(rf.InputError, match="horizon"):
        found.forecast(0)


def test_the_estimator_serves_skfolio_online_with_a_late_listing():
    X = returns(400)
    X.iloc[:250, 0] = np.nan
    for rows in X, X.to_numpy():
        model = rf.RobustCovarianceEstimator().partial_fit(rows[:200])
        assert np.isnan(model.covariance_[0]).all()
        assert np.isfinite(model.covariance_[1:, 1:]).all()
        assert len(model.partial_fit(rows[200:]).mahalanobis(rows[-5:])) == 5
        assert np.allclose(np.sqrt(np.diag(model.covariance_)), X.std(), rtol=0.3)
        assert np.allclose(model.precision_ @ model.covariance_, np.eye(8))


@pytest.mark.parametrize("verb", ["rpca", "complete", "covariance", "svd"])
def test_the_command_updates_a_model_once(verb, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X = returns(400).rename_axis("date")
    for name, rows in {
        "old": X[:300],
        "new": X[300:301],
        "next": X[301:310],
        "far": X[390:],
    }.items():
        rows.to_csv(f"{name}.csv")
    assert main([verb, "old.csv", "--out", "o"]) == 0
    model = tmp_path / "o" / "model.npz"
    for name in "new", "next":
        assert main(["apply", "o/model.npz", f"{name}.csv", "--update", "--out", "n"]) == 0
    saved, learnt = model.read_bytes(), rf.load(model)
    assert learnt.shape[0] + getattr(learnt, "later_rows", 0) == 310
    assert main(["apply", "o/model.npz", "new.csv", "--update", "--out", "n"]) == 2
    assert main(["apply", "o/model.npz", "far.csv", "--out", "n"]) == 0
    assert ("last learnt 81 steps" in capsys.readouterr().err) == (verb != "svd")

    def fail(_):
        raise OSError("No space left")

    monkeypatch.setattr("rankfold._cli.folder.Folder.publish", fail)
    assert main(["apply", "o/model.npz", "far.csv", "--update", "--out", "n"]) == 2
    assert model.read_bytes() == saved


def test_a_row_keeps_its_date_and_a_mistyped_one_is_refused():
    X = returns(320)
    model = rf.robust_pca(X[:300]).update(X.iloc[300])
    for rows, cause in (
        (X.iloc[300], "already learnt"),
        (X[301:303].set_axis([X.index[301], pd.Timestamp("2200")]), "longer than all"),
        (X[301:303].set_axis(pd.DatetimeIndex([X.index[301], None])), "no date"),
    ):
        with pytest.raises(rf.InputError, match=cause):
            model.update(rows)


def test_dates_may_be_whole_numbers():
    X = returns(320)
    X.index = X.index.strftime("%Y%m%d").astype(int)
    with pytest.raises(rf.InputError, match="already learnt"):
        rf.robust_covariance(X[:300]).update(X[300:]).update(X[-1:])


def test_a_first_batch_of_one_row_does_no_lasting_harm():
    X, model = returns(400), rf.RobustCovarianceEstimator()
    with warnings.catch_warnings(action="ignore", category=rf.DataWarning):
        for rows in X[:1], X[1:5], X[5:100], X[100:]:
            model.partial_fit(rows)
    assert np.allclose(np.sqrt(np.diag(model.covariance_)), X.std(), rtol=0.2)
