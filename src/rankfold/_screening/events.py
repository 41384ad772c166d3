"""Whole rows or columns that break the model, such as the day of a crash."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfold._engine.tiles import pick
from rankfold._screening.levels import log_spread
from rankfold._screening.row_model import RowModel

# Among fewer rows than this, none is typical.
_FEWEST = 8


@dataclass(frozen=True)
class Usual:
    """The typical value of a statistic of rows or columns, and the multiple that is extreme.

    An extreme value is both several times the typical one and far out among the logarithms.
    """

    typical: float = 1.0
    limit: float = np.inf

    @classmethod
    def noise(cls, levels: np.ndarray) -> Usual:
        if len(levels) < _FEWEST:
            return cls()
        middle, deviation = log_spread(levels)
        return cls(math.exp(middle), max(2.5, math.exp(min(3 * deviation, 700))))

    @classmethod
    def size(cls, sizes: np.ndarray) -> Usual:
        """Noise bounds sizes from below, so their spread is read from the upper side."""
        if len(sizes) < _FEWEST:
            return cls()
        typical, high = np.quantile(sizes, [0.5, 0.9], method="lower")
        # The upper decile is 1.28 deviations out, so its square is about 2.5.
        return cls(float(typical), max(3.5, float(min(high / typical, 1e100)) ** 2))

    def exceeded_by(self, values: np.ndarray) -> np.ndarray:
        return values > self.typical * self.limit


@dataclass(frozen=True, eq=False)
class Events:
    """Positions along an axis, worst first, with noise and size as multiples of the typical."""

    positions: np.ndarray
    noise: np.ndarray
    size: np.ndarray

    @classmethod
    def none(cls) -> Events:
        return cls(np.empty(0, np.intp), np.empty(0), np.empty(0))

    @classmethod
    def ranked(cls, positions: np.ndarray, noise: np.ndarray, size: np.ndarray) -> Events:
        order = np.argsort(-noise * size, kind="stable")
        return cls(positions[order], noise[order], size[order])


@dataclass(frozen=True, eq=False)
class RowRule:
    """A row is an event if its noise, or its distance from the median row, is extreme."""

    middle: np.ndarray
    width: int
    noise: Usual = Usual()
    size: Usual = Usual()

    def learn(self, weights: np.ndarray, levels: np.ndarray) -> RowRule:
        """Learn what is usual from rows' weights on orthonormal components, and noise levels."""
        rule = replace(self, middle=np.median(weights, axis=0))
        return replace(
            rule, noise=Usual.noise(levels), size=Usual.size(rule.sizes(weights, levels))
        )

    def sizes(self, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square(weights - self.middle).sum(axis=1) / self.width + levels**2)

    def breaks(self, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return self.noise.exceeded_by(levels) | self.size.exceeded_by(self.sizes(weights, levels))

    def events(self, A: Any, scales: Any, turn: np.ndarray) -> Events:
        """The events among rows in any place, whose weights are `A @ turn`."""
        return Events.ranked(*pick(self._events_in, [A, scales], turn))

    def _events_in(self, A: np.ndarray, scales: np.ndarray, turn: np.ndarray) -> tuple[Any, ...]:
        weights, levels = A @ turn, scales[:, 0]
        rows = np.flatnonzero(self.breaks(weights, levels))
        size = self.sizes(weights[rows], levels[rows]) / self.size.typical
        return rows, levels[rows] / self.noise.typical, size


def column_events(model: RowModel) -> Events:
    """Columns whose noise is extreme, and drowns their signal.

    The first alone is only another unit, and the second alone only a weak loading.
    """
    noise, signal = model.noise.columns, np.sqrt(model.deviations**2 @ np.square(model.Vt))
    usual, sizes = Usual.noise(noise[model.noise.varied]), noise * np.hypot(signal, 1)
    # Columns are not samples of one thing, so they may differ twice as much as rows.
    chosen = usual.exceeded_by(noise / 2) & (signal < 1) & ~model.noise.flat
    sizes /= np.median(sizes[model.noise.varied])
    return Events.ranked(np.flatnonzero(chosen), noise[chosen] / usual.typical, sizes[chosen])
