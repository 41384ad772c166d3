"""What is particular to a completed table, in sentences and in figures."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._columns.kinds import KINDS

if TYPE_CHECKING:
    from rankfold._completion.table import TableCompletion

MODELS = {
    "bayes": "a Bayesian factor model of rank {fit.rank}",
    "als": "ridge-penalised factors of rank {fit.rank}",
    "covariance": "the other cells of their {line}, by the covariance model",
    "temporal": "neighbouring dates and the other series, by the temporal model",
    "nuclear": "the matrix of least nuclear norm, which has rank {fit.rank}",
    "image": "the pixels around them",
}
_PLURALS = {
    "number": "numbers",
    "count": "counts",
    "ordinal": "ordered scales",
    "category": "categories",
    "label": "labels, which were left as they are",
}
_NAMED, _LISTED = 5, 1000


def headline(fit: TableCompletion) -> str:
    (m, n), gaps = fit.shape, math.prod(fit.shape) - fit.observed
    model = MODELS[fit.method].format(fit=fit, line="column" if m < n else "row")
    if not gaps:
        return f"These {m:,} × {n:,} cells have no gap. New rows' gaps can be filled from {model}."
    if fit.method == "covariance" and min(m, n) == 1:
        model = "their column's mean, since there is nothing else to go by"
    return f"Filled {gaps:,} of {m:,} × {n:,} cells ({gaps / (m * n):.1%}) from {model}."


def notes(fit: TableCompletion) -> list[str]:
    kinds, lines = fit.kinds, []
    groups = {kind: [str(name) for name in kinds if kinds[name] == kind] for kind in KINDS}
    if len(groups["number"]) < len(kinds):
        found = (f"{_PLURALS[kind]} ({_some(names)})" for kind, names in groups.items() if names)
        lines.append(f"The columns were taken as {'; '.join(found)}.")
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


def _some(names: list[str]) -> str:
    shown = ", ".join(names[:_NAMED])
    return f"{shown} and {len(names) - _NAMED:,} more" if len(names) > _NAMED else shown
