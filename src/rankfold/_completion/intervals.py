"""What a forecast says of each cell beyond its value: an interval, or a level's probability."""

from __future__ import annotations

import math

import numpy as np

from rankfold._columns.scaling import ColumnScale
from rankfold._completion.calibration import Calibration
from rankfold._completion.predictive import Predictive
from rankfold._completion.validation import gaussian_multiplier


def interval(
    cells: Predictive,
    calibration: Calibration,
    level: float,
    counts: np.ndarray | None,
    least: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Each end lies at `least` this far from the mean. Text has no interval.

    `counts` are the cells that each column's units were learnt from, if it has its own.
    """
    encoding, columns = cells.encoding, cells.columns
    known = np.full(len(columns), math.inf) if counts is None else counts[columns]
    value, (low, high) = cells.value(), calibration.ends(cells, level, known)
    reach = np.where(known, (1 + 1 / np.maximum(known, 1)) * least, math.inf)
    low = np.minimum(cells.within(np.minimum(low, cells.mean - reach)), value)
    high = np.maximum(cells.within(np.maximum(high, cells.mean + reach)), value)
    for here, classes, shares in cells.categories():
        chances = calibration.probabilities(columns[here[0]], classes, shares)
        sure = (chances.max(axis=1) >= level) & (classes.size == len(classes.levels) == 2)
        low[here], high[here] = np.where(
            sure, value[here], [[classes.levels.min()], [classes.levels.max()]]
        )
    worded = np.isin(columns, list(encoding.schema.texts))
    low[worded] = high[worded] = math.nan
    return low, high


def ignorance(cells: Predictive, usual: ColumnScale, level: float) -> np.ndarray:
    """How far from its mean a cell's interval must reach, to hold the one of its column alone."""
    reach = gaussian_multiplier(level) * usual.scale[cells.columns]
    return reach + np.abs(cells.mean - usual.center[cells.columns])


def probability(cells: Predictive, calibration: Calibration) -> np.ndarray:
    """That each cell holds the level that it is given; NaN for a number."""
    schema, columns, value = cells.encoding.schema, cells.columns, cells.value()
    under = np.where(value > schema.low[columns], calibration.share_below(cells, value - 0.5), 0)
    over = np.where(value < schema.high[columns], calibration.share_below(cells, value + 0.5), 1)
    found = np.where(np.isin(columns, list(schema.texts)), over - under, math.nan)
    for here, classes, shares in cells.categories():
        chances = classes.of_levels(calibration.probabilities(columns[here[0]], classes, shares))
        found[here] = chances[np.arange(len(here)), classes.of_levels(shares).argmax(axis=1)]
    return found
