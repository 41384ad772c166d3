"""The three limits that every solver takes."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from time import perf_counter

from rankfold._core.convergence import Monitor
from rankfold._core.settings import check_count, check_number


@dataclass(frozen=True)
class Limits:
    """Made once, at the entry point. All the runs of that call share its time."""

    max_iter: int | None = None
    time_limit: float | None = None
    progress: bool | None = None
    started: float = field(default_factory=perf_counter)

    def __post_init__(self) -> None:
        if self.max_iter is not None:
            check_count("max_iter", self.max_iter)
        if self.time_limit is not None:
            check_number("time_limit", self.time_limit, ends="(]")

    @property
    def seconds(self) -> float:
        return perf_counter() - self.started

    def monitor(self, task: str, measure: str, tolerance: float, usual_iterations: int) -> Monitor:
        """The monitor of one run, which is allowed its first iteration even with no time left."""
        left = (self.time_limit or math.inf) - self.seconds
        most = self.max_iter or usual_iterations
        return Monitor(
            task, measure, tolerance, max_iter=most, time_limit=left, progress=self.progress
        )
