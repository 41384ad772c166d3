"""The small jobs that `rankfold compile` runs. Between them, they must reach every kernel.

A kernel is compiled for each precision that it meets, so each job is run in both.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import rankfold
from rankfold._ratings.neighbours import Blend

# The members of a result depend on the kind of input, which a type checker cannot follow.
rf: Any = rankfold

# `planted`, at one precision.
Planted = Callable[..., np.ndarray]


def tables(planted: Planted) -> None:
    X = pd.DataFrame(planted(200, 6, gaps=0.1))
    X["count"], X["text"] = X[0].abs().round(), np.where(X[1] > 0, "high", "low")
    for fit in rf.complete(X), rf.complete(abs(planted(200, 6, gaps=0.1)), bounds=(0, None)):
        fit.gap_table()
        fit.draw(1)
    rf.robust_pca(X).cleaned  # noqa: B018


def matrices(planted: Planted) -> None:
    for shape in (100, 30), (600, 30), (300, 200), (60, 300):
        for noise in 0.1, 0:
            rf.robust_pca(planted(*shape, noise=noise, errors=0.05)).cleaned  # noqa: B018
        rf.robust_pca(planted(*shape, errors=0.05), noise=0, tol=1e-8, max_iter=100)
    rf.complete(planted(60, 300, gaps=0.5), 3, method="als").gap_table()


def series(planted: Planted) -> None:
    dates = pd.date_range("2020-01-01", periods=200)
    X = pd.DataFrame(planted(200, 5).cumsum(axis=0) + planted(200, 5, gaps=0.1), dates)
    fit = rf.complete(X, ordered=True)
    fit.draw(1)
    fit.fold_in(X.tail(5).shift(5, freq="D"))
    rf.complete(X.abs(), ordered=True, bounds=(0, None)).gap_table()
    rf.robust_pca(X.diff()).outlier_table()


def long_tables(planted: Planted) -> None:
    X = pd.DataFrame(planted(200, 4).cumsum(axis=0) + planted(200, 4, gaps=0.1))
    X["unit"], X["time"] = np.divmod(np.arange(200), 20)
    kinds = {"unit": "unit", "time": "time"}
    rf.complete(X, kinds=kinds).draw(1)
    rf.robust_pca(X[X.time < 19], kinds=kinds).update(X[X.time == 19])


def ratings(planted: Planted) -> None:
    tastes = planted(300, 100, gaps=0.8)
    users, items = np.nonzero(tastes == tastes)
    rf.complete(rf.Ratings(users, items, tastes[users, items])).recommend()
    clicks = rf.complete(rf.Ratings(users, items))
    clicks.recommend()
    # Only a far larger catalogue would choose neighbours by itself.
    replace(clicks, first_ranker=replace(clicks.first_ranker, blend=Blend(0, 1))).recommend()


def sparse_matrices(planted: Planted) -> None:
    X = sparse.csr_array(np.nan_to_num(planted(1000, 800, gaps=0.99)))
    for tol in 1e-6, 1e-12:
        rf.svd(X, 3, tol=tol)


def covariance(planted: Planted) -> None:
    for rows in 100, 2000:
        rf.robust_covariance(planted(rows, 5, errors=0.02), method="mcd")
    rf.robust_covariance(planted(200, 10, gaps=0.1, errors=0.02))


EXAMPLES = [tables, matrices, series, long_tables, ratings, sparse_matrices, covariance]


def run_example(example: Callable[[Planted], None]) -> None:
    for dtype in np.float64, np.float32:
        example(partial(planted, dtype))


def planted(
    dtype: Any, m: int, n: int, *, noise: float = 0.1, errors: float = 0, gaps: float = 0
) -> np.ndarray:
    """Rank 3 and noise, with these shares of gross errors and of gaps."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(m, 3)) @ rng.normal(size=(3, n)) + noise * rng.normal(size=(m, n))
    X += (rng.random((m, n)) < errors) * rng.choice([-10, 10], (m, n))
    return np.where(rng.random((m, n)) < gaps, np.nan, X).astype(dtype)
