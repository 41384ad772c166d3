"""A saved `RobustCovariance`."""

from __future__ import annotations

from typing import Any

import numpy as np

from rankfold._covariance.ellipsoid import Ellipsoid
from rankfold._covariance.estimate import RobustCovariance
from rankfold._covariance.units import Units
from rankfold._files.saved.common import read_common, upgrade_common, write_common
from rankfold._files.saved.reader import POSITIVE, Reader

_UNITS = ("origin", "scales", "resolution")
_ELLIPSOID = ("mean", "axes", "variances", "ridge")
_FIGURES = ("cutoff", "log_det", "shrinkage", "support_is_masked")


def write(fit: RobustCovariance, data: bool) -> dict[str, Any]:
    by_row = {"scaled": fit.rows, "support": fit.support_mask, "distances": fit.row_distances}
    return {
        "rows": fit.shape[0],
        **(by_row if data else {}),
        **{key: getattr(fit.ellipsoid.units, key) for key in _UNITS},
        **{key: getattr(fit.ellipsoid, key) for key in _ELLIPSOID},
        **{key: getattr(fit, key) for key in _FIGURES},
        **write_common(fit, data),
    }


def read(saved: Reader) -> RobustCovariance:
    saved.count("rows", 1, size="m")
    units = Units(
        saved.array("origin", "n", dtype=np.float64),
        saved.array("scales", "n", POSITIVE, dtype=np.float64),
        saved.number("resolution", POSITIVE),
    )
    ellipsoid = Ellipsoid(
        units,
        saved.array("mean", "n"),
        saved.array("axes", "k n", -1.01, 1.01),
        saved.array("variances", "k", 0),
        saved.number("ridge", 0),
    )
    return RobustCovariance(
        ellipsoid=ellipsoid,
        rows=saved.array("scaled", "m n", data=True),
        support_mask=saved.array("support", "m", dtype=np.bool_, data=True),
        row_distances=saved.array("distances", "m", 0, data=True),
        cutoff=saved.number("cutoff", 0),
        log_det=saved.number("log_det", allow="inf"),
        shrinkage=saved.number("shrinkage", 0, 1),
        support_is_masked=saved.flag("support_is_masked"),
        **read_common(saved),
    )


def upgrade(old: dict[str, Any]) -> dict[str, Any]:
    ellipsoid = old["ellipsoid"]
    return {
        "rows": len(old["rows"]),
        "scaled": old["rows"],
        "support": old["support_mask"],
        "distances": old["row_distances"],
        **{key: ellipsoid["units"][key] for key in _UNITS},
        **{key: ellipsoid[key] for key in _ELLIPSOID},
        **{key: old[key] for key in _FIGURES},
        **upgrade_common(old),
    }
