"""Completion by the least nuclear norm: the convex program with no sparse part and no noise."""

from __future__ import annotations

import math

import numpy as np

from rankfold._columns.encoding import Encoding
from rankfold._columns.scaling import ColumnScale
from rankfold._completion.accuracy import Assessment, Trial
from rankfold._completion.predictive import Predictive
from rankfold._completion.validation import draw_fold
from rankfold._core.labels import Labels
from rankfold._core.limits import Limits
from rankfold._models.cells import Cells, Forecast
from rankfold._models.dense import DenseModel
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.program import Program
from rankfold._pursuit.solver import pursue


def solve_nuclear(
    table: np.ndarray, labels: Labels, limits: Limits
) -> tuple[DenseModel, ColumnScale, Certificate]:
    """Minimise ||L||_* over the matrices that agree with every observed cell."""
    certificate = pursue(Program.of(table, math.inf, 0), labels, limits=limits)
    split, unit = certificate.split, certificate.program.unit
    model = DenseModel((split.U * (split.s / unit)) @ split.Vt, np.ones((1, 1)))
    return model, ColumnScale.uniform(table.shape[1], scale=unit), certificate


def assess_nuclear(table: np.ndarray, encoding: Encoding, usual: ColumnScale) -> Assessment:
    """Solve again without some of the cells, and predict those."""
    cells = Cells.of(table)
    hidden, rest = cells.take(draw_fold(len(cells), np.random.default_rng(0))), table.copy()
    rest[hidden.rows, hidden.columns] = math.nan
    model, own, _ = solve_nuclear(rest, Labels(), Limits())
    # The largest cell sets a solve's unit, and it may be among those held out.
    mean = encoding.scale.to_model(own.to_data(model.mean))[hidden.rows, hidden.columns]
    found = Predictive(encoding, hidden.columns, Forecast(mean, np.ones(len(mean))))
    counts = np.bincount(cells.columns, minlength=table.shape[1])
    actual = hidden.values.astype(np.float64)
    return Trial(found, hidden.rows, actual, usual, counts, len(table) - counts, False).assess()
