"""Whether neighbouring rows, or columns, of a table tell of each other, and in what order.

This is asked of every table, so it reads only a sample of pairs of rows. It only nominates:
held-out cells then decide whether the order is used.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfold._columns.table import Table
from rankfold._completion.order_artefacts import has_copies, is_sort_key, jumps_at
from rankfold._completion.order_dates import Times, dates_among, read_times
from rankfold._core.errors import InputError
from rankfold._stats.sampling import sample

FEWEST_DATES = 8
# A twentieth of the rows start a pair, within these limits.
_PAIRS, _COLUMNS = (150, 2000), 64
# The correlation of neighbours, beyond chance, at which they explain 2% of a cell's variance.
_LEAST = 0.1
# How far beyond chance it must be, without dates and with them.
_DEVIATIONS = 2.5, 1.5
# Neighbouring columns are often alike, as a survey's are, without being a series.
_ACROSS = 0.5
# Rows may have a season and no other order: a week of days, a year of months, a day of hours.
_LAGS = np.array([1, 7, 12, 24])
# The variogram of a series at the first lag is under this share of that at the second.
_FADING = 0.6
# With this many series a date, the covariance model learns how the dates are related by itself.
_AMPLE = 8
# The correlation at which a neighbour explains half of a cell's variance.
_SMOOTH = math.sqrt(0.5)


@dataclass(frozen=True, eq=False)
class Order:
    """The dates run along `axis`, at these distinct `times`. Neighbours have this `correlation`.

    It `fades` if they are much more alike than rows a little further apart, which is not so in a
    table that is only sorted by kind.
    """

    axis: int
    times: np.ndarray
    dated: bool
    correlation: float
    fades: bool


def order_of(table: Table, values: np.ndarray, ordered: bool | str) -> Order | None:
    """Dates may be the index, the headings, or a column that is not modelled."""
    rows, kept = [table.labels.rows], table.kept
    if ordered and kept is not None:
        rows += dates_among(kept.columns, np.flatnonzero(~np.isin(kept.places, kept.modelled)))
    if table.schema.texts:
        if ordered == "columns":
            raise InputError('ordered="columns" takes only numbers, and X has text.')
        order = _search(values, {0: rows} if ordered else {}, ordered)
    else:
        order = find_order(values, (rows, [table.labels.columns]), ordered)
    if order is None and ordered not in (False, "auto"):
        raise InputError(f"An order takes at least {FEWEST_DATES} dates. Leave out ordered=.")
    return order


def find_order(
    values: np.ndarray, labels: tuple[list[Any], list[Any]], ordered: bool | str
) -> Order | None:
    """`labels` has, for each axis, the indexes that may hold its dates."""
    axes = {"rows": [0], "columns": [1], False: []}.get(ordered, [0, 1])
    return _search(values, {axis: labels[axis] for axis in axes}, ordered) if axes else None


def _search(values: np.ndarray, labels: dict[int, list[Any]], ordered: bool | str) -> Order | None:
    gaps = np.isnan(values)
    found: list[tuple[float, float, Order]] = []
    for axis in labels:
        series, missing = (values.T, gaps.T) if axis else (values, gaps)
        if len(series) < FEWEST_DATES:
            continue
        live = ~missing.all(axis=1)
        if ordered == "auto" and series.shape[1] > _AMPLE * len(series) and live.all():
            continue
        counts = missing.sum(axis=0)
        for times in _layouts(labels[axis], len(series)):
            rows = np.argsort(times.values)
            lags = _LAGS[: np.count_nonzero(live.sum() > 3 * _LAGS) or 1]
            correlations, pairs = _likeness(series, rows[live[rows]], counts, lags)
            correlation = float(np.abs(correlations).max())
            fades = len(lags) < 2 or bool(1 - correlations[0] < _FADING * (1 - correlations[1]))
            least = _ACROSS if axis and not times.dated else _LEAST
            # Fisher's z has the deviation 1 / √pairs.
            chance = _DEVIATIONS[times.dated] / math.sqrt(pairs + 1)
            margin = correlation - math.tanh(math.atanh(least) + chance)
            if margin > 0 and not times.dated and _misleads(series, rows[live[rows]], counts):
                margin = 0
            order = Order(axis, times.values, times.dated, correlation, fades)
            # Dates are believed before any other order, and then one that can fill empty lines.
            # In a close call, rows go before columns, and labels before positions.
            lead = margin + 2 * times.dated + (not live.all()) / 2 - len(found) / 20
            found.append((lead, margin, order))
    passed = [each for each in found if each[1] > 0 or ordered != "auto"]
    return max(passed, key=lambda each: each[0])[2] if passed else None


def _layouts(labels: list[Any], count: int) -> Iterator[Times]:
    """The labels' times; and positions, unless the labels are dates or in the same order."""
    as_given = True
    for times in filter(None, map(read_times, labels)):
        waits = np.diff(times.values)
        monotone = (waits >= 0).all() or (waits <= 0).all()
        if distinct := len(np.unique(times.values)) == count:
            yield times
        else:
            yield Times(np.argsort(np.argsort(times.values, kind="stable")) * 1.0, dated=False)
        as_given &= not (monotone or (distinct and times.dated))
    if as_given:
        yield Times(np.arange(count, dtype=float), dated=False)


def _misleads(series: np.ndarray, rows: np.ndarray, gaps: np.ndarray) -> bool:
    """Whether the gaps themselves decided where their rows stand, which no held-out cell shows."""
    if has_copies(series, rows):
        return True
    keys = [j for j in _gappiest(series, gaps) if gaps[j] and is_sort_key(series[rows, j])]
    if not keys or series.shape[1] == len(keys):
        return False
    # A series that only rises may start late too. But it seldom stands still, and the others move
    # smoothly throughout.
    own, others = series[:, keys][rows], np.delete(series, keys, 1)
    [likeness], _ = _likeness(others, rows, np.zeros(others.shape[1]), _LAGS[:1])
    tied = 2 * np.sum(own[1:] == own[:-1]) > np.sum(own == own)
    return bool(tied or likeness < _SMOOTH or jumps_at(others, rows, np.isnan(own).any(axis=1)))


def _gappiest(series: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    return np.argsort(-gaps * (gaps < len(series)))[:_COLUMNS]


def _likeness(
    series: np.ndarray, rows: np.ndarray, gaps: np.ndarray, lags: np.ndarray
) -> tuple[np.ndarray, float]:
    """The correlation at each lag, in the columns that have gaps; and their count of pairs."""
    starts = sample(max(len(rows) - lags[-1], 0), sorted([*_PAIRS, len(rows) // 20])[1])
    columns = _gappiest(series, gaps)
    pairs = series[rows[starts + np.append(0, lags)[:, np.newaxis]][..., np.newaxis], columns]
    correlations, counts = correlate(pairs)
    # A column with no gap counts only where those with gaps have no pairs of neighbours.
    weights = (gaps[columns] + 1e-3) * counts + 1e-300
    pooled = (correlations * weights).sum(axis=1) / weights.sum(axis=1)
    typical = counts[0] @ weights[0] / weights[0].sum()
    return pooled, float(typical)


def correlate(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The correlation of `cells[0]` with each later one, by column, and their numbers of pairs."""
    seen = ~np.isnan(cells)
    X = np.where(seen, cells, np.float64(0))
    X /= np.abs(X).max(axis=(0, 1), initial=1e-300)
    X -= seen * (X.sum(axis=(0, 1)) / np.maximum(seen.sum(axis=(0, 1)), 1))
    # Roots keep a few wild cells from deciding.
    X = np.copysign(np.sqrt(np.abs(X) * (np.abs(X) > 1e-14)), X)
    both = seen[0] & seen[1:]
    squares = ((X[0] ** 2 + X[1:] ** 2) * both).sum(axis=1) / 2
    return (X[0] * X[1:]).sum(axis=1) / (squares + 1e-300), both.sum(axis=1) * (squares > 0)
