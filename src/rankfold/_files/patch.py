"""The cells in which an output differs from its input. Every other cell goes out as it came in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Patch:
    """New `numbers` for the columns at `places`, in rising order, wherever `changed` is true.

    Without `changed`, they replace those columns whole. `levels` has, for a column of any other
    kind, which rows change and what they become.
    """

    places: list[int]
    numbers: np.ndarray
    changed: np.ndarray | None = None
    levels: dict[int, tuple[np.ndarray, Any]] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        return self.changed is None

    @property
    def where(self) -> np.ndarray:
        return np.broadcast_to(True, self.numbers.shape) if self.changed is None else self.changed

    def columns(self) -> Iterator[tuple[int, np.ndarray, Any]]:
        """Each column that changes: its place, which rows do, and their new values."""
        for place, values, changed in zip(self.places, self.numbers.T, self.where.T, strict=True):
            if changed.any():
                yield place, changed, values[changed]
        for place, (changed, values) in self.levels.items():
            yield place, changed, values
