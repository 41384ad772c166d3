"""Tables of what a command found or wrote, beyond its result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rankfold._core.labels import Labels
from rankfold._report.parts import MOST, Table, Whole, row_heading
from rankfold._report.text import amount, label_text

_WIDEST = 8
_LABELS = ("row", "column", "user", "item", "line")
_MEANINGS = {
    "component_1": "Each figure says how much of that shared pattern the row has.",
    "low": "Low to high is meant to hold the true value nine times in ten.",
    "determined": "A fill that is not determined is only a guess.",
    "probability": "A category has the probability that it is right.",
    "distance": "The distance is from the bulk of the rows that the model was fitted to.",
}
RECOMMENDED = (
    "A score puts one user's items in order, the highest first. Unless the lists are by rating, "
    "it is neither a rating nor a chance, and cannot be compared between users."
)
_OURS = (*_LABELS, *_MEANINGS, "value", "score", "high", "outlier")


def column_kinds(result: Any) -> Iterator[Table]:
    """All of those of which a finding names the first few."""
    kinds = {"Column": map(label_text, result.kinds), "Kind": result.kinds.values()}
    whole = Whole(len(result.kinds), "columns", attribute="kinds")
    yield Table.of("What each column was taken for", "", kinds, whole)


def stray_cells(strays: pd.DataFrame, rows: pd.Index) -> Table:
    row, column, text, expected = map(strays.get, strays.columns)
    return Table.of(
        "Cells that are not numbers",
        "Expected is what the rest of the row suggests, and what the cleaned table has there.",
        {
            row_heading(Labels(rows)): map(label_text, row),
            "Column": map(label_text, column),
            "Text": text,
            "Expected": map(amount, expected),
        },
        Whole(len(strays), "cells", "outliers.csv"),
    )


def head_of(name: str, frame: pd.DataFrame, by_line: bool) -> Table:
    """`by_line` shows each row's line in place of its position, for rows that have no labels."""
    names = list(frame.columns)
    if by_line and names.count("line") == 1 and frame["line"].notna().all():
        rest_of = frame.drop(columns=["line", "row"], errors="ignore")
        frame = pd.concat([frame["line"], rest_of], axis=1)
    shown, rest = frame.iloc[:MOST, :_WIDEST].astype(object).fillna(""), frame.shape[1] - _WIDEST
    header = pd.Series([*map(label_text, shown.columns)], dtype=object)
    cells, labels = shown.to_numpy(copy=True), header.isin(_LABELS).to_numpy()
    cells[:, labels] = np.vectorize(label_text, "O")(cells[:, labels])
    return Table(
        name.replace("_", " ").capitalize(),
        " ".join(header.map(_MEANINGS).dropna())
        + RECOMMENDED * (name == "recommendations")
        + f" {name}.csv has {rest:,} more columns." * (rest > 0),
        header.mask(header.isin(_OURS), header.str.capitalize()).tolist(),
        cells.tolist(),
        Whole(len(frame), "lines", f"{name}.csv"),
    )
