"""The door: every kind of input, every method, and what a `Completion` offers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_sample_image, load_wine

import rankfold as rf

METHODS = [
    {},
    {"method": "bayes"},
    {"method": "als", "rank": 3},
    {"method": "covariance"},
    {"method": "nuclear"},
    {"method": "image"},
]


def planted(shape=(60, 12), rank=2, noise=0.1, missing=0.2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))
    X += noise * rng.standard_normal(shape)
    return X, np.where(rng.random(shape) < missing, np.nan, X)


@pytest.fixture(scope="module")
def wine():
    X = load_wine(as_frame=True).data.add_prefix("wine ", axis=0)
    return X.mask(np.random.default_rng(0).random(X.shape) < 0.2)


@pytest.mark.parametrize("settings", METHODS, ids=str)
class TestEveryMethod:
    def test_observed_cells_and_the_input_are_unchanged(self, settings):
        _, gappy = planted()
        gappy.flags.writeable = False
        fit, gaps = rf.complete(gappy, **settings), np.isnan(gappy)
        np.testing.assert_array_equal(fit.filled[~gaps], gappy[~gaps])
        np.testing.assert_allclose(fit.predict(*np.nonzero(gaps)), fit.filled[gaps], atol=1e-9)
        np.testing.assert_array_equal(
            rf.complete(np.asfortranarray(gappy), **settings).filled, fit.filled
        )

    @pytest.mark.parametrize("scale", [1e6, 1e-6, 1e150, 1e-150])
    def test_the_answer_scales(self, settings, scale):
        _, gappy = planted()
        plain, scaled = rf.complete(gappy, **settings), rf.complete(gappy * scale, **settings)
        np.testing.assert_allclose(scaled.filled / scale, plain.filled, atol=5e-3)
        ends = np.array(scaled.interval([0, 1], [2, 3])) / scale
        np.testing.assert_allclose(ends, plain.interval([0, 1], [2, 3]), atol=2e-2)

    def test_float32_stays_float32(self, settings):
        gappy = planted()[1].astype(np.float32)
        fit = rf.complete(gappy, **settings)
        assert fit.filled.dtype == fit.fold_in(gappy[:2]).dtype == np.float32

    def test_all_zeros(self, settings):
        assert not rf.complete(planted()[1] * 0, **settings).filled.any()

    def test_too_few_iterations_give_an_answer_and_a_warning(self, settings):
        with pytest.warns(rf.ConvergenceWarning, match="raise max_iter"):
            fit = rf.complete(planted()[1], max_iter=2, **settings)
        assert fit.convergence.status is rf.Status.MAX_ITER
        assert np.isfinite(fit.filled).all()

    def test_a_new_row_does_not_depend_on_its_batch(self, settings):
        _, gappy = planted((50, 12))
        fit = rf.complete(gappy[:40], **settings)
        np.testing.assert_allclose(fit.fold_in(gappy[43]), fit.fold_in(gappy[40:])[3], atol=1e-4)


def test_new_rows_are_filled_nearly_to_the_noise():
    X, gappy = planted((50, 12))
    errors = rf.complete(gappy[:40]).fold_in(gappy[40:]) - X[40:]
    assert np.std(errors[np.isnan(gappy[40:])]) < 0.2


def test_predictions_follow_each_columns_units(wine):
    units, zeros = 10.0 ** np.arange(-6, 7), np.arange(13) * 1e3
    moved = rf.complete((wine + zeros) * units).filled / units - zeros
    pd.testing.assert_frame_equal(moved, rf.complete(wine).filled, rtol=1e-6)


def test_frames_keep_their_labels(wine):
    fit = rf.complete(wine)
    gap = fit.gap_table().iloc[0]
    assert fit.predict([gap.row], [gap.column]) == pytest.approx(
        fit.filled.loc[gap.row, gap.column]
    )
    assert gap.low < gap.value < gap.high
    assert fit.pca.scores.index.equals(wine.index)
    pd.testing.assert_frame_equal(fit.fold_in(wine.iloc[:, ::-1]), fit.filled)
    nullable = rf.complete(wine.astype("Float64")).filled
    pd.testing.assert_frame_equal(nullable, fit.filled.astype("Float64"))
    from_polars = rf.complete(pl.from_pandas(wine)).filled
    assert from_polars.columns == list(wine.columns)
    np.testing.assert_allclose(from_polars.to_numpy(), fit.filled)


@pytest.mark.parametrize("shape", [(400, 12), (12, 400), (40, 40)])
def test_auto_is_exact_on_exactly_low_rank_data(shape):
    X, gappy = planted(shape, noise=0)
    fit = rf.complete(gappy)
    assert fit.rank == 2
    np.testing.assert_allclose(fit.filled, X, atol=1e-5)
    np.testing.assert_allclose(fit.pca.s, np.linalg.svdvals(X - X.mean(axis=0))[:2], rtol=1e-5)


@pytest.mark.parametrize(
    ("X", "expected"),
    [([[1, 2, 3], [2, 4, 6], [3, 6, np.nan]], 9), ([[1], [3], [np.nan]], 2), ([[4, 5, 6]], 6)],
)
def test_tiny_tables(X, expected):
    fit = rf.complete(X)
    assert fit.filled[-1, -1] == pytest.approx(expected, abs=1e-3)
    assert fit.validation is None


def test_validation_foretells_the_error_and_says_when_nothing_helps():
    X, gappy = planted((600, 12), noise=0.5)
    fit = rf.complete(gappy)
    errors = ((fit.filled - X) / X.std(axis=0))[np.isnan(gappy)]
    assert fit.validation.rmse == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.15)
    assert fit.validation.mae == pytest.approx(np.mean(np.abs(errors)), rel=0.15)
    assert fit.validation.baseline_rmse == pytest.approx(1, rel=0.1)
    assert fit.validation.helps
    noise = rf.complete(planted((600, 12), rank=0, noise=1)[1])
    assert noise.validation.rmse == pytest.approx(noise.validation.baseline_rmse, rel=0.02)
    assert "not clearly better" in " ".join(noise.describe())


@pytest.mark.parametrize("method", ["bayes", "covariance"])
@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_intervals_hold_their_level_under_heavy_tails(method, level):
    X, gappy = planted((1500, 15), noise=0)
    noise = np.random.default_rng(1).standard_t(3, X.shape) / 3
    low, high = rf.complete(gappy + noise, method=method).interval(
        *np.nonzero(np.isnan(gappy)), level
    )
    actual = (X + noise)[np.isnan(gappy)]
    excess, slack = np.mean((low <= actual) & (actual <= high)) - level, 0.1 * (1 - level) + 0.01
    assert -slack < excess < 1.5 * slack


def test_a_survey_stays_on_its_scale():
    _, gappy = planted((300, 10))
    fit = rf.complete(np.clip(np.round(2 * gappy + 3), 1, 5))
    low, high = fit.interval(*np.nonzero(np.isnan(gappy)))
    assert (fit.filled.min(), fit.filled.max(), low.min(), high.max()) == (1, 5, 1, 5)


def test_an_empty_column_is_kept_and_named(wine):
    with pytest.warns(rf.DataWarning, match="'ash'.*unknowable"):
        fit = rf.complete(wine.assign(ash=np.nan))
    assert fit.filled.shape == wine.shape
    assert "unknowable: ash" in " ".join(fit.describe())
    assert not fit.determined("wine 0", "ash")
    assert np.isinf(fit.interval("wine 0", "ash")).all()


def test_the_nuclear_norm_matches_cvxpy():
    import cvxpy as cp

    _, gappy = planted((9, 7), missing=0.4)
    L, seen = cp.Variable(gappy.shape), ~np.isnan(gappy)
    least = cp.Problem(cp.Minimize(cp.normNuc(L)), [L[seen] == gappy[seen]]).solve(cp.CLARABEL)
    fit = rf.complete(gappy, method="nuclear")
    assert fit.certificate.optimal
    assert fit.certificate.lower_bound <= least * (1 + 1e-7)
    assert np.linalg.norm(fit.filled, "nuc") == pytest.approx(least, rel=1e-4)


@pytest.mark.parametrize("colour", [False, True])
def test_a_photograph_is_filled_better_than_by_the_nearest_pixel(colour):
    from scipy.ndimage import distance_transform_edt

    photo = load_sample_image("flower.jpg")[100:300, 200:450].astype(float)
    photo = photo if colour else photo.mean(axis=2)
    lost = np.random.default_rng(0).random(photo.shape[:2]) < 0.4
    lost[50:53] = True
    damaged = photo.copy()
    damaged[lost] = np.nan
    fit = rf.complete(damaged)
    nearest = photo[tuple(distance_transform_edt(lost, return_indices=True)[1])]
    assert fit.method == "image"
    assert np.linalg.norm(fit.filled - photo) < 0.7 * np.linalg.norm(nearest - photo)
    assert photo.min() <= fit.filled.min() <= fit.filled.max() <= photo.max()


@pytest.mark.parametrize(
    ("X", "settings", "message"),
    [
        ([[1, np.inf]], {}, "row 0, column 1 is infinite"),
        (pd.DataFrame({"a": [1, 2, 3], "b": [*"xyx"]}), {"method": "nuclear"}, "'b' holds text"),
        ([[np.nan]], {}, "Every cell"),
        (np.ones((3, 2)), {"rank": 3}, "from 1 to 2"),
        (np.ones((3, 2)), {"method": "svd"}, "method must be"),
        (np.ones((3, 2)), {"method": "als"}, "needs a rank"),
        (np.ones((3, 2)), {"method": "nuclear", "rank": 1}, "takes no rank"),
        (np.ones((3, 2)), {"penalty": 1}, "takes a penalty"),
        (np.ones((3, 2)), {"rng": "seed"}, "rng must be"),
        (np.ones((3, 2, 3)), {"method": "bayes"}, "three dimensions"),
        (rf.Ratings([1], [1], [1]), {"method": "nuclear"}, "dense table"),
    ],
)
def test_bad_input_is_named(X, settings, message):
    with pytest.raises(rf.InputError, match=message):
        rf.complete(X, **settings)


def test_bad_cells_and_levels_are_named(wine):
    fit = rf.complete(wine)
    with pytest.raises(rf.InputError, match="no column labelled 'taste'"):
        fit.predict("wine 0", "taste")
    with pytest.raises(rf.InputError, match="pair them"):
        fit.predict(wine.index[:2], wine.columns[:3])
    with pytest.raises(rf.InputError, match="level"):
        fit.interval("wine 0", "ash", 90)


@pytest.mark.parametrize("settings", [{}, {"rank": 1}, {"rank": 2}, {"method": "bayes"}])
def test_a_tiny_multiplication_table_is_exact(settings):
    fit = rf.complete([[1, 2, 3], [2, 4, 6], [3, 6, np.nan]], **settings)
    assert fit.filled[2, 2] == pytest.approx(9, abs=1e-4)
    assert fit.rank == settings.get("rank", 1)


@pytest.mark.parametrize("settings", [{}, {"rank": 2}, {"method": "bayes"}])
@pytest.mark.parametrize("shape", [(4, 4), (6, 5), (12, 5)])
def test_small_exact_tables_are_exact(shape, settings):
    truth = planted(shape, noise=0)[0]
    X = np.where(np.eye(*shape), np.nan, truth)
    X[2:] = truth[2:]
    np.testing.assert_allclose(rf.complete(X, **settings).filled, truth, atol=1e-4)


@pytest.mark.parametrize("method", ["auto", "bayes"])
@pytest.mark.parametrize(
    ("shape", "rank", "noise"), [((2000, 50), 5, 0.5), ((300, 60), 5, 0.5), ((1000, 12), 8, 0.02)]
)
def test_the_rank_is_that_of_the_signal(shape, rank, noise, method):
    fit = rf.complete(planted(shape, rank, noise, missing=0.1)[1], method=method)
    assert fit.rank == fit.pca.rank == fit.undetermined.rank == rank
