"""Where the solver starts: robust row and column levels, and the spread of the cells about them.

A cell's fit moves by about one spread a step, so an offset must be known in advance. Medians of
a small sample find it without being drawn to the spikes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.linalg import binary_scale
from rankfold._pursuit.program import Program
from rankfold._stats.quantiles import row_middles
from rankfold._stats.sampling import sample

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 63, 15


@dataclass(frozen=True)
class Levels:
    """The solver's unit, and in that unit each column's median and the typical deviation."""

    unit: float
    columns: np.ndarray
    spread: float
    probes: np.ndarray
    live_columns: np.ndarray | None  # those with an observed cell, where there are gaps

    @classmethod
    def of(cls, program: Program, rng: np.random.Generator) -> "Levels":
        M = program.tall(program.M)
        rows = fetch(M, sample(len(M), _SAMPLE_ROWS, rng)).astype(np.float64) / program.unit
        columns = row_middles(rows.T, row_middles(rows.reshape(1, -1), 0.0)[0])
        deviations = rows - columns
        deviations = np.abs(deviations - row_middles(deviations, 0.0)[:, np.newaxis])
        # Ties, as in counts or a still background, say nothing about the size of the other cells.
        deviations[deviations <= 1e-14 * np.abs(rows)] = np.nan
        typical = row_middles(deviations.T, 0.0)
        # The mean, since the columns in the largest units make up most of the objective.
        spread = min(typical.mean(), 1e4 * np.median(typical[typical > 0])) if typical.any() else 1
        spread = max(spread, 1e-30)
        unit = binary_scale(spread)
        probes = sample(M.shape[1], _SAMPLE_COLUMNS, rng)
        live = None
        if program.observed < M.size:
            live = sum_blocks(lambda block: (block == block).sum(axis=0), [M]) > 0
        return cls(unit * program.unit, columns / unit, float(spread / unit), probes, live)

    def fit(self, M: Any) -> Any:
        """A block of the first guess at L: each column's level plus each row's."""
        rows = row_middles(
            M[:, self.probes] / np.float64(self.unit) - self.columns[self.probes], 0.0
        )
        L = self.columns + rows[:, np.newaxis]
        if self.live_columns is None:
            return L
        # An empty row or column ends at 0, which may be far from any level.
        return np.where(((M == M).sum(axis=1) > 0)[:, np.newaxis] & self.live_columns, L, 0.0)

    def directions(self, m: int) -> tuple[np.ndarray, np.ndarray]:
        """About the singular values and right vectors of that guess."""
        rows = np.stack([self.columns, np.full_like(self.columns, self.spread)]) * np.sqrt(m)
        _, sigma, Vt = np.linalg.svd(rows, full_matrices=False)
        return sigma, Vt
