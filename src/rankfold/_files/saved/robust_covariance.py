"""A saved `RobustCovariance`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np

from rankfold._columns.scaling import ColumnScale
from rankfold._columns.skew import Straightening
from rankfold._covariance.ellipsoid import Ellipsoid
from rankfold._covariance.judge import Judge
from rankfold._covariance.reading import Reading
from rankfold._covariance.result import RobustCovariance
from rankfold._covariance.student.cells import CellRule
from rankfold._covariance.tails import Tails
from rankfold._covariance.units import Units
from rankfold._files.saved.common import read_common, upgrade_common, write_common
from rankfold._files.saved.reader import POSITIVE, Reader

_UNITS = ("origin", "scales", "resolution")
_ELLIPSOID = ("mean", "axes", "variances", "ridge")
_READING = ("judged", "blur", "groups", "levels", "shares", "effects")
_FIGURES = ("cutoff", "log_det", "shrinkage", "support_is_masked")


def write(fit: RobustCovariance, data: bool) -> dict[str, Any]:
    by_row = {
        "scaled": fit.rows,
        "support": fit.support_mask,
        "distances": fit.row_distances,
        "bad_cells": fit.bad_mask,
    }
    tails, rule, reading = fit.judge.tails, fit.judge.rule, fit.judge.reading
    return {
        "rows": fit.shape[0],
        **(by_row if data else {}),
        **_take(fit.units, _UNITS),
        **_take(fit.ellipsoid, _ELLIPSOID),
        **_take(fit, (*_FIGURES, "reason")),
        "student": tails and rule and asdict(tails) | rule._asdict(),
        "reading": reading and _write_reading(reading) | _take(fit.judge.ellipsoid, _ELLIPSOID),
        **write_common(fit, data),
    }


def read(saved: Reader) -> RobustCovariance:
    saved.count("rows", 1, size="m")
    units = Units(
        saved.array("origin", "n", dtype=np.float64),
        saved.array("scales", "n", POSITIVE, dtype=np.float64),
        saved.number("resolution", POSITIVE),
    )
    judged = ellipsoid = _read_ellipsoid(saved, "k", "n", units.resolution)
    reading = tails = rule = bad = None
    if saved.has("reading"):
        reading = _read_reading(saved.part("reading"))
        judged = _read_ellipsoid(saved.part("reading"), "j", "j", units.resolution)
    if saved.has("student"):
        law = saved.part("student")
        cells = law.count("cells", 1, len(judged.mean))
        tails = Tails(cells, law.number("freedom", 1), law.number("scale", POSITIVE))
        rule = CellRule(law.number("cut", 0), law.count("allowance"))
        bad = saved.array("bad_cells", "m n", dtype=np.bool_, data=True)
    return RobustCovariance(
        units=units,
        ellipsoid=ellipsoid,
        judge=Judge(judged, reading, tails, rule),
        rows=saved.array(
            "scaled", "m n", allow="nan" if tails else "", dtype=np.float64, data=True
        ),
        support_mask=saved.array("support", "m", dtype=np.bool_, data=True),
        bad_mask=bad,
        row_distances=saved.array("distances", "m", 0, data=True),
        cutoff=saved.number("cutoff", 0),
        log_det=saved.number("log_det", allow="inf"),
        shrinkage=saved.number("shrinkage", 0, 1),
        support_is_masked=saved.flag("support_is_masked"),
        reason=saved.text("reason"),
        **read_common(saved),
    )


def upgrade(old: dict[str, Any]) -> dict[str, Any]:
    ellipsoid = old["ellipsoid"]
    return {
        "rows": len(old["rows"]),
        "scaled": old["rows"],
        "support": old["support_mask"],
        "distances": old["row_distances"],
        "reason": "",
        **{key: ellipsoid["units"][key] for key in _UNITS},
        **{key: ellipsoid[key] for key in _ELLIPSOID},
        **{key: old[key] for key in _FIGURES},
        **upgrade_common(old),
    }


def _take(source: Any, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: getattr(source, key) for key in keys}


def _read_ellipsoid(saved: Reader, rank: str, width: str, resolution: float) -> Ellipsoid:
    return Ellipsoid(
        saved.array("mean", width, dtype=np.float64),
        saved.array("axes", f"{rank} {width}", -1.01, 1.01, dtype=np.float64),
        saved.array("variances", rank, 0, dtype=np.float64),
        resolution,
        saved.number("ridge", 0),
    )


def _write_reading(reading: Reading) -> dict[str, Any]:
    return _take(reading, _READING) | asdict(reading.bend) | asdict(reading.scale)


def _read_reading(saved: Reader) -> Reading:
    levels = saved.array("levels", "2 g")
    saved.require((levels[0] != levels[1]).all(), "levels", "must differ")
    return Reading(
        judged=saved.indices("judged", "j", "n"),
        bend=Straightening(saved.array("origin", "j"), saved.array("unit", "j", 0)),
        scale=ColumnScale(saved.array("center", "j"), saved.array("scale", "j", POSITIVE)),
        blur=saved.array("blur", "j", 0),
        groups=saved.indices("groups", "g", "n"),
        levels=levels,
        shares=saved.array("shares", "g", 0, 1),
        effects=saved.array("effects", "g j"),
    )
