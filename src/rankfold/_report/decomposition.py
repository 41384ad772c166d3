"""The report of robust PCA: the split, the cells and events that stand out, and the audit."""

from __future__ import annotations

from collections.abc import Iterator

from rankfold._core.result import Absent
from rankfold._report import certificate, charts, low_rank, matrices
from rankfold._report.parts import TOP, Claims, Picture, Table
from rankfold._report.pixels import shrink_note
from rankfold._report.text import label_text
from rankfold._screening.decomposition import Decomposition

TITLE = "Robust PCA"


def pictures(result: Decomposition) -> Iterator[Picture]:
    if isinstance(result.data, Absent):
        yield low_rank.scree_picture(result.pca)
    L, S = result._low_rank, result._sparse
    yield from certificate.split_pictures(result.data, L, S, result.labels)
    yield _outlier_picture(result)
    yield low_rank.scree_picture(result.pca)
    yield from charts.convergence_picture(result.convergence, charts.ESTIMATED)


def _outlier_picture(result: Decomposition) -> Picture:
    axes = matrices.marks_chart("Outlier map", result._findings.signs, result._names, "flagged")
    caption = (
        f"The {result.audit.outliers:,} cells flagged as more than noise, at a false-discovery "
        f"rate of {100 * result.false_discovery_rate:g}%.{shrink_note(result.shape)}"
    )
    return charts.picture("outliers", axes, caption)


def tables(result: Decomposition) -> Iterator[Table]:
    cells = result.outlier_table(TOP)
    yield Table(
        "Outlying cells",
        f"The worst {len(cells)} of {result.audit.outliers:,}. A score is the distance from the "
        "expected value, in deviations of that row's and column's noise.",
        ("Row", "Column", "Value", "Expected", "Score"),
        [
            (label_text(row), label_text(column), *figures)
            for row, column, *figures in cells.itertuples(index=False)
        ],
    )
    events = result.event_table()
    yield Table(
        "Events",
        f"The first {min(len(events), TOP)} of {len(events):,} whole rows or columns that break "
        "the model. Only a cell that stands out from the rest of its event is flagged.",
        ("Kind", "Label", "Noise, times the typical", "Size, times the typical", "Mostly in"),
        [
            (axis, label_text(label), *figures, ", ".join(map(label_text, cells)))
            for axis, label, *figures, cells in events[:TOP].itertuples(index=False)
        ],
    )
    if len(runs := result.stale_table()):
        yield Table(
            "Stale values",
            f"The longest {min(len(runs), TOP)} of {len(runs):,} runs in which a column's value "
            "stayed the same for longer than is its habit. Their cells are flagged.",
            ("Column", "From", "To", "Rows", "Value"),
            [
                (*map(label_text, labels), length, value)
                for *labels, length, value in runs.nlargest(TOP, "length").itertuples(index=False)
            ],
        )
    yield from low_rank.tables(result.pca)


def claims(result: Decomposition) -> Claims:
    return result.audit.sections()
