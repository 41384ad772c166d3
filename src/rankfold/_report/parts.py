"""What a report is made of, and the module that supplies the parts of each kind of result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from rankfold._core.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Ranked findings past this many are in the result, not on the page.
TOP = 15

# Sentences on how far to trust a result, under headings such as these.
Claims = dict[str, list[str]]
PROVED, OBSERVED, UNSHOWN = "Proved", "Observed, not proved", "Not shown"

_MODULES = {
    "LowRank": "low_rank",
    "TableCompletion": "completion",
    "SeriesCompletion": "series",
    "RatingsCompletion": "ratings",
    "Decomposition": "decomposition",
    "Certificate": "certificate",
    "RobustCovariance": "covariance",
    "StressResult": "stress",
}


class Picture(NamedTuple):
    name: str
    figure: Figure
    caption: str


class Table(NamedTuple):
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Presenter(Protocol):
    """What each of the modules above offers."""

    TITLE: str

    def pictures(self, result: Any) -> Iterable[Picture]: ...
    def tables(self, result: Any) -> Iterable[Table]: ...
    def claims(self, result: Any) -> Claims: ...


def presenter(result: Result) -> Presenter:
    """Import only this result's module, so that a report never loads another solver."""
    return cast(Presenter, import_module(f"rankfold._report.{_MODULES[type(result).__name__]}"))
