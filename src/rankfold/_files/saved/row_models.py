"""The saved models of a table's rows. Each is a dictionary with a "type".

The size "p" is the number of the model's columns, and "m" that of the fitted rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rankfold._columns.scaling import ColumnScale
from rankfold._columns.skew import Straightening
from rankfold._files.saved import factor_model
from rankfold._files.saved.reader import POSITIVE, Reader
from rankfold._models.dense import Components, DenseModel
from rankfold._models.factor_rows import FactorRows
from rankfold._models.gaussian.mixture import Mixture
from rankfold._models.gaussian.model import CovarianceModel
from rankfold._models.logarithmic import Logarithmic, Logarithms
from rankfold._models.protocols import RowModel


def write(model: RowModel | None, data: bool) -> dict[str, Any] | None:
    match model:
        case CovarianceModel():
            own = {key: getattr(model, key) for key in ("shrinkage", "runs", "wide")}
            stacked = stack_mixtures([vars(mixture) for mixture in model.mixtures])
            return {"type": "mixtures", "shares": model.weights, **stacked, **own}
        case Logarithmic():
            return {
                "type": "logarithmic",
                **write_logarithms(model.logarithms),
                "shares": model.shares,
                "model": write(model.model, data),
                "plain": write(model.plain, data),
            }
        case FactorRows():
            factors = factor_model.write(model.factors, data and model.fitted)
            return {"type": "factors", "fitted": model.fitted, **factors}
        case Components():
            return {"type": "components", **vars(model)}
        case DenseModel():
            return {"type": "dense", **vars(model)}
    assert model is None
    return None


def read(saved: Reader, groups: np.ndarray, joint: bool) -> RowModel:
    """Only a `joint` model may be tied to the fitted rows."""
    tied = ["dense"] * joint
    match saved.text("type", ["mixtures", "logarithmic", "factors", "components", *tied]):
        case "mixtures":
            return _read_mixtures(saved, groups, joint)
        case "logarithmic":
            plain = read(saved.part("plain"), groups, joint) if saved.has("plain") else None
            model, shares = (
                read(saved.part("model"), groups, joint),
                saved.array("shares", "2 p", 0, 1),
            )
            return Logarithmic(read_logarithms(saved), model, plain, shares)
        case "factors":
            fitted = saved.flag("fitted")
            saved.require(not fitted or (joint and saved.has("rows")), "rows", "are out of place")
            own = saved.resized(m=saved.sizes["m"], n=saved.sizes["p"])
            return FactorRows(factor_model.read(own), fitted)
        case "components":
            basis = saved.array("basis", "components p")
            return Components(saved.array("mean", "p"), basis, saved.number("noise", 0))
    mean, variance = saved.array("mean", "m p"), saved.value("variance", np.ndarray)
    return DenseModel(mean, saved.array("variance", "1 1" if variance.size == 1 else "m p", 0))


def stack_mixtures(mixtures: list[dict[str, Any]]) -> dict[str, Any]:
    """The components of all the mixtures, one after another, and the number in each."""
    keys = "weights", "means", "precisions"
    stacked = {key: np.concatenate([mixture[key] for mixture in mixtures]) for key in keys}
    return {**stacked, "sizes": np.array([len(mixture["weights"]) for mixture in mixtures])}


def write_logarithms(logarithms: Logarithms) -> dict[str, Any]:
    return {**vars(logarithms.skew), **vars(logarithms.scale), "ceiling": logarithms.ceiling}


def read_logarithms(saved: Reader) -> Logarithms:
    skew = Straightening(saved.array("origin", "p"), saved.array("unit", "p", 0))
    return Logarithms(skew, read_scale(saved, "p"), saved.array("ceiling", "p", 0))


def read_scale(saved: Reader, size: str) -> ColumnScale:
    return ColumnScale(saved.array("center", size), saved.array("scale", size, POSITIVE))


def _read_mixtures(saved: Reader, groups: np.ndarray, joint: bool) -> CovarianceModel:
    wide = saved.flag("wide")
    saved.require(joint or not wide, "wide", "is out of place")
    saved, width = saved.resized(**saved.sizes), "m" if wide else "p"
    precisions = saved.array("precisions", f"c {width} {width}", dtype=np.float64)
    # A LinAlgError is a ValueError too.
    roots = np.linalg.cholesky(precisions).diagonal(axis1=1, axis2=2)
    parts = (
        saved.array("weights", "c", POSITIVE, 1, dtype=np.float64),
        saved.array("means", f"c {width}", dtype=np.float64),
        precisions,
        2 * np.log(roots).sum(axis=1),
    )
    ends = saved.indices("sizes", "mixtures", len(precisions) + 1, low=1).cumsum()
    saved.require(ends[-1:].tolist() == [len(precisions)], "sizes", "do not add up")
    mixtures = [Mixture(*own) for own in zip(*(np.split(p, ends[:-1]) for p in parts), strict=True)]
    weights = saved.array("shares", f"mixtures {width}", 0, 1)
    runs = saved.count("runs", 1, len(mixtures))
    groups = np.arange(saved.sizes["m"] + 1) if wide else groups
    return CovarianceModel(
        tuple(mixtures), weights, groups, saved.number("shrinkage", 0), runs, wide
    )
