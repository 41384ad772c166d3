"""The entry point of robust PCA."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._core.errors import InputError, warn
from rankfold._core.limits import Limits
from rankfold._core.matrix import Matrix
from rankfold._core.settings import check_number
from rankfold._description.order import check_ordered
from rankfold._description.table import as_table
from rankfold._engine.blocks import is_mapped, map_blocks
from rankfold._engine.threads import own_threads
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.program import Program
from rankfold._pursuit.solver import pursue
from rankfold._screening.decomposition import Decomposition
from rankfold._screening.preprocessing import Preprocessing


def robust_pca(
    X: Any,
    *,
    noise: float | str = "auto",
    lam: float | None = None,
    center: Any = "auto",
    scale: Any = "auto",
    kinds: Any = None,
    ordered: bool | str = "auto",
    false_discovery_rate: float = 0.01,
    tol: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Decomposition:
    """Split X into a low-rank part L and a sparse part S, by minimising ‖L‖* + lam ‖S‖₁.

    Parameters
    ----------
    X
        An array or data frame, one sample a row. NaN marks a missing cell. A memory map, a
        Dask array or a GPU's array is worked on where it is, and the large results stay there.
        A frame's text is screened too, and its ids and dates pass through.
    noise
        0 asks for L + S = X, and δ > 0 for ‖X − L − S‖_F ≤ δ, in the units after `scale`.
        "auto" needs no noise level: it adds `certificate.nu` ‖X − L − S‖_F to the objective.
    lam
        The price of S. The default is 1 / √max(m, n), raised to allow for missing cells.
    center, scale
        "median" and "mad", one number a column, or None. Both are undone in the outputs. "auto"
        takes the first where the columns' units differ, unless `lam` or a `noise` level is given.
    kinds
        `{column: "number" | "count" | "ordinal" | "category" | "label"}`, for the columns whose
        kind is not to be inferred. A label is neither modelled nor judged. "unit" and "time" are
        the keys of a long table.
    ordered
        Whether the rows are a series. Noise then follows its recent level, and a run of frozen
        values is flagged. "auto" says so of dates, or where the data shows it. False also looks
        for no unit.
    false_discovery_rate
        The share of `outliers` that may be expected to be mere noise.
    tol
        The relative duality gap at which to stop. None means 1e-4, and on towards 1e-8 while
        digits come cheaply.
    max_iter, time_limit, progress
        Limits on the run, in iterations and seconds, and whether to draw a bar.

    Examples
    --------
    >>> import numpy as np, rankfold as rf
    >>> split = rf.robust_pca([[1, 1, 1], [1, 9, 1], [1, 1, 1]], noise=0)
    >>> split.rank, np.argwhere(split.outliers).tolist(), round(float(split.cleaned[1, 1]), 3)
    (1, [[1, 1]], 1.0)
    """
    rate = check_number("false_discovery_rate", false_discovery_rate, 0, 1)
    order: Any = check_ordered(ordered)
    table = as_table(X, kinds, keys=bool(order))
    if not len(table.description.numeric):
        raise InputError("X has only text, and robust PCA needs a column of numbers.")
    matrix = table.numbers
    free = lam is None and isinstance(noise, str)
    limits = Limits(max_iter, time_limit, progress)
    with own_threads():
        preprocessing = Preprocessing.of(matrix, center, scale, free=free)
        program = Program.of(preprocessing.apply(matrix.values), lam, noise)
        certificate = pursue(program, matrix.labels, tol=tol, limits=limits)
    if lam is not None:
        _warn_if_trivial(certificate)
    if preprocessing.changes_data:
        certificate = replace(certificate, program=_with_input(certificate.program, matrix.values))
    if matrix.values is table.values:
        table = replace(table, values=certificate.program.M)
    return Decomposition(certificate, preprocessing, table, rate, order, certificate.convergence)


def _with_input(program: Program, X: Any) -> Program:
    """Keep X in place of the matrix that was solved, which X gives back exactly.

    The reverse would round the cells that `cleaned` must leave as they are.
    """
    if is_mapped(X) or getattr(X, "immutable", False):
        return replace(program, M=X)
    map_blocks(lambda block: block, [program.tall(X)], out=program.tall(program.M))
    return program


def _warn_if_trivial(certificate: Certificate) -> None:
    program, Y = certificate.program, certificate.bound.Y
    if not certificate.objective or not certificate.optimal or program.lam == np.inf:
        return
    if certificate.nuclear_norm <= 1e-9 * certificate.objective:
        warn(
            f"At lam={program.lam:.3g} the low-rank part is zero: S is so cheap that it takes "
            "everything. Raise lam, or leave it to the default."
        )
    # S is zero wherever the dual point is inside its bounds.
    elif not certificate.l1_norm or Matrix(program.tall(Y)).magnitude < 0.9 * program.lam:
        warn(
            f"At lam={program.lam:.3g} the sparse part is zero: S is so dear that L takes "
            "everything. Lower lam, or leave it to the default."
        )
