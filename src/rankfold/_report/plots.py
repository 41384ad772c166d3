"""The figures of a result, by name."""

from __future__ import annotations

from matplotlib.figure import Figure

from rankfold._core.result import Result
from rankfold._report.parts import presenter


def plot(result: Result) -> dict[str, Figure]:
    """The figures of the result's report. Each name is safe to use as a file name."""
    return {picture.name: picture.figure for picture in presenter(result).pictures(result)}
