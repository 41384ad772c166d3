"""The saved `Screen` of a decomposition: all that judges a new row."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np

from rankfold._columns.skew import Straightening
from rankfold._files.saved.reader import POSITIVE, Reader
from rankfold._files.saved.table import read_schema, write_schema
from rankfold._screening.component_model import ComponentModel, Noise
from rankfold._screening.events import Events, RowRule, Usual
from rankfold._screening.screen import Screen
from rankfold._screening.series import Series
from rankfold._screening.shapes import Shapes
from rankfold._screening.stale import Runs
from rankfold._screening.student_model import Category, StudentModel
from rankfold._screening.threshold import Threshold


def write(screen: Screen) -> dict[str, Any]:
    shapes, model, rule, series = screen.shapes, screen.model, screen.rule, screen.series
    if isinstance(model, ComponentModel):
        models = {"factors": _fields(model, "Vt mean deviations") | asdict(model.noise)}
    else:
        categories = [each._asdict() for each in model.categories]
        numbers = _fields(model, "numbers mean precision caution floor")
        models = {"regression": numbers | {"categories": categories}}
    return {
        "schema": write_schema(screen.schema),
        "whole": screen.whole,
        "shapes": _fields(shapes, "center scale mass share floor least muted")
        | asdict(shapes.bend),
        **models,
        "widths": screen.widths,
        "usual": {"middle": rule.middle, "noise": asdict(rule.noise), "size": asdict(rule.size)},
        "threshold": asdict(screen.threshold),
        "broken": write_events(screen.broken, True),
        "series": series
        and _fields(series, "variance least stale_from returns")
        | {"open_runs": write_runs(series.open_runs, True)},
    }


def read(saved: Reader) -> Screen:
    schema, shapes = read_schema(saved.part("schema")), _read_shapes(saved.part("shapes"))
    n, usual, threshold = saved.sizes["n"], saved.part("usual"), saved.part("threshold")
    linear = saved.has("factors")
    model = (
        _read_factors(saved.part("factors")) if linear else _read_table(saved.part("regression"))
    )
    limits = (
        Usual(part.number("typical", POSITIVE), part.number("limit", 1, allow="inf"))
        for part in (usual.part("noise"), usual.part("size"))
    )
    return Screen(
        schema,
        saved.array("whole", "n", dtype=np.bool_),
        shapes,
        model,
        saved.array("widths", "2 n", POSITIVE) if saved.has("widths") else None,
        RowRule(usual.array("middle", "k"), model.breadth, *limits),
        read_events(saved.part("broken", along=n, n=n), data=False),
        Threshold(
            threshold.number("score", POSITIVE),
            threshold.number("rate", POSITIVE, 1),
            threshold.number("tails", POSITIVE, allow="inf"),
            threshold.number("width", POSITIVE),
        ),
        _read_series(saved.part("series")) if saved.has("series") else None,
    )


def write_events(events: Events, data: bool) -> dict[str, Any]:
    return {"count": len(events.positions), **(events._asdict() if data else {})}


def read_events(saved: Reader, data: bool) -> Events:
    """They lie `along` an axis of that size, and may have been left out if they are `data`."""
    saved.count("count", 0, saved.sizes["along"], size="e")
    return Events(
        saved.indices("positions", "e", "along", data=data),
        saved.array("noise", "e", 0, allow="inf", data=data),
        saved.array("size", "e", 0, allow="inf", data=data),
        saved.indices("cells", "e 5", "n", low=-1, data=data),
    )


def write_runs(runs: Runs, data: bool) -> dict[str, Any]:
    return {"count": len(runs.columns), **(runs._asdict() if data else {})}


def read_runs(saved: Reader, rows: int) -> Runs:
    """Runs that end within so many rows. Those of the fitted rows may have been left out."""
    saved.count("count", size="runs")
    data = rows > 0
    runs = Runs(
        saved.indices("columns", "runs", "n", data=data),
        saved.indices("starts", "runs", rows, low=0 if data else -(2**40), data=data),
        saved.indices("lengths", "runs", 2**40, low=1, data=data),
        saved.array("values", "runs", data=data),
    )
    if saved.has("starts"):
        saved.require((runs.starts + runs.lengths <= rows).all(), "lengths", "pass the last row")
    return runs


def _fields(value: Any, names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names.split()}


def _read_shapes(saved: Reader) -> Shapes:
    return Shapes(
        saved.array("center", "n"),
        saved.array("scale", "n", POSITIVE),
        Straightening(saved.array("origin", "n"), saved.array("unit", "n", 0)),
        saved.array("mass", "n", allow="nan"),
        saved.array("share", "n", 0, 1),
        saved.array("floor", "n", 0),
        saved.array("least", "n", allow="inf"),
        saved.array("muted", "n", dtype=np.bool_),
    )


def _read_factors(saved: Reader) -> ComponentModel:
    noise = Noise(
        saved.array("columns", "n", POSITIVE),
        saved.array("floor", "n", 0),
        saved.array("flat", "n", dtype=np.bool_),
        saved.number("spread", 0),
    )
    Vt = saved.array("Vt", "k n", -1.01, 1.01, dtype=np.float64)
    return ComponentModel(Vt, saved.array("mean", "k"), saved.array("deviations", "k", 0), noise)


def _read_table(saved: Reader) -> StudentModel:
    n, numbers, categories = saved.sizes["n"], saved.indices("numbers", "k", "n"), []
    for part in saved.parts("categories"):
        levels, counts = (
            part.array("levels", "levels"),
            part.indices("counts", "levels", 2**40, low=1),
        )
        part.require(len(levels), "levels", "are none")
        categories.append(
            Category(
                part.count("column", 0, n - 1), levels, counts, part.array("effects", "levels k")
            )
        )
    precision = saved.array("precision", "k k")
    saved.require(len(numbers) and np.linalg.eigvalsh(precision)[0] > 0, "precision", "is no law's")
    caution, floor = saved.array("caution", "k", 1), saved.array("floor", "k", 0)
    return StudentModel(
        n, numbers, saved.array("mean", "k"), precision, caution, floor, tuple(categories)
    )


def _read_series(saved: Reader) -> Series:
    return Series(
        saved.array("variance", "n", 0, dtype=np.float64),
        saved.array("least", "n", POSITIVE),
        saved.indices("stale_from", "n", 2**41, low=2),
        read_runs(saved.part("open_runs"), 0),
        saved.array("returns", "n", 0),
    )
