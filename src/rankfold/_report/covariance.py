"""The report of a robust covariance: which rows are outlying, and in what way."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from rankfold._covariance.estimate import RobustCovariance
from rankfold._report import charts, matrices
from rankfold._report.parts import OBSERVED, TOP, UNSHOWN, Claims, Picture, Table
from rankfold._report.pixels import SIDE
from rankfold._report.text import label_text, plot_text

TITLE = "Robust covariance"

# In multiples of the cutoff: the most that a linear axis shows, and that any does.
_LINEAR, _REACH = 15, 1000
_HELD = f" Rows beyond {_REACH:,} times a cutoff are drawn there."


def pictures(fit: RobustCovariance) -> Iterator[Picture]:
    yield _distance_picture(fit)
    if fit.shape[1] > 1:
        yield _map_picture(fit)
    if 1 < fit.shape[1] <= SIDE:
        yield _correlation_picture(fit)
    variances = fit.pca.explained_variance_ratio
    axes = charts.spectrum_chart(variances, len(variances), unit="Share of the variance")
    yield charts.picture("spectrum", axes, "The principal components of the rows not flagged.")


def _distance_picture(fit: RobustCovariance) -> Picture:
    axes = charts.chart(
        "Robust distances", "Row, by position", "Mahalanobis distance", box=charts.BOX_ABOVE_LEGEND
    )
    distances = _within_reach(fit.row_distances, fit.cutoff)
    note = _draw_rows(axes, fit, np.arange(fit.shape[0]), distances)
    note += _HELD * bool(distances.max() < fit.row_distances.max())
    axes.axhline(fit.cutoff, label="cutoff", **charts.LIMIT)
    axes.locator_params("x", integer=True)
    _scale_distances(axes, "y", distances, fit.cutoff)
    charts.legend_below(axes, axes.get_legend_handles_labels()[0])
    return charts.picture("distances", axes, f"Each row's distance from the robust centre.{note}")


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
    order = np.argsort(-fit.row_distances, kind="stable")
    count = np.count_nonzero(fit.row_distances > fit.cutoff)
    regular, flagged = (
        np.union1d(rows[charts.spread_over(len(rows), charts.POINTS)], rows[:100])
        for rows in (order[count:], order[:count])
    )
    axes.plot(x[regular], y[regular], "o", c=charts.BLUE, ms=3.5, mew=0, alpha=0.6, label="regular")
    if count:
        axes.plot(x[flagged], y[flagged], "^", c=charts.RED, ms=4.5, mew=0, label="flagged")
        name = plot_text(fit.labels.names(order[:1], 0)[0])
        side = "right" if x[order[0]] > (x.min() + x.max()) / 2 else "left"
        axes.annotate(
            name,
            (x[order[0]], y[order[0]]),
            (0, 4),
            textcoords="offset points",
            fontsize=8,
            ha=side,
        )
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


def _correlation_picture(fit: RobustCovariance) -> Picture:
    covariance = fit.ellipsoid.covariance()
    deviations = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.nan))
    correlation = np.clip(covariance / deviations / deviations[:, np.newaxis], -1, 1)
    labels = replace(fit.labels, rows=fit.labels.columns)
    shading = matrices.Shading(0.0, 1.0, -1, 1, "Correlation", matrices.SIGNED)
    axes = matrices.pixel_chart(
        "Robust correlation", correlation, correlation.shape, labels, shading
    )
    axes.set_ylabel("Column")
    return charts.picture("correlation", axes, "How the columns move together, outliers aside.")


def tables(fit: RobustCovariance) -> Iterator[Table]:
    count = np.count_nonzero(fit.row_distances > fit.cutoff)
    rows = np.argsort(-fit.row_distances, kind="stable")[: min(count, TOP)]
    core = fit.rows[fit.support_mask]
    departures = np.abs(fit.rows[rows] - core.mean(axis=0)) / np.maximum(core.std(axis=0), 1e-12)
    columns = fit.labels.names(departures.argmax(axis=1), 1)
    yield Table(
        "Outlying rows",
        f"The farthest {len(rows)} of {count:,}. A row can be outlying through a combination of "
        "columns, with none unusual alone.",
        ("Row", "Distance", "Times the cutoff", "Its most unusual column"),
        [
            (label_text(name), distance, distance / fit.cutoff, label_text(column))
            for name, distance, column in zip(
                fit.labels.names(rows, 0), fit.row_distances[rows], columns, strict=True
            )
        ],
    )


def claims(fit: RobustCovariance) -> Claims:
    size = np.count_nonzero(fit.support_mask)
    source = "grew from other rows than" if fit.support_is_masked else "rests on"
    observed = [f"The estimate {source} the tightest {size:,} rows that the search found."]
    unshown = [
        "That no tighter set exists: the search does not prove a global optimum.",
        "That a flagged row is an error. The cutoff assumes that the other rows are normally "
        "distributed; heavy tails or a second cluster are flagged too.",
    ]
    return {OBSERVED: observed, UNSHOWN: unshown}
