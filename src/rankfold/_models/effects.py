"""What a row's categories add to its numbers: random effects, as in a mixed model.

    x = mean + Σ effects[level of each category] + noise

Each effect is shrunk towards none, the more so the fewer rows hold its level.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from rankfold._core.parameters import POSITIVE, Saved
from rankfold._description.description import FEWEST_SHARED

# The variance of a level's effect, beforehand, as a share of its column's.
_EFFECT_VARIANCE = 0.5
# Before there is a model, cells are clipped this many deviations from their levels' means. Each
# round lets an effect reach that much further.
_CLIP, _ROUNDS = 2.5, 4
# At most one level is read for so many rows, and so many in all.
_ROWS_A_LEVEL, _MOST_LEVELS = 5, 200


@dataclass(frozen=True, eq=False)
class Category:
    """A column's sorted `levels`, the rows that held each, and each one's effect on the numbers."""

    column: Annotated[int, Saved(low=0, high="n")]
    levels: Annotated[np.ndarray, Saved("levels")]
    counts: Annotated[np.ndarray, Saved("levels", POSITIVE)]
    effects: Annotated[np.ndarray, Saved("levels p")]

    def codes(self, X: np.ndarray) -> np.ndarray:
        """Each row's position among the levels; −1 for a gap or a level that was never seen."""
        cells = X[:, self.column]
        places = self.levels.searchsorted(cells).clip(max=len(self.levels) - 1)
        return np.where(self.levels[places] == cells, places, -1)

    def effect(self, codes: np.ndarray | int) -> np.ndarray:
        """A gap has that of the average level."""
        average = self.counts @ self.effects / self.counts.sum()
        return np.vstack([self.effects, average])[codes]

    def indicators(self, X: np.ndarray) -> np.ndarray:
        """Two levels are a scale too, on which a third number has its place."""
        codes, shares = self.codes(X)[:, np.newaxis], self.counts / self.counts.sum()
        if len(shares) == 2:
            second = np.interp(X[:, [self.column]], self.levels, [0, 1])
            return np.where(second == second, np.hstack([1 - second, second]), shares)
        return np.where(codes < 0, shares, codes == np.arange(len(shares)))

    def to_save(self, data: bool) -> Category:
        """The effect of a level that a few rows hold is nearly their values."""
        shared = (self.counts >= FEWEST_SHARED) | data
        return replace(self, effects=np.where(shared[:, np.newaxis], self.effects, self.effect(-1)))

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        return bool(len(self.levels) and (np.diff(self.levels) > 0).all())


def affordable_categories(X: np.ndarray, columns: np.ndarray) -> list[Category]:
    """Those of these columns, fewest levels first, whose effects so many rows can show."""
    found = []
    for j in columns.tolist():
        levels, counts = np.unique(X[~np.isnan(X[:, j]), j], return_counts=True)
        found.append(Category(j, levels.astype(float), counts.astype(float), np.empty(0)))
    found = sorted((own for own in found if len(own.levels)), key=lambda own: len(own.levels))
    most = min(max(len(X) // _ROWS_A_LEVEL, 6), _MOST_LEVELS)
    return found[: np.cumsum([len(own.levels) for own in found]).searchsorted(most, "right")]


def total_effect(categories: Sequence[Category], X: np.ndarray) -> np.ndarray | float:
    return sum((own.indicators(X) @ own.effects for own in categories), 0.0)


class EffectsFit:
    """The regression of the numbers on the categories of the rows X."""

    def __init__(self, categories: list[Category], X: np.ndarray) -> None:
        self.categories = categories
        self.design = np.column_stack([np.ones(len(X)), *(own.indicators(X) for own in categories)])
        self.shift: np.ndarray = np.zeros((len(X), 1))

    def start(self, Z: np.ndarray) -> None:
        """Approach the effects on standardised numbers with gaps and gross errors."""
        scatter = np.eye(Z.shape[1])
        for _ in range(_ROUNDS * bool(self.categories)):
            filled = self.shift + np.nan_to_num(Z - self.shift).clip(-_CLIP, _CLIP)
            self.refit(filled, np.ones(len(Z)), scatter)
            errors = filled - self.shift
            scatter = (errors.T @ errors + np.eye(len(scatter))) / len(Z)

    def refit(self, filled: np.ndarray, weights: np.ndarray, scatter: np.ndarray) -> None:
        """The less rows vary along an axis of their `scatter`, the less effects shrink there."""
        if not self.categories:
            return
        weighted = self.design.T * weights
        values, axes = np.linalg.eigh(weighted @ self.design)
        variances, W = np.linalg.eigh(scatter)
        ridged = values[:, np.newaxis] + variances / _EFFECT_VARIANCE + 1e-10 * len(filled)
        B = axes @ (axes.T @ (weighted @ filled @ W) / ridged) @ W.T
        self.shift = self.design @ B
        parts = np.split(B, np.cumsum([1, *(len(own.levels) for own in self.categories)]))
        # The first category takes the constant, so that the effects add up to the whole shift.
        parts[1] += parts[0]
        pairs = zip(self.categories, parts[1:-1], strict=True)
        self.categories = [replace(own, effects=effects) for own, effects in pairs]
