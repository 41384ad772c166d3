"""The way from any rows of a table to a model, and from its forecast back to possible values."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rankfold._columns.encoding import Encoding
from rankfold._completion.predictive import Predictive
from rankfold._completion.spikes import without_spikes
from rankfold._models.protocols import Observed, Posterior, RowModel

NO_LIMITS = np.array([[[-math.inf]], [[math.inf]]])


@dataclass(frozen=True, eq=False)
class TableCodec:
    """Parameters only. Limits come as the lowest and the highest value of each cell: 2 × m × n.

    Attributes
    ----------
    fences
        If the table had spikes: each column's median, and how far from it a lone cell is one.
    bounds
        The limits that hold for every gap of a column, in any row: 2 × n.
    exact
        Whether the model reproduced the observed cells.
    """

    encoding: Encoding
    fences: np.ndarray | None = None
    bounds: np.ndarray | None = None
    exact: bool = False

    def limits(self, X: np.ndarray, own: np.ndarray | None) -> np.ndarray | None:
        """Those of each gap: its own, or else its column's. Observed cells have none."""
        if self.bounds is not None:
            shared = self.bounds[:, np.newaxis]
            own = shared if own is None else np.where(np.isfinite(own), own, shared)
            # A cell written "<0.5" in a column that is bounded below by 1 is believed.
            own = np.where(own[0] > own[1], np.where(own == shared, NO_LIMITS, own), own)
        return None if own is None else np.where(np.isnan(X), own, NO_LIMITS)

    def observe(self, X: np.ndarray, limits: np.ndarray | None) -> Observed:
        """Rows as the model sees them: in its columns and units, and without their spikes."""
        Z = self.encoding.encode(without_spikes(X, self.fences))
        return Observed(Z, None if limits is None else self.encoding.encode_limits(limits))

    def predict(
        self, posterior: Posterior, rows: np.ndarray, columns: np.ndarray, limits: np.ndarray | None
    ) -> Predictive:
        forecast = posterior.marginal(*self.encoding.spread(rows, columns))
        limits = None if limits is None else limits[:, rows, columns]
        return Predictive(self.encoding, columns, forecast, limits, self.exact)

    def fill(self, X: np.ndarray, own: np.ndarray | None, model: RowModel) -> np.ndarray:
        """A copy of some rows, with their gaps filled."""
        limits = self.limits(X, own)
        return self.overlay(X, model.condition(self.observe(X, limits)), limits)

    def overlay(self, X: np.ndarray, posterior: Posterior, limits: np.ndarray | None) -> np.ndarray:
        filled, (rows, columns) = np.array(X, order="C"), np.nonzero(np.isnan(X))
        filled[rows, columns] = self.predict(posterior, rows, columns, limits).value()
        return filled
