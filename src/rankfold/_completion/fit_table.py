"""Complete a table or a picture: describe it, standardise it, and fit what was asked for."""

from __future__ import annotations

import math
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rankfold._completion import candidates, series
from rankfold._completion.candidates import Fit, Problem
from rankfold._completion.imputer import Imputer, believed, observe
from rankfold._completion.long import fit_panel
from rankfold._completion.relations import WIDEST, derived, find_relations
from rankfold._completion.request import Request
from rankfold._completion.table import TableCompletion
from rankfold._completion.validation import Assessment, assess
from rankfold._core.elsewhere import is_foreign
from rankfold._core.errors import InputError, warn
from rankfold._core.labels import Labels
from rankfold._core.limits import Limits
from rankfold._core.settings import check_memory
from rankfold._description.description import CONFIDENT, NO_LIMITS, Description, describe
from rankfold._description.encoding import Encoding
from rankfold._description.order import FEWEST_DATES
from rankfold._description.table import Table, as_table, with_bounds
from rankfold._description.transform import ColumnScale, Transform, standard_scale
from rankfold._engine.places import in_memory
from rankfold._engine.threads import own_threads
from rankfold._models.cell_test import find_fences
from rankfold._models.cells import Cells, means_without
from rankfold._models.dense import DenseModel
from rankfold._models.held_out import HeldOut
from rankfold._models.image import looks_like_picture
from rankfold._models.paths import tracker
from rankfold._models.paths.columns import are_levels
from rankfold._models.paths.feed import keys_of
from rankfold._models.paths.model import varies_within
from rankfold._models.splits import FEWEST_CELLS, draw_cells
from rankfold._stats.sampling import column_counts, learning_rows
from rankfold._stats.sampling import sample as some_of

# These take every cell as a number, and the whole table at once.
_PLAIN = ("nuclear", "image")
# A limit is at most this many deviations from its column's mean.
_REACH = 5
# The fills of so many rows are looked at, and so many of them refute a limit.
_REVIEWED_ROWS, _REFUTING = 500, 3
# The models of an array are compared on this many of its lines on each side of its middle.
_SIDE = 24


def complete_table(X: Any, request: Request, kinds: Any, bounds: Any) -> TableCompletion:
    if not (isinstance(X, np.ndarray) and X.ndim == 3 and X.size):
        table = as_table(X, kinds, stay=not is_foreign(X), keys=bool(request.ordered))
        return _complete(with_bounds(table, bounds), request)
    if request.method not in ("auto", "image") or request.rank is not None:
        raise InputError('X has three dimensions, which only the methods "auto" and "image" take.')
    free = request.method == "auto" and bool(request.ordered)
    return _complete_array(X, request, kinds, bounds, free and _is_panel(X, request))


def _complete_array(
    X: np.ndarray, request: Request, kinds: Any, bounds: Any, panel: bool
) -> TableCompletion:
    """As units, dates and variables; or else as a picture's rows, columns and channels."""
    if not panel:
        table = with_bounds(as_table(X.reshape(len(X), -1), kinds), bounds)
        return _complete(table, replace(request, method="image", ordered=False), X.shape[2])
    import pandas as pd

    table = with_bounds(as_table(X.reshape(-1, X.shape[2]), kinds), bounds)
    keys = np.indices(X.shape[:2], float).reshape(2, -1).T
    table = replace(table, keys=keys, units=pd.RangeIndex(len(X)))
    return _complete(table, replace(request, ordered=False), dates=X.shape[1])


def _is_panel(X: np.ndarray, request: Request) -> bool:
    """Whether the panel model fills held-out cells of the array's middle better than a picture's.

    Cells that are like their neighbours both down and across leave no doubt, and are spared that.
    """
    middle = tuple(slice(max(size // 2 - _SIDE, 0), size // 2 + _SIDE) for size in X.shape)
    some = np.ma.filled(X[middle].astype(float), math.nan)
    known, hidden = np.flatnonzero(some == some), np.zeros(some.shape, bool)
    hidden.flat[request.rng.permutation(known)[::10]] = True
    if hidden.sum() < FEWEST_CELLS or looks_like_picture(X[..., 0].astype(float)):
        return False
    shown, scale = np.where(hidden, math.nan, some), standard_scale(np.concatenate(some)).scale
    with warnings.catch_warnings(action="ignore"):
        fits = [_complete_array(shown, request, None, None, panel) for panel in (False, True)]
    return bool(np.argmin([np.abs((each.filled - some) / scale)[hidden].mean() for each in fits]))


def _complete(
    table: Table, request: Request, channels: int | None = None, dates: int | None = None
) -> TableCompletion:
    with own_threads():
        if in_memory(table.values):
            table = replace(table, values=np.array(table.values, order="C"))
        counts, learnt, smooth = _survey(table, request)
        sample = table.take(learnt, labelled=False)
        # A sample of the rows has no neighbours, so series must fit in memory.
        whole = table if in_memory(table.values) else replace(table, values=sample.values)
        ordered = request.ordered if len(whole.values) == len(table.values) else False
        description = describe(whole, ordered).description
        _check(description, sample, request)
        if smooth or request.method in _PLAIN:
            ends = (description.low, description.high) if smooth else (-math.inf, math.inf)
            description = description.as_numbers(*ends)
        sample, whole = (replace(each, description=description) for each in (sample, whole))
        if request.method == "nuclear":
            found = _by_program(sample, counts, request)
        else:
            found = _by_model(sample, whole, counts, request, smooth, channels or 1, learnt)
        table = replace(table, description=found["imputer"].encoding.description)
        fit = TableCompletion(
            table=table,
            column_counts=counts,
            sampled=None if found["imputer"].joint else learnt,
            channels=channels,
            dates=dates,
            follows=_follows(table, found["imputer"].method) and not dates,
            settings=request.settings,
            **found,
        )
    for sentence in fit.description.code_sentences():
        warn(sentence)
    if len(empty := fit.unknowable) and fit.method != "image":
        others = f", nor in {len(empty) - 1:,} more" if len(empty) > 1 else ""
        warn(
            f"There is no value in column {fit.labels.names(empty[:1], 1)[0]!r}{others}. "
            "Such a column is unknowable: it is filled with a placeholder, and marked undetermined."
        )
    return fit


def _follows(table: Table, method: str) -> bool:
    """Whether new rows will be filled from those before them too."""
    order, X, keys = table.description.row_order, table.values, keys_of(table)
    if keys is None or method in _PLAIN or not in_memory(X) or X.shape[1] > tracker.WIDEST:
        return False
    if method == "panel" or not order:
        return method == "panel"
    return order.dated or (method == "temporal" and are_levels(X, keys))


def fit_imputer(rows: Table) -> Imputer:
    """The Student mixtures of some rows that have been described, and are taken in no order."""
    request = Request.of("covariance", None, None, Limits(), 0)
    rows = replace(rows, description=replace(rows.description, order=None))
    with own_threads():
        return _by_model(rows, rows, column_counts(rows.values), request, False, 1)["imputer"]


def _survey(table: Table, request: Request) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """Each column's cells; the rows to learn from, or None for all; and if it may be a picture."""
    X, learnt = table.values, None
    counts, limited = column_counts(X), table.limits is not None or table.bounds is not None
    if not counts.any():
        raise InputError("Every cell of X is missing, so there is nothing to learn from.")
    if request.method in _PLAIN and limited:
        raise InputError(f'method="{request.method}" takes no limits on the gaps. Use "auto".')
    free = request.method == "auto" and not (request.rank or limited or table.description.texts)
    free &= request.ordered in ("auto", False) and table.keys is None
    smooth = free and in_memory(X) and looks_like_picture(X)
    if request.method not in _PLAIN and not smooth:
        learnt = learning_rows(X, request.rng, counts=counts)
    m, n = len(X if learnt is None else learnt), X.shape[1]
    request.check_rank((m, n))
    squares = 100 * min(m, n) ** 2 if request.method == "covariance" else 0
    job = f"Completing a {m:,}×{n:,} table"
    check_memory(80 * m * n + squares, job, "Pass its observed cells as rankfold.Ratings.")
    return counts, None if m == len(X) else learnt, smooth


def _check(description: Description, sample: Table, request: Request) -> None:
    names = Labels(None, description.columns).names
    if request.method in _PLAIN and description.texts:
        [name] = names(list(description.texts)[:1], 1)
        raise InputError(
            f'method="{request.method}" takes only numbers, and column {name!r} holds text.'
        )
    counts = np.flatnonzero(description.kinds == "count")
    if len(
        wrong := counts[(believed(sample.values, description, None)[:, counts] < 0).any(axis=0)]
    ):
        raise InputError(
            f"Column {names(wrong, 1)[0]!r} has a value below 0, so it is not a count."
        )
    order = description.order
    insisted = request.ordered not in ("auto", False) and sample.keys is None
    if insisted and (not order or len(order.times) < FEWEST_DATES):
        raise InputError(
            f"An order takes at least {FEWEST_DATES} dates, and a table that is in memory or short "
            "enough to be learnt from whole. Leave out ordered=, or load X first."
        )


def _by_model(
    sample: Table,
    whole: Table,
    counts: np.ndarray,
    request: Request,
    smooth: bool,
    channels: int,
    learnt: np.ndarray | None = None,
) -> dict[str, Any]:
    """`whole` has all the rows, if they have an order or units. The `sample` is those `learnt`."""
    description, method, order = sample.description, request.method, sample.description.order
    fences = None
    if method not in ("image", "als"):
        fences = find_fences(
            believed(sample.values, description, None), description.kinds != "category"
        )
    X = believed(sample.values, description, fences)
    encoding = Encoding.unscaled(description, X)
    encoding = replace(encoding, scale=standard_scale(encoding.encode(X)))
    usual = standard_scale(X) if encoding.classes else encoding.scale
    if (limits := sample.gap_limits()) is not None:
        # A gap lies in its column too, so no column is so narrow that its limits are out of reach.
        low, high = encoding.encode_limits(limits)
        widening = np.maximum(np.maximum(low.max(axis=0), -high.min(axis=0)) / _REACH, 1)
        encoding = replace(
            encoding, scale=replace(encoding.scale, scale=encoding.scale.scale * widening)
        )
    transform = Transform(
        *(part.repeat(encoding.sizes) for part in vars(description.transform).values())
    )
    rows, transform = observe(sample, encoding, fences), transform.relative_to(encoding.scale)
    problem = Problem(rows, encoding.scale, transform, encoding.starts, request)

    if method == "image":
        fit = candidates.fit_picture(problem, channels)
    elif method == "covariance":
        fit = candidates.fit_covariance(problem)
    elif method == "auto" and request.rank is None:
        fit = candidates.choose(problem, smooth and not (order and order.dated))
    else:
        fit = candidates.exact_if_small(problem, candidates.fit_factors(problem))
    if fit.method == "image":
        encoding = replace(encoding, description=description.as_numbers(np.nanmin(X), np.nanmax(X)))
    joint = fit.joint if counts.sum() == np.count_nonzero(sample.values == sample.values) else None
    shares_unit = fit.method == "image"
    imputer = Imputer(
        fit.method, encoding, fit.model, joint, usual,  # type: ignore[arg-type]
        None if shares_unit else counts, fit.noise, fit.exact, fences,
        reach=None if fit.exact else np.ceil(1.5 * np.fmax.reduce(np.abs(rows.values), initial=1)),
    )  # fmt: skip
    imputer = _tested(_reviewed(imputer, sample, X), fit, problem, replace(sample, values=X))
    # Some factors stand in for noisy columns. They help predictions, but are not signal.
    settled = request.rank or fit.exact or fit.method == "als"
    found = {
        "imputer": imputer,
        "convergence": request.finish(fit.monitor, fit.converged),
        "known_rank": fit.rank if settled else None,
        "most_rank": fit.rank,
    }
    if whole.keys is not None and request.method == "auto" and not request.rank:
        problem = replace(problem, rows=observe(whole, encoding, None))
        constant = ~varies_within(believed(whole.values, description, None), whole.keys)
        imputer = replace(imputer, constants=np.flatnonzero(constant) if constant.any() else None)
        found["imputer"] = _tested(imputer, fit, problem, sample) if learnt is None else imputer
        if not fit.exact and (long := fit_panel(problem, fit, encoding, learnt)):
            # A large unit is no spike, and a growing one passes any size so far.
            own: Any = {"joint": long.joint, "fences": None, "reach": None}
            panel = replace(imputer, method="panel", model=None, **own)
            return found | {"imputer": _tested(panel, long, problem, whole), "unordered": imputer}
    if order and (request.ordered != "auto" or series.may_gain(fit, whole.gaps, order, encoding)):
        # Within one date, a large series beside small ones is no spike.
        fences = None if order.axis else fences
        problem = replace(problem, rows=observe(whole, encoding, fences))
        if in_order := series.fit_series(problem, fit, order):
            own = {"counts": None if order.axis else counts, "exact": False, "fences": fences}
            temporal = replace(imputer, method="temporal", model=None, joint=in_order.joint, **own)
            found["imputer"] = _tested(temporal, in_order, problem, whole)
            found["convergence"] = request.finish(in_order.monitor, in_order.converged)
            found["unordered"] = imputer
    return found


def _reviewed(imputer: Imputer, rows: Table, X: np.ndarray) -> Imputer:
    """Fill some rows, to find the exact relations between columns, and the limits that are none.

    X holds the cells of the `rows` that are believed.
    """
    description, (m, n) = imputer.encoding.description, X.shape
    # The penalised factors are asked for by name, and are given as they are.
    if not imputer.model or imputer.exact or imputer.method == "als" or n > min(m, WIDEST):
        return imputer
    some = rows.take(some_of(m, _REVIEWED_ROWS), False)
    found = imputer.condition(some, imputer.model)
    filled, gaps = found.known.astype(np.float64), np.nonzero(np.isnan(found.known))
    cells = found.cells(*gaps)
    filled[gaps] = cells.value()
    if description.soft is not None:
        slack, ends = CONFIDENT * cells.deviation, np.array([description.low, description.high])
        beyond = cells.mean < ends[0, gaps[1]] - slack, cells.mean > ends[1, gaps[1]] + slack
        refuted = np.array([np.bincount(gaps[1], each, n) >= _REFUTING for each in beyond])
        low, high = np.where(refuted & description.soft, NO_LIMITS[:, 0], ends)
        description = replace(description, low=low, high=high)
    encoding = replace(imputer.encoding, description=description)
    return replace(imputer, encoding=encoding, relations=find_relations(X, filled, description))


def _tested(imputer: Imputer, fit: Fit, problem: Problem, rows: Table) -> Imputer:
    return replace(imputer, assess=partial(_assess, imputer, fit, problem, rows))


def _assess(imputer: Imputer, fit: Fit, problem: Problem, rows: Table) -> Assessment:
    encoding, usual, X = imputer.encoding, imputer.usual, rows.values
    # The columns of a wide table are held out one by one, even those of one category.
    spread = encoding.sizes.repeat(encoding.sizes)[fit.held_out.columns] > 1
    kept = fit.like_gaps & ~(problem.wide & spread) & (problem.counts.sum() >= FEWEST_CELLS)
    cells, in_units = fit.held_out.take(kept), problem.request.method == "image"
    low_rank = fit.rank is not None and (fit.exact or bool(fit.like_gaps.all()))
    settled = _settled(imputer, rows, cells) if imputer.binds else None
    found = assess(cells, X, encoding, usual, fit.exact, low_rank, not in_units, settled)
    return series.of_series(found, cells, encoding) if fit.method == "temporal" else found


def _settled(imputer: Imputer, table: Table, cells: HeldOut) -> np.ndarray:
    """Where a column's gaps mostly follow from other cells, so do the cells that stand for them."""
    X, starts = table.values, imputer.encoding.starts
    first = np.isin(cells.columns, starts)
    rows, columns = cells.rows[first], starts.searchsorted(cells.columns[first])
    follow = 2 * np.isnan(imputer.known(table)).sum(axis=0) <= np.isnan(X).sum(axis=0)
    copies, hidden = X[rows], (np.arange(len(rows)), columns)
    copies[hidden] = math.nan
    found = derived(copies, imputer.relations, fewest=2)[hidden]
    if imputer.constants is not None:
        found = np.where(np.isin(columns, imputer.constants), X[rows, columns], found)
    return np.where(follow[columns], found, math.nan)


def _by_program(table: Table, counts: np.ndarray, request: Request) -> dict[str, Any]:
    """Minimise ‖L‖* over the matrices that agree with every observed cell."""
    X = table.values
    L, certificate = _least_nuclear_norm(X, table.labels, request.limits)
    scale = ColumnScale.uniform(X.shape[1], scale=certificate.program.unit)
    encoding, usual = Encoding(table.description, {}, scale), standard_scale(X)
    model = DenseModel(scale.to_model(L), np.ones((1, 1)))
    test = partial(assess_nuclear, X, encoding, usual)
    return {
        "imputer": Imputer("nuclear", encoding, None, model, usual, counts, 0.0, assess=test),
        "convergence": certificate.convergence,
        "certificate": certificate,
        "known_rank": len(certificate.split.s),
    }


def _least_nuclear_norm(X: np.ndarray, labels: Labels, limits: Limits) -> tuple[np.ndarray, Any]:
    from rankfold._pursuit.program import Program
    from rankfold._pursuit.solver import pursue

    certificate = pursue(Program.of(X, math.inf, 0), labels, limits=limits)
    split = certificate.split
    return (split.U * split.s) @ split.Vt, certificate


def assess_nuclear(X: np.ndarray, encoding: Encoding, usual: ColumnScale) -> Assessment:
    """Solve again without some of the cells, and predict those."""
    cells, rest = Cells.of(X), X.copy()
    hidden = cells.take(draw_cells(len(cells), np.random.default_rng(0)))
    rows, columns, actual = hidden.rows, hidden.columns, hidden.values
    rest[rows, columns] = math.nan
    mean = _least_nuclear_norm(rest, Labels(), Limits())[0][rows, columns]
    actual, mean, baseline = encoding.scale.to_model(
        np.array([actual, mean, means_without(cells, hidden)]), columns
    )
    held_out = HeldOut(rows, columns, actual, mean, np.ones(len(mean)), baseline)
    return assess(held_out, X, encoding, usual, low_rank=True, standardized=False)
