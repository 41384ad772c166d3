"""Whole rows or columns that break the model, such as the day of a crash."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from rankfold._core.parameters import POSITIVE, Saved, index
from rankfold._core.wording import NAMED
from rankfold._models.components.model import ComponentModel
from rankfold._models.components.noise import SCALE_VARIANCE, log_spread
from rankfold._stats.quantiles import column_quantiles

# Among fewer rows than this, none is typical.
_FEWEST = 8
# The model has failed on an event, so its tails are unknown, and its bar this many times as high.
_BAR = 1.5


@dataclass(frozen=True)
class Usual:
    """The typical value of a statistic of rows or columns, and the multiple that is extreme.

    An extreme value is both several times the typical one and far out among the logarithms.
    """

    typical: Annotated[float, Saved(low=POSITIVE)] = 1.0
    limit: Annotated[float, Saved(low=1, allow="inf")] = np.inf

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


class Events(NamedTuple):
    """Positions along an axis, with noise and size as multiples of the typical.

    `cells` has the columns that did most to make each row an event, and −1 to fill its width.
    """

    positions: Annotated[np.ndarray, index("events", "along")]
    noise: Annotated[np.ndarray, Saved("events", 0, allow="inf")]
    size: Annotated[np.ndarray, Saved("events", 0, allow="inf")]
    cells: Annotated[np.ndarray, index(f"events {NAMED}", "n", low=-1)]

    @classmethod
    def joined(cls, parts: list[Events]) -> Events:
        """The events of several blocks, worst first."""
        none = cls(np.empty(0, np.intp), np.empty(0), np.empty(0), np.empty((0, NAMED), np.intp))
        events = cls(*map(np.concatenate, zip(none, *parts, strict=True)))
        order = np.argsort(-events.noise * events.size, kind="stable")
        return cls(*(part[order] for part in events))


def event_bars(scores: np.ndarray, rank: int) -> np.ndarray:
    """What each of some events' scores, given as rows, are divided by.

    An event is judged by its own noise, which is measured without its largest cell and raised by
    its standard error.
    """
    sizes = np.abs(scores)
    # Four fifths of a Gaussian's cells are within 1.28 deviations.
    most = 3 * column_quantiles(sizes.T, 0.8, lower=True) / 1.28
    squares = np.square(np.minimum(sizes, most[:, np.newaxis]))
    others = np.maximum((sizes == sizes).sum(axis=1) - 1, 1)
    rest = np.nansum(squares, axis=1) - np.fmax.reduce(squares, axis=1, initial=0)
    error = np.sqrt(SCALE_VARIANCE / np.maximum(others - rank, 1))
    return _BAR * np.sqrt(np.maximum(rest / others, 1)) * np.exp(error)


def causes(sizes: np.ndarray) -> np.ndarray:
    """The few largest cells of each row, as far as they are at least half its largest."""
    sizes = np.pad(np.nan_to_num(sizes), ((0, 0), (0, NAMED)))
    order = np.argsort(-sizes, axis=1, kind="stable")[:, :NAMED]
    largest = np.take_along_axis(sizes, order, axis=1)
    return np.where(largest > largest[:, :1] / 2, order, -1)


@dataclass(frozen=True, eq=False)
class RowRule:
    """A row is an event if its noise, or its distance from the median row, is extreme."""

    middle: Annotated[np.ndarray, Saved("weights")]
    breadth: Annotated[float, Saved(low=POSITIVE)]
    noise: Usual = Usual()
    size: Usual = Usual()

    def learn(self, weights: np.ndarray, levels: np.ndarray) -> RowRule:
        """Learn what is usual from rows' weights on orthonormal components, and noise levels."""
        rule = replace(self, middle=np.median(weights, axis=0))
        return replace(
            rule, noise=Usual.noise(levels), size=Usual.size(rule.sizes(weights, levels))
        )

    def sizes(self, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square(weights - self.middle).sum(axis=1) / self.breadth + levels**2)

    def breaks(self, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return self.noise.exceeded_by(levels) | self.size.exceeded_by(self.sizes(weights, levels))


def column_events(model: ComponentModel) -> Events:
    """Columns whose noise is extreme, and drowns their signal.

    The first alone is only another unit, and the second alone only a weak loading.
    """
    noise, signal = model.noise.columns, np.sqrt(model.deviations**2 @ np.square(model.Vt))
    usual, sizes = Usual.noise(noise[model.noise.varied]), noise * np.hypot(signal, 1)
    # Columns are not samples of one thing, so they may differ twice as much as rows.
    chosen = usual.exceeded_by(noise / 2) & (signal < 1) & ~model.noise.flat
    sizes /= np.median(sizes[model.noise.varied])
    at = np.flatnonzero(chosen)
    cells = np.full((len(at), NAMED), -1)
    return Events.joined([Events(at, noise[at] / usual.typical, sizes[at], cells)])
