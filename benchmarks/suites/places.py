"""Past memory and past one process, beside the same call in memory."""

import re
import tempfile
import threading
import warnings
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
import psutil

import rankfold as rf
from benchmarks.measure import Row, timed

WIDTH, CHUNK = 100, 250_000
CALLS = {
    "`svd`, rank 10, centred": lambda X: rf.svd(X, 10, center=True),
    "`robust_pca`": rf.robust_pca,
}


def memory_map(rows=5_000_000):
    """The time in memory is that of a fifth of the rows, times five."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "X.npy")
        X = np.lib.format.open_memmap(path, "w+", float, (rows, WIDTH))
        for first in range(0, rows, CHUNK):
            X[first : first + CHUNK] = _chunk(first)
        X.flush()
        X = np.load(path, mmap_mode="r")
        for name, call in CALLS.items():
            part_seconds, _ = timed(lambda c=call, part=np.array(X[: rows // 5]): c(part))  # noqa: B008
            seconds, fit, grown = _watched(call, X)
            ours = f"{_accuracy(fit)}; own memory grew by {grown / 1e6:.0f} MB"
            problem = f"{name}, {X.nbytes / 1e9:.0f} GB on disk"
            yield Row(problem, seconds, ours, "in memory, per cell", 5 * part_seconds)
            del fit


def cluster(rows=2_000_000):
    X = np.vstack([_chunk(first) for first in range(0, rows, CHUNK)])
    alone = {name: timed(lambda call=call: _accuracy(call(X))) for name, call in CALLS.items()}
    X = None
    with _two_workers():
        spread = _spread(rows, CHUNK)
        for name, call in CALLS.items():
            call(spread[: 2 * CHUNK : 50])
            seconds, accuracy = timed(lambda call=call: _accuracy(call(spread)))
            problem = f"{name}, {rows:,}×{WIDTH}, two worker processes"
            yield Row(problem, seconds, accuracy, "two threads", *alone[name])


def one_step(few=4, more=20):
    """The difference between two short runs. Tiny chunks show what Dask itself costs."""
    with _two_workers(), warnings.catch_warnings(action="ignore", category=rf.ConvergenceWarning):
        for rows, chunk in ((2_000_000, CHUNK), (200_000, 1000)):
            X, runs = _spread(rows, chunk), []
            for steps in (1, few, more):
                started, sent = perf_counter(), _loopback_bytes()
                rf.robust_pca(X, max_iter=steps, tol=1e-12)
                runs.append(np.array([perf_counter() - started, _loopback_bytes() - sent]))
            seconds, sent = (runs[2] - runs[1]) / (more - few)
            problem = f"One `robust_pca` step, {rows // chunk} chunks of {chunk:,}×{WIDTH}"
            yield Row(problem, seconds, f"{sent * chunk / rows / 1e3:.0f} kB sent for each chunk")


def _two_workers():
    from distributed import Client

    return Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


def _spread(rows, chunk):
    import dask
    import dask.array as da
    from distributed import wait

    parts = (dask.delayed(_chunk)(first, chunk) for first in range(0, rows, chunk))
    X = da.concatenate([da.from_delayed(part, (chunk, WIDTH), float) for part in parts]).persist()
    wait(X)
    return X


def _loopback_bytes():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def _chunk(first, rows=CHUNK):
    """Rank 5, noise of deviation 0.1, and 5% of cells off by ±10."""
    rng, right = np.random.default_rng(first + 1), np.random.default_rng(0).normal(size=(5, WIDTH))
    X = rng.normal(size=(rows, 5)) @ right + 0.1 * rng.standard_normal((rows, WIDTH))
    draws = rng.random(X.shape)
    return X + 10.0 * (draws < 0.025) - 10.0 * (draws > 0.975)


def _accuracy(fit):
    if isinstance(fit, rf.LowRank):
        return f"error {fit.error:.6f}"
    return f"gap {fit.certificate.gap:.0e} in {fit.convergence.iterations} steps"


def _watched(call, X):
    """One run's seconds and answer, and the most that it added to memory not backed by a file."""

    def own():
        return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    def watch():
        while not done.is_set():
            seen.append(own())
            sleep(0.02)

    seen, done = [own()], threading.Event()
    threading.Thread(target=watch).start()
    started = perf_counter()
    try:
        fit = call(X)
    finally:
        done.set()
    return perf_counter() - started, fit, max(seen) - seen[0]
