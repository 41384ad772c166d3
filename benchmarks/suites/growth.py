"""Result methods and verbs: the time at 40,000 rows, and how it grew from 4,000."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import rankfold as rf
from benchmarks.measure import Row, timed, timed_python

ROWS, WIDTH, BUDGET = 4000, 45, 0.2
EVERY_RESULT = {
    "summary": lambda fit, X, folder: fit.summary(),
    "report": lambda fit, X, folder: fit.report(folder / "report.html"),
    "save and load": lambda fit, X, folder: (fit.save(folder / "m.npz"), rf.load(folder / "m.npz")),
}


def low_rank():
    yield from _methods(
        rf.svd,
        {
            "to_dense": lambda fit, X, _: fit.to_dense(),
            "project": lambda fit, X, _: fit.project(X),
            "fold_in": lambda fit, X, _: fit.fold_in(_gappy(len(X))),
        },
    )


def completion():
    yield from _methods(
        lambda X: rf.complete(_gappy(len(X))),
        {
            "gap_table": lambda fit, X, _: fit.gap_table(),
            "pca": lambda fit, X, _: fit.pca,
            "fold_in": lambda fit, X, _: fit.fold_in(_gappy(len(X))),
            "recommend": lambda fit, X, _: fit.recommend(),
        },
    )


def decomposition():
    yield from _methods(
        rf.robust_pca,
        {
            "outlier_table": lambda fit, X, _: fit.outlier_table(),
            "audit": lambda fit, X, _: str(fit.audit),
            "sensitivity": lambda fit, X, _: fit.sensitivity(),
            "certify": lambda fit, X, _: rf.certify(X, fit.low_rank, fit.sparse, noise="auto"),
        },
    )


def covariance():
    yield from _methods(rf.robust_covariance, {"outlier_map": lambda fit, X, _: fit.outlier_map()})


def verbs():
    with TemporaryDirectory() as folder:
        for verb in ("svd", "complete", "rpca", "covariance"):
            seconds = []
            for rows in (10 * ROWS, ROWS):
                X, path = _table(rows), Path(folder, "table.csv")
                frame = pd.DataFrame(_gappy(rows) if verb == "complete" else X).add_prefix("c")
                frame.round(5).to_csv(path, index=False)
                words = "-m", "rankfold", verb, path, "--out", Path(folder, verb)
                seconds.append(timed_python(*words, budget=BUDGET))
            yield _row(f"`rankfold {verb}`, CSV to report", *seconds)


def _methods(solve, methods):
    tables = _table(10 * ROWS), _table(ROWS)
    seconds, fits = zip(*(timed(partial(solve, X), BUDGET) for X in tables), strict=True)
    kind = type(fits[0]).__name__
    yield _row(f"`{kind}`: the fit", *seconds)
    with TemporaryDirectory() as folder:
        for name, method in (methods | EVERY_RESULT).items():

            def call(fit, X, method=method):
                # A copy has nothing cached.
                return method(replace(fit), X, Path(folder))

            runs = (timed(partial(call, *pair), BUDGET) for pair in zip(fits, tables, strict=True))
            yield _row(f"`{kind}`: {name}", *(seconds for seconds, _ in runs))


def _row(problem, seconds, usual):
    return Row(f"{problem}, {10 * ROWS:,}×{WIDTH}", seconds, f"{seconds / usual:.1f}× the time")


def _table(rows):
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(rows, 4)) @ rng.normal(size=(4, WIDTH))
    return X + 0.2 * rng.normal(size=X.shape) + 6 * (rng.random(X.shape) < 0.005)


@cache
def _gappy(rows):
    """Made once, so that no timing includes it."""
    return np.where(np.random.default_rng(0).random((rows, WIDTH)) < 0.15, np.nan, _table(rows))
