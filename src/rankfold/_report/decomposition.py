"""The report of robust PCA: the suspicious cells, then the events, and the audit behind them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rankfold._core.wording import count, listing, number
from rankfold._engine.places import in_memory
from rankfold._report import certificate, charts, low_rank, matrices
from rankfold._report.parts import (
    OBSERVED,
    PROVED,
    TOP,
    UNSHOWN,
    Amount,
    Claims,
    Notes,
    Picture,
    Table,
    Whole,
    name_matrix,
    row_heading,
    row_note,
)
from rankfold._report.pixels import shrink_note
from rankfold._report.text import as_text, label_text, plot_text
from rankfold._screening.decomposition import Decomposition

KIND = "Suspicious cells"

_NOT_FLAGS = " On noisy data that takes in many ordinary cells, which are not flagged."


def subject(result: Decomposition) -> str:
    return name_matrix(result.findings.X.shape, result.table.labels)


def _cells(result: Decomposition) -> Iterator[Table]:
    cells = result.outlier_table(TOP)
    yield Table(
        "Cells to check",
        "Expected is what the rest of the row suggests, and what the cleaned table has in the "
        "cell's place. The score says how many times the usual noise lies between the two: from "
        f"{result.threshold:.1f} on, a cell is flagged.{row_note(result.labels)}",
        (row_heading(result.labels), "Column", "Value", "Expected", "Score"),
        [
            (
                label_text(row),
                label_text(column),
                Amount(as_text(value, digits=6)),
                Amount(as_text(expected, digits=3)),
                Amount(number(abs(score))),
            )
            for row, column, value, expected, score in cells.itertuples(index=False)
        ],
        Whole(result.findings.flagged, "cells, worst first", "outliers.csv", "outlier_table()"),
    )


def _stale(result: Decomposition) -> Iterator[Table]:
    runs = result.stale_table()
    yield Table(
        "Stale values",
        "Here a column stayed the same for far longer than is its habit, as when a feed freezes. "
        "These cells are among those flagged.",
        ("Column", "From", "To", "Rows", "Value"),
        [
            (*map(label_text, labels), length, Amount(as_text(value, digits=6)))
            for *labels, length, value in runs.nlargest(TOP, "length").itertuples(index=False)
        ],
        Whole(len(runs), "runs, longest first", "stale.csv", "stale_table()"),
    )


def _events(result: Decomposition) -> Iterator[Table]:
    events = result.event_table()
    rows, columns = (events[events["axis"] == axis] for axis in ("row", "column"))
    yield Table(
        "Events, which were left alone",
        "These rows are unusual as a whole, like the day of a crash. They are taken as real common "
        "moves, not as errors. Only a cell that stands out even within its row is flagged. "
        "Size is how far the row's values move. Noise is how far they stray from the way that the "
        "columns usually move together.",
        (
            row_heading(result.labels),
            "Size, against a usual row",
            "Noise, against a usual row",
            "Mostly in",
        ),
        [
            (label_text(label), _times(size), _times(noise), ", ".join(map(label_text, cells)))
            for _, label, noise, size, cells in rows[:TOP].itertuples(index=False)
        ],
        Whole(len(rows), "events, noisiest first", "events.csv", "event_table()"),
    )
    yield Table(
        "Columns that go their own way",
        "These are very noisy and follow none of the others, so little can be said of their cells.",
        ("Column", "Noise, against a usual column"),
        [(label_text(line.label), _times(line.noise)) for line in columns[:TOP].itertuples()],
        Whole(len(columns), "columns", "events.csv", "event_table()"),
    )


def _times(ratio: float) -> Amount:
    return Amount(f"{number(ratio, 2)} times")


def _worst_column(result: Decomposition) -> Iterator[Picture]:
    """The column of the worst cell, from top to bottom."""
    found = result.findings
    if not (found.flagged and in_memory(found.X) and in_memory(found.signs)):
        return
    rows, columns, *_ = found.flags(TOP)
    worded = np.isin(columns, list(result.description.texts))
    if worded.all():
        return
    worst, j = rows[~worded][0], columns[~worded][0]
    values, name = found.X[:, j], result.table.labels.names([j], 1)[0]
    events, flagged = found.row_events.positions[: charts.POINTS], np.flatnonzero(found.signs[:, j])
    marked = np.append(flagged[charts.spread_over(len(flagged), charts.POINTS)], worst)
    usual = np.setdiff1d(charts.spread_over(len(values), charts.POINTS), [*flagged, *events])
    axes = charts.chart("", row_heading(result.labels), "", box=(0.13, 0.22, 0.79, 0.62))
    axes.set_title(plot_text(name, 46), loc="left", fontsize=11, fontweight="bold", y=1.0)
    for kind, at, marker, size, colour in (
        ("as expected", usual, "o", 2.5, charts.BLUE),
        ("in an event", np.setdiff1d(events, flagged), "s", 3.5, charts.GREY),
        ("flagged", marked, "^", 6, charts.RED),
    ):
        if len(at):
            axes.plot(at, values[at], marker, ms=size, c=colour, mew=0, label=kind)
    every = np.arange(len(values))
    charts.name_ticks(axes.xaxis, result.labels, 0, every, every)
    charts.legend_below(axes, list(axes.lines))
    caption = (
        f"{label_text(name)} is the column with the most suspicious number. A flagged number need "
        "not be extreme: it is enough that it is at odds with its row."
    )
    some = f" A sample of the {len(values):,} rows is drawn." * (len(values) > charts.POINTS)
    yield charts.picture("worst_column", axes, caption + some)


def _map(result: Decomposition) -> Iterator[Picture]:
    if not (found := result.findings).flagged:
        return
    axes = matrices.marks_chart("Where the flags are", found.signs, result.table.labels, "flagged")
    caption = f"The whole table has {count(found.flagged, 'flagged cell')}."
    yield charts.picture("outliers", axes, caption + shrink_note(found.X.shape))


def _audit(result: Decomposition) -> Iterator[Notes]:
    for heading, sentences in result.audit.sections().items():
        yield Notes(f"Audit: {heading.lower()}", sentences)


def _split(result: Decomposition) -> Iterator[Picture]:
    L, S = result.low_rank_values, result.sparse_values
    yield from certificate.split_pictures(result.data, L, S, result.labels, _NOT_FLAGS)


def _solver(result: Decomposition) -> Iterator[Picture]:
    yield low_rank.scree_picture(result.pca)
    yield from charts.convergence_picture(result.convergence, charts.ESTIMATED)


def _components(result: Decomposition) -> Iterator[Table]:
    for table in low_rank.components(result.pca):
        yield table._replace(whole=Whole(result.pca.rank, "components", attribute="pca"))


def claims(result: Decomposition) -> Claims:
    audit, proved, observed = result.audit, [], []
    unshown = ["That a cell with no flag is right. An error within the usual noise goes unseen."]
    if audit.outliers:
        unshown.insert(
            0,
            "That a flagged cell is wrong. It is unusual, as a true surprise would be too: check "
            "it against its source.",
        )
    if audit.optimal:
        proved.append(
            "The first step, which parts the data into shared patterns and odd cells, reached the "
            "best answer that there is, to within its tolerance."
        )
    if audit.heavy_tailed and audit.outliers:
        observed.append(
            "This data has rare true values of its own, so more flags may be false than is usual."
        )
    if audit.clustering:
        observed.append("The flagged cells come in groups, which hints at a common cause.")
    if audit.dominant_columns:
        observed.append(
            f"A few columns are so much larger than the rest that they steer the result: "
            f'{listing(audit.dominant_columns)}. If their units differ, use scale="mad".'
        )
    if audit.ambiguous:
        first = audit.ambiguous[0]
        unshown.append(
            f"Whether the block in rows {listing(first.rows)} and columns {listing(first.columns)} "
            "is a pattern or a group of errors. The data allows both."
        )
    return {PROVED: proved, OBSERVED: observed, UNSHOWN: unshown}


ANSWER = _cells, _stale, _events, _worst_column, _map
DETAILS = _audit, _split, _solver, _components
SOLVER = (_solver,)
