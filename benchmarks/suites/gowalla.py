"""Gowalla: a large, sparse catalogue, in the split of the LightGCN paper.

The check-ins were collected by Cho, Myers and Leskovec. No package has them, so the variable
GOWALLA names an .npz file whose `train` and `test` each hold a row of users and a row of items.
"""

import os
from functools import cache
from tempfile import TemporaryDirectory
from time import perf_counter
from unittest import mock

import numpy as np
import pandas as pd

import rankfold as rf
from benchmarks.measure import Row, timed
from benchmarks.suites.lists import ndcg


def lacks():
    return None if "GOWALLA" in os.environ else "the path of its file, in the variable GOWALLA"


def lists():
    seconds, fit = _whole()
    yield Row("Gowalla", seconds, _judged(fit), "BSPM, published", None, "NDCG@20 0.160")
    spent = []
    for user in range(0, fit.shape[0], 20):
        started = perf_counter()
        fit.recommend(user)
        spent.append(perf_counter() - started)
    tail = f"the median; 9 in 10 under {np.quantile(spent, 0.9) * 1e3:.2f} ms"
    yield Row("One user's top ten", float(np.median(spent)), tail)
    with TemporaryDirectory() as folder:
        fit.save(f"{folder}/model.npz", data=False)
        seconds, bare = timed(lambda: rf.load(f"{folder}/model.npz"), budget=0)
    train = _events("train")
    found = ndcg(bare.recommend(rf.Ratings(train.user, train.item), 20), _events("test"), 20)
    yield Row("Loaded without its data: factors alone", seconds, f"NDCG@20 {found:.4f}")


def update():
    train = _events("train")
    late = np.random.default_rng(0).random(len(train)) < 0.3 / 1.3
    old, new = _fit(train[~late]), train[late]
    seconds, fit = timed(lambda: old.update(rf.Ratings(new.user, new.item)), budget=0)
    refit_seconds, refit = _whole()
    yield Row("30% more events", seconds, _judged(fit), "a refit", refit_seconds, _judged(refit))


def constants():
    """Those of the neighbours, by the fit's own validation. The test's events are not read."""
    from rankfold._ratings import neighbours, ranker

    for powers, rank in ((0.25, 0.25), 128), ((0.5, 0.5), 128), ((0.25, 0.35), 64):
        with (
            mock.patch.object(ranker, "_POWERS", (*ranker._POWERS[:2], powers)),
            mock.patch.object(neighbours, "_RANK", rank),
        ):
            seconds, fit = timed(lambda: _fit(_events("train")), once=True)
        ours, usual = (f"held-out NDCG {each.validation.ndcg:.3f}" for each in (fit, _whole()[1]))
        yield Row(f"Powers {powers}, {rank} vectors", seconds, ours, "the defaults", None, usual)


@cache
def _events(part):
    with np.load(os.environ["GOWALLA"]) as file:
        return pd.DataFrame(file[part].T, columns=["user", "item"])


def _fit(events):
    return rf.complete(rf.Ratings(events.user, events.item))


@cache
def _whole():
    return timed(lambda: _fit(_events("train")), budget=0)


def _judged(fit):
    return f"NDCG@20 {ndcg(fit.recommend(n=20), _events('test'), 20):.4f}"
