"""The parts of the temporal model, against dense algebra and planted answers."""

import numpy as np
import pytest

from rankfold._core.limits import Limits
from rankfold._models.temporal.autoregression import Autoregression, Equation, Series
from rankfold._models.temporal.dynamics import affordable_reach, learn
from rankfold._models.temporal.folds import draw_folds
from rankfold._models.temporal.groups import group_columns
from rankfold._models.temporal.seasons import find_frequencies, significant_lags
from rankfold._models.temporal.timeline import Timeline, interpolate, runs_of


def random_problem(seed):
    """Two stretches of a series, under lags 1 and 4, uneven weights and two regimes."""
    rng, m, n = np.random.default_rng(seed), 24, 1 + seed % 3
    equations = []
    for lags in ([0], [0, 1], [0, 1, 4]):
        slopes = 0.3 * rng.normal(size=(len(lags), n, n))
        slopes[0] += 2 * np.eye(n)
        equations.append(Equation(np.array(lags), slopes, rng.normal(size=n)))
    model = Autoregression(tuple(equations), np.eye(n) + 0.2 * rng.normal(size=(2, n, n)))
    Z = np.where(rng.random((m, n)) < 0.35, np.nan, rng.normal(size=(m, n)))
    Z[[0, 8, -1]] = np.nan
    series = Series(Z, np.r_[:15, :9], rng.uniform(0.5, 2, m), 4)
    return model, series, rng.integers(2, size=m)


def dense_law(model, series, regimes):
    """The gaps' mean and covariance, from every equation written out in one matrix."""
    m, n = series.Z.shape
    A, b = np.zeros((m, n, m, n)), np.zeros((m, n))
    for t, age in enumerate(series.ages):
        equation = [each for each in model.equations if each.lags[-1] <= age][-1]
        mixer = model.mixers[regimes[t]] if regimes is not None and age >= 4 else np.eye(n)
        mixer = mixer * np.sqrt(series.weights[t])
        b[t] = equation.intercept @ mixer
        for lag, slope in zip(equation.lags, equation.slopes, strict=True):
            A[t, :, t - lag] = (slope @ mixer).T
    A, z = A.reshape(m * n, -1), series.Z.ravel()
    gaps = np.isnan(z)
    covariance = np.linalg.inv(A[:, gaps].T @ A[:, gaps])
    return covariance @ A[:, gaps].T @ (b.ravel() - A[:, ~gaps] @ z[~gaps]), covariance


@pytest.mark.parametrize("seed", range(6))
def test_the_smoother_and_its_moments_match_dense_algebra(seed):
    model, series, regimes = random_problem(seed)
    regimes = regimes if seed % 2 else None
    mean, covariance = dense_law(model, series, regimes)
    smoothed = model.condition(series, 0.0, regimes)
    np.testing.assert_allclose(smoothed.forecast, [mean, covariance.diagonal()], atol=1e-10)

    m, n = series.Z.shape
    x = np.append(smoothed.filled, 1)
    second = np.outer(x, x)
    second[np.ix_(series.gaps, series.gaps)] += covariance
    rows, expected = np.flatnonzero(series.ages >= 4), 0
    for t in rows:
        terms = np.append((t - model.lags)[:, np.newaxis] * n + np.arange(n), m * n)
        expected += series.weights[t] * second[np.ix_(terms, terms)]
    np.testing.assert_allclose(smoothed.moments(smoothed.filled, model.lags, rows), expected)


def test_draws_have_the_joint_covariance():
    model, series, _ = random_problem(1)
    rng, covariance = np.random.default_rng(0), dense_law(model, series, None)[1]
    draws = np.array([model.draw_scores(series, rng) for _ in range(1500)])
    draws *= np.sqrt(covariance.diagonal())
    white = np.linalg.solve(np.linalg.cholesky(covariance), draws.T)
    np.testing.assert_allclose(np.cov(white), np.eye(len(white)), atol=0.15)


def test_em_finds_a_lead_and_a_season_through_gaps():
    rng, m = np.random.default_rng(0), 3000
    A, X = np.array([[0.8, 0.5], [0, 0.3]]), rng.normal(size=(m, 2))
    for t in range(1, m):
        X[t] += X[t - 1] @ A
    X[:, 0] += 2 * np.sin(2 * np.pi * np.arange(m) / 24)
    X[rng.random(X.shape) < 0.2] = np.nan
    monitor = Limits().monitor("", "", 0, 100)
    dynamics = learn(X, np.ones(m), interpolate(X, np.arange(m)), monitor)
    slopes = dynamics.autoregression.equations[-1].slopes
    np.testing.assert_allclose(-slopes[1] @ np.linalg.inv(slopes[0]), A, atol=0.08)
    np.testing.assert_allclose(dynamics.frequencies, [1 / 24])
    np.testing.assert_allclose(dynamics.amplitudes, [[0, 0], [2, 0]], atol=0.25)


def test_seasons_are_found_where_they_are_and_seldom_elsewhere():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(40, 600, 3))
    assert sum(len(find_frequencies(each.cumsum(axis=0))) for each in noise) <= 3
    assert sum(len(find_frequencies(each.cumsum(axis=0).cumsum(axis=0))) for each in noise) <= 6
    assert sum(len(significant_lags(each, 100)) for each in noise) <= 3
    odd = noise[0] + 2 * np.cos(2 * np.pi * np.arange(600) / 9.37)[:, np.newaxis]
    np.testing.assert_allclose(1 / find_frequencies(odd), [9.37], atol=0.04)
    assert significant_lags(noise[0, 12:] + 0.4 * noise[0, :-12], 100)[0] == 12


def test_the_grid_keeps_months_in_step_and_never_more_than_doubles():
    months = np.arange("2000-01", "2030-01", dtype="datetime64[M]")[np.r_[:100, 220:360]]
    places = Timeline.of(months.astype("datetime64[D]").astype(float)).places
    np.testing.assert_array_equal(places, np.r_[:100, 220:360])
    times = np.r_[:50, 1e9 + np.arange(50), 3e12]
    timeline = Timeline.of(times)
    assert len(timeline.spans) <= 2 * len(times)
    np.testing.assert_allclose(np.cumsum(timeline.spans)[timeline.places] - 1, times)


def test_work_stays_a_few_times_the_table_however_wide_or_empty():
    rng = np.random.default_rng(0)
    sectors = np.arange(128) % 2
    walks = (rng.normal(size=(300, 2))[:, sectors] + 0.3 * rng.normal(size=(300, 128))).cumsum(0)
    groups = group_columns(rng.random(walks.shape) < 0.1, walks)
    assert (groups == sectors).mean() in (0, 1)
    gaps = rng.random(walks.shape) < 0.9
    own = gaps[:, group_columns(gaps, walks) == 0]
    reach = affordable_reach(own.sum(axis=1), own.shape[1], 100)
    series = Series(np.where(own, np.nan, 0), np.arange(300), np.ones(300), reach)
    assert reach >= 1
    assert series.entries <= 33 * own.size


def test_held_out_cells_are_shaped_like_the_gaps():
    def folds(rows, columns):
        gaps = np.zeros((400, 3), bool)
        gaps[rows, columns] = True
        found = list(draw_folds(gaps, np.random.default_rng(0)))
        assert found
        assert not any((gaps & (fold.turns != 0)).any() for fold in found)
        return found

    for fold in folds([50, 90, 300], slice(None)):
        assert set((fold.turns != 0).sum(axis=1)) == {0, 3}
    for fold in folds(slice(100, 140), 1):
        columns, _, lengths = runs_of(fold.turns != 0)
        assert set(columns) == {1}
        assert lengths.max() >= 20
    assert folds(slice(100), 2)[0].rows.tolist() == list(range(100, 200))
    for number, fold in enumerate(folds(slice(390, None), slice(None))):
        assert set(fold.rows) == set(range(380 - 10 * number, 390 - 10 * number))
        assert fold.turns[fold.rows.min() : 390].all()
