"""A saved `Decomposition`: the convex answer, the screen, and what it found."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._columns.kinds import KINDS
from rankfold._files.saved import certificate, low_rank, screen
from rankfold._files.saved.reader import POSITIVE, Reader
from rankfold._files.saved.table import read_table, write_table
from rankfold._screening.decomposition import Decomposition
from rankfold._screening.findings import Findings
from rankfold._screening.preprocessing import Preprocessing
from rankfold._screening.request import Request

_RULES = {"center_rule": ("median", "given"), "scale_rule": ("mad", "given")}


def write(result: Decomposition, data: bool) -> dict[str, Any]:
    found, units, request = result._findings, result.preprocessing, result.request
    by_row = {"weights": found.A, "scores": found.scores, "signs": found.signs}
    return {
        "convex": certificate.write(result.solved, data),
        **{key: getattr(units, key) for key in ("center", "scale", *_RULES)},
        "false_discovery_rate": request.rate,
        "ordered": request.ordered,
        "kinds": np.array([KINDS.index(kind) if kind else -1 for kind in request.kinds]),
        "table": write_table(result.table, True) if data and result.table else None,
        "screen": screen.write(found.screen),
        "findings": {
            **(by_row if data else {}),
            "basis": found.B,
            "flagged": found.flagged,
            "events": screen.write_events(found.row_events, data),
            "stale": screen.write_runs(found.stale, data),
        },
        "pca": low_rank.write(result.pca, data),
    }


def read(saved: Reader) -> Decomposition:
    solved = certificate.read(saved.part("convex"))
    m, numeric = solved.program.M.shape
    rules = {key: saved.text(key, names) for key, names in _RULES.items() if saved.has(key)}
    units = Preprocessing(saved.array("center", "n"), saved.array("scale", "n", POSITIVE), **rules)
    rate = saved.number("false_discovery_rate", POSITIVE, 1)
    if not saved.has("screen"):
        request = Request(rate, None, solved.labels.columns, [None] * numeric)
        return Decomposition(solved, units, request, None, solved.convergence)

    judge = screen.read(saved.part("screen", m=m))
    schema, n = judge.schema, len(judge.whole)
    kinds = [
        KINDS[at] if at >= 0 else None
        for at in saved.indices("kinds", str(schema.width), len(KINDS), low=-1)
    ]
    request = Request(rate, saved.value("ordered", bool | None), schema.names, kinds, schema.texts)
    saved.require(
        len(request.modelled_kinds) == n and len(request.numeric) == numeric,
        "kinds",
        "do not match the columns",
    )
    named = (schema.columns is None) == (solved.labels.columns is None)
    saved.require(named and (solved.labels.library or not schema.texts), "convex", "lacks labels")
    table, X = None, solved.program.M
    if saved.has("table") or numeric < n:
        part = (
            saved.part("table", m=m, n=n)
            if saved.has("table")
            else Reader({}, "table.", {"m": m, "n": n})
        )
        X = part.array("values", "m n", allow="nan", data=True)
    if saved.has("table"):
        table = read_table(part, replace(solved.labels, columns=schema.columns))
        same = table.schema.by_name().keys() == schema.by_name().keys()
        saved.require(
            same and table.schema.texts.keys() == schema.texts.keys(), "table", "has other columns"
        )
    pca, found = low_rank.read(saved.part("pca", m=m, n=numeric)), saved.part("findings", m=m, n=n)
    findings = Findings(
        X=X,
        screen=judge,
        B=found.array("basis", "r n"),
        A=found.array("weights", "m r", data=True),
        scores=found.array("scores", "m n", allow="nan inf", data=True),
        signs=found.array("signs", "m n", -1, 1, dtype=np.int8, data=True),
        flagged=found.count("flagged"),
        row_events=screen.read_events(found.part("events", along=m, n=n), data=True),
        stale=screen.read_runs(found.part("stale", n=n), m),
    )
    return Decomposition(solved, units, request, table, solved.convergence, (findings, pca))


def upgrade(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept no findings, so they are computed afresh."""
    return {
        "convex": certificate.upgrade(old["solved"]),
        **{key: old["preprocessing"][key] for key in ("center", "scale", *_RULES)},
        "false_discovery_rate": old["false_discovery_rate"],
    }
