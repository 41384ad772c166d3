"""Neighbours, which a catalogue of many small communities needs beside its factors."""

import numpy as np
import pandas as pd
import pytest
from files.saved_models import communities, with_few_vectors

import rankfold as rf


@pytest.fixture(scope="module")
def log():
    return communities(200)


@pytest.fixture(scope="module")
def fit(log):
    return with_few_vectors(log)


def test_they_find_the_communities_that_the_factors_cannot_hold(fit, log):
    assert fit.neighbours
    home = log.groupby("user").home.first()
    U, V = fit.factors
    by_factors = pd.DataFrame(U.to_numpy()[:500] @ V.to_numpy().T, U.index[:500], V.index)
    seen = pd.crosstab(log.user, log.item).reindex_like(by_factors) > 0
    first = by_factors.mask(seen).idxmax(axis=1)
    whole = fit.recommend(first.index, 1).set_index("user").item
    alone, beside = ((top // 8 == home[top.index]).mean() for top in (first, whole))
    assert beside > max(alone, 0.95)
    assert "neighbours" in repr(fit)


def test_the_scores_are_those_of_the_formula(fit, log):
    model, blend = fit._ranker.model, fit._ranker.blend
    X = np.zeros(fit.shape)
    X[fit.cells.rows, fit.cells.columns] = 1 + np.log(fit.cells.values)
    r, d = (sums + 0.1 * sums.mean() for sums in (X.sum(axis=1), X.sum(axis=0)))
    inputs = d ** -model.powers[1]
    A, boost = r[:, np.newaxis] ** -model.powers[0] * X * inputs, inputs / model.inputs
    V = (model.vectors / boost[:, np.newaxis])[:, :128]
    values, gains = model.values[:128], model.gains[:128]
    y = X[:40] ** model.recipe.contrast * inputs
    head = (y @ V + model.prior[:128]) * gains
    rest = (y @ A.T @ A - y @ V * values @ V.T) * blend.weight * gains.mean() / values[-1]
    typical = np.exp(np.average(np.log(d), weights=X.sum(axis=0)))
    expected = (head @ V.T + rest) * boost * (d / typical) ** blend.popularity
    expected /= np.linalg.norm(head, axis=1, keepdims=True)
    users, items = np.divmod(np.random.default_rng(0).permutation(expected.size), fit.shape[1])
    found = fit.predict(fit.labels.rows[users], fit.labels.columns[items])
    np.testing.assert_allclose(found, expected[users, items], atol=1e-4 * expected.max())


def test_every_way_to_ask_gives_the_same_scores(fit, log):
    items = log.item.unique()
    for user in 0, 77:
        own = log.item[log.user == user]
        scores = pd.Series(fit.predict(user, items), items)
        best = pytest.approx(scores.drop(own).nlargest(5).to_dict(), abs=1e-3)
        several = fit.recommend([3, user], 5)[5:].set_index("item").score.to_dict()
        assert fit.recommend(user, 5) == best
        assert several == best
        assert fit.recommend(own.value_counts().to_dict(), 5) == best
        assert list(fit.recommend(user, 5, repeats=True)) == scores.nlargest(5).index.tolist()
        few = np.setdiff1d(items[:60], own)
        assert list(fit.recommend(user, 5, among=few)) == scores[few].nlargest(5).index.tolist()
    assert np.isfinite([*fit.recommend(liked=[]).values()]).all()


def test_a_model_without_its_events_ranks_by_its_factors_and_says_so(fit, tmp_path):
    fit.save(tmp_path / "whole.npz")
    assert rf.load(tmp_path / "whole.npz").recommend(5) == fit.recommend(5)
    fit.save(tmp_path / "bare.npz", data=False)
    bare = rf.load(tmp_path / "bare.npz")
    assert not bare.neighbours
    assert "factors alone" in " ".join(bare.describe())
    U, V = fit.factors
    own = pd.Series(fit.cells.values, V.index[fit.cells.columns])[fit.cells.rows == 5]
    expected = (V @ U.iloc[5]).drop(own.index).nlargest(10).to_dict()
    assert bare.recommend(own.to_dict()) == pytest.approx(expected, abs=1e-3)


def test_a_given_rank_keeps_the_factors_the_whole_score(log):
    assert not with_few_vectors(log, rank=64).neighbours


def test_a_few_broad_tastes_need_none():
    rng = np.random.default_rng(0)
    taste = rng.normal(size=(600, 3)) @ rng.normal(size=(3, 3000))
    assert not rf.complete(
        rf.Ratings(*np.nonzero(taste + rng.normal(size=taste.shape) > 5))
    ).neighbours
