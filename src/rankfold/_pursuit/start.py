"""Where the solver starts: robust row and column levels, and the spread of the cells about them.

A cell's fit moves by about one spread a step, so an offset must be known in advance. Medians of
a small sample find it without being drawn to the spikes.
"""

from dataclasses import dataclass

import numpy as np

from rankfold._engine.linalg import binary_scale
from rankfold._pursuit.program import Program

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 63, 15


@dataclass(frozen=True)
class Levels:
    """The solver's unit, and in that unit each column's median and the typical deviation."""

    unit: float
    columns: np.ndarray
    spread: float
    probes: np.ndarray

    @classmethod
    def of(cls, program: Program, rng: np.random.Generator) -> "Levels":
        M = program.tall(program.M)
        sample = M[_pick(len(M), _SAMPLE_ROWS, rng)].astype(np.float64) / program.unit
        columns = _medians(sample.T, _medians(sample.reshape(1, -1), 0.0)[0])
        deviations = sample - columns
        deviations = np.abs(deviations - _medians(deviations, 0.0)[:, np.newaxis])
        # Ties, as in counts or a still background, say nothing about the size of the other cells.
        deviations[deviations <= 1e-14 * np.abs(sample)] = np.nan
        typical = _medians(deviations.T, 0.0)
        # The mean, since the columns in the largest units make up most of the objective.
        spread = min(typical.mean(), 1e4 * np.median(typical[typical > 0])) if typical.any() else 1
        spread = max(spread, 1e-30)
        unit = binary_scale(spread)
        probes = _pick(M.shape[1], _SAMPLE_COLUMNS, rng)
        return cls(unit * program.unit, columns / unit, float(spread / unit), probes)

    def fit(self, M: np.ndarray) -> np.ndarray:
        """A block of the first guess at L: each column's level plus each row's."""
        rows = _medians(M[:, self.probes] / np.float64(self.unit) - self.columns[self.probes], 0.0)
        return self.columns + rows[:, np.newaxis]

    def directions(self, m: int) -> tuple[np.ndarray, np.ndarray]:
        """About the singular values and right vectors of that guess."""
        rows = np.stack([self.columns, np.full_like(self.columns, self.spread)]) * np.sqrt(m)
        _, sigma, Vt = np.linalg.svd(rows, full_matrices=False)
        return sigma, Vt


def _pick(count: int, most: int, rng: np.random.Generator) -> np.ndarray:
    return np.arange(count) if count <= most else np.sort(rng.choice(count, most, replace=False))


def _medians(values: np.ndarray, default: float) -> np.ndarray:
    """Each row's median, ignoring NaN; several times faster than np.nanmedian on short rows."""
    ordered = np.sort(values, axis=1)
    counts = np.count_nonzero(ordered == ordered, axis=1)
    rows = np.arange(len(values))
    middle = (ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2
    return np.where(counts > 0, middle, default)
