"""What every result can do: describe itself, and be plotted, reported and saved."""

from __future__ import annotations

import copy
import textwrap
from abc import ABC, abstractmethod
from html import escape
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from rankfold._core.convergence import Convergence
from rankfold._core.elsewhere import Elsewhere
from rankfold._core.errors import InputError
from rankfold._core.wording import count

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(ABC):
    """The base of every result. Subclasses are `@dataclass(frozen=True, eq=False, repr=False)`."""

    convergence: Convergence

    @property
    def public_name(self) -> str:
        """The class by which users know this result."""
        return type(self).__name__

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
            "result": self.public_name,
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

    def report(self, path: str | PathLike[str], *, title: str | None = None) -> None:
        """Write one offline HTML page. `title` names the data; by default its columns do."""
        _outer("_report.page").write_report(self, path, _outer("_report.parts").Context(title))

    def save(self, path: str | PathLike[str], *, data: bool = True) -> None:
        """Write this result as one .npz file, which `rankfold.load` opens.

        `data=False` keeps only what new rows need: no row of the input, and no row label.
        """
        _outer("_files.saved.archive").save(self, path, data)

    def changed(self, **attributes: Any) -> Self:
        """A copy with other attributes, which keeps all else that has been worked out."""
        found = copy.copy(self)
        vars(found).update(attributes)
        return found

    def __repr__(self) -> str:
        lines = (
            textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    ")
            for line in self._sentences()
        )
        return "\n".join([self.public_name, *lines])

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{escape(line)}</li>" for line in self._sentences())
        return f"<div><strong>{self.public_name}</strong><ul>{items}</ul></div>"

    def _sentences(self) -> list[str]:
        if self.convergence.converged:
            return self.describe()
        return [f"The solver stopped short. {self.convergence.status.message}", *self.describe()]


def since_the_fit(rows: int, what: str) -> list[str]:
    """For a result that has been updated, unless `rows` is 0."""
    learnt = f"It has since learnt from {count(rows, 'more row')}, which it does not hold."
    return [f"{learnt} {what} those of the fitted rows."] * (rows > 0)


class RowsAbsentError(InputError):
    """A model that was saved without its data is asked about its own rows."""


class Absent(Elsewhere):
    """Stands for an array that `save(data=False)` left out. Any use but of its shape says so."""

    def __init__(self, shape: tuple[int, ...], dtype: Any = np.float64) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise RowsAbsentError(
            "This needs the rows that the model learnt from, and it was saved without them, or "
            "updated with others. "
            "Use it on new rows, or load a file from save(path, data=True) or --save-result."
        )

    allocate = sum_blocks = fetch = export = on_host = _refuse
    __array__ = __array_ufunc__ = __array_function__ = __getitem__ = __iter__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


def _outer(module: str) -> Any:
    """The one way back from a result to the layers that are built on it."""
    return import_module(f"rankfold.{module}")
