"""The upgrade of a table's completion from format 1, in which every column was a plain number."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._columns.scaling import standard_scale
from rankfold._columns.schema import Schema
from rankfold._completion.accuracy import BY_COLUMN, CURVE, FIGURES
from rankfold._completion.calibration import LEVELS, Calibration
from rankfold._completion.spikes import without_spikes
from rankfold._completion.validation import Validation
from rankfold._files.saved import certificate, factor_model
from rankfold._files.saved.common import upgrade_common
from rankfold._files.saved.row_models import stack_mixtures
from rankfold._files.saved.table import write_schema


def upgrade(old: dict[str, Any]) -> dict[str, Any]:
    X, model, fences = old["data"], old["model"], old["fences"]
    (m, n), counts = X.shape, np.count_nonzero(X == X, axis=0)
    schema = Schema.plain(old["labels"]["columns"], n)
    if old["bounds"] is not None:
        low, high = old["bounds"].astype(np.float64)
        schema = replace(schema, low=low, high=high)
    factors = model["class"] == "factor_model"
    # A table's rank was counted on first use, unless it was given or the fit was exact.
    settled = old["settings"].get("rank") or old["bounds"] is None or old["method"] == "als"
    return {
        "rows": m,
        "table": {"schema": write_schema(schema), "values": X},
        "classes": [],
        "units": {key: old["units"][key] for key in ("center", "scale")},
        "usual": vars(standard_scale(without_spikes(X, fences))),
        "exact": False,
        **_models(model, m, n),
        "rank": (model["rank"] if settled else None) if factors else model.get("known_rank"),
        "most_rank": model["rank"] if factors else None,
        "model_noise": model["noise"],
        "column_counts": counts,
        **({} if old["certificate"] else _assessment(old["held_out"], m - counts, factors)),
        "certificate": old["certificate"] and certificate.upgrade(old["certificate"]),
        **{key: old[key] for key in ("method", "settings", "channels", "fences")},
        **upgrade_common(old),
    }


def _models(model: dict[str, Any], m: int, n: int) -> dict[str, Any]:
    if model["class"] == "dense_model":
        return {"joint": {"type": "dense", "mean": model["mean"], "variance": model["variance"]}}
    if model["class"] == "factor_model":
        factors = {"type": "factors", **factor_model.upgrade(model)}
        return {"model": factors | {"fitted": False}, "joint": factors | {"fitted": True}}
    wide = model["wide"]
    mixtures = {
        "type": "mixtures",
        **stack_mixtures(model["mixtures"]),
        "shares": model["weights"][:, np.newaxis].repeat(m if wide else n, axis=1),
        # Only draws use the shrinkage, which was not stored.
        "shrinkage": 1.0,
        "runs": 1,
        "wide": wide,
    }
    return {"joint" if wide else "model": mixtures}


def _assessment(old: dict[str, Any] | None, gaps: np.ndarray, factors: bool) -> dict[str, Any]:
    """One symmetric scale served all the columns, whose own errors were not kept."""
    if not old or not len(old["actual"]):
        return {"calibration": vars(Calibration.uniform(len(gaps)))}
    keys = "actual", "predicted", "baseline", "deviations"
    found = Validation(*(old[key] / old["spreads"] for key in keys))
    ends = [found.multiplier(level) for level in LEVELS]
    multipliers = np.concatenate([-np.flip(ends), [0], ends])
    columns = np.full((len(gaps), len(BY_COLUMN)), math.nan)
    columns[:, 0], columns[:, 1] = gaps, 0
    curves = np.quantile([found.errors, found.baseline_errors], CURVE, axis=1).T
    figures = dict.fromkeys(FIGURES, math.nan) | found.to_dict()
    figures["standardized"] = old["standardized"]
    figures["overconfident"] = factors and found.leaves_under(0.5)
    return {
        "calibration": vars(Calibration.uniform(len(gaps), multipliers)),
        "validation": {**figures, "columns": columns, "curves": curves},
    }
