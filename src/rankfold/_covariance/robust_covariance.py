"""`rankfold.robust_covariance`: check the input, choose the method, and build the result."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rankfold._core.errors import InputError, warn
from rankfold._core.limits import Limits
from rankfold._core.matrix import Matrix
from rankfold._core.settings import check_choice, check_count, check_memory, check_rng
from rankfold._core.wording import listing
from rankfold._covariance import choice
from rankfold._covariance.mcd.estimate import default_support, estimate_mcd, is_wide
from rankfold._covariance.mcd.search import glance, sample_size, search
from rankfold._covariance.reading import Reading, Units, lone_codes
from rankfold._covariance.result import RobustCovariance
from rankfold._covariance.spells import dead_quotes, time_of
from rankfold._covariance.student import estimate_student
from rankfold._description.description import describe
from rankfold._description.order import check_ordered
from rankfold._description.table import Table, as_table
from rankfold._engine.threads import own_threads
from rankfold._models.student.em import TOLERANCE

METHODS = ("auto", "mcd", "student")
FEWEST_CELLS = 3
# Student's estimate works on square matrices, so a complete table with more columns keeps MCD.
_WIDEST = 4000


def robust_covariance(
    X: Any,
    *,
    kinds: Any = None,
    ordered: bool | str = "auto",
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
        n rows (samples) by p columns. NaN is a gap. The covariance is that of the numbers. A
        frame's categories are allowed for in the distances, and its ids and dates pass through.
        A long table of a time, a unit and one number gives the covariance between its units.
    kinds, ordered
        As in `rankfold.robust_pca`.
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
    order, long = check_ordered(ordered), None
    table = as_table(X, kinds, stay=False, keys=bool(order))
    if _has_one_value(table):
        from rankfold._description.keys import by_date_and_unit

        long, order, wide = table.description, True, by_date_and_unit(X, table)
        if (short := wide.count() < FEWEST_CELLS).any() and not short.all():
            names = listing(wide.columns[short].tolist())
            warn(f"Units with under {FEWEST_CELLS} values were left out: {names}.")
            wide = wide.loc[:, ~short]
        table = as_table(wide, "number", stay=False)
    if not len(table.description.numeric):
        raise InputError("X has only text, and a covariance needs a column of numbers.")
    matrix = table.numbers
    n, p = matrix.values.shape
    h = default_support(n, p)
    if support_size is not None:
        if method == "student":
            raise InputError('support_size belongs to method="mcd", and "student" has none.')
        fewest = max((n + 1) // 2, min(n, 2) if is_wide(n, p) else p + 1)
        method, h = "mcd", check_count("support_size", support_size, fewest, n)
    _check_memory(matrix, 3 * n * p + 50 * min(n, p) ** 2)
    with own_threads():
        given, order = np.array(table.values), order and ("auto" if order == "auto" else "rows")
        found = describe(replace(table, values=given), order).description
        aside = dead_quotes(given, time_of(found)) & (method != "mcd")
        if aside.any():
            found = describe(
                replace(table, values=np.where(aside, np.nan, given)), order
            ).description
        aside |= lone_codes(given, found) & (method != "mcd")
        table = replace(table, values=given, description=found)
        result = replace(_fit(table, aside, method, h, rng, limits), long=long)
    for caveat in [*result.caveats(), *found.code_sentences()]:
        warn(caveat)
    return result


def _has_one_value(table: Table) -> bool:
    """Whether it is a long table of a time, a unit and one number."""
    found = table.description
    values = ~found.timing
    timed = table.keys is not None and bool(found.keys and found.keys.time)
    return timed and values.sum() == 1 and not found.worded[values].any()


def _fit(
    given: Table, aside: np.ndarray, method: str, h: int, rng: np.random.Generator, limits: Limits
) -> RobustCovariance:
    """The cells that are set `aside` are taken as gaps."""
    table = replace(given, values=np.where(aside, np.nan, given.values)) if aside.any() else given
    X, description, matrix = table.values, table.description, table.numbers
    (n, p), numeric = matrix.values.shape, description.numeric
    units = Units.of(matrix.values, description.center[numeric], description.spread[numeric])
    lifted, reason = units.lift(matrix.values), ""
    if matrix.has_gaps and method == "mcd":
        raise InputError(
            f"The cell at {matrix.labels.cell(*np.argwhere(np.isnan(matrix.values))[0])} is "
            'missing (NaN), and MCD needs every cell. The method "student" takes gaps as they are. '
            "Do not fill them first: fills have too little noise, and make the covariance too thin."
        )
    if matrix.has_gaps or method == "student":
        _check_columns(matrix)
    choosing = method == "auto" and n >= FEWEST_CELLS and p <= _WIDEST
    if method == "auto" and matrix.has_gaps:
        reason = "some cells are codes or dead quotes" if aside.any() else "the table has gaps"
    elif choosing:
        reason = choice.before_search(matrix.values, description)
    if method != "student" and not reason:
        reading = Reading.of(X, description, units, None)
        mcd = partial(estimate_mcd, numeric=numeric, reading=reading, resolution=units.resolution)
        some = rng.choice(n, sample_size(n, p), replace=False, shuffle=False)
        if choosing and len(some) >= choice.GLANCE_ROWS:
            fit = mcd(X[some], lifted[some], h=default_support(len(some), p), find=glance)
            reason = choice.after_search(X[some], description, fit, choice.GLANCE_MARGIN)
    if method != "student" and not reason:
        monitor = limits.monitor("robust_covariance", "share of the support replaced", 0.0, 200)
        fit = mcd(X, lifted, h=h, find=partial(search, rng=rng, monitor=monitor))
        if choosing and (reason := choice.after_search(X, description, fit)):
            monitor.finish(True)
    if method == "student" or reason:
        _check_memory(matrix, 12 * n * p + 30 * p**2)
        monitor = limits.monitor("robust_covariance", "step over sampling error", TOLERANCE, 200)
        fit = estimate_student(X, lifted[:, 1:], description, units, rng, monitor)
    fit = fit._replace(
        bad=None if fit.bad is None else fit.bad | aside,
        distances=np.minimum(fit.distances, np.finfo(X.dtype).max).astype(X.dtype, copy=False),
        log_det=float(fit.log_det + 2 * np.log(units.scale).sum()),
    )
    return RobustCovariance(given, units, fit, reason, monitor.finish(fit.converged))


def _check_columns(matrix: Matrix) -> None:
    counts = np.count_nonzero(~np.isnan(matrix.values), axis=0)
    if counts.min() < FEWEST_CELLS:
        name = matrix.labels.names([counts.argmin()], 1)[0]
        raise InputError(
            f"Column {name} is missing in all but {counts.min()} rows, and its variance needs "
            f"{FEWEST_CELLS} values. Leave it out."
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
