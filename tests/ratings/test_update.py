"""New events, users and items without a refit, and items that only their features place."""

import numpy as np
import pandas as pd
import pytest
from files.saved_models import FOLDER, communities, made, with_few_vectors
from scipy import sparse

import rankfold as rf
from rankfold._ratings.features import Placer


def planted(seed=0, users=900, items=300):
    """Events in no order, with stars. An item's appeal follows its genre, and a wave in its age."""
    rng = np.random.default_rng(seed)
    features = pd.DataFrame({"genre": rng.choice([*"abc"], items), "age": rng.random(items)})
    V = np.column_stack([pd.get_dummies(features.genre) * 1.5, np.cos(2 * np.pi * features.age)])
    taste = rng.normal(size=(users, 4)) @ (V + 0.2 * rng.normal(size=V.shape) - V.mean(axis=0)).T
    who, what = np.nonzero(taste + rng.gumbel(size=taste.shape) > 3)
    stars = rng.normal(taste[who, what] + rng.normal(0, 0.5, items)[what], 0.5)
    log = pd.DataFrame({"user": who, "item": what, "stars": stars})
    return log.sample(frac=1, random_state=0), features, taste


def events(log, rated=False, **more):
    return rf.Ratings(log.user, log.item, log.stars if rated else None, **more)


def worth(fit, taste, **ask):
    top = fit.recommend(n=10, **ask)
    return taste[top.user, top.item].mean()


def table(fit):
    cells = fit.cells
    pairs = pd.MultiIndex.from_arrays(map(fit.labels.names, (cells.rows, cells.columns), (0, 1)))
    return pd.Series(cells.values, pairs).sort_index()


@pytest.mark.parametrize("rated", [False, True])
@pytest.mark.parametrize("new", ["events", "user", "item"])
def test_an_update_is_nearly_a_refit(new, rated):
    log, _, taste = planted()
    test, log = log[:3000], log[3000:]
    late = log.get(new, log.index) % 13 < 3
    # The planted rank, since a fit's own choice moves its error by more than an update does.
    old, refit = (rf.complete(events(some, rated), 5 * rated or None) for some in (log[~late], log))
    before = old.recommend(5)
    fit = old.update(events(log[late], rated))
    assert fit.first_ranker
    assert worth(fit, taste) > 0.98 * worth(refit, taste)
    pd.testing.assert_series_equal(table(fit), table(refit))
    assert old.recommend(5) == before
    if rated:
        stale, own, best = (
            np.std(each.predict(test.user, test.item) - test.stars) for each in (old, fit, refit)
        )
        assert own < min(stale, 1.01 * best)
        assert 0.86 < test.stars.between(*fit.interval(test.user, test.item)).mean() < 0.94


@pytest.mark.parametrize("settings", [{"rank": 5}, {"method": "als", "rank": 5}])
def test_many_small_updates_do_not_drift(settings):
    log, _, taste = planted(1)
    test, first, rest = log[:3000], log[3000:15_000], log[15_000:]
    fit = rf.complete(events(first, True), **settings)
    fit.recommend(0)
    stale = np.std(fit.predict(test.user, test.item) - test.stars)
    for day in range(12):
        fit = fit.update(events(rest[day::12], True))
    refit = rf.complete(events(log[3000:], True), **settings)
    own, best = (np.std(each.predict(test.user, test.item) - test.stars) for each in (fit, refit))
    assert own - best < 0.4 * (stale - best)
    assert worth(fit, taste) > 0.96 * worth(refit, taste)


def test_an_exact_fit_stays_exact():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 2)) @ rng.normal(size=(2, 60))
    users, items = np.nonzero(rng.random(X.shape) < 0.5)
    late = (users >= 80) | (items >= 55)
    old, new = (rf.Ratings(users[at], items[at], X[users, items][at]) for at in (~late, late))
    filled = rf.complete(old).update(new).filled.sort_index().sort_index(axis=1)
    np.testing.assert_allclose(filled, X, atol=1e-3)


def test_neighbours_follow_an_update():
    log = communities(250)
    fit = with_few_vectors(log[log.home < 200]).update(events(log[log.home >= 200]))
    top = fit.recommend(log.user[log.home >= 200].unique(), 1)
    assert fit.neighbours
    assert (top["item"] // 8 == top["user"] // 6).mean() > 0.9


def test_counts_add_up_and_a_rating_replaces_the_earlier_one():
    old, new = ([1, 1, 2], [*"aba"]), ([1, "ann", 1], [*"bbc"])
    clicks = rf.complete(rf.Ratings(*old)).update(rf.Ratings(*new))
    stars = rf.complete(rf.Ratings(*old, [1, 5, 3])).update(rf.Ratings(*new, [2, 4, 4]))
    assert (clicks.labels.rows.tolist(), clicks.labels.columns.tolist()) == (
        [1, 2, "ann"],
        [*"abc"],
    )
    np.testing.assert_array_equal(
        np.nan_to_num(clicks.cells.to_table()), [[1, 2, 1], [1, 0, 0], [0, 1, 0]]
    )
    assert stars.filled.loc[1].tolist() == [1, 2, 4]
    assert set(clicks.recommend("ann")) == {"a", "c"}


def test_a_wild_new_rating_is_not_learnt_from():
    log, _, _ = planted()
    fit, item = rf.complete(events(log, True)), log.item.iloc[0]
    with pytest.warns(rf.DataWarning, match="999"):
        after = fit.update(rf.Ratings([0], [item], [999]))
    assert after.predict(1, item) == pytest.approx(fit.predict(1, item), abs=0.05)


@pytest.mark.parametrize("with_times", [False, True])
def test_new_events_are_a_users_latest(with_times, tmp_path):
    rng = np.random.default_rng(0)
    genres = np.repeat(rng.integers(10, size=(600, 2)), 10, axis=1)
    items = (30 * genres + rng.integers(30, size=genres.shape)).ravel()
    fit = rf.complete(rf.Ratings(np.arange(12_000) // 20, items, times=np.arange(12_000)))
    genre = min(set(range(10)) - set(genres[0]))
    new = rf.Ratings([0] * 6, 30 * genre + np.arange(6), times=[12_001] * 6 if with_times else None)
    after = fit.update(new)
    for top in after.recommend(0, 5), fit.recommend(new, 5).item:
        assert {item // 30 for item in top} == {genre}
    assert after.cells.times.max() == (12_001 if with_times else fit.cells.times.max())
    for data in True, False:
        after.save(tmp_path / "model.npz", data=data)
        assert rf.load(tmp_path / "model.npz").recommend(liked=[1, 31]) == after.recommend(
            liked=[1, 31]
        )
        assert ("data.times" in np.load(tmp_path / "model.npz")) == data


def test_a_sparse_matrix_grows_by_position():
    log, _, _ = planted()
    X = sparse.csr_array((np.ones(len(log)), (log.user, log.item)))
    fit = rf.complete(X[:800, :280])
    new = log[(log.user >= 800) | (log.item >= 280)]
    by_matrix = fit.update(sparse.coo_array((np.ones(len(new)), (new.user, new.item))))
    by_ids = fit.update(events(new))
    for each in by_matrix, by_ids:
        np.testing.assert_array_equal(np.nan_to_num(each.cells.to_table()), X.toarray())
        assert isinstance(each.factors.items, np.ndarray)
    with pytest.raises(rf.InputError, match="by position"):
        fit.update(rf.Ratings(["ann"], [1]))


@pytest.mark.parametrize("name", ["completion_log", "completion_ratings"])
def test_a_model_from_format_2_can_be_updated_and_saved(name, tmp_path):
    fit = rf.load(FOLDER / "2" / f"{name}.npz").update(rf.Ratings([99, 99], ["a", "z"], [1, 1]))
    fit.save(tmp_path / "model.npz")
    assert rf.load(tmp_path / "model.npz").recommend(99) == fit.recommend(99)
    assert set(fit.recommend(99)) == {*"bcdef"}


def test_bad_updates_are_named(tmp_path):
    stars = rf.complete(rf.Ratings([1, 1, 2], [7, 8, 7], [1, 5, 3]))
    stars.save(tmp_path / "model.npz", data=False)
    for fit, given, message in [
        (stars, rf.Ratings([1], [7]), "fitted on ratings, and these are events"),
        (stars, rf.Ratings([1], ["7"], [1]), r"ids are numbers.*\(str\)"),
        (stars, {7: 5}, "takes rankfold.Ratings"),
        (stars, sparse.eye_array(2), "by id"),
        (rf.load(tmp_path / "model.npz"), rf.Ratings([1], [7], [1]), "needs the events"),
    ]:
        with pytest.raises(rf.InputError, match=message):
            fit.update(given)


@pytest.mark.parametrize("rated", [False, True])
@pytest.mark.parametrize("when", ["fit", "update", "in two parts"])
def test_features_place_items_that_nobody_has_chosen(when, rated):
    log, features, taste = planted()
    new, old = np.arange(240, 300), events(log[log.item < 240], rated)
    if when == "fit":
        fit = rf.complete(old, item_features=features.sample(frac=1, random_state=0))
    elif when == "update":
        fit = rf.complete(old).update(None, item_features=features)
    else:
        fit = rf.complete(old, item_features=features[:270])
        fit = fit.update(None, item_features=features[260:].iloc[:, ::-1])
    best = np.sort(taste[:, new])[:, -10:].mean()
    assert worth(fit, taste, among=new) > 0.8 * best
    assert "placed by their features: 60" in repr(fit)
    assert "unknowable" not in repr(fit)
    assert (features.genre[list(fit.similar(250, 5))] == features.genre[250]).all()
    if rated:
        found = fit.predict(np.repeat(fit.labels.rows, 60), np.tile(new, fit.shape[0]))
        assert np.corrcoef(found, taste[fit.labels.rows][:, new].ravel())[0, 1] > 0.7


def test_beside_neighbours_a_placed_item_is_scored_by_the_factors():
    fit = made("completion_catalogue")
    assert fit.neighbours
    U, V = fit.factors
    new = V.index[fit.placed]
    assert np.corrcoef(fit.predict(0, new), V.loc[new] @ U.loc[0])[0, 1] > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_the_ridge_is_as_good_as_one_chosen_by_leaving_each_item_out(seed):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(260, 30))
    Z -= Z[:60].mean(axis=0)
    truth = 1 + Z @ rng.normal(0, 0.15, (30, 20))
    V = rng.normal(truth)

    def ridge(rows, penalty, new):
        A, B = Z[rows] - Z[rows].mean(axis=0), V[rows] - V[rows].mean(axis=0)
        weights = np.linalg.solve(A.T @ A + penalty * np.eye(30), A.T @ B)
        return V[rows].mean(axis=0) + (Z[new] - Z[rows].mean(axis=0)) @ weights

    def left_out(penalty):
        return sum(((ridge(np.delete(old, i), penalty, i) - V[i]) ** 2).sum() for i in old)

    old, new = np.arange(60), np.arange(60, 260)
    expected = ridge(old, min(np.logspace(0, 3, 13), key=left_out), new)
    found = Placer(old, new, Z[old], Z[new]).placed(V)
    np.testing.assert_array_equal(found[old], V[old])
    assert np.std(found[new] - truth[new]) < 1.02 * np.std(expected - truth[new])


def test_a_model_without_its_data_holds_no_text_of_the_features(tmp_path):
    fit = made("completion_catalogue")
    for data in True, False:
        fit.save(tmp_path / "model.npz", data=data)
        text = (tmp_path / "model.npz").read_bytes().replace(b"\0", b"")
        assert (b"rare maker" in text) == data
        assert len(rf.load(tmp_path / "model.npz").recommend(liked="a", among=["item 1605"])) == 1


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.eye(2), "pandas data frame"),
        (pd.DataFrame({"size": [1, 2]}, [7, 7]), "7 twice"),
        (pd.DataFrame({"size": [1, 2]}), "set_index"),
        (pd.DataFrame({"size": [1, 2]}, ["7", "8"]), "ids are numbers"),
        (pd.DataFrame({"sku": ["p", "q"]}, [7, 8]), "item_features.*no column to learn"),
    ],
)
def test_bad_features_are_named(features, message):
    with pytest.raises(rf.InputError, match=message):
        rf.complete(rf.Ratings([1, 1, 2], [7, 8, 7]), item_features=features)


def test_features_are_for_ratings_and_keep_their_columns():
    features = pd.DataFrame({"size": [1.5, 2, np.nan]}, [7, 8, 9])
    with pytest.raises(rf.InputError, match="is for ratings"):
        rf.complete(np.eye(3), item_features=features)
    fit = rf.complete(rf.Ratings([1, 1, 2], [7, 8, 7]), item_features=features)
    assert list(fit.recommend(1)) == [9]
    with pytest.raises(rf.InputError, match="no column labelled 'sise'"):
        fit.update(None, item_features=features.set_axis(["sise"], axis=1))
