"""`rankfold.robust_covariance`: check the input, choose the method, and build the result."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from rankfold._core.errors import InputError, warn
from rankfold._core.limits import Limits
from rankfold._core.matrix import Matrix, as_matrix
from rankfold._core.settings import check_choice, check_count, check_memory, check_rng
from rankfold._covariance import choice
from rankfold._covariance.mcd.estimate import default_support, estimate_mcd, is_wide
from rankfold._covariance.mcd.search import sample_size, search
from rankfold._covariance.result import RobustCovariance
from rankfold._covariance.shapes import Shapes
from rankfold._covariance.student.em import TOLERANCE
from rankfold._covariance.student.estimate import estimate_student
from rankfold._covariance.units import Units
from rankfold._engine.threads import own_threads

METHODS = ("auto", "mcd", "student")
_FEWEST_CELLS = 3
# Student's estimate works on square matrices, so a complete table with more columns keeps MCD.
_WIDEST = 4000


def robust_covariance(
    X: Any,
    *,
    method: str = "auto",
    support_size: int | None = None,
    rng: Any = 0,
    max_iter: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> RobustCovariance:
    """Estimate a centre and a covariance that bad data cannot move, and flag the outlying rows.

    Parameters
    ----------
    X
        n rows (samples) by p columns. NaN is a gap.
    method
        "mcd" searches for the h rows whose covariance has the least determinant, and refits on
        every row that agrees with them. It suits a complete table with a normal core and some bad
        rows. "student" learns how heavy the tails are, takes gaps as they are, sets bad cells
        aside, and shrinks the spectrum. "auto" takes "mcd" where it suits, and says which it used.
    support_size
        MCD's h, from half of the rows to all of them, which selects that method: it withstands
        n − h outliers. The default withstands the most: (n + p + 1) // 2, or n // 2 + 1 where
        n < 2p.
    rng
        A seed or a NumPy Generator, for the random starts.
    max_iter, time_limit, progress
        Limits on the passes over all rows and on the seconds, and whether to draw a bar.

    Examples
    --------
    >>> import numpy as np, rankfold as rf
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> X[:100] += 8
    >>> fit = rf.robust_covariance(X)
    >>> bool(fit.outliers[:100].all()), bool(np.abs(fit.location).max() < 0.2)
    (True, True)
    """
    limits, rng = Limits(max_iter, time_limit, progress), check_rng(rng)
    check_choice("method", method, METHODS)
    matrix = as_matrix(X)
    n, p = matrix.values.shape
    h = default_support(n, p)
    if support_size is not None:
        if method == "student":
            raise InputError('support_size belongs to method="mcd", and "student" has none.')
        fewest = max((n + 1) // 2, min(n, 2) if is_wide(n, p) else p + 1)
        method, h = "mcd", check_count("support_size", support_size, fewest, n)
    _check_memory(matrix, 3 * n * p + 50 * min(n, p) ** 2)
    with own_threads():
        result = _fit(matrix, method, h, rng, limits)
    for caveat in result.caveats():
        warn(caveat)
    return result


def _fit(
    matrix: Matrix, method: str, h: int, rng: np.random.Generator, limits: Limits
) -> RobustCovariance:
    X = matrix.values
    n, p = X.shape
    sample = rng.choice(n, sample_size(n, p), replace=False, shuffle=False)
    units = Units.of(X, sample)
    lifted, has_gaps = units.lift(matrix)
    Z = lifted[:, 1:]
    if has_gaps and method == "mcd":
        raise InputError(
            f"The cell at {matrix.labels.cell(*np.argwhere(np.isnan(Z))[0])} is missing (NaN), and "
            'MCD needs every cell. The method "student" takes gaps as they are. Do not fill them '
            "first: fills have too little noise, and make the covariance too thin."
        )
    if has_gaps or method == "student":
        _check_columns(matrix, Z)
    shapes, reason = Shapes.of(X, Z, units, sample), ""
    choosing = method == "auto" and n >= _FEWEST_CELLS and p <= _WIDEST
    if method == "auto" and has_gaps:
        reason = "the table has gaps"
    elif choosing:
        reason = choice.before_search(shapes, units.resolution)
    if method != "student" and not reason:
        monitor = limits.monitor("robust_covariance", "share of the support replaced", 0.0, 200)
        find = partial(search, rng=rng, monitor=monitor)
        fit = estimate_mcd(lifted, shapes, h, units.resolution, find)
        if choosing and (reason := choice.after_search(Z, shapes, fit)):
            monitor.finish(True)
    if method == "student" or reason:
        _check_memory(matrix, 12 * n * p + 30 * p**2)
        monitor = limits.monitor("robust_covariance", "step over sampling error", TOLERANCE, 200)
        fit = estimate_student(Z, shapes, units.resolution, rng, monitor)

    return RobustCovariance(
        units=units,
        ellipsoid=fit.ellipsoid,
        judge=fit.judge,
        rows=Z,
        support_mask=fit.support,
        bad_mask=fit.bad,
        row_distances=np.minimum(fit.distances, np.finfo(X.dtype).max).astype(X.dtype, copy=False),
        cutoff=fit.cutoff,
        log_det=float(fit.log_det + 2 * np.log(units.scales).sum()),
        shrinkage=fit.shrinkage,
        support_is_masked=fit.masked,
        reason=reason,
        labels=matrix.labels,
        convergence=monitor.finish(fit.converged),
    )


def _check_columns(matrix: Matrix, Z: np.ndarray) -> None:
    counts = np.count_nonzero(~np.isnan(Z), axis=0)
    if counts.min() < _FEWEST_CELLS:
        name = matrix.labels.names([counts.argmin()], 1)[0]
        raise InputError(
            f"Column {name} is missing in all but {counts.min()} rows, and its variance needs "
            f"{_FEWEST_CELLS} values. Leave it out."
        )


def _check_memory(matrix: Matrix, numbers: int) -> None:
    n, p = matrix.values.shape
    check_memory(
        8 * numbers,
        f"The robust covariance of {n:,} × {p:,} cells",
        "Fit a sample of the rows, and measure the others with distances_to."
        if n > p
        else "Use fewer columns.",
    )
