"""Completion by the least nuclear norm: the convex program with no sparse part and no noise."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rankfold._completion.units import ColumnUnits
from rankfold._completion.validation import Validation, draw_folds, means_without
from rankfold._core.labels import Labels
from rankfold._core.limits import Limits
from rankfold._models.cells import Cells, Forecast
from rankfold._models.dense import DenseModel
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.program import Program
from rankfold._pursuit.solver import pursue


def solve_nuclear(
    table: np.ndarray, labels: Labels, **limits: Any
) -> tuple[DenseModel, ColumnUnits, Certificate]:
    """Minimise ||L||_* over the matrices that agree with every observed cell."""
    certificate = pursue(Program.of(table, math.inf, 0), labels, limits=Limits(**limits))
    split, unit = certificate.split, certificate.program.unit
    model = DenseModel((split.U * (split.s / unit)) @ split.Vt, np.ones((1, 1)), 0.0, len(split.s))
    return model, ColumnUnits.uniform(table.shape[1], scale=unit), certificate


def validate_nuclear(table: np.ndarray, units: ColumnUnits) -> Validation:
    """Solve again without some of the cells, and predict those."""
    cells = Cells.of(table)
    fold = draw_folds(len(cells.values), np.random.default_rng(0))[0]
    held_out, rest = cells.take(fold), table.copy()
    rest[held_out.rows, held_out.columns] = math.nan
    model, own, _ = solve_nuclear(rest, Labels())
    # The largest cell sets a solve's unit, and it may be among those held out.
    mean = units.to_model(own.to_data(model.mean))[held_out.rows, held_out.columns]
    forecast = Forecast(mean, np.ones(len(mean)))
    return Validation.of(held_out, forecast, units, means_without(cells, held_out))
