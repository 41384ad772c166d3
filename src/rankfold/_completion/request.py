"""The checked settings of one call of `complete`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfold._core.convergence import Convergence, Monitor
from rankfold._core.errors import InputError
from rankfold._core.limits import Limits
from rankfold._core.settings import check_choice, check_count, check_number, check_rng
from rankfold._description.order import AXES, check_ordered

METHODS = ("auto", "bayes", "als", "covariance", "temporal", "nuclear", "image")
FACTOR_METHODS = ("auto", "bayes", "als")


@dataclass(frozen=True)
class Request:
    """`settings` are those that the result records."""

    method: str
    rank: int | None
    penalty: float | None
    limits: Limits
    rng: np.random.Generator
    settings: dict[str, Any]
    ordered: bool | str = False

    @classmethod
    def of(cls, method: str, rank: Any, penalty: Any, limits: Limits, rng: Any) -> Request:
        check_choice("method", method, METHODS)
        if rank is not None:
            rank = check_count("rank", rank)
            if method not in FACTOR_METHODS:
                raise InputError(f'method="{method}" takes no rank. Leave it out, or use "bayes".')
        if method == "als":
            if rank is None:
                raise InputError('method="als" needs a rank. Give one, or let "bayes" find it.')
            if penalty is not None:
                penalty = check_number("penalty", penalty, ends="[)")
        elif penalty is not None:
            raise InputError(f'Only method="als" takes a penalty: "{method}" needs none.')
        seed = rng if isinstance(rng, int) else None
        settings = {"method": method, "rank": rank, "penalty": penalty, "rng": seed}
        return cls(method, rank, penalty, limits, check_rng(rng), settings)

    def in_order(self, ordered: Any) -> Request:
        """For a table. A model that is asked for by name or by rank is unordered by default."""
        ordered = check_ordered(ordered, AXES)
        settings, method = self.settings | {"ordered": ordered}, self.method
        if method == "temporal":
            if ordered is False:
                raise InputError('method="temporal" needs an order. Leave out ordered=False.')
            method, ordered = "auto", ordered == "auto" or ordered
        elif ordered == "auto" and (method != "auto" or self.rank):
            ordered = False
        elif ordered and method in ("nuclear", "image"):
            raise InputError(f'method="{method}" takes no order. Use "auto".')
        return replace(self, method=method, ordered=ordered, settings=settings)

    def check_rank(self, shape: tuple[int, ...]) -> None:
        if self.rank is not None:
            check_count("rank", self.rank, 1, min(shape))

    def monitor(self, measure: str, tolerance: float) -> Monitor:
        return self.limits.monitor("Completion", measure, tolerance, 2000)

    def finish(self, monitor: Monitor, converged: bool) -> Convergence:
        """The record of the chosen model's run, with the time of all that were tried."""
        return replace(monitor.finish(converged), seconds=self.limits.seconds)
