"""Results from the parameters that format 2 stored. They are checked afterwards, as any file is.

Each old model is a case of today's, so it gives the answers that it gave.
"""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.threshold import RankChoice
from rankfold._completion.calibration import Calibration
from rankfold._completion.imputer import Imputer
from rankfold._completion.series import BASELINE
from rankfold._completion.table import TableCompletion
from rankfold._completion.validation import Assessment, ByColumn, Validation
from rankfold._core.convergence import Convergence, Status
from rankfold._core.labels import Labels
from rankfold._core.result import Absent
from rankfold._core.wording import NAMED
from rankfold._covariance.judge import CellRule, Ellipsoid, Estimate, Judge
from rankfold._covariance.reading import Reading, Units
from rankfold._covariance.result import RobustCovariance
from rankfold._covariance.tails import Tails
from rankfold._description.description import Description, rare_levels
from rankfold._description.encoding import Classes, Encoding, Standardisation
from rankfold._description.frames import Layout, Source
from rankfold._description.order import Order
from rankfold._description.table import Table
from rankfold._description.transform import ColumnScale, Transform
from rankfold._models.cell_test import Threshold
from rankfold._models.cells import Cells
from rankfold._models.components.model import ComponentModel, Noise
from rankfold._models.dense import Components, DenseModel
from rankfold._models.effects import Category
from rankfold._models.factor.model import FactorModel, FactorRows, Factors, RowRidge
from rankfold._models.factor.pattern import PatternEffect
from rankfold._models.held_out import HeldOut
from rankfold._models.student.em import Ridge
from rankfold._models.student.ensemble import Ensemble
from rankfold._models.student.mixture import Mixture
from rankfold._models.student.regression import Regression
from rankfold._models.temporal.autoregression import Autoregression, Equation
from rankfold._models.temporal.blend import Blend
from rankfold._models.temporal.dynamics import Dynamics
from rankfold._models.temporal.model import TemporalModel
from rankfold._models.temporal.timeline import Timeline
from rankfold._models.wrappers import Averaged, Link, Transformed, Transposed
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.dual import Bound
from rankfold._pursuit.primal import Split
from rankfold._pursuit.program import Program
from rankfold._ratings.choice import ChoiceModel, Recipe, Strength
from rankfold._ratings.completion import RatingsCompletion
from rankfold._ratings.holdout import ListQuality
from rankfold._ratings.predictor import Predictor
from rankfold._ratings.ranker import Ranker
from rankfold._screening.decomposition import Decomposition
from rankfold._screening.events import Events, RowRule, Usual
from rankfold._screening.findings import Findings
from rankfold._screening.preprocessing import Preprocessing
from rankfold._screening.screen import Screen
from rankfold._screening.series import Runs, Series
from rankfold.lab.stress_result import StressResult

Old = dict[str, Any]

_KINDS = np.array(["number", "count", "ordinal", "category"])


def like(cls: Any, old: Old, **given: Any) -> Any:
    """An object whose fields are `given`, or else had the same names."""
    names = getattr(cls, "_fields", None) or [each.name for each in fields(cls)]
    return cls(**{name: old[name] for name in names if name in old} | given)


def low_rank(old: Old) -> LowRank:
    U, choice = _rows(old, "U", old["rows"], len(old["s"])), old["choice"]
    own = {"left": U, "values": old["s"], "right": old["Vt"], "origin": old["center"]}
    own |= {"left_mean": old.get("U_mean"), "units": old.get("scale")}
    return like(LowRank, old, choice=choice and like(RankChoice, choice), **own, **_common(old))


def certificate(old: Old) -> Certificate:
    m, (k, n) = old["rows"], old["Vt"].shape
    M, S, dual = (_rows(old, key, m, n) for key in ("M", "S", "dual"))
    split, bound = like(Split, old, U=_rows(old, "U", m, k), S=S), Bound(old["lower_bound"], dual)
    program = like(Program, old, M=M)
    return like(Certificate, old, program=program, split=split, bound=bound, **_common(old))


def completion(old: Old) -> TableCompletion:
    common, counts = _common(old), old["column_counts"]
    table = replace(
        _table(old["table"], common.pop("labels"), old["rows"]), bounds=old.get("bounds")
    )
    classes = {each["column"]: like(Classes, each) for each in old["classes"]}
    encoding = Encoding(table.description, classes, like(ColumnScale, old["units"]))
    models = {
        key: _row_model(old.get(key), encoding.starts, old["rows"]) for key in ("model", "joint")
    }
    own = {"usual": like(ColumnScale, old["usual"]), "noise": old["model_noise"], **models}
    imputer = like(
        Imputer, old, encoding=encoding, counts=None if old["method"] == "image" else counts, **own
    )
    if isinstance(imputer.model, Components):
        # They stood in for a model of the whole table, whose held-out cells say nothing of them.
        tested = old["validation"] and old["validation"] | {"overconfident": False}
        old = old | {"validation": tested, "calibration": vars(Calibration.uniform(len(counts)))}
        imputer = replace(imputer, counts=counts)
    proof = old["certificate"] and certificate(old["certificate"])
    own = {"table": table, "imputer": _assessed(imputer, old), "certificate": proof, **common}
    return like(TableCompletion, old, known_rank=old["rank"], **own)


def series(old: Old) -> TableCompletion:
    fit = completion(old["unordered"])
    if not old.get("joint"):
        return fit
    joint = inner = _row_model(old["joint"], fit.imputer.encoding.starts, fit.shape[0])
    axis = 0
    while not isinstance(inner, TemporalModel):
        inner, axis = inner.model, axis ^ isinstance(inner, Transposed)
    times = np.cumsum(inner.timeline.spans)[inner.timeline.places]
    description = replace(fit.description, order=Order(axis, times, False, True))
    imputer = replace(fit.imputer, method="temporal", model=None, joint=joint, exact=False)
    imputer = replace(imputer, counts=None, fences=None) if axis else imputer
    tested = old["validation"] and old["validation"] | {"baseline": BASELINE, "overconfident": True}
    imputer, table = (
        _assessed(imputer, old | {"validation": tested}),
        replace(fit.table, description=description),
    )
    found = replace(
        fit, table=table, imputer=imputer, sampled=None, convergence=_run(old["convergence"])
    )
    # Its unordered model may be one of the whole table, whose components then fill new rows.
    return _with(found, alone=_with(fit.alone, assessment=fit.alone.assessment))


def ratings(old: Old) -> RatingsCompletion:
    shape, events, ranker = (
        (old["rows"], len(old["column_counts"])),
        old["events"] or {},
        old.get("ranker"),
    )
    size = int(old["column_counts"].sum())
    users, items, values = (_rows(events, key, size) for key in ("users", "items", "values"))
    if ranker:
        model = like(ChoiceModel, ranker, recipe=like(Recipe, ranker))
        ranker = Ranker(model, ranker["lists"] and like(ListQuality, ranker["lists"]))
    own = {"data": Cells(users, items, values, shape), "strength": like(Strength, old["strength"])}
    own |= {"first_predictor": old["predictor"] and _predictor(old["predictor"], shape[0])}
    return like(RatingsCompletion, old, shape=shape, first_ranker=ranker, **own, **_common(old))


def decomposition(old: Old) -> Decomposition:
    solved, screen = certificate(old["convex"]), old.get("screen") and _screen(old["screen"])
    (m, n), labels = solved.program.M.shape, solved.labels
    if screen and old["table"]:
        table = _table(old["table"], replace(labels, columns=screen.description.columns), m)
        screen = replace(
            screen, description=replace(screen.description, rare=table.description.rare)
        )
    elif screen:
        X, n = solved.program.M, len(screen.description.kinds)
        labels = replace(labels, columns=screen.description.columns)
        table = Table(
            X if X.shape[1] == n else Absent((m, n)), labels, description=screen.description
        )
    else:
        unread = replace(Description.plain(labels.columns, n), kinds=np.full(n, "", "U8"))
        table = Table(solved.program.M, labels, description=unread)
    order: Any = "auto" if old.get("ordered") is None else old["ordered"]
    rate = old["false_discovery_rate"]
    fit = Decomposition(solved, like(Preprocessing, old), table, rate, order, solved.convergence)
    if not screen:
        return fit
    found, shape = old["findings"], table.values.shape
    A, by_cell = _rows(found, "weights", m, len(found["basis"])), ("scores", "signs")
    scores, signs = (_rows(found, key, *shape) for key in by_cell)
    listed = found["flagged"], _listed(Events, found["events"]), _listed(Runs, found["stale"])
    findings = Findings(table.values, screen, A, found["basis"], scores, signs, *listed)
    return _with(fit, findings=findings, imputer=None, pca=low_rank(old["pca"]))


def robust_covariance(old: Old) -> RobustCovariance:
    """Rows were read in the robust units, where today they are read as they come."""
    common, units = _common(old), Units(old["origin"], old["scales"], old["resolution"])
    (m, n), law, read = (old["rows"], len(units.scale)), old.get("student"), old.get("reading")
    X = units.to_data(old["scaled"]) if "scaled" in old else Absent((m, n))
    description = Description.plain(common["labels"].columns, n)
    own = read or {
        "judged": np.arange(n),
        "blur": np.zeros(n),
        "groups": (),
        "center": 0,
        "scale": 1,
    }
    judged = own["judged"]
    unit = own.get("unit", np.zeros(n)) * units.scale[judged]
    transform = Transform(units.to_data(own.get("origin", 0), judged) * (unit > 0), unit)
    center = np.where(unit > 0, own["center"], units.to_data(own["center"], judged))
    scale = own["scale"] * np.where(unit > 0, 1, units.scale[judged])
    encoding = Standardisation.centring(description, units.center).take(judged)
    encoding, categories = replace(encoding, center=center, scale=scale, transform=transform), []
    for at, j in enumerate(own["groups"]):
        levels, share = units.to_data(own["levels"][:, at], j), own["shares"][at]
        order, effects = np.argsort(levels), np.outer([-share, 1 - share], own["effects"][at])
        categories.append(
            Category(int(j), levels[order], np.array([1 - share, share])[order], effects[order])
        )
    rule = law and like(CellRule, law, tails=like(Tails, law, df=law["freedom"]))
    ellipsoid = like(Ellipsoid, read or old, resolution=units.resolution)
    judge = Judge(Reading(judged, encoding, own["blur"], tuple(categories)), ellipsoid, rule)
    by_row = {key: _rows(old, key, m) for key in ("support", "distances")}
    by_row |= {"bad": old.get("bad_cells"), "masked": old["support_is_masked"], "converged": True}
    estimate = like(Estimate, old, ellipsoid=like(Ellipsoid, old), judge=judge, **by_row)
    table = Table(X, common["labels"], description=description)
    return RobustCovariance(table, units, estimate, old["reason"], common["convergence"])


def stress_result(old: Old) -> StressResult:
    examples = {each["title"]: each["cells"].astype(np.uint8) for each in old["examples"]}
    return like(StressResult, old, examples=examples, convergence=_run(old["convergence"]))


def _rows(old: Old, key: str, *shape: int) -> Any:
    """An array that `data=False` left out."""
    return Absent(shape) if old.get(key) is None else old[key]


def _with(value: Any, **stored: Any) -> Any:
    vars(value).update(stored)
    return value


def _common(old: Old) -> Old:
    return {"labels": like(Labels, old["labels"]), "convergence": _run(old["convergence"])}


def _run(old: Old) -> Convergence:
    return like(Convergence, old, status=Status(old["status"]))


def _description(old: Old) -> Description:
    levels = {each["column"]: each["values"] for each in old["levels"]}
    texts = {each["column"]: each["texts"] for each in old["levels"] if each["texts"] is not None}
    plain = vars(Description.plain(None, len(old["kinds"])))
    return like(Description, plain | old, kinds=_KINDS[old["kinds"]], levels=levels, texts=texts)


def _table(old: Old, labels: Labels, m: int) -> Table:
    import pandas as pd

    description, kept, layout = _description(old["schema"]), old.get("kept"), None
    if kept:
        names = pd.RangeIndex(description.width) if description.names is None else description.names
        frame, schema = kept.get("frame"), None
        if frame is None:
            arrow = pa.ipc.open_stream(kept["arrow"]).read_all()
            arrow.validate(full=True)
            floats = [pa.field(name, pa.float64()) for name in names.delete(kept["places"])]
            frame = Source.of_arrow(arrow, "").frame
            schema = pa.schema([*arrow.schema, *floats]).serialize().to_pybytes()
        layout = Layout(names, description.modelled, kept["places"], frame, schema)
    X = _rows(old, "values", m, len(description.kinds))
    if not isinstance(X, Absent):
        description = replace(description, rare=rare_levels(X, description.texts))
    return Table(X, labels, layout=layout, limits=old.get("limits"), description=description)


def _assessed(imputer: Imputer, old: Old) -> Imputer:
    description, tested = imputer.encoding.description, old.get("validation")
    if tested:
        columns = ByColumn(description.columns, description.kinds, tested["columns"])
        tested = like(Validation, tested, columns=columns)
    return _with(imputer, assessment=Assessment(tested, like(Calibration, old["calibration"])))


def _row_model(old: Old | None, starts: np.ndarray, m: int) -> Any:
    """Of m rows. `starts` has the first column of each set that is observed as one."""
    if not old:
        return None

    def inner(key: str) -> Any:
        return _row_model(old[key], starts, m)

    match old["type"]:
        case "mixtures":
            log_dets, ends = np.linalg.slogdet(old["precisions"])[1], old["sizes"].cumsum()[:-1]
            parts = (
                np.split(each, ends)
                for each in (old["weights"], old["means"], old["precisions"], log_dets)
            )
            mixtures = tuple(Mixture(*own) for own in zip(*parts, strict=True))
            groups, prior = (
                np.arange(m + 1) if old["wide"] else starts,
                Ridge(old["shrinkage"], old["wide"]),
            )
            model = Ensemble(mixtures, old["shares"], groups, prior, old["runs"])
            return Transposed(model) if old["wide"] else model
        case "logarithmic":
            logged = Transformed(_link(old), inner("model"))
            return Averaged(inner("plain"), logged, old["shares"]) if old["plain"] else logged
        case "factors":
            return FactorRows(_factors(old, m * old["fitted"]), old["fitted"])
        case "rescaled":
            link = Link.linear(like(ColumnScale, old))
            if not old["transposed"]:
                return Transformed(link, inner("model"))
            return Transposed(
                Transformed(link, _row_model(old["model"], np.arange(m + 1), starts[-1]))
            )
        case "temporal":
            dynamics = []
            for each in old["dynamics"]:
                equations = tuple(like(Equation, own) for own in each["equations"])
                dynamics.append(
                    like(Dynamics, each, autoregression=Autoregression(equations, each["mixers"]))
                )
            own = {
                "timeline": like(Timeline, old),
                "scale": like(ColumnScale, old),
                "blend": like(Blend, old),
            }
            own |= {
                "link": _link(old["logarithms"]),
                "sources": np.arange(len(starts) - 1).repeat(np.diff(starts)),
            }
            return like(
                TemporalModel, old, unordered=inner("unordered"), dynamics=tuple(dynamics), **own
            )
    return like({"components": Components, "dense": DenseModel}[old["type"]], old)


def _link(old: Old) -> Link:
    return Link(like(Transform, old), like(ColumnScale, old), old["ceiling"])


def _factors(old: Old, m: int) -> FactorModel:
    ridge, pattern, k = old["new_row"], old["new_row"]["pattern"], old["columns"]["mean"].shape[1]
    rows, columns = (
        Factors(
            _rows(side, "mean", m + 1, k),
            _rows(side, "variance", m + 1, k),
            _rows(side, "relative_noise", m + 1),
        )
        for side in (old["rows"] or {}, old["columns"])
    )
    if pattern:
        pattern = PatternEffect(
            pattern["trend"], pattern["weights"], tuple(pattern["count_range"].tolist())
        )
    new_row = like(
        RowRidge, ridge, spread=ridge["doubt"], blur=ridge["doubt_shape"], pattern=pattern
    )
    return like(FactorModel, old, rows=rows, columns=columns, new_row=new_row)


def _predictor(old: Old, m: int) -> Predictor:
    model, bounds = (
        _factors(old["model"], m),
        None if old["bounds"] is None else tuple(old["bounds"].tolist()),
    )
    if cells := old["held_out"]:
        places, forecast = (
            np.zeros((2, len(cells["actual"])), int),
            (cells["predicted"], cells["deviations"] ** 2),
        )
        found = HeldOut(places[0], places[1], cells["actual"], *forecast, cells["baseline"])
        return Predictor.of(model, found, bounds, old["mean"], old["deviation"])
    errors = old.get("errors") and like(Validation, old["errors"], overconfident=False, curves=None)
    return like(Predictor, old, model=model, held_out=None, validation=errors, bounds=bounds)


def _screen(old: Old) -> Screen:
    shapes, usual, model = old["shapes"], old["usual"], old.get("factors")
    description = replace(_description(old["schema"]), whole=old["whole"], share=shapes["share"])
    if model:
        model = like(ComponentModel, model, noise=like(Noise, model))
    else:
        own = old["regression"]
        categories = tuple(
            like(Category, each, counts=each["counts"] * 1.0) for each in own["categories"]
        )
        law = Mixture.single(own["mean"], own["precision"], 12)
        model = like(Regression, own, width=len(old["whole"]), law=law, categories=categories)
    rule = RowRule(
        usual["middle"], model.breadth, *(like(Usual, usual[key]) for key in ("noise", "size"))
    )
    threshold, state = (
        like(Threshold, old["threshold"], df=old["threshold"]["tails"]),
        old["series"],
    )
    state = state and like(Series, state, open_runs=_listed(Runs, state["open_runs"]))
    encoding = like(Standardisation, shapes, transform=like(Transform, shapes))
    return Screen(
        description,
        encoding,
        model,
        old["widths"],
        rule,
        _listed(Events, old["broken"]),
        threshold,
        state,
    )


def _listed(cls: Any, old: Old) -> Any:
    """Events or runs, of which `data=False` kept only the count."""
    return cls(*(_rows(old, key, old["count"], *[NAMED] * (key == "cells")) for key in cls._fields))
