"""What `robust_covariance` finds in planted data, and how often it is wrong on clean data."""

import numpy as np
import pandas as pd
import pytest

import rankfold as rf


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def shifted(n, p, shift=6, share=0.2, seed=0):
    X, bad = normal(n, p, seed=seed), np.arange(n) < share * n
    X[bad] += shift
    return X, bad


def assert_finds(fit, bad, false_alarms=0.06):
    assert fit.outliers[bad].all()
    assert fit.outliers[~bad].mean() <= false_alarms


@pytest.mark.parametrize(
    ("n", "p", "trials"), [(30, 3, 100), (60, 20, 40), (200, 30, 12), (400, 1, 15), (20_000, 4, 1)]
)
def test_clean_data_gives_an_unbiased_covariance_and_the_nominal_false_alarms(n, p, trials):
    samples = normal(trials, n, p, seed=n)
    fits = [rf.robust_covariance(X) for X in samples]
    robust = np.mean([np.trace(fit.covariance) for fit in fits])
    assert robust / samples.var(axis=1, ddof=1).sum(axis=1).mean() == pytest.approx(1, abs=0.04)
    assert 0.016 < np.mean([fit.outliers for fit in fits]) < 0.036
    assert not any(fit.support_is_masked for fit in fits)
    fresh = normal(1000, p, seed=1)
    assert 0.015 < np.mean([fit.distances_to(fresh) > fit.cutoff for fit in fits]) < 0.05


def test_outliers_do_not_inflate_the_covariance():
    X, bad = shifted(20_000, 3, shift=10, share=0.4)
    mixing = normal(3, 3, seed=1)
    fit = rf.robust_covariance(X @ mixing)
    assert_finds(fit, bad, 0.03)
    unmixing = np.linalg.inv(mixing)
    np.testing.assert_allclose(unmixing.T @ fit.covariance @ unmixing, np.eye(3), atol=0.05)
    np.testing.assert_allclose(fit.location @ unmixing, 0, atol=0.04)


@pytest.mark.parametrize("seed", range(5))
def test_a_shifted_fifth_is_found_in_thirty_columns(seed):
    X, bad = shifted(200, 30, seed=seed)
    assert_finds(rf.robust_covariance(X, rng=seed), bad)


@pytest.mark.parametrize(("n", "p", "share"), [(1000, 5, 0.2), (1000, 10, 0.3), (5000, 20, 0.2)])
def test_a_tight_cluster_that_the_least_determinant_hides_is_found(n, p, share):
    X, bad = normal(n, p), np.arange(n) < share * n
    X[bad] = X[bad] / 10 + 4
    X[n // 2] = 1e9
    fit = rf.robust_covariance(X @ normal(p, p, seed=1))
    assert fit.support[bad].mean() > 0.9
    assert fit.support_is_masked
    assert "separate cluster" in repr(fit)
    assert_finds(fit, bad)


def test_a_tight_cluster_that_makes_half_of_the_support_is_found():
    X, bad = normal(250, 60), np.arange(250) < 75
    X[bad] = X[bad] / 10 + 4
    assert_finds(rf.robust_covariance(X @ normal(60, 60, seed=1)), bad)


@pytest.mark.parametrize("p", [3, 12])
@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rows_on_a_plane_are_an_exact_fit(p, rotated, dtype):
    X, off = normal(200, p), np.arange(200) < 40
    X[~off, -1] = 0
    rotation = np.linalg.qr(normal(p, p, seed=1))[0] if rotated else np.eye(p)
    with pytest.warns(rf.DataWarning, match="Exact fit"):
        fit = rf.robust_covariance((X @ rotation + 50).astype(dtype))
    assert fit.exact_fit
    assert fit.log_det == -np.inf
    assert_finds(fit, off)
    np.testing.assert_allclose(abs(fit.plane @ rotation[-1]), [1], atol=1e-5)
    np.testing.assert_allclose(fit.covariance @ rotation[-1], 0, atol=1e-5)


@pytest.mark.parametrize("ones", [0.35, 0.48])
def test_a_category_is_not_a_plane_and_hides_no_outlier(ones):
    X, bad = shifted(2000, 4, shift=[0, 0, 0, 12], share=0.1)
    X[:, 0] = np.random.default_rng(1).random(2000) < ones
    fit = rf.robust_covariance(X)
    assert not fit.exact_fit
    assert_finds(fit, bad)
    np.testing.assert_allclose(fit.covariance, np.cov(X[~bad].T), atol=0.1)


def test_coarse_rounding_raises_few_false_alarms():
    assert rf.robust_covariance(np.round(0.6 * normal(400, 4))).outliers.mean() < 0.06


def test_two_points_that_many_outliers_share_are_not_levels():
    X, bad = normal(400, 3), np.arange(400) < 140
    X[:70], X[70:140] = 10, -10
    assert_finds(rf.robust_covariance(X), bad)


def test_heavy_tails_are_offered_as_the_reason_for_many_flags():
    X = normal(2000, 10)
    assert "heavy tails" not in repr(rf.robust_covariance(X))
    assert "heavy tails" in repr(rf.robust_covariance(X / normal(2000, 1, seed=1), method="mcd"))


def test_thin_data_is_not_an_exact_fit():
    X = normal(300, 3) * [1, 1, 1e-4] @ np.linalg.qr(normal(3, 3, seed=1))[0]
    fit = rf.robust_covariance(X)
    assert not fit.exact_fit
    assert fit.plane.shape == (0, 3)
    assert np.linalg.eigvalsh(fit.covariance)[0] == pytest.approx(1e-8, rel=0.3)


@pytest.mark.parametrize(
    "level", [0.3, [0.3, 0.1 + 0.2] * 150], ids=["exactly", "but for rounding"]
)
def test_a_constant_column_is_named_and_the_others_are_still_judged(level):
    X, bad = shifted(300, 3)
    with pytest.warns(rf.DataWarning, match="constant or dependent: level\\."):
        fit = rf.robust_covariance(pd.DataFrame(X).assign(level=level))
    assert_finds(fit, bad)
    assert fit.location["level"] == pytest.approx(0.3, abs=1e-15)


def test_a_majority_of_equal_rows_is_a_point():
    X = normal(50, 2)
    X[:30] = [1, 2]
    with pytest.warns(rf.DataWarning, match="0 dimensions"):
        fit = rf.robust_covariance(X)
    np.testing.assert_array_equal(fit.outliers, np.arange(50) >= 30)
    np.testing.assert_array_equal(fit.location, [1, 2])


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X * [1e4, 1, 1e-4],
        lambda X: X + 1e9,
        lambda X: np.vstack([np.full(3, 1e12), X[1:]]),
        lambda X: np.vstack([np.full(3, 1e300), X[1:]]),
        lambda X: X @ normal(3, 3, seed=1),
    ],
    ids=["scales", "offset", "wild row", "wildest row", "mixed"],
)
def test_the_same_rows_are_flagged_in_any_units(change):
    X, _ = shifted(300, 3)
    expected = rf.robust_covariance(X).outliers
    np.testing.assert_array_equal(rf.robust_covariance(change(X)).outliers, expected)


@pytest.mark.parametrize(("n", "p"), [(40, 300), (60, 40)])
def test_wide_data_gets_a_regularised_estimate_that_says_so(n, p):
    X, bad = shifted(n, p, shift=3)
    X += normal(n, 2, seed=1) @ normal(2, p, seed=2)
    X[0] = 1e12
    with pytest.warns(rf.DataWarning, match="regularised"):
        fit = rf.robust_covariance(X)
    assert "regularised" in repr(fit)
    assert 0 < fit.shrinkage < 1
    assert not fit.exact_fit
    assert_finds(fit, bad)
    assert np.linalg.eigvalsh(fit.covariance)[0] > 0
    centred = X[bad][1:] - fit.location
    expected = np.sqrt((centred @ np.linalg.inv(fit.covariance) * centred).sum(axis=1))
    np.testing.assert_allclose(fit.distances[bad][1:], expected, rtol=1e-6)
    np.testing.assert_allclose(fit.distances_to(X[bad][1:]), expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::rankfold.DataWarning")
def test_clean_wide_data_has_few_false_alarms():
    flags = [rf.robust_covariance(normal(50, 200, seed=seed)).outliers for seed in range(15)]
    assert 0.01 < np.mean(flags) < 0.06


def test_distances_follow_from_location_and_covariance():
    X, _ = shifted(400, 4)
    fit = rf.robust_covariance(X * [1, 10, 100, 1000])
    centred = X * [1, 10, 100, 1000] - fit.location
    expected = np.sqrt((centred @ np.linalg.inv(fit.covariance) * centred).sum(axis=1))
    np.testing.assert_allclose(fit.distances, expected, rtol=1e-6)
    np.testing.assert_allclose(fit.distances_to(centred + fit.location), expected, rtol=1e-6)
    assert fit.distances_to(fit.location) == pytest.approx(0, abs=1e-9)


def test_all_rows_as_support_give_the_plain_estimate():
    X = normal(100, 3)
    fit = rf.robust_covariance(X, support_size=100)
    np.testing.assert_allclose(fit.covariance, np.cov(X.T))
    np.testing.assert_allclose(fit.location, X.mean(axis=0))


def test_the_outlier_map_tells_the_kinds_of_outlier_apart():
    X = normal(500, 4) * [10, 6, 0.3, 0.3]
    X[:4] = [[1, 1, 0, 0], [80, 0, 0, 0], [0, 0, 9, 0], [80, 0, 9, 0]]
    X[400:] += [0, 0, 0, 40]
    fit = rf.robust_covariance(X)
    np.testing.assert_allclose(abs(fit.pca.Vt[:2]), np.eye(4)[:2], atol=0.15)
    chart = fit.outlier_map()
    assert chart.rank == 2
    assert list(chart.kinds[:4]) == [
        "regular",
        "good leverage",
        "orthogonal outlier",
        "bad leverage",
    ]
    assert chart.orthogonal_distances[2] == pytest.approx(9, abs=0.1)
    assert not fit.outlier_map(4).orthogonal_distances.any()
    with pytest.raises(rf.InputError, match="rank"):
        fit.outlier_map(5)


def test_new_rows_are_matched_by_column_name():
    frame = pd.DataFrame(shifted(200, 3)[0], columns=list("abc"), index=np.arange(200) + 1000)
    fit = rf.robust_covariance(frame)
    pd.testing.assert_series_equal(fit.distances_to(frame[list("cab")]), fit.distances)
    assert list(fit.covariance.index) == list(fit.covariance.columns) == list("abc")
    assert list(fit.pca.scores.index) == list(frame.index[~fit.outliers])


@pytest.mark.parametrize("size", [49, 101, 0.75])
def test_an_impossible_support_size_is_refused(size):
    with pytest.raises(rf.InputError, match="support_size must be a whole number from 50 to 100"):
        rf.robust_covariance(normal(100, 3), support_size=size)


def test_a_missing_cell_is_named():
    X = normal(5000, 3)
    X[4321, 2] = np.nan
    with pytest.raises(rf.InputError, match=r"row 4321, column 2 is missing.*student"):
        rf.robust_covariance(X, method="mcd")
