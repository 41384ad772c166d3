"""A saved `FactorModel`, which tables and ratings both nest.

Read it from `saved.part(key, m=rows, n=columns)`. Without data, its rows' factors are `Absent`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rankfold._files.saved.reader import POSITIVE, Reader
from rankfold._models.factor.model import FactorModel, Posterior, RowRidge
from rankfold._models.factor.pattern import PatternEffect
from rankfold._models.factor.ridge import pack_regressors

_FIGURES = ("offset", "scale", "noise", "rank")


def write(model: FactorModel, data: bool) -> dict[str, Any]:
    ridge = model.new_row
    old = {"rows": vars(model.rows) if data else None, "columns": vars(model.columns)}
    old["new_row"] = vars(ridge) | {"pattern": ridge.pattern and vars(ridge.pattern)}
    return upgrade(vars(model) | old)


def upgrade(old: dict[str, Any]) -> dict[str, Any]:
    ridge, pattern = old["new_row"], old["new_row"]["pattern"]
    return {
        **{key: old[key] for key in _FIGURES},
        **{key: old[key] and _side(old[key]) for key in ("rows", "columns")},
        "new_row": {
            "root_weight": ridge["regressors"][:, -1],
            "doubt": ridge["regressors"][:, -2],
            "doubt_shape": ridge["blur"],
            **{key: ridge[key] for key in ("center", "penalty", "penalty_per_cell")},
            "pattern": pattern
            and {
                "trend": pattern["coefficients"],
                "weights": pattern["weights"],
                "count_range": np.array(pattern["count_range"]),
            },
        },
    }


def _side(side: dict[str, Any]) -> dict[str, Any]:
    return {"mean": side["mean"], "variance": side["variance"], "relative_noise": side["noisiness"]}


def read(saved: Reader) -> FactorModel:
    sizes = {"m+1": saved.sizes["m"] + 1, "n+1": saved.sizes["n"] + 1}
    saved.sizes.update(sizes)
    columns = _read_side(saved.part("columns"), "n+1", False)
    rows = saved.part("rows") if saved.has("rows") else Reader({}, sizes=saved.sizes)
    return FactorModel(
        _read_side(rows, "m+1", not saved.has("rows")),
        columns,
        _read_ridge(saved.part("new_row"), columns.mean),
        saved.number("offset"),
        saved.number("scale", POSITIVE),
        saved.number("noise", 0),
        saved.count("rank"),
    )


def _read_side(saved: Reader, length: str, absent: bool) -> Posterior:
    return Posterior(
        saved.array("mean", f"{length} k", data=absent),
        saved.array("variance", f"{length} k", 0, data=absent),
        saved.array("relative_noise", length, 0, data=absent),
    )


def _read_ridge(saved: Reader, V: np.ndarray) -> RowRidge:
    def array(home: Reader, key: str, shape: str, low: float = -np.inf) -> np.ndarray:
        """The kernel takes all its arrays in one precision."""
        return home.array(key, shape, low).astype(V.dtype, copy=False)

    pattern = None
    if saved.has("pattern"):
        part = saved.part("pattern")
        low, high = part.array("count_range", "2", 1).tolist()
        pattern = PatternEffect(
            array(part, "trend", "2 k"), array(part, "weights", "n+1 k"), (low, high)
        )
    root = array(saved, "root_weight", "n+1", 0)
    return RowRidge(
        pack_regressors(root[:, np.newaxis] * V, array(saved, "doubt", "n+1", 0), root),
        array(saved, "doubt_shape", "k", 0),
        array(saved, "center", "k"),
        array(saved, "penalty", "k", POSITIVE),
        saved.number("penalty_per_cell", 0),
        pattern,
    )
