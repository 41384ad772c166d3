"""Which column of a file labels its rows, and what those labels are."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

_LABEL_NAME = re.compile(r"(?i:|unnamed: 0|index|rownames|date|(.*[_ .])?id)|.*[a-z]I[dD]")
_ORDER_NAME = re.compile(
    r"(?i)time|timestamp|datetime|year|month|week|day|sample|subject|datum|row|#|n[or]\."
)
_ISO_DATE = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_ANY_DATE = r"\d{1,4}[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{1,4}([ T].*)?"


def label_places(name: Any, first: Any, text: dict[int, pd.Series]) -> Iterator[int]:
    """The columns that may label the rows, the likeliest first. `name` is that of the `first`."""
    in_order = 0 not in text and _ORDER_NAME.fullmatch(str(name)) and _in_order(first)
    if 0 in text or in_order or _LABEL_NAME.fullmatch(str(name)):
        yield 0
    yield from (at for at in sorted(text) if at and _all_match(text[at][:99], _ANY_DATE))


def identifies(labels: pd.Index) -> bool:
    """Whether labels tell every row apart. Parquet's lists and structs do not."""
    return pd.api.types.is_hashable(labels[0]) and labels.is_unique


def spelled_labels(cells: pd.Series) -> pd.Index:
    """Whole numbers and ISO dates become such. 01/02/2024 stays text: it has two readings."""
    text = cells.str.strip()
    labels = pd.Index(text)
    if _all_match(text, r"0|-?[1-9]\d{0,17}"):
        return labels.astype("int64")
    if _all_match(text, _ISO_DATE):
        # Arrow parses them many times as fast, and pandas says how finely it would hold them.
        with suppress(ValueError):
            unit = pd.to_datetime(labels[:1], format="ISO8601").unit
            return pd.Index(pa.array(text).cast(pa.timestamp(unit)).to_pandas())
    return labels


def as_dates(labels: pd.Index) -> pd.DatetimeIndex | None:
    """Labels as dates, if all of them together have one reading: a 13th day tells for the rest."""
    held = labels.inferred_type
    if held == "date":
        labels, held = labels.astype(str), "string"
    if (
        held != "string"
        or labels.hasnans
        or not re.search(r"\d{4}\D|\D\d{4}|\d[/.]\d+[/.]\d", first := labels[0])
    ):
        return None
    readings = []
    with warnings.catch_warnings(action="ignore"):
        # No one writes the year, the day and then the month.
        orders = [False] if first[:4].isdigit() else [False, True]
        for layout in {guess_datetime_format(first, dayfirst) for dayfirst in orders} - {None}:
            dates = pd.to_datetime(labels, format=layout, errors="coerce", utc="%z" in layout)
            if "%Y" in layout and not dates.hasnans:
                readings.append(dates)
    return readings[0] if len(readings) == 1 else None


def _in_order(values: Any) -> bool:
    steps = np.diff(np.asarray(values, float))
    return bool((steps > 0).all() or (steps < 0).all())


def _all_match(cells: pd.Series, pattern: str) -> bool:
    return all(part.astype(str).str.fullmatch(pattern).all() for part in (cells[:1], cells))
