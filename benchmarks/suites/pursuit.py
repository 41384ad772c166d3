"""Robust PCA, with the certificate included."""

import contextlib
import io
import tracemalloc

import numpy as np
from sklearn import datasets

import rankfold as rf
from benchmarks import data
from benchmarks.measure import Row, timed, timed_peer


def planted():
    for share in (0.05, 0.1):
        L, S = _table_one(1000, share)
        peer_seconds, peer_L = timed_peer(lambda M=L + S: pyrpca(M))
        peer = ("pyrpca", peer_seconds, f"error {_distance(peer_L, L):.0e}")
        for noise in (0, "auto"):
            yield Row(
                f"Table 1, n = 1000, {share:.0%}, `noise={noise}`", *_recover(L, S, noise), *peer
            )
    for n in (500, 2000):
        for share in (0.05, 0.1):
            yield Row(f"Table 1, n = {n}, {share:.0%}", *_recover(*_table_one(n, share), "auto"))


def video():
    """Frames 450 to 650 are the hardest: some pixels are covered for half of the time."""
    for first in 0, 240, 450, 595:
        M, name = data.street_video(first), f"Street video, frames {first} to {first + 200}"
        seconds, fit = timed(lambda M=M: rf.robust_pca(M, noise=0, tol=1e-4))
        peer_seconds, peer_L = timed_peer(lambda M=M: pyrpca(M))
        ours, theirs = (_excess(M, L, fit.certificate.lower_bound) for L in (fit.low_rank, peer_L))
        yield Row(f"{name}, exact, to 1e-4", seconds, ours, "pyrpca", peer_seconds, theirs)
        yield Row(f"{name}, defaults", *_solve(M))


def returns():
    M = data.returns().to_numpy()
    best = rf.robust_pca(M, noise=0, tol=1e-8).low_rank
    seconds, fit = timed(lambda: rf.robust_pca(M, noise=0, tol=1e-6))
    peer_seconds, peer_L = timed_peer(lambda: _sporco(M))
    ours, theirs = (f"L off by {_distance(L, best):.2%}" for L in (fit.low_rank, peer_L))
    yield Row("S&P returns, exact, to 1e-6", seconds, ours, "sporco", peer_seconds, theirs)
    yield Row("S&P returns, defaults", *_solve(M))


def tall():
    M = _noisy((200_000, 100), 5)
    seconds, accuracy = _solve(M)
    tracemalloc.start()
    rf.robust_pca(M)
    peak = tracemalloc.get_traced_memory()[1] / M.nbytes
    tracemalloc.stop()
    yield Row("200000×100, noisy", seconds, f"{accuracy}, peak memory {peak:.1f}× the input")


def other_kinds():
    rng = np.random.default_rng(0)
    kinds = {
        "Photograph, 427×640": datasets.load_sample_image("china.jpg").mean(axis=2),
        "Counts (digits), 1797×64": datasets.load_digits().data,
        "Unlike units (cancer), 569×30": datasets.load_breast_cancer().data,
        "Offset of 1e6, 5000×50": _noisy((5000, 50), 4) + 1e6,
        "Cauchy noise, 5000×50": _noisy((5000, 50), 4) + rng.standard_cauchy((5000, 50)),
        "Noisy, 1000×1000": _noisy((1000, 1000), 10),
    }
    for name, M in kinds.items():
        yield at_equal_gap(name, M, *timed_peer(lambda M=M: pyrpca(M)))
        yield Row(f"{name}, defaults", *_solve(M))


def at_equal_gap(name, M, peer_seconds, peer_L):
    """Exact pursuit, certified to the gap at which pyrpca stopped.

    An offset makes the plain gap tiny for any split, so both sides' gaps count `unrest` too.
    """
    best = rf.robust_pca(M, noise=0, tol=1e-6, max_iter=2000).certificate

    def gap(L):
        unrest = rf.certify(M, L, dual=best.dual).unrest if best.unrest else 0
        return max(_gap(M, L, best.lower_bound), unrest)

    reached = gap(peer_L)
    seconds, fit = timed(lambda: rf.robust_pca(M, noise=0, tol=reached))
    ours, theirs = f"gap {gap(fit.low_rank):.1e}", f"gap {reached:.1e}"
    return Row(f"{name}, exact, to the peer's gap", seconds, ours, "pyrpca", peer_seconds, theirs)


def _table_one(n, share):
    rng = np.random.default_rng(0)
    L = rng.normal(size=(n, n // 20)) @ rng.normal(size=(n // 20, n)) / n
    S = np.zeros(n * n)
    S[rng.choice(n * n, round(share * n * n), replace=False)] = 1
    return L, S.reshape(n, n) * rng.choice([-1, 1], (n, n))


def _noisy(shape, rank):
    rng = np.random.default_rng(0)
    M = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    M += 0.1 * rng.normal(size=shape)
    return M + (rng.random(shape) < 0.05) * rng.choice([-10, 10], shape)


def _recover(L, S, noise):
    M = L + S
    seconds, fit = timed(lambda: rf.robust_pca(M, noise=noise))
    exact = fit.rank == len(L) // 20 and np.array_equal(fit.sparse != 0, S != 0)
    verdict = "exact" if exact else "wrong"
    return seconds, f"error {_distance(fit.low_rank, L):.0e}, {verdict} rank and support"


def _solve(M):
    seconds, fit = timed(lambda: rf.robust_pca(M))
    return seconds, f"gap {fit.certificate.gap:.0e} in {fit.convergence.iterations} steps"


def _distance(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


def _gap(M, L, lower_bound):
    objective = np.linalg.norm(L, "nuc") + np.abs(M - L).sum() / np.sqrt(max(M.shape))
    return float(1 - lower_bound / objective)


def _excess(M, L, lower_bound):
    return f"gap {_gap(M, L, lower_bound):.1e}"


def pyrpca(M):
    from pyrpca import rpca_pcp_ialm

    with contextlib.redirect_stdout(io.StringIO()):
        return rpca_pcp_ialm(M, 1 / np.sqrt(max(M.shape)))[0]


def _sporco(M):
    from sporco.admm.rpca import RobustPCA

    options = RobustPCA.Options({"RelStopTol": 1e-5})
    return RobustPCA(M, 1 / np.sqrt(max(M.shape)), options).solve()[0]
