"""Proving the bound that a dual point gives."""

import math
from typing import Any

import numpy as np

from rankfold._core.elsewhere import keep
from rankfold._engine.blocks import allocate, sum_blocks
from rankfold._engine.cells import cellwise, clip, where
from rankfold._pursuit.program import Program


def prove(program: Program, Y: Any, *slacks: float) -> tuple[Any, float]:
    """Make any tall Y feasible, in float64 and in place if it can, and give the bound it proves.

    `slacks` are gaps that would do. A little of one may be given up for a cheaper proof.
    """
    M, (m, n) = program.tall(program.M), Y.shape
    gram, inner = sum_blocks(_gather, [M, Y], program.box, program.unit, min_rows=512)
    squares = float(np.trace(gram))
    value = float(inner) * program.unit - program.radius * math.sqrt(squares)
    rounding = float(np.finfo(np.float64).eps) * (math.sqrt(m) + n) * max(squares, 1)
    excess = max(1, math.sqrt(_top_bound(gram, slacks)), math.sqrt(squares) / program.nu)
    factor = (value > 0) / (excess * (1 + rounding))
    out = Y if Y.dtype == np.float64 else allocate(Y)
    sum_blocks(_settle, [M, Y, out], program.box, factor, writes=[out])
    return out, max(value, 0.0) * factor


def _top_bound(gram: Any, slacks: tuple[float, ...]) -> float:
    """An upper bound on the largest eigenvalue. An iteration could give only a lower one."""
    for slack in sorted(set(slacks)) if len(gram) > 200 else ():
        if _spectrum_is_below(gram, 1 + slack / 2):
            return 1 + slack / 2
    return float(np.linalg.eigvalsh(gram)[-1])


def _spectrum_is_below(gram: Any, bound: float) -> bool:
    """Only then has bound I - gram a Cholesky factor, which costs a tenth of the eigenvalues."""
    if not isinstance(gram, np.ndarray):
        return gram.spectrum_is_below(bound)
    from scipy.linalg.lapack import dpotrf

    shifted = -gram
    shifted.flat[:: len(gram) + 1] += bound
    return dpotrf(shifted.T, lower=True, clean=False, overwrite_a=True)[1] == 0


def _gather(M: Any, Y: Any, lam: float, unit: float) -> tuple[Any, float]:
    # On a disk or a cluster, each pass that writes costs several that only read.
    Y = Y.astype(np.float64)
    inner = into_box(Y, M, (lam, 1 / unit))[0]
    return keep(Y.T @ Y), inner


def _settle(M: Any, Y: Any, out: Any, lam: float, factor: float) -> None:
    out[...] = Y
    into_box(out, M, (lam, 0.0))
    out *= factor


def _into_box(scalars: tuple[float, float], Y: Any, M: Any) -> tuple[Any, tuple[Any]]:
    """Clip Y to ±lam, and to 0 where M is missing. The term is <Y, M>, scaled."""
    (lam, scale), seen = scalars, M == M
    Y = where(seen, clip(Y, lam), 0.0)
    return Y, (where(seen, Y * (M * scale), 0.0),)


into_box = cellwise(_into_box)
