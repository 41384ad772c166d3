"""The report of a robust covariance: which rows are outlying, and in what way."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from rankfold._core.result import Absent
from rankfold._covariance.result import RobustCovariance
from rankfold._covariance.tails import Tails
from rankfold._report import charts, matrices
from rankfold._report.parts import OBSERVED, TOP, UNSHOWN, Claims, Picture, Table
from rankfold._report.pixels import SIDE
from rankfold._report.text import label_text, plot_text

TITLE = "Robust covariance"

# In multiples of the cutoff: the most that a linear axis shows, and that any does.
_LINEAR, _REACH = 15, 1000
_NAMED = 3
_HELD = f" Rows beyond {_REACH:,} times a cutoff are drawn there."


def pictures(fit: RobustCovariance) -> Iterator[Picture]:
    if not isinstance(fit.rows, Absent):
        yield _distance_picture(fit)
        if fit.method == "student":
            yield _tails_picture(fit)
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


def _tails_picture(fit: RobustCovariance) -> Picture:
    axes = charts.chart(
        "Tails", "Mahalanobis distance", "Share of the rows beyond it", box=charts.BOX_ABOVE_LEGEND
    )
    n, tails = fit.shape[0], fit.judge.tails
    assert tails
    falling = np.sort(_within_reach(fit.row_distances, fit.cutoff))[::-1]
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
    farthest, blame = fit.blame(TOP)
    cells = [
        f"{label_text(name)} is {value:.4g}, not {expected:.3g}"
        for name, value, expected in zip(
            fit.labels.names(blame.columns, 1),
            fit.units.to_data(fit.rows[farthest[blame.rows], blame.columns], blame.columns),
            fit.units.to_data(blame.expected, blame.columns),
            strict=True,
        )
    ]
    named = zip(fit.labels.names(farthest, 0), fit.row_distances[farthest], strict=True)
    yield Table(
        "Outlying rows",
        f"The farthest {len(farthest)} of {count:,}. Each cell is set against what the rest of its "
        "row predicts, so an ordinary value can be to blame. The worst comes first.",
        ("Row", "Distance", "Times the cutoff", "The cells that make it far"),
        [
            (
                label_text(name),
                distance,
                distance / fit.cutoff,
                "; ".join(cells[cell] for cell in np.flatnonzero(blame.rows == place)[:_NAMED]),
            )
            for place, (name, distance) in enumerate(named)
        ],
    )
    bad = fit.bad_cell_table()
    yield Table(
        "Bad cells",
        f"The worst {min(len(bad), TOP)} of {len(bad):,}. They were left out, and their rows kept.",
        ("Row", "Column", "Value", "Expected"),
        [
            (label_text(row), label_text(column), value, expected)
            for row, column, value, expected in bad.head(TOP).itertuples(index=False)
        ],
    )


def claims(fit: RobustCovariance) -> Claims:
    size = np.count_nonzero(fit.support_mask)
    if fit.method == "student":
        return {
            OBSERVED: [f"The estimate rests on {size:,} rows, and its tails were fitted to them."],
            UNSHOWN: [
                "That a flagged row or a bad cell is an error. A crash, or a stock's own news, "
                "looks just the same, and the covariance lacks the risk of those left out.",
                "That later rows will be like these. A portfolio that is optimised on any "
                "covariance is usually riskier than that covariance says.",
            ],
        }
    source = "grew from other rows than" if fit.support_is_masked else "rests on"
    observed = [f"The estimate {source} the tightest {size:,} rows that the search found."]
    unshown = [
        "That no tighter set exists: the search does not prove a global optimum.",
        "That a flagged row is an error. The cutoff assumes that the other rows are normally "
        "distributed; heavy tails or a second cluster are flagged too.",
    ]
    return {OBSERVED: observed, UNSHOWN: unshown}
