"""The report of a robust covariance: which rows are outlying, and in what way."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from rankfold._core.matrix import as_matrix
from rankfold._core.wording import count, number
from rankfold._covariance.result import RobustCovariance
from rankfold._covariance.tails import Tails
from rankfold._report import charts, matrices
from rankfold._report.cells import Flagged
from rankfold._report.lists import column_kinds
from rankfold._report.parts import (
    MOST,
    OBSERVED,
    UNSHOWN,
    Claims,
    Notes,
    Part,
    Picture,
    Table,
    Whole,
    row_heading,
    row_note,
)
from rankfold._report.parts import subject as subject
from rankfold._report.pixels import SIDE
from rankfold._report.text import amount, apart, exact, label_text, times
from rankfold._report.timeline import Timeline

KIND = "Unusual rows and covariance"

# In multiples of the cutoff: the most that a linear axis shows, and that any does.
_LINEAR, _REACH = 15, 1000
# A cell is far out in its own column from this many deviations on, as one normal cell in 20 is.
_FAR = 2
_HORIZONS = 1, 5, 20, 60, 250
_HELD = f" Rows beyond {_REACH:,} times a cutoff are drawn there."


def _method(fit: RobustCovariance) -> Iterator[Notes]:
    found = [f"A row is flagged beyond a robust Mahalanobis distance of {number(fit.cutoff, 4)}."]
    if fit.method == "student":
        freedom = number(fit.degrees_of_freedom).replace("inf", "infinitely many")
        found.append(f"The fitted tails have {freedom} degrees of freedom: the fewer, the heavier.")
    yield Notes("Method", found)


def _shape_of_rows(fit: RobustCovariance) -> Iterator[Picture]:
    if fit.method == "student":
        yield _tails_picture(fit)
    if fit.shape[1] > 1:
        yield _map_picture(fit)


def _spectrum(fit: RobustCovariance) -> Iterator[Picture]:
    variances = fit.pca.explained_variance_ratio
    axes = charts.spectrum_chart(variances, len(variances), unit="Share of the variance")
    yield charts.picture("spectrum", axes, "The principal components of the rows not flagged.")


def _distance_picture(fit: RobustCovariance) -> Iterator[Picture]:
    distances, rows = _within_reach(fit.estimate.distances, fit.cutoff), np.arange(fit.shape[0])
    axes = charts.chart(
        "How unusual each row is", row_heading(fit.labels), "Distance", box=(0.14, 0.22, 0.78, 0.68)
    )
    note = _draw_rows(axes, fit, rows, distances)
    note += _HELD * bool(distances.max() < fit.estimate.distances.max())
    axes.axhline(fit.cutoff, label="cutoff", **charts.LIMIT)
    charts.name_ticks(axes.xaxis, fit.labels, 0, rows, rows)
    _scale_distances(axes, "y", distances, fit.cutoff)
    charts.legend_below(axes, axes.get_legend_handles_labels()[0])
    caption = "Each row's distance from the bulk of the data, given how its columns move together."
    yield charts.picture("distances", axes, caption + note)


def _tails_picture(fit: RobustCovariance) -> Picture:
    axes = charts.chart(
        "Tails", "Mahalanobis distance", "Share of the rows beyond it", box=charts.BOX_ABOVE_LEGEND
    )
    assert fit.estimate.judge.rule
    n, tails = fit.shape[0], fit.estimate.judge.rule.tails
    falling = np.sort(_within_reach(fit.estimate.distances, fit.cutoff))[::-1]
    ranks = np.unique(np.geomspace(1, n / 2 + 1, 200).astype(int))
    shares = (ranks - 0.5) / n
    axes.plot(falling[ranks - 1], shares, "o", c=charts.BLUE, ms=3.5, mew=0, label="rows")
    for law, name, colour, line in (
        (tails, "fitted tails", charts.RED, "-"),
        (Tails.normal_of(tails.cells), "normal tails", "0.5", ":"),
    ):
        reach = np.sqrt(law.limit(shares) / law.limit(0.5)) * np.median(falling)
        axes.plot(reach, shares, line, c=colour, label=name)
    charts.log_scale(axes, "y")
    _scale_distances(axes, "x", falling, fit.cutoff)
    charts.legend_below(axes, axes.get_legend_handles_labels()[0])
    caption = "How often rows lie far out. Those well to the right of the fitted line are bad rows."
    return charts.picture("tails", axes, caption)


def _map_picture(fit: RobustCovariance) -> Picture:
    plane = fit.outlier_map()
    axes = charts.chart(
        "Outlier map",
        f"Distance within the rank-{plane.rank} subspace",
        "Distance from the subspace",
        box=charts.BOX_ABOVE_LEGEND,
    )
    x = _within_reach(plane.score_distances, plane.score_cutoff)
    y = _within_reach(plane.orthogonal_distances, plane.orthogonal_cutoff)
    held = x.max() < plane.score_distances.max() or y.max() < plane.orthogonal_distances.max()
    note = _draw_rows(axes, fit, x, y) + _HELD * bool(held)
    axes.axvline(plane.score_cutoff, label="cutoffs", **charts.LIMIT)
    axes.axhline(plane.orthogonal_cutoff, **charts.LIMIT)
    _scale_distances(axes, "x", x, plane.score_cutoff)
    _scale_distances(axes, "y", y, plane.orthogonal_cutoff)
    charts.legend_below(axes, axes.get_legend_handles_labels()[0])
    caption = "Rows to the right are extreme but follow the pattern; rows above break it."
    return charts.picture("outlier_map", axes, caption + note)


def _draw_rows(axes: Axes, fit: RobustCovariance, x: np.ndarray, y: np.ndarray) -> str:
    """Scatter the rows, always with the farthest among them, and say if some were left out."""
    order = np.argsort(-fit.estimate.distances, kind="stable")
    beyond = np.count_nonzero(fit.estimate.distances > fit.cutoff)
    regular, flagged = (
        np.union1d(rows[charts.spread_over(len(rows), charts.POINTS)], rows[:100])
        for rows in (order[beyond:], order[:beyond])
    )
    axes.plot(x[regular], y[regular], "o", c=charts.BLUE, ms=3.5, mew=0, alpha=0.6, label="regular")
    if beyond:
        axes.plot(x[flagged], y[flagged], "^", c=charts.RED, ms=4.5, mew=0, label="flagged")
        charts.name_point(axes, fit.labels.names(order[:1], 0)[0], (x[order[0]], y[order[0]]), x)
    drawn = len(regular) + len(flagged)
    return f" {drawn:,} of the rows are drawn, with the farthest." * (drawn < len(order))


def _within_reach(distances: np.ndarray, cutoff: float) -> np.ndarray:
    """Even a logarithmic axis has room for only a few powers of ten around the cutoff."""
    if distances.max() > _LINEAR * cutoff > 0:
        return np.clip(distances, cutoff / 100, _REACH * cutoff)
    return distances


def _scale_distances(axes: Axes, which: charts.Which, distances: np.ndarray, cutoff: float) -> None:
    """A few huge distances would flatten the rest against the axis."""
    if distances.max() > _LINEAR * cutoff > 0:
        charts.log_scale(axes, which)


def _correlation_picture(fit: RobustCovariance) -> Iterator[Picture]:
    if not 1 < fit.shape[1] <= SIDE:
        return
    covariance = fit.estimate.ellipsoid.covariance()
    deviations = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.nan))
    correlation = np.clip(covariance / deviations / deviations[:, np.newaxis], -1, 1)
    labels = replace(fit.labels, rows=fit.labels.columns)
    shading = matrices.Shading(0.0, 1.0, -1, 1, "Correlation", matrices.SIGNED)
    axes = matrices.pixel_chart(
        "Robust correlation", correlation, correlation.shape, labels, shading
    )
    axes.set_ylabel(axes.get_ylabel().replace("Row", "Column"))
    yield charts.picture("correlation", axes, "How the columns move together, outliers aside.")


def _flagged(
    fit: RobustCovariance, rows: np.ndarray, columns: np.ndarray, expected: np.ndarray
) -> Flagged:
    order = fit.description.row_order
    timeline = Timeline.of(fit.table, order.by_date if order else None)
    return Flagged(timeline, rows, columns, expected, fit.ordered)


def _rows(fit: RobustCovariance) -> Iterator[Table]:
    farthest, found = fit.contributions(MOST)
    distances, labels = fit.estimate.distances[farthest], fit.table.labels
    values = fit.description.spell(
        fit.table.values[farthest[found.rows], found.columns], found.columns
    )
    names = map(label_text, labels.names(found.columns, 1))
    cells = map(
        "{} is {} (expected {})".format,
        names,
        map(exact, values),
        map(apart, found.expected, values),
    )
    named = pd.Series([*cells], dtype=object).groupby(found.rows).agg("; ".join)
    # Setting a cell aside takes about its squared score off the row's squared distance.
    explained = np.bincount(found.rows, found.scores**2, len(farthest)) / distances**2
    deviations = fit.estimate.ellipsoid.deviations * fit.units.scale
    sizes = (fit.table.numbers.values[farthest] - np.asarray(fit.location)) / deviations
    worst = np.unique(found.rows, return_index=True)[1]
    by_one = found.scores[worst] ** 2 / distances**2
    flagged = _flagged(fit, farthest, found.columns[worst], found.expected[worst])
    yield Table.of(
        "Rows to check",
        "A row is flagged where its distance from the bulk of the data passes a cutoff. Expected "
        "is what the rest of the row suggests, so an ordinary value can be to blame. Where most "
        "of a row is far too low or high for its columns, none is blamed. A row opens on the cell "
        f"that is most at odds with the rest.{row_note(fit.labels)}",
        {
            **flagged.timeline.headed(farthest),
            "Distance, against the cutoff": map(times, distances / fit.cutoff),
            "What makes it unusual": map(_cause, named, explained, by_one, sizes),
        },
        Whole(np.sum(fit.outliers), "rows, farthest first", "outliers.csv", "outlier_table()"),
        flagged.details(),
    )


def _cause(cells: str, explained: float, by_one: float, sizes: np.ndarray) -> str:
    """Why a row is far, given its numbers' standard `sizes`.

    The `cells` make up the share `explained` of its squared distance, and the first `by_one`.
    """
    low, high = np.count_nonzero(sizes < -_FAR), np.count_nonzero(sizes > _FAR)
    if low + high > max(np.count_nonzero(sizes == sizes) / 2, 2):
        cause = f"{cells}; and the whole row" if by_one > 0.5 else "The whole row, and no one cell"
        return f"{cause}. Of {len(sizes):,} numbers, it has {low:,} low and {high:,} high."
    return cells if explained > 0.5 else f"Several cells together. Most of all: {cells}"


def _bad_cells(fit: RobustCovariance) -> Iterator[Part]:
    bad, (rows, columns, expected) = fit.bad_cell_table(), fit.bad_cell_places()
    if not len(bad):
        return
    total, bad = len(bad), bad[:MOST]
    flagged = _flagged(fit, rows[:MOST], columns[:MOST], expected[:MOST])
    yield Table.of(
        "Bad cells",
        "Each of these alone is at odds with its row. It was left out, and the row was kept.",
        {
            **flagged.timeline.headed(flagged.rows),
            "Column": map(label_text, bad["column"]),
            "Value": map(exact, bad["value"]),
            "Expected": map(apart, bad["expected"], bad["value"]),
        },
        Whole(total, "cells, worst first", "bad_cells.csv", "bad_cell_table()"),
        flagged.details(),
    )
    yield flagged.by_column(np.bincount(columns, minlength=fit.table.values.shape[1]))


def _forecast(fit: RobustCovariance) -> Iterator[Part]:
    if not fit.moving:
        return
    covariances = [fit.covariance, *map(fit.forecast, _HORIZONS)]
    spreads = pd.concat(map(_deviations, covariances), axis=1, keys=["usual", *_HORIZONS])
    ratios = spreads[list(_HORIZONS)].div(spreads["usual"].where(spreads["usual"] > 0), axis=0)
    yield Table.of(
        "The forecast",
        "Calm and stormy spells last a while, so the coming rows need not vary as much as usual. "
        "A spread is the standard deviation of one row's value, in the column's own units.",
        {
            "Column": map(label_text, spreads.index),
            "Usual spread": map(amount, spreads["usual"]),
            "In the next row": map(amount, spreads[1]),
            f"Over the next {_HORIZONS[2]}": map(amount, spreads[_HORIZONS[2]]),
            "Next, against usual": map(times, ratios[1]),
        },
        Whole(len(spreads), "columns", "forecast.csv", "forecast()"),
    )
    axes = charts.chart(
        "The spread to come", "Rows ahead", "Forecast, against usual", box=charts.BOX_ABOVE_LEGEND
    )
    drawn = ratios.iloc[charts.spread_over(len(ratios), SIDE)].to_numpy().T
    axes.plot(_HORIZONS, drawn, c=charts.SKY, lw=0.7)[0].set_label("one column")
    axes.plot(_HORIZONS, ratios.median(), "o-", c=charts.BLUE, lw=2, label="middle column")
    axes.axhline(1, label="usual", **charts.LIMIT)
    charts.log_scale(axes, "x")
    axes.set_xticks(_HORIZONS)
    charts.legend_below(axes, axes.get_legend_handles_labels()[0])
    caption = (
        "Each column's spread, on average over so many coming rows. Above the dashed line it is "
        "expected to vary more than usual, and below it less."
    )
    yield charts.picture("forecast", axes, caption)


def _deviations(covariance: Any) -> pd.Series:
    matrix = as_matrix(covariance)
    return pd.Series(np.sqrt(matrix.values.diagonal()), matrix.labels.columns)


def claims(fit: RobustCovariance) -> Claims:
    size = np.count_nonzero(fit.estimate.support)
    if fit.method == "student":
        return {
            OBSERVED: [
                f"The estimate rests on {count(size, 'row')}, and allows for their extremes."
            ],
            UNSHOWN: [
                "That a flagged row or a bad cell is an error. A true surprise "
                "looks just the same, and the covariance lacks the spread of those left out.",
                "That later rows will be like these. Weights that are tuned to vary least under "
                "any covariance, as a portfolio's are, usually vary more than it says.",
            ],
        }
    source = "grew from other rows than" if fit.support_is_masked else "rests on"
    observed = [f"The estimate {source} the tightest {size:,} rows that the search found."]
    unshown = [
        "That no tighter set of rows exists: the search cannot prove that.",
        "That a flagged row is an error. The cutoff assumes one bell-shaped cloud of rows, "
        "so a second group, or data that often jumps, is flagged too.",
    ]
    return {OBSERVED: observed, UNSHOWN: unshown}


ANSWER = _rows, _bad_cells, _distance_picture, _correlation_picture, _forecast
DETAILS = column_kinds, _method, _shape_of_rows, _spectrum
