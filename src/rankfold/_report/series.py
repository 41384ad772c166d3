"""Series with their gaps filled: the known values, the fills, and a band for their doubt."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._completion.table import TableCompletion
from rankfold._core.elsewhere import fetch
from rankfold._core.labels import Labels
from rankfold._core.wording import count
from rankfold._report import charts
from rankfold._report.parts import Picture
from rankfold._report.text import label_text, plot_text

# Over more dates than this, single fills could not be told apart.
_SERIES, _DATES = 4, 300


def dated_labels(fit: TableCompletion) -> Labels:
    """Rows that have only numbers for labels go by their dates, if a column holds some."""
    labels, dates = fit.labels, fit.table.date_column
    numbered = labels.rows is None or labels.rows.dtype.kind in "iu"
    return (
        replace(labels, rows=dates)
        if numbered and dates is not None and dates.is_unique
        else labels
    )


def curves(result: TableCompletion) -> Iterator[Picture]:
    """The series with the most gaps, each around its longest."""
    fit, order = result.sample, result.description.order
    # A dated table need not be filled by its order.
    if not order or not (fit.ordered or order.dated) or len(order.times) != fit.shape[order.axis]:
        return
    labels, axis, dates = dated_labels(fit), order.axis, np.argsort(order.times)
    gaps = np.isnan(fit.table.values.T if axis else fit.table.values)
    counts = gaps.sum(axis=0)
    counts[counts == len(gaps)] = 0
    if not axis:
        counts[fit.description.worded | (fit.description.kinds == "category")] = 0
    gappy = np.count_nonzero(counts)
    chosen = np.argsort(-counts, kind="stable")[: min(gappy, _SERIES)]
    for place, series in enumerate(chosen, 1):
        shown = dates[_around_longest(gaps[dates, series])]
        axes = _curve(fit, labels, axis, series, shown, gaps[shown, series])
        caption = f"{label_text(fit.labels.names([series], 1 - axis)[0])} has "
        caption += f"{count(counts[series], 'gap')}."
        if len(shown) < len(dates):
            caption += f" These are {len(shown):,} of its {len(dates):,} steps, around the longest."
        if place == len(chosen) < gappy:
            caption += f" Of {gappy:,} series with gaps, the {len(chosen)} with most are drawn."
        yield charts.picture("series" if place == 1 else f"series_{place}", axes, caption)


def _around_longest(gaps: np.ndarray) -> slice:
    """The longest run of gaps with known values on both sides. Of a very long one, its end."""
    edges = np.flatnonzero(np.diff(gaps, prepend=False, append=False)).reshape(-1, 2)
    start, stop = edges[np.diff(edges).argmax()]
    length = min(max(_DATES, 2 * (stop - start)), charts.POINTS, len(gaps))
    first = (start + stop - length) // 2
    if 2 * (stop - start) > charts.POINTS:
        first = (start if stop == len(gaps) else stop) - length // 2
    first = np.clip(first, 0, len(gaps) - length)
    return slice(first, first + length)


def _curve(
    fit: Any, labels: Labels, axis: int, series: int, dates: np.ndarray, gaps: np.ndarray
) -> Any:
    cells = (dates, np.full(len(dates), series))[:: -1 if axis else 1]
    values = np.asarray(fetch(fit.values))[cells].astype(float)
    at = fit.description.order.times[dates]
    low, high = values.copy(), values.copy()
    low[gaps], high[gaps] = (
        fit.cell_table(cells[0][gaps], cells[1][gaps])[["low", "high"]].to_numpy().T
    )
    name = plot_text(fit.labels.names([series], 1 - axis)[0], 50)
    height = 2.9 + 0.17 * name.count("\n")
    box = 0.12, 0.6 / height, 0.8, 1.95 / height
    axes = charts.chart(name, "", "", charts.new_figure(height), box)
    # The band and the line of fills start from the known values on either side of a gap.
    beside = np.convolve(gaps, [1, 1, 1])[1:-1] > 0
    band = axes.fill_between(at, low, high, beside, color=charts.RED, alpha=0.25, lw=0)
    fills = np.where(beside, values, np.nan)
    (filled,) = axes.plot(at, fills, ".-", c=charts.RED, lw=0.9, ms=3.5, markevery=list(gaps))
    (known,) = axes.plot(at, np.where(gaps, np.nan, values), ".-", c=charts.BLUE, lw=1.1, ms=2)
    charts.name_ticks(axes.xaxis, labels, axis, dates, at)
    for key, label in (known, "known"), (filled, "filled"), (band, "90% range"):
        key.set_label(label)
    charts.legend_below(axes, [known, filled, band])
    return axes
