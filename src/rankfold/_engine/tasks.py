"""The one way onto Dask: a pure job for each part of something that the workers hold.

A job never writes to its part, so Dask can compute again whatever a lost worker held.
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from copy import deepcopy
from functools import reduce
from typing import Any

import dask
import numpy as np
from distributed import Client, Future

from rankfold._engine.blocks import add_summands
from rankfold._engine.threads import own_threads

Job = Callable[..., Any]
# Summands are added on the workers in groups of this many.
_FAN_IN = 16
# True while jobs are being pickled.
sending = ContextVar("sending", default=False)


def start_each(client: Client, jobs: Job | Iterable[Job], *parts: list[Future]) -> list[Future]:
    """Start job i, or the one job, on part i of each list."""
    each = [jobs] * len(parts[0]) if callable(jobs) else list(jobs)
    # Operands travel inside the tasks on purpose: scattered data could not be recovered.
    token = sending.set(True)
    try:
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return client.map(_run, each, *parts, pure=False)
    finally:
        sending.reset(token)


def add_futures(client: Client, summands: list[Future]) -> Any:
    """Add summands in order, mostly on the workers, and fetch the total."""
    while len(summands) > _FAN_IN:
        groups = [summands[i : i + _FAN_IN] for i in range(0, len(summands), _FAN_IN)]
        summands = [client.submit(_total, group, pure=False) for group in groups]
    return _total(client.gather(summands))


def share_out(positions: np.ndarray, firsts: np.ndarray) -> list[np.ndarray]:
    """Sorted positions in the whole, as positions in the parts that lie between `firsts`."""
    shares = np.split(positions, positions.searchsorted(firsts[1:-1]))
    return [share - first for share, first in zip(shares, firsts, strict=False)]


def _run(job: Job, *parts: Any) -> Any:
    with own_threads():
        return job(*parts)


def _total(summands: list[Any]) -> Any:
    # Adding works in place, and a task must leave its inputs as they are.
    return reduce(add_summands, summands[1:], deepcopy(summands[0]))
