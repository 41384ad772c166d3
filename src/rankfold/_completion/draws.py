"""Multiple imputation: tables whose gaps hold values that they might have held."""

from __future__ import annotations

import numpy as np

from rankfold._completion.calibration import Calibration
from rankfold._completion.codec import TableCodec
from rankfold._completion.predictive import Predictive
from rankfold._models.protocols import RowModel


def draw_gaps(
    X: np.ndarray,
    own: np.ndarray | None,
    codec: TableCodec,
    model: RowModel,
    calibration: Calibration,
    whole: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """A copy of X with a joint draw in its gaps. `whole` says that the model needs all the rows.

    The categories are drawn one by one, each given those before it, and then all the numbers.
    """
    X, encoding, limits = np.array(X, np.float64), codec.encoding, codec.limits(X, own)
    for j, classes in encoding.classes.items():
        if len(gaps := np.flatnonzero(np.isnan(X[:, j]))):
            some = slice(None) if whole else gaps
            given = codec.observe(X[some], None if limits is None else limits[:, some])
            places = gaps if whole else np.arange(len(gaps)), np.full(len(gaps), j)
            [(_, _, shares)] = codec.predict(model.condition(given), *places, None).categories()
            X[gaps, j] = classes.draw(calibration.probabilities(j, classes, shares), rng)
    rows, columns = np.nonzero(np.isnan(X))
    posterior = model.condition(codec.observe(X, limits))
    cells = codec.predict(posterior, rows, columns, limits)
    scores = posterior.scores(rows, encoding.starts[columns], rng)
    X[rows, columns] = _possible(cells, calibration.quantile(cells, scores))
    return X


def _possible(cells: Predictive, values: np.ndarray) -> np.ndarray:
    """Whole counts, real levels, and no pile of draws at a detection limit."""
    schema, columns = cells.encoding.schema, cells.columns
    if cells.limits is not None:
        values = 2 * np.clip(values, *cells.limits) - values
    values = cells.within(values)
    low, high = cells.support
    counts = (schema.kinds[columns] == "count") & (np.ceil(low) <= high)
    values[counts] = np.clip(np.rint(values), np.ceil(low), np.floor(high))[counts]
    for j in np.flatnonzero(schema.kinds == "ordinal").tolist():
        levels, here = (
            schema.levels[j],
            (columns == j) & (schema.low[j] <= values) & (values <= schema.high[j]),
        )
        values[here] = levels[((levels[1:] + levels[:-1]) / 2).searchsorted(values[here])]
    return values
