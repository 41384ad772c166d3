"""A completion of ratings: ids, new users and recommendations."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import rankfold as rf


@pytest.fixture(scope="module")
def stars():
    rng = np.random.default_rng(0)
    taste = rng.standard_normal((300, 2)) @ rng.standard_normal((2, 120)) * 0.6
    values = np.clip(np.round(3.3 + taste + 0.6 * rng.standard_normal(taste.shape)), 1, 5)
    table = pd.DataFrame(values).add_prefix("item ").add_prefix("user ", axis=0)
    return table, rng.random(table.shape) < 0.3


def ratings_of(table, rated):
    rows, columns = np.nonzero(rated)
    return rf.Ratings(table.index[rows], table.columns[columns], table.to_numpy()[rated])


@pytest.fixture(scope="module")
def fit(stars):
    return rf.complete(ratings_of(*stars))


def test_intervals_hold_their_level_and_keep_to_the_scale(stars, fit):
    unseen = ratings_of(stars[0], ~stars[1])
    low, high = fit.interval(unseen.users, unseen.items)
    assert 0.87 < np.mean((low <= unseen.values) & (unseen.values <= high)) < 0.93
    assert (low.min(), high.max()) == (1, 5)
    errors = fit.predict(unseen.users, unseen.items) - unseen.values
    assert fit.validation.rmse == pytest.approx(np.std(errors), rel=0.1)


@pytest.mark.parametrize("settings", [{}, {"method": "als", "rank": 3}])
def test_predictions_follow_the_units(stars, settings):
    table, rated = stars
    plain, scaled = (rf.complete(ratings_of(table * k, rated), **settings) for k in (1, 20))
    pd.testing.assert_frame_equal(scaled.filled / 20, plain.filled, atol=1e-3)


def test_an_item_that_nobody_rated_gets_the_prior(fit):
    cells = ["user 0", "user 0"], ["item 0", "unheard of"]
    assert fit.determined(*cells).tolist() == [True, False]
    assert fit.predict("nobody", "unheard of") == pytest.approx(3.3, abs=0.3)
    assert np.isfinite(fit.interval(*cells)).all()


@pytest.mark.parametrize("dense", [False, True])
def test_recommendations_are_the_best_unrated_items(stars, fit, dense):
    table, rated = stars
    fit = rf.complete(table.where(rated)) if dense else fit
    unrated = fit.filled.loc["user 4", table.columns[~rated[4]]]
    by = {} if dense else {"by": "rating"}
    best, everyone = fit.recommend("user 4", 5, **by), fit.recommend(n=5, **by)
    assert best == pytest.approx(unrated[list(best)].to_dict())
    assert list(best.values()) == pytest.approx(unrated.nlargest(5).tolist())
    assert everyone[everyone.user == "user 4"].item.tolist() == list(best)
    assert len(fit.recommend("user 4", 10**9)) == len(unrated)


def test_a_new_user_is_folded_in_from_any_form(stars, fit):
    known = stars[0].iloc[7, :40]
    filled = fit.fold_in(known.to_dict())
    assert np.std((filled - stars[0].iloc[7])[stars[0].columns[40:]]) < 0.8
    as_ratings = rf.Ratings(["new"] * 40, known.index, known)
    for rows in (as_ratings, known.to_frame("new").T):
        np.testing.assert_allclose(fit.fold_in(rows).loc["new"], filled, rtol=1e-6)
    best = list(fit.recommend(known.to_dict(), 3, by="rating").values())
    assert best == pytest.approx(filled.drop(known.index).nlargest(3).tolist())


def test_unknown_items_and_users_are_skipped_with_notice(fit):
    with pytest.warns(rf.DataWarning, match="Skipped item 'unheard of'"):
        assert fit.recommend({"unheard of": 5}) == fit.recommend({})
    with pytest.warns(rf.DataWarning, match="no ratings"):
        assert fit.recommend("nobody") == fit.recommend({})
    with pytest.raises(rf.InputError, match="'item 0' is not a finite number"):
        fit.recommend({"item 0": "good"})


def test_a_stored_zero_of_a_sparse_matrix_is_an_observation(stars):
    table, rated = stars
    values = table.to_numpy() - 3
    fit = rf.complete(scipy.sparse.csr_array((values[rated], np.nonzero(rated)), values.shape))
    assert fit.summary()["observed"] == rated.sum()
    assert not fit.filled[rated & (values == 0)].any()
