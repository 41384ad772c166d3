"""A saved `Certificate`, with its program and its split."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rankfold._files.saved.common import read_common, upgrade_common, write_common
from rankfold._files.saved.reader import POSITIVE, Reader
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.dual import Bound
from rankfold._pursuit.primal import Split
from rankfold._pursuit.program import Program

_PROGRAM = ("lam", "noise", "observed", "norm", "nu")
_FIGURES = ("l1_norm", "residual_norm", "objective", "upper_bound", "lower_bound", "tol")


def write(certificate: Certificate, data: bool) -> dict[str, Any]:
    program, split = certificate.program, certificate.split
    return {
        "rows": len(program.M),
        **({"M": program.M, "U": split.U, "S": split.S} if data else {}),
        **({"dual": certificate.bound.point()} if data else {}),
        "s": split.s,
        "Vt": split.Vt,
        **{key: getattr(program, key) for key in _PROGRAM},
        **{key: getattr(certificate, key) for key in _FIGURES},
        "unrest": certificate.unrest,
        **write_common(certificate, data),
    }


def read(saved: Reader) -> Certificate:
    m, Vt = saved.count("rows", 1, size="m"), saved.array("Vt", "k n", -1.01, 1.01)
    n = Vt.shape[1]

    def matrix(key: str, allow: str = "") -> Any:
        # The solver cuts the long side into contiguous blocks.
        return saved.array(key, "m n", allow=allow, data=True, order="F" if m < n else "C")

    priced = isinstance(saved.value("noise", object), str)
    program = Program(
        M=matrix("M", "nan"),
        lam=saved.number("lam", POSITIVE, allow="inf"),
        noise=saved.text("noise", ["auto"]) if priced else saved.number("noise", 0),
        observed=saved.count("observed", 1, m * n),
        norm=saved.number("norm", 0),
        nu=saved.number("nu", POSITIVE) if priced else math.inf,
    )
    U = saved.array("U", "m k", -1.01, 1.01, dtype=np.float64, data=True)
    figures: dict[str, Any] = {key: saved.number(key, allow="inf") for key in _FIGURES}
    return Certificate(
        program,
        Split(U, saved.array("s", "k", 0), Vt, matrix("S")),
        Bound(figures.pop("lower_bound"), matrix("dual")),
        **figures,
        unrest=saved.number("unrest", 0),
        **read_common(saved),
    )


def upgrade(old: dict[str, Any]) -> dict[str, Any]:
    program, split = old["program"], old["split"]
    return {
        "rows": len(program["M"]),
        "dual": old["Y"],
        **{key: split[key] for key in ("U", "s", "Vt", "S")},
        **{key: program[key] for key in ("M", "lam", "noise", "observed", "norm")},
        "nu": math.sqrt(min(program["M"].shape) / 2) if program["noise"] == "auto" else math.inf,
        **{key: old[key] for key in _FIGURES},
        "unrest": 0.0,
        **upgrade_common(old),
    }
