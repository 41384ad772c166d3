"""A table as an ellipsoid can describe it: in robust units, and with its odd columns allowed for.

a category, or yes and no   Not judged. Its effects are taken off the other columns.
few values                  Blurred, so that a neighbouring value is never far.
a tied value                A gap, under Student's law.
skew                        On the description's transform, under Student's law.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from rankfold._core.parameters import POSITIVE, Saved, index
from rankfold._description.codes import coded
from rankfold._description.description import Description
from rankfold._description.encoding import LARGEST, Standardisation
from rankfold._description.transform import ColumnScale, Transform
from rankfold._engine.blocks import sum_blocks
from rankfold._models.effects import Category, EffectsFit, affordable_categories, total_effect

# Moments in float64 cannot tell a cloud much thinner than this from a flat one.
_THINNEST = 1e-6
# A group of so many rows is lost once this share of it is flagged.
_GROUP_ROWS, _LOST = 5, 0.75


@dataclass(frozen=True, eq=False)
class Units(ColumnScale):
    """Medians and robust deviations. In these units, a variance under `resolution` is rounding."""

    resolution: Annotated[float, Saved(low=POSITIVE)]

    @classmethod
    def of(cls, X: np.ndarray, center: np.ndarray, spread: np.ndarray) -> Units:
        center, spread = center.copy(), spread.copy()
        for j in np.flatnonzero(spread == 0):
            # The sample showed one value, or none. The cells that differ from it set the scale.
            values = X[~np.isnan(X[:, j]), j].astype(np.float64)
            center[j] = np.median(values) if values.size else 0
            others = np.abs(values[values != center[j]] - center[j])
            # Wide data gets a ridge in these units, which must give a constant next to no variance.
            size = (abs(center[j]) or 1.0) * (_THINNEST / 10 if len(X) < 2 * len(center) else 1)
            spread[j] = np.median(others) if others.size else size
        # A column that is constant but for rounding must not be blown up into a varying one.
        rounding = np.finfo(X.dtype).eps * np.abs(center)
        spread = np.maximum(spread, 1000 * rounding)
        return cls(center, spread, float(max(np.max(rounding / spread), _THINNEST) ** 2))

    def lift(self, X: np.ndarray) -> np.ndarray:
        """The rows (1, x in these units), with no cell so large that its square could overflow."""

        def step(block: np.ndarray, lifted: np.ndarray) -> None:
            with np.errstate(over="ignore"):
                lifted[:, 0], lifted[:, 1:] = 1, self.to_model(block).clip(-LARGEST, LARGEST)

        lifted = np.empty((len(X), X.shape[1] + 1))
        sum_blocks(step, [X, lifted])
        return lifted


def lone_codes(X: np.ndarray, description: Description) -> np.ndarray:
    """Mark the codes for missing. A row that is mostly codes keeps them, and so is far."""
    found = coded(X, description.codes)
    if description.codes is not None:
        found &= 2 * found.sum(axis=1, keepdims=True) <= (X == X).sum(axis=1, keepdims=True)
    return found


@dataclass(frozen=True, eq=False)
class Reading:
    """The `judged` columns of a table go through `encoding`, less the effects of its `categories`.

    `blur` is a variance to add to each.
    """

    judged: Annotated[np.ndarray, index("p", "n")]
    encoding: Standardisation
    blur: Annotated[np.ndarray, Saved("p", 0)]
    categories: tuple[Category, ...] = ()

    @classmethod
    def of(
        cls, X: np.ndarray, description: Description, units: Units, transform: Transform | None
    ) -> Reading:
        """`units` are those of the numeric columns. MCD has no `transform`, and takes no gaps."""
        # MCD gives wide data a ridge, which blurs every column.
        numeric, ridged = description.numeric, transform is None and len(X) < 2 * len(units.scale)
        grouping = (description.kinds == "category") & (not ridged)
        read = ~grouping[numeric] | grouping[numeric].all()
        judged = numeric[read]
        plain = Standardisation.centring(description, description.center).take(judged)
        plain = replace(
            plain,
            least=np.full(len(judged), -np.inf),
            muted=np.zeros(len(judged), bool),
            codes=None,
        )
        encoding = replace(plain, center=units.center[read], scale=units.scale[read])
        floor = plain.floor / encoding.scale * (not ridged)
        if transform is None:
            encoding = replace(encoding, mass=np.full(len(judged), np.nan))
        elif (logged := transform.logged[judged]).any():
            other = plain.standardised(X[:, judged], transform.take(judged))
            own = [encoding.center, encoding.scale, floor]
            center, scale, floor = np.where(logged, [other.center, other.scale, other.floor], own)
            encoding = replace(encoding, center=center, scale=scale, transform=other.transform)
        # At most the variance of an even split between two neighbouring values.
        blur = (floor * np.minimum(2 * description.share[judged], 1)) ** 2
        reading = cls(judged, encoding, blur)
        groups = np.setdiff1d(np.flatnonzero(grouping), judged)
        effects = EffectsFit(affordable_categories(X, groups), X)
        if effects.categories:
            effects.start(reading.apply(X))
        return replace(reading, categories=tuple(effects.categories))

    @cached_property
    def is_plain(self) -> bool:
        """Whether its columns are read in their units alone."""
        encoding = self.encoding
        return not (
            self.categories or encoding.hides or encoding.transform.logged.any() or self.blur.any()
        )

    def apply(self, X: np.ndarray) -> np.ndarray:
        Y = self.encoding.encode(X.take(self.judged, axis=1).astype(np.float64, copy=False))
        return Y.clip(-LARGEST, LARGEST) - total_effect(self.categories, X)

    def undo(self, Y: np.ndarray, X: np.ndarray) -> np.ndarray:
        """The judged columns that, in the categories of the rows X, would be read as Y."""
        return self.encoding.decode(Y + total_effect(self.categories, X))

    def strays(self, X: np.ndarray) -> np.ndarray | float:
        """What each row adds to its squared distance by lying beyond its categories' levels."""
        total = np.zeros(len(X))
        for own in self.categories:
            cells, (low, high) = X[:, own.column], own.levels[[0, -1]]
            total += np.nan_to_num(2 * (cells - cells.clip(low, high)) / (high - low or 1)) ** 2
        return total

    def loses_a_group(self, X: np.ndarray, flagged: np.ndarray) -> bool:
        """Whether nearly all the rows at some level are among the `flagged` ones."""
        for own in self.categories:
            members = X[:, [own.column]] == own.levels
            sizes, lost = members.sum(axis=0), members[flagged].sum(axis=0)
            if np.any((sizes >= _GROUP_ROWS) & (lost > _LOST * sizes)):
                return True
        return False

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        return bool((np.diff(self.judged) > 0).all())
