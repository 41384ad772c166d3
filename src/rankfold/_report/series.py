"""Series with their gaps filled: the known values, the fills, and a band for their doubt."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rankfold._completion.table import TableCompletion
from rankfold._core.elsewhere import fetch
from rankfold._core.wording import count
from rankfold._report import charts
from rankfold._report.parts import Part, Table, Whole
from rankfold._report.text import plot_text
from rankfold._report.timeline import Timeline

# Over more dates than this, single fills could not be told apart.
_SERIES, _DATES = 4, 300
_OUTAGE = 3


def timeline_of(fit: TableCompletion) -> Timeline:
    order = fit.description.order
    # A dated table need not be filled by its order.
    if order and (fit.ordered or order.dated) and len(order.times) == fit.shape[order.axis]:
        return Timeline(fit.table, order.by_date, order.axis, order.times)
    return Timeline.of(fit.table, None)


def curves(result: TableCompletion) -> Iterator[Part]:
    """The series with the most gaps, each around its longest; and then every outage."""
    fit = result.sample
    timeline = timeline_of(fit)
    if (times := timeline.times) is None:
        return
    order = timeline.rows(np.arange(len(timeline)))
    gaps = np.isnan(fit.table.values).swapaxes(0, timeline.axis)[order]
    runs = _runs(gaps, timeline)
    drawable = ~gaps.all(axis=0)
    if not timeline.axis:
        found = fit.description
        drawable &= ~(found.worded | (found.kinds == "category") | found.timing)
    # Rows that lack their time have no place on a curve.
    placed = np.isfinite(times[timeline.rows(runs["first"])])
    by_series = runs[drawable[runs["series"]] & placed].groupby(["series", "unit"])["length"]
    totals, longest = by_series.sum(), by_series.idxmax()
    for place, (key, total) in enumerate(totals.nlargest(_SERIES).items(), 1):
        series, unit, first, last, length = runs.loc[longest[key]]
        steps = np.arange(unit, timeline.span(first)[1] + 1)
        steps = steps[np.isfinite(times[order[steps]])]
        shown = steps[_around(first - unit, length, len(steps))]
        axes = _curve(fit, timeline, series, shown, times)
        caption = f"{timeline.title(first, series)} has {count(total, 'gap')}."
        if length > 1:
            start, end = timeline.names([first, last])
            caption += f" The longest run is of {length:,}, from {start} to {end}."
        if len(shown) < len(steps):
            caption += f" Of its {len(steps):,} steps, {len(shown):,} are drawn."
        if place == _SERIES < len(totals):
            caption += f" Of {len(totals):,} series with gaps, the {_SERIES} with most are drawn."
        yield charts.picture("series" if place == 1 else f"series_{place}", axes, caption)
    long = runs[runs["length"] >= _OUTAGE].sort_values("length", ascending=False, kind="stable")
    yield Table.of(
        "Outages",
        f"Runs of {_OUTAGE} or more gaps in a row, the longest first. Fills are least sure in the "
        "middle of one.",
        {
            "Series": map(timeline.title, long["first"], long["series"]),
            "From": timeline.names(long["first"]),
            "To": timeline.names(long["last"]),
            "Gaps": long["length"],
        },
        Whole(len(long), "outages", "gaps.csv", "gap_table()"),
    )


def _runs(gaps: np.ndarray, timeline: Timeline) -> pd.DataFrame:
    """The runs of gaps down each column. None leaves its unit, which goes by its first step."""
    goes_on = gaps & np.roll(gaps, 1, axis=0)
    goes_on[timeline.starts] = False
    series, first = np.nonzero((gaps & ~goes_on).T)
    last = np.nonzero((gaps & ~np.roll(goes_on, -1, axis=0)).T)[1]
    ends = {"first": first, "last": last, "length": last - first + 1}
    return pd.DataFrame({"series": series, "unit": timeline.span(first)[0], **ends})


def _around(start: int, run: int, steps: int) -> slice:
    """A run of gaps with known values on both sides. Of a very long one, its end."""
    length, middle = min(max(_DATES, 2 * run), charts.POINTS, steps), start + run // 2
    if 2 * run > charts.POINTS:
        middle = start if start + run == steps else start + run
    first = np.clip(middle - length // 2, 0, steps - length)
    return slice(first, first + length)


def _curve(fit: Any, timeline: Timeline, series: int, steps: np.ndarray, times: np.ndarray) -> Any:
    dates = timeline.rows(steps)
    at = times[dates]
    cells = (dates, np.full(len(dates), series))[:: -1 if timeline.axis else 1]
    values = np.asarray(fetch(fit.values))[cells].astype(float)
    low, high, gaps = values.copy(), values.copy(), np.isnan(fit.table.values[cells])
    low[gaps], high[gaps] = (
        fit.cell_table(cells[0][gaps], cells[1][gaps])[["low", "high"]].to_numpy().T
    )
    name = plot_text(timeline.title(steps[0], series), 50)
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
