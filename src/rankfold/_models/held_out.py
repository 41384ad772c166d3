"""The one record of cells that a model was not shown, and the one choice between models by it.

The cells come from the splitters of `splits.py` and `temporal/folds.py`, or are each left out in
turn by a model's own `residuals`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy.special import ndtri

from rankfold._core.parameters import UNSAVED, Saved
from rankfold._models.protocols import Forecast

# Fewer errors than this may widen a model's own intervals, but not narrow them.
TOO_FEW_TO_NARROW = 30
# From this many independent cells, any gain is believed.
_TELLING = 400
# Beyond this many deviations an error is taken to be gross, and may be of any size.
_GROSS = 3.0

Cells = Annotated[np.ndarray, Saved("cells")]


@dataclass(frozen=True, eq=False)
class HeldOut:
    """For each cell: its place, its value, a model's forecast of it, and a simple guess.

    Cells that were hidden together, and whose errors are thus alike, share a number in `runs`.
    """

    rows: Annotated[np.ndarray, Saved("cells", dtype="int")]
    columns: Annotated[np.ndarray, Saved("cells", dtype="int")]
    actual: Cells
    mean: Cells
    variance: Annotated[np.ndarray, Saved("cells", 0)]
    baseline: Cells
    runs: Annotated[np.ndarray | None, UNSAVED] = None

    def __len__(self) -> int:
        return len(self.actual)

    def take(self, chosen: np.ndarray) -> HeldOut:
        return HeldOut(**{k: v[chosen] for k, v in vars(self).items() if v is not None})

    def forecast_by(self, forecast: Forecast) -> HeldOut:
        """The same cells, with another model's forecast."""
        return replace(self, mean=forecast.mean, variance=forecast.variance)

    @property
    def forecast(self) -> Forecast:
        return Forecast(self.mean, self.variance)

    @property
    def errors(self) -> np.ndarray:
        return np.abs(self.mean - self.actual)

    @property
    def baseline_errors(self) -> np.ndarray:
        return np.abs(self.baseline - self.actual)

    def leaves_under(self, share: float) -> bool:
        """Whether the typical error is under this share of the baseline's."""
        return bool(np.median(self.errors) < share * np.median(self.baseline_errors))

    def multiplier(self, level: float) -> float:
        """How many of the model's deviations hold `level` of new cells: a conformal quantile."""
        # A level beyond what the cells can show is reached along a Gaussian tail.
        shown = min(level, len(self) / (len(self) + 1))
        # Few cells fix a quantile loosely, so it errs on the wide side by one standard error.
        safe = min(shown + math.sqrt(shown * (1 - shown) / len(self)), 1)
        quantile = float(np.quantile(self.errors / self.forecast.deviation, safe))
        stretch = quantile / gaussian_multiplier(shown)
        return gaussian_multiplier(level) * max(stretch, len(self) < TOO_FEW_TO_NARROW)


Loss = Callable[[HeldOut], np.ndarray]


def squared_error(cells: HeldOut) -> np.ndarray:
    """The loss for fills. The cells' units must be alike."""
    return cells.errors**2


def log_loss(cells: HeldOut) -> np.ndarray:
    """The loss for screening: minus the log-density of a normal law with room for gross errors."""
    deviations = cells.forecast.deviation
    sizes = cells.errors / deviations
    inner, outer = np.minimum(sizes, _GROSS), np.maximum(sizes, _GROSS)
    return np.log(deviations * outer) + inner**2 / 2


def select(candidates: Sequence[HeldOut], loss: Loss = squared_error, margin: float = 0.0) -> int:
    """The candidate with the least loss on the cells that they share.

    A later one must gain `margin` a cell on an earlier one and, where cells are few, gain clearly.
    """
    best = 0
    for number, rival in enumerate(candidates[1:], 1):
        keys = (
            each.rows.astype(np.int64) << 32 | each.columns for each in (candidates[best], rival)
        )
        _, ours, theirs = np.intersect1d(*keys, return_indices=True)
        held, rival = candidates[best].take(ours), rival.take(theirs)
        gains = loss(held) - loss(rival) - margin
        if held.runs is not None:
            gains = np.bincount(np.unique(held.runs, return_inverse=True)[1], gains)
        if not len(gains):
            continue
        # A few undetermined cells can fill a mean loss, and hide that the rest are all but exact.
        exact = np.median(rival.errors) < np.median(held.errors) / 100
        if exact or (gains.sum() > 0 if len(gains) >= _TELLING else is_clear(gains)):
            best = number
    return best


def is_clear(
    gains: np.ndarray, weights: np.ndarray | None = None, worth: np.ndarray | float = 1
) -> bool:
    """Whether the mean of some gains is two standard errors above zero.

    A gain counts by its weight, and is `worth` less than one if its cell is among them again.
    """
    weights = np.full(len(gains), 1 / len(gains)) if weights is None else weights
    gains = gains / (np.abs(gains).max() or 1)
    mean = gains @ weights
    return bool(mean > 2 * math.sqrt((gains - mean) ** 2 @ (weights**2 / worth)))


def gaussian_multiplier(level: float) -> float:
    return -float(ndtri((1 - level) / 2))
