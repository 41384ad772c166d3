"""The last digits of a fit with almost no noise, by least squares with Anderson acceleration.

Near the fewest cells that determine a matrix, alternating solves creep along a few directions for
hundreds of sweeps. Mixing the last few iterates removes those directions.
"""

from __future__ import annotations

import math

import numpy as np

from rankfold._models.factor.factorisation import NOISE_FLOOR
from rankfold._models.factor.side import NEARLY_EXACT, Side
from rankfold._stats.anderson import Anderson

_MEMORY = 10


class Polish:
    """Sweeps at a fixed rank, with fixed priors that matter only where the cells say nothing."""

    def __init__(self, rows: Side, columns: Side) -> None:
        self.rows, self.columns = rows, columns
        for side in rows, columns:
            side.spread, side.weight = np.zeros_like(side.spread), np.ones_like(side.weight)
        # Rounding alone moves a column with too few cells, so it is kept out of the mixing.
        self._firm = np.sqrt(columns.counts * (columns.counts > columns.mean.shape[1]))
        self._mixer, self._next = Anderson(_MEMORY), columns.mean
        self._error = math.inf

    def sweep(self) -> float:
        """Return the mean squared error."""
        rows, columns = self.rows, self.columns
        last = rows.mean, rows.variance, columns.mean, columns.variance
        before = columns.mean = self._next
        rows.solve(columns, NOISE_FLOOR)
        error = float(columns.solve(rows, NOISE_FLOOR).sum() / columns.counts.sum())
        if not math.isfinite(error):
            # Spare factors make the regressions singular. Standing still ends the polish.
            rows.mean, rows.variance, columns.mean, columns.variance = last
            return min(self._error, NEARLY_EXACT)
        step = self._firm[:, np.newaxis] * (columns.mean - before)
        self._next = self._mixer.mix(
            columns.mean, step, restart=error > 2 * self._error + NOISE_FLOOR
        )
        self._error = error
        return error
