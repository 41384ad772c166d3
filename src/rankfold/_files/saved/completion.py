"""A saved completion of a table or a picture."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from rankfold._columns.encoding import Classes, Encoding
from rankfold._columns.schema import Schema
from rankfold._completion.accuracy import BY_COLUMN, CURVE, FIGURES, Accuracy, Assessment
from rankfold._completion.calibration import BANDS, SCORES, Calibration
from rankfold._completion.codec import TableCodec
from rankfold._completion.nuclear import assess_nuclear
from rankfold._completion.table import TableCompletion
from rankfold._completion.table_text import MODELS
from rankfold._files.saved import certificate, row_models
from rankfold._files.saved.common import read_common, read_settings, write_common
from rankfold._files.saved.completion_1 import upgrade as upgrade
from rankfold._files.saved.reader import POSITIVE, Reader
from rankfold._files.saved.table import read_table, write_table

_KEYS = ("method", "settings", "column_counts", "model_noise", "channels")


def write(fit: TableCompletion, data: bool) -> dict[str, Any]:
    codec, data = fit.codec, data and fit.has_rows
    # The components of a whole table are worked out from its rows, so those must be at hand.
    model = fit.model if data else fit.row_model
    return {
        "rows": fit.shape[0],
        "table": write_table(fit.table, data),
        "classes": [
            {"column": j, "levels": each.levels, "counts": each.counts, "size": each.size}
            for j, each in codec.encoding.classes.items()
        ],
        "units": vars(codec.encoding.scale),
        "usual": vars(fit.usual),
        **{key: getattr(codec, key) for key in ("fences", "bounds", "exact")},
        "model": row_models.write(model, data),
        "joint": row_models.write(fit.joint, data) if data else None,
        "rank": fit.rank,
        "sampled": fit.sampled if data else None,
        **write_assessment(fit.assessment),
        "certificate": fit.certificate and certificate.write(fit.certificate, data),
        **{key: getattr(fit, key) for key in _KEYS},
        **write_common(fit, data),
    }


def read(saved: Reader) -> TableCompletion:
    m = saved.count("rows", 1, size="m")
    counts = saved.indices("column_counts", "n", m + 1)
    common, n = read_common(saved), len(counts)
    table = read_table(saved.part("table"), common["labels"])
    encoding, usual = (
        _read_encoding(saved, table.schema),
        row_models.read_scale(saved.part("usual"), "n"),
    )
    ends = (
        saved.array(key, "2 n", allow="inf") if saved.has(key) else None
        for key in ("fences", "bounds")
    )
    model, joint = (
        row_models.read(saved.part(key), encoding.starts, key == "joint")
        if saved.has(key)
        else None
        for key in ("model", "joint")
    )
    has_rows = saved.part("table").has("values")
    saved.require(has_rows or (model and saved.has("rank")), "model", "is not whole")
    saved.require(model or joint, "model", "is missing")
    if has_rows:
        seen = np.count_nonzero(table.values == table.values, axis=0)
        saved.require(np.array_equal(seen, counts), "column_counts", "do not match the table")
    channels = saved.count("channels", 1) if saved.has("channels") else None
    saved.require(n % (channels or 1) == 0, "channels", "do not divide the columns")
    assess: Any = partial(assess_nuclear, table.values, encoding, usual)
    if saved.has("calibration") or not has_rows or table.schema.texts:
        assess = partial(Assessment, *read_assessment(saved, table.schema))
    proof = saved.has("certificate") and certificate.read(saved.part("certificate", m=m, n=n))
    sampled = np.unique(saved.indices("sampled", "sample", m)) if saved.has("sampled") else None
    saved.require(sampled is None or (len(sampled) and not joint), "sampled", "is out of place")
    ranks = (saved.count(k, 0, max(m, n)) if saved.has(k) else None for k in ("rank", "most_rank"))
    return TableCompletion(
        table=table,
        codec=TableCodec(encoding, next(ends), next(ends), saved.flag("exact")),
        model=model,
        joint=joint,
        usual=usual,
        assess=assess,
        shape=(m, n),
        column_counts=counts,
        method=saved.text("method", MODELS),
        model_noise=saved.number("model_noise", 0),
        known_rank=next(ranks),
        most_rank=next(ranks),
        sampled=sampled,
        channels=channels,
        certificate=proof or None,
        settings=read_settings(saved),
        **common,
    )


def write_assessment(assessment: Assessment) -> dict[str, Any]:
    accuracy, calibration = assessment
    return {
        "calibration": vars(calibration),
        "validation": accuracy
        and {k: v for k, v in vars(accuracy).items() if k not in ("schema", "baseline")},
    }


def read_assessment(saved: Reader, schema: Schema) -> Assessment:
    accuracy = _read_accuracy(saved.part("validation"), schema) if saved.has("validation") else None
    return Assessment(accuracy, _read_calibration(saved.part("calibration")))


def _read_encoding(saved: Reader, schema: Schema) -> Encoding:
    classes = {}
    for part in saved.parts("classes"):
        j, levels = part.count("column"), part.array("levels", "levels", dtype=np.float64)
        part.require(np.array_equal(np.sort(levels), schema.levels.get(j, ())), "levels", "differ")
        counts = part.indices("counts", "levels", saved.sizes["m"] + 1)
        classes[j] = Classes(levels, counts, part.count("size", 2, max(len(levels), 2)))
    categories = np.flatnonzero(schema.kinds == "category").tolist()
    saved.require(list(classes) == categories, "classes", "do not match the kinds")
    saved.sizes["p"] = len(schema.kinds) + sum(each.size - 2 for each in classes.values())
    return Encoding(schema, classes, row_models.read_scale(saved.part("units"), "p"))


def _read_calibration(saved: Reader) -> Calibration:
    return Calibration(
        saved.array("knots", f"n {BANDS}"),
        saved.array("quantiles", f"n {BANDS} {len(SCORES)}"),
        saved.array("odds", "n 2"),
        saved.array("sharpness", "n", POSITIVE),
        saved.array("margins", "n", 0),
        saved.array("usual", "2 n") if saved.has("usual") else None,
    )


def _read_accuracy(saved: Reader, schema: Schema) -> Accuracy:
    columns = saved.array("columns", f"n {len(BY_COLUMN)}", 0, allow="nan inf")
    saved.require(np.isfinite(columns[:, :2]).all(), "columns", "lack their counts")
    figures: Any = {key: saved.number(key, 0, allow="nan inf") for key in FIGURES}
    return Accuracy(
        schema=schema,
        cells=saved.count("cells", 1),
        helps=saved.flag("helps"),
        overconfident=saved.flag("overconfident"),
        standardized=saved.flag("standardized"),
        columns=columns,
        curves=saved.array("curves", f"2 {len(CURVE)}", 0, allow="inf"),
        **figures,
    )
