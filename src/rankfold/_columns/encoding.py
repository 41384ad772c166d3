"""A table's columns as a model's: categories spread out, and all scaled."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfold._columns.scaling import ColumnScale
from rankfold._columns.schema import Schema

# Rarer levels than these are pooled. A model's cost grows with the square of its columns.
_MOST_LEVELS, _MOST_INDICATORS = 32, 160


@dataclass(frozen=True, eq=False)
class Classes:
    """A category's levels, commonest first, in classes: the last class holds all the rare ones.

    Each class but the first has a column of its own, which is 1 in its rows and 0 in the others.
    """

    levels: np.ndarray
    counts: np.ndarray
    size: int

    @classmethod
    def of(cls, cells: np.ndarray, levels: np.ndarray, most: int) -> Classes:
        counts = np.bincount(levels.searchsorted(cells[~np.isnan(cells)]), minlength=len(levels))
        order = np.argsort(-counts, kind="stable")
        # One cell cannot teach a level, and also be told from it.
        size = min(int(np.count_nonzero(counts > 1)) + 1, len(levels), most)
        return cls(levels[order], counts[order], max(size, 2))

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

    schema: Schema
    classes: dict[int, Classes]
    scale: ColumnScale

    @classmethod
    def unscaled(cls, schema: Schema, X: np.ndarray) -> Encoding:
        categories = np.flatnonzero(schema.kinds == "category").tolist()
        many = sum(len(schema.levels[j]) > 2 for j in categories)
        most = max(min(_MOST_LEVELS, _MOST_INDICATORS // max(many, 1)), 6)
        classes = {j: Classes.of(X[:, j], schema.levels[j], most) for j in categories}
        width = X.shape[1] + sum(each.size - 2 for each in classes.values())
        unit = ColumnScale(np.zeros(width), np.ones(width))
        return cls(schema, classes, unit)

    @cached_property
    def sizes(self) -> np.ndarray:
        sizes = np.ones(len(self.schema.kinds), np.int64)
        sizes[list(self.classes)] = [each.size - 1 for each in self.classes.values()]
        return sizes

    @cached_property
    def starts(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.sizes))

    @cached_property
    def numeric(self) -> np.ndarray:
        return self.schema.kinds != "category"

    @cached_property
    def measured(self) -> np.ndarray:
        """The positions of the numeric columns; of all, if none is."""
        return np.flatnonzero(self.numeric | ~self.numeric.any())

    @cached_property
    def whole(self) -> np.ndarray:
        """The columns whose cells can hold only whole numbers: by their type, or as text."""
        return self.schema.integers | np.isin(np.arange(len(self.sizes)), list(self.schema.texts))

    def encode(self, X: np.ndarray) -> np.ndarray:
        """Whole rows, in float64 and in C order."""
        Z = X.astype(np.float64, order="C", copy=False)
        if self.classes:
            Z = Z.repeat(self.sizes, axis=1)
        for j, classes in self.classes.items():
            own = Z[:, self.starts[j] : self.starts[j + 1]]
            if len(classes.levels) == 2 and j not in self.schema.texts:
                # Two numbers are a scale too, on which a third that comes later has its place.
                own[:] = (own - classes.levels[0]) / np.diff(classes.levels)
            else:
                found = classes.classify(X[:, j])[:, np.newaxis]
                own[:] = (found == np.arange(1, classes.size)) + 0 * found
        return self.scale.to_model(Z)

    def encode_limits(self, limits: np.ndarray) -> np.ndarray:
        """A category has none."""
        limits = np.where(self.numeric, limits, [[[-np.inf]], [[np.inf]]])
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
