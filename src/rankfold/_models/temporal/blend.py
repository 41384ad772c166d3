"""How three forecasts of a gap become one, and how far its variance can be believed.

Held-out cells weigh each setting on a grid, by its likelihood on as many cells as there are
independent runs among them. So a few long runs move the settings little, and many move them freely.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from rankfold._core.parameters import POSITIVE, Saved
from rankfold._models.protocols import Forecast

# The kinds of gap. Nothing can be borrowed across a row that is empty.
SHORT, LONG, EMPTY = range(3)
_SHARES = np.array([0, 0.5, 1])
_ODDS = np.array([0, 0.1, 0.3, 1, 3, 10, 100, 1e4])
_GROWTHS = np.array([0, 1, 2, 4, 8, 16, 32, 64])
# A part that moves fills by less than this share of the way is not worth computing.
_NEGLIGIBLE = 0.05
# Nor is one that only so small a share of the gaps would use.
_RARE = 0.01
# The degrees of freedom of the errors' law, and the 90% points of it and of the Gaussian.
ERROR_DF, _STUDENT_90, _GAUSSIAN_90 = 5, 2.015, 1.645
_TINY = 1e-30


class Parts(NamedTuple):
    """For each gap: forecasts without regimes, with them and by the bridge; and what it is like.

    `reaches` is its distance from an observation in its column, over the count of those.
    """

    plain: np.ndarray
    local: np.ndarray
    bridged: np.ndarray
    kinds: np.ndarray
    reaches: np.ndarray

    def take(self, cells: np.ndarray) -> Parts:
        return Parts(*(part[..., cells] for part in self))


@dataclass(frozen=True, eq=False)
class Blend:
    """For each kind of gap: the regimes' share, the bridge's odds, and a factor on the variance.

    The variance also gains `growth` × reach of itself. Far from the data, what counts is not the
    noise but the unknown drift, and whether relations last.
    """

    shares: Annotated[np.ndarray, Saved("3", 0, 1)]
    odds: Annotated[np.ndarray, Saved("3", 0)]
    factors: Annotated[np.ndarray, Saved("3", POSITIVE)]
    growth: Annotated[float, Saved(low=0)]

    @classmethod
    def usual(cls) -> Blend:
        """The settings where there are no cells to hold out."""
        return cls(np.zeros(3), np.array([0.3, 0.3, 0]), np.ones(3), float(_GROWTHS.mean()))

    @classmethod
    def learn(cls, parts: Parts, actual: np.ndarray, runs: np.ndarray) -> Blend:
        """`runs` numbers the held-out cells, alike for those that were hidden together."""
        shares, odds = np.zeros((2, 3))
        counts = np.array([len(np.unique(runs[parts.kinds == kind])) for kind in range(3)])
        kinds = {kind: parts.kinds == kind for kind in np.flatnonzero(counts)}
        for kind, own in kinds.items():
            if kind != EMPTY and own.mean() > _RARE:
                shares[kind], odds[kind] = _weigh(parts.take(own), actual[own], runs[own])
        mean, variance = _mix(parts, shares[parts.kinds], odds[parts.kinds])
        growth = 1 + _GROWTHS[:, np.newaxis] * parts.reaches
        squares = (mean - actual) ** 2 / (variance * growth) + _TINY
        scores, found = np.zeros(len(_GROWTHS)), np.ones((3, len(_GROWTHS)))
        for kind, own in kinds.items():
            factor = np.quantile(squares[:, own], 0.9, axis=1, keepdims=True) / _GAUSSIAN_90**2
            # The model's own variance counts as a few runs.
            factor **= counts[kind] / (counts[kind] + 4)
            scale = factor * (_GAUSSIAN_90 / _STUDENT_90) ** 2
            costs = (ERROR_DF + 1) * np.log1p(squares[:, own] / (ERROR_DF * scale))
            scores += counts[kind] * (costs + np.log(scale * growth[:, own])).mean(axis=1)
            found[kind] = factor[:, 0]
        weights = _posterior(scores)
        return cls(shares, odds, np.exp(np.log(found) @ weights), float(_GROWTHS @ weights))

    def forecast(self, parts: Parts) -> Forecast:
        mean, variance = _mix(parts, self.shares[parts.kinds], self.odds[parts.kinds])
        # An outage lies in another era than the held-out runs. So they may narrow its variance only
        # as far as the bridge, whose own is not counted, takes over.
        kept = 1 - _bridge_weight(parts.plain[1], parts, self.odds[parts.kinds])
        factors = np.maximum(self.factors[parts.kinds], kept * (parts.kinds == LONG))
        widening = factors * (1 + self.growth * parts.reaches)
        return Forecast(mean, variance * widening)


def _mix(parts: Parts, share: np.ndarray, odds: np.ndarray) -> Forecast:
    """The bridge's weight follows the two variances. The fill's move is added to its variance."""
    mean, variance = (a + share * (b - a) for a, b in zip(parts.plain, parts.local, strict=True))
    move = (parts.bridged[0] - mean) * _bridge_weight(variance, parts, odds)
    return Forecast(mean + move, variance + move**2 + _TINY)


def _bridge_weight(variance: np.ndarray, parts: Parts, odds: np.ndarray) -> np.ndarray:
    return odds * variance / (odds * variance + np.maximum(parts.bridged[1], _TINY))


def _weigh(parts: Parts, actual: np.ndarray, runs: np.ndarray) -> tuple[float, float]:
    means = _mix(parts, _SHARES[:, np.newaxis, np.newaxis], _ODDS[:, np.newaxis]).mean
    squares, (distinct, numbers) = (means - actual) ** 2, np.unique(runs, return_inverse=True)
    if parts.kinds[0] == LONG:
        # Each long run has a variance of its own, so that one wild series does not decide for all.
        sums = np.apply_along_axis(lambda row: np.bincount(numbers, row), 2, squares)
        weights = _posterior(np.log(sums + _TINY).sum(axis=2))
    else:
        weights = _posterior(len(distinct) * np.log(squares.mean(axis=2) + _TINY))
    share, lean = _SHARES @ weights.sum(axis=1), _ODDS / (1 + _ODDS) @ weights.sum(axis=0)
    odds = lean / (1 - lean)
    matters = _bridge_weight(parts.plain[1], parts, odds).mean() > _NEGLIGIBLE
    return share * (share > _NEGLIGIBLE), odds * matters


def _posterior(deviances: np.ndarray) -> np.ndarray:
    weights = np.exp((deviances.min() - deviances) / 2)
    return weights / weights.sum()
