"""Each feature for real data at three sizes: its function, its estimator and its command."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import rankfold as rf
from benchmarks.measure import Row, as_text, timed, timed_peer, timed_python
from benchmarks.suites import mixed, ranking, risk, screening, series

BUDGET = 0.3


def mixed_table():
    for rows in 50, 500, 5000:
        table, rng = _skewed(rows, 9), np.random.default_rng(1)
        table["grade"] = pd.qcut(table.pop("x0"), 3, ["low", "middle", "high"]).astype(object)
        gappy = table.mask(hidden := rng.random(table.shape) < 0.15)
        seconds, theirs = timed(lambda X=gappy: mixed._forests(X), 0, once=True)
        yield _row(
            "Filling a mixed table", gappy, "complete",
            lambda X: rf.complete(X).filled, rf.LowRankImputer().fit_transform,
            lambda filled, X=table, at=hidden: mixed._pair(mixed._errors(X, filled, at)),
            "missForest", seconds / 2, theirs,
        )  # fmt: skip


def dated_series():
    for rows in 40, 400, 4000:
        rng = np.random.default_rng(rows)
        X = lfilter([1], [1, -0.9], rng.normal(size=(rows, 3)), 0) @ rng.normal(size=(3, 7))
        X += rng.normal(0, 0.4, X.shape)
        gappy = np.where(hidden := rng.random(X.shape) < 0.2, np.nan, X)
        dated = pd.DataFrame(gappy, pd.date_range("2010", periods=rows, name="day"))
        yield _row(
            "Filling series", dated.add_prefix("x"), "complete",
            lambda X: rf.complete(X).filled, None,
            lambda filled, X=X, at=hidden: f"{series._rmse(np.asarray(filled), X, at):.3f}",
            "DynamicFactorMQ", *timed_peer(lambda X=gappy: series._dynamic_factors(X, 3), 0),
        )  # fmt: skip


def screened_table():
    for rows in 60, 600, 6000:
        X, bad = screening._plant(_skewed(rows, 10), 0)
        with warnings.catch_warnings(action="ignore"):
            peer = timed(lambda X=X: screening._ddc(X.apply(screening._straightened)), BUDGET)
        yield _row(
            "Screening a skewed table", X, "rpca",
            lambda X: rf.robust_pca(X).scores, rf.RobustPCA().fit,
            lambda scores, bad=bad: f"average precision {screening._precision(bad, scores):.2f}",
            "DDC", *peer,
        )  # fmt: skip


def dirty_returns():
    for rows, stocks in (60, 8), (250, 60), (2500, 60):
        rng = np.random.default_rng(rows)
        loadings = rng.normal(0.5, 0.5, (4, stocks))
        X = rng.normal(size=(rows, 4)) @ loadings + rng.normal(size=(rows, stocks))
        X = risk._dirty(0.01 * X / np.sqrt(rng.chisquare(6, (rows, 1)) / 4), rng)

        def volatility(covariance, truth=loadings.T @ loadings + np.eye(stocks)):  # noqa: B008
            weights = risk._weights(np.asarray(covariance))
            return f"{0.01 * np.sqrt(252 * weights @ truth @ weights):.1%}"

        yield _row(
            "Covariance of dirty returns", pd.DataFrame(X).add_prefix("x"), "covariance",
            lambda X: rf.robust_covariance(X).covariance, rf.RobustCovarianceEstimator().fit,
            volatility,
            "nonlinear shrinkage", *timed_peer(lambda X=X: risk._shrunk(np.nan_to_num(X)), 0.05),
        )  # fmt: skip


def clicks():
    for size in (150, 100, 2500), (2000, 1000, 40_000), (15_000, 4000, 400_000):
        train, test = ranking._split(events := ranking._planted(*size))
        seconds, theirs = timed(lambda train=train: ranking._tuned_als(train), 0, once=True)
        yield _row(
            "Top tens from clicks", train, "complete --ratings",
            lambda X, all=events: ranking._by_factors(ranking._rankfold(X), all), None,
            lambda score, train=train, test=test: ranking._judged(score, train, test),
            "implicit ALS, tuned", seconds, theirs,
        )  # fmt: skip


def _skewed(rows, columns):
    """Three factors and noise, with every other column lognormal."""
    rng = np.random.default_rng(rows)
    Z = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, columns)) / 2
    Z += rng.normal(0, 0.3, Z.shape)
    Z[:, 1::2] = 100 * np.exp(Z[:, 1::2])
    return pd.DataFrame(Z).add_prefix("x")


def _row(problem, X, verb, function, estimator, judge, peer, peer_seconds, theirs):
    seconds, answer = timed(lambda: function(X), BUDGET)
    results = [judge(answer)]
    if estimator:
        results.append(f"estimator {as_text(timed(lambda: estimator(X), BUDGET)[0])}")
    with TemporaryDirectory() as folder:
        X.to_csv(path := Path(folder, "table.csv"), index=X.index.name is not None)
        words = "-m", "rankfold", *verb.split(), path, "--out", Path(folder, "out")
        results.append(f"command {as_text(timed_python(*words, budget=BUDGET))}")
    problem = f"{problem}, {len(X):,}×{X.shape[1]}"
    return Row(problem, seconds, "; ".join(results), peer, peer_seconds, judge(theirs))
