"""A saved `LowRank`."""

from __future__ import annotations

from typing import Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.rank_choice import RankChoice
from rankfold._engine.linalg import column_means
from rankfold._files.saved.common import read_common, read_settings, upgrade_common, write_common
from rankfold._files.saved.reader import Reader

_FIGURES = ("error", "error_is_estimate", "filled_cells", "settings")
_CHOICE = ("rank", "reason", "spectrum", "threshold", "equalised")


def write(fit: LowRank, data: bool) -> dict[str, Any]:
    return {
        "rows": fit.shape[0],
        "U": fit.left if data else None,
        "U_mean": column_means(fit.left) if fit.left_mean is None and not data else fit.left_mean,
        "s": fit.values,
        "Vt": fit.right,
        "center": fit.origin,
        "scale": fit.units,
        "choice": fit.choice and {key: getattr(fit.choice, key) for key in _CHOICE},
        **{key: getattr(fit, key) for key in _FIGURES},
        **write_common(fit, data),
    }


def read(saved: Reader) -> LowRank:
    saved.count("rows", 1, size="m")
    # Orthonormal rows and columns have no cell above 1.
    Vt = saved.array("Vt", "k n", -1.01, 1.01)
    needs_mean = saved.has("U_mean") or not saved.has("U")
    units = saved.array("scale", "n", 0) if saved.has("scale") else None
    saved.require(units is None or units.all(), "scale", "holds a zero")
    return LowRank(
        left=saved.array("U", "m k", -1.01, 1.01, data=True),
        values=saved.array("s", "k", 0),
        right=Vt,
        origin=saved.array("center", "n"),
        units=units,
        error=saved.number("error", 0, 1e6),
        choice=_read_choice(saved.part("choice")) if saved.has("choice") else None,
        error_is_estimate=saved.flag("error_is_estimate"),
        filled_cells=saved.count("filled_cells"),
        settings=read_settings(saved),
        left_mean=saved.array("U_mean", "k", -1.01, 1.01).astype(np.float64)
        if needs_mean
        else None,
        **read_common(saved),
    )


def upgrade(old: dict[str, Any]) -> dict[str, Any]:
    return {
        "rows": len(old["left"]),
        "U": old["left"],
        "s": old["values"],
        "Vt": old["right"],
        "center": old["origin"],
        "choice": old["choice"],
        **{key: old[key] for key in _FIGURES},
        **upgrade_common(old),
    }


def _read_choice(saved: Reader) -> RankChoice:
    return RankChoice(
        saved.count("rank"),
        saved.text("reason"),
        saved.array("spectrum", "spectrum", 0, allow="inf"),
        saved.number("threshold", 0, allow="nan inf"),
        saved.flag("equalised"),
    )
