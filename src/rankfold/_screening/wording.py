"""Counts and labels, as they read in a sentence."""

from typing import Any

# How many rows or columns are named where there may be many.
NAMED = 5


def count(number: int, noun: str) -> str:
    """
    >>> count(1, "row"), count(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(names: list[Any]) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(str(name).removesuffix(" 00:00:00") for name in names[:NAMED])
    return f"{shown} and {len(names) - NAMED:,} more" if len(names) > NAMED else shown
