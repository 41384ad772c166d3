"""Every call on tiny, usual and large inputs that nothing was tuned to."""

import warnings

import numpy as np
from sklearn.covariance import MinCovDet
from sklearn.decomposition import PCA
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import rankfold as rf
from benchmarks.measure import Row, timed
from benchmarks.suites.pursuit import at_equal_gap, pyrpca

BUDGET = 0.4


def svd():
    for shape, rank, kind in [
        ((60, 12), 3, "f8"),
        ((700, 90), 8, "f8"),
        ((90, 700), 40, "f4"),
        ((700, 600), 6, "f8"),
        ((700, 600), 200, "f8"),
        ((70_000, 90), 8, "f4"),
        ((900, 30_000), 15, "f8"),
        ((2500, 2200), 12, "f4"),
    ]:
        X = _signal(shape, rank).astype(kind)
        seconds, fit = timed(lambda X=X, rank=rank: rf.svd(X, rank, center=True), BUDGET)
        peer_seconds, scores = timed(lambda X=X, rank=rank: PCA(rank).fit_transform(X), BUDGET)
        truth = np.linalg.svd(X - X.mean(axis=0, dtype=float), compute_uv=False)[:rank]
        ours, theirs = (
            f"{abs(s / truth - 1).max():.0e}" for s in (fit.s, np.linalg.norm(scores, axis=0))
        )
        yield Row(_name("svd", X, f"rank {rank}"), seconds, ours, "`PCA`", peer_seconds, theirs)


def robust_pca():
    for shape, rank, kind in [
        ((60, 12), 2, "f8"),
        ((700, 90), 4, "f8"),
        ((90, 700), 20, "f4"),
        ((350, 300), 60, "f8"),
        ((7000, 90), 4, "f4"),
    ]:
        X = _signal(shape, rank)
        X = (X + 15 * (np.random.default_rng(1).random(shape) < 0.03)).astype(kind)
        peer_seconds, L = timed(lambda X=X: pyrpca(X), BUDGET)
        problem = _name("robust_pca", X, f"rank {rank}")
        yield at_equal_gap(problem, X, peer_seconds, L)
        # The default is another program, so the gaps cannot be compared.
        seconds, fit = timed(lambda X=X: rf.robust_pca(X), BUDGET)
        ours = f"gap {fit.certificate.gap:.1e}"
        yield Row(f"{problem}, defaults", seconds, ours, "pyrpca", peer_seconds)


def complete():
    for shape, rank, missing, kind in [
        ((60, 12), 2, 0.1, "f8"),
        ((2000, 4), 2, 0.01, "f8"),
        ((700, 40), 4, 0.01, "f8"),
        ((700, 40), 4, 0.9, "f8"),
        ((700, 40), 20, 0.5, "f4"),
        ((40, 150), 4, 0.3, "f8"),
        ((150, 120), 6, 0.3, "f8"),
        ((70_000, 12), 3, 0.2, "f4"),
    ]:
        truth = _signal(shape, rank)
        gaps = np.random.default_rng(1).random(shape) < missing
        X = np.where(gaps, np.nan, truth).astype(kind)
        with warnings.catch_warnings(action="ignore"):
            seconds, filled = timed(lambda X=X: rf.complete(X).filled, BUDGET)
            peer_seconds, peer = timed(lambda X=X: IterativeImputer().fit_transform(X), BUDGET)
        ours, theirs = (
            f"RMSE {np.mean((F - truth)[gaps] ** 2) ** 0.5:.3f}" for F in (filled, peer)
        )
        problem = _name("complete", X, f"rank {rank}, {missing:.0%} missing")
        yield Row(problem, seconds, ours, "`IterativeImputer`", peer_seconds, theirs)


def robust_covariance():
    for shape, kind in [((60, 3), "f8"), ((700, 40), "f8"), ((7000, 5), "f4")]:
        X = _signal(shape, 2).astype(kind)
        X[: len(X) // 7] += 5
        seconds, fit = timed(lambda X=X: rf.robust_covariance(X, method="mcd"), BUDGET)
        share = (fit.support.sum() + 0.5) / len(X)
        peer = MinCovDet(support_fraction=share, random_state=0)
        peer_seconds, _ = timed(lambda X=X, peer=peer: peer.fit(X), BUDGET)
        ours, theirs = (
            f"log det {np.linalg.slogdet(np.cov(X[rows].T))[1]:.4f}"
            for rows in (fit.support, peer.raw_support_)
        )
        problem = _name("robust_covariance", X, "a seventh shifted")
        yield Row(problem, seconds, ours, "`MinCovDet`", peer_seconds, theirs)


def _signal(shape, rank):
    rng = np.random.default_rng(sum(shape))
    left = rng.standard_t(6, (shape[0], rank)) * np.linspace(2, 1, rank)
    return left @ rng.normal(size=(rank, shape[1])) + 0.3 * rng.normal(size=shape) + 2


def _name(call, X, detail):
    return f"`{call}`, {len(X):,}×{X.shape[1]:,} {X.dtype}, {detail}"
