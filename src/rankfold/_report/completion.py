"""The report of a completion: the gaps, what filled them, and how well held-out cells fared."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm

from rankfold._completion.completion import Completion
from rankfold._completion.validation import Validation
from rankfold._models.cells import Cells
from rankfold._pursuit.certificate import rounded_down
from rankfold._report import charts, low_rank, matrices
from rankfold._report.parts import OBSERVED, PROVED, UNSHOWN, Claims, Picture, Table
from rankfold._report.pixels import SIDE, shrink_note
from rankfold._report.text import label_text

TITLE = "Matrix completion"

_CELL_COLOURS = {"observed": charts.PALE, "filled": charts.BLUE, "undetermined": charts.ORANGE}
_DENSITY_SIDE = 100
_THINNEST = 8


def pictures(result: Completion) -> Iterator[Picture]:
    if isinstance(result.data, Cells):
        yield _density_picture(result.data)
    elif result.method == "image":
        yield from _photo_pictures(np.asarray(result.filled), result.data)
    else:
        yield from _table_pictures(result, result.data)
    if result.validation:
        yield _validation_picture(result.validation)
    if result.method != "image":
        yield low_rank.scree_picture(result.pca)
    note = "" if result.certificate is None else charts.ESTIMATED
    yield from charts.convergence_picture(result.convergence, note)


def _table_pictures(result: Completion, data: np.ndarray) -> Iterator[Picture]:
    filled, note = np.asarray(result.filled), shrink_note(data.shape)
    shading = matrices.Shading.of(filled)
    axes = matrices.matrix_chart("Data", data, result.labels, shading)
    yield charts.picture("data", axes, f"The table as given. Gaps are grey.{note}")
    axes = matrices.matrix_chart("Filled", filled, result.labels, shading)
    yield charts.picture("filled", axes, "The gaps filled, and the observed cells unchanged.")
    yield _gap_picture(result, data)


def _photo_pictures(filled: np.ndarray, data: np.ndarray) -> Iterator[Picture]:
    filled = np.atleast_3d(filled)
    limits = float(np.nanmin(data)), float(np.nanmax(data))
    axes = matrices.photo_chart("Picture", data.reshape(filled.shape), *limits)
    yield charts.picture("data", axes, "The picture as given. Missing pixels are orange.")
    axes = matrices.photo_chart("Repaired", filled, *limits)
    yield charts.picture("filled", axes, "The missing pixels filled, and the others unchanged.")


def _gap_picture(result: Completion, data: np.ndarray) -> Picture:
    found, gaps = result.undetermined, np.isnan(data)
    rows, columns = (_peaks(gaps.sum(axis=axis)) for axis in (1, 0))
    kinds = gaps[np.ix_(rows, columns)].astype(np.int8)
    down, across = np.nonzero(kinds)
    kinds[down, across] += ~found.pinned(rows[down], columns[across])
    axes = matrices.kinds_chart("Gaps", kinds, result.shape, result.labels, _CELL_COLOURS)
    caption = (
        f"Undetermined cells are those that the observed ones leave open at rank {found.rank}."
    )
    sampled = " Of each band of rows or columns, the one with most gaps is shown." * (
        kinds.shape != data.shape
    )
    return charts.picture("gaps", axes, caption + sampled)


def _peaks(counts: np.ndarray) -> np.ndarray:
    """The position of the highest count in each of the bands that a picture has room for."""
    starts = charts.spread_over(len(counts), SIDE)
    return starts + [band.argmax() for band in np.split(counts, starts[1:])]


def _density_picture(cells: Cells) -> Picture:
    """Count the observed cells in a coarse grid, so that the matrix is never made dense."""
    bins, sizes = [], []
    for positions, side in zip((cells.rows, cells.columns), cells.shape, strict=True):
        order = np.argsort(-np.bincount(positions, minlength=side), kind="stable")
        band = np.empty(side, np.int16)
        band[order] = np.arange(side) * min(side, _DENSITY_SIDE) // side
        bins.append(band[positions])
        sizes.append(np.bincount(band))
    capacity = np.outer(*sizes)
    counts = np.bincount(bins[0] * len(sizes[1]) + bins[1], minlength=capacity.size)
    shares = np.ma.masked_equal(counts.reshape(capacity.shape) / capacity, 0)
    axes = charts.chart(
        "Observed cells", "Columns, most observed first", "Rows, most observed first",
        box=matrices.BOX,
    )  # fmt: skip
    image = axes.imshow(
        shares,
        colormaps["viridis"].with_extremes(bad=charts.PALE),
        LogNorm(min(shares.min(), shares.max() / 10), shares.max()),
        aspect="auto",
        interpolation="none",
        extent=(0, cells.shape[1], cells.shape[0], 0),
    )
    axes.locator_params(nbins=4, integer=True)
    matrices.colour_bar(axes, image, "Share observed")
    caption = "Predictions rest on the least evidence at the lower right. Grey has no value at all."
    return charts.picture("observed", axes, caption)


def _validation_picture(held_out: Validation) -> Picture:
    """The spread of errors, which stays readable for ratings and for columns in unlike units."""
    unit = ", in column deviations" * held_out.standardized
    axes = charts.chart("Held-out cells", f"Absolute error{unit}", "Share of cells within it")
    shares = np.linspace(0, 0.99, 100)
    axes.plot(np.quantile(held_out.errors, shares), shares, color=charts.BLUE, label="model")
    baseline = np.quantile(held_out.baseline_errors, shares)
    axes.plot(baseline, shares, "--", color=charts.RED, label="column means")
    axes.set_ylim(0, 1)
    charts.legend(axes, "lower right")
    caption = (
        f"Errors on {held_out.cells:,} known cells that were hidden from a fit. Higher is better."
    )
    return charts.picture("validation", axes, caption)


def tables(result: Completion) -> Iterator[Table]:
    if held_out := result.validation:
        yield Table(
            "Validation",
            f"On {held_out.cells:,} held-out cells"
            f"{', in standard deviations of each column' * held_out.standardized}.",
            ("Predictor", "RMSE", "Mean absolute difference"),
            [
                (f"Model ({result.method})", held_out.rmse, held_out.mae),
                ("Column means", held_out.baseline_rmse, held_out.baseline_mae),
            ],
        )
    if result.method != "image":
        yield _thinnest(result, 1, "Column" if result.is_table else "Item")
        yield _thinnest(result, 0, "Row" if result.is_table else "User")


def _thinnest(result: Completion, axis: int, noun: str) -> Table:
    cells, found, full = result.cells, result.undetermined, result.shape[1 - axis]
    counts = np.bincount(cells.columns if axis else cells.rows, minlength=result.shape[axis])
    lines = np.argsort(counts, kind="stable")[: min(_THINNEST, np.count_nonzero(counts < full))]
    enough = ~np.isin(lines, found.columns if axis else found.rows)
    return Table(
        f"{noun}s with the fewest values",
        "Their predictions rest on the least evidence.",
        (noun, "Values", "Missing, %", f"Enough for rank {found.rank}"),
        [
            (label_text(name), count, 100 * (1 - count / full), determined)
            for name, count, determined in zip(
                result.labels.names(lines, axis), counts[lines], enough.tolist(), strict=True
            )
        ],
    )


def claims(result: Completion) -> Claims:
    proved, observed = [], []
    unshown = [
        "That the real gaps are filled as well as known cells would be. Gaps that cluster, or "
        "that depend on the missing value, can be worse: a stress test measures that on a table.",
    ]
    if result.certificate is not None:
        bound = rounded_down(result.certificate.lower_bound)
        proved.append(
            "No matrix that agrees with the observed cells has a nuclear norm below "
            f"{bound}. That does not make this one the true matrix."
        )
    if result.validation:
        verdict = "beats" if result.validation.helps else "does not clearly beat"
        observed.append(f"On held-out cells the model {verdict} column means.")
    else:
        unshown.append("How large the errors are: no cells were held out.")
    if result.method != "image":
        unshown.append("That a determined cell is right: that also needs the rank to be right.")
    return {PROVED: proved, OBSERVED: observed, UNSHOWN: unshown}
