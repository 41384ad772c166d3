"""The report of a completion: the gaps, what filled them, and how well held-out cells fared."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rankfold._completion.accuracy import CURVE, Accuracy
from rankfold._completion.table import TableCompletion
from rankfold._pursuit.certificate import rounded_down
from rankfold._report import charts, low_rank, matrices
from rankfold._report.parts import OBSERVED, PROVED, UNSHOWN, Claims, Picture, Table
from rankfold._report.pixels import SIDE, shrink_note
from rankfold._report.text import label_text

TITLE = "Matrix completion"

_CELL_COLOURS = {"observed": charts.PALE, "filled": charts.BLUE, "undetermined": charts.ORANGE}
_LISTED = 60
_THINNEST = 8


def pictures(result: TableCompletion) -> Iterator[Picture]:
    if result.validation and not result.has_rows:
        yield _validation_picture(result.validation)
    shown = result.sample
    if shown.method == "image":
        yield from _photo_pictures(np.asarray(shown.filled), shown.table.values)
    else:
        yield from _table_pictures(shown, shown.table.values)
    if result.validation:
        yield _validation_picture(result.validation)
    if shown.method != "image":
        yield low_rank.scree_picture(shown.pca)
    note = "" if result.certificate is None else charts.ESTIMATED
    yield from charts.convergence_picture(result.convergence, note)


def _table_pictures(result: TableCompletion, data: np.ndarray) -> Iterator[Picture]:
    filled, note = result.values, shrink_note(data.shape)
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


def _gap_picture(result: TableCompletion, data: np.ndarray) -> Picture:
    found, gaps = result.undetermined, np.isnan(data)
    rows, columns = (_peaks(gaps.sum(axis=axis)) for axis in (1, 0))
    kinds = gaps[np.ix_(rows, columns)].astype(np.int8)
    down, across = np.nonzero(kinds)
    kinds[down, across] += ~result._determined(rows[down], columns[across])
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


def _validation_picture(held_out: Accuracy) -> Picture:
    """The spread of errors, which stays readable for ratings and for columns in unlike units."""
    unit = ", in column deviations" * held_out.standardized
    axes = charts.chart("Held-out cells", f"Absolute error{unit}", "Share of cells within it")
    axes.plot(held_out.curves[0], CURVE, color=charts.BLUE, label="model")
    axes.plot(held_out.curves[1], CURVE, "--", color=charts.RED, label="column means")
    axes.set_ylim(0, 1)
    charts.legend(axes, "lower right")
    caption = (
        f"Errors on {held_out.cells:,} known cells that were hidden from a fit. Higher is better."
    )
    return charts.picture("validation", axes, caption)


def tables(result: TableCompletion) -> Iterator[Table]:
    yield from accuracy_tables(result)
    if result.method != "image":
        yield _thinnest(result.sample, 1, "Column")
        yield _thinnest(result.sample, 0, "Row")


def accuracy_tables(result: TableCompletion) -> Iterator[Table]:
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
    if held_out and result.method != "image":
        yield _by_column(held_out)


def _by_column(held_out: Accuracy) -> Table:
    found = held_out.by_column.query("gaps > 0 and cells > 0")
    cut = f" These are the {_LISTED} columns with most gaps." * (len(found) > _LISTED)
    shown = found.nlargest(_LISTED, "gaps")[["kind", "gaps", "error", "baseline_error"]]
    return Table(
        "Accuracy by column",
        "The typical error of a fill in the column's own units, or for a category the share of "
        f"wrong levels; and that of filling with the column's mean or commonest level.{cut}",
        ("Column", "Kind", "Gaps", "Error", "Error without the model"),
        [(label_text(name), *figures) for name, *figures in shown.itertuples()],
    )


def _thinnest(result: TableCompletion, axis: int, noun: str) -> Table:
    found, full = result.undetermined, result.shape[1 - axis]
    counts = np.count_nonzero(~np.isnan(result.table.values), axis=1 - axis)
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


def claims(result: TableCompletion) -> Claims:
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
