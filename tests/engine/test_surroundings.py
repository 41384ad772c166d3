"""The engine under joblib, in a late thread, and where little or nothing can be written."""

import errno
import subprocess
import sys

import numpy as np
import pytest
from joblib import Parallel, delayed
from numba.core import caching
from threadpoolctl import ThreadpoolController

import rankfold as rf
from rankfold._engine import threads
from rankfold._engine.blocks import is_mapped, on_disk
from rankfold._engine.jit import kernel


def test_under_joblib_an_array_stays_in_memory_and_a_map_gives_a_result(tmp_path):
    X = np.outer(np.arange(200.0), np.arange(5))
    np.save(tmp_path / "x.npy", X)

    def solve(X):
        return is_mapped(X), rf.svd(X, 1).to_dense()

    inputs = X, np.load(tmp_path / "x.npy", mmap_mode="r")
    mapped, answers = zip(*Parallel(2, max_nbytes=0)(map(delayed(solve), inputs)), strict=True)
    assert mapped == (False, True)
    np.testing.assert_allclose(answers, [X, X], atol=1e-9)


def test_a_thread_may_outlive_the_main_one():
    program = """if True:
        import threading
        from rankfold._engine import threads

        def late():
            threading.main_thread().join()
            with threads.own_threads():
                threads._shared.workers = 2
                threads.run(print, 2)

        threading.Thread(target=late).start()
    """
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert ran.stdout.split() == [b"0", b"1"], ran.stderr


@pytest.mark.parametrize(
    ("write", "code"),
    [("tempfile.TemporaryFile", errno.EROFS), ("os.replace", errno.ENOSPC)],
    ids=["read-only", "full"],
)
def test_a_kernel_runs_where_it_cannot_be_cached(monkeypatch, write, code):
    tried = []

    def refuse(*_, **__):
        tried.append(write)
        raise OSError(code, "refused")

    monkeypatch.setattr(write, refuse)
    monkeypatch.setattr(caching.IndexDataCacheFile, "load", lambda *_: None)
    assert kernel(lambda x: x + 1)(1) == 2
    assert tried


def test_scratch_beyond_the_disk_is_refused_with_its_size():
    with pytest.raises(rf.InputError, match=r"8,000,000,000\.0 GB.*TMPDIR"):
        on_disk((10**9, 10**9), np.float64)


@pytest.mark.parametrize(
    ("limits", "allowed"),
    [
        ({}, 8),
        ({"VECLIB_MAXIMUM_THREADS": "2"}, 2),
        ({"OMP_NUM_THREADS": "3,2", "MKL_NUM_THREADS": "5"}, 3),
        ({"OMP_NUM_THREADS": "", "VECLIB_MAXIMUM_THREADS": "0"}, 8),
    ],
)
def test_thread_limits_hold_where_no_blas_is_in_sight(monkeypatch, limits, allowed):
    nothing = ThreadpoolController().select(user_api="none")
    monkeypatch.setattr(threads, "_libraries", lambda _: nothing)
    monkeypatch.setattr("os.environ", limits)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    with threads.own_threads() as workers:
        assert workers == allowed
