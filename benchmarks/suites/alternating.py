"""Robust PCA beside accelerated alternating projections, which is told the rank and proves nothing.

AccAltProj is written here from its paper (Cai, Cai and Wei, 2019), without its optional trimming.
"""

from itertools import islice

import numpy as np
from scipy.sparse.linalg import svds

import rankfold as rf
from benchmarks.measure import Row, timed, timed_peer

NOISY = [((1000, 1000), 10), ((1000, 1000), 50), ((3000, 2000), 10), ((20_000, 200), 8)]
OTHERS = [((700, 2600), 23), ((1400, 900), 15), ((2200, 2400), 20), ((1700, 1600), 12)]


def noisy():
    """Noise of 0.1, and a tenth of the cells moved by 5 to 15. Nothing was tuned to `OTHERS`."""
    for shape, rank in NOISY + OTHERS:
        rng, L = _planted(shape, rank)
        errors = rng.choice([-1, 1], shape) * rng.uniform(5, 15, shape)
        M = L + 0.1 * rng.normal(size=shape) + errors * (rng.random(shape) < 0.1)
        yield _row(f"{shape[0]}×{shape[1]}, rank {rank}, noisy", M, L, rank, 0.65, _whole_job)


def noiseless():
    for name, side, rank, share, size, decay, job in (
        ("a tenth moved by up to a mean cell", 2500, 5, 0.1, 1, 0.5, _split),
        ("half moved by up to three mean cells", 400, 20, 0.5, 3, 0.92, _whole_job),
    ):
        rng, L = _planted((side, side), rank)
        errors = rng.uniform(-1, 1, L.shape) * size * np.abs(L).mean()
        M = L + errors * (rng.random(L.shape) < share)
        yield _row(f"{side}×{side}, rank {rank}, {name}", M, L, rank, decay, job)
    rng, L = _planted((1000, 1000), 50)
    M = L / 1000 + rng.choice([-1, 1], L.shape) * (rng.random(L.shape) < 0.05)
    yield _row("Table 1, n = 1000, 5%", M, L / 1000, 50, 0.5, _split)


def _planted(shape, rank):
    rng = np.random.default_rng(0)
    return rng, rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))


def _split(M):
    fit = rf.robust_pca(M, tol=1e-5)
    return fit, lambda: fit.low_rank


def _whole_job(M):
    fit = rf.robust_pca(M)
    _ = fit.pca, fit.outliers, fit.cleaned
    return fit, fit.pca.to_dense


def _row(problem, M, L, rank, decay, job):
    def error(found):
        return np.linalg.norm(found - L) / np.linalg.norm(L)

    # The peer stops at the first step that is within 2% of its best, or at an error of 1e-6.
    errors = []
    for found in islice(_accaltproj(M, rank, decay), int(np.log(1e-8) / np.log(decay))):
        errors.append(error(found))
        if errors[-1] < 1e-6:
            break
    steps = int(np.argmax(np.array(errors) <= 1.02 * min(errors)))
    peer_seconds, _ = timed_peer(lambda: next(islice(_accaltproj(M, rank, decay), steps, None)), 1)
    seconds, (fit, answer) = timed(lambda: job(M), 1)
    ours = f"error {error(answer()):.2e}; gap {fit.certificate.gap:.0e}"
    theirs = f"error {errors[steps]:.2e} in {steps} steps"
    return Row(problem, seconds, ours, "AccAltProj", peer_seconds, theirs)


def _accaltproj(M, rank, decay):
    """Yield each step's L."""
    beta = 1 / (2 * M.size**0.25)
    top = svds(M, 1, tol=0.1, return_singular_vectors=False, rng=0)[0]
    U, s, Vt = svds(np.where(np.abs(M) > 4 * beta * top, 0, M), rank, tol=0.1, rng=0)
    limit, step = beta * s.max(), 0
    while True:
        L = U * s @ Vt
        yield L
        Z = np.where(np.abs(M - L) > limit, L, M)
        # The best rank-r part of Z within the tangent space at L.
        right, left = Z @ Vt.T, Z.T @ U
        core = U.T @ right
        Q1, R1 = np.linalg.qr(right - U @ core)
        Q2, R2 = np.linalg.qr(left - Vt.T @ core.T)
        turn, s, back = np.linalg.svd(np.block([[core, R2.T], [R1, np.zeros_like(core)]]))
        U, Vt = np.hstack([U, Q1]) @ turn[:, :rank], back[:rank] @ np.vstack([Vt, Q2.T])
        step += 1
        limit, s = beta * (s[rank] + decay**step * s[0]), s[:rank]
