"""The report of a completed table: each column's gaps and accuracy, then the fills themselves."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from rankfold._completion.completion import LOW_RANK
from rankfold._completion.table import TableCompletion
from rankfold._completion.validation import CURVE
from rankfold._core.wording import count, listing, number, percent
from rankfold._description.description import KINDS
from rankfold._pursuit.certificate import rounded_down
from rankfold._report import charts, low_rank, matrices, parts
from rankfold._report.parts import OBSERVED, PROVED, UNSHOWN, Amount, Claims, Picture, Table, Whole
from rankfold._report.photos import photo
from rankfold._report.pixels import SIDE, shrink_note
from rankfold._report.series import curves, dated_labels
from rankfold._report.text import as_text, label_text

KIND = "Filled gaps"

_CELL_COLOURS = {"known": charts.PALE, "filled": charts.BLUE, "a guess": charts.ORANGE}
_MAY_GUESS = (*LOW_RANK, "temporal")
_COLUMNS, _FILLS = 25, 20


def subject(result: TableCompletion) -> str:
    if result.method == "image":
        height, width = result.shape[0], result.shape[1] // (result.channels or 1)
        return f"A picture of {width:,} × {height:,} pixels"
    return parts.subject(result)


def _photos(result: TableCompletion) -> Iterator[Picture]:
    if result.method != "image":
        return
    data, filled = result.sample.table.values, np.atleast_3d(np.asarray(result.sample.filled))
    limits = float(np.nanmin(data)), float(np.nanmax(data))
    yield photo(
        "data", "Original", data.reshape(filled.shape), limits, "Missing pixels are orange."
    )
    yield photo("filled", "Repaired", filled, limits, "Only the missing pixels were changed.")


def _by_column(result: TableCompletion) -> Iterator[Table]:
    if result.method == "image":
        return
    gaps = result.shape[0] - result.column_counts
    # A table with no gaps is fitted for the sake of new rows, which may lack any column.
    wanted = np.flatnonzero(gaps) if gaps.any() else np.arange(len(gaps))
    shown = wanted[np.argsort(-gaps[wanted], kind="stable")[:_COLUMNS]]
    kinds, tested = result.description.kinds, result.validation
    figures = np.full((len(gaps), 3), math.nan)
    if tested:
        figures = tested.by_column[["error", "baseline_error", "coverage"]].to_numpy()

    def line(name: object, j: int) -> tuple[str, ...]:
        error, baseline, coverage = figures[j]
        errors = [
            f"{percent(each)} wrong" if kinds[j] == "category" else number(float(f"{each:.3g}"))
            for each in (error, baseline)
        ]
        cells = [
            f"{gaps[j]:,} ({percent(gaps[j] / result.shape[0])})",
            *(errors if error == error else ["not tested", ""]),
            percent(coverage) if coverage == coverage else "",
        ]
        return label_text(name), KINDS[kinds[j]][0], *map(Amount, cells)

    whole = len(gaps) - len(wanted)
    simple = tested.baseline if tested else "column averages"
    simple += " (or the commonest category)" * bool((kinds[shown] == "category").any())
    yield Table(
        "Gaps and accuracy, by column",
        "Known cells were hidden and then filled. The error is how far off those fills typically "
        "were, in the column's own units. Beside it is the error of just using "
        f"{simple}, and how often the true value lay in the fill's 90% range."
        + f" Not listed: {count(whole, 'column')} with no gap."
        * bool(whole),
        ("Column", "Kind", "Gaps", "Typical error", "Without the model", "Range held"),
        [line(name, j) for name, j in zip(result.labels.names(shown, 1), shown, strict=True)],
        Whole(len(wanted), "columns, most gaps first", "accuracy.csv", "validation.by_column"),
    )


def _fills(result: TableCompletion) -> Iterator[Table]:
    if result.method == "image":
        return
    fit = result.sample
    labels = dated_labels(fit)
    rows, columns = _some_gaps(np.isnan(fit.table.values))
    if not len(rows):
        return
    cells, found = fit.cell_table(rows, columns), []
    low, high, pinned = (cells[key].to_numpy() for key in ("low", "high", "determined"))
    chances = cells.reindex(columns=["probability"]).to_numpy()[:, 0]
    for k, value in enumerate(cells["value"]):
        if chances[k] == chances[k]:
            fill, reach = as_text(value), f"{percent(chances[k])} likely"
        else:
            fill, least, most = _to_width(value, low[k], high[k])
            reach = f"{least} to {most}"
        place = (label_text(labels.names([at[k]], i)[0]) for i, at in enumerate((rows, columns)))
        guess = " (a guess)" * (fit.method in _MAY_GUESS and not pinned[k])
        found.append((*place, Amount(fill + guess), Amount(reach)))
    worded = bool((chances == chances).any())
    yield Table(
        "The fills",
        "A range is meant to hold the true value nine times in ten."
        + " A category has the chance that it is right." * worded
        + parts.row_note(labels),
        (parts.row_heading(labels), "Column", "Filled with", "90% range" + ", or chance" * worded),
        found,
        Whole(math.prod(result.shape) - result.observed, "gaps", "gaps.csv", "gap_table()"),
    )


def _some_gaps(gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few gaps, shared among the columns that have most, and spread down each."""
    counts = gaps.sum(axis=0)
    columns = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _FILLS)]
    turns = np.nonzero(np.arange(_FILLS)[:, np.newaxis] < counts[columns])[1][:_FILLS]
    shares = np.bincount(turns, minlength=len(columns))
    rows = [
        np.flatnonzero(gaps[:, j])[charts.spread_over(counts[j], share)]
        for j, share in zip(columns, shares, strict=True)
    ]
    return np.concatenate([columns[:0], *rows]), columns.repeat(shares)


def _to_width(value: float, low: float, high: float) -> list[str]:
    """A fill and its range, to the same decimal place: the second figure of the range's width."""
    if not 0 < high - low < math.inf:
        return [number(each, 6) for each in (value, low, high)]
    place = 1 - math.floor(math.log10(high - low))
    # Whole figures are kept up to the fourth, so that a count reads as it does in the file.
    place = min(max(place, 0), place + 2)
    rounded = [round(float(each), place) for each in (value, low, high)]
    return [f"{each + 0.0:,.{place}f}" if 0 < place <= 6 else number(each, 12) for each in rounded]


def _gaps(result: TableCompletion) -> Iterator[Picture]:
    fit = result.sample
    labels = dated_labels(fit)
    gaps = np.isnan(fit.table.values)
    if fit.method == "image" or not gaps.any():
        return
    rows, columns = (_peaks(gaps.sum(axis=axis)) for axis in (1, 0))
    kinds = gaps[np.ix_(rows, columns)].astype(np.int8)
    down, across = np.nonzero(kinds)
    if fit.method in _MAY_GUESS:
        kinds[down, across] += ~fit.cell_table(rows[down], columns[across])["determined"].to_numpy()
    axes = matrices.kinds_chart("Where the gaps are", kinds, fit.shape, labels, _CELL_COLOURS)
    caption = "The whole table, as it was given."
    if kinds.shape != gaps.shape:
        caption = "Of each band of rows or columns, the one with most gaps is shown."
    guesses = " A guess is a gap that the known cells do not pin down." * bool((kinds == 2).any())
    yield charts.picture("gaps", axes, caption + guesses + _sample_note(result))


def _peaks(counts: np.ndarray) -> np.ndarray:
    """The position of the highest count in each of the bands that a picture has room for."""
    starts = charts.spread_over(len(counts), SIDE)
    return starts + [band.argmax() for band in np.split(counts, starts[1:])]


def _before_and_after(result: TableCompletion) -> Iterator[Picture]:
    if result.method == "image":
        return
    fit = result.sample
    labels = dated_labels(fit)
    data, shading = fit.table.values, matrices.Shading.of(fit.values)
    note = shrink_note(data.shape) + _sample_note(result)
    axes = matrices.matrix_chart("Data", data, labels, shading)
    yield charts.picture("data", axes, f"The table as given. Gaps are grey.{note}")
    axes = matrices.matrix_chart("Filled", fit.values, labels, shading)
    yield charts.picture("filled", axes, "The gaps filled, and the known cells unchanged.")


def _sample_note(result: TableCompletion) -> str:
    some, every = result.sample.shape[0], result.shape[0]
    return f" Only a sample of {some:,} of the {every:,} rows is drawn." * (some < every)


def _test(result: TableCompletion) -> Iterator[Picture]:
    """The spread of errors, which stays readable for columns in unlike units."""
    if not (held_out := result.validation) or held_out.curves is None:
        return
    unit = " / its column's standard deviation" * held_out.standardized
    axes = charts.error_chart("cells", unit, CURVE, *held_out.curves)
    caption = (
        f"Errors on {held_out.cells:,} known cells that were hidden from a fit, beside those of "
        f"{held_out.baseline}. Higher is better. A typical error, as this page gives it, is their "
        "root mean square (RMSE)."
    )
    yield charts.picture("validation", axes, caption)


def _spectrum(result: TableCompletion) -> Iterator[Picture]:
    if result.method in LOW_RANK:
        yield low_rank.scree_picture(result.sample.pca)


def _solver(result: TableCompletion) -> Iterator[Picture]:
    note = "" if result.certificate is None else charts.ESTIMATED
    if result.method in ("temporal", "image"):
        note = charts.AFRESH
    yield from charts.convergence_picture(result.convergence, note)


def claims(result: TableCompletion) -> Claims:
    if result.method == "image":
        return {UNSHOWN: ["That a filled pixel is what was there. Fine detail in a hole is lost."]}
    proved, observed = [], []
    unshown = [
        "That the real gaps are filled as well as the test's were. Values that are missing because "
        "they were extreme, for one, are filled worse. A stress test (stress_test, or rankfold "
        "stress) measures that on your table.",
    ]
    if result.certificate is not None:
        proved.append(
            "No table that keeps the known cells has a nuclear norm (a measure of complexity) "
            f"below {rounded_down(result.certificate.lower_bound)}. That does not make this one "
            "the true table."
        )
    if result.validation:
        verdict = "beat" if result.validation.helps else "did not clearly beat"
        simple = result.validation.baseline
        observed.append(f"On known cells that were hidden from it, the model {verdict} {simple}.")
        tested = result.validation.by_column
        # Three standard errors short, so that chance seldom names a column.
        short = (0.9 - tested["coverage"]) * np.sqrt(tested["cells"]) > 3 * math.sqrt(0.9 * 0.1)
        if len(narrow := tested.index[short & (tested["coverage"] < 0.85) & (tested["gaps"] > 0)]):
            where = f"{count(len(narrow), 'column')}: {listing(narrow)}"
            observed.append(f"In that test, the ranges were too narrow in {where}.")
    else:
        unshown = ["How large the errors are: there were too few known cells to hide some."]
    if result.method == "temporal":
        unshown.append(
            "That a series kept its habits through a long gap, or will keep them in a forecast."
        )
    unshown.append(
        "That statistics of the filled table are as sure as they look. They count each fill as a "
        "known value: to allow for the doubt, use several draws (draw, or --draws)."
    )
    return {PROVED: proved, OBSERVED: observed, UNSHOWN: unshown}


ANSWER = _photos, curves, _by_column, _fills
DETAILS = _gaps, _test, _before_and_after, _spectrum, _solver
