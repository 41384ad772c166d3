"""Checks on the scalar settings that users pass, and on the size of a job."""

from __future__ import annotations

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from rankfold._core.errors import InputError


def check_count(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Return `value` as an int from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}.")
    return int(value)


def check_number(
    name: str, value: Any, low: float = 0, high: float = math.inf, *, ends: str = "()"
) -> float:
    """Return `value` as a float between `low` and `high`; `ends` is "()", "[)", "(]" or "[]"."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    on_closed_end = (number == low and ends[0] == "[") or (number == high and ends[1] == "]")
    if not (low < number < high or on_closed_end):
        raise InputError(
            f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r}."
        )
    return number


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value`, which must be one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_rng(rng: Any, name: str = "rng") -> np.random.Generator:
    """Return the generator that a seed, or a generator, stands for."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a seed or a NumPy generator, not {rng!r}.") from None


def check_memory(size: float, job: str, way_out: str) -> None:
    """Refuse a `job` that needs `size` more bytes than are free."""
    # Small jobs should not pay for asking.
    if size < 2**28:
        return
    from rankfold._core.memory import free_memory

    free = free_memory()
    if size > free:
        raise InputError(
            f"{job} needs about {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. {way_out}"
        )
