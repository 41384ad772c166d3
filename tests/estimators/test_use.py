"""The estimators beside their functions and scikit-learn's own, and in pipelines and searches."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.covariance import MinCovDet
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import rankfold as rf

PCA_NAMES = "components_ singular_values_ explained_variance_ explained_variance_ratio_ mean_"


def planted(m=150, n=16, noise=0.05):
    """A rank-3 signal, and the same with noise."""
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(m, 3)) @ rng.normal(size=(3, n))
    return signal, signal + noise * rng.normal(size=(m, n))


def spoiled(X, share, value):
    return np.where(np.random.default_rng(1).random(X.shape) < share, value, X)


@pytest.mark.parametrize("n_components", [4, 0.9])
def test_low_rank_svd_agrees_with_pca(n_components):
    X = planted()[1] + 7
    ours, theirs = rf.LowRankSVD(n_components).fit(X), PCA(n_components, svd_solver="full").fit(X)
    assert ours.n_components_ == theirs.n_components_
    for name in PCA_NAMES.split():
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8)
    scores = theirs.transform(X[:9])
    np.testing.assert_allclose(ours.transform(X[:9]), scores, atol=1e-8)
    np.testing.assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))


def test_training_scores_equal_transform_where_there_are_gaps():
    X, model = spoiled(planted(noise=0.5)[1], 0.2, np.nan), rf.LowRankSVD(2)
    np.testing.assert_allclose(model.fit_transform(X), model.transform(X), atol=1e-9)


def test_random_state_may_be_a_generator_and_a_bad_one_is_named():
    X = planted()[1]
    drawn = rf.MCD(random_state=np.random.default_rng(3)).fit(X)
    np.testing.assert_array_equal(drawn.location_, rf.robust_covariance(X, rng=3).location)
    with pytest.raises(rf.InputError, match="random_state must be"):
        rf.MCD(random_state=-1).fit(X)


@pytest.mark.parametrize("center", [False, True])
def test_low_rank_svd_takes_sparse_rows(center):
    X = sparse.csr_array(spoiled(planted()[1], 0.7, 0))
    theirs = (PCA(3) if center else TruncatedSVD(3, algorithm="arpack")).fit(X.toarray())
    ours = rf.LowRankSVD(3, center=center).fit(X)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X.toarray()), atol=1e-2)
    assert ours.score(X) == ours.score(X.toarray())


@pytest.mark.parametrize("estimator", [rf.LowRankSVD(), rf.RobustPCA()], ids=repr)
def test_the_rank_is_found_and_pure_noise_still_gives_a_column(estimator):
    assert clone(estimator).fit(planted()[1]).n_components_ == 3
    noise = np.random.default_rng(0).normal(size=(150, 16))
    assert clone(estimator).fit_transform(noise).shape == (150, 1)


@pytest.mark.parametrize(
    ("estimator", "setting", "spikes"),
    [
        (rf.LowRankSVD(), "n_components", 0),
        (rf.LowRankImputer(), "rank", 0),
        (rf.RobustPCA(), "n_components", 0.02),
    ],
    ids=["svd", "imputer", "robust"],
)
def test_a_search_on_the_estimators_own_score_finds_the_rank(estimator, setting, spikes):
    X = spoiled(planted(noise=0.3)[1], spikes, 30)
    search = GridSearchCV(estimator, {setting: [1, 2, 3, 9]}, cv=2, error_score="raise").fit(X)
    one, two, three, nine = search.cv_results_["mean_test_score"]
    assert one < two < three
    # Surplus components are shrunk, so they cost little; but they must gain nothing.
    assert nine < 0.99 * three


def test_the_imputer_beats_column_means_in_a_pipeline():
    signal, X = planted()
    X, y = spoiled(X, 0.3, np.nan), signal[:, 0]
    ours, means = (
        cross_val_score(make_pipeline(imputer, Ridge()), X, y, cv=3).mean()
        for imputer in (rf.LowRankImputer(), SimpleImputer())
    )
    assert 1 - ours < (1 - means) / 5


def test_the_imputer_fills_each_new_row_alone_and_keeps_its_known_cells():
    signal, X = planted()
    X = spoiled(X, 0.2, np.nan)
    imputer = rf.LowRankImputer().fit(X[:140])
    filled, gaps = imputer.transform(X[140:]), np.isnan(X[140:])
    np.testing.assert_array_equal(filled[~gaps], X[140:][~gaps])
    np.testing.assert_allclose(filled[gaps], signal[140:][gaps], atol=0.25)
    np.testing.assert_allclose(imputer.transform(X[143:144]), filled[3:4])
    np.testing.assert_allclose(
        imputer.transform(X[:140]), imputer.fit_transform(X[:140]), atol=0.02
    )


@pytest.mark.parametrize("settings", [{}, {"center": "median", "scale": "mad"}], ids=str)
def test_robust_pca_sees_through_spikes_and_gaps_in_new_rows(settings):
    signal, X = planted(n=30)
    X = spoiled(spoiled(X, 0.08, np.nan), 0.04, 25)
    model = rf.RobustPCA(**settings).fit(X[:120])
    np.testing.assert_allclose(
        model.inverse_transform(model.transform(X[120:])), signal[120:], atol=0.3
    )
    assert model.outliers_[X[:120] == 25].all()
    np.testing.assert_array_equal(model.low_rank_, rf.robust_pca(X[:120], **settings).low_rank)


def test_mcd_keeps_the_meanings_of_min_cov_det():
    X = np.random.default_rng(0).normal(size=(60, 2)) @ [[2, 1], [0, 1]]
    X[:12] += 20
    ours, theirs = (
        kind(support_fraction=0.75, random_state=0).fit(X) for kind in (rf.MCD, MinCovDet)
    )
    np.testing.assert_array_equal(ours.raw_support_, theirs.raw_support_)
    np.testing.assert_allclose(ours.raw_location_, theirs.raw_location_)
    np.testing.assert_allclose(ours.raw_covariance_, np.cov(X[ours.raw_support_].T, bias=True))
    np.testing.assert_allclose(ours.location_, X[ours.support_].mean(axis=0))
    np.testing.assert_allclose(ours.dist_, theirs.dist_, rtol=0.3, atol=0.1)
    np.testing.assert_allclose(ours.mahalanobis(X), ours.dist_)
    np.testing.assert_array_equal(ours.predict(X), ours.fit_predict(X))
    assert (ours.predict(X[:12]) == -1).all()


@pytest.mark.filterwarnings("ignore::rankfold.DataWarning")
@pytest.mark.parametrize("shape", [(100, 4), (12, 30)])
def test_mcd_precision_and_score_follow_from_its_covariance(shape):
    X = np.random.default_rng(0).normal(size=shape) * np.arange(1, shape[1] + 1)
    model = rf.MCD().fit(X)
    np.testing.assert_allclose(model.precision_ @ model.covariance_, np.eye(shape[1]), atol=1e-9)
    densities = stats.multivariate_normal(model.location_, model.covariance_).logpdf(X)
    assert model.score(X) == pytest.approx(np.median(densities))


def test_a_search_finds_that_mcd_must_leave_the_outliers_out():
    X = np.random.default_rng(0).normal(size=(300, 3))
    X[::4] += 15
    search = GridSearchCV(rf.MCD(), {"support_fraction": [1.0, 0.9, 0.6]}, cv=3).fit(X)
    assert search.best_params_ == {"support_fraction": 0.6}


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_a_pickled_pipeline_keeps_frames_and_names(library):
    X = spoiled(planted()[1], 0.1, np.nan)
    frame = library.DataFrame({f"x{j}": column for j, column in enumerate(X.T)})
    pipeline = make_pipeline(rf.LowRankImputer(), rf.RobustPCA(), rf.LowRankSVD(2))
    scores = pipeline.set_output(transform=library.__name__).fit(frame).transform(frame)
    assert isinstance(scores, library.DataFrame)
    assert list(scores.columns) == ["lowranksvd0", "lowranksvd1"]
    assert list(pipeline[1].feature_names_in_) == list(pipeline[1].result_.cleaned.columns)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(pipeline)).transform(frame), scores)


@pytest.mark.parametrize("kind", [rf.LowRankSVD, rf.RobustPCA, rf.MCD])
def test_a_text_column_is_named(kind):
    with pytest.raises(rf.InputError, match="'city'"):
        kind().fit(pd.DataFrame(planted()[1]).add_prefix("x").assign(city="Oslo"))


def test_masked_cells_are_gaps():
    X = planted()[1]
    masked = np.ma.masked_equal(spoiled(X, 0.1, -999), -999)
    np.testing.assert_allclose(rf.LowRankImputer().fit_transform(masked), X, atol=0.4)


def test_random_state_is_the_functions_seed_or_draws_one():
    X = np.random.default_rng(0).normal(size=(3000, 12))
    support = rf.MCD(random_state=5).fit(X).raw_support_
    np.testing.assert_array_equal(support, rf.robust_covariance(X, rng=5).support)
    assert (support != rf.MCD(random_state=6).fit(X).raw_support_).any()
    first, second = (rf.MCD(random_state=np.random.RandomState(1)).fit(X) for _ in range(2))
    np.testing.assert_array_equal(first.dist_, second.dist_)
