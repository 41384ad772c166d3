"""One pool of threads for the whole package, with BLAS held to one thread while it is in use.

Two pools on the same cores fight, so all parallel work goes through `run`.
"""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack
from functools import lru_cache

from threadpoolctl import ThreadpoolController

# joblib and Dask limit their workers through these too.
_VARIABLES = (
    "VECLIB_MAXIMUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
)


class _Shared:
    """What a process's threads share. The first to enter sets the limit; the last lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.workers = 1
        self.limits = ExitStack()
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="rankfold")

    def __enter__(self) -> int:
        with self.lock:
            if self.holders == 0:
                libraries = _libraries("scipy.linalg" in sys.modules)
                self.workers = _allowed(libraries)
                self.limits.enter_context(libraries.limit(limits=1, user_api="blas"))
            self.holders += 1
        return self.workers

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.holders -= 1
            if self.holders == 0:
                self.limits.close()


_shared = _Shared()


def _start_afresh() -> None:
    """A forked child has none of its parent's threads, so none of their holds."""
    global _shared
    _shared.limits.close()
    _shared = _Shared()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


@lru_cache(maxsize=2)
def _libraries(with_scipy: bool) -> ThreadpoolController:
    """Finding the libraries takes milliseconds: look again only once SciPy has loaded its own."""
    found = ThreadpoolController()
    return blas if (blas := found.select(user_api="blas")).lib_controllers else found


def _allowed(libraries: ThreadpoolController) -> int:
    """The user's limit on threads, as BLAS has read it.

    Where no BLAS is in sight, as with Apple's Accelerate, it is the least of every limit set.
    """
    limits = [library.num_threads for library in libraries.lib_controllers]
    if not any(library.user_api == "blas" for library in libraries.lib_controllers):
        # OpenMP's variable may list a number for each level of nesting.
        texts = (os.environ.get(name, "").split(",")[0].strip() for name in _VARIABLES)
        limits += [int(text) for text in texts if text.isdecimal() and int(text)]
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
        limits.append(len(cores) or os.cpu_count() or 1)
    return min(limits)


def own_threads() -> AbstractContextManager[int]:
    """Hold BLAS to one thread, and yield the number that the user allowed it, which we then use.

    Wrap a whole solve in this: BLAS threads that wake between our passes spin against them.
    """
    return _shared


def _start(work: Callable[[], None]) -> list[Future[None]]:
    """Python closes every pool when the main thread ends. A thread that outlives it works alone."""
    try:
        return [_shared.pool.submit(work)]
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
        return []


def run(task: Callable[[int], object], count: int) -> None:
    """Call `task(0)` to `task(count - 1)`, started in that order, on this thread and the pool."""
    pending = iter(range(count))

    def work() -> None:
        try:
            for index in pending:
                task(index)
        finally:
            # After an error or Ctrl-C, leave nothing for the other threads to start.
            for _ in pending:
                pass

    with own_threads() as workers:
        others = []
        try:
            for _ in range(min(workers, count) - 1):
                others += _start(work)
            work()
        finally:
            # Never waiting on work that has not started makes nested calls safe.
            started = [other for other in others if not other.cancel()]
            wait(started)
        for other in started:
            other.result()
