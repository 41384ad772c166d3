"""On a GPU, beside `torch.svd_lowrank` and beside our own time on the same machine's CPU.

The peer runs at the fastest of its settings that reaches the tolerance in every singular value.
Times are of warm calls, on data that is already on the device, up to the device's last kernel.
"""

from functools import partial
from importlib.util import find_spec
from time import perf_counter

import numpy as np

import rankfold as rf
from benchmarks.measure import Row, timed

# The shape, the power at which the singular values fall, the rank, and the precision.
SVD_PROBLEMS = [
    ((20_000, 5000), 1, 20, "float64"),
    ((20_000, 5000), 0.5, 100, "float64"),
    ((30_001, 7003), 1, 50, "float32"),
    ((100_000, 2000), 0.5, 20, "float32"),
    ((100_000, 20_000), 1, 20, "float32"),
    ((100_000, 20_000), 0.5, 100, "float32"),
    ((100_000, 20_000), 0.5, 20, "float64"),
    ((100_000, 20_000), 1, 100, "float64"),
    ((2_000_000, 300), 1, 20, "float32"),
]
# In float32, the peer's own rounding keeps it from 1e-6.
TOLERANCES = {"float64": 1e-6, "float32": 1e-4}


def lacks():
    if not (find_spec("torch") and find_spec("cupy")):
        return "PyTorch and CuPy"
    import torch

    return None if torch.cuda.is_available() else "a GPU"


def svd(problems=SVD_PROBLEMS):
    for shape, power, rank, kind in problems:
        X, truth = _planted(shape, power, kind)
        tol, truth = TOLERANCES[kind], truth[:rank]
        peer = _best_peer(X, truth, tol)
        problem = (
            f"`svd`, {_size(shape)} {kind}, σ = {'1/i' if power == 1 else '1/√i'}, rank {rank}"
        )
        for name, given in _in_each_library(X):
            seconds, fit = _timed(partial(rf.svd, given, rank, tol=tol))
            yield Row(f"{problem}, {name}", seconds, f"{_error(fit.values, truth):.0e}", *peer)
        del X, given, fit


def robust_pca(shape=(20_000, 5000), ranks=(10, 100)):
    for rank in ranks:
        X = _spiked(shape, rank)
        in_memory = X.cpu().numpy()
        rf.robust_pca(in_memory[:2000, :500])
        seconds, fit = timed(partial(rf.robust_pca, in_memory), 0)
        peer = "rankfold on the CPU", seconds, _proof(fit)
        for name, given in _in_each_library(X):
            seconds, fit = _timed(partial(rf.robust_pca, given))
            problem = f"`robust_pca`, {_size(shape)} float64, rank {rank}, {name}"
            yield Row(problem, seconds, _proof(fit), *peer)
        del X, given, fit


def _best_peer(X, truth, tol):
    import torch

    best, rank = (np.inf, "", ""), len(truth)
    for width in (5 * rank, 3 * rank, 2 * rank, rank + 10):
        for steps in range(40):
            call = partial(torch.svd_lowrank, X, min(width, X.shape[1]), steps)
            started = perf_counter()
            if (error := _error(call()[1].cpu().numpy(), truth)) <= tol:
                best = min(best, (_timed(call)[0], f"q={width}, niter={steps}", f"{error:.0e}"))
            if error <= tol or (steps and perf_counter() - started > 1.2 * best[0]):
                break
    return f"svd_lowrank, {best[1]}", best[0], best[2]


def _in_each_library(X):
    """Each library keeps the memory that it has used, so it hands that back for the other."""
    import cupy
    import torch

    yield "PyTorch", X
    torch.cuda.empty_cache()
    yield "CuPy", cupy.from_dlpack(X)
    cupy.get_default_memory_pool().free_all_blocks()


def _timed(call, budget=0.2):
    import torch

    def finished():
        answer = call()
        torch.cuda.synchronize()
        return answer

    finished()
    return timed(finished, budget)


def _planted(shape, power, kind):
    import torch

    torch.manual_seed(0)
    count, bases = min(*shape, 4000), []
    for side in shape:
        A = torch.randn(side, count, dtype=torch.float64, device="cuda")
        bases.append(torch.linalg.qr(A).Q)
    s = torch.arange(1, count + 1, dtype=torch.float64, device="cuda") ** -power
    return ((bases[0] * s) @ bases[1].T).to(getattr(torch, kind)), s.cpu().numpy()


def _spiked(shape, rank):
    """Gaussian factors, noise of 0.1, and a twentieth of the cells moved by 10."""
    import torch

    torch.manual_seed(0)
    normal = partial(torch.randn, dtype=torch.float64, device="cuda")
    X = normal(shape[0], rank) @ normal(rank, shape[1]) + 0.1 * normal(shape)
    return X + 10 * (torch.rand_like(X) < 0.05) * normal(shape).sign()


def _error(found, truth):
    return np.abs(found[: len(truth)] / truth - 1).max()


def _proof(fit):
    return f"gap {fit.certificate.gap:.0e} in {fit.convergence.iterations} steps"


def _size(shape):
    return "{:,}×{:,}".format(*shape)
