"""The times that a table's labels give its rows or its columns."""

from __future__ import annotations

import re
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from rankfold._core.labels import LINES

_NUMBER = re.compile(r"(\D*?)(-?\d+(?:\.\d+)?)(\D*)")
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T].+)?)?")
_QUARTER = re.compile(r"\d{4}[ -]?Q[1-4]")
# More names than this are ids, and reading each would slow the whole fit.
_MOST_NAMES = 10_000
_YEARS = 1700, 2200


class Times(NamedTuple):
    """One number a label. Those that are not `dated` may be wavelengths, or mere ids."""

    values: np.ndarray
    dated: bool


def read_times(labels: Any) -> Times | None:
    """For a pandas Index. None unless every label is a date, or every one a number."""
    if labels is None:
        return None
    import pandas as pd

    # The command numbers a file's rows by their lines, of which some may have been skipped.
    if isinstance(labels, pd.RangeIndex | pd.MultiIndex) or labels.hasnans or labels.name == LINES:
        return None
    if isinstance(labels, pd.PeriodIndex):
        return Times((labels.asi8 - labels.asi8.min()).astype(float), dated=True)
    if labels.dtype.kind in "iuf":
        numbers = labels.to_numpy(float)
        return _numbered(numbers) if np.isfinite(numbers).all() else None
    if labels.dtype.kind == "m":
        return Times(((labels - labels.min()) / pd.Timedelta(1, "s")).to_numpy(float), dated=True)
    first = labels[0]
    try:
        if isinstance(first, date) or (isinstance(first, str) and _ISO_DATE.fullmatch(first)):
            if not isinstance(labels, pd.DatetimeIndex):
                labels = pd.to_datetime(labels.astype(object), format="ISO8601", utc=True)
            return Times(_elapsed(labels), dated=True)
        if isinstance(first, str) and _QUARTER.fullmatch(first):
            return read_times(pd.PeriodIndex(labels.str.replace(" ", ""), freq="Q"))
    except (ValueError, TypeError, AttributeError):
        return None
    return _numbers_in(labels) if len(labels) <= _MOST_NAMES else None


def dates_among(frame: Any, places: np.ndarray) -> list[Any]:
    """The first of these columns of a data frame that starts with a date, as an Index, if any."""
    import pandas as pd

    for place in places.tolist():
        in_pandas = isinstance(frame, pd.DataFrame)
        cells = frame.iloc[:, place] if in_pandas else frame[:, place]
        head = pd.Index(cells.head(1) if in_pandas else cells.head(1).to_pandas())
        if head.dtype.kind not in "iuf" and (times := read_times(head)) and times.dated:
            return [pd.Index(cells if in_pandas else cells.to_pandas())]
    return []


def _elapsed(dates: Any) -> np.ndarray:
    """Weekends take no time in a table that has none. Otherwise it is counted in seconds."""
    clock = dates.tz_localize(None).to_numpy()
    days = clock.astype("datetime64[D]")
    if np.is_busday(days).all() and len(np.unique(days)) == len(days):
        return np.busday_count(days.min(), days).astype(float)
    return (dates - dates.min()).total_seconds().to_numpy()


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
