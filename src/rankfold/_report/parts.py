"""What a report is made of, and the module that supplies the parts of each kind of result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import numpy as np

from rankfold._core.labels import LINES, Labels
from rankfold._core.result import Result
from rankfold._core.wording import NAMED, count, listing
from rankfold._report.text import as_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A list is whole up to this many lines. The rest are in the result and its files.
MOST = 5000

# Sentences on how far to trust a result, under headings such as these.
Claims = dict[str, list[str]]
PROVED, OBSERVED, UNSHOWN = "Proved", "Observed, not proved", "What this does not show"

_MODULES = {
    "LowRank": "low_rank",
    "TableCompletion": "completion",
    "SeriesCompletion": "completion",
    "RatingsCompletion": "ratings",
    "Decomposition": "decomposition",
    "Certificate": "certificate",
    "RobustCovariance": "covariance",
    "StressResult": "stress",
}


class Picture(NamedTuple):
    """A `photo` keeps its own colours on a dark page."""

    name: str
    figure: Figure
    caption: str
    photo: bool = False


class Whole(NamedTuple):
    """All of a table's lines: how many, and the command's file and the attribute that have them."""

    total: int | np.integer
    noun: str
    file: str = ""
    attribute: str = ""


class Sketch(NamedTuple):
    """A small drawing: a `line` of SVG points, two marks, and the labels of its two `ends`."""

    line: str
    value: Sequence[int]
    expected: Sequence[int]
    ends: Sequence[str]


class Detail(NamedTuple):
    """What a flagged cell of this `column` opens with."""

    column: str
    row: Sequence[str]
    predictors: Sequence[str]
    place: str
    sketch: Sketch | None


class Table(NamedTuple):
    """Any list on a page. The first lines open with their `details`, as far as those go.

    Labels come as text, so that a year or an id is not written as an amount.
    """

    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    whole: Whole | None = None
    details: Sequence[Detail] = ()

    @classmethod
    def of(
        cls,
        title: str,
        note: str,
        columns: Mapping[str, Iterable[Any]],
        whole: Whole | None = None,
        details: Sequence[Detail] = (),
    ) -> Table:
        """From columns by their headings. Only the lines that a page holds are read."""
        rows = islice(zip(*columns.values(), strict=True), MOST)
        return cls(title, note, list(columns), list(rows), whole, details)


class Notes(NamedTuple):
    title: str
    sentences: Sequence[str]


Part = Picture | Table | Notes
Maker = Callable[[Any], Iterable[Part]]


@dataclass(frozen=True)
class Context:
    """What the caller knows and the result does not.

    Attributes
    ----------
    title
        The name of the data.
    source, warnings, conclusions
        What was read, what was warned of, and what is said after the result's own finding.
    files
        Those that lie beside the page.
    finding
        Given where the result is only a means, as for a picture or for new rows. The result's own
        then goes with the technical details.
    answer
        Parts that come before the result's own.
    reword
        Is applied to the result's sentences, which name Python's keywords.
    """

    title: str | None = None
    source: Sequence[str] = ()
    warnings: Sequence[str] = ()
    conclusions: Sequence[str] = ()
    files: Sequence[str] = ()
    finding: Sequence[str] = ()
    answer: Sequence[Part] = ()
    reword: Callable[[str], str] = str


class Presenter(Protocol):
    """What each of the modules above offers.

    `ANSWER` is for an analyst, in plain words. `DETAILS` is folded away, and uses the exact terms.
    The modules of results that can come from a picture or a clip also name their `SOLVER` details.
    """

    KIND: str
    ANSWER: Sequence[Maker]
    DETAILS: Sequence[Maker]
    SOLVER: Sequence[Maker]

    def subject(self, result: Any) -> str: ...
    def claims(self, result: Any) -> Claims: ...


def presenter(result: Result) -> Presenter:
    """Import only this result's module, so that a report never loads another solver."""
    is_picture = getattr(result, "method", None) == "image"
    name = "photos" if is_picture else _MODULES[type(result).__name__]
    return cast(Presenter, import_module(f"rankfold._report.{name}"))


def subject(result: Any) -> str:
    """The best name that a matrix has of its own."""
    return name_matrix(result.shape, result.labels)


def row_heading(labels: Labels) -> str:
    """The command labels a file's rows by their lines, where it finds nothing better."""
    return "Line" if labels.rows is not None and labels.rows.name == LINES else "Row"


def row_note(labels: Labels) -> str:
    """The end of a note, where rows go by their positions or their lines."""
    if row_heading(labels) == "Line":
        return " A row goes by its line in the file, as a spreadsheet numbers it."
    index = labels.rows
    counted = index is None or (type(index).__name__ == "RangeIndex" and index[0] == 0)
    return " Rows are counted from 0." * bool(counted)


def name_matrix(shape: Sequence[int], labels: Labels) -> str:
    """By its columns' names or, failing those, by its rows'."""
    rows, columns = count(shape[0], "row"), count(shape[1], "column")
    for names, others in (labels.columns, rows), (labels.rows, columns):
        if names is not None and names.inferred_type == "string":
            first = [as_text(name, 40) for name in names[:NAMED]]
            return f"{others} of {listing(first, len(names))}"
    return f"{rows} of {columns}"
