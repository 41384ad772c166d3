"""Numbers and users' labels, as text for a page or a plot."""

from __future__ import annotations

import math
from datetime import datetime, time
from typing import Any

import numpy as np

_LISTED = 30


def as_text(value: Any, limit: int = 300, digits: int = 4) -> str:
    """Write any value in at most `limit` printable characters."""
    text = _spell(value, digits)
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    return "".join(letter if letter.isprintable() else " " for letter in text)


def label_text(label: Any, limit: int = 80) -> str:
    """As `as_text`, for a label: a year or an id keeps all of its digits, with no separator."""
    if isinstance(label, tuple):
        label = ", ".join(label_text(level, limit) for level in label)
    elif isinstance(label, datetime) and label == label and label.time() == time():
        label = label.date()
    return as_text(str(label), limit)


def plot_text(label: Any, limit: int = 14) -> str:
    """As `label_text`, for Matplotlib.

    It would read a formula between two dollar signs, and keep "_name" out of a legend.
    """
    text = label_text(label, limit).replace("$", r"\$")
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
            return "–" if math.isnan(value) else f"{value:.{digits}g}"
        case list() | tuple():
            # Whole numbers in a list may be ids, and get no separator.
            items = [_spell(v, digits) if isinstance(v, float) else str(v) for v in value[:_LISTED]]
            return ", ".join(items) + ", …" * (len(value) > _LISTED) or "none"
        case None:
            return "none"
    return str(value)
