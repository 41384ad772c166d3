"""Findings of robust PCA: components, outliers, events and new rows."""

from dataclasses import replace

import numpy as np
from sklearn.metrics import average_precision_score

import rankfold as rf
from benchmarks import data
from benchmarks.measure import Row, timed

PLANTED = [((400, 400), 10), ((1000, 1000), 50), ((10_000, 50), 5), ((30_000, 20), 3)]
NOISE = 0.1


def planted():
    """A tenth of the cells are off by 6 to 50 noise deviations. The peer's time is the solve's."""
    for shape, rank in PLANTED:
        X, signal, bad = _plant(shape, rank, 0.1)
        best = np.linalg.norm(_oracle(X, bad, rank) - signal)
        seconds, solving, result = _cost(X)
        flagged = result.outliers
        error, convex = (
            np.linalg.norm(fit - signal) / best for fit in (result.pca.to_dense(), result.low_rank)
        )
        yield Row(
            f"{shape[0]}×{shape[1]}, rank {rank}, 10% bad",
            seconds,
            f"rank {result.pca.rank}, {error:.2f}× the oracle's error, "
            f"{flagged[bad].mean():.2%} found, {1 - bad[flagged].mean():.1%} false",
            "the convex solve",
            solving,
            f"rank {result.rank}, {convex:.2f}× the oracle's error",
        )


def clean():
    for shape, rank in PLANTED[::2]:
        seconds, solving, result = _cost(_plant(shape, rank, 0)[0])
        flags = f"{result.outliers.sum()} of {result.outliers.size:,} cells flagged"
        yield Row(f"{shape[0]}×{shape[1]}, clean", seconds, flags, "the convex solve", solving)


def noiseless():
    shape, rank = PLANTED[1]
    X, _, bad = _plant(shape, rank, 0.05, noise=0)
    seconds, solving, result = _cost(X)
    accuracy = f"rank {result.pca.rank}, {np.sum(result.outliers != bad)} cells misjudged"
    yield Row(f"{shape[0]}×{shape[1]}, no noise", seconds, accuracy, "the convex solve", solving)


def bad_quotes():
    """0.2% of the returns are moved by 6 to 12 of their column's robust deviations."""
    returns, rng = data.returns(), np.random.default_rng(0)
    bad = rng.random(returns.shape) < 0.002
    deviations = 1.4826 * (returns - returns.median()).abs().median().to_numpy()
    errors = rng.uniform(6, 12, bad.shape) * rng.choice([-1, 1], bad.shape) * deviations
    X = returns + bad * errors
    seconds, solving, result = _cost(X)
    plain_seconds, plain = timed(lambda: (X - X.mean()) / X.std(), 0.2)
    ours, theirs = (
        f"average precision {average_precision_score(bad.ravel(), z.abs().to_numpy().ravel()):.2f}"
        for z in (result.scores, plain)
    )
    ours += f", {result.outliers.to_numpy()[bad].mean():.0%} flagged"
    yield Row("S&P returns, planted bad quotes", seconds, ours, "z-scores", plain_seconds, theirs)

    market, events = returns.mean(axis=1), set(result.event_table().label)
    worst = {day for month in ("2008-10", "2020-03") for day in market[month].nsmallest(4).index}
    yield Row(
        "S&P returns, the 4 worst days of October 2008 and of March 2020",
        seconds,
        f"{len(worst & events)} of {len(worst)} are among {len(events)} events",
        "the convex solve",
        solving,
    )


def video():
    seconds, solving, result = _cost(data.street_video())
    accuracy = f"rank {result.pca.rank}, {result.outliers.mean():.1%} flagged"
    yield Row("Street video, 27648×200", seconds, accuracy, "the convex solve", solving)


def fold_in():
    X, signal, _ = _plant((12_000, 100), 5, 0.05)
    result, rows, truth = rf.robust_pca(X[:2000]), X[2000:], signal[2000:]
    ways = {
        "one at a time": lambda: np.array([result.fold_in(row).low_rank for row in rows]),
        "in one batch": lambda: result.fold_in(rows).low_rank,
    }
    projected = rows @ result.pca.Vt.T @ result.pca.Vt
    for way, call in ways.items():
        seconds, low_rank = timed(call)
        ours, plain = (
            f"error {np.linalg.norm(fit - truth) / np.linalg.norm(truth):.1%}"
            for fit in (low_rank, projected)
        )
        problem = f"A new row of 100 columns, 5% spikes, {way}"
        yield Row(problem, seconds / len(rows), ours, "a plain projection", None, plain)


def _cost(X):
    """The seconds of the findings, those of the solve, and the result."""
    solving, solved = timed(lambda: rf.robust_pca(X))

    def find():
        # A copy has none of the findings cached.
        result = replace(solved)
        _ = result.pca, result.scores, result.outliers, result.cleaned
        return result

    seconds, result = timed(find)
    return seconds, solving, result


def _plant(shape, rank, share, noise=NOISE):
    rng = np.random.default_rng(0)
    left, right = (rng.normal(size=(length, rank)) for length in shape)
    signal, bad = left @ right.T / rank**0.5, rng.random(shape) < share
    X = signal + rng.normal(0, noise, shape)
    X[bad] += NOISE * rng.uniform(6, 50, bad.sum()) * rng.choice([-1, 1], bad.sum())
    return X, signal, bad


def _oracle(X, bad, rank):
    """The least-squares fit, at the true rank, of the cells that are known to be good."""
    filled = np.where(bad, 0, X)
    for _ in range(30):
        V = np.linalg.eigh(filled.T @ filled)[1][:, -rank:]
        fit = filled @ V @ V.T
        filled[bad] = fit[bad]
    return fit
