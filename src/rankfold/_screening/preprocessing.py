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
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.tiles import map_tiles
from rankfold._models.components.noise import original_rows
from rankfold._stats.quantiles import column_quantiles, median_and_deviation
from rankfold._stats.sampling import sample, sample_rows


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


def unlike_units(X: Any) -> bool:
    """Whether the columns differ, in size or in spread, more than loadings on a factor would.

    Where many cells are wrong, like columns differ widely at one quantile. So another must agree.
    """
    cells = fetch(X, sample(len(X), int(np.clip(2**15 // X.shape[1], 32, 128))))
    # Zeros say nothing of a unit, and a repeated row says it once.
    cells = cells[original_rows(cells)]
    if len(cells) < 8:
        return False
    sizes = np.where(cells != 0, np.abs(cells), np.nan)
    low, middle, high = column_quantiles(sizes, [0.3, 0.6, 0.9], lower=True)
    if _unlike(middle) and (_unlike(low) or _unlike(high)):
        return True
    spreads = column_quantiles(np.abs(cells - column_quantiles(cells, 0.5)), [0.5, 0.8])
    return len(cells) >= 32 and all(len(dominant(each)[0]) for each in spreads)


def _unlike(sizes: np.ndarray) -> bool:
    """Among Gaussian loadings the largest is up to five times the median, a quarter are under half
    of it, and the least of n is about 1 / n of it.
    """
    if not (n := len(sizes := np.sort(sizes[sizes > 0]))):
        return False
    middle = sizes[(n - 1) // 2]
    return bool(sizes[-1] > 8 * middle or min(20 * sizes[n // 4], 100 * n * sizes[0]) < middle)


def dominant(deviations: np.ndarray) -> tuple[np.ndarray, float]:
    """The columns that are far wider than most, and their share of the variance, if it is most."""
    if not deviations.any():
        return np.empty(0, int), 0.0
    variances = (deviations.astype(float) / deviations.max()) ** 2
    varied = np.sort(variances[variances > 0])
    wide = variances > 5**2 * varied[(len(varied) - 1) // 2]
    share = float(variances[wide].sum() / variances.sum())
    order = np.argsort(-variances)[: np.count_nonzero(wide)]
    return (order, share) if share > 0.5 else (order[:0], 0.0)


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
