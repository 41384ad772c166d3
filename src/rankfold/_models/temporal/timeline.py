"""Where a table's rows fall on an even grid of time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from rankfold._core.parameters import POSITIVE, Saved, index


@dataclass(frozen=True, eq=False)
class Timeline:
    """Each row's place on the grid; and for each place, the time since the last, in usual steps.

    A date that the table lacks is a place with no row.
    """

    places: Annotated[np.ndarray, index("m", "grid")]
    spans: Annotated[np.ndarray, Saved("grid", POSITIVE, dtype="float64")]

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        return len(np.unique(self.places)) == len(self.places)

    @classmethod
    def of(cls, times: np.ndarray) -> Timeline:
        """Lay out distinct times, given in any order.

        >>> Timeline.of(np.array([5.0, 0, 1, 2])).places.tolist()
        [5, 0, 1, 2]
        """
        order = np.argsort(times)
        waits = np.diff(times[order])
        waits = waits / np.quantile(waits, 0.5, method="lower")
        # Months differ in length, so the usual step is the mean of the waits near the median.
        waits /= waits[np.abs(waits - 1) < 0.25].mean()
        steps = np.maximum(np.round(waits), 1)
        # The longest waits are cut short, and their steps lengthened, to at most double the grid.
        rising = np.sort(steps)
        totals = np.cumsum(rising) + rising * np.arange(len(steps))[::-1]
        if totals[-1] > 2 * len(steps):
            over = int(totals.searchsorted(2 * len(steps), side="right"))
            steps = steps.clip(1, (2 * len(steps) - rising[:over].sum()) // (len(steps) - over))
        counts, places = steps.astype(np.intp), np.zeros(len(times), np.intp)
        places[order[1:]] = np.cumsum(counts)
        return cls(places, np.r_[1.0, np.repeat(waits / steps, counts)])

    def of_rows(self, rows: np.ndarray) -> Timeline:
        places = self.places[rows]
        return Timeline(places - places.min(), self.spans[places.min() : places.max() + 1])

    def spread(self, Z: np.ndarray) -> np.ndarray:
        """A copy of a table on the grid."""
        grid = np.full((len(self.spans), Z.shape[1]), np.nan)
        grid[self.places] = Z
        return grid


def nearest_observed(gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, the last and the next row where its column is observed: or -1, the end."""
    rows = np.arange(len(gaps), dtype=np.int32)[:, np.newaxis]
    before = np.maximum.accumulate(np.where(gaps, -1, rows))
    return before, np.minimum.accumulate(np.where(gaps, len(gaps), rows)[::-1])[::-1]


def runs_of(gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The column, the first row and the length of each run of gaps."""
    edges = np.flatnonzero(np.diff(gaps.T, prepend=False, append=False))
    columns, starts = np.divmod(edges[::2], len(gaps) + 1)
    return columns, starts, edges[1::2] - edges[::2]


def interpolate(Z: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Straight lines through each column's gaps, and level ones past its ends. Empty ones are 0."""
    filled = np.array(Z.T, order="C")
    for column in filled:
        gaps = np.isnan(column)
        column[gaps] = 0 if gaps.all() else np.interp(times[gaps], times[~gaps], column[~gaps])
    return np.ascontiguousarray(filled.T)
