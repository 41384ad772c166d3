"""Estimators and data frames beside the plain call (a ratio of 1 means no overhead)."""

import numpy as np
import pandas as pd

import rankfold as rf
from benchmarks.measure import Row, timed

ROWS = 100_000


def low_rank_svd():
    yield from _overheads(
        "LowRankSVD",
        _planted(ROWS, 300),
        lambda X: rf.svd(X, 20, center=True).Vt,
        lambda X: rf.LowRankSVD(20).fit(X).components_,
    )


def low_rank_imputer():
    X = _planted(ROWS // 2, 40)
    X[np.random.default_rng(1).random(X.shape) < 0.2] = np.nan
    yield from _overheads(
        "LowRankImputer",
        X,
        lambda X: rf.complete(X).filled,
        lambda X: rf.LowRankImputer().fit_transform(X),
    )


def robust_pca():
    X = _planted(ROWS // 5, 50)
    X[np.random.default_rng(1).random(X.shape) < 0.05] += 20
    yield from _overheads(
        "RobustPCA",
        X,
        lambda X: rf.robust_pca(X).pca.Vt,
        lambda X: rf.RobustPCA().fit(X).components_,
    )


def mcd():
    X = _planted(ROWS, 20)
    X[: len(X) // 5] += 10
    yield from _overheads(
        "MCD",
        X,
        lambda X: rf.robust_covariance(X, method="mcd").location,
        lambda X: rf.MCD().fit(X).location_,
    )


def _planted(m, n):
    rng = np.random.default_rng(0)
    return rng.normal(size=(m, 5)) @ rng.normal(size=(5, n)) + 0.3 * rng.normal(size=(m, n))


def _overheads(name, X, function, estimator):
    plain_seconds, expected = timed(lambda: function(X))
    frame = pd.DataFrame(X).add_prefix("x")
    calls = {
        name: lambda: estimator(X),
        f"{name}, DataFrame": lambda: estimator(frame),
        "its function, DataFrame": lambda: function(frame),
    }
    for label, call in calls.items():
        seconds, answer = timed(call)
        difference = np.abs(np.asarray(answer) - expected).max() / np.abs(expected).max()
        yield Row(
            f"{X.shape[0]}×{X.shape[1]}, {label}",
            seconds,
            f"differs by {difference:.0e}",
            "the function on an array",
            plain_seconds,
        )
