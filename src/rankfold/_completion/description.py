"""A completion in sentences and in figures."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._core.wording import NAMED, count, listing, percent

if TYPE_CHECKING:
    from rankfold._completion.completion import Completion

# Only these models leave a cell open by their rank. The others' intervals say all that there is.
LOW_RANK = ("bayes", "als", "nuclear")

_LISTED = 100
# Observed cells times the rank, up to which a summary waits for the test of single cells.
_QUICK_TEST = 2e6
_SAMPLE = 100_000


def sentences(fit: Completion) -> list[str]:
    untested = "There are too few known cells to test the fills."
    lines = [fit._headline(), repr(fit.validation) if fit.validation else untested]
    rows, columns = fit.spikes
    if len(rows):
        lines.append(
            f"The model ignored {count(len(rows), 'value')} far out of line, but the table "
            f"keeps every value. The first is in row {_names(fit, rows[:1], 0)}, "
            f"column {_names(fit, columns[:1], 1)}."
        )
    if fit.certificate is not None:
        gap = percent(fit.certificate.gap)
        lines.append(f"It is proved to be within {gap} of the simplest such table.")
    if fit.method != "image" and len(empty := fit.unknowable):
        noun = "Columns" if fit.is_table else "Items"
        lines.append(f"{noun} with no value, which are unknowable: {_names(fit, empty, 1)}.")
    if fit.method != "covariance" and _has_pattern(fit):
        lines += _open_questions(fit)
    return lines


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
    """Name what the known cells leave open. Most users and items of ratings have few cells."""
    found, lines, by_rank = fit.undetermined, [], fit.is_table and fit.method in LOW_RANK
    nouns = ("rows", "columns") if fit.is_table else ("users", "items")
    thin = found.rows, np.setdiff1d(found.columns, fit.unknowable)
    for axis, few in enumerate(thin if by_rank or fit.method == "temporal" else ()):
        if len(few):
            lines.append(
                f"Too few cells are known in {count(len(few), nouns[axis][:-1])} to pin down the "
                f"gaps there, so those fills are guesses: {_names(fit, few, axis)}."
            )
    if found.blocks and found.blocks > 1 and (by_rank or not fit.is_table):
        rows, columns = (np.flatnonzero(of == 1) for of in (found.row_blocks, found.column_blocks))
        lines.append(
            f"The known cells fall into {found.blocks:,} unconnected blocks, so any fill between "
            f"two blocks is a guess. The second largest holds {nouns[0]} {_names(fit, rows, 0)} "
            f"and {nouns[1]} {_names(fit, columns, 1)}."
        )
    if by_rank and (share := _free_share(fit)):
        lines.append(f"In all, {percent(share)} of the fills are guesses, marked as undetermined.")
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
    return listing(fit.labels.names(positions[:NAMED], axis), len(positions))
