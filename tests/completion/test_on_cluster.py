import os
import signal

import numpy as np
import pandas as pd
import pytest

import rankfold as rf
from rankfold._models.factor.variational import BayesianFit
from rankfold._stats import sampling

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(host="127.0.0.1", **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_CELLS", 2**15)


@pytest.fixture(params=["disk", "cluster"])
def place(request, tmp_path):
    def mapped(X):
        np.save(tmp_path / "X.npy", X)
        return np.load(tmp_path / "X.npy", mmap_mode="r")

    if request.param == "disk":
        return mapped
    request.getfixturevalue("client")
    return lambda X: da.from_array(X, chunks=(len(X) // 3, 5))


def planted(shape=(9000, 16), noise=0.3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1]))
    X += noise * rng.normal(size=shape)
    return X, np.where(rng.random(shape) < 0.25, np.nan, X)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("method", ["auto", "bayes"])
def test_a_sample_fills_a_long_table_as_well_as_all_of_it_does(place, method, tmp_path):
    truth, X = planted()
    X[7, 1:] = np.nan
    given, gaps = place(X), np.nonzero(np.isnan(X))
    fit, whole = rf.complete(given, method=method), rf.complete(X, method=method)
    assert fit.sample.shape[0] < len(X) / 4
    assert type(fit.filled) is type(given)
    filled = np.asarray(fit.filled)
    np.testing.assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])
    assert rms((filled - truth)[gaps]) < 1.02 * rms((whole.filled - truth)[gaps])
    np.testing.assert_allclose(fit.predict(*gaps), filled[gaps], atol=1e-4)
    low, high = fit.interval(*gaps)
    assert np.mean((low <= truth[gaps]) & (truth[gaps] <= high)) == pytest.approx(0.9, abs=0.04)
    assert fit.validation.rmse == pytest.approx(whole.validation.rmse, rel=0.25)
    assert fit.rank == 3
    some = gaps[0][:200], gaps[1][:200]
    np.testing.assert_array_equal(fit.determined(*some), whole.determined(*some))
    assert fit.summary()["undetermined"]["rows"] == whole.summary()["undetermined"]["rows"]
    assert str(fit).splitlines()[1][:40] == str(whole).splitlines()[1][:40]
    fit.save(tmp_path / "sample.npz", data=False)
    np.testing.assert_allclose(rf.load(tmp_path / "sample.npz").fold_in(X[:9]), filled[:9], 0, 1e-4)
    np.testing.assert_allclose(fit.pca.s, whole.pca.s, rtol=0.01)
    assert list(fit.recommend(7, 2)) == (1 + np.argsort(-filled[7, 1:])[:2]).tolist()


def test_an_exact_table_stays_exact_even_in_a_column_that_is_seldom_seen(place):
    truth, X = planted(noise=0)
    X[8:, 0], X[:8] = np.nan, truth[:8]
    fit = rf.complete(place(X))
    enough = (~np.isnan(X)).sum(axis=1) > 4
    assert np.abs(np.asarray(fit.filled) - truth)[enough].max() < 1e-3


@pytest.mark.parametrize("shape", [(90, 12), (12, 90)])
def test_a_short_table_gets_the_answer_that_it_gets_in_memory(place, shape, tmp_path):
    X = planted(shape)[1].astype(np.float32)
    fit, whole = rf.complete(place(X)), rf.complete(X)
    assert fit.filled.dtype == np.float32
    np.testing.assert_allclose(np.asarray(fit.filled), whole.filled, atol=1e-5)
    pd.testing.assert_frame_equal(fit.gap_table(), whole.gap_table())
    fit.save(tmp_path / "fit.npz")
    assert str(rf.load(tmp_path / "fit.npz")) == str(whole)


def test_bad_tables_are_refused(place):
    X = planted()[1]
    X[5000, 2] = np.inf
    with pytest.raises(rf.InputError, match="row 5000, column 2"):
        rf.complete(place(X))
    with pytest.raises(rf.InputError, match="Every cell"):
        rf.complete(place(X * np.nan))


@pytest.fixture(scope="module")
def ratings():
    """Training and test frames, in which people tend to rate what they like."""
    rng = np.random.default_rng(0)
    liking = rng.normal(size=(1500, 3)) @ rng.normal(size=(3, 150)) / 2
    users, items = np.nonzero(rng.random(liking.shape) < 0.5 / (1 + np.exp(-2 * liking)))
    stars = 3 + liking[users, items] + rng.normal(0, 0.5, len(users))
    frame = pd.DataFrame({"who": [f"u{user}" for user in users], "what": items, "stars": stars})
    frame = frame.sample(frac=1, random_state=0, ignore_index=True)
    return frame[8000:], frame[:8000]


@pytest.mark.parametrize("settings", [{}, {"rank": 4, "method": "als"}])
def test_partitioned_ratings_get_the_model_that_they_get_in_memory(client, ratings, settings):
    train, test = ratings
    fit = rf.complete(dd.from_pandas(train, npartitions=3), **settings)
    plain = rf.complete(rf.Ratings(train.who, train.what, train.stars), **settings)
    pairs = test.who, test.what
    errors = [rms(each.predict(*pairs) - test.stars) for each in (fit, plain)]
    assert errors[0] == pytest.approx(errors[1], rel=0.01)
    assert (fit.model.new_row.pattern is None) == bool(settings)
    low, high = fit.interval(*pairs)
    assert np.mean((low <= test.stars) & (test.stars <= high)) == pytest.approx(0.9, abs=0.02)
    assert f"{len(train):,} ratings by 1,500 users" in str(fit)
    assert fit.summary()["observed"] == len(train)
    assert fit.determined([*test.who[:50], "nobody"], [*test.what[:50], 0]).sum() == 50
    assert rms(fit.fold_in({1: 5, 2: 1}) - plain.fold_in({1: 5, 2: 1})) < 0.15

    unrated = np.setdiff1d(np.arange(150), train.what[train.who == "u9"])
    best = unrated[np.argsort(-fit.predict("u9", unrated))[:3]].tolist()
    everybody = fit.recommend(n=3, by="rating")
    assert list(fit.recommend("u9", 3, by="rating")) == best
    assert everybody.item[everybody.user == "u9"].tolist() == best
    assert everybody.merge(train, left_on=["user", "item"], right_on=["who", "what"]).empty

    # Numbered alike, the two fits hold out the same cells and differ by rounding alone.
    twin = rf.Ratings.__new__(rf.Ratings)
    twin.cells, twin.labels = fit.cells, fit.labels
    assert rms(rf.complete(twin, **settings).predict(*pairs) - fit.predict(*pairs)) < 2e-3


def test_a_log_is_learnt_from_a_sample_of_its_users_and_serves_all(client, monkeypatch, tmp_path):
    monkeypatch.setattr(sampling, "SAMPLE_CELLS", 2000)
    rng, users = np.random.default_rng(0), np.repeat(np.arange(600), 10)
    log = pd.DataFrame({"user": users, "item": users % 2 * 30 + rng.integers(30, size=6000)})
    fit = rf.complete(dd.from_pandas(log.assign(time=rng.random(6000)), npartitions=3))
    assert fit.sample.shape[0] < 300
    assert fit.validation.lists.latest
    top = fit.recommend(n=3)
    assert len(top) == 1800
    assert (top["item"] // 30 == top["user"] % 2).all()
    assert top.merge(log).empty
    with pytest.raises(rf.InputError, match="data=False"):
        fit.save(tmp_path / "model.npz")
    fit.save(tmp_path / "model.npz", data=False)
    assert rf.load(tmp_path / "model.npz").recommend(liked=[3]) == fit.recommend(liked=[3])


def test_features_and_updates_reach_a_log_on_a_cluster(client):
    rng, users = np.random.default_rng(0), np.repeat(np.arange(600), 10)
    log = pd.DataFrame({"user": users, "item": users % 2 * 30 + rng.integers(29, size=6000)})
    frame = dd.from_pandas(log.assign(time=rng.random(6000)), npartitions=3)
    fit = rf.complete(frame, item_features=pd.DataFrame({"side": np.repeat([*"ab"], 30)}))
    assert fit.validation.lists.calendar
    assert [next(iter(fit.recommend(user, among=[29, 59]))) for user in (0, 1)] == [29, 59]
    after = fit.update(rf.Ratings([600] * 2, [31, 59]))
    assert (after.shape, after.observed) == ((601, 60), fit.observed + 2)
    assert min(after.recommend(600)) >= 30


def test_untidy_ratings_follow_the_rules_of_ratings(client):
    frame = pd.DataFrame({"rating": [1.0, 2, 3, 5], "item": list("abaa"), "user": [7, 7, 8, 7]})
    with pytest.warns(rf.DataWarning, match="more than once"):
        fit = rf.complete(dd.from_pandas(frame, npartitions=4))
    assert fit.filled.loc[7, "a"] == 5
    for bad, reason in [
        (frame.assign(rating=np.inf), "infinite"),
        (frame.assign(rating=np.nan), "no ratings"),
        (frame.assign(user=[7, None, 8, 7]), "user of a rating in partition 0 is missing"),
        (pd.DataFrame(np.eye(4)), "to_dask_array"),
    ]:
        with pytest.raises(rf.InputError, match=reason):
            rf.complete(dd.from_pandas(bad, npartitions=2))


def test_a_killed_worker_changes_nothing(client, ratings, monkeypatch):
    frame = dd.from_pandas(ratings[0], npartitions=4)
    undisturbed, sweep, sweeps = rf.complete(frame, 4).model, BayesianFit.sweep, []

    def sweep_and_kill(fit):
        sweeps.append(sweep(fit))
        if len(sweeps) == 3:
            (holder, *_), *_ = client.who_has(fit.rows.cells.pairs).values()
            os.kill(client.run(os.getpid)[holder], getattr(signal, "SIGKILL", signal.SIGTERM))
        return sweeps[-1]

    monkeypatch.setattr(BayesianFit, "sweep", sweep_and_kill)
    disturbed = rf.complete(frame, 4).model
    assert len(sweeps) > 3
    np.testing.assert_array_equal(disturbed.to_dense(), undisturbed.to_dense())
