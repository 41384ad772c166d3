"""What every result can do: describe itself, and be plotted, reported and saved."""

from __future__ import annotations

import textwrap
from abc import ABC, abstractmethod
from html import escape
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

from rankfold._core.convergence import Convergence

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(ABC):
    """The base of every result. Subclasses are `@dataclass(frozen=True, eq=False, repr=False)`.

    Their fields are what `save` writes, so each holds only an array, a sparse matrix, a pandas
    Index, a scalar, None, an enum, a tuple of these, or another such dataclass.
    """

    convergence: Convergence

    @abstractmethod
    def describe(self) -> list[str]:
        """The finding, in a few plain sentences."""

    @abstractmethod
    def _figures(self) -> dict[str, Any]:
        """This result's own part of `summary`."""

    def summary(self) -> dict[str, Any]:
        """The main figures and the settings, as plain data."""
        run = self.convergence
        return {
            "result": type(self).__name__,
            **self._figures(),
            "convergence": {
                "status": run.status.value,
                "iterations": run.iterations,
                "seconds": run.seconds,
            },
        }

    def plot(self) -> dict[str, Figure]:
        """Matplotlib figures of this result, by name."""
        return _outer("_report.plots").plot(self)

    def report(self, path: str | PathLike[str]) -> None:
        """Write one offline HTML page."""
        _outer("_report.page").write_report(self, path)

    def save(self, path: str | PathLike[str]) -> None:
        """Write this result as one .npz file, which `rankfold.load` opens."""
        _outer("_files.saved.archive").save(self, path)

    def __repr__(self) -> str:
        lines = (
            textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    ")
            for line in self._sentences()
        )
        return "\n".join([type(self).__name__, *lines])

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{escape(line)}</li>" for line in self._sentences())
        return f"<div><strong>{type(self).__name__}</strong><ul>{items}</ul></div>"

    def _sentences(self) -> list[str]:
        if self.convergence.converged:
            return self.describe()
        return [f"The solver stopped short. {self.convergence.status.message}", *self.describe()]


def _outer(module: str) -> Any:
    """The one way back from a result to the layers that are built on it."""
    return import_module(f"rankfold.{module}")
