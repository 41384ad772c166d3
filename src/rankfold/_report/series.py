"""Series with their gaps filled: the known values, the fills, and a band for their doubt."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rankfold._completion.table import TableCompletion
from rankfold._core.elsewhere import fetch
from rankfold._core.labels import Labels
from rankfold._core.wording import count
from rankfold._report import charts
from rankfold._report.parts import Part, Table, Whole
from rankfold._report.text import label_text, plot_text

# Over more dates than this, single fills could not be told apart.
_SERIES, _DATES = 4, 300
_OUTAGE = 3


def dated_labels(fit: TableCompletion) -> Labels:
    """Rows that have only numbers for labels go by their dates, if a column holds some."""
    labels, dates = fit.labels, fit.table.date_column
    numbered = labels.rows is None or labels.rows.dtype.kind in "iu"
    return (
        replace(labels, rows=dates)
        if numbered and dates is not None and dates.is_unique
        else labels
    )


class Timeline(NamedTuple):
    """A table's rows (or, along `axis` 1, its columns) in `order` of unit and then of time.

    `times` and `units` are in that order, and `labels` name the steps. A wide table is one unit.
    """

    axis: int
    order: np.ndarray
    times: np.ndarray
    labels: Labels
    units: pd.Index

    @classmethod
    def of(cls, fit: TableCompletion) -> Timeline | None:
        found = fit.description.order
        # A dated table need not be filled by its order.
        if (
            not (found and (fit.ordered or found.dated))
            or len(found.times) != fit.shape[found.axis]
        ):
            return None
        order = np.argsort(found.times)
        return cls(
            found.axis, order, found.times[order], dated_labels(fit), pd.Index([""] * len(order))
        )

    def names(self, steps: Any) -> list[str]:
        return [*map(label_text, self.labels.names(self.order[steps], self.axis))]


def curves(result: TableCompletion) -> Iterator[Part]:
    """The series with the most gaps, each around its longest; and then every outage."""
    fit = result.sample
    if not (timeline := Timeline.of(fit)):
        return
    gaps = np.isnan(fit.table.values).swapaxes(0, timeline.axis)[timeline.order]
    runs = _runs(gaps, timeline.units)
    series = map(label_text, fit.labels.names(runs["series"], 1 - timeline.axis))
    runs = runs.assign(
        name=[*map(operator.add, runs["unit"], series)],
        start=timeline.names(runs["first"]),
        end=timeline.names(runs["last"]),
    )
    worded = np.flatnonzero(fit.description.worded | (fit.description.kinds == "category"))
    drawable = ~gaps.all(axis=0)[runs["series"]] & (
        ~runs["series"].isin(worded) | bool(timeline.axis)
    )
    by_series = runs[drawable].groupby(["series", "unit"])["length"]
    totals, longest = by_series.sum(), by_series.idxmax()
    for place, (key, total) in enumerate(totals.nlargest(_SERIES).items(), 1):
        run = runs.loc[longest[key]]
        steps = np.flatnonzero(timeline.units == run["unit"])
        shown = steps[_around(run["first"] - steps[0], run["length"], len(steps))]
        axes = _curve(fit, timeline, run["name"], run["series"], shown, gaps[shown, run["series"]])
        caption = f"{run['name']} has {count(total, 'gap')}."
        outage = f" The longest run is of {run['length']:,}, from {run['start']} to {run['end']}."
        caption += outage * int(run["length"] > 1)
        caption += f" Of its {len(steps):,} steps, {len(shown):,} are drawn." * (
            len(shown) < len(steps)
        )
        rest = f" Of {len(totals):,} series with gaps, the {_SERIES} with most are drawn."
        caption += rest * (place == _SERIES < len(totals))
        yield charts.picture(f"series_{place}".removesuffix("_1"), axes, caption)
    long = runs[runs["length"] >= _OUTAGE].sort_values("length", ascending=False, kind="stable")
    yield Table.of(
        "Outages",
        f"Runs of {_OUTAGE} or more gaps in a row, the longest first. Fills are least sure in the "
        "middle of one.",
        {"Series": long["name"], "From": long["start"], "To": long["end"], "Gaps": long["length"]},
        Whole(len(long), "outages", "gaps.csv", "gap_table()"),
    )


def _runs(gaps: np.ndarray, units: pd.Index) -> pd.DataFrame:
    """The runs of gaps down each column. None crosses from one unit to the next."""
    joined = gaps[1:] & gaps[:-1] & (units[1:] == units[:-1])[:, np.newaxis]
    series, first = np.nonzero((gaps & ~np.pad(joined, ((1, 0), (0, 0)))).T)
    last = np.nonzero((gaps & ~np.pad(joined, ((0, 1), (0, 0)))).T)[1]
    ends = {"first": first, "last": last, "length": last - first + 1}
    return pd.DataFrame({"series": series, "unit": units[first], **ends})


def _around(start: int, run: int, steps: int) -> slice:
    """A run of gaps with known values on both sides. Of a very long one, its end."""
    length, middle = min(max(_DATES, 2 * run), charts.POINTS, steps), start + run // 2
    if 2 * run > charts.POINTS:
        middle = start if start + run == steps else start + run
    first = np.clip(middle - length // 2, 0, steps - length)
    return slice(first, first + length)


def _curve(
    fit: Any, timeline: Timeline, name: str, series: int, steps: np.ndarray, gaps: np.ndarray
) -> Any:
    dates, at = timeline.order[steps], timeline.times[steps]
    cells = (dates, np.full(len(dates), series))[:: -1 if timeline.axis else 1]
    values = np.asarray(fetch(fit.values))[cells].astype(float)
    low, high = values.copy(), values.copy()
    low[gaps], high[gaps] = (
        fit.cell_table(cells[0][gaps], cells[1][gaps])[["low", "high"]].to_numpy().T
    )
    name = plot_text(name, 50)
    height = 3.2 + 0.17 * name.count("\n")
    box = 0.12, 0.9 / height, 0.8, 1.95 / height
    axes = charts.chart(name, "", "", charts.new_figure(height), box)
    # The band and the line of fills start from the known values on either side of a gap.
    beside = np.convolve(gaps, [1, 1, 1])[1:-1] > 0
    band = axes.fill_between(
        at, low, high, beside, color=charts.RED, alpha=0.25, lw=0, label="90% range"
    )
    fills, known = np.where(beside, values, np.nan), np.where(gaps, np.nan, values)
    axes.plot(at, fills, ".-", c=charts.RED, lw=0.9, ms=3.5, markevery=list(gaps), label="filled")
    axes.plot(at, known, ".-", c=charts.BLUE, lw=1.1, ms=2, label="known")
    charts.name_ticks(axes.xaxis, timeline.labels, timeline.axis, dates, at)
    charts.legend_below(axes, [*axes.lines[::-1], band])
    return axes
