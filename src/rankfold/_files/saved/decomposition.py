"""A saved `Decomposition`: the convex answer, the screen, and what it found."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np

from rankfold._files.saved import certificate, low_rank
from rankfold._files.saved.reader import POSITIVE, Reader
from rankfold._screening.decomposition import Decomposition
from rankfold._screening.events import Events, RowRule, Usual
from rankfold._screening.findings import Findings
from rankfold._screening.preprocessing import Preprocessing
from rankfold._screening.row_model import Noise, RowModel
from rankfold._screening.screen import Screen
from rankfold._screening.threshold import Threshold

_RULES = {"center_rule": ("median", "given"), "scale_rule": ("mad", "given")}


def write(result: Decomposition, data: bool) -> dict[str, Any]:
    found, units = result._findings, result.preprocessing
    by_row = {"weights": found.A, "scores": found.scores, "signs": found.signs}
    return {
        "convex": certificate.write(result.solved, data),
        **{key: getattr(units, key) for key in ("center", "scale", *_RULES)},
        "false_discovery_rate": result.false_discovery_rate,
        "screen": _write_screen(found.screen),
        "findings": {
            **(by_row if data else {}),
            "basis": found.B,
            "flagged": found.flagged,
            "events": _write_events(found.row_events, data),
        },
        "pca": low_rank.write(result.pca, data),
    }


def read(saved: Reader) -> Decomposition:
    solved = certificate.read(convex := saved.part("convex", sides=2))
    saved.sizes.update(m=convex.sizes["m"], n=convex.sizes["n"])
    rules = {key: saved.text(key, names) for key, names in _RULES.items() if saved.has(key)}
    units = Preprocessing(saved.array("center", "n"), saved.array("scale", "n", POSITIVE), **rules)
    rate = saved.number("false_discovery_rate", POSITIVE, 1)
    if not saved.has("screen"):
        return Decomposition(solved, units, rate, solved.convergence)
    pca = low_rank.read(saved.part("pca", m=saved.sizes["m"], n=saved.sizes["n"]))
    screen, found = _read_screen(saved.part("screen")), saved.part("findings")
    findings = Findings(
        X=solved.program.M,
        screen=screen,
        B=found.array("basis", "r n"),
        A=found.array("weights", "m r", data=True),
        choice=pca.choice,
        scores=found.array("scores", "m n", allow="nan inf", data=True),
        signs=found.array("signs", "m n", -1, 1, dtype=np.int8, data=True),
        flagged=found.count("flagged"),
        row_events=_read_events(found.part("events", along=saved.sizes["m"]), data=True),
    )
    return Decomposition(solved, units, rate, solved.convergence, (findings, pca))


def upgrade(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept no findings, so they are computed afresh."""
    return {
        "convex": certificate.upgrade(old["solved"]),
        **{key: old["preprocessing"][key] for key in ("center", "scale", *_RULES)},
        "false_discovery_rate": old["false_discovery_rate"],
    }


def _write_screen(screen: Screen) -> dict[str, Any]:
    model, rule = screen.model, screen.rule
    return {
        "center": screen.center,
        "model": {
            **{key: getattr(model, key) for key in ("Vt", "mean", "deviations")},
            **vars(model.noise),
        },
        "usual": {"middle": rule.middle, "noise": asdict(rule.noise), "size": asdict(rule.size)},
        "threshold": asdict(screen.threshold),
        "broken": _write_events(screen.broken, True),
    }


def _read_screen(saved: Reader) -> Screen:
    model, usual, threshold = (saved.part(key) for key in ("model", "usual", "threshold"))
    noise = Noise(
        model.array("columns", "n", POSITIVE),
        model.array("floor", "n", 0),
        model.array("flat", "n", dtype=np.bool_),
        model.number("spread", 0),
    )
    Vt = model.array("Vt", "k n", -1.01, 1.01, dtype=np.float64)
    limits = (
        Usual(part.number("typical", POSITIVE), part.number("limit", 1, allow="inf"))
        for part in (usual.part("noise"), usual.part("size"))
    )
    return Screen(
        saved.array("center", "n"),
        RowModel(Vt, model.array("mean", "k"), model.array("deviations", "k", 0), noise),
        RowRule(usual.array("middle", "k"), Vt.shape[1], *limits),
        Threshold(
            threshold.number("score", 0),
            threshold.number("rate", POSITIVE, 1),
            threshold.number("tails", POSITIVE, allow="inf"),
            threshold.number("width", POSITIVE),
        ),
        _read_events(saved.part("broken", along=Vt.shape[1]), data=False),
    )


def _write_events(events: Events, data: bool) -> dict[str, Any]:
    return {"count": len(events.positions), **(vars(events) if data else {})}


def _read_events(saved: Reader, data: bool) -> Events:
    saved.count("count", 0, saved.sizes["along"], size="e")
    return Events(
        saved.indices("positions", "e", "along", data=data),
        *(saved.array(key, "e", 0, allow="inf", data=data) for key in ("noise", "size")),
    )
