"""A completion in sentences and in figures."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from rankfold._completion.completion import Completion

_NAMED, _LISTED = 5, 100
# Observed cells times the rank, up to which a summary waits for the test of single cells.
_QUICK_TEST = 2e6
_SAMPLE = 100_000


def sentences(fit: Completion) -> list[str]:
    lines = [fit._headline()]
    lines.append(repr(fit.validation) if fit.validation else "There are too few cells to validate.")
    rows, columns = fit.spikes
    if len(rows):
        lines.append(
            f"Lone cells far beyond their columns were kept, but not learnt from: {len(rows):,}, "
            f"the first in row {_names(fit, rows[:1], 0)}, column {_names(fit, columns[:1], 1)}."
        )
    if fit.certificate is not None:
        lines.append(f"Its nuclear norm is within {fit.certificate.gap:.1e} of the least possible.")
    return lines + _open_questions(fit) if _has_pattern(fit) else lines


def figures(fit: Completion) -> dict[str, Any]:
    found = {
        "shape": list(fit.shape),
        "observed": fit.observed,
        "method": fit.method,
        "rank": fit.rank,
        "noise": fit.noise,
        "validation": fit.validation and fit.validation.to_dict(),
        "settings": fit.settings,
    }
    if fit.certificate is not None:
        found["certificate"] = fit.certificate.summary()
    if _has_pattern(fit):
        rows, columns = fit.undetermined.rows, fit.undetermined.columns
        found["undetermined"] = {
            "row_count": len(rows),
            "rows": fit.labels.names(rows[:_LISTED], 0),
            "column_count": len(columns),
            "columns": fit.labels.names(columns[:_LISTED], 1),
            "blocks": fit.undetermined.blocks,
            "share_of_missing": _free_share(fit),
        }
    return found


def _has_pattern(fit: Completion) -> bool:
    """Whether it makes sense, and is possible, to ask which cells are determined."""
    return fit.method != "image" and fit.has_rows and fit.undetermined is not None


def _open_questions(fit: Completion) -> list[str]:
    """Name what the observed cells leave undetermined."""
    found, lines = fit.undetermined, []
    nouns = ("Rows", "Columns") if fit.is_table else ("Users", "Items")
    empty = fit.unknowable
    if len(empty):
        lines.append(f"{nouns[1]} with no value, which are unknowable: {_names(fit, empty, 1)}.")
    for axis, few in enumerate([found.rows, np.setdiff1d(found.columns, empty)]):
        if len(few):
            reason = f"with too few cells to be determined at rank {found.rank}"
            names = _names(fit, few, axis)
            lines.append(f"{nouns[axis]} {reason}: {len(few):,}, namely {names}.")
    if found.blocks and found.blocks > 1:
        rows, columns = (
            np.flatnonzero(found.row_blocks == 1),
            np.flatnonzero(found.column_blocks == 1),
        )
        lines.append(
            f"The cells fall into {found.blocks:,} unconnected blocks, and none between two blocks "
            f"is determined. The second largest holds {nouns[0].lower()} {_names(fit, rows, 0)} "
            f"and {nouns[1].lower()} {_names(fit, columns, 1)}."
        )
    if share := _free_share(fit):
        lines.append(f"In all, {share * 100:.3g}% of the missing cells are undetermined.")
    elif share == 0 and not lines:
        lines.append(f"No missing cell was found to be undetermined at rank {found.rank}.")
    return lines


def _free_share(fit: Completion) -> float | None:
    """The undetermined share of the missing cells, from a sample if they are many."""
    size, observed = math.prod(fit.shape), fit.observed
    if observed * fit.rank > _QUICK_TEST or observed == size or fit.undetermined.blocks is None:
        return None
    sample = (
        np.random.default_rng(0).integers(size, size=_SAMPLE) if size > _SAMPLE else np.arange(size)
    )
    pinned = fit.undetermined.pinned(*np.divmod(sample, fit.shape[1]))
    return min(float(np.mean(~pinned)) * size / (size - observed), 1.0)


def _names(fit: Completion, positions: np.ndarray, axis: int) -> str:
    named = ", ".join(map(str, fit.labels.names(positions[:_NAMED], axis)))
    return f"{named} and {len(positions) - _NAMED:,} more" if len(positions) > _NAMED else named
