"""The report of a completed table: each column's gaps and accuracy, then the fills themselves."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd

from rankfold._completion.completion import LOW_RANK
from rankfold._completion.table import TableCompletion
from rankfold._completion.validation import CURVE
from rankfold._core.wording import count, listing, number, percent
from rankfold._description.description import KINDS
from rankfold._pursuit.certificate import rounded_down
from rankfold._report import charts, low_rank, matrices, parts
from rankfold._report.lists import column_kinds
from rankfold._report.parts import (
    MOST,
    OBSERVED,
    PROVED,
    UNSHOWN,
    Claims,
    Notes,
    Part,
    Picture,
    Table,
    Whole,
)
from rankfold._report.parts import subject as subject
from rankfold._report.pixels import SIDE, shrink_note
from rankfold._report.series import curves, timeline_of
from rankfold._report.text import Amount, as_text, label_text, names_text, share

KIND = "Filled gaps"

_CELL_COLOURS = {"known": charts.PALE, "filled": charts.BLUE, "a guess": charts.ORANGE}
_MAY_GUESS = (*LOW_RANK, "temporal", "panel")
# Fills must save this share of the simple guess's error, since pure noise can save 2% by luck.
_GAIN = 0.05
_NAMED = 30


def _by_column(result: TableCompletion) -> Iterator[Part]:
    gaps, kinds, tested = (
        result.shape[0] - result.column_counts,
        result.description.kinds,
        result.validation,
    )
    figures = np.full((len(gaps), 3), math.nan)
    if tested:
        figures = tested.by_column[["error", "baseline_error", "coverage"]].to_numpy()
    most = np.argsort(-gaps, kind="stable")
    # The time of a long table is a key, and not for filling.
    most = most[~result.description.timing[most]]
    gaps, kinds, (errors, baselines, coverages) = gaps[most], kinds[most], figures[most].T
    names = pd.Index(result.labels.names(most, 1), tupleize_cols=False, dtype=object)
    simple = tested.baseline if tested else "column averages"
    simple += " (or the commonest category)" * ("category" in kinds)
    # A table with no gaps is fitted for the sake of new rows, which may lack any column.
    wanted = (gaps > 0) | ~gaps.any()
    useless = (errors >= (1 - _GAIN) * baselines) & (baselines > 0)
    if len(named := names[useless & wanted]):
        rest = " The next list marks the rest." * (len(named) > _NAMED)
        sentence = (
            f"In {count(len(named), 'column')}, the fills did not clearly beat {simple} in the "
            f"test: {names_text(named[:_NAMED])}.{rest} Trust them no more than that simple guess."
        )
        yield Notes("Where the model does not help", [sentence])
    yield Table.of(
        "Gaps and accuracy, by column",
        "Known cells were hidden and then filled. The error is how far off those fills typically "
        "were, in the column's own units. Beside it is the error of just using "
        f"{simple}, and how often the true value lay in the fill's 90% range.",
        {
            "Column": map(label_text, names),
            "Kind": pd.Series(kinds).map(KINDS).str[0],
            "Gaps": map(
                Amount, map("{:,} ({})".format, gaps, map(percent, gaps / result.shape[0]))
            ),
            "Typical error": map(_error, errors, kinds),
            "Without the model": map(_error, baselines, kinds),
            "The model is": np.select(
                [useless, errors < baselines], ["not clearly better", "better"], ""
            ),
            "Range held": map(share, coverages),
        },
        Whole(len(gaps), "columns, most gaps first", "accuracy.csv", "validation.by_column"),
    )


def _error(error: float, kind: str) -> Amount:
    if math.isnan(error):
        return Amount("not tested")
    return Amount(
        f"{percent(error)} wrong" if kind == "category" else number(float(f"{error:.3g}"))
    )


def _fills(result: TableCompletion) -> Iterator[Table]:
    fit = result.sample
    timeline = timeline_of(fit)
    labels = timeline.labels
    rows, columns = np.divmod(np.flatnonzero(np.isnan(fit.table.values))[:MOST], fit.shape[1])
    if not len(rows):
        return
    cells = fit.cell_table(rows, columns).reindex(
        columns=["value", "low", "high", "probability", "determined"]
    )
    cells["determined"] |= fit.method not in _MAY_GUESS
    fills, ranges = zip(*starmap(_fill, cells.itertuples(index=False)), strict=True)
    worded = bool(cells["probability"].notna().any())
    yield Table.of(
        "The fills",
        "A range is meant to hold the true value nine times in ten."
        + " A category has the chance that it is right." * worded
        + parts.row_note(labels if fit.table.keys is None else fit.labels),
        {
            **timeline.headed(rows),
            "Column": map(label_text, labels.names(columns, 1)),
            "Filled with": map(Amount, fills),
            "90% range" + ", or chance" * worded: map(Amount, ranges),
        },
        Whole(math.prod(result.shape) - result.observed, "gaps", "gaps.csv", "gap_table()"),
    )


def _fill(value: Any, low: float, high: float, chance: float, pinned: bool) -> tuple[str, str]:
    guess = " (a guess)" * (not pinned)
    if not math.isnan(chance):
        return as_text(value) + guess, f"{percent(chance)} likely"
    fill, least, most = _to_width(value, low, high)
    return fill + guess, f"{least} to {most}"


def _to_width(value: float, low: float, high: float) -> list[str]:
    """A fill and its range, to the same decimal place: the second figure of the range's width."""
    if not 0 < high - low < math.inf:
        return [number(each, 6) for each in (value, low, high)]
    place = 1 - math.floor(math.log10(high - low))
    # Whole figures are kept up to the fourth, so that a count reads as it does in the file.
    place = min(max(place, 0), place + 2)
    write = f"{{:,.{place}f}}".format if 0 < place <= 6 else partial(number, digits=12)
    return [write(round(float(each), place) + 0.0) for each in (value, low, high)]


def _gaps(result: TableCompletion) -> Iterator[Picture]:
    fit = result.sample
    labels = timeline_of(fit).labels
    gaps = np.isnan(fit.table.values)
    if not gaps.any():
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
    fit = result.sample
    labels = timeline_of(fit).labels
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
    note = charts.ESTIMATED * (result.certificate is not None) + charts.AFRESH * result.ordered
    yield from charts.convergence_picture(result.convergence, note)


def claims(result: TableCompletion) -> Claims:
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
    if result.ordered:
        unshown.append(
            "That a series kept its habits through a long gap, or will keep them in a forecast."
        )
    unshown.append(
        "That statistics of the filled table are as sure as they look. They count each fill as a "
        "known value: to allow for the doubt, use several draws (draw, or --draws)."
    )
    return {PROVED: proved, OBSERVED: observed, UNSHOWN: unshown}


ANSWER = curves, _by_column, _fills
DETAILS = column_kinds, _gaps, _test, _before_and_after, _spectrum, _solver
