"""Numbers, counts and labels, as they read in a sentence."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import datetime, time
from typing import Any

import numpy as np

# How many rows or columns are named where there may be many.
NAMED = 5


def number(value: float, digits: int = 3) -> str:
    """A number written out, to `digits` figures or its last whole one, whichever are more.

    Four whole figures get no separator, since they may be a year.

    >>> [number(value) for value in (2379412.6, 2007.0, 0.000012345, -3.10, 2.4e-17)]
    ['2,379,413', '2007', '0.0000123', '-3.1', '2.4e-17']
    """
    if not 1e-6 <= abs(value) < 1e15:
        return f"{value + 0.0:.{digits}g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:{',' * bool(abs(value) >= 1e4)}.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def percent(share: float) -> str:
    """A share that never rounds to none or to all unless it is.

    >>> [percent(share) for share in (0, 0.00004, 0.0456, 0.456, 0.9991, 0.9999999, 1)]
    ['0%', '0.004%', '4.6%', '46%', '99.91%', 'over 99.99%', '100%']
    """
    if 0.9999 < share < 1:
        return "over 99.99%"
    return f"{number(100 * share, 4 if 0.99 < share < 1 else 2)}%"


def count(amount: int | np.integer, noun: str) -> str:
    """
    >>> count(1, "row"), count(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def label(name: Any) -> str:
    """A row's or a column's label. A year or an id keeps its digits, and a day has no hour."""
    if isinstance(name, tuple):
        return ", ".join(map(label, name))
    if isinstance(name, datetime) and name == name and name.time() == time():
        return str(name.date())
    return str(name)


def listing(names: Sequence[Any], total: int | None = None) -> str:
    """The first few names, and how many more there are, out of `total` if only some are given."""
    shown, rest = ", ".join(map(label, names[:NAMED])), (total or len(names)) - NAMED
    return f"{shown} and {rest:,} more" if rest > 0 else shown
