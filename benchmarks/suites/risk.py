"""Risk: the minimum-variance portfolio, from clean and from dirty returns."""

import numpy as np
import pandas as pd
from sklearn.covariance import ledoit_wolf

import rankfold as rf
from benchmarks.data import package_file, returns
from benchmarks.measure import Row, timed, timed_peer
from rankfold._stats.shrinkage import shrink_spectrum

FITTED, HELD = 252, 126


def _shrunk(X):
    values, vectors = np.linalg.eigh(np.cov(X.T))
    return vectors * shrink_spectrum(values, len(X) - 1) @ vectors.T


PEERS = {
    "nonlinear shrinkage": _shrunk,
    "scikit-learn `LedoitWolf`": lambda X: ledoit_wolf(X)[0],
}


def panels():
    """The time is that of one window."""
    for name in "tse", "nyse_o", "sp500":
        panel = returns().to_numpy() if name == "sp500" else _panel(name)
        clean = [panel[t : t + FITTED] for t in range(0, len(panel) - FITTED - HELD + 1, HELD)]
        rng = np.random.default_rng(0)
        for state, windows in ("clean", clean), ("dirty", [_dirty(X, rng) for X in clean]):
            fits = [rf.robust_covariance(X) for X in windows]
            flagged = np.mean([fit.outliers for fit in fits])
            ours = f"{_backtest(panel, [fit.covariance for fit in fits])}, {flagged:.1%} flagged"
            seconds = timed(lambda X=windows[-1]: rf.robust_covariance(X), 0.3)[0]
            filled = np.nan_to_num(windows)
            for peer, estimate in PEERS.items():
                theirs = _backtest(panel, [estimate(X) for X in filled])
                problem = f"{name}, {FITTED}×{panel.shape[1]}, {state}"
                peer_seconds = timed_peer(lambda f=estimate, X=filled[-1]: f(X), 0.05)[0]
                yield Row(problem, seconds, ours, peer, peer_seconds, theirs)


def large():
    """Six factors, and heavy tails in the days and in the stocks' own moves."""
    n, p, rng = 2500, 500, np.random.default_rng(0)
    loadings = np.vstack([rng.uniform(0.5, 1.5, p), 0.5 * rng.normal(size=(5, p))])
    X = rng.normal(size=(n, 6)) @ loadings + rng.standard_t(5, (n, p)) * 0.6**0.5
    X = _dirty(0.01 * X / np.sqrt(rng.chisquare(6, (n, 1)) / 4), rng)
    truth = 1e-4 * (loadings.T @ loadings + np.eye(p))

    def accuracy(covariance):
        weights = _weights(covariance)
        true, forecast = weights @ truth @ weights, weights @ covariance @ weights
        return f"{np.sqrt(252 * true):.2%}, {np.sqrt(true / forecast):.2f}× its forecast"

    seconds, covariance = timed(lambda: rf.robust_covariance(X).covariance)
    peer, estimate = next(iter(PEERS.items()))
    peer_seconds, theirs = timed_peer(lambda: estimate(np.nan_to_num(X)), 0.3)
    problem = f"planted, {n}×{p}, dirty"
    yield Row(problem, seconds, accuracy(covariance), peer, peer_seconds, accuracy(theirs))


def _panel(name):
    return pd.read_csv(package_file("universal", f"{name}.csv")).pct_change().to_numpy()[1:]


def _dirty(X, rng):
    n, p = X.shape
    X = X + (rng.random(X.shape) < 0.005) * rng.choice([-0.5, 1], X.shape)
    X[rng.random(X.shape) < 0.02] = np.nan
    for column in rng.choice(p, p // 6, replace=False):
        X[: rng.integers(60, 191) * n // FITTED, column] = np.nan
    return X


def _weights(covariance):
    weights = np.linalg.solve(covariance, np.ones(len(covariance)))
    return weights / weights.sum()


def _backtest(panel, covariances):
    held, ratios = [], []
    for window, covariance in enumerate(covariances):
        weights = _weights(covariance)
        held.append(panel[window * HELD + FITTED :][:HELD] @ weights)
        ratios.append(held[-1].std() / np.sqrt(weights @ covariance @ weights))
    return f"{np.sqrt(252) * np.std(held):.2%}, {np.mean(ratios):.2f}× its forecast"
