"""Numbers and users' labels, as text for a page or a plot."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable
from datetime import date
from numbers import Real
from typing import Any

import numpy as np

from rankfold._core import wording

_LISTED = 30
# A name in a plot wraps at this many letters, to at most so many lines.
_LINE, _LINES = 28, 3
# A date and a time of day, then any seconds that are zero, and any time zone.
_MOMENT = re.compile(r"^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d[:.\d]*?)(:00)?(Z|[+-]\d\d:?\d\d)?$")


class Amount(str):
    """Text that is set as a number is, such as a share or a range."""


def as_text(value: Any, limit: int = 2000, digits: int = 4) -> str:
    """Write any value in at most `limit` printable characters."""
    text = _spell(value, digits)
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else " " for letter in text)


def amount(value: Any, digits: int = 3) -> Amount:
    return Amount(as_text(value, digits=digits))


def exact(value: Any) -> Amount:
    """One of the user's own values, with enough figures to find it by."""
    return amount(value, 6)


def apart(expected: Any, value: Any) -> Amount:
    """What was `expected`, to three figures or as many as tell it from the `value`.

    >>> apart(922.4, 11220.0), apart(-121.4712, -121.326)
    ('922', '-121.47')
    """
    sizes = np.abs(np.r_[expected, expected - value]) if isinstance(expected, Real) else (1, 1)
    with np.errstate(all="ignore"):
        figures = np.nan_to_num(np.ceil(np.log10(sizes[0] / sizes[1]))).clip(1, 7) + 2
    return amount(expected, int(figures))


def share(value: float) -> Amount:
    return Amount("" if math.isnan(value) else wording.percent(value))


def times(ratio: float) -> Amount:
    return Amount(f"{wording.number(ratio, 2)} times")


def names_text(names: Iterable[Any]) -> str:
    return " · ".join(map(label_text, names))


def moment_text(label: Any) -> str:
    """As `label_text`, for an axis, which has room for the local time but not for its zone.

    >>> moment_text("2024-03-31 13:00:00+02:00"), moment_text("2024-03-31T13:00:05Z")
    ('2024-03-31 13:00', '2024-03-31 13:00:05')
    """
    return _MOMENT.sub(r"\1 \2", label_text(label))


def label_text(label: Any, limit: int = 300) -> str:
    """As `as_text`, for a label: a year or an id keeps all of its digits, with no separator."""
    return as_text(wording.label(label), limit)


def plot_text(label: Any, width: int = _LINE) -> str:
    """As `label_text`, for Matplotlib, in lines of `width` letters.

    It would read a formula between two dollar signs, and keep "_name" out of a legend.
    """
    whole = as_text(moment_text(label), width * _LINES)
    lines = textwrap.wrap(whole, width, break_on_hyphens=False)
    text = "\n".join(lines).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def _spell(value: Any, digits: int) -> str:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    match value:
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return "–" if math.isnan(value) else wording.number(value, digits)
        case date():
            return wording.label(value)
        case list() | tuple():
            items = map(as_text, value[:_LISTED])
            rest = len(value) - _LISTED
            return "; ".join(items) + f" and {rest:,} more" * (rest > 0) or "none"
        case None:
            return "none"
    return str(value)
