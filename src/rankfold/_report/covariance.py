"""The report of a robust covariance: which rows are outlying, and in what way."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from rankfold._core.wording import count, number
from rankfold._covariance.result import RobustCovariance
from rankfold._covariance.tails import Tails
from rankfold._report import charts, matrices
from rankfold._report.parts import (
    OBSERVED,
    TOP,
    UNSHOWN,
    Amount,
    Claims,
    Notes,
    Picture,
    Table,
    Whole,
    row_heading,
    row_note,
)
from rankfold._report.parts import subject as subject
from rankfold._report.pixels import SIDE
from rankfold._report.text import label_text

KIND = "Unusual rows and covariance"

# In multiples of the cutoff: the most that a linear axis shows, and that any does.
_LINEAR, _REACH = 15, 1000
_NAMED = 3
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


def _rows(fit: RobustCovariance) -> Iterator[Table]:
    beyond = np.count_nonzero(fit.estimate.distances > fit.cutoff)
    farthest, found = fit.contributions(TOP)
    cells = [
        f"{label_text(name)} is {number(value, 4)} (expected {number(expected)})"
        for name, value, expected in zip(
            fit.table.labels.names(found.columns, 1),
            fit.table.values[farthest[found.rows], found.columns],
            found.expected,
            strict=True,
        )
    ]
    named = zip(fit.labels.names(farthest, 0), fit.estimate.distances[farthest], strict=True)
    blamed = [np.flatnonzero(found.rows == place) for place in range(len(farthest))]
    yield Table(
        "Rows to check",
        "A row is flagged where its distance from the bulk of the data passes a cutoff. Expected "
        "is what the rest of the row suggests, so an ordinary value can be to blame."
        + row_note(fit.labels),
        (row_heading(fit.labels), "Distance, against the cutoff", "The cells that make it unusual"),
        [
            (
                label_text(name),
                Amount(f"{number(distance / fit.cutoff)} times"),
                "; ".join(cells[cell] for cell in own[:_NAMED])
                + f"; and {len(own) - _NAMED:,} more" * (len(own) > _NAMED),
            )
            for (name, distance), own in zip(named, blamed, strict=True)
        ],
        Whole(beyond, "rows, farthest first", "outliers.csv", "outlier_table()"),
    )


def _bad_cells(fit: RobustCovariance) -> Iterator[Table]:
    bad = fit.bad_cell_table()
    yield Table(
        "Bad cells",
        "Each of these alone is at odds with its row. It was left out, and the row was kept.",
        (row_heading(fit.labels), "Column", "Value", "Expected"),
        [
            (label_text(row), label_text(column), *map(Amount, (number(value, 6), number(usual))))
            for row, column, value, usual in bad.head(TOP).itertuples(index=False)
        ],
        Whole(len(bad), "cells, worst first", "bad_cells.csv", "bad_cell_table()"),
    )


def claims(fit: RobustCovariance) -> Claims:
    size = np.count_nonzero(fit.estimate.support)
    if fit.method == "student":
        return {
            OBSERVED: [
                f"The estimate rests on {count(size, 'row')}, and allows for their extremes."
            ],
            UNSHOWN: [
                "That a flagged row or a bad cell is an error. A true surprise, such as a crash, "
                "looks just the same, and the covariance lacks the spread of those left out.",
                "That later rows will be like these. A portfolio that is optimised on any "
                "covariance is usually riskier than that covariance says.",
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


ANSWER = _rows, _bad_cells, _distance_picture, _correlation_picture
DETAILS = _method, _shape_of_rows, _spectrum
