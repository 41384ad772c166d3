"""The parameters of format 2, from the private objects that format 1 stored.

Each of those arrives as a dictionary of its fields and its "class". Every column was a number.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rankfold._completion.calibration import LEVELS, Calibration
from rankfold._completion.fit_table import assess_nuclear
from rankfold._completion.imputer import believed
from rankfold._completion.validation import BY_COLUMN, Validation
from rankfold._core.errors import warn
from rankfold._description.description import Description
from rankfold._description.encoding import Encoding
from rankfold._description.transform import ColumnScale, standard_scale
from rankfold._files.saved.format_2 import Old, like
from rankfold._files.saved.values import TYPES
from rankfold._models.held_out import HeldOut
from rankfold._ratings.choice import Strength


def respelled(node: Any) -> Any:
    """A header in the notation of `values.py`."""
    if isinstance(node, list):
        return [respelled(item) for item in node]
    if not isinstance(node, dict):
        return node
    parts = {key: respelled(part) for key, part in node.get("parts", node).items()}
    if node["kind"] == "convergence":
        parts["status"] = parts["status"]["value"]
    return {"$type" if node["kind"] in TYPES else "class": node["kind"], **parts}


def low_rank(old: Old) -> Old:
    factors = {"U": old["left"], "s": old["values"], "Vt": old["right"], "center": old["origin"]}
    return old | factors | {"rows": len(old["left"])}


def certificate(old: Old) -> Old:
    program = old["program"]
    nu = math.sqrt(min(program["M"].shape) / 2) if program["noise"] == "auto" else math.inf
    return old | program | old["split"] | {"rows": len(program["M"]), "dual": old["Y"], "nu": nu}


def decomposition(old: Old) -> Old:
    warn(
        "This file is in format 1, which kept no flags. They are worked out anew, by today's "
        "method, and may differ from those that you saw."
    )
    return old | old["preprocessing"] | {"convex": certificate(old["solved"])}


def robust_covariance(old: Old) -> Old:
    by_row = {
        "scaled": old["rows"],
        "support": old["support_mask"],
        "distances": old["row_distances"],
    }
    return (
        old
        | old["ellipsoid"]
        | old["ellipsoid"]["units"]
        | by_row
        | {"rows": len(old["rows"]), "reason": ""}
    )


def stress_result(old: Old) -> Old:
    examples = old["examples"].items()
    return old | {"examples": [{"title": title, "cells": cells} for title, cells in examples]}


def completion(old: Old) -> Old:
    """One class held both tables and ratings."""
    if isinstance(X := old["data"], dict):
        return _ratings(old) | {"kind": "ratings"}
    (m, n), model, counts = X.shape, old["model"], np.count_nonzero(X == X, axis=0)
    plain = Description.plain(old["labels"]["columns"], n)
    usual = standard_scale(believed(X, plain, old["fences"]))
    low, high = (
        (plain.low, plain.high) if old["bounds"] is None else old["bounds"].astype(np.float64)
    )
    schema: Old = vars(plain) | {"low": low, "high": high, "kinds": np.zeros(n, int), "levels": []}
    factors = model["class"] == "factor_model"
    # A table's rank was counted on first use, unless it was given or the fit was exact.
    settled = old["settings"].get("rank") or old["bounds"] is None or old["method"] == "als"
    if old["certificate"]:
        tested, calibration = assess_nuclear(
            X, Encoding(plain, {}, like(ColumnScale, old["units"])), usual
        )
        figures = tested and tested.columns and tested.columns.figures
    else:
        tested, calibration = _assessment(old["held_out"], n, factors)
        figures = np.full((n, len(BY_COLUMN)), math.nan)
        figures[:, 0], figures[:, 1] = m - counts, 0
    return old | _models(model, m, n) | {
        "rows": m,
        "table": {"schema": schema, "values": X},
        "bounds": None,
        "classes": [],
        "usual": vars(usual),
        "rank": (model["rank"] if settled else None) if factors else model.get("known_rank"),
        "most_rank": model["rank"] if factors else None,
        "model_noise": model["noise"],
        "column_counts": counts,
        "calibration": vars(calibration),
        "validation": tested and vars(tested) | {"columns": figures},
        "certificate": old["certificate"] and certificate(old["certificate"]),
    }  # fmt: skip


def _models(model: Old, m: int, n: int) -> Old:
    if model["class"] == "dense_model":
        return {"model": None, "joint": model | {"type": "dense"}}
    if model["class"] == "factor_model":
        factors = _factors(model) | {"type": "factors"}
        return {
            "model": factors | {"fitted": False, "rows": None},
            "joint": factors | {"fitted": True},
        }
    wide, each = model["wide"], model["mixtures"]
    mixtures: Old = {
        key: np.concatenate([own[key] for own in each])
        for key in ("weights", "means", "precisions")
    }
    mixtures |= {
        "type": "mixtures",
        "sizes": np.array([len(own["weights"]) for own in each]),
        "shares": model["weights"][:, np.newaxis].repeat(m if wide else n, axis=1),
        # Only draws use the shrinkage, which was not stored.
        "shrinkage": 1.0,
        "runs": 1,
        "wide": wide,
    }
    return {"model": None, "joint" if wide else "model": mixtures}


def _assessment(old: Old | None, n: int, factors: bool) -> tuple[Validation | None, Calibration]:
    """One symmetric scale served all the columns, whose own errors were not kept."""
    if not old or not len(old["actual"]):
        return None, Calibration.uniform(n)
    keys = "actual", "predicted", "deviations", "baseline"
    actual, mean, deviations, baseline = (old[key] / old["spreads"] for key in keys)
    found = HeldOut(actual, actual, actual, mean, deviations**2, baseline)
    ends = [found.multiplier(level) for level in LEVELS]
    tested = vars(Validation.of(np.array([found.errors, found.baseline_errors])))
    own = {
        "standardized": old["standardized"],
        "overconfident": factors and tested["overconfident"],
    }
    return Validation(**tested | own), Calibration.uniform(
        n, np.concatenate([-np.flip(ends), [0], ends])
    )


def _factors(old: Old) -> Old:
    ridge, pattern = old["new_row"], old["new_row"]["pattern"]
    if pattern:
        pattern = pattern | {
            "trend": pattern["coefficients"],
            "count_range": np.array(pattern["count_range"]),
        }
    own = {"doubt": ridge["regressors"][:, -2], "root_weight": ridge["regressors"][:, -1]}
    sides = {
        key: old[key] | {"relative_noise": old[key]["noisiness"]} for key in ("rows", "columns")
    }
    return (
        old | sides | {"new_row": ridge | own | {"doubt_shape": ridge["blur"], "pattern": pattern}}
    )


def _ratings(old: Old) -> Old:
    """There was no model of choices, so one is fitted when it is first needed."""
    cells, held_out = old["data"], old["held_out"]
    values, bounds = cells["values"], None if old["bounds"] is None else old["bounds"][:, 0]
    # Wild ratings lie beyond the bounds.
    tame = values if bounds is None else np.clip(values, *bounds)
    mean, deviation = float(tame.mean(dtype=float)), float(tame.std(dtype=float)) or 1.0
    predictor = {
        "model": _factors(old["model"]),
        "bounds": bounds,
        "mean": mean,
        "deviation": deviation,
    }
    return old | {
        "rows": cells["shape"][0],
        "events": {"users": cells["rows"], "items": cells["columns"], "values": values},
        "column_counts": np.bincount(cells["columns"], minlength=cells["shape"][1]),
        "values_are": "ratings",
        "timed": False,
        "seed": 0,
        "strength": vars(Strength.of_ratings(mean, deviation, (tame.min(), float(tame.max())))),
        "predictor": predictor
        | {"held_out": held_out if held_out and len(held_out["actual"]) else None},
    }
