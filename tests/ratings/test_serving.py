"""The ways to ask for lists, which must all agree with the vectors."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import rankfold as rf


@pytest.fixture(scope="module")
def events():
    rng = np.random.default_rng(0)
    taste = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 60))
    users, items = np.nonzero(taste + rng.normal(size=taste.shape) > 0.8)
    stars = np.clip(np.round(rng.normal(2 + taste[users, items], 0.7)), 1, 5)
    return pd.DataFrame({"user": users + 1, "item": items + 1, "stars": stars})


@pytest.fixture(scope="module", params=["ratings", "log"])
def fit(request, events):
    stars = events.stars if request.param == "ratings" else None
    return rf.complete(rf.Ratings(events.user, events.item, stars))


def test_lists_are_the_largest_products_of_the_factors(fit, events):
    U, V = fit.factors
    assert (U.index.tolist(), V.shape) == (events.user.unique().tolist(), (60, U.shape[1]))
    scores = (V @ U.loc[7]).drop(events.item[events.user == 7])
    best = fit.recommend(7, 5)
    assert list(best) == scores.nlargest(5).index.tolist()
    assert best == pytest.approx(scores.nlargest(5).to_dict(), abs=1e-4)
    everybody = fit.recommend(n=5)
    assert everybody.item[everybody.user == 7].tolist() == list(best)
    assert everybody.merge(events).empty
    if fit.values_are == "events":
        np.testing.assert_allclose(fit.predict(7, scores.index), scores, atol=1e-4)


@pytest.mark.parametrize("among", [range(1, 8), np.arange(1, 55), {3, 4, 5, 30}, []])
@pytest.mark.parametrize("user", [7, {2: 5}])
def test_among_and_exclude_only_filter(fit, user, among):
    whole = list(fit.recommend(user, 60))
    wanted = [item for item in whole if item in among and item not in (4, whole[0])]
    assert list(fit.recommend(user, 5, among=among, exclude=[4, whole[0], 999])) == wanted[:5]
    assert list(fit.recommend(user, 5, exclude=whole[0])) == whole[1:6]
    assert set(fit.recommend(n=5, among=among).item) <= set(among)


@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Series, pd.Index, pl.Series, iter])
def test_several_users_get_a_frame_in_their_order(fit, kind):
    found = fit.recommend(kind([5, 2, 4, 2]), 3)
    assert found.user.tolist() == [5] * 3 + [2] * 3 + [4] * 3
    assert found.item.tolist() == [item for user in (5, 2, 4) for item in fit.recommend(user, 3)]


def test_a_series_holds_ids_or_ratings_as_it_was_made(fit, events):
    for ids in events.user.drop_duplicates()[1:4], events.user[-90:], events.user[-90:] * 1.0:
        if ids.dtype == float and fit.values_are == "events":
            continue
        assert fit.recommend(ids, 1).user.tolist() == ids.unique().tolist()
    own = events[events.user == 7].set_index("item").stars
    for rated in own, own.astype(int), pd.Series(own.astype(int).to_dict()):
        assert fit.recommend(rated) == fit.recommend(own.to_dict())


def test_a_stranger_among_users_gets_the_list_for_anybody(fit, events):
    with pytest.warns(rf.DataWarning, match="1, such as 999"):
        found = fit.recommend([3, 999], 4)
    assert found.item[found.user == 999].tolist() == list(fit.recommend(liked=[], n=4))
    assert fit.recommend([]).empty


def test_new_users_are_served_alike_in_every_form(fit, events):
    own = events[events.user.isin([7, 9])]
    stars = own.stars if fit.values_are == "ratings" else None
    found = fit.recommend(rf.Ratings(own.user + 1000, own.item, stars), 4)
    values = own.stars if fit.values_are == "ratings" else np.ones(len(own))
    rated = pd.Series(np.asarray(values), own.item)[own.user.to_numpy() == 9].to_dict()
    assert found.item[found.user == 1009].tolist() == list(fit.recommend(rated, 4))
    assert list(fit.recommend(rated, 4)) == list(fit.recommend(9, 4))
    unrated = fit.recommend(rf.Ratings(["new"] * 2, [3, 8]), 4)
    assert unrated.item.tolist() == list(fit.recommend(liked=[3, 8], n=4))
    assert not {3, 8} & set(fit.recommend(liked=[3, 8], n=60))


def test_repeats_lists_the_largest_products_of_all(fit, events):
    U, V = fit.factors
    best = (V @ U.loc[7]).nlargest(8).index.tolist()
    assert set(best) & set(events.item[events.user == 7])
    assert list(fit.recommend(7, 8, repeats=True)) == best
    assert fit.recommend([3, 7], 8, repeats=True).item.tolist()[8:] == best
    assert list(fit.recommend(7, 7, repeats=True, exclude=best[0])) == best[1:]


def test_a_known_users_new_events_add_to_their_history(fit, events):
    own, rated = events[events.user == 7], fit.values_are == "ratings"
    history = dict(zip(own.item, own.stars if rated else np.ones(len(own)), strict=True))
    fresh, again = next(iter(fit.recommend(7))), own.item.iloc[0]
    given = rf.Ratings([7, "new", 7], [fresh, fresh, again], [5, 5, 1] if rated else None)
    found = fit.recommend(given, 5)
    history |= {fresh: 5, again: 1} if rated else {fresh: 1, again: 2}
    for user, whole in (7, history), ("new", {fresh: history[fresh]}):
        listed = found[found.user == user].set_index("item").score.to_dict()
        assert listed == pytest.approx(fit.recommend(whole, 5), abs=1e-4)


def test_similar_items_are_those_of_the_same_users(fit, events):
    chosen = pd.crosstab(events.user, events.item).corr()
    near = fit.similar(11, 5)
    assert 11 not in near
    assert sorted(near.values(), reverse=True) == list(near.values())
    assert chosen.loc[11, list(near)].min() > chosen[11].quantile(0.7)
    other = next(iter(near))
    assert fit.similar(other, 60)[11] == pytest.approx(near[other], abs=1e-5)


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.predict(["1"], [2]),
        lambda fit: fit.predict([1, 2], [2, "3"]),
        lambda fit: fit.recommend("1"),
        lambda fit: fit.recommend(["1", "2"]),
        lambda fit: fit.recommend({"1": 5}),
        lambda fit: fit.recommend(liked=["1"]),
        lambda fit: fit.recommend(1, exclude=["1"]),
        lambda fit: fit.similar("1"),
        lambda fit: fit.fold_in({"1": 5}),
    ],
)
def test_ids_of_the_wrong_kind_are_refused(fit, ask):
    with pytest.raises(rf.InputError, match=r"ids are numbers.*\(str\)"):
        ask(fit)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.recommend(1, liked=[2]), "either user or liked"),
        (lambda fit: fit.recommend(liked={2: 5}), "liked lists items"),
        (lambda fit: fit.recommend(1, by="stars"), "choice"),
        (lambda fit: fit.recommend(liked=[[1]]), "hashable"),
        (lambda fit: fit.recommend(pd.DataFrame({"a": [1]})), "rankfold.Ratings"),
        (lambda fit: fit.recommend(1, among=np.arange(60) > 9), "boolean mask"),
        (lambda fit: fit.recommend(1, exclude=[True, False] * 30), "boolean mask"),
        (lambda fit: fit.recommend(liked=pd.Series(range(60)) > 9), "boolean mask"),
        (lambda fit: fit.similar(999), "never seen"),
        (lambda fit: fit.similar([1, 2]), "one item"),
    ],
)
def test_bad_requests_are_named(fit, ask, message):
    with pytest.raises(rf.InputError, match=message):
        ask(fit)


def test_tuples_are_ids_where_the_ids_are_tuples(events):
    users, items = ([("x", id) for id in events[side]] for side in ("user", "item"))
    fit, plain = (
        rf.complete(rf.Ratings(users, items)),
        rf.complete(rf.Ratings(events.user, events.item)),
    )
    assert [id for _, id in fit.recommend(("x", 7))] == list(plain.recommend(7))
    assert [id for _, id in fit.similar(("x", 7))] == list(plain.similar(7))


def test_a_sparse_matrix_is_served_by_position(events):
    X = sparse.csr_array((np.ones(len(events)), (events.user, events.item)))
    fit = rf.complete(X)
    U, V = fit.factors
    assert next(iter(fit.recommend(7))) == np.where(X[[7]].toarray()[0], -np.inf, V @ U[7]).argmax()
    assert fit.recommend(X[[7, 9]], 3).item.tolist() == fit.recommend([7, 9], 3).item.tolist()


def test_a_model_without_its_data_holds_no_user_and_serves_new_ones(events, tmp_path):
    fit = rf.complete(rf.Ratings("person " + events.user.astype(str), events.item, events.stars))
    fit.save(tmp_path / "model.npz", data=False)
    assert "person" not in (tmp_path / "model.npz").read_bytes().decode("latin-1").replace("\0", "")
    for model in rf.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(fit)):
        assert model.recommend({3: 5, 8: 1}) == fit.recommend({3: 5, 8: 1})
        assert model.similar(3) == fit.similar(3)
        assert model.validation.to_dict() == fit.validation.to_dict()
        pd.testing.assert_frame_equal(model.factors.items, fit.factors.items)
    model = rf.load(tmp_path / "model.npz")
    for ask in model.recommend, lambda: model.recommend("person 1"), lambda: model.factors.users:
        with pytest.raises(rf.InputError, match="saved without"):
            ask()
