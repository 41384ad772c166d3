"""The figures of a result, by name."""

from __future__ import annotations

from matplotlib.figure import Figure

from rankfold._core.result import Result
from rankfold._report.parts import Picture, presenter


def plot(result: Result) -> dict[str, Figure]:
    """The figures of the result's report. Each name is safe to use as a file name."""
    module = presenter(result)
    parts = (part for make in (*module.ANSWER, *module.DETAILS) for part in make(result))
    return {part.name: part.figure for part in parts if isinstance(part, Picture)}
