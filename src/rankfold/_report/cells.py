"""Flagged cells in their setting: what each opens with, and where they lie in their table."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rankfold._core.wording import count
from rankfold._description.table import Table as Data
from rankfold._engine.places import in_memory
from rankfold._report import charts
from rankfold._report.details import Surroundings
from rankfold._report.matrices import count_lines
from rankfold._report.parts import MOST, Detail, Picture, Table, Whole
from rankfold._report.text import label_text, plot_text, share
from rankfold._report.timeline import Timeline

# The cells that are read for the sake of details, whatever the size of the table.
_BUDGET = 4_000_000
# The cells that open in a table on disk, on a cluster or on a device.
FETCHED = 100
# The rows that a detail shows on either side of a cell in its series, and the columns of a map.
_REACH, _MAPPED = 20, 26

Marks = dict[str, np.ndarray]


@dataclass(frozen=True)
class Flagged:
    """Cells by position, worst first, and what was `expected` of each.

    In a table that is `ordered`, a cell is shown among its neighbours. Those were among its
    predictors if the table was judged `by_path`.
    """

    timeline: Timeline
    rows: np.ndarray
    columns: np.ndarray
    expected: np.ndarray
    ordered: bool
    by_path: bool = False

    @property
    def data(self) -> Data:
        return self.timeline.data

    def details(self) -> list[Detail]:
        """Those of the first cells, as far as the budget goes."""
        if not len(self.rows):
            return []
        (m, n), reach, timeline = self.data.values.shape, _REACH * self.ordered, self.timeline
        opened = MOST if m * n <= _BUDGET else _BUDGET // (n * (2 * reach + 1)) + 1
        opened = opened if in_memory(self.data.values) else min(opened, FETCHED)
        steps = timeline.steps(self.rows[:opened])[:, np.newaxis]
        windows = timeline.rows((steps + np.arange(-reach, reach + 1)).clip(*timeline.span(steps)))
        sample = charts.spread_over(m, min(MOST, _BUDGET // n + 2))
        held = np.union1d(sample, windows)
        within, flags = np.isin(self.rows, held), np.zeros((len(held), n), bool)
        flags[held.searchsorted(self.rows[within]), self.columns[within]] = True
        rows = replace(self.data, labels=timeline.labels).take(held)
        around = Surroundings(rows, held.searchsorted(sample), flags, m, self.by_path)
        found: dict[int, Detail] = {}
        for j in np.unique(self.columns[:opened]):
            own = np.flatnonzero(self.columns[:opened] == j)
            details = around.details(j, held.searchsorted(windows[own]), self.expected[own])
            found.update(zip(own, details, strict=True))
        return pd.Series(found, dtype=object).sort_index().tolist()

    def by_column(self, counts: np.ndarray) -> Table:
        """`counts` are of all the flags, since these may be only the worst."""
        most = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        clean = len(counts) - len(most)
        return Table.of(
            "Flags by column",
            "Many flags in one column point to its source or its unit, more than to single cells."
            + f" Not listed: {count(clean, 'column')} with no flag." * (clean > 0),
            {
                "Column": map(label_text, self.data.labels.names(most, 1)),
                "Flags": counts[most],
                "Of its rows": map(share, counts[most] / len(self.data.values)),
            },
            Whole(len(most), "columns, most flags first"),
        )

    def flag_map(self, counts: np.ndarray) -> Picture:
        """A line for each of the columns with most flags, so that each mark is beside its name."""
        labels, struck = self.data.labels, np.count_nonzero(counts)
        shown = np.argsort(-counts, kind="stable")[: min(struck, _MAPPED)]
        lines = pd.Index(shown).get_indexer(self.columns)
        names = [*map(plot_text, labels.names(shown, 1))]
        height = 1.1 + 0.17 * len(names) * count_lines(names)
        left = 0.05 + 0.014 * min(max(map(len, names)), 28)
        box = left, 0.65 / height, 0.91 - left, 1 - 1 / height
        figure = charts.new_figure(height)
        axes = charts.chart("Where the flags are", "", "", figure, box)
        timeline = self.timeline
        # Each unit of a long table has its own dates, so the map goes by its rows.
        if len(timeline.starts) > 1:
            timeline = Timeline(replace(self.data, keys=None), None)
        steps = timeline.steps(self.rows[lines >= 0])
        axes.plot(steps, lines[lines >= 0], "|", c=charts.RED, ms=8, mew=1.2)
        axes.set_yticks(range(len(names)), names, fontsize=8)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.grid(axis="y", color=charts.PALE)
        timeline.name_ticks(axes.xaxis, 0, len(timeline) - 1)
        caption = f"Each mark is a flag. The table has {counts.sum():,}."
        caption += f" Only the worst {len(lines):,} are drawn." * bool(len(lines) < counts.sum())
        rest = f" Of {count(struck, 'column')} with flags, these have most."
        return charts.picture("outliers", axes, caption + rest * bool(struck > len(shown)))

    def column(self, name: str, row: int, j: int, marks: Marks, caption: str) -> Picture:
        """The column of one cell, within its unit. `marks` are masks of two kinds of row."""
        timeline, step = self.timeline, int(self.timeline.steps(row))
        first, last = map(int, timeline.span(step))
        order, title = timeline.rows(np.arange(first, last + 1)), timeline.title(step, j)
        axes = charts.chart(plot_text(title, 46), "", "", box=(0.13, 0.25, 0.79, 0.6))
        kinds = {"as expected": ~np.any([*marks.values()], axis=0), **marks}
        styles = ("o", 2.5, charts.BLUE), ("s", 3.5, charts.GREEN), ("^", 6, charts.RED)
        for (kind, rows), (marker, size, colour) in zip(kinds.items(), styles, strict=True):
            if len(at := np.flatnonzero(rows[order])):
                at = at[charts.spread_over(len(at), charts.POINTS)]
                values = self.data.values[order[at], j]
                axes.plot(first + at, values, marker, ms=size, c=colour, mew=0, label=kind)
        timeline.name_ticks(axes.xaxis, first, last)
        charts.legend_below(axes, list(axes.lines))
        some = f" A sample of the {len(order):,} rows is drawn." * (len(order) > charts.POINTS)
        return charts.picture(name, axes, caption + some)
