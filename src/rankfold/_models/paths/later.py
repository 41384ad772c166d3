"""All that a result keeps for the rows that follow a series or a long table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from rankfold._core.parameters import Saved
from rankfold._description.description import Description
from rankfold._description.table import Table
from rankfold._engine.threads import own_threads
from rankfold._models.paths.feed import Arrival, Feed, keys_of
from rankfold._models.paths.tracker import Tracker
from rankfold._models.recent import IDLE


@dataclass(frozen=True, eq=False)
class Later:
    """Without a `tracker`, only the dates are kept in step."""

    feed: Feed
    tracker: Annotated[Tracker | None, Saved(sizes={"p": "tracked"})] = None

    @classmethod
    def of(cls, table: Table, sound: np.ndarray, shifted: np.ndarray | None = None) -> Later:
        """`sound` has the numbers of the table that are believed, and gaps for its other cells."""
        keys, units = keys_of(table), 1 if table.units is None else len(table.units)
        assert keys is not None
        with own_threads():
            return cls(Feed.of(table), Tracker.of(sound, keys, table.description, units, shifted))

    def read(self, rows: Any, description: Description, learn: bool) -> Arrival:
        return self.feed.read(rows, description, learn=learn, admit=bool(self.tracker))

    def updated(self, new: Arrival, sound: np.ndarray, limit: float = np.inf) -> Later:
        if not self.tracker:
            return Later(new.feed)
        return Later(*self.tracker.updated(new, sound, limit))

    def retired(self, width: int) -> np.ndarray:
        """Which columns have had no value for so long that they are no longer expected."""
        idle = self.tracker.recent.idle if self.tracker else np.zeros(0)
        return np.append(idle, np.zeros(width - len(idle))) >= IDLE

    def to_save(self, data: bool) -> Later:
        """The correlations of fewer rows than columns would give the rows back."""
        own = self.tracker
        few = own and not data and own.recent.rows <= len(own.precision)
        return Later(replace(self.feed, admitted=None)) if few else self

    def fits(self, width: int) -> bool:
        """Whether it is of so many fitted columns."""
        return not self.tracker or len(self.tracker.precision) == width + self.feed.extra

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        return not self.tracker or self.tracker.has_units(self.feed)
