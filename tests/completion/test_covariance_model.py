"""The mixture's kernel against the textbook formulas, and the model on real tables."""

import numpy as np
import pytest
from scipy.stats import multivariate_t
from sklearn import datasets
from sklearn.impute import KNNImputer

import rankfold as rf
from rankfold._models.factor.exact import possible_ranks
from rankfold._models.protocols import Observed
from rankfold._models.student import em
from rankfold._models.student.batch import NEGLIGIBLE
from rankfold._models.student.mixture import DF, NO_GROUPS, Mixture


@pytest.fixture(params=[0, np.inf], ids=["thin rows by their cells", "all rows by their gaps"])
def either_route(request, monkeypatch):
    monkeypatch.setattr("rankfold._models.student.mixture._SECOND_ROUTE", request.param)


def mixture_of(weights, means, precisions):
    return Mixture(weights, means, precisions, np.linalg.slogdet(precisions)[1])


def condition(mixture, X, limits=None, groups=NO_GROUPS):
    out = np.zeros((2, *X.shape))
    mixture.condition(Observed(X, limits)).add_forecasts(out, np.ones(X.shape[1]), groups)
    return out


def slow_conditional(mixture, row):
    """Condition each Student law through the inverse of the observed block."""
    seen = ~np.isnan(row)
    shares, means, variances = [], [], []
    for weight, mean, P in zip(mixture.weights, mixture.means, mixture.precisions, strict=True):
        S = np.linalg.inv(P)
        known, cross, offset = S[np.ix_(seen, seen)], S[np.ix_(~seen, seen)], (row - mean)[seen]
        slope, distance = cross @ np.linalg.inv(known), offset @ np.linalg.solve(known, offset)
        shares.append(weight * multivariate_t(mean[seen], known, df=DF).pdf(row[seen]))
        means.append(mean[~seen] + slope @ offset)
        stretch = (DF + distance) / (DF + seen.sum() - 2)
        variances.append(stretch * np.diag(S[np.ix_(~seen, ~seen)] - slope @ cross.T))
    shares = np.where(np.array(shares) > NEGLIGIBLE * max(shares), shares, 0)
    shares, means = shares / shares.sum(), np.array(means)
    return shares @ means, shares @ (variances + means**2) - (shares @ means) ** 2


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("missing", [0.3, 0.8])
@pytest.mark.parametrize("components", [1, 3])
def test_the_kernel_gives_the_conditional_mean_and_variance(components, missing):
    rng = np.random.default_rng(components)
    roots = rng.standard_normal((components, 7, 14)) / 4
    weights = rng.dirichlet(np.full(components, 9))
    mixture = mixture_of(weights, rng.standard_normal((components, 7)) / 2, roots @ roots.mT)
    X = rng.standard_normal((30, 7))
    X[:, 1:][rng.random((30, 6)) < missing] = np.nan
    filled, variances = condition(mixture, X)
    for row, found, spread in zip(X, filled, variances, strict=True):
        mean, variance = slow_conditional(mixture, row)
        np.testing.assert_allclose(found[np.isnan(row)], mean, atol=1e-10)
        np.testing.assert_allclose(spread[np.isnan(row)], variance, rtol=1e-10)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("missing", [0.2, 0.7])
def test_leaving_out_a_group_is_the_same_as_hiding_it(missing):
    rng, groups = np.random.default_rng(0), np.array([0, 1, 4, 5, 6, 8, 9])
    roots = rng.standard_normal((3, 9, 18)) / 4
    mixture = mixture_of(np.array([0.2, 0.3, 0.5]), rng.standard_normal((3, 9)), roots @ roots.mT)
    X = rng.standard_normal((40, 9))
    X[(rng.random((40, 6)) < missing).repeat(np.diff(groups), axis=1)] = np.nan
    found = condition(mixture, X, groups=groups)
    for group in np.split(np.arange(9), groups[1:-1]):
        hidden = X.copy()
        hidden[:, group] = np.nan
        np.testing.assert_allclose(found[..., group], condition(mixture, hidden)[..., group], 1e-9)


def test_limits_give_the_moments_of_the_draws_that_keep_to_them():
    rng = np.random.default_rng(0)
    S = 0.7 ** np.abs(np.subtract.outer(range(4), range(4)))
    draws = rng.multivariate_normal(np.zeros(4), S, 400_000)
    limits = np.array([[-np.inf, -1, -np.inf, 0], [-0.5, 0.5, np.inf, np.inf]])
    kept = draws[((limits[0] < draws) & (draws < limits[1])).all(axis=1)]
    mixture = Mixture.single(np.zeros(4), np.linalg.inv(S))
    mean, variance = condition(mixture, np.full((1, 4), np.nan), limits[:, None])
    np.testing.assert_allclose(mean[0], kept.mean(axis=0), atol=0.02)
    np.testing.assert_allclose(variance[0], kept.var(axis=0), rtol=0.1)


@pytest.mark.usefixtures("either_route")
def test_the_moments_are_those_of_the_textbook_e_step():
    rng = np.random.default_rng(0)
    roots = rng.standard_normal((2, 7, 14)) / 4
    mixture = mixture_of(np.array([0.3, 0.7]), rng.standard_normal((2, 7)), roots @ roots.mT)
    X = rng.standard_normal((61, 7))
    X[:, 1:][rng.random((61, 6)) < rng.random((61, 1))] = np.nan
    expected = np.zeros((2, 9, 8))
    for row in X:
        seen, terms = ~np.isnan(row), np.zeros((2, 9, 8))
        for k, S in enumerate(np.linalg.inv(mixture.precisions)):
            mean, known = mixture.means[k], S[np.ix_(seen, seen)]
            pull = np.linalg.solve(known, (row - mean)[seen])
            filled = np.append(mean + S[:, seen] @ pull, 1)
            weight = (DF + seen.sum()) / (DF + pull @ known @ pull)
            terms[k, :8], terms[k, 8, 0] = weight * np.outer(filled, filled), 1
            terms[k, :7, :7] += S - S[:, seen] @ np.linalg.solve(known, S[seen])
            density = multivariate_t(mean[seen], known, df=DF).pdf(row[seen])
            terms[k] *= mixture.weights[k] * density
        terms[terms[:, 8, 0] < NEGLIGIBLE * terms[:, 8, 0].max()] = 0
        expected += terms / terms[:, 8, 0].sum()
    products, conditional, counts = mixture.condition(Observed(X)).moments()
    products[:, :7, :7] += conditional
    np.testing.assert_allclose(products, expected[:, :8], atol=1e-9)
    np.testing.assert_allclose(counts, expected[:, 8, 0], atol=1e-9)


def test_em_finds_a_planted_covariance():
    rng = np.random.default_rng(0)
    S = 0.8 ** np.abs(np.subtract.outer(range(5), range(5)))
    X = multivariate_t(np.arange(5) / 5, S, df=DF, seed=rng).rvs(20_000)
    X[rng.random(X.shape) < 0.3] = np.nan
    laws = Mixture.standard(5, 1)
    for _ in range(20):
        laws = em.step(laws, [Observed(X)], em.Ridge(1.0))[0]
    mixture = laws[0]
    np.testing.assert_allclose(np.linalg.inv(mixture.precisions[0]), S, atol=0.04)
    np.testing.assert_allclose(mixture.means[0], np.arange(5) / 5, atol=0.03)


@pytest.mark.parametrize("name", ["wine", "breast_cancer", "digits", "diabetes"])
def test_real_tables_are_filled_better_than_by_neighbours_and_within_their_intervals(name):
    X = getattr(datasets, f"load_{name}")().data
    X = X[:, X.std(axis=0) > 0]
    hidden = np.random.default_rng(0).random(X.shape) < 0.2
    fit = rf.complete(np.where(hidden, np.nan, X))
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    neighbours = KNNImputer(n_neighbors=8).fit_transform(np.where(hidden, np.nan, Z))
    assert np.linalg.norm((fit.filled - X) / X.std(axis=0)) < np.linalg.norm(neighbours - Z)
    low, high = fit.interval(*np.nonzero(hidden))
    assert 0.86 < np.mean((low <= X[hidden]) & (X[hidden] <= high)) < 0.95


def test_a_wide_table_is_filled_nearly_as_well_as_by_its_true_covariance():
    rng = np.random.default_rng(0)
    S = 0.8 ** np.abs(np.subtract.outer(range(20), range(20)))
    X = rng.multivariate_normal(np.zeros(20), S, 1500)[:, rng.permutation(20)].T
    X += 100 * rng.random(1500)
    hidden = rng.random(X.shape) < 0.1
    fit = rf.complete(np.where(hidden, np.nan, X))
    # Given both of its neighbours in the chain, a cell has deviation 0.47.
    assert np.std((fit.filled - X)[hidden]) < 0.58
    assert fit.validation.rmse == pytest.approx(np.std(((fit.filled - X) / X.std(0))[hidden]), 0.2)
    twin = np.where(rng.random(1500) < 0.5, np.nan, X[0])
    assert np.std(fit.fold_in(twin) - X[0]) < 0.3


def test_a_tall_table_is_fitted_on_a_sample_that_keeps_a_rare_column():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60_000, 1)) + 0.2 * rng.standard_normal((60_000, 3))
    gappy = X.copy()
    gappy[300:, 2] = np.nan
    assert np.std((rf.complete(gappy).filled - X)[300:, 2]) < 0.35


def test_an_observed_cell_is_predicted_as_if_it_were_a_gap():
    X = datasets.load_iris().data
    fit, row = rf.complete(X), X[7].copy()
    row[2] = np.nan
    assert fit.predict(7, 2) == pytest.approx(fit.fold_in(row)[2])


def test_a_table_of_full_rank_is_not_searched_for_exact_factors():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3)) @ rng.standard_normal((3, 6))
    X[rng.random(X.shape) < 0.2] = np.nan
    assert possible_ranks(X, [1, 2, 3, 4, 5]) == possible_ranks(X.T, [1, 2, 3, 4, 5]) == [3, 4, 5]
    assert possible_ranks(X + 1e-3 * rng.standard_normal(X.shape), [1, 2, 3, 4, 5]) == []
