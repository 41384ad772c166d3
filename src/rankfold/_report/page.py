"""One HTML file that holds a result's whole report, and asks nothing of the network."""

from __future__ import annotations

import base64
import hashlib
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from itertools import groupby
from numbers import Real
from os import PathLike
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from rankfold import __version__
from rankfold._core.result import Result, RowsAbsentError
from rankfold._files.atomic import atomic_path
from rankfold._report.files import contents
from rankfold._report.parts import Context, Maker, Notes, Part, Table, presenter
from rankfold._report.text import Amount, as_text

# Text stays text, which is quicker to write than outlines and lets the browser find a font for
# any script. The rest keeps a user's own Matplotlib settings from breaking the page.
_DRAWING: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.image_inline": True,
    "text.usetex": False,
    "text.parse_math": True,
}
# The lines that a list shows at first, and the letters that a cell keeps on one line.
_FIRST, _SHORT = 10, 25


def write_report(result: Result, path: str | PathLike[str], context: Context) -> None:
    module, summary = presenter(result), result.summary()
    settings = summary.pop("settings", {})
    # The page has these in sentences.
    summary.pop("audit", None)
    summary.pop("rank_reason", None)
    # What a result says of rows and columns would only mislead beside a picture.
    kind, makers, finding, claims = module.KIND, module.DETAILS, [], {}
    if any(getattr(part, "photo", False) for part in context.answer):
        kind, makers = "Before and after", module.SOLVER
    else:
        finding = [*map(context.reword, result.describe())]
        with suppress(RowsAbsentError):
            for heading, sentences in module.claims(result).items():
                claims[heading] = [*map(context.reword, sentences)]
    with matplotlib.rc_context(_DRAWING), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        answer, whole_answer = _made(() if context.finding else module.ANSWER, result)
        details, whole_details = _made(makers, result)
        if context.finding:
            limits = (Notes(heading, sentences) for heading, sentences in claims.items())
            details = [Notes("The model", finding), *limits, *details]
            finding, claims = list(context.finding), {}
        page = _template(result).render(
            kind=kind,
            title=context.title or module.subject(result),
            context=context,
            finding=[*finding, *context.conclusions],
            convergence=result.convergence,
            answer=_runs([*context.answer, *answer]),
            details=_runs(details),
            lacks_rows=not (whole_answer and whole_details),
            claims={heading: sentences for heading, sentences in claims.items() if sentences},
            settings=list(_flatten(settings)),
            figures=[(name, value) for name, value in _flatten(summary) if not _is_list(value)],
            version=__version__,
        )
    with atomic_path(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _template(result: Result) -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"text": as_text, "embed": _embed, "amounts": _amounts}
    environment.filters["contents"] = partial(contents, result.public_name)
    environment.tests["long"] = lambda text: len(text) > _SHORT
    script = _read("lists.js")
    # The page's policy lets this one script run, and no other.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    fixed = {"script": script, "script_hash": digest, "first": _FIRST}
    return environment.from_string(_read("page.html"), fixed)


def _read(name: str) -> str:
    return files("rankfold._report").joinpath(name).read_text(encoding="utf-8")


def _made(makers: Sequence[Maker], result: Result) -> tuple[list[Part], bool]:
    """The parts, and whether they are all there: a model may have been saved without its data."""
    parts: list[Part] = []
    whole = True
    for make in makers:
        try:
            parts += make(result)
        except RowsAbsentError:
            whole = False
    return parts, whole


def _runs(parts: Iterable[Part]) -> list[tuple[str, list[Part]]]:
    """Neighbours of one kind, since pictures stand side by side. Empty parts are dropped."""
    held = (part for part in parts if getattr(part, "rows", getattr(part, "sentences", True)))
    return [(kind.__name__, list(run)) for kind, run in groupby(held, type)]


def _amounts(table: Table) -> list[bool]:
    """The columns to set against the right edge."""
    return [
        any(isinstance(cell, Real | Amount) and not isinstance(cell, bool) for cell in column)
        for column in zip(*table.rows, strict=True)
    ]


def _is_list(value: Any) -> bool:
    """Lists are left to the page's tables and plots, and to the summary itself."""
    return isinstance(value, list | tuple)


def _embed(figure: Figure) -> str:
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()


def _flatten(summary: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Name nested values by their path."""
    for name, value in summary.items():
        # The keys of these are the user's own column names.
        key = name if prefix == "kinds: " else str(name).replace("_", " ")
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}: ")
        else:
            shown = " × ".join(map(as_text, value)) if name == "shape" else value
            yield f"{prefix}{key}", shown
