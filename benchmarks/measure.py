"""Timing, and the row that sets rankfold beside a peer."""

import subprocess
import sys
from dataclasses import dataclass
from itertools import compress
from time import perf_counter

from threadpoolctl import threadpool_limits

COLUMNS = ["Problem", "rankfold", "Its result", "Peer", "Peer's time", "Its result", "Ratio"]
ALIGNMENT = ["---", "--:", "---", "---", "--:", "---", "--:"]


@dataclass(frozen=True)
class Row:
    problem: str
    seconds: float
    accuracy: str
    peer: str = ""
    peer_seconds: float | None = None
    peer_accuracy: str = ""

    def cells(self):
        gain = float((self.peer_seconds or 0) / self.seconds)
        ratio = f"{gain:.{(gain < 10) + (gain < 1)}f}×" if gain else ""
        ours = [self.problem, as_text(self.seconds), self.accuracy]
        return [*ours, self.peer, as_text(self.peer_seconds), self.peer_accuracy, ratio]


def markdown(rows):
    """A table of the rows, without the columns that none of them fills."""
    cells = [row.cells() for row in rows]
    used = [any(column) for column in zip(*cells, strict=True)]
    return "".join(
        f"| {' | '.join(compress(line, used))} |\n" for line in [COLUMNS, ALIGNMENT, *cells]
    )


def timed(call, budget=2.0, once=False):
    """Return the best seconds and the answer. After a first call, calls repeat for `budget`.

    There is no second if the first is so long that warming up cannot matter, or `once`.
    """
    times = []
    while not times or (not once and times[0] < 15 and (len(times) < 2 or sum(times[1:]) < budget)):
        started = perf_counter()
        answer = call()
        times.append(perf_counter() - started)
    return min(times), answer


def timed_peer(call, budget=2.0):
    """As `timed`, giving the peer the better of all threads and one."""
    with threadpool_limits(1):
        alone = timed(call, budget)
    return min(timed(call, budget), alone, key=lambda run: run[0])


def timed_python(*arguments, budget=2.0, once=False):
    """The best seconds of a new Python process with these arguments."""
    command = [sys.executable, *map(str, arguments)]
    return timed(lambda: subprocess.run(command, check=True, capture_output=True), budget, once)[0]


def as_text(seconds):
    if seconds is None:
        return ""
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"
