"""When an iteration stops, what the user sees meanwhile, and the record that it leaves."""

from __future__ import annotations

import enum
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Annotated, Any

import numpy as np

from rankfold._core.errors import ConvergenceWarning, warn
from rankfold._core.parameters import Saved


class Status(enum.Enum):
    """Why a solver stopped."""

    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    TIME_LIMIT = "time_limit"
    STALLED = "stalled"

    @property
    def message(self) -> str:
        """What happened, and the remedy."""
        return {
            Status.CONVERGED: "It converged.",
            Status.MAX_ITER: "It ran out of iterations: raise max_iter.",
            Status.TIME_LIMIT: "It ran out of time: raise time_limit.",
            Status.STALLED: "Rounding stopped its progress: loosen tol, or pass float64 data.",
        }[self]


@dataclass(frozen=True, eq=False)
class Convergence:
    """How a run went. Each row of `history` is an iteration and the `measure` seen there."""

    status: Status = Status.CONVERGED
    iterations: Annotated[int, Saved(low=0)] = 0
    seconds: Annotated[float, Saved(low=0)] = 0.0
    history: Annotated[np.ndarray, Saved("* 2", allow="nan inf")] = field(
        default_factory=lambda: np.empty((0, 2)), repr=False
    )
    measure: str = ""
    tolerance: float = 0.0

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED


class Monitor:
    """Counts one run's iterations against its limits, and shows its progress. `Limits` makes it.

    `progress=None` draws a bar on a terminal only, and only once the run has lasted a while.
    """

    def __init__(
        self,
        task: str,
        measure: str,
        tolerance: float,
        *,
        max_iter: int,
        time_limit: float = np.inf,
        progress: bool | None = None,
    ) -> None:
        self.task, self.measure, self.tolerance = task, measure, tolerance
        self.max_iter, self.time_limit = max_iter, time_limit
        self.iterations = 0
        self._history: list[tuple[int, float]] = []
        self._started = perf_counter()
        self._bar: Any = None
        self._bar_after = 0.0 if progress else np.inf
        if progress is None and sys.stderr is not None and sys.stderr.isatty():
            self._bar_after = 0.5

    @property
    def seconds(self) -> float:
        return perf_counter() - self._started

    @property
    def limit_reached(self) -> Status | None:
        """The limit that forbids another iteration, if any. The first is always allowed."""
        if self.iterations >= self.max_iter:
            return Status.MAX_ITER
        if self.iterations and self.seconds >= self.time_limit:
            return Status.TIME_LIMIT
        return None

    def steps(self) -> Iterator[int]:
        """Yield iteration numbers until a limit is reached. A second loop counts on."""
        while not self.limit_reached:
            self.iterations += 1
            yield self.iterations
            if self.seconds >= self._bar_after:
                self._draw()

    def record(self, value: float) -> None:
        """Note the measure at the current iteration."""
        self._history.append((self.iterations, float(value)))

    def finish(self, converged: bool) -> Convergence:
        """End the run, with a warning if it fell short."""
        if self._bar is not None:
            self._bar.close()
        status = Status.CONVERGED if converged else self.limit_reached or Status.STALLED
        if not converged:
            reached = ""
            if self._history:
                reached = f" with {self._latest()} (tolerance {self.tolerance:.1e})"
            warn(
                f"{self.task} stopped at iteration {self.iterations}{reached}. {status.message}",
                ConvergenceWarning,
            )
        history = np.array(self._history, dtype=float).reshape(-1, 2)
        return Convergence(
            status, self.iterations, self.seconds, history, self.measure, self.tolerance
        )

    def _latest(self) -> str:
        return f"{self.measure} {self._history[-1][1]:.1e}"

    def _draw(self) -> None:
        """Draw the share of the digits from the first measure to the tolerance gained so far."""
        if self._bar is None:
            from tqdm import tqdm

            layout = "{desc} |{bar}| {elapsed}{postfix}"
            self._bar = tqdm(desc=self.task, total=1.0, bar_format=layout, leave=False, miniters=0)
        share, note = self.iterations / self.max_iter, f"iteration {self.iterations}"
        if self._history:
            note += f", {self._latest()}"
            first, latest = self._history[0][1], max(self._history[-1][1], self.tolerance)
            if 0 < self.tolerance < first < np.inf:
                share = max(share, np.log(first / latest) / np.log(first / self.tolerance))
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(max(share - self._bar.n, 0))
