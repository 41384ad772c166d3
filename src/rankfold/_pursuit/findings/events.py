"""Whole rows or columns that break the model, such as the day of a crash."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rankfold._pursuit.findings.levels import log_spread

# An event is this many times the typical row, and this many deviations out among the logarithms.
_RATIO, _DEVIATIONS = 2.5, 3.0
# Among fewer rows than this, none is typical.
_FEWEST = 8


@dataclass(frozen=True)
class Usual:
    """The typical value of a statistic of rows or columns, and the multiple that is extreme."""

    typical: float = 1.0
    limit: float = np.inf

    @classmethod
    def among(cls, values: np.ndarray) -> Usual:
        values = values[values > 0]
        if len(values) < _FEWEST:
            return cls()
        middle, deviation = log_spread(values)
        return cls(float(np.exp(middle)), max(_RATIO, float(np.exp(_DEVIATIONS * deviation))))

    def exceeded_by(self, values: np.ndarray) -> np.ndarray:
        return values > self.typical * self.limit


@dataclass(frozen=True, eq=False)
class Events:
    """Positions along an axis, worst first, with noise and size as multiples of the typical."""

    positions: np.ndarray
    noise: np.ndarray
    size: np.ndarray

    @classmethod
    def at(cls, chosen: np.ndarray, noise: np.ndarray, size: np.ndarray) -> Events:
        positions = np.flatnonzero(chosen)
        positions = positions[np.argsort(-(noise * size)[positions], kind="stable")]
        return cls(positions, noise[positions], size[positions])


@dataclass(frozen=True, eq=False)
class RowRule:
    """A row is an event if its noise, or its distance from the median row, is extreme."""

    middle: np.ndarray
    width: int
    noise: Usual = Usual()
    size: Usual = Usual()

    @classmethod
    def among(cls, weights: np.ndarray, levels: np.ndarray, width: int) -> RowRule:
        """Learn what is usual from rows' weights on orthonormal components, and noise levels."""
        bare = cls(np.median(weights, axis=0), width)
        return cls(
            bare.middle, width, Usual.among(levels), Usual.among(bare.sizes(weights, levels))
        )

    def sizes(self, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square(weights - self.middle).sum(axis=1) / self.width + levels**2)

    def breaks(self, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return self.noise.exceeded_by(levels) | self.size.exceeded_by(self.sizes(weights, levels))

    def events(self, weights: np.ndarray, levels: np.ndarray) -> Events:
        size = self.sizes(weights, levels) / self.size.typical
        return Events.at(self.breaks(weights, levels), levels / self.noise.typical, size)


def column_events(noise: np.ndarray, signal: np.ndarray) -> Events:
    """Columns whose noise is extreme both as it stands and beside their signal.

    The first alone is only another unit, and the second alone only a weak loading.
    """
    sizes = np.hypot(noise, signal)
    level, share = Usual.among(noise), Usual.among(noise / sizes)
    # No share can pass 1, so a wide spread of shares must not put the limit out of reach.
    drowned = noise / sizes > min(share.typical * _RATIO, 0.9)
    chosen = level.exceeded_by(noise) & drowned
    return Events.at(chosen, noise / level.typical, sizes / Usual.among(sizes).typical)
