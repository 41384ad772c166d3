"""The top of a list that a command wrote."""

from __future__ import annotations

import pandas as pd

from rankfold._report.parts import TOP, Table, Whole
from rankfold._report.text import label_text

_WIDEST = 8
_LABELS = ("row", "column", "user", "item", "label", "line", "first", "last")


def head_of(name: str, frame: pd.DataFrame) -> Table:
    shown, rest = frame.iloc[:TOP, :_WIDEST].astype(object), frame.shape[1] - _WIDEST
    header = [label_text(heading) for heading in shown.columns]
    return Table(
        name.replace("_", " ").capitalize(),
        f"{name}.csv has {rest:,} more columns." * (rest > 0),
        header,
        [
            [
                label_text(cell) if heading in _LABELS else cell
                for heading, cell in zip(header, row, strict=True)
            ]
            for row in shown.itertuples(index=False)
        ],
        Whole(len(frame), "lines", f"{name}.csv"),
    )
