"""The result of robust PCA: the convex split, and the findings that follow from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rankfold._core.convergence import Convergence
from rankfold._core.labels import Labels
from rankfold._core.result import Result
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.preprocessing import Preprocessing


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition(Result):
    """X = low_rank + sparse + residual."""

    certificate: Certificate
    preprocessing: Preprocessing
    original: np.ndarray | None
    false_discovery_rate: float
    convergence: Convergence

    @property
    def labels(self) -> Labels:
        return self.certificate.labels

    @property
    def data(self) -> np.ndarray:
        return self.certificate.program.M if self.original is None else self.original

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def rank(self) -> int:
        return len(self.certificate.split.s)

    @cached_property
    def low_rank(self) -> Any:
        L = self.preprocessing.unscale(self.certificate.split.low_rank())
        L += self.preprocessing.center
        return self.labels.wrap(L)

    @cached_property
    def sparse(self) -> Any:
        return self.labels.wrap(self.preprocessing.unscale(self.certificate.split.S))

    def describe(self) -> list[str]:
        return self.certificate.describe()

    def _figures(self) -> dict[str, Any]:
        return {"rank": self.rank}
