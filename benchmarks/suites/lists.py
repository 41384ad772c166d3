"""A live catalogue: updates, items that nobody has chosen, and the future."""

from functools import partial
from importlib.util import find_spec
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse

import rankfold as rf
from benchmarks.data import package_file
from benchmarks.measure import Row, timed
from benchmarks.suites.ranking import _real_events, _split

_SEEDS = 5
_YEARS = [0, 1960, 1980, 1990, *range(1993, 1998), 2000]


def updates():
    for name, events in _real_events():
        for rated in (False, True) if "rating" in events else (False,):
            for new in "events", "users":
                runs = [_update(events, rated, new, seed) for seed in range(_SEEDS)]
                seconds, ours, refit_seconds, refit = np.mean(runs, axis=0)
                problem = f"{name}{' ratings' * rated}, 30% more {new}"
                yield Row(
                    problem,
                    seconds,
                    f"NDCG {ours:.3f}",
                    "a refit",
                    refit_seconds,
                    f"NDCG {refit:.3f}",
                )


def new_items():
    """LightFM is left out unless it is installed. It builds only with `pip --no-use-pep517`."""
    log, films = _movielens()
    features = films.genres.str.get_dummies(" ").assign(year=films.year)
    ours, theirs = [], []
    for seed in range(_SEEDS):
        new = np.random.default_rng(seed).choice(films.index, len(films) // 5, replace=False)
        train, test = log[~log.item.isin(new)], log[log.item.isin(new)]
        events = rf.Ratings(train.user, train.item)
        seconds, fit = timed(partial(rf.complete, events, item_features=features), budget=0)
        ours.append((ndcg(fit.recommend(among=new), test), seconds))
        if find_spec("lightfm"):
            grid = product((16, 48), (15, 30))
            fits = [partial(_lightfm, train, features, new, *each) for each in grid]
            runs = [timed(each, once=True) for each in fits]
            theirs.append(max((ndcg(lists, test), spent) for spent, lists in runs))

    def cells(runs):
        found, seconds = np.mean(runs, axis=0)
        return seconds, f"NDCG {found:.3f}"

    peer = ("LightFM, tuned on the test", *cells(theirs)) if theirs else ()
    yield Row("MovieLens 100K, new films", *cells(ours), *peer)


def future():
    log, _ = _movielens()
    for share in 0.7, 0.8, 0.9:
        past = log[log.time <= log.time.quantile(share)]
        test = log.drop(past.index)[lambda later, past=past: later.user.isin(past.user)]
        events = rf.Ratings(past.user, past.item, times=past.time)
        seconds, fit = timed(partial(rf.complete, events), budget=0)
        ours = f"NDCG {ndcg(fit.recommend(), test):.3f}; stated {fit.validation.ndcg:.3f}"
        recent = past.item[past.time >= past.time.quantile(0.9)].value_counts().index
        popular = pd.MultiIndex.from_product([test.user.unique(), recent], names=["user", "item"])
        popular = popular[~popular.isin(pd.MultiIndex.from_frame(past[["user", "item"]]))]
        theirs = f"NDCG {ndcg(popular.to_frame(index=False), test):.3f}"
        problem = f"MovieLens 100K, after the first {share:.0%} of its events"
        yield Row(problem, seconds, ours, "recent popularity", None, theirs)


def ndcg(lists, test, n=10):
    """Of a frame of users and items, each user's best first. Every user of `test` counts."""
    lists = lists.assign(place=lists.groupby("user").cumcount())
    hits, discounts = (
        lists[lists.place < n].merge(test[["user", "item"]]),
        1 / np.log2(np.arange(n) + 2),
    )
    wanted = test.groupby("user").size()
    gains = pd.Series(discounts[hits.place], hits.user).groupby(level=0).sum()
    return (
        gains.reindex(wanted.index, fill_value=0) / discounts.cumsum()[wanted.clip(0, n) - 1]
    ).mean()


def _update(events, rated, new, seed):
    train, test = _split(events, seed)
    rng = np.random.default_rng(seed)
    late = rng.random(len(train))[train.user if new == "users" else slice(None)] < 0.3 / 1.3

    def ratings(some):
        return rf.Ratings(some.user, some.item, some.rating if rated else None)

    def fitted(some):
        fit = rf.complete(ratings(some))
        fit.recommend(liked=[])
        return fit

    old, test = fitted(train[~late]), test[test.rating >= 4] if rated else test
    seconds, updated = timed(lambda: old.update(ratings(train[late])), budget=0)
    refit_seconds, refit = timed(lambda: fitted(train), once=True)
    return seconds, ndcg(updated.recommend(), test), refit_seconds, ndcg(refit.recommend(), test)


def _movielens():
    log = pd.read_csv(package_file("recbole", "ml-100k.inter"), sep="\t")
    films = pd.read_csv(package_file("recbole", "ml-100k.item"), sep="\t", index_col=0)
    films = films.set_axis(["title", "year", "genres"], axis=1)
    films["year"] = pd.to_numeric(films.year, errors="coerce")
    return log.set_axis(["user", "item", "rating", "time"], axis=1), films


def _lightfm(train, features, new, components, epochs):
    """It is linear in its features, so it is given the years in bands."""
    from lightfm import LightFM

    banded = features.assign(year=pd.cut(features.year, _YEARS))
    F = sparse.csr_matrix(pd.get_dummies(banded).to_numpy(float))
    cells = train.user, features.index.get_indexer(train.item)
    X = sparse.coo_matrix((np.ones(len(train)), cells), (train.user.max() + 1, len(features)))
    model = LightFM(components, loss="warp", random_state=0).fit(X, item_features=F, epochs=epochs)
    biases, V = model.get_item_representations(F[features.index.get_indexer(new)])
    best = np.argsort(-(model.user_embeddings @ V.T + biases))[:, :10]
    return pd.DataFrame({"user": np.arange(len(best)).repeat(10), "item": new[best].ravel()})
