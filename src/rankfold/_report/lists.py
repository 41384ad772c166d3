"""Tables of what a command found or wrote, beyond its result."""

from __future__ import annotations

import pandas as pd

from rankfold._core.labels import Labels
from rankfold._report.parts import TOP, Amount, Table, Whole, row_heading
from rankfold._report.text import as_text, label_text

_WIDEST = 8
_LABELS = ("row", "column", "user", "item", "label", "line", "first", "last")
_MEANINGS = {
    "expected": "Expected is what the rest of the row suggests.",
    "low": "Low to high is meant to hold the true value nine times in ten.",
    "determined": "A fill that is not determined is only a guess.",
    "probability": "A category has the probability that it is right.",
    "distance": "The distance is from the bulk of the rows that the model was fitted to.",
    "noise": "Noise and size are multiples of a usual row's.",
}
_OURS = (*_LABELS, *_MEANINGS, "value", "score", "high", "size", "outlier")


def stray_cells(strays: pd.DataFrame, rows: pd.Index) -> Table:
    return Table(
        "Cells that are not numbers",
        "Expected is what the rest of the row suggests, and what the cleaned table has there.",
        (row_heading(Labels(rows)), "Column", "Text", "Expected"),
        [
            (label_text(row), label_text(column), text, Amount(as_text(expected, digits=3)))
            for row, column, text, expected in strays[:TOP].itertuples(index=False)
        ],
        Whole(len(strays), "cells", "outliers.csv"),
    )


def head_of(name: str, frame: pd.DataFrame, by_line: bool) -> Table:
    """`by_line` shows each row's line in place of its position, for rows that have no labels."""
    names = list(frame.columns)
    if by_line and names.count("line") == 1 and frame["line"].notna().all():
        rest_of = frame.drop(
            columns=["line", "row" if "row" in names else "label"], errors="ignore"
        )
        frame = pd.concat([frame["line"], rest_of], axis=1)
    shown, rest = frame.iloc[:TOP, :_WIDEST].astype(object).fillna(""), frame.shape[1] - _WIDEST
    header = [label_text(heading) for heading in shown.columns]
    return Table(
        name.replace("_", " ").capitalize(),
        " ".join(_MEANINGS[heading] for heading in header if heading in _MEANINGS)
        + f" {name}.csv has {rest:,} more columns." * (rest > 0),
        [heading.capitalize() if heading in _OURS else heading for heading in header],
        [
            [
                label_text(cell) if heading in _LABELS else cell
                for heading, cell in zip(header, row, strict=True)
            ]
            for row in shown.itertuples(index=False)
        ],
        Whole(len(frame), "lines", f"{name}.csv"),
    )
