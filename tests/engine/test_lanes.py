"""Scalar code on lanes gives, in each lane, what it gives on that lane's floats."""

import math

import numpy as np

from rankfold._engine import lanes
from rankfold._engine.jit import kernel


@kernel
def _work_out(X, table, places, out):
    cells = lanes.empty((3,))
    own = lanes.floats(cells)
    for lane in range(lanes.COUNT):
        own[0, lane], own[1, lane] = X[0, lane], X[1, lane]
    total = 1.0
    total += math.sqrt(max(-cells[0], 0.5)) / cells[1] - 2 * math.log(cells[1])
    cells[2] = total * lanes.pick(table, 1, places) + lanes.pick(table, places, None)
    for lane in range(lanes.COUNT):
        out[lane] = own[2, lane]


def test_each_lane_is_worked_out_alone():
    rng, each, out = np.random.default_rng(0), np.arange(lanes.COUNT), np.empty(lanes.COUNT)
    a, b = X = np.array([rng.normal(size=lanes.COUNT), rng.uniform(1, 2, lanes.COUNT)])
    table, places = rng.normal(size=(20, 20)), rng.integers(20, size=lanes.COUNT)
    _work_out(X, table, places, out)
    total = 1 + np.sqrt(np.maximum(-a, 0.5)) / b - 2 * np.log(b)
    np.testing.assert_allclose(out, total * table[1, places] + table[places, each])
