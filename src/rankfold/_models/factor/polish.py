"""The last digits of a fit with almost no noise, by least squares with Anderson acceleration.

Near the fewest cells that determine a matrix, alternating solves creep along a few directions for
hundreds of sweeps. Mixing the last few iterates removes those directions.
"""

from __future__ import annotations

import math

import numpy as np

from rankfold._models.factor.factorisation import NOISE_FLOOR
from rankfold._models.factor.side import Side

_MEMORY = 10


class Polish:
    """Sweeps at a fixed rank, with fixed priors that matter only where the cells say nothing."""

    def __init__(self, rows: Side, columns: Side) -> None:
        self.rows, self.columns = rows, columns
        for side in rows, columns:
            side.doubt, side.weight = np.zeros_like(side.doubt), np.ones_like(side.weight)
        # Rounding alone moves a column with too few cells, so it is kept out of the mixing.
        self._firm = np.sqrt(columns.counts * (columns.counts > columns.mean.shape[1]))
        self._results: list[np.ndarray] = []
        self._steps: list[np.ndarray] = []
        self._error = math.inf

    def sweep(self) -> float:
        """Return the mean squared error."""
        rows, columns = self.rows, self.columns
        if len(self._steps) > 1:
            columns.mean = self._mixture()
        before = columns.mean
        rows.solve(columns, NOISE_FLOOR)
        error = float(columns.solve(rows, NOISE_FLOOR).sum() / columns.counts.sum())
        if error > 2 * self._error + NOISE_FLOOR:
            self._results, self._steps = [], []
        step = self._firm[:, np.newaxis] * (columns.mean - before)
        self._results = [*self._results[-_MEMORY:], columns.mean.ravel()]
        self._steps = [*self._steps[-_MEMORY:], step.ravel()]
        self._error = error
        return error

    def _mixture(self) -> np.ndarray:
        """The affine mixture of past results whose mixed step is the shortest."""
        changes = np.array(self._steps[:-1]) - self._steps[-1]
        lengths = np.sqrt(np.vecdot(changes, changes)) + 1e-300
        changes /= lengths[:, np.newaxis]
        gram = changes @ changes.T + 1e-10 * np.eye(len(changes))
        shares = np.linalg.solve(gram, changes @ self._steps[-1]) / lengths
        latest = self._results[-1]
        mixed = latest - shares @ (np.array(self._results[:-1]) - latest)
        return mixed.reshape(self.columns.mean.shape)
