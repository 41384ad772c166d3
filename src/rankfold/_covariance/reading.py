"""How a row is read before it is judged, where some columns are not plain numbers.

yes or no          Not judged. It names the row's group, whose mean is taken off the others.
few values         Blurred, so that a neighbouring value is never far.
mostly one value   Blurred to the spread of its other cells; past a floor, on a log scale.
skewed             On a logarithmic scale.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from rankfold._columns.scaling import ColumnScale
from rankfold._columns.skew import Straightening
from rankfold._covariance.shapes import Shapes
from rankfold._stats.quantiles import median_and_deviation

# Groups' means are fitted only with this many rows for each.
_ROWS_A_GROUP, _EFFECT_ROUNDS = 5, 3
# A group is lost once this share of it is flagged.
_LOST = 0.75
_TRIM = 0.04


@dataclass(frozen=True, eq=False)
class Reading:
    """The `judged` columns are bent, then scaled. Those in `groups` have two `levels` each.

    `effects` says what the second level adds to each judged column, and `shares` how many rows
    have it. `blur` is a variance to add to each judged column.
    """

    judged: np.ndarray
    bend: Straightening
    scale: ColumnScale
    blur: np.ndarray
    groups: np.ndarray
    levels: np.ndarray
    shares: np.ndarray
    effects: np.ndarray

    @classmethod
    def of(cls, Z: np.ndarray, shapes: Shapes, *, bent: bool) -> Reading | None:
        """None if every column is plain. Only with `bent` is any scale logarithmic."""
        grouping = shapes.two_valued & ~shapes.two_valued.all()
        judged, groups = np.flatnonzero(~grouping), np.flatnonzero(grouping)
        massed = shapes.massed[judged]
        blurred = massed if bent else shapes.discrete[judged]
        if not (len(groups) or blurred.any() or (bent and shapes.skewed.any())):
            return None
        bend, step, share = (
            Straightening.none(len(judged)),
            shapes.step[judged],
            shapes.share[judged],
        )
        scale = ColumnScale(np.zeros(len(judged)), np.ones(len(judged)))
        # At most the variance of an even split between two neighbouring values.
        blur = blurred * (step * share.clip(max=0.5)) ** 2
        if bent:
            sample, floored = shapes.sample[:, judged], massed & shapes.floored[judged]
            bend = Straightening.of(sample, _TRIM).only(shapes.skewed[judged])
            bend.origin[floored], bend.unit[floored] = shapes.mode[judged][floored], step[floored]
            middle, spread = median_and_deviation(bend.apply(sample))
            spread[floored], blur[floored] = math.asinh(1) / 2, 1
            scale = ColumnScale(middle * bend.bent, np.where(bend.bent & (spread > 0), spread, 1))
            # The variance that the tied cells would have added, were they like the others.
            still = massed & ~floored & ~shapes.discrete[judged]
            blur[still] = (share * (step / special.ndtri(0.75)) ** 2)[still]
        levels = np.array([shapes.mode[groups], shapes.other[groups]])
        effects = np.zeros((len(groups), len(judged)))
        reading = cls(judged, bend, scale, blur, groups, levels, 1 - shapes.share[groups], effects)
        return reading._with_effects(Z) if 0 < _ROWS_A_GROUP * len(groups) <= len(Z) else reading

    def apply(self, Z: np.ndarray) -> np.ndarray:
        return self.scale.to_model(self.bend.apply(Z.take(self.judged, 1))) - self._offsets(Z)

    def undo(self, Y: np.ndarray, Z: np.ndarray) -> np.ndarray:
        """The judged columns that, in the groups of the rows Z, would be read as Y."""
        return self.bend.undo(self.scale.to_data(Y + self._offsets(Z)))

    def strays(self, Z: np.ndarray) -> np.ndarray:
        """What each row adds to its squared distance by lying beyond its groups' two levels."""
        places = self._places(Z)
        return np.sum((2 * (places - places.clip(0, 1))) ** 2, axis=1)

    def loses_a_group(self, Z: np.ndarray, flagged: np.ndarray) -> bool:
        """Whether nearly all the rows at some level are among the `flagged` ones."""
        members = Z[:, np.newaxis, self.groups] == self.levels
        sizes, lost = members.sum(axis=0), members[flagged].sum(axis=0)
        return bool(np.any((sizes >= _ROWS_A_GROUP) & (lost > _LOST * sizes)))

    def _with_effects(self, Z: np.ndarray) -> Reading:
        """Fit the groups' means, weighing wild rows down. One weight a row keeps any relation."""
        Y, places = self.apply(Z), self._places(Z)
        D = np.column_stack([np.ones(len(Z)), places - self.shares])
        gaps, effects = np.isnan(Y), np.zeros((D.shape[1], Y.shape[1]))
        for _ in range(_EFFECT_ROUNDS):
            errors = Y - (places.clip(0, 1) - self.shares) @ effects[1:]
            middle, spread = median_and_deviation(errors)
            errors = np.nan_to_num((errors - middle) / np.maximum(spread, 1e-6))
            weighted = D.T / (1 + np.mean(errors**2, axis=1) / 4)
            gram, products = weighted @ D, weighted @ np.where(gaps, 0, Y)
            # Indicators that add up to one leave the system singular.
            gram += 1e-10 * gram.trace() * np.eye(len(gram))
            effects = np.linalg.solve(gram, products)
            for j in np.flatnonzero(gaps.any(axis=0)):
                lost = weighted[:, gaps[:, j]] @ D[gaps[:, j]]
                effects[:, j] = np.linalg.solve(gram - lost, products[:, j])
        return replace(self, effects=effects[1:])

    def _places(self, Z: np.ndarray) -> np.ndarray:
        """0 at the first level and 1 at the second. A gap is at their average."""
        places = (Z[:, self.groups] - self.levels[0]) / (self.levels[1] - self.levels[0])
        return np.where(np.isnan(places), self.shares, places)

    def _offsets(self, Z: np.ndarray) -> np.ndarray:
        return (self._places(Z).clip(0, 1) - self.shares) @ self.effects
