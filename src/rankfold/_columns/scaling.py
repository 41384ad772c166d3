"""The one centre and scale for each column."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class ColumnScale:
    """A cell of column j is `center[j] + scale[j] * z`, where a model sees z."""

    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def uniform(cls, width: int, center: float = 0.0, scale: float = 1.0) -> ColumnScale:
        return cls(np.full(width, center), np.full(width, scale))

    def to_model(self, values: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        return (values - self.center[columns]) / self.scale[columns]

    def to_data(self, values: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        return values * self.scale[columns] + self.center[columns]
