"""A saved completion of series: the unordered one, with the temporal model beside it."""

from __future__ import annotations

from typing import Any

from rankfold._completion.order_result import SeriesCompletion
from rankfold._completion.table import TableCompletion
from rankfold._files.saved import completion, temporal
from rankfold._files.saved.common import read_convergence, write_convergence
from rankfold._files.saved.reader import Reader


def write(fit: SeriesCompletion, data: bool) -> dict[str, Any]:
    """New rows have no neighbours, so without the data only the unordered model is of use."""
    unordered = {"unordered": completion.write(fit.unordered, data)}
    if not data:
        return unordered
    assert fit.joint
    return {
        **unordered,
        "joint": temporal.write(fit.joint),
        **completion.write_assessment(fit.assessment),
        "convergence": write_convergence(fit.convergence),
    }


def read(saved: Reader) -> TableCompletion:
    unordered = completion.read(saved.part("unordered"))
    if not saved.has("joint"):
        return unordered
    saved.require(unordered.has_rows, "joint", "has no rows")
    joint = temporal.read(saved.part("joint"), unordered.codec.encoding.starts)
    assessment = completion.read_assessment(saved, unordered.table.schema)
    run = read_convergence(saved.part("convergence"))
    return SeriesCompletion.of(unordered, joint, lambda: assessment, run)
