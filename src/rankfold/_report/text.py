"""Numbers and users' labels, as text for a page or a plot."""

from __future__ import annotations

import math
import textwrap
from datetime import date
from typing import Any

import numpy as np

from rankfold._core import wording

_LISTED = 30
# A name in a plot wraps at this many letters, to at most so many lines.
_LINE, _LINES = 28, 3


def as_text(value: Any, limit: int = 2000, digits: int = 4) -> str:
    """Write any value in at most `limit` printable characters."""
    text = _spell(value, digits)
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    return "".join(letter if letter.isprintable() else " " for letter in text)


def label_text(label: Any, limit: int = 300) -> str:
    """As `as_text`, for a label: a year or an id keeps all of its digits, with no separator."""
    return as_text(wording.label(label), limit)


def plot_text(label: Any, width: int = _LINE) -> str:
    """As `label_text`, for Matplotlib, in lines of `width` letters.

    It would read a formula between two dollar signs, and keep "_name" out of a legend.
    """
    lines = textwrap.wrap(label_text(label, width * _LINES), width, break_on_hyphens=False)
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
            # Whole numbers in a list may be ids, and get no separator.
            items = [
                _spell(item, digits) if isinstance(item, float) else wording.label(item)
                for item in value[:_LISTED]
            ]
            rest = len(value) - _LISTED
            return "; ".join(items) + f" and {rest:,} more" * (rest > 0) or "none"
        case None:
            return "none"
    return str(value)
