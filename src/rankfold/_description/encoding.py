"""A table's columns as a model's.

To fill gaps, a category is a set of 0/1 columns, and every cell is believed: an `Encoding`. To find
errors, the cells that no normal law describes are hidden: a `Standardisation`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from rankfold._core.parameters import Saved
from rankfold._description.codes import coded
from rankfold._description.description import FEWEST_SHARED, NO_LIMITS, Description
from rankfold._description.transform import ColumnScale, Transform
from rankfold._stats.quantiles import column_quantiles

# Squares of anything larger could overflow, and nothing is lost: such a cell is an outlier.
LARGEST = 1e100
# Rarer levels than these are pooled. A model's cost grows with the square of its columns.
_MOST_LEVELS, _MOST_INDICATORS = 32, 160


@dataclass(frozen=True, eq=False)
class Classes:
    """A category's levels, commonest first, in classes: the last class holds all the rare ones.

    Each class but the first has a column of its own, which is 1 in its rows and 0 in the others.
    """

    levels: Annotated[np.ndarray, Saved("levels", dtype="float64")]
    counts: Annotated[np.ndarray, Saved("levels", 0, 2**48, dtype="int")]
    size: Annotated[int, Saved(low=2, high=_MOST_LEVELS)]

    @classmethod
    def of(cls, cells: np.ndarray, levels: np.ndarray, most: int) -> Classes:
        counts = np.bincount(levels.searchsorted(cells[~np.isnan(cells)]), minlength=len(levels))
        order = np.argsort(-counts, kind="stable")
        # One cell cannot teach a level, and also be told from it. And a class of very few rows
        # among many would give their values away.
        fewest = min(max(len(cells) // 20, 2), FEWEST_SHARED)
        size = min(int(np.count_nonzero(counts >= fewest)) + 1, len(levels), most)
        size -= fewest > 2 and counts[order[size - 1 :]].sum() < fewest
        return cls(levels[order], counts[order], max(int(size), 2))

    @cached_property
    def shares(self) -> np.ndarray:
        """Of each class, among the observed cells."""
        counts = np.append(self.counts, 0)
        pooled = np.append(counts[: self.size - 1], counts[self.size - 1 :].sum())
        return (pooled + 0.5) / (pooled + 0.5).sum()

    def of_levels(self, chances: np.ndarray) -> np.ndarray:
        """From the probability of each class, that of its commonest level."""
        rare = self.counts[self.size - 1 :]
        return chances * np.append(np.ones(self.size - 1), rare[:1].sum() / max(rare.sum(), 1))

    def likeliest(self, chances: np.ndarray) -> np.ndarray:
        return self.levels[self.of_levels(chances).argmax(axis=1)]

    def draw(self, chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A level for each row of probabilities. Within the last class, by their frequencies."""
        drawn = (chances.cumsum(axis=1)[:, :-1] < rng.random((len(chances), 1))).sum(axis=1)
        rare, last = np.cumsum(self.counts[self.size - 1 :]), drawn == self.size - 1
        drawn[last] += rare.searchsorted(rng.random(last.sum()) * rare[-1:].sum())
        return self.levels[np.minimum(drawn, len(self.levels) - 1)]

    def classify(self, cells: np.ndarray) -> np.ndarray:
        """The class of each cell; NaN for a gap, or a value that is no level."""
        order = np.argsort(self.levels)
        found = order[np.minimum(self.levels.searchsorted(cells, sorter=order), len(order) - 1)]
        return np.where(self.levels[found] == cells, np.minimum(found, self.size - 1), np.nan)


@dataclass(frozen=True, eq=False)
class Encoding:
    """Column j of the table is the model's columns from `starts[j]` to `starts[j + 1]`.

    `scale` is for the model's columns.
    """

    description: Description
    classes: dict[int, Classes]
    scale: ColumnScale

    @classmethod
    def unscaled(cls, description: Description, X: np.ndarray) -> Encoding:
        categories = np.flatnonzero(description.kinds == "category").tolist()
        many = sum(len(description.levels[j]) > 2 for j in categories)
        most = max(min(_MOST_LEVELS, _MOST_INDICATORS // max(many, 1)), 6)
        classes = {j: Classes.of(X[:, j], description.levels[j], most) for j in categories}
        width = X.shape[1] + sum(each.size - 2 for each in classes.values())
        return cls(description, classes, ColumnScale.uniform(width))

    @cached_property
    def sizes(self) -> np.ndarray:
        sizes = np.ones(len(self.description.kinds), np.int64)
        sizes[list(self.classes)] = [each.size - 1 for each in self.classes.values()]
        return sizes

    @cached_property
    def starts(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.sizes))

    @cached_property
    def numeric(self) -> np.ndarray:
        return self.description.kinds != "category"

    @cached_property
    def measured(self) -> np.ndarray:
        """The positions of the numeric columns; of all, if none is."""
        return np.flatnonzero(self.numeric | ~self.numeric.any())

    @cached_property
    def whole(self) -> np.ndarray:
        """The columns whose cells can hold only whole numbers: by their type, or as text."""
        return self.description.integers | self.description.worded

    def encode(self, X: np.ndarray) -> np.ndarray:
        """Whole rows, in float64 and in C order."""
        Z = X.astype(np.float64, order="C", copy=False)
        if self.classes:
            Z = Z.repeat(self.sizes, axis=1)
        for j, classes in self.classes.items():
            own = Z[:, self.starts[j] : self.starts[j + 1]]
            if len(classes.levels) == 2 and j not in self.description.texts:
                # Two numbers are a scale too, on which a third that comes later has its place.
                own[:] = (own - classes.levels[0]) / np.diff(classes.levels)
            else:
                found = classes.classify(X[:, j])[:, np.newaxis]
                own[:] = (found == np.arange(1, classes.size)) + 0 * found
        return self.scale.to_model(Z)

    def encode_limits(self, limits: np.ndarray) -> np.ndarray:
        """A category has none."""
        limits = np.where(self.numeric, limits, NO_LIMITS)
        return self.scale.to_model(limits.repeat(self.sizes, axis=-1))

    def to_data(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Cells of the table's numeric columns."""
        return self.scale.to_data(values, self.starts[columns])

    def spread(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The model's cells for some of the table's, with those of one cell side by side."""
        if self.starts[-1] == len(self.sizes):
            return rows, columns
        sizes = self.sizes[columns]
        ends = np.cumsum(sizes)
        steps = np.arange(ends[-1] if len(ends) else 0)
        return rows.repeat(sizes), (self.starts[columns + 1] - ends).repeat(sizes) + steps

    def is_consistent(self, sizes: Mapping[str, int]) -> bool:
        levels = self.description.levels
        return (
            list(self.classes) == np.flatnonzero(~self.numeric).tolist()
            and all(
                np.array_equal(np.sort(own.levels), levels[j])
                and own.size <= max(len(levels[j]), 2)
                for j, own in self.classes.items()
            )
            and self.starts[-1] == sizes["p"]
        )


@dataclass(frozen=True, eq=False)
class Standardisation(ColumnScale):
    """A robust model sees (transform(x) − center) / scale, whose noise is at least `floor`.

    It sees a gap where a cell holds its column's `mass`, where it is under the `least` that it can
    be or holds one of its `codes`, and throughout a column that is `muted`.
    """

    transform: Transform
    floor: Annotated[np.ndarray, Saved("p", 0)]
    mass: Annotated[np.ndarray, Saved("p", allow="nan")]
    least: Annotated[np.ndarray, Saved("p", allow="inf")]
    muted: Annotated[np.ndarray, Saved("p", dtype="bool")]
    codes: Annotated[np.ndarray | None, Saved("p *", allow="nan")] = None

    @classmethod
    def centring(cls, description: Description, center: np.ndarray) -> Standardisation:
        """In the columns' own units. `center` is kept, but for one that includes a tied value."""
        n, mass, muted = len(center), description.mass, description.nominal
        usual = np.where(muted, np.rint(description.center), description.center)
        center = np.where(muted | (mass == mass), usual, center).astype(center.dtype)
        own = description.step, mass, description.least, muted, description.codes
        return cls(center, np.ones(n, center.dtype), Transform.none(n), *own)

    def standardised(self, X: np.ndarray, transform: Transform) -> Standardisation:
        """After `transform`, with the median and the spread of the inner 80% of these rows."""
        low, middle, high = column_quantiles(self.hide(X.astype(np.float64)), [0.1, 0.5, 0.9])
        # A step is at its widest, once transformed, on the column's short side.
        rise = np.abs(transform.apply(low + self.floor) - transform.apply(low))
        floor = np.maximum(rise, np.abs(transform.apply(high - self.floor) - transform.apply(high)))
        sides = np.abs(transform.apply(np.array([low, high])) - transform.apply(middle))
        # A transformed column is symmetric but for its errors, which stretch only one side.
        deviation = (
            np.where(transform.logged & sides.all(axis=0), sides.min(0), sides.mean(0)) / 1.282
        )
        rounding = 4 * np.finfo(X.dtype).eps * np.abs(middle) * ~transform.logged
        scale = np.maximum(np.maximum(deviation, floor), rounding)
        scale = np.where(self.muted | (scale == 0), 1, scale)
        center = np.where(self.muted, self.center, transform.apply(middle))
        return replace(self, center=center, scale=scale, transform=transform, floor=floor / scale)

    def reading(self, categories: np.ndarray) -> Standardisation:
        """With the codes of these muted columns shown as they are."""
        return replace(self, center=self.center * ~categories, muted=self.muted & ~categories)

    def take(self, columns: np.ndarray | slice) -> Standardisation:
        arrays = {k: v[columns] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return Standardisation(transform=self.transform.take(columns), **arrays)

    @cached_property
    def is_shift(self) -> bool:
        return not self.transform.logged.any() and bool((self.scale == 1).all())

    @cached_property
    def hides(self) -> bool:
        own = (self.mass == self.mass) | self.muted | (self.least > -math.inf)
        return bool(own.any()) or self.codes is not None

    def is_wrong(self, X: np.ndarray) -> np.ndarray:
        """Mark the cells that no model could make right."""
        return (self.least > X) | coded(X, self.codes)

    def hide(self, X: np.ndarray) -> np.ndarray:
        """The rows, with a gap in each cell that a model is not to read."""
        if not self.hides:
            return X
        return np.where((self.mass == X) | self.muted | self.is_wrong(X), math.nan, X)

    def encode(self, X: Any) -> np.ndarray:
        X = self.hide(X)
        with np.errstate(over="ignore"):
            return X - self.center if self.is_shift else self.to_model(self.transform.apply(X))

    def decode(self, Z: np.ndarray) -> np.ndarray:
        return Z + self.center if self.is_shift else self.transform.undo(self.to_data(Z))
