"""What is asked of a completed table beyond its fills: lists of gaps, draws and new rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._columns.table import Table, as_new_rows
from rankfold._completion import by_item, intervals
from rankfold._completion.calibration import Calibration
from rankfold._completion.draws import draw_gaps
from rankfold._completion.predictive import Predictive
from rankfold._completion.table_pattern import row_batches
from rankfold._core.elsewhere import fetch, to_numpy
from rankfold._core.settings import check_memory
from rankfold._engine.blocks import allocate, map_blocks
from rankfold._engine.places import in_memory
from rankfold._engine.threads import own_threads
from rankfold._engine.tiles import pick
from rankfold._models.dense import Components

if TYPE_CHECKING:
    import pandas as pd

    from rankfold._completion.table import TableCompletion


def fold_in(fit: TableCompletion, rows: Any) -> Any:
    if not fit.table.schema.texts and by_item.is_by_item(rows, table=True):
        cells, wrap = by_item.read_new_users(rows, fit)
        return wrap(fit.codec.fill(cells.to_table(), None, fit.row_model))
    new = _new_rows(fit, rows)
    return new.restore(fit.codec.fill(new.values, new.limits, fit.row_model))


def gap_table(fit: TableCompletion, level: float, new_rows: Any) -> pd.DataFrame:
    import pandas as pd

    schema = fit.table.schema
    if new_rows is None:
        way_out = "Ask for the cells that you need with predict or interval."
        gaps = math.prod(fit.shape) - fit.observed
        check_memory(200 * gaps, "A line for every missing cell", way_out)
        labels, (rows, columns) = (
            fit.labels,
            pick(lambda X: np.nonzero(np.isnan(X)), [fit.table.values]),
        )
        determined, parts = fit._determined(rows, columns), fit.forecasts(rows, columns)
    else:
        new = _new_rows(fit, new_rows)
        labels, (rows, columns) = new.labels, np.nonzero(new.gaps)
        known = np.count_nonzero(new.values == new.values, axis=1)
        determined = np.minimum(known[rows], fit.column_counts[columns]) >= max(fit.rank, 1)
        parts = iter([(slice(None), _forecast_new(fit, new, rows, columns))])

    value, low, high, chance = np.empty((4, len(rows)))
    calibration = fit.assessment.calibration
    for here, cells in parts:
        value[here] = cells.value()
        if new_rows is None or (
            fit.method in _BY_ROWS and not isinstance(fit.row_model, Components)
        ):
            low[here], high[here] = fit.ends(cells, level, determined[here].copy)
        else:
            # The held-out cells were predicted by another model than the one that new rows get.
            calibration = Calibration.uniform(fit.shape[1])
            low[here], high[here] = intervals.interval(cells, calibration, level, fit.column_counts)
        if fit.codec.encoding.classes or schema.texts:
            chance[here] = intervals.probability(cells, calibration)
    names = (
        _names(index, places) for index, places in [(labels.rows, rows), (labels.columns, columns)]
    )
    found = *names, schema.spell(value, columns), low, high, determined, chance
    headings = ["row", "column", "value", "low", "high", "determined"]
    headings += ["probability"] * bool(fit.codec.encoding.classes or schema.texts)
    return pd.DataFrame(dict(zip(headings, found, strict=False)))


_BY_ROWS = ("covariance", "bayes", "als")


def draw(fit: TableCompletion, count: int, rng: np.random.Generator) -> list[Any]:
    table, codec, calibration = fit.table, fit.codec, fit.assessment.calibration
    X, sample, joint = table.values, fit.sample.table, fit.joint is not None
    if in_memory(X):
        check_memory(
            8 * (count + 4) * X.size, f"Making {count:,} draws", "Ask for fewer at a time."
        )
    learnt = codec.observe(sample.values, codec.limits(sample.values, sample.limits))
    sides, tables = (None, None) if table.limits is None else table.limits, []
    for _ in range(count):
        with own_threads():
            model = (fit.joint or fit.row_model).perturbed(learnt, rng)
            law = codec, model, calibration, joint
            if joint:
                drawn = draw_gaps(sample.values, sample.limits, *law, rng).astype(X.dtype)
            else:
                out, seed = allocate(X, dtype=X.dtype), rng.integers(2**63)
                drawn = map_blocks(_draw, [X, *sides, range(len(X))], law, seed, out=out)
        tables.append(
            drawn.reshape(len(X), -1, fit.channels) if fit.channels else table.restore(drawn)
        )
    return tables


def recommend(fit: TableCompletion, user: Any, n: int) -> Any:
    import pandas as pd

    if user is None:
        check_memory(100 * fit.shape[0] * n, f"A list of {n:,} items for every user", "Lower n.")
    users = np.arange(fit.shape[0]) if user is None else fit._look_up([to_numpy(user)], 0)
    found = []
    for batch, _, _ in row_batches(users, fit.shape[1]):
        rows, columns = np.nonzero(np.isnan(fetch(fit.table.values, batch)))
        scores = np.full((len(batch), fit.shape[1]), math.nan)
        for here, cells in fit.forecasts(batch[rows], columns):
            scores[rows[here], columns[here]] = _scores(cells)
        found.append(by_item.best_of(scores, n))
    items, scores = map(np.concatenate, zip(*found, strict=True))
    if user is not None:
        return _by_name(fit, items[0], scores[0])
    kept, labels = items >= 0, fit.labels
    names = _names(labels.rows, np.nonzero(kept)[0]), _names(labels.columns, items[kept])
    return pd.DataFrame({"user": names[0], "item": names[1], "score": scores[kept]})


def recommend_to_new(fit: TableCompletion, rated: Any, n: int) -> dict[Any, float]:
    row = by_item.read_new_users(rated, fit)[0].to_table()
    gaps, scores = np.nonzero(np.isnan(row)), np.full(row.shape, math.nan)
    scores[gaps] = _scores(_forecast_new(fit, Table(row, schema=fit.table.schema), *gaps))
    return _by_name(fit, *(part[0] for part in by_item.best_of(scores, n)))


def _new_rows(fit: TableCompletion, rows: Any) -> Table:
    if isinstance(rows, Mapping):
        import pandas as pd

        absent = {name: None for name in fit._items.ids if name not in rows}
        rows = pd.Series({**rows, **absent}, dtype=object)
    return as_new_rows(rows, fit.table.schema)


def _forecast_new(fit: TableCompletion, new: Table, *cells: np.ndarray) -> Predictive:
    limits = fit.codec.limits(new.values, new.limits)
    posterior = fit.row_model.condition(fit.codec.observe(new.values, limits))
    return fit.codec.predict(posterior, cells[0], cells[1], limits)


def _draw(X: np.ndarray, low: Any, high: Any, rows: range, law: Any, seed: int) -> np.ndarray:
    limits = None if low is None else np.array([low, high])
    codec, model, calibration, whole = law
    rng = np.random.default_rng([seed, rows.start])
    return draw_gaps(X, limits, codec, model, calibration, whole, rng)


def _scores(cells: Predictive) -> np.ndarray:
    """Text is never recommended."""
    worded = np.isin(cells.columns, list(cells.encoding.schema.texts))
    return np.where(worded, math.nan, cells.expected())


def _names(index: Any, positions: np.ndarray) -> Any:
    return positions if index is None else index[positions].to_flat_index()


def _by_name(fit: TableCompletion, items: np.ndarray, scores: np.ndarray) -> dict[Any, float]:
    pairs = zip(items.tolist(), scores.tolist(), strict=True)
    return {fit._items.ids[item]: score for item, score in pairs if item >= 0}
