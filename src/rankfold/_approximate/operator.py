"""A matrix as the iterative routes see it: tall, centred, of moderate size, known by products."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from rankfold._approximate.thin import column_means, inner, project_off, shifted
from rankfold._core.elsewhere import fetch

# Random vectors behind an estimated norm, which is then good to a tenth or better.
PROBES = 64


class Operator(ABC):
    """A = X / scale − center, transposed if X is wide, and never formed.

    `total` is ‖A‖². `offset` is the same for what centring took off, which sets the rounding.
    `mean` is the part of the centre that `_times` has not taken off.
    `rows` is some matrix with X's rows, in X's place.
    """

    total: float
    offset = 0.0
    scale = 1.0
    mean: np.ndarray | None = None
    total_is_estimate = False

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.transposed = shape[0] < shape[1]
        self.shape = max(shape), min(shape)
        self.center = np.zeros(shape[1])
        self.rows: Any = np.empty((shape[0], 0))

    @abstractmethod
    def _times(self, V: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _transposed_times(self, U: np.ndarray) -> np.ndarray: ...

    def times(self, V: np.ndarray) -> np.ndarray:
        """A V, in float64."""
        if self.mean is None:
            return self._times(V)
        if self.transposed:
            return self._times(V - V.mean(axis=0))
        product = self._times(V)
        product -= self.mean @ V
        return product

    def transposed_times(self, U: np.ndarray) -> np.ndarray:
        """AᵀU, in float64. On a device, a large one stays there."""
        if self.mean is None:
            return self._transposed_times(U)
        if not self.transposed:
            return self._transposed_times(shifted(U, column_means(U)))
        product = self._transposed_times(U)
        return product - product.mean(axis=0)

    def normal(self, V: np.ndarray, found: np.ndarray) -> np.ndarray:
        """Aᵀ(I − UUᵀ)A V, for the left vectors U `found` so far."""
        product = self.times(V)
        # Twice, because what is taken off can dwarf what is left.
        for _ in range(2 if found.size else 0):
            project_off(product, found)
        return fetch(self.transposed_times(product))

    def remainder(
        self, U: np.ndarray, s: np.ndarray, V: np.ndarray, rng: np.random.Generator
    ) -> tuple[float, bool]:
        """‖A − U diag(s) Vᵀ‖² for Ritz triplets, and whether that is an estimate."""
        left = self.total - s @ s
        # The subtraction loses digits, and more of them where centring has taken off a large mean.
        rounding = 1e-10 * self.total + 1e-13 * (self.total * self.offset) ** 0.5
        if self.total_is_estimate or left < rounding:
            return self._measure_remainder(U, s, V, rng)
        return left, False

    def _measure_remainder(
        self, U: np.ndarray, s: np.ndarray, V: np.ndarray, rng: np.random.Generator
    ) -> tuple[float, bool]:
        probes = rng.standard_normal((len(V), PROBES))
        project_off(probes, V)
        product = self.times(probes)
        return float(np.trace(inner(product, product))) / PROBES, True


class Stored(Operator):
    """An operator whose cells are at hand, so that it can also be applied in float32."""

    @abstractmethod
    def quick_normal(self, V: np.ndarray) -> np.ndarray:
        """AᵀA V, in float32."""
