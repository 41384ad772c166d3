"""The unit and the time of a long table, which has a row for each country and year, say.

Together they are a key: each repeats, but the pair hardly ever does. A unit may also have no time,
as a school's pupils have none. Either may be a level of the index, or take several columns.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rankfold._core.errors import InputError
from rankfold._core.labels import LINES
from rankfold._description.columns import Column, unpacked, words_of
from rankfold._description.description import Keys
from rankfold._description.frames import Source
from rankfold._description.order import Times, read_times
from rankfold._description.table import Table
from rankfold._stats.sampling import sample

_TIME_WORDS = {
    *("date", "datetime", "timestamp", "time", "t", "period", "year", "yr", "season", "quarter"),
    *("qtr", "month", "week", "wk", "day", "hour", "minute", "visit", "wave", "occasion"),
    "session",
}
# These measure other things too, so they are time only as part of a key.
_CLOCK_WORDS = {"age", "trial", "round", "cycle", "step"}
_PARTS_OF_A_YEAR = {"quarter": 4, "qtr": 4, "month": 12, "week": 52}
# Pairs of rows that share a unit and a time are at most this share of what chance would give, and
# chance must give this many.
_REPLICATES, _TELLING = 0.4, 10
# A category with more levels is pooled in a model of rows, so it is worth a level for each.
MANY_LEVELS = 31
_MOST_COLUMNS, _MOST_PARTS, _GLANCE, _ROWS = 200, 6, 64, 20_000


class Panel(NamedTuple):
    """Each row's unit, as a position among the `names`, and its time: m × 2."""

    keys: np.ndarray
    names: pd.Index


class _Unit(NamedTuple):
    """It is `named` if it is an id, an index level or a category of many levels."""

    places: tuple[int, ...]
    codes: np.ndarray
    named: bool


class _Time(NamedTuple):
    places: tuple[int, ...]
    times: Times
    sure: bool
    parts: int = 0


def level_kinds(frame: pd.DataFrame, kinds: Any) -> tuple[Any, dict[int, str]]:
    """`kinds` without the index's levels; and theirs, by places that count back from −1."""
    if not isinstance(kinds, Mapping):
        return kinds, {}
    levels = {name: -1 - at for at, name in enumerate(frame.index.names) if name not in frame}
    own = {levels[name]: kind for name, kind in kinds.items() if name in levels}
    return {name: kind for name, kind in kinds.items() if name not in levels}, own


def find_keys(
    frame: pd.DataFrame, columns: Mapping[int, Column], given: Mapping[int, str], infer: bool
) -> Keys | None:
    """`columns` are those that were not plain floats, and `given` the kinds that the user gave."""
    declared = [tuple(at for at in given if given[at] == kind) for kind in ("unit", "time")]
    free = [at for at in _possible_keys(frame, columns) if at not in given and infer]
    times = [_declared_time(frame, declared[1])] if declared[1] else list(_times(frame, free))
    if declared[0]:
        units = [_Unit(declared[0], _codes(frame, declared[0])[0], True)]
    else:
        units = list(_units(frame, free, columns, bool(times)))
    pairs: list[tuple[_Unit, Any]] = [
        (unit, time) for unit in units for time in times if all(declared) or _is_long(unit, time)
    ]
    if not declared[0] and max((_distinct(*pair) for pair in pairs), default=0) < 0.98:
        pairs += _composite(units, times)
    if pairs:
        most = max(_distinct(*pair) for pair in pairs)
        pairs = [pair for pair in pairs if _distinct(*pair) >= most - 0.02]
    elif not declared[1]:
        pairs = [(unit, None) for unit in units if unit.named]
    sure = [pair for pair in pairs if declared[0] or (pair[1] and _is_key(*pair))]
    # A number that tells the units apart almost as well as their id does is only a trait of theirs.
    sure = [pair for pair in sure if pair[0].named] or sure
    if pairs and len(sure) != 1:
        gains = _gains(frame, columns, pairs := sure or pairs)
        sure = [pairs[int(np.argmax(gains))]] * bool(sure or max(gains) > 0)
    pairs = sure
    if not pairs:
        return Keys((), declared[1], list(frame.index.names)) if declared[1] else None
    [(unit, time)] = pairs
    keys = Keys(unit.places, (), list(frame.index.names))
    if time:
        return replace(keys, time=time.places, weekdays=time.times.weekdays, parts=time.parts)
    # With no time, a category stays one: its own gaps are filled, and it also groups the rows.
    category = unit.places[0] in columns and columns[unit.places[0]].texts is not None
    return replace(keys, grouping=category and not declared[0])


def read_panel(frame: pd.DataFrame, keys: Keys, names: pd.Index | None) -> Panel | None:
    """For rows whose columns were `names` in the fit. None if they lack the unit or the time.

    A row with either one missing has the unit −1.
    """
    places = [_find(frame, at, keys, names) for at in (*keys.unit, *keys.time)]
    if None in places or not keys.unit:
        return None
    codes, units = _codes(frame, places[: len(keys.unit)])
    times = read_time(frame, keys, names) if keys.time else Times(np.zeros(len(frame)), False)
    assert times
    codes = np.where(times.values == times.values, codes, -1)
    return Panel(np.column_stack([codes, times.values]), units)


def read_time(frame: pd.DataFrame, keys: Keys, names: pd.Index | None) -> Times | None:
    places = [_find(frame, at, keys, names) for at in keys.time]
    if None in places or not places:
        return None
    return _declared_time(frame, places, keys.weekdays, keys.parts).times


def by_date_and_unit(X: Any, table: Table) -> pd.DataFrame:
    """The one value of a long table, with a column for each unit. Replicates are averaged."""
    description, source = table.description, Source.of(X)
    frame, keys = source.frame if source else pd.DataFrame(X), description.keys
    if table.keys is None or table.units is None or not keys:
        raise InputError("The rows lack the unit or the time of the model's long table.")
    units, times = table.keys[named := table.keys[:, 0] >= 0].T
    _, first, dates = np.unique(times, return_index=True, return_inverse=True)
    cells = pd.Series(table.values[named][:, ~description.timing][:, 0])
    wide = cells.groupby([dates, units.astype(int)]).mean().unstack()
    labels = _cells(frame, _find(frame, keys.time[0], keys, description.names))[named].iloc[first]
    wide.index = pd.Index(labels) if len(keys.time) == 1 else pd.Index(times[first])
    return wide.set_axis(table.units[wide.columns].to_flat_index(), axis=1)


def _find(frame: pd.DataFrame, place: int, keys: Keys, names: pd.Index | None) -> Any:
    """A key may move between the columns and the index."""
    name = keys.name(place, names)
    if name is not None and name in frame.columns:
        return int(frame.columns.get_indexer_for([name])[0])
    if name is not None and name in frame.index.names:
        return -1 - list(frame.index.names).index(name)
    like = place < 0 and frame.index.nlevels == len(keys.levels) and name is None
    return place if like and not isinstance(frame.index, pd.RangeIndex) else None


def _cells(frame: pd.DataFrame, place: int) -> pd.Series:
    if place >= 0:
        return unpacked(frame.iloc[:, place])
    return frame.index.get_level_values(-1 - place).to_series()


def _codes(frame: pd.DataFrame, places: Any) -> tuple[np.ndarray, pd.Index]:
    if len(places) == 1:
        codes, names = pd.factorize(_cells(frame, places[0]))
        return codes, pd.Index(np.asarray(names, object), object)
    return pd.MultiIndex.from_arrays([_cells(frame, at).array for at in places]).factorize()


def _possible_keys(frame: pd.DataFrame, columns: Mapping[int, Column]) -> list[int]:
    """The levels of the index, and the columns that do not hold measurements at a glance."""
    index = frame.index
    levels = [] if isinstance(index, pd.RangeIndex) or index.name == LINES else range(index.nlevels)
    if frame.shape[1] > _MOST_COLUMNS:
        own = [at for at, column in columns.items() if column.kind is not None]
        return [*(-1 - level for level in levels), *own[:_MOST_COLUMNS]]
    floats = [at for at in range(frame.shape[1]) if at not in columns]
    glance = frame.iloc[sample(len(frame), _GLANCE), floats].to_numpy(float)
    whole = dict(zip(floats, (glance == np.rint(glance)).all(axis=0), strict=True))
    own = [at for at, name in enumerate(frame) if whole.get(at, True) or _words(name) & _TIME_WORDS]
    return [*(-1 - level for level in levels), *own]


def names_a_time(name: Any) -> bool:
    # In a log of clicks, either of those two may stand for the user.
    return bool(_words(name) & _TIME_WORDS - {"session", "visit"})


def _words(name: Any) -> set[str]:
    """The word that a short name ends in: "visit" in "visit_no", but none in "years_at_school"."""
    words = [word for word in words_of(name) if word not in ("no", "nr", "num", "number", "id")]
    return {words[0].removesuffix("s")} if len(words) == 1 else set(words[1:] * (len(words) == 2))


def _read(cells: pd.Series, weekdays: bool | None) -> Times | None:
    """NaN in the gaps. An ordered category counts its levels."""
    try:
        codes, distinct = pd.factorize(cells)
    except TypeError:
        return None
    native = distinct.dtype.kind in "iufMm" and not isinstance(distinct.dtype, pd.ArrowDtype)
    times = (
        read_times(distinct if native else pd.Index(distinct.tolist()), weekdays)
        if len(distinct)
        else None
    )
    if not times and isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.ordered:
        times = Times(distinct.codes * 1.0, False)
    return times and times._replace(values=np.append(times.values, math.nan)[codes])


def _declared_time(
    frame: pd.DataFrame, places: Any, weekdays: bool | None = None, parts: int = 0
) -> _Time:
    """Two columns are a year and a part of it."""
    found = [_read(_cells(frame, at), weekdays) for at in places]
    if None in found or len(found) > 2:
        name = _cells(frame, places[found.index(None) if None in found else -1]).name
        raise InputError(
            f"Column {name!r} cannot be the time. That is one column of numbers, of dates (as "
            "text: 2024-01-31) or of an ordered category; or a year and its month, quarter or week."
        )
    first: Any = found[0]
    if len(found) == 2:
        year, part = sorted((each.values for each in found if each), key=np.nanmax)[::-1]
        parts = parts or int(np.nanmax(part))
        first = Times(year * parts + part, True)
    return _Time(tuple(places), first, True, parts)


def _times(frame: pd.DataFrame, places: list[int]) -> Iterator[_Time]:
    """Dates first. A few rows may lack theirs."""
    found = []
    for at in places:
        words = _words(frame.columns[at] if at >= 0 else frame.index.names[-1 - at])
        named, numeric = bool(words & _TIME_WORDS), at >= 0 and frame.dtypes.iloc[at].kind in "iuf"
        if numeric and not words & (_TIME_WORDS | _CLOCK_WORDS):
            continue
        cells = _cells(frame, at)
        if not (numeric or _read(cells.iloc[:_GLANCE], False)):
            continue
        times = _read(cells, None)
        if times and np.isnan(times.values).mean() <= 0.05 * (named or not numeric):
            dated = times.dated and not numeric
            if dated or at < 0 or words & (_TIME_WORDS | _CLOCK_WORDS):
                found.append((words, _Time((at,), times, named or dated)))
    yield from sorted(
        (time for _, time in found), key=lambda time: (not time.times.dated, not time.sure)
    )
    for (years, year), (words, part) in itertools.permutations(found, 2):
        parts = max((_PARTS_OF_A_YEAR.get(word, 0) for word in words), default=0)
        if parts and years & {"year", "yr"} and np.nanmax(part.times.values) <= parts + 1:
            yield _declared_time(frame, year.places + part.places, parts=parts + (parts == 52))


def _units(
    frame: pd.DataFrame, places: list[int], columns: Mapping[int, Column], timed: bool
) -> Iterator[_Unit]:
    """Ids and text first. A plain number can be a unit only as part of a key."""
    kinds = {
        at: columns[at].kind if at in columns else None if at >= 0 else "label" for at in places
    }
    for at in sorted(places, key=lambda at: (kinds[at] != "label", kinds[at] is None)):
        if kinds[at] is None and not timed:
            continue
        cells = _cells(frame, at)
        if (
            _words(cells.name) & _TIME_WORDS
            or str(cells.name).lower().endswith("date")
            or cells.dtype.kind in "Mmb"
        ):
            continue
        try:
            codes, names = pd.factorize(cells)
        except TypeError:
            continue
        repeats = 1 < len(names) <= len(codes) / 1.5
        if not repeats or (codes < 0).mean() > 0.05 * (kinds[at] is not None) + 0.5 * (not timed):
            continue
        if cells.dtype.kind in "iuf" or not (
            (own := _read(cells.iloc[:_GLANCE], False)) and own.dated
        ):
            many = kinds[at] is not None and len(names) > MANY_LEVELS
            yield _Unit((at,), codes, kinds[at] == "label" or many)


def _cell_numbers(unit: _Unit, time: _Time) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How many rows each unit has, each time, and each pair."""
    dates = pd.factorize(time.times.values)[0] + 1
    pairs = pd.factorize((unit.codes + 1) * (dates.max() + 1) + dates)[0]
    return np.bincount(unit.codes + 1), np.bincount(dates), np.bincount(pairs)


def _distinct(unit: _Unit, time: Any) -> float:
    return len(_cell_numbers(unit, time)[2]) / len(unit.codes)


def _is_key(unit: _Unit, time: _Time) -> bool:
    counts, m = _cell_numbers(unit, time), len(unit.codes)
    by_unit, by_time, by_pair = (float(each @ (each - 1.0)) / 2 for each in counts)
    chance = by_unit * by_time / max(m * (m - 1) / 2, 1)
    rare = by_pair <= _REPLICATES * chance and len(counts[2]) >= 0.7 * m
    return rare and chance >= max(_TELLING, m / 20)


def _is_long(unit: _Unit, time: _Time) -> bool:
    """Whether the pair is a key; or else plainly named, with most units seen at several times."""
    if set(unit.places) & set(time.places):
        return False
    units, dates, pairs = map(len, _cell_numbers(unit, time))
    m, dated = len(unit.codes), time.times.dated
    varies = pairs >= 1.5 * units and pairs >= (0.05 if dated else 0.7) * m
    # A single series is no long table for having a category of many levels.
    shared = dates < 0.98 * m or not dated or units < m / 4
    return _is_key(unit, time) or (unit.named and time.sure and varies and shared)


def _composite(units: list[_Unit], times: list[_Time]) -> list[tuple[_Unit, Any]]:
    """The fewest columns that make a whole key with a time, as a store and a product do."""
    for size, time in itertools.product((2, 3), [each for each in times if each.sure][:4]):
        if len(np.unique(time.times.values)) > len(time.times.values) / 4:
            continue
        for parts in itertools.combinations(units[:_MOST_PARTS], size):
            sizes = [own.codes.max() + 2 for own in parts]
            codes = pd.factorize(np.ravel_multi_index([own.codes + 1 for own in parts], sizes))[0]
            unit = _Unit(tuple(own.places[0] for own in parts), codes, False)
            if _distinct(unit, time) >= 0.98 and _is_key(unit, time):
                return [(unit, time)]
    return []


def _gains(frame: pd.DataFrame, columns: Mapping[int, Column], pairs: list[Any]) -> list[float]:
    """How much better than its column a cell's unit predicts it, beyond chance, in each pair.

    Each cell is held out, and guessed from the row before it in its unit. A column that a unit
    fixes is another of its names, and counts for nothing.
    """
    taken = {at for pair in pairs for each in pair if each for at in each.places}
    plain = {at for at, own in columns.items() if own.kind is None}
    at = [j for j in range(frame.shape[1]) if j not in taken and (j not in columns or j in plain)]
    cells = [columns[j].values if j in columns else frame.iloc[:, j] for j in at[:_GLANCE]]
    X, gains = np.array(cells, float).reshape(-1, len(frame)), []
    for unit, time in pairs:
        times = time.times.values if time else np.random.default_rng(0).random(len(frame))
        order = np.lexsort([times, unit.codes])
        codes = unit.codes[order]
        follow = np.flatnonzero((codes[1:] == codes[:-1]) & (codes[1:] >= 0))
        follow = follow[sample(len(follow), _ROWS)]
        first, second = X[:, order[follow]], X[:, order[follow + 1]]
        others = second[:, np.random.default_rng(0).permutation(len(follow))]
        near, far = (np.nansum(np.abs(first - each), axis=1) for each in (second, others))
        gain = np.where(near > 0, 1 - near / np.maximum(far, 1e-300), 0) - 3 / math.sqrt(
            len(follow) + 1
        )
        gains.append(round(float(gain.clip(0).sum()) * len(follow) / min(len(frame), _ROWS), 2))
    return gains
