"""What is particular to a completed table, in sentences and in figures."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._columns.kinds import KINDS
from rankfold._completion.table_pattern import rows_with_under
from rankfold._core.wording import NAMED, count, listing, percent

if TYPE_CHECKING:
    from rankfold._completion.table import TableCompletion

MODELS = {
    "bayes": "patterns that the rows share (a Bayesian factor model of rank {fit.rank})",
    "als": "patterns that the rows share (ridge-penalised factors of rank {fit.rank})",
    "covariance": "the other cells of their {line} (the covariance model)",
    "temporal": "their neighbours in order, and the rest of the table (the temporal model)",
    "nuclear": "the simplest table that fits the rest (least nuclear norm, rank {fit.rank})",
    "image": "the pixels around them",
}
KIND_NAMES = {
    "number": ("number", "numbers"),
    "count": ("count", "counts or whole amounts"),
    "ordinal": ("ordered scale", "ordered scales"),
    "category": ("category", "categories"),
    "label": ("label", "labels, which were left as they are"),
}
_LISTED = 1000


def headline(fit: TableCompletion) -> str:
    (m, n), gaps = fit.shape, math.prod(fit.shape) - fit.observed
    model = MODELS[fit.method].format(fit=fit, line="column" if m < n else "row")
    if not gaps:
        return f"These {m:,} × {n:,} cells have no gap. New rows' gaps can be filled from {model}."
    if fit.method == "covariance" and min(m, n) == 1:
        model = "their column's mean, since there is nothing else to go by"
    share = percent(gaps / (m * n))
    if fit.method == "image":
        return f"Filled the missing {share} of the picture from the pixels around it."
    return f"Filled {count(gaps, 'gap')} ({share} of {m:,} × {n:,} cells) from {model}."


def notes(fit: TableCompletion) -> list[str]:
    kinds, lines = fit.kinds, []
    groups = {kind: [name for name in kinds if kinds[name] == kind] for kind in KINDS}
    if len(groups["number"]) < len(kinds) and fit.method != "image":
        found = (
            f"{KIND_NAMES[kind][1]} ({listing(names)})" for kind, names in groups.items() if names
        )
        lines.append(f"The columns were taken as {'; '.join(found)}.")
    by_row = fit.method == "covariance" and fit.has_rows
    if by_row and len(empty := rows_with_under(fit.table.values, 1)):
        names = listing(fit.labels.names(empty[:NAMED], 0), len(empty))
        lines.append(
            f"Nothing is known of {count(len(empty), 'row')}, filled with typical values: {names}."
        )
    if fit.codec.bounds is not None or fit.table.limits is not None:
        lines.append(
            "Gaps with limits were filled within them. No known cell can test those fills."
        )
    return lines


def figures(fit: TableCompletion) -> dict[str, Any]:
    """Only the columns that are not plain numbers are listed."""
    kinds = [(str(name), kind) for name, kind in fit.kinds.items() if kind != "number"]
    found: dict[str, Any] = {"kinds": dict(kinds[:_LISTED])}
    if fit.sampled is not None:
        found["sampled_rows"] = int(np.size(fit.sampled))
    return found
