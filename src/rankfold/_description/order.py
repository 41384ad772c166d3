"""The one reading of time: whether a table's rows, or its columns, are in order, and in which.

Dates give an order. Without them, only a true series has one: its variogram,

    γ(h) = E (x[t + h] − x[t])² / 2,

rises with the lag h, or dips at a season. That of a sorted table is flat, since a row is no more
like its neighbour than like the rows just beyond. An order is only offered to the models: held-out
cells then decide whether they use it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np

from rankfold._core.errors import InputError
from rankfold._core.labels import LINES
from rankfold._core.parameters import Saved
from rankfold._core.settings import check_choice
from rankfold._stats.sampling import sample

if TYPE_CHECKING:
    from rankfold._description.table import Table

AXES = ("rows", "columns")
FEWEST_DATES = 8
_GLANCE, _PAIRS, _COLUMNS = 200, 1000, 32
# The next row, and a season of a week of days, a year of months or a day of hours. The variogram
# at each is set against that so many rows further on.
_LAGS, _FURTHER = np.array([1, 7, 12, 24]), 3
# The logarithm of that ratio for a random walk. No column counts for more.
_STEEPEST = math.log(1 + _FURTHER)
# In standard errors.
_SIGNIFICANT = 2.5
# The correlation of neighbours at which they explain 2% of a cell's variance.
_LEAST = 0.1
# Neighbouring columns are often alike, as a survey's are, without being a series.
_ACROSS = 0.6
# In a column that the rows are sorted by, at most this share of the steps go the other way.
_STEADY = 0.2

_NUMBER = re.compile(r"(\D*?)(-?\d+(?:\.\d+)?)(\D*)")
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T].+)?)?")
_QUARTER = re.compile(r"\d{4}[ -]?Q[1-4]")
# More names than this are ids, and reading each would slow the whole fit.
_MOST_NAMES = 10_000
_YEARS = 1700, 2200


class Times(NamedTuple):
    """One number a label. Those that are not `dated` may be wavelengths, or mere ids.

    Dates count in seconds, or in `weekdays`, from one origin.
    """

    values: np.ndarray
    dated: bool
    weekdays: bool = False


@dataclass(frozen=True, eq=False)
class Order:
    """Time runs along `axis`, through these distinct `times`.

    It is `persistent` if neighbours are alike in level, as prices are and returns are not.
    `source` names the column that holds the dates, unless the labels do.
    """

    axis: Annotated[int, Saved(low=0, high=1)]
    times: Annotated[np.ndarray, Saved("dates", data=True)]
    dated: bool
    persistent: bool
    source: Any = None
    weekdays: Annotated[bool, Saved(name="skips_weekends")] = False

    @property
    def by_date(self) -> np.ndarray | None:
        """The positions from the earliest to the latest; None if they are in that order."""
        return None if (np.diff(self.times) > 0).all() else np.argsort(self.times)


def check_ordered(ordered: Any, axes: tuple[str, ...] = ()) -> bool | str:
    """The setting. `axes` are those that it may name."""
    if isinstance(ordered, bool | np.bool_):
        return bool(ordered)
    return check_choice("ordered", ordered, ("auto", *axes), also="True, False, ")


def find_order(table: Table, ordered: bool | str) -> Order | None:
    """The first layout that has dates; else the likeliest, if it is a series or is insisted on."""
    if table.description.texts and ordered == "columns":
        raise InputError('ordered="columns" takes only numbers, and X has text.')
    found = []
    for axis, times, source in _layouts(table, ordered):
        # Most tables show at a glance that their neighbours are not alike.
        for pairs in _GLANCE, _PAIRS:
            correlation, error, evidence = _serial_dependence(
                table.values, axis, times.values, pairs
            )
            if correlation <= 2 * error or len(times.values) <= pairs:
                break
        persistent = correlation > max(_LEAST + 2 * error, _ACROSS * (axis and not times.dated))
        order = Order(axis, times.values, times.dated, persistent, source, times.weekdays)
        if times.dated:
            return order
        if ordered != "auto" or (persistent and evidence > _SIGNIFICANT):
            found.append((correlation if persistent else -math.inf, order))
    return max(found, key=lambda each: each[0])[1] if found else None


def dates_of(table: Table, name: Any = None) -> np.ndarray | None:
    """The times of some new rows, counted as the fit's were. One flat row may have a `name`."""
    order = table.description.row_order
    if table.times is not None or not order or not order.dated:
        return table.times
    import pandas as pd

    for labels in table.labels.rows if name is None else pd.Index([name]), table.date_column:
        if (found := read_times(labels, order.weekdays)) and found.dated:
            return found.values
        if isinstance(labels, pd.DatetimeIndex):
            raise InputError("A row has no date, so its place in the series is unknown.")
    return None


def _layouts(table: Table, ordered: bool | str) -> Iterator[tuple[int, Times, Any]]:
    """Each way that time might run: rows before columns, and labels before positions."""
    for axis in {"rows": [0], "columns": [1], False: []}.get(ordered, [0, 1]):
        count, as_given = table.values.shape[axis], True
        if count < FEWEST_DATES:
            continue
        if axis and table.description.texts:
            return
        if not axis and (keys := table.description.keys) and table.times is not None:
            source = keys.name(keys.time[0], table.description.names)
            yield 0, Times(table.times, True, keys.weekdays), source
        indexes = [(table.labels.columns if axis else table.labels.rows, None)]
        if not axis and (column := table.date_column) is not None:
            indexes.append((column, column.name))
        for labels, source in indexes:
            if (times := read_times(labels)) is None:
                continue
            waits = np.diff(times.values)
            as_given &= bool((waits < 0).any() and (waits > 0).any())
            if len(np.unique(times.values)) < count:
                times = Times(np.argsort(np.argsort(times.values, kind="stable")) * 1.0, False)
            yield axis, times, source
        if as_given:
            yield axis, Times(np.arange(count, dtype=float), dated=False), None


def _serial_dependence(
    X: Any, axis: int, times: np.ndarray, most: int
) -> tuple[float, float, float]:
    """The strongest correlation at a usual lag, its standard error, and the variogram's evidence.

    That is a normal score, for a rise from the next row, or from a season, to those beyond.
    """
    lags = _LAGS[: max(np.count_nonzero(len(times) > 3 * _LAGS), 1)]
    steps = np.r_[0, lags, lags + _FURTHER][:, np.newaxis]
    starts = sample(max(len(times) - int(steps.max()), 0), most)
    series = sample(X.shape[1 - axis], _COLUMNS)
    if not len(starts) or not isinstance(X, np.ndarray):
        return 0.0, 0.0, 0.0
    at = np.argsort(times)[starts + steps] if (times[1:] < times[:-1]).any() else starts + steps
    read, places = np.unique(at, return_inverse=True)
    cells = np.asarray(X[np.ix_(series, read)].T if axis else X[np.ix_(read, series)], float)
    if axis and len(X) > len(times):
        # Neighbouring variables often share a unit or a level, which is no sign of time.
        cells = _normal_scores(cells.T).T
    cells = _normal_scores(cells)[places.reshape(len(steps), -1)]
    moves = cells[1:] - cells[0]
    # A row that repeats another says nothing of time.
    moves[~(np.abs(moves) > 0).any(axis=2) & (len(series) > 2)] = math.nan
    pairs = np.count_nonzero(moves == moves, axis=1)
    variogram = np.nansum(moves**2, axis=1) / np.maximum(pairs, 1) / 2
    varied = (variogram.max(axis=0) > 0) & (pairs.min(axis=0) > 0)
    rises, falls = (moves[0] > 0).sum(axis=0), (moves[0] < 0).sum(axis=0)
    # A sort's own keys rise steadily. Where most columns do, they are series that grow.
    keys = varied & (np.minimum(rises, falls) <= _STEADY * np.maximum(rises, falls))
    tested = varied if 2 * keys.sum() > varied.sum() else varied & ~keys
    if not tested.any():
        return 0.0, 0.0, 0.0
    near, far = np.split(variogram[:, tested] + 1e-9, 2)
    # Series move together, so n of them count as √n. A log variogram has an error of √(2 / pairs).
    error = 1 / math.sqrt(pairs[0, tested].mean() * math.sqrt(tested.sum()))
    rise = np.log(far / near).clip(-_STEEPEST, _STEEPEST).mean(axis=1).max()
    # A sort puts its key's gaps at one end, where they would pass for its extremes. So the risk of
    # a mistake is greater there, and the evidence counts half.
    if not axis and np.isnan([X[:3, series[keys]], X[-3:, series[keys]]]).all(axis=1).any():
        rise /= 2
    return float(np.abs(1 - near.mean(axis=1)).max()), error, float(rise / math.sqrt(3) / error)


def _normal_scores(cells: np.ndarray) -> np.ndarray:
    """Columns of variance one. Roots keep a few wild cells from deciding."""
    seen = cells == cells
    counts = np.maximum(seen.sum(axis=0), 1)
    cells = cells / np.fmax.reduce(np.abs(cells), axis=0, initial=1e-300)
    cells -= np.nansum(cells, axis=0) / counts
    cells = np.copysign(np.sqrt(np.abs(cells)), cells)
    return cells / np.sqrt(np.nansum(cells**2, axis=0) / counts + 1e-300)


def read_times(labels: Any, weekdays: bool | None = None) -> Times | None:
    """For a pandas Index. None unless every label is a date, or every one a number.

    Weekends take no time in a table that has none, unless `weekdays` says how a fit counted.
    """
    if labels is None:
        return None
    import pandas as pd

    # The command numbers a file's rows by their lines, of which some may have been skipped.
    if isinstance(labels, pd.RangeIndex | pd.MultiIndex) or labels.hasnans or labels.name == LINES:
        return None
    if isinstance(labels, pd.PeriodIndex):
        return Times(labels.asi8.astype(float), dated=True)
    if labels.dtype.kind in "iuf":
        numbers = labels.to_numpy(float)
        if len(numbers) and _YEARS[0] < numbers.min() // 1e4 <= numbers.max() // 1e4 < _YEARS[1]:
            # Dates may be written as 20240131.
            dates = pd.to_datetime(
                numbers.astype(int).astype(str), format="%Y%m%d", errors="coerce"
            )
            return _numbered(numbers) if dates.hasnans else _elapsed(dates, weekdays)
        return _numbered(numbers) if np.isfinite(numbers).all() else None
    if labels.dtype.kind == "m":
        return Times((labels / pd.Timedelta(1, "s")).to_numpy(float), dated=True)
    first = labels[0]
    try:
        if isinstance(first, date) or (isinstance(first, str) and _ISO_DATE.fullmatch(first)):
            if not isinstance(labels, pd.DatetimeIndex):
                labels = pd.to_datetime(labels.astype(object), format="ISO8601", utc=True)
            return _elapsed(labels, weekdays)
        if isinstance(first, str) and _QUARTER.fullmatch(first):
            return read_times(pd.PeriodIndex(labels.str.replace(" ", ""), freq="Q"))
    except (ValueError, TypeError, AttributeError):
        return None
    return _numbers_in(labels) if len(labels) <= _MOST_NAMES else None


def _elapsed(dates: Any, weekdays: bool | None) -> Times:
    instants = (dates.tz_convert(None) if dates.tz else dates).to_numpy()
    days = (dates.tz_localize(None).to_numpy() if dates.tz else instants).astype("datetime64[D]")
    if weekdays is None:
        weekdays = bool(np.is_busday(days).all()) and len(np.unique(days)) == len(days)
    if not weekdays:
        return Times((instants - np.datetime64(0, "s")) / np.timedelta64(1, "s"), True)
    # A later row at a weekend falls between its Friday and its Monday. Day 0 was a Thursday.
    early = np.array([0, 0, 2 / 3, 1 / 3, 0, 0, 0])[days.astype(np.int64) % 7]
    return Times(np.busday_count(np.datetime64(0, "D"), days) - early, True, True)


def _numbered(numbers: np.ndarray) -> Times:
    return Times(numbers, dated=bool(_YEARS[0] <= numbers.min() and numbers.max() <= _YEARS[1]))


def _numbers_in(labels: Any) -> Times | None:
    """Labels such as "1990", "X1990" or "400 nm", which differ only in a number."""
    numbers, words = [], set()
    for label in labels:
        if not (match := _NUMBER.fullmatch(str(label))):
            return None
        words.add(match.group(1, 3))
        if len(words) > 1:
            return None
        # After a word, as in "day-3", a hyphen is no sign.
        numbers.append(abs(float(match[2])) if match[1] else float(match[2]))
    return _numbered(np.array(numbers))
