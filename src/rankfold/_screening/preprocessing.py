"""Robust centring and scaling of columns: recorded, so that they can be undone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rankfold._core.elsewhere import fetch
from rankfold._core.errors import InputError
from rankfold._core.matrix import Matrix, check_new_rows
from rankfold._core.settings import check_choice
from rankfold._description.transform import ColumnScale
from rankfold._description.units import unlike_units
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.tiles import map_tiles
from rankfold._stats.quantiles import median_and_deviation
from rankfold._stats.sampling import sample_rows


@dataclass(frozen=True, eq=False)
class Preprocessing(ColumnScale):
    """The solver sees (X − center) / scale. Each rule is None, the name of a rule, or "given"."""

    center_rule: Literal["median", "given"] | None = None
    scale_rule: Literal["mad", "given"] | None = None

    @classmethod
    def of(cls, X: Matrix, center: Any, scale: Any, *, free: bool) -> Preprocessing:
        """Check the two settings, and measure what they ask for.

        Unless the program is `free` of numbers in the data's own units, "auto" leaves those alone.
        """
        center_rule, scale_rule = _rule("center", center, "median"), _rule("scale", scale, "mad")
        if "auto" in (center_rule, scale_rule):
            unlike = free and scale_rule is not None and unlike_units(X.values)
            center_rule = center_rule if center_rule != "auto" else "median" if unlike else None
            scale_rule = scale_rule if scale_rule != "auto" else "mad" if unlike else None
        width = X.values.shape[1]
        offsets, units = np.zeros(width), np.ones(width)
        if center_rule == "median" or scale_rule == "mad":
            medians, deviations = sampled_spreads(X.values)
        if center_rule:
            offsets = _given("center", center, X) if center_rule == "given" else medians
        if scale_rule == "given":
            units = _given("scale", scale, X)
            if (units <= 0).any():
                column = X.labels.names([units.argmin()], 1)[0]
                raise InputError(f"scale must be above 0, and is not for column {column}.")
        elif scale_rule:
            units = np.where(deviations > 0, deviations, np.where(medians != 0, abs(medians), 1))
        kind = X.values.dtype
        return cls(offsets.astype(kind), units.astype(kind), center_rule, scale_rule)

    @property
    def changes_data(self) -> bool:
        return bool(self.center_rule or self.scale_rule)

    @property
    def as_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the scale, each 1 × n."""
        return self.center[np.newaxis], self.scale[np.newaxis]

    def apply(self, X: Any) -> Any:
        """What the solver sees."""
        if not self.changes_data:
            return X
        return map_tiles(lambda X, center, scale: (X - center) / scale, [X], (), self.as_rows)


def sampled_spreads(X: Any, rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median and robust deviation, in a sample of the rows if they are many."""

    def measure(columns: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        medians, deviations = median_and_deviation(columns.T)
        return [medians], [deviations]

    sample = fetch(X, sample_rows(X.shape, rows))
    medians, deviations = sum_blocks(measure, [sample.T], min_rows=8)
    return np.concatenate(medians), np.concatenate(deviations)


def _rule(name: str, setting: Any, robust: str) -> Any:
    if setting is None:
        return None
    return check_choice(name, setting, [robust, "auto"]) if isinstance(setting, str) else "given"


def _given(name: str, vector: Any, X: Matrix) -> np.ndarray:
    width = X.values.shape[1]
    if np.shape(vector) != (width,):
        raise InputError(
            f"{name} must be None, the name of a rule, or one number for each of the {width} "
            f"columns, but its shape is {np.shape(vector)}."
        )
    try:
        return check_new_rows(vector, X.labels, width, gaps=False).values[0]
    except InputError as error:
        raise InputError(f"{name} needs a finite number for each column. {error}") from None
