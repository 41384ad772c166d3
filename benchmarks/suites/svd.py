"""Truncated SVD, to a relative error of 1e-6 in every singular value.

Each peer runs at the cheapest of its settings that reaches 1e-6, found by comparison with the
true answer. The fastest peer is shown. rankfold runs with its defaults.
"""

from functools import partial

import numpy as np
from scipy import sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator, svds
from sklearn.decomposition import PCA

import rankfold as rf
from benchmarks.measure import Row, timed, timed_peer

TOLERANCE = 1e-6


def dense(shape=(4000, 3000), ranks=(20, 100)):
    for name, power in [("1/i", 1), ("1/√i", 0.5)]:
        X, truth = _planted(shape, power)
        for rank in ranks:
            ladders = [_fbpca(X, rank, 3 * rank // 2), _fbpca(X, rank, 2 * rank), _propack(X, rank)]
            yield _row(f"{_size(shape)}, σ = {name}, rank {rank}", X, truth[:rank], ladders)


def tall(shape=(100_000, 300), rank=20):
    X, _ = _planted(shape, 1)
    X *= np.sqrt(len(X))

    def peer(X):
        # rankfold returns the scores too, which `fit` alone would leave out.
        model = PCA(rank, svd_solver="covariance_eigh")
        model.fit_transform(X)
        return model.singular_values_

    def fit_alone(X):
        return PCA(rank, svd_solver="covariance_eigh").fit(X).singular_values_

    truth = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:rank]
    for mean, call, name in [
        (0, fit_alone, "fit"),
        (0, peer, "fit_transform"),
        (1e6, peer, "fit_transform"),
    ]:
        shifted = X + mean
        ladder = [(f"scikit-learn covariance_eigh, {name}", partial(call, shifted))]
        problem = f"{_size(shape)}, centred, mean {mean:g}, rank {rank}"
        yield _row(problem, shifted, truth, [ladder], center=True)


def sparse(shape=(100_000, 20_000), cells=2_000_000, rank=50):
    X = _power_law(shape, cells)
    for center in (False, True):
        A = _centred(X) if center else aslinearoperator(X)
        truth = np.sort(svds(A, rank, return_singular_vectors=False, rng=0))[::-1]
        problem = f"Sparse {_size(shape)}, {X.nnz:,} cells{', centred' * center}, rank {rank}"
        yield _row(problem, X, truth, [_propack(A, rank)], center=center)


def small(shapes=((200, 100), (100, 50), (50, 20), (10, 5))):
    for shape in shapes:
        X, truth = _planted(shape, 1)
        ladder = [("numpy.linalg.svd", lambda X=X: np.linalg.svd(X, full_matrices=False).S)]
        yield _row(f"{_size(shape)}, rank 5", X, truth[:5], [ladder])


def automatic(shapes=((1000, 1000), (4000, 1500)), rank=10):
    """The result is the rank chosen, for a planted one of 10 under noise of uneven level."""

    def peer(X):
        # Gavish and Donoho's rule for an unknown noise level, with their cubic for its factor.
        U, s, Vt = np.linalg.svd(X, full_matrices=False)
        factor = np.polyval([0.56, -0.95, 1.82, 1.43], min(X.shape) / max(X.shape))
        kept = s > factor * np.median(s)
        return U[:, kept], s[kept], Vt[kept]

    for m, n in shapes:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((m, rank)) @ rng.standard_normal((rank, n))
        X += rng.standard_normal((m, n)) * rng.lognormal(0, 0.3, n)
        seconds, fit = timed(partial(rf.svd, X))
        peer_seconds, (_, s, _) = timed_peer(partial(peer, X))
        problem, name = f"{_size((m, n))}, rank {rank} not given", "LAPACK, Gavish and Donoho's cut"
        yield Row(problem, seconds, f"rank {fit.rank}", name, peer_seconds, f"rank {len(s)}")


def _row(problem, X, truth, ladders, **settings):
    """A ladder lists one peer's (name, call) from its cheapest setting to its dearest."""

    def miss(values):
        return np.abs(np.sort(values)[::-1][: len(truth)] / truth - 1).max()

    seconds, fit = timed(lambda: rf.svd(X, len(truth), **settings))
    runs = []
    for ladder in ladders:
        name, call = next((rung for rung in ladder if miss(rung[1]()) <= TOLERANCE), ladder[-1])
        peer_seconds, values = timed_peer(call)
        runs.append((miss(values) > TOLERANCE, peer_seconds, name, miss(values)))
    _, peer_seconds, name, peer_miss = min(runs)
    return Row(problem, seconds, f"{miss(fit.s):.0e}", name, peer_seconds, f"{peer_miss:.0e}")


def _fbpca(X, rank, width):
    import fbpca

    def call(steps):
        np.random.seed(0)  # noqa: NPY002 (fbpca draws from the global state)
        return fbpca.pca(X, rank, raw=True, n_iter=steps, l=width)[1]

    return [(f"fbpca, {steps} steps, l = {width}", partial(call, steps)) for steps in range(3, 17)]


def _propack(A, rank):
    def call(tol):
        return svds(A, rank, solver="propack", tol=tol, rng=0)[1]

    tolerances = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 1e-4, 0)
    return [(f"SciPy PROPACK, tol={tol:g}", partial(call, tol)) for tol in tolerances]


def _planted(shape, power):
    rng = np.random.default_rng(0)
    U, V = (np.linalg.qr(rng.standard_normal((side, min(shape)))).Q for side in shape)
    values = np.arange(1.0, min(shape) + 1) ** -power
    return (U * values) @ V.T, values


def _power_law(shape, cells):
    """Ratings from 1 to 5, of a few popular columns and a long tail, by rows as uneven."""
    rng = np.random.default_rng(0)
    weights = (np.arange(shape[0]) + 200.0) ** -0.7, 1 / (np.arange(shape[1]) + 30.0)
    rows, columns = (rng.choice(len(w), cells, p=w / w.sum()) for w in weights)
    return sp.csr_array((rng.integers(1, 6, cells).astype(float), (rows, columns)), shape)


def _centred(X):
    mean, transposed = X.mean(axis=0), X.T
    return LinearOperator(
        X.shape,
        matvec=lambda v: X @ v.ravel() - mean @ v.ravel(),
        rmatvec=lambda u: transposed @ u.ravel() - mean * u.sum(),
        dtype=float,
    )


def _size(shape):
    return "{:,}×{:,}".format(*shape)
