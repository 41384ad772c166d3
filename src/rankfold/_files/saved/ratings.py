"""A saved `RatingsCompletion`. Without its data it holds no user and no rating."""

from __future__ import annotations

from dataclasses import asdict, fields
from typing import Any

import numpy as np

from rankfold._completion.validation import Validation
from rankfold._core.errors import InputError
from rankfold._core.result import Absent
from rankfold._files.saved import factor_model
from rankfold._files.saved.common import read_common, read_settings, upgrade_common, write_common
from rankfold._files.saved.reader import POSITIVE, Reader
from rankfold._models.cells import Cells
from rankfold._ratings.choice import ChoiceModel, Recipe, Strength
from rankfold._ratings.completion import RatingsCompletion
from rankfold._ratings.holdout import ListQuality
from rankfold._ratings.predictor import Errors, Predictor
from rankfold._ratings.ranker import Ranker

_HELD_OUT = ("actual", "predicted", "baseline", "deviations")


def write(fit: RatingsCompletion, data: bool) -> dict[str, Any]:
    data = data and fit.has_rows
    if data and fit.sample.shape != fit.shape:
        raise InputError(
            "These ratings are not in memory. Save the model with data=False, or save its `sample`."
        )
    # Counts have a predictor only once it has been asked for.
    predictor = fit.first_predictor or vars(fit).get("_predictor")
    # With the events and the seed, the same ranker can be fitted after loading.
    ranker = fit._ranker_so_far if data else fit._ranker
    return {
        "rows": fit.shape[0],
        "events": _events(vars(fit.sample.cells)) if data else None,
        "column_counts": fit.column_counts,
        **{key: getattr(fit, key) for key in ("method", "values_are", "timed", "seed", "settings")},
        "strength": asdict(fit.strength),
        "predictor": predictor and _write_predictor(predictor, data),
        "ranker": ranker and _write_ranker(ranker),
        **write_common(fit, data),
    }


def _events(cells: dict[str, Any]) -> dict[str, Any]:
    return {"users": cells["rows"], "items": cells["columns"], "values": cells["values"]}


def _write_ranker(ranker: Ranker) -> dict[str, Any]:
    names = "vectors", "inputs", "gains", "prior", "liking"
    return {
        **{name: getattr(ranker.model, name) for name in names},
        **asdict(ranker.model.recipe),
        "lists": ranker.quality and asdict(ranker.quality),
    }


def _write_predictor(predictor: Predictor, data: bool) -> dict[str, Any]:
    found = predictor.held_out
    return {
        "model": factor_model.write(predictor.model, data),
        "bounds": predictor.bounds and np.array(predictor.bounds),
        "mean": predictor.mean,
        "deviation": predictor.deviation,
        "held_out": {key: getattr(found, key) for key in _HELD_OUT} if found and data else None,
        "errors": found.to_dict() if found and not data else None,
    }


def upgrade(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no model of choices, so one is fitted when it is first needed."""
    cells, held_out = old["data"], old["held_out"]
    values, bounds = cells["values"], None if old["bounds"] is None else old["bounds"][:, 0]
    # Wild ratings lie beyond the bounds.
    tame = values if bounds is None else np.clip(values, *bounds)
    mean, deviation = float(tame.mean(dtype=float)), float(tame.std(dtype=float)) or 1.0
    return {
        "rows": cells["shape"][0],
        "events": _events(cells),
        "column_counts": np.bincount(cells["columns"], minlength=cells["shape"][1]),
        "method": old["method"],
        "values_are": "ratings",
        "timed": False,
        "seed": 0,
        "settings": old["settings"],
        "strength": asdict(Strength.of_ratings(mean, deviation, (tame.min(), float(tame.max())))),
        "predictor": {
            "model": factor_model.upgrade(old["model"]),
            "bounds": bounds,
            "mean": mean,
            "deviation": deviation,
            "held_out": held_out if held_out and len(held_out["actual"]) else None,
        },
        **upgrade_common(old),
    }


def read(saved: Reader) -> RatingsCompletion:
    counts = saved.indices("column_counts", "n", 2**48).astype(np.int64)
    shape = saved.count("rows", 1, 2**31 - 2, size="m"), len(counts)
    saved.require(counts.any(), "column_counts", "are all zero")
    values_are = saved.text("values_are", ("ratings", "counts", "events"))
    strength, has_rows = saved.part("strength"), saved.has("events")
    predictor = ranker = None
    if saved.has("predictor") or values_are == "ratings":
        predictor = _read_predictor(saved.part("predictor", m=shape[0], n=shape[1]), has_rows)
    if saved.has("ranker") or not has_rows or values_are != "ratings":
        ranker = _read_ranker(saved.part("ranker", n=shape[1]), values_are == "ratings")
    common = read_common(saved)
    for ids in common["labels"].rows, common["labels"].columns:
        saved.require(ids is None or ids.is_unique, "labels", "are not distinct")
    return RatingsCompletion(
        shape=shape,
        method=saved.text("method", ("bayes", "als", "choice")),
        settings=read_settings(saved),
        data=_read_events(saved.part("events"), counts) if has_rows else Absent(shape),
        column_counts=counts,
        values_are=values_are,
        strength=Strength(
            strength.number("center"),
            strength.number("scale", POSITIVE) if values_are == "ratings" else None,
            strength.number("of_a_like"),
        ),
        timed=saved.flag("timed"),
        seed=saved.count("seed"),
        first_predictor=predictor,
        first_ranker=ranker,
        **common,
    )


def _read_events(saved: Reader, counts: np.ndarray) -> Cells:
    users, items = (
        saved.indices(key, "z", size).astype(np.int32, copy=False)
        for key, size in (("users", "m"), ("items", "n"))
    )
    saved.require((users[:-1] <= users[1:]).all(), "users", "are out of order")
    same = np.array_equal(np.bincount(items, minlength=len(counts)), counts)
    saved.require(same, "items", "disagree with the column_counts")
    return Cells(users, items, saved.array("values", "z"), (saved.sizes["m"], len(counts)))


def _read_predictor(saved: Reader, has_rows: bool) -> Predictor:
    held_out: Validation | Errors | None = None
    if has_rows and saved.has("held_out"):
        part = saved.part("held_out")
        actual, predicted, baseline = (part.array(key, "h") for key in _HELD_OUT[:3])
        part.require(len(actual), "actual", "is empty")
        deviations = part.array("deviations", "h", POSITIVE)
        held_out = Validation(actual, predicted, baseline, deviations)
    elif not has_rows and saved.has("errors"):
        held_out = _read_figures(saved.part("errors"), Errors)
    model = saved.part("model")
    model.require(model.has("rows") == has_rows, "rows", "go with the events")
    low, high = saved.array("bounds", "2").tolist() if saved.has("bounds") else (None, None)
    return Predictor(
        factor_model.read(model),
        held_out,
        None if low is None or high is None else (low, high),
        saved.number("mean"),
        saved.number("deviation", POSITIVE),
    )


def _read_ranker(saved: Reader, rated: bool) -> Ranker:
    model = ChoiceModel(
        saved.array("vectors", "n k", dtype=np.float32),
        saved.array("inputs", "n", 0, dtype=np.float32),
        saved.array("gains", "k", 0, 1, dtype=np.float32),
        saved.array("prior", "k", dtype=np.float32),
        Recipe(saved.number("contrast", 0, 10), saved.number("memory", POSITIVE, allow="inf")),
        saved.number("liking", 0, 1e6 * rated),
    )
    return Ranker(
        model, _read_figures(saved.part("lists"), ListQuality) if saved.has("lists") else None
    )


def _read_figures(saved: Reader, kind: Any) -> Any:
    """A dataclass of counts, flags and numbers."""
    getters: dict[Any, Any] = {"int": saved.count, "bool": saved.flag, "float": saved.number}
    return kind(*(getters[field.type](field.name) for field in fields(kind)))
