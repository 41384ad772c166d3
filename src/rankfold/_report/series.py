"""The report of completed series: that of a table, led by the longest gap and its band."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rankfold._completion.order_result import SeriesCompletion
from rankfold._models.temporal.timeline import runs_of
from rankfold._report import charts, completion
from rankfold._report.completion import TITLE as TITLE
from rankfold._report.parts import UNSHOWN, Claims, Picture, Table
from rankfold._report.text import plot_text

_CONTEXT = 30


def pictures(result: SeriesCompletion) -> Iterator[Picture]:
    numbers = np.flatnonzero(~result.gaps.all(axis=0))
    numbers = np.setdiff1d(numbers, list(result.table.schema.texts))
    series, starts, lengths = runs_of(result.gaps[np.ix_(result.dates, numbers)])
    if len(series):
        longest = lengths.argmax()
        around = max(lengths[longest], _CONTEXT)
        shown = slice(max(starts[longest] - around, 0), starts[longest] + lengths[longest] + around)
        yield _series_picture(result, numbers[series[longest]], result.dates[shown])
    yield from completion.pictures(result)


def _series_picture(result: SeriesCompletion, series: int, dates: np.ndarray) -> Picture:
    dates, axis = dates[charts.spread_over(len(dates), charts.POINTS)], result.axis
    rows, columns = (dates, np.full(len(dates), series))[:: -1 if axis else 1]
    gaps, places = result.gaps[dates, series], result.temporal.timeline.places[dates]
    line = np.asarray(result.values)[rows, columns].astype(float)
    ends = np.array([line, line])
    ends[:, gaps] = result._interval(rows[gaps], columns[gaps], 0.9)
    [name] = result.labels.names([series], 1 - axis)
    axes = charts.chart("A filled series", "", plot_text(name, 40))
    # A gap is drawn up to the observed cells on either side of it.
    near = np.convolve(gaps, np.ones(3))[1:-1] > 0
    band = {"color": charts.BLUE, "alpha": 0.25, "linewidth": 0, "label": "90% interval"}
    axes.fill_between(places, ends[0], ends[1], near, **band)  # type: ignore[arg-type]
    axes.plot(places, np.where(near, line, np.nan), color=charts.BLUE, lw=1.2, label="filled")
    observed = np.where(gaps, np.nan, line)
    axes.plot(places, observed, ".-", color=charts.INK, lw=1, ms=2, label="observed")
    ticks = (np.array([0.2, 0.8]) * len(dates)).astype(int)
    names = result.labels.names(dates[ticks], axis)
    axes.set_xticks(places[ticks], [plot_text(each, 19) for each in names])
    charts.legend(axes)
    caption = "The longest gap in the table. The band widens with the distance from the data."
    return charts.picture("series", axes, caption)


def tables(result: SeriesCompletion) -> Iterator[Table]:
    yield from completion.accuracy_tables(result)


def claims(result: SeriesCompletion) -> Claims:
    found = completion.claims(result)
    found[UNSHOWN][-1:] = [
        "That a fill could have been made at the time: it draws on later dates too.",
        "That a series kept its habits through a long gap, or will keep them in a forecast.",
    ]
    return found
