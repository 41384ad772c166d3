"""A model that is only its answer: a mean and a variance for every cell."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfold._approximate.rank_choice import choose_rank
from rankfold._approximate.svd import truncated_svd
from rankfold._models.cells import Cells, Forecast


@dataclass(frozen=True, eq=False)
class DenseModel:
    """What the convex program and the picture filler leave. `variance` may broadcast."""

    mean: np.ndarray
    variance: np.ndarray
    noise: float
    known_rank: int | None = None

    @cached_property
    def rank(self) -> int:
        return max(choose_rank(self.mean).rank, 1) if self.known_rank is None else self.known_rank

    def forecast(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        variance = np.broadcast_to(self.variance, self.mean.shape)
        return Forecast(self.mean[rows, columns], variance[rows, columns])

    def to_dense(self) -> np.ndarray:
        return self.mean.copy()

    def fold_in(self, rows: Cells) -> np.ndarray:
        return truncated_svd(self.mean, max(self.rank, 1)).fold_in(rows.to_table())
