"""What every kind of result stores alike: its labels, its convergence record and its settings."""

from __future__ import annotations

from typing import Any

import pandas as pd

from rankfold._core.convergence import Convergence, Status
from rankfold._core.labels import Labels
from rankfold._files.saved.reader import Reader

_LIBRARIES = ("pandas", "polars", "pyarrow", "modin", "cudf")


def write_common(result: Any, data: bool) -> dict[str, Any]:
    """The `labels` and the `convergence` of a result."""
    return {
        "labels": write_labels(result.labels, data),
        "convergence": write_convergence(result.convergence),
    }


def read_common(saved: Reader, rows: str = "m", columns: str = "n") -> dict[str, Any]:
    """The same, as keyword arguments. The labels must have the named sizes."""
    return {
        "labels": read_labels(saved.part("labels"), rows, columns),
        "convergence": read_convergence(saved.part("convergence")),
    }


def upgrade_common(old: dict[str, Any]) -> dict[str, Any]:
    return {"labels": old["labels"], "convergence": upgrade_convergence(old["convergence"])}


def write_labels(labels: Labels, data: bool) -> dict[str, Any]:
    rows = labels.rows if data else None
    return {"rows": rows, "columns": labels.columns, "library": labels.library}


def read_labels(saved: Reader, rows: str = "m", columns: str = "n") -> Labels:
    def axis(key: str, size: str) -> pd.Index | None:
        index = saved.value(key, pd.Index | None)
        if index is not None:
            saved.agree(key, size, len(index))
        return index

    library = saved.text("library", _LIBRARIES) if saved.has("library") else None
    return Labels(axis("rows", rows), axis("columns", columns), library)


def write_convergence(run: Convergence) -> dict[str, Any]:
    return {
        "status": run.status.value,
        "iterations": run.iterations,
        "seconds": run.seconds,
        "history": run.history,
        "measure": run.measure,
        "tolerance": run.tolerance,
    }


def read_convergence(saved: Reader) -> Convergence:
    history = saved.array("history", "steps 2", allow="nan inf")
    del saved.sizes["steps"]
    return Convergence(
        Status(saved.text("status")),
        saved.count("iterations"),
        saved.number("seconds", 0),
        history,
        saved.text("measure"),
        saved.number("tolerance", 0),
    )


def upgrade_convergence(old: dict[str, Any]) -> dict[str, Any]:
    return old | {"status": old["status"]["value"]}


def read_settings(saved: Reader, key: str = "settings") -> dict[str, Any]:
    """What a function was asked for. It is only ever shown, so any plain values will do."""
    return saved.value(key, dict)
