"""One HTML file that holds a result's whole report, and asks nothing of the network."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.resources import files
from os import PathLike
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from rankfold import __version__
from rankfold._core.result import Result, RowsAbsentError
from rankfold._files.atomic import atomic_path
from rankfold._report.parts import presenter
from rankfold._report.text import as_text

# Text stays text, which is quicker to write than outlines and lets the browser find a font for
# any script. The rest keeps a user's own Matplotlib settings from breaking the page.
_DRAWING: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.image_inline": True,
    "text.usetex": False,
    "text.parse_math": True,
}


def write_report(
    result: Result, path: str | PathLike[str], source: Mapping[str, str] | None = None
) -> None:
    """Write the page. `source` says where the data came from, and is listed with the settings."""
    parts, summary = presenter(result), result.summary()
    settings = summary.pop("settings", {})
    # The page has its own section for these.
    summary.pop("audit", None)
    with matplotlib.rc_context(_DRAWING), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        pictures = [(picture, _embed(picture.figure)) for picture in _shown(parts.pictures, result)]
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["text"] = as_text
    template = files("rankfold._report").joinpath("page.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        title=parts.TITLE,
        finding=result.describe(),
        convergence=result.convergence,
        pictures=pictures,
        tables=[table for table in _shown(parts.tables, result) if table.rows],
        claims=dict(_shown(lambda result: parts.claims(result).items(), result)),
        settings=[*((k, v) for k, v in (source or {}).items() if v), *_flatten(settings)],
        figures=list(_flatten(summary)),
        version=__version__,
    )
    with atomic_path(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _shown(parts: Callable[[Any], Iterable[Any]], result: Result) -> Iterator[Any]:
    """Of a model that was saved without its data, the parts before the first that needs them."""
    with suppress(RowsAbsentError):
        yield from parts(result)


def _embed(figure: Figure) -> str:
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()


def _flatten(summary: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Name nested values by their path. Lists of records are left to the tables above."""
    for name, value in summary.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}: ")
        elif not (isinstance(value, list) and value and isinstance(value[0], Mapping)):
            shown = " × ".join(map(as_text, value)) if name == "shape" else value
            yield f"{prefix}{name}", shown
