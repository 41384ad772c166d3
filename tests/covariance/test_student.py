"""Gaps, bad cells and heavy tails, against planted truth and real returns."""

from importlib.metadata import distribution

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import rankfold as rf
from rankfold._covariance.tails import Tails, fit_bulk
from rankfold._models.student.gaps import fill_gaps
from rankfold._stats.shrinkage import shrink_spectrum


def cloud(n, p, freedom=None, gaps=0.0, seed=0):
    """Rows with two factors, and their true covariance."""
    rng = np.random.default_rng(seed)
    B = rng.normal(size=(2, p))
    X, S = rng.normal(size=(n, 2)) @ B + rng.normal(size=(n, p)), B.T @ B + np.eye(p)
    if freedom:
        X /= np.sqrt(rng.chisquare(freedom, (n, 1)) / (freedom - 2))
    return np.where(rng.random(X.shape) < gaps, np.nan, X), S


def ratios(truth, estimate):
    """The least and the greatest ratio of true to estimated variance, over all portfolios."""
    return np.sort(np.linalg.eigvals(np.linalg.solve(estimate, truth)).real)[[0, -1]]


@pytest.mark.parametrize("gaps", [0.0, 0.1, 0.7])
def test_shared_factors_condition_as_each_row_alone_would(gaps):
    X, S = cloud(70, 40, gaps=gaps)
    X[np.arange(70)[:, np.newaxis] < 3 * np.arange(40) - 50] = np.nan
    X[5] = np.nan
    mean, doubt = np.linspace(-1, 1, 40), np.zeros((40, 40))
    found = fill_gaps(X, mean, np.linalg.inv(S), True)
    for x, filled, square in zip(X - mean, found.filled, found.squares, strict=True):
        o, m = ~np.isnan(x), np.isnan(x)
        slopes = np.linalg.solve(S[o][:, o], S[o])
        assert_allclose(filled, x[o] @ slopes, atol=1e-10)
        assert square == pytest.approx(x[o] @ np.linalg.solve(S[o][:, o], x[o]), abs=1e-9)
        doubt += (S - S[:, o] @ slopes) * np.outer(m, m) * o.any()
    assert_allclose(found.covariances, doubt, atol=1e-9)
    assert_allclose(fill_gaps(X, mean, np.linalg.inv(S), False).filled, found.filled)


def test_the_tails_are_scipys_and_a_far_group_does_not_bend_them():
    law = stats.f(10, 4, scale=30)
    squares = np.append(law.ppf(np.arange(0.5, 4000) / 4000), np.full(1000, 1e4))
    tails, limit = fit_bulk(squares, 10)
    assert 0.025 < law.sf(tails.limit()) < 0.04
    assert fit_bulk(squares[:4000], 10)[0].limit() == pytest.approx(law.isf(0.025), rel=0.01)
    assert tails.limit() < limit < 1e4
    whole = Tails(10, 4, 3).as_whole(np.array([50.0, 50, 1e200]), np.array([10, 3, 3]))
    assert_allclose(whole[:2], [50, law.isf(stats.f(3, 4, scale=9).sf(50))])
    assert 1e200 < whole[2] < np.inf


@pytest.mark.parametrize(("freedom", "gaps"), [(None, 0.2), (5, 0.0), (5, 0.2), (10, 0.0)])
def test_the_covariance_is_that_of_the_data_and_flags_are_nominal(freedom, gaps):
    X, S = cloud(8000, 8, freedom, gaps)
    fit = rf.robust_covariance(X[:4000])
    assert fit.method == "student"
    assert ("gaps" if gaps else "heavy tails") in repr(fit)
    assert 1 / fit.degrees_of_freedom == pytest.approx(1 / (freedom or np.inf), abs=0.04)
    assert_allclose(ratios(S, fit.covariance), 1, atol=0.17)
    assert_allclose(fit.location, 0, atol=0.12)
    assert 0.015 < fit.outliers.mean() < 0.035
    assert 0.015 < np.mean(fit.distances_to(X[4000:]) > fit.cutoff) < 0.035
    assert fit.bad_cells.mean() < 1e-4


@pytest.mark.parametrize(("n", "p"), [(100, 100), (40, 200), (150, 50)])
@pytest.mark.parametrize("gaps", [0.0, 0.1])
def test_any_shape_is_well_conditioned_and_judges_new_rows_fairly(n, p, gaps):
    X, S = cloud(n + 300, p, 5, gaps)
    fit = rf.robust_covariance(X[:n])
    assert fit.method == "student"
    assert 0 < fit.shrinkage < 1
    assert np.linalg.cond(fit.covariance) < 4 * np.linalg.cond(S)
    assert np.trace(np.linalg.solve(fit.covariance, S)) / p == pytest.approx(1, abs=0.3)
    assert np.mean(fit.distances_to(X[n:]) > fit.cutoff) < 0.08


def test_gaps_that_depend_on_another_column_leave_no_bias():
    S = np.array([[1, 0.9], [0.9, 1]])
    X = np.random.default_rng(0).multivariate_normal([0, 0], S, 5000)
    seen = X[:, 0] < 0
    # With one column complete, the likeliest estimate comes from a regression.
    slope, level = np.polyfit(*X[seen].T, 1)
    X[:, 1] -= level + slope * X[:, 0]
    expected = np.outer([1, slope], [1, slope]) * X[:, 0].var() + np.diag([0, X[seen, 1].var()])
    X[:, 1] = np.where(seen, X[:, 1] + level + slope * X[:, 0], np.nan)
    fit = rf.robust_covariance(X)
    assert_allclose(fit.location, np.array([1, slope]) * X[:, 0].mean() + [0, level], atol=0.02)
    assert_allclose(fit.covariance, expected, atol=0.02)


@pytest.mark.parametrize(("n", "shown"), [(250, 60), (250, 10), (2000, 30)])
def test_a_late_start_is_no_perfect_hedge(n, shown):
    X, S = cloud(n, 40)
    X[:-shown, :3] = np.nan
    assert ratios(S, rf.robust_covariance(X).covariance)[1] < 3


@pytest.mark.parametrize(("share", "freedom"), [(0.02, None), (0.1, None), (0.02, 5)])
def test_bad_cells_are_set_aside_instead_of_their_rows(share, freedom):
    X, _ = cloud(500, 30, freedom)
    rng = np.random.default_rng(1)
    bad = rng.random(X.shape) < share
    spoilt = X + bad * rng.choice([-25, 30], X.shape)
    fit, clean = rf.robust_covariance(spoilt), rf.robust_covariance(X, method="student")
    assert np.count_nonzero(fit.bad_cells != bad) <= 0.02 * bad.sum()
    assert fit.outliers.mean() < 0.05
    assert_allclose(ratios(clean.covariance, fit.covariance), 1, atol=0.3)
    assert_array_equal(fit.bad_cells_in(spoilt), fit.bad_cells)
    assert_allclose(fit.distances_to(spoilt), fit.distances)
    table = fit.bad_cell_table()
    assert_allclose(table["value"], spoilt[table["row"], table["column"]])
    assert np.std(table["expected"] - X[table["row"], table["column"]]) < 1.3


@pytest.mark.parametrize("share", [0.03, 0.1, 0.3])
@pytest.mark.parametrize(("n", "p", "gaps"), [(500, 5, 0.0), (1000, 12, 0.1), (250, 80, 0.0)])
@pytest.mark.parametrize("tightness", [1, 10])
def test_a_cluster_of_bad_rows_is_found_among_heavy_tails(n, p, gaps, share, tightness):
    X, S = cloud(n, p, 5, gaps)
    bad = np.arange(n) < share * n
    X[bad] = X[bad] / tightness + 8
    fit = rf.robust_covariance(X, method="student")
    assert fit.outliers[bad].mean() > 0.97
    assert fit.outliers[~bad].mean() < 0.05
    assert np.trace(fit.covariance) / np.trace(S) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("share", [0, 0.15])
def test_a_long_table_gets_from_its_pilot_what_all_rows_would_give(monkeypatch, share):
    X, S = cloud(20_000, 6, 5, 0.05)
    bad, spoilt = (
        np.arange(len(X)) < share * len(X),
        np.random.default_rng(1).random(X.shape) < 0.01,
    )
    X += 9 * bad[:, np.newaxis] + 40 * spoilt
    fit = rf.robust_covariance(X)
    monkeypatch.setattr("rankfold._covariance.student._PILOT", len(X))
    whole = rf.robust_covariance(X)
    assert_allclose(ratios(whole.covariance, fit.covariance), 1, atol=0.03)
    assert_allclose(ratios(S, fit.covariance), 1, atol=0.15)
    assert np.mean(fit.outliers != whole.outliers) < 0.005
    assert np.mean(fit.bad_cells != whole.bad_cells) < 0.002


def test_every_attribute_has_its_meaning():
    X, _ = cloud(400, 5, 4)
    X[3, 1], X[7], X[8, :2] = 1e300, 1e9, np.nan
    frame = pd.DataFrame(X * [1, 10, 1e3, 1e-3, 1], pd.date_range("2024", periods=400), [*"abcde"])
    fit = rf.robust_covariance(frame)
    whole = frame.iloc[9:] - fit.location
    expected = np.sqrt((whole.to_numpy() @ np.linalg.inv(fit.covariance) * whole).sum(axis=1))
    pd.testing.assert_series_equal(fit.distances.iloc[9:], expected)
    assert fit.log_det == pytest.approx(np.linalg.slogdet(fit.covariance)[1])
    assert fit.bad_cells.loc["2024-01-04", "b"]
    assert list(fit.outliers.iloc[[3, 7]]) == [False, True]
    assert list(fit.support.iloc[[3, 7]]) == [True, False]
    assert list(fit.pca.scores.index) == list(frame.index[~fit.outliers])
    assert fit.pca.s[0] < 1e5
    assert fit.outlier_map().kinds[7] == "bad leverage"
    assert (fit.exact_fit, fit.plane.shape, fit.support_is_masked) == (False, (0, 5), False)


def test_units_and_order_do_not_matter():
    X, _ = cloud(300, 6, 5, 0.1)
    scales, order = 10.0 ** np.arange(-150, 150, 50), np.random.default_rng(0).permutation(300)
    fit, other = rf.robust_covariance(X), rf.robust_covariance((X[order] + 1e4) * scales)
    assert_allclose(other.covariance / np.outer(scales, scales), fit.covariance, atol=1e-6)
    assert_allclose(other.distances, fit.distances[order], rtol=1e-6)
    assert rf.robust_covariance(X.astype(np.float32)).covariance.dtype == np.float32


def test_a_total_stays_exact_and_a_close_pair_stays_close():
    X, _ = cloud(500, 6, 6)
    with pytest.warns(rf.DataWarning, match="6 dimensions in 7"):
        fit = rf.robust_covariance(np.column_stack([X, X.sum(axis=1)]))
    assert_allclose(abs(fit.plane), 7**-0.5, rtol=1e-4)
    twin = X[:, 0] + 1e-4 * X[:, 1]
    fit = rf.robust_covariance(np.column_stack([X[:, [0, 2, 3]], twin]))
    hedge = np.array([1, 0, 0, -1])
    assert hedge @ fit.covariance @ hedge == pytest.approx(np.var(twin - X[:, 0]), rel=0.3)


@pytest.mark.parametrize("shape", [(600, 1), (600, 10)], ids=["whole days", "cells"])
@pytest.mark.parametrize("still", [0.3, 0.65, 0.9])
def test_returns_that_are_mostly_zero(shape, still):
    X = cloud(600, 10, 8)[0] * (np.random.default_rng(1).random(shape) > still)
    fit = rf.robust_covariance(X)
    assert fit.outliers.mean() < 0.05
    assert fit.bad_cells.mean() < 1e-3
    assert np.trace(fit.covariance) / X.var(axis=0).sum() == pytest.approx(1, abs=0.3)


def test_empty_rows_change_nothing():
    X, _ = cloud(300, 4, 5, 0.05)
    padded = rf.robust_covariance(np.vstack([X, np.full((200, 4), np.nan)]))
    assert_allclose(padded.covariance, rf.robust_covariance(X).covariance, rtol=0.02, atol=0.02)
    assert not padded.distances[300:].any()


@pytest.mark.parametrize("p", [1, 2, 4])
def test_small_counts_with_gaps_keep_their_cells_and_their_variance(p):
    rng = np.random.default_rng(p)
    X = np.where(rng.random((300, p)) < 0.15, np.nan, rng.poisson(0.4, (300, p)))
    fit = rf.robust_covariance(X)
    assert not fit.bad_cells.any()
    assert_allclose(fit.location, np.nanmean(X, axis=0), atol=0.03)
    assert_allclose(fit.covariance.diagonal(), np.nanvar(X, axis=0), rtol=0.15)


def test_real_returns_give_a_safer_portfolio_than_shrinkage_even_when_dirty():
    path = distribution("skfolio").locate_file("skfolio/datasets/data/sp500_dataset.csv.gz")
    returns = pd.read_csv(path, index_col=0).pct_change().to_numpy()[-3000:]
    rng, held, flagged = np.random.default_rng(0), [], []
    for start in range(0, 2600, 126):
        X = returns[start : start + 252]
        dirty = X + (rng.random(X.shape) < 0.005) * rng.choice([-0.5, 1], X.shape)
        dirty[rng.random(X.shape) < 0.02] = dirty[:120, rng.choice(20, 3)] = np.nan
        fits = rf.robust_covariance(X), rf.robust_covariance(dirty)
        flagged += [fit.outliers.mean() for fit in fits]
        values, vectors = np.linalg.eigh(np.cov(X.T))
        shrunk = vectors * shrink_spectrum(values, 251) @ vectors.T
        covariances = np.array([shrunk, *(fit.covariance for fit in fits)])
        weights = np.linalg.inv(covariances).sum(axis=2)
        held.append(returns[start + 252 : start + 378] @ (weights.T / weights.sum(axis=1)))
    theirs, ours, ours_dirty = np.vstack(held).std(axis=0)
    assert ours < theirs
    assert ours_dirty < 1.03 * ours
    assert max(flagged) <= 0.06


def test_what_cannot_be_estimated_is_named():
    frame = pd.DataFrame(cloud(50, 3)[0], columns=[*"abc"])
    with pytest.raises(rf.InputError, match="support_size belongs"):
        rf.robust_covariance(frame, method="student", support_size=40)
    with pytest.raises(rf.InputError, match="method must be one of"):
        rf.robust_covariance(frame, method="t")
    frame.loc[2:, "b"] = np.nan
    with pytest.raises(rf.InputError, match="Column b is missing in all but 2 rows"):
        rf.robust_covariance(frame)


def test_a_run_cut_short_says_so():
    with pytest.warns(rf.ConvergenceWarning, match="raise max_iter"):
        fit = rf.robust_covariance(cloud(500, 10, 4, 0.4)[0], max_iter=1)
    assert np.linalg.eigvalsh(fit.covariance)[0] > 0


@pytest.mark.filterwarnings("ignore::rankfold.DataWarning")
@pytest.mark.parametrize("seed", range(40))
def test_any_small_odd_table_gets_a_covariance(tmp_path, seed):
    rng = np.random.default_rng(seed)
    n, p = rng.choice([6, 12, 40, 150]), rng.choice([1, 2, 5, 14])
    kinds = [
        lambda: rng.standard_t(2, n),
        lambda: rng.lognormal(0, 2, n),
        lambda: rng.random(n) < rng.random(),
        lambda: rng.poisson(0.4, n),
        lambda: np.full(n, 3.0),
        lambda: rng.normal(size=n) * (rng.random(n) < 0.3),
    ]
    X = np.column_stack([kinds[k]() for k in rng.integers(len(kinds), size=p)]).astype(float)
    X[3:][rng.random(X[3:].shape) < 0.2 * (seed % 2)] = np.nan
    fit = rf.robust_covariance(X)
    values = np.linalg.eigvalsh(fit.covariance)
    assert values[0] >= -1e-9 * values[-1]
    assert np.isfinite(fit.distances).all()
    assert (fit.covariance.diagonal() <= 4 * np.ptp(np.nan_to_num(X), axis=0) ** 2 + 1e-12).all()
    assert set(fit.outlier_table()["row"]) == set(np.flatnonzero(fit.outliers))
    fit.save(tmp_path / "model.npz", data=False)
    shared = rf.load(tmp_path / "model.npz").distances_to(X)
    # What few rows show is left out: a wide table's minor axes, and a rare level's effect.
    rare = any(
        np.unique(x[x == x], return_counts=True)[1].min() < 5 and len(set(x[x == x])) == 2
        for x in X.T
    )
    assert np.isfinite(shared).all()
    assert n <= p or rare or np.allclose(shared, fit.distances_to(X))
