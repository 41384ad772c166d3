"""The factor model as a model of a table's rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rankfold._models.cells import Cells, Forecast
from rankfold._models.factor.model import FactorModel
from rankfold._models.gaussian.truncation import truncated
from rankfold._models.protocols import Observed

# From this share of a table's cells on, products of the factors beat a look-up for each cell.
_MANY = 0.02


@dataclass(frozen=True, eq=False)
class FactorRows:
    """A `RowModel` that regresses each row on the columns' factors.

    With `fitted`, it speaks of the fitted rows alone, through their own factors.
    """

    factors: FactorModel
    fitted: bool = False

    def condition(self, rows: Observed) -> FactorPosterior:
        factors = self.factors if self.fitted else self.factors.of_new(Cells.of(rows.values))
        return FactorPosterior(factors, rows.limits)

    def perturbed(self, rows: Observed, rng: np.random.Generator) -> FactorRows:
        """The doubt about the columns' factors is drawn in `scores`."""
        return self


@dataclass(frozen=True, eq=False)
class FactorPosterior:
    factors: FactorModel
    limits: np.ndarray | None

    def marginal(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        model = self.factors
        if len(rows) < _MANY * len(model.rows.mean) * len(model.columns.mean):
            found = model.forecast(rows, columns)
        else:
            (U, A, a), (V, B, b) = map(_in_double, (model.rows, model.columns))
            left = np.column_stack([model.scale**2 * A, model.scale**2 * U * U, model.noise**2 * a])
            variance = left @ np.column_stack([V * V + B, B, b]).T
            mean = model.offset + model.scale * (U @ V.T)[rows, columns]
            found = Forecast(mean, variance[rows, columns])
        return found if self.limits is None else truncated(found, self.limits[:, rows, columns])

    def scores(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        model = self.factors
        drawn = [
            replace(
                side, mean=rng.normal(side.mean, np.sqrt(side.variance)), variance=0 * side.variance
            )
            for side in (model.rows, model.columns)
        ]
        mean, variance = FactorPosterior(model, None).marginal(rows, columns)
        other = FactorPosterior(replace(model, rows=drawn[0], columns=drawn[1]), None)
        signal, noise = other.marginal(rows, columns)
        return (rng.normal(signal, np.sqrt(noise)) - mean) / np.sqrt(variance + 1e-300)


def _in_double(side: object) -> list[np.ndarray]:
    return [part.astype(np.float64) for part in vars(side).values()]
