"""A model of a table in other units, or on its side."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rankfold._columns.scaling import ColumnScale
from rankfold._models.cells import Forecast
from rankfold._models.protocols import Observed, Posterior, RowModel


@dataclass(frozen=True, eq=False)
class Rescaled:
    """A `RowModel`. `model` sees the table `transposed` or not, in the units of `scale`."""

    model: RowModel
    scale: ColumnScale
    transposed: bool

    def condition(self, rows: Observed) -> _Restored:
        return _Restored(self, self.model.condition(self._shown(rows)))

    def perturbed(self, rows: Observed, rng: np.random.Generator) -> Rescaled:
        return replace(self, model=self.model.perturbed(self._shown(rows), rng))

    def _shown(self, rows: Observed) -> Observed:
        return (rows.transposed() if self.transposed else rows).changed(self.scale.to_model)


@dataclass(frozen=True, eq=False)
class _Restored:
    outer: Rescaled
    posterior: Posterior

    def marginal(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        if self.outer.transposed:
            rows, columns = columns, rows
        (mean, variance), scale = self.posterior.marginal(rows, columns), self.outer.scale
        return Forecast(scale.to_data(mean, columns), variance * scale.scale[columns] ** 2)

    def scores(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        cells = (columns, rows) if self.outer.transposed else (rows, columns)
        return self.posterior.scores(*cells, rng)
