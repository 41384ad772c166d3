"""The report of robust PCA: the suspicious cells, then the events, and the audit behind them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from rankfold._core.wording import listing
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.places import in_memory
from rankfold._report import certificate, charts, low_rank
from rankfold._report.cells import FETCHED, Flagged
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
    name_matrix,
    row_heading,
    row_note,
)
from rankfold._report.text import amount, apart, exact, label_text, names_text, times
from rankfold._report.timeline import Timeline
from rankfold._screening.decomposition import Decomposition
from rankfold._screening.verdict import Verdict

KIND = "Suspicious cells"

_NOT_FLAGS = " On noisy data that takes in many ordinary cells, which are not flagged."
_SHIFTS_DRAWN = 4


def subject(result: Decomposition) -> str:
    return name_matrix(result.findings.X.shape, result.table.labels)


def findings(verdict: Verdict) -> list[Part]:
    """All that was found, in the fitted rows or in new ones."""
    return [*_cells(verdict), *_shifts(verdict), *_stale(verdict), *_events(verdict)]


def _flagged(result: Verdict) -> Flagged:
    found = result.findings
    # Each block of a table that is not in memory hands in its own worst, which would add up.
    top = MOST if found.flagged <= MOST or in_memory(found.X) else FETCHED
    data, flags = replace(result.table, description=found.screen.description), found.flags(top)
    cells, by_path = (flags.rows, flags.columns, flags.expected), found.screen.by_path is not None
    return Flagged(Timeline.of(data, found.by_date), *cells, result.ordered, by_path)


def _cells(result: Verdict) -> Iterator[Part]:
    if not len((flagged := _flagged(result)).rows):
        return
    cells = result.outlier_table(len(flagged.rows))
    neighbours = ", with the cell's neighbours in time or in its unit" * flagged.by_path
    yield Table.of(
        "Cells to check",
        f"Expected is what the rest of the row suggests{neighbours}. The cleaned table has it in "
        "place of a flagged number. The score says how many times the usual noise lies between "
        f"the two: from {result.threshold:.1f} on, a cell is flagged."
        + row_note(result.table.labels),
        {
            **flagged.timeline.headed(flagged.rows),
            "Column": map(label_text, cells["column"]),
            "Value": map(exact, cells["value"]),
            "Expected": map(apart, cells["expected"], cells["value"]),
            "Score": map(amount, cells["score"].abs()),
        },
        Whole(result.findings.flagged, "cells, worst first", "outliers.csv", "outlier_table()"),
        flagged.details(),
    )
    counts = sum_blocks(lambda signs: np.count_nonzero(signs, axis=0), [result.findings.signs])
    yield flagged.by_column(counts)
    # One day's row makes no picture.
    if len(flagged.timeline) == 1:
        return
    yield flagged.flag_map(counts)
    numbers = np.flatnonzero(~flagged.data.description.worded[flagged.columns])
    if len(numbers) and in_memory(result.table.values):
        row, j = flagged.rows[numbers[0]], flagged.columns[numbers[0]]
        flags, events = result.findings.signs[:, j] != 0, result.findings.row_events.positions
        marks = {"in an event": np.isin(np.arange(len(flags)), events) & ~flags, "flagged": flags}
        caption = (
            "The column with the most suspicious number. A flagged number need not be extreme: it "
            "is enough that it is at odds with its row."
        )
        yield flagged.column("worst_column", row, j, marks, caption)


def _shifts(result: Verdict) -> Iterator[Part]:
    if not (shifts := result.findings.shifts):
        return
    flagged, found = _flagged(result), result.findings
    timeline = flagged.timeline
    first, last = timeline.steps(shifts.first), timeline.steps(shifts.last)
    yield Table.of(
        "Shifts, which were left alone",
        "These cells moved together, or a series jumped and stayed, as after a change of unit or "
        "of instrument, or in a second kind of row. Errors strike one by one, so these are not "
        "flagged. The size is how far they lie from what was expected, in the column's units.",
        {
            "Column": map(timeline.title, first, shifts.columns),
            "From": timeline.names(first),
            "To": timeline.names(last),
            "Rows": shifts.rows,
            "Size": map(amount, shifts.size),
        },
        Whole(len(first), "shifts", "shifts.csv", "shift_table()"),
    )
    series = pd.DataFrame({"unit": timeline.span(first)[0], "column": shifts.columns})
    drawn = series.drop_duplicates().index[: _SHIFTS_DRAWN * in_memory(result.table.values)]
    for place, k in enumerate(drawn, 1):
        j, own = shifts.columns[k], shifts.columns == shifts.columns[k]
        flags, far = found.signs[:, j] != 0, np.abs(found.scores[:, j]) >= result.threshold
        far[shifts.first[own]] = True
        marks = {"shifted": far & ~flags, "flagged": flags}
        caption = "The squares are far from what was expected, but are taken as a real change."
        yield flagged.column(f"shift_{place}", shifts.first[k], j, marks, caption)


def _stale(result: Verdict) -> Iterator[Table]:
    runs = result.stale_table().sort_values("length", ascending=False, kind="stable")
    yield Table.of(
        "Stale values",
        "Here a column stayed the same for far longer than is its habit, as when a feed freezes. "
        "These cells are among those flagged.",
        {
            "Column": map(label_text, runs["column"]),
            "From": map(label_text, runs["first"]),
            "To": map(label_text, runs["last"]),
            "Rows": runs["length"],
            "Value": map(exact, runs["value"]),
        },
        Whole(len(runs), "runs, longest first", "stale.csv", "stale_table()"),
    )


def _events(result: Verdict) -> Iterator[Table]:
    events = result.event_table().sort_values("noise", ascending=False, kind="stable")
    rows, columns = events[events["axis"] == "row"], events[events["axis"] == "column"]
    yield Table.of(
        "Events, which were left alone",
        "These rows are unusual as a whole, so they are taken as real, and not as errors. Only a "
        "cell that stands out even within its row is flagged. Noise is how far the row's values "
        "stray from the way that the columns usually go together, and the noisiest comes first. "
        "Size is how far they lie from a typical row's.",
        {
            row_heading(result.table.labels): map(label_text, rows["label"]),
            "Noise, against a usual row": map(times, rows["noise"]),
            "Size, against a usual row": map(times, rows["size"]),
            "Mostly in": map(names_text, rows["cells"]),
        },
        Whole(len(rows), "events", "events.csv", "event_table()"),
    )
    yield Table.of(
        "Columns that go their own way",
        "These are very noisy and follow none of the others, so little can be said of their cells.",
        {
            "Column": map(label_text, columns["label"]),
            "Noise, against a usual column": map(times, columns["noise"]),
        },
        Whole(len(columns), "columns", "events.csv", "event_table()"),
    )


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
    whole = Whole(result.pca.rank, "components", attribute="pca")
    yield low_rank.components(result.pca)._replace(whole=whole)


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


ANSWER = (findings,)
DETAILS = column_kinds, _audit, _split, _solver, _components
SOLVER = (_solver,)
