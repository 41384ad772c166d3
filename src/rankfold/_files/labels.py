"""Which column of a file labels its rows, and what those labels are."""

from __future__ import annotations

import re
import warnings
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from rankfold._files.text.spelling import Cells, matches

_LABEL_NAME = re.compile(r"(?i:|unnamed: 0|index|rownames|date|(.*[_ .])?id)|.*[a-z]I[dD]")
_ORDER_NAME = re.compile(
    r"(?i)time|timestamp|datetime|year|month|week|day|sample|subject|datum|row|#|n[or]\."
)
_ISO_DATE = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_DATED = re.compile(r"\d{4}\D|\D\d{4}|\d[/.]\d+[/.]\d")
_ANY_DATE = r"\d{1,4}[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{1,4}([ T].*)?"


def names_rows(name: Any, numbers: np.ndarray) -> bool:
    """Whether a first column of numbers is named like labels, or like an order that it is in."""
    if _ORDER_NAME.fullmatch(str(name)):
        return bool(abs(np.sign(np.diff(numbers)).sum()) == len(numbers) - 1)
    return bool(_LABEL_NAME.fullmatch(str(name)))


def are_dates(cells: Cells) -> bool:
    return _all_match(cells[:99], _ANY_DATE)


def identifies(labels: pd.Index) -> bool:
    """Whether labels tell every row apart. Parquet's lists and structs do not."""
    return pd.api.types.is_hashable(labels[0]) and labels.is_unique


def spelled_labels(cells: Cells) -> pd.Index:
    """Whole numbers and ISO dates become such. 01/02/2024 stays text: it has two readings."""
    text = pc.utf8_trim_whitespace(cells)
    if _all_match(text, r"0|-?[1-9]\d{0,17}"):
        return pd.Index(text.cast(pa.int64()).to_numpy())
    if _all_match(text, _ISO_DATE):
        # Arrow parses them many times as fast, and pandas says how finely it would hold them.
        with suppress(ValueError):
            unit = pd.to_datetime(text[:1].to_pylist(), format="ISO8601").unit
            return pd.Index(text.cast(pa.timestamp(unit)).to_pandas())
    return pd.Index(text.to_pandas())


def as_dates(labels: pd.Index) -> pd.Index:
    """Labels as dates, if all of them together have one reading: a 13th day tells for the rest."""
    if labels.inferred_type not in ("date", "string") or not _DATED.search(first := str(labels[0])):
        return labels
    readings, text = [], labels.astype(str)
    with warnings.catch_warnings(action="ignore"):
        # No one writes the year, the day and then the month.
        orders = {False, not first[:4].isdigit()}
        for layout in set(map(guess_datetime_format, repeat(first), orders)) - {None}:
            dates = pd.to_datetime(text, format=layout, errors="coerce", utc="%z" in layout)
            if "%Y" in layout and not dates.hasnans and dates.is_unique:
                readings.append(dates)
    return readings[0] if len(readings) == 1 else labels


def _all_match(cells: Cells, pattern: str) -> bool:
    whole = f"^({pattern})$"
    return bool(matches(cells[:1], whole).all() and matches(cells, whole).all())
