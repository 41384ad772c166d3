"""Checks on the scalar settings that users pass, and on the size of a job."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from rankfold._core.errors import InputError

# By controller, for both versions of Linux's control groups: the folder, the files of the limit
# and of the use, and the name of the cached part of that use, which is given up on demand.
_LAYOUTS = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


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


def check_choice(name: str, value: Any, choices: Collection[str], also: str = "") -> str:
    """Return `value`, which must be one of `choices`. The message lists `also` before them."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            f"{name} must be one of {also}{', '.join(map(repr, choices))}, not {value!r}."
        )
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
    free = free_memory()
    if size > free:
        raise InputError(
            f"{job} needs about {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. {way_out}"
        )


def free_memory(root: Path = Path("/")) -> int:
    """In bytes. A container or a batch job is killed at its own limit, whatever the machine has."""
    import psutil

    return min([psutil.virtual_memory().available, *_room_in_groups(root)])


def _room_in_groups(root: Path) -> Iterator[int]:
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller not in _LAYOUTS:
            continue
        mount, limit, use, cached = _LAYOUTS[controller]
        own = Path(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / mount / part for part in (own, *own.parents)):
            # A group with no limit says "max", or has no such file.
            with suppress(OSError, ValueError, KeyError):
                room = int((folder / limit).read_text()) - int((folder / use).read_text())
                figures = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield max(room + int(figures[cached]), 0)
