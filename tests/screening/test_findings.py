"""Components, outliers and events, against planted answers."""

import numpy as np
import pytest
from pursuit.planted_noisy import NOISE, assert_found, oracle, plant

import rankfold as rf


def fit(X, **settings):
    return rf.robust_pca(X, tol=1e-3, **settings)


@pytest.mark.parametrize(
    ("shape", "rank", "sizes"),
    [
        ((150, 150), 6, (6, 12)),
        ((150, 150), 6, (50, 500)),
        ((1500, 30), 3, (6, 12)),
        ((30, 1000), 3, (10, 50)),
        ((6000, 20), 3, (20, 200)),
    ],
)
def test_the_refit_is_as_good_as_an_oracle(shape, rank, sizes):
    X, signal, bad = plant(shape, rank, 0.1, sizes=sizes)
    result = fit(X)
    assert result.pca.rank == rank
    best = np.linalg.norm(oracle(X, bad, rank) - signal)
    assert np.linalg.norm(result.pca.to_dense() - signal) <= 1.2 * best
    assert_found(result.outliers, bad)


@pytest.mark.parametrize("shape", [(150, 150), (2000, 20), (20, 2000)])
def test_clean_data_has_standard_scores_and_no_flags(shape):
    result = fit(plant(shape, 3, 0).X)
    assert result.outliers.mean() <= 1e-4
    assert result.scores.std() == pytest.approx(1, abs=0.05)
    assert result.event_table().empty


@pytest.mark.parametrize("rate", [0.01, 0.2])
def test_the_false_discovery_rate_is_the_one_asked_for(rate):
    X, _, bad = plant((1500, 40), 3, 0.05)
    flagged = fit(X, false_discovery_rate=rate).outliers
    assert 0.3 * rate < (flagged & ~bad).sum() / flagged.sum() < 1.5 * rate


@pytest.mark.parametrize("settings", [{"noise": 0}, {"noise": 9.0}, {"lam": 0.1}])
def test_the_findings_hardly_depend_on_the_form_of_the_program(settings):
    X, _, bad = plant((300, 30), 3, 0.05)
    result = fit(X, **settings)
    assert result.pca.rank == 3
    assert_found(result.outliers, bad)


@pytest.mark.parametrize("shape", [(80, 80), (400, 15)])
@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_noiseless_data_is_recovered_exactly(shape, kind):
    X, signal, bad = plant(shape, 3, 0.08, noise=0)
    result = rf.robust_pca(X.astype(kind))
    assert result.pca.rank == 3
    np.testing.assert_array_equal(result.outliers, bad)
    np.testing.assert_allclose(result.cleaned, signal, atol=1e-3 if kind is np.float32 else 1e-5)
    assert {result.cleaned.dtype, result.scores.dtype, result.pca.U.dtype} == {np.dtype(kind)}


def test_outliers_of_one_sign_do_not_become_a_component():
    X, signal, bad = plant((1000, 40), 4, 0.1)
    result = fit(np.where(bad, signal + np.abs(X - signal), X))
    assert result.pca.rank == 4


def test_gaps_are_filled_and_only_they_and_the_outliers_change():
    X, signal, bad = plant((400, 30), 3, 0.05)
    gaps = np.random.default_rng(1).random(X.shape) < 0.1
    X[gaps] = np.nan
    result = fit(X, center="median", scale="mad")
    assert_found(result.outliers, bad & ~gaps)
    np.testing.assert_array_equal(result.cleaned != X, result.outliers | gaps)
    assert np.std((result.cleaned - signal)[gaps | bad]) < 0.6 * NOISE
    assert not result.scores[gaps].any()
    np.testing.assert_array_equal(np.isnan(result.residual), gaps)


@pytest.mark.parametrize("shape", [(500, 30), (30, 500)])
def test_cells_are_judged_in_their_own_columns_units(shape):
    X, _, bad = plant(shape, 3, 0.05)
    result = fit(X * np.geomspace(1e-3, 1e3, shape[1]))
    assert result.pca.rank == 3
    assert_found(result.outliers, bad)


def test_cells_are_judged_against_their_own_rows_noise():
    X, signal, bad = plant((800, 40), 3, 0.03)
    levels = np.exp(0.5 * np.random.default_rng(1).normal(size=(800, 1)))
    result = fit(signal + levels * (X - signal))
    assert_found(result.outliers, bad)


@pytest.mark.parametrize("offset", [100, 1e9])
def test_an_offset_is_one_more_component(offset):
    X, _, bad = plant((300, 20), 2, 0.05)
    X[0] = np.nan
    result = rf.robust_pca(X + offset)
    assert result.pca.rank == 3
    assert_found(result.outliers[1:], bad[1:])
    np.testing.assert_allclose(result.cleaned[0] - offset, 0, atol=0.5)


def test_a_level_that_one_column_alone_has_is_part_of_the_signal():
    X = plant((200, 20), 2, 0.02).X
    X[:, 3], X[5, 3] = 7, np.nan
    assert fit(X).cleaned[5, 3] == pytest.approx(7, abs=0.05)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, signal: signal + NOISE * rng.laplace(size=signal.shape),
        lambda rng, signal: signal + NOISE * rng.standard_t(6, signal.shape),
        lambda rng, signal: rng.poisson(5 + signal.clip(-4)),
        lambda rng, signal: rng.poisson(0.2, signal.shape),
    ],
    ids=["laplace", "student", "counts", "rare counts"],
)
def test_noise_that_is_not_gaussian_is_not_flagged(draw):
    X = draw(np.random.default_rng(1), plant((600, 40), 3, 0).signal)
    assert fit(X).outliers.mean() <= 2e-4


@pytest.mark.parametrize("known", [1, 4, 12, 40])
def test_a_column_that_starts_late_is_not_flagged_for_it(known):
    X = plant((4000, 20), 3, 0).X
    X[:-known, 5] = np.nan
    result = fit(X)
    assert not result.outliers[:, 5].any()
    assert result.event_table().empty


def test_a_column_that_is_mostly_gaps_is_filled_from_the_cells_it_has():
    X, signal, _ = plant((4000, 20), 3, 0.02)
    X[:-200, 5] = np.nan
    assert np.std((fit(X).cleaned - signal)[:-200, 5]) < NOISE


def test_blank_rows_and_columns_do_not_pass_for_a_lack_of_noise():
    X, _, bad = plant((150, 20), 2, 0.05)
    result = fit(np.pad(X, ((0, 200), (0, 25))))
    assert_found(result.outliers, np.pad(bad, ((0, 200), (0, 25))))


@pytest.mark.parametrize("shape", [(300, 30), (30, 300), (80, 80)])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("noise", [0, NOISE])
def test_a_broken_row_or_column_is_an_event_and_is_left_alone(shape, axis, noise):
    X, _, bad = plant(shape, 3, 0.02, noise=noise)
    line = np.s_[:, 7] if axis else np.s_[7]
    X[line], bad[line] = 3 * np.random.default_rng(1).normal(size=X[line].shape), False
    result = fit(X)
    assert result.event_table()[["axis", "label"]].values.tolist() == [[("row", "column")[axis], 7]]
    assert result.pca.rank == 3
    np.testing.assert_array_equal(result.cleaned[line], X[line])
    assert_found(result.outliers, bad)


def test_a_crash_along_the_factors_is_an_event():
    X, signal, _ = plant((300, 30), 3, 0.02)
    X[40] += 15 * signal[40] / signal[40].std()
    assert fit(X).audit.event_rows == [40]


@pytest.mark.parametrize("noise", [0, 2])
def test_a_moving_square_in_uint8_frames_is_in_the_sparse_part(noise):
    rng = np.random.default_rng(0)
    frames = rng.integers(40, 160, (20, 20)) + np.rint(noise * rng.normal(size=(32, 20, 20)))
    square = np.zeros(frames.shape, bool)
    for time in range(32):
        square[time, time % 16 : time % 16 + 4, time // 2 : time // 2 + 4] = True
    frames[square], square = 255, square.reshape(32, -1)
    result = fit(frames.astype(np.uint8).reshape(32, -1))
    assert result.sparse[square].min() > 80
    assert np.abs(result.sparse[~square]).max() < 15
    assert_found(result.outliers, square)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("shape", "gaps"), [((300, 20), 0.5), ((300, 20), 0.7), ((60, 50), 0.7)])
def test_huge_spikes_in_rows_of_few_cells_do_not_reach_the_gaps(shape, gaps, seed):
    X, signal, _ = plant(shape, 3, 0.05, sizes=(1e6, 1e7), noise=0.05, seed=seed)
    rng = np.random.default_rng(100 + seed)
    hidden, units = rng.random(shape) < gaps, 10 ** rng.uniform(-1, 1, shape[1])
    cleaned = fit(np.where(hidden, np.nan, X * units)).cleaned / units
    assert np.sqrt(np.mean((cleaned - signal)[hidden] ** 2)) < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_gaps_do_not_raise_the_rank(seed):
    X = plant((60, 50), 3, 0.05, seed=seed).X
    rng = np.random.default_rng(100 + seed)
    X[rng.random(X.shape) < 0.5] = np.nan
    assert fit(X * 10 ** rng.uniform(-1, 1, 50)).pca.rank == 3
