"""The models that a table may have: which are worth trying, how each is fitted, and the choice."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from rankfold._approximate.svd import truncated_svd
from rankfold._completion.factors import (
    USUAL_PENALTY,
    Checked,
    fit_checked,
    keeping_rank,
    shared_scale,
)
from rankfold._completion.request import Request
from rankfold._core.convergence import Monitor
from rankfold._description.transform import ColumnScale, Transform
from rankfold._models import image
from rankfold._models.cells import Cells
from rankfold._models.factor.exact import (
    exact_factors,
    hits_all,
    is_small,
    possible_ranks,
    testable_ranks,
)
from rankfold._models.factor.fit import adopt_factors
from rankfold._models.factor.model import FactorRows
from rankfold._models.held_out import HeldOut, is_clear, log_loss, select
from rankfold._models.protocols import Forecast, Observed, RowModel
from rankfold._models.splits import Places, Splitter
from rankfold._models.student.ensemble import FALL, TOLERANCE, Search, Stage, row_work, sample_size
from rankfold._models.student.stacking import Stacking
from rankfold._models.wrappers import Averaged, Link, Transformed, Transposed, average
from rankfold._stats.sampling import learning_rows

# Multiplications a cell in one EM step, up to which the covariance model is tried.
_AFFORDABLE = 1500
# With this many rows a column, a full covariance is estimated about as well as a few factors.
_AMPLE = 10
# A table of neighbouring cells is a photograph if this many factors cannot match its neighbours.
_FEW_FACTORS = 20
_FEW_HELD_OUT = 8
# A second view of the table doubles the work, so it must lower the held-out loss by this share.
_WORTHWHILE = 0.005
# Or it must raise the log-likelihood by this much a cell.
_LIKELIER = 0.25
# Gaps that are known to be large may be this many times as far out as any known cell.
_CENSORED_REACH = 1000


@dataclass(frozen=True, eq=False)
class Fit:
    """A candidate, in the problem's units. Its monitor, which may warn, is finished once chosen.

    Attributes
    ----------
    model, joint, noise, exact
        As in an `Imputer`.
    held_out, like_gaps
        Its held-out cells, and which of them are shaped like the real gaps.
    rank
        That of a factor model.
    """

    method: str
    model: RowModel | None
    joint: RowModel | None
    held_out: HeldOut
    like_gaps: np.ndarray
    monitor: Monitor
    converged: bool
    noise: float
    rank: int | None = None
    exact: bool = False

    @property
    def of_table(self) -> RowModel:
        """The better model of the fitted rows."""
        model = self.joint or self.model
        assert model
        return model


@dataclass(frozen=True, eq=False)
class Problem:
    """`rows` are a table's, in the standard units `scale`. So is their possible `transform`.

    `groups` has the first column of each of the table's, and then the width. A `wide` table is
    modelled by its columns, and its cells are held out accordingly. `most_runs` makes the
    covariance model of a tall one cheaper, and a little rougher.
    """

    rows: Observed
    scale: ColumnScale
    transform: Transform
    groups: np.ndarray
    request: Request
    most_runs: int | None = None

    @property
    def wide(self) -> bool:
        return len(self.rows.values) < len(self.groups) - 1

    @cached_property
    def counts(self) -> np.ndarray:
        """The observed cells of each of the model's columns."""
        return np.count_nonzero(self.rows.values == self.rows.values, axis=0)

    @property
    def missing(self) -> float:
        return 1 - self.counts.sum() / self.rows.values.size

    @property
    def is_affordable(self) -> bool:
        """Whether the covariance model is."""
        short = self.rows.values.shape[0 if self.wide else 1]
        return row_work(short, self.missing) <= _AFFORDABLE * short

    @cached_property
    def splitter(self) -> Splitter:
        Z, rng = self.rows.values, self.request.rng
        if self.wide:
            return Splitter(Z.T, np.arange(len(Z) + 1), np.ones(len(Z)), rng)
        # The 0/1 columns of a category count by their variances.
        firsts, sizes = self.groups[:-1], np.diff(self.groups)
        squares = (self.scale.scale / self.scale.scale[firsts].repeat(sizes)) ** 2
        importance = squares / np.add.reduceat(squares, firsts).repeat(sizes)
        return Splitter(Z, self.groups, importance, rng, self.most_runs)

    @cached_property
    def fold(self) -> Places:
        """The cells that a model of the whole table is fitted without, row by row."""
        hidden = self.splitter.by_cells[0]
        rows, columns = np.nonzero(hidden.T if self.wide else hidden)
        return rows, columns

    @cached_property
    def fold_like_gaps(self) -> np.ndarray:
        rows, columns = self.fold[::-1] if self.wide else self.fold
        return self.splitter.imitates(columns, self.splitter.by_cells[1][rows, columns])

    def link_to(self, scale: ColumnScale) -> Link:
        """To other units of the table."""
        return Link.linear(scale.relative_to(self.scale))

    def record(self, places: Places, forecast: Forecast) -> HeldOut:
        """The baseline is the mean of the column's other cells."""
        actual, others = self.rows.values[places], np.maximum(self.counts[places[1]] - 1, 1)
        return HeldOut(*places, actual, *forecast, -actual / others)


def choose(problem: Problem, smooth: bool) -> Fit:
    """An exact factor fit if there is one; otherwise the model with the least held-out error.

    A `smooth` table may be a picture.
    """
    # A category counts once: its indicators are mostly zero, which no few factors describe.
    short, long = sorted([len(problem.rows.values), len(problem.groups) - 1])
    thin = long < _AMPLE * short or problem.missing > 0.5 or not problem.is_affordable
    pictures = [fit_picture(problem, 1)] if smooth else []
    if pictures and _is_photograph(pictures[0], problem):
        return pictures[0]
    fits = [fit_factors(problem)] if thin else []
    if problem.is_affordable and not (fits and fits[0].exact):
        fits.insert(0, fit_covariance(problem))
    # Errors this small may be what EM has yet to remove from a table of exactly low rank.
    numbers = len(problem.counts) == short
    if not thin and numbers and (not len(fits[0].held_out) or _may_be_exact(fits[0].held_out)):
        fits.append(fit_factors(problem))
        # Factors that are spent on exact columns can chase the noise of another.
        if not fits[-1].exact and _harms_a_column(fits[-1].held_out):
            fits.pop().monitor.finish(converged=True)
    fits += pictures
    rivals = [fit for fit in fits if fit.exact] or fits
    best = rivals[select([fit.held_out for fit in rivals])]
    for fit in fits:
        if fit is not best:
            fit.monitor.finish(converged=True)
    return exact_if_small(problem, best)


def _may_be_exact(found: HeldOut) -> bool:
    """Totals and copies make some columns exact, but a low rank makes nearly all of them so."""
    small = found.errors < 0.2 * np.median(found.baseline_errors)
    columns = np.unique(found.columns, return_inverse=True)[1]
    shares = np.bincount(columns, small) / np.bincount(columns)
    return found.leaves_under(0.1) and bool(np.quantile(shares, 0.15) > 0.5)


def _harms_a_column(found: HeldOut) -> bool:
    own, means = (np.bincount(found.columns, e**2) for e in (found.errors, found.baseline_errors))
    return bool((own > means).any())


def fit_covariance(problem: Problem) -> Fit:
    """Student mixtures of the table as it is, of its transform, or the average of the two."""
    request, wide, splitter = problem.request, problem.wide, problem.splitter
    count, width = splitter.Z.shape
    kept = learning_rows(splitter.Z, request.rng, sample_size(width))
    if len(kept) < count:
        splitter = replace(splitter, Z=splitter.Z[kept])
    split, monitor = splitter.by_rows, request.monitor("change in held-out error", TOLERANCE)
    rows, columns = (kept[split.sources[split.rows]], split.columns)[:: -1 if wide else 1]

    def search(link: Link) -> Search:
        seen = problem.rows.changed(link.apply)
        stacking = Stacking(replace(split, actual=seen.values[rows, columns]))
        return Search((seen.transposed() if wide else seen).take(kept), stacking, wide, monitor)

    def grown(search: Search, first: Stage, further: bool = True) -> tuple[RowModel, Forecast]:
        stages = search.grow(first) if further else [first]
        model = search.model(stages)
        return Transposed(model) if wide else model, search.forecast(stages)

    plain = search(Link.linear(ColumnScale.uniform(len(problem.counts))))
    first, stacking, limited = plain.anneal(), plain.stacking, problem.rows.limits is not None
    if link := _link(problem) if len(rows) else None:
        logged = search(link)
        second = logged.anneal(FALL * first.prior.rows)
        singles = [first.forecast, link.undo(second.forecast, columns)]
        losses = [stacking.loss(each) for each in singles]
        both = (1 + _WORTHWHILE) * stacking.loss(stacking.cross_blend(singles))
        # Squared errors hear only the largest cells, but intervals must suit the small ones too.
        records = [problem.record((rows, columns), each) for each in singles]
        likelier = select(records, log_loss, _LIKELIER)
    if not link or (losses[0] <= both and not (limited or likelier)):
        model, forecast = grown(plain, first)
    else:
        # Splitting both would double the work, for components that would mostly be the same.
        ahead = losses[1] < losses[0] or limited
        model, forecast = grown(logged, second, ahead)
        model, forecast = Transformed(link, model), link.undo(forecast, columns)
        if losses[1] > both:
            other, as_given = grown(plain, first, not ahead)
            shares = np.full((2, len(problem.counts)), 1.0 if likelier else 0.5)
            crossed = stacking.cross_shares([as_given, forecast])[1]
            shares[0] = crossed.mean() if wide else stacking.shares([as_given, forecast])[1]
            model = Averaged(other, model, shares)
            forecast = average(as_given, forecast, np.array([crossed, shares[1, columns]]))
    held_out, laid = (
        problem.record((rows, columns), forecast),
        split.hidden[split.rows, split.columns],
    )
    noise = float(np.sqrt(np.mean(held_out.errors[~laid] ** 2))) if not laid.all() else 1.0
    run = splitter.imitates(split.columns, laid), monitor, not monitor.limit_reached, noise
    return Fit("covariance", None if wide else model, model if wide else None, held_out, *run)


def _link(problem: Problem) -> Link | None:
    """To the transformed table. The rows of a wide one are compared, so most must gain from it."""
    (Z, limits, _), transform = problem.rows, problem.transform
    if transform.logged.mean() <= problem.wide / 2:
        return None
    if limits is None:
        return Link.of(Z, transform)
    return Link.of(Z, transform, np.where((limits[0] > 0).any(axis=0), _CENSORED_REACH, 2))


def fit_factors(problem: Problem) -> Fit:
    """Copies of a row are no further evidence, so a Bayesian fit sees each once."""
    if not problem.wide and problem.request.method != "als":
        distinct, which = np.unique(problem.splitter.originals, return_inverse=True)
        if (problem.request.rank or 0) <= len(distinct) < len(which):
            fit = _fit_factors(replace(problem, rows=problem.rows.take(distinct)), which)
            return replace(fit, held_out=replace(fit.held_out, rows=distinct[fit.held_out.rows]))
    return _fit_factors(problem)


def _fit_factors(problem: Problem, copies: np.ndarray | None = None) -> Fit:
    """Where gaps have limits, a second fit takes as given those that the limits had to move."""
    request, link = problem.request, _factor_link(problem)
    rows, penalty = problem.rows.changed(link.apply), request.penalty
    if request.method == "als" and penalty is None:
        penalty = USUAL_PENALTY

    def fit() -> Checked:
        return fit_checked(*_cells(problem, rows.values), request, penalty, False, record)

    def record(forecast: Forecast) -> HeldOut:
        return problem.record(problem.fold, link.undo(forecast, problem.fold[1]))

    found = fit()
    if rows.limits is not None:
        gaps, joint = (
            np.nonzero(np.isfinite(rows.limits).any(axis=0)),
            FactorRows(found.model, True),
        )
        free, kept = (joint.condition(own).predict(*gaps) for own in (Observed(rows.values), rows))
        if (moved := kept.variance < 0.8 * free.variance).any():
            found.monitor.finish(converged=True)
            rows.values[gaps[0][moved], gaps[1][moved]] = kept.mean[moved]
            found = fit()
    if copies is not None:
        found = found._replace(model=found.model.of_known(copies))
    return _of_factors(problem, link, found)


def _factor_link(problem: Problem) -> Link:
    return problem.link_to(keeping_rank(problem.scale, problem.counts))


def _cells(problem: Problem, Z: np.ndarray) -> tuple[Cells, np.ndarray]:
    """The observed cells, and the positions among them of those held out."""
    cells, width = Cells.of(Z), Z.shape[1]
    places = cells.rows.astype(np.int64) * width + cells.columns
    return cells, places.searchsorted(problem.fold[0] * width + problem.fold[1])


def _of_factors(problem: Problem, link: Link, found: Checked) -> Fit:
    return Fit(
        method="als" if problem.request.method == "als" else "bayes",
        model=Transformed(link, FactorRows(found.model.of_known(np.arange(0)))),
        joint=Transformed(link, FactorRows(found.model, fitted=True)),
        held_out=found.held_out,
        like_gaps=problem.fold_like_gaps,
        monitor=found.monitor,
        converged=found.converged,
        noise=found.model.noise * float(np.median(link.scale.scale)),
        rank=found.model.rank,
        exact=found.exact,
    )


def exact_if_small(problem: Problem, fit: Fit) -> Fit:
    """Prefer the fewest factors that reproduce every cell, where they can be searched for."""
    request, (values, limits, _), link = problem.request, problem.rows, _factor_link(problem)
    if (
        request.method == "als"
        or limits is not None
        or not (fit.converged and is_small(values.shape))
    ):
        return fit
    Z, guess = link.apply(values), cache(lambda: link.apply(_fitted(problem, fit)))
    spare = fit.rank and fit.exact and hits_all(Z, guess())
    most = fit.rank - 1 if fit.rank and spare else request.rank or min(Z.shape)
    ranks = possible_ranks(Z, testable_ranks(problem.scale.to_data(values), most, request.rank))
    if not ranks or (factors := exact_factors(Z, guess(), ranks, request.rng)) is None:
        return fit
    model, forecast = adopt_factors(*_cells(problem, Z), *factors, request.rng)
    held_out = problem.record(problem.fold, link.undo(forecast, problem.fold[1]))
    model = replace(model, rank=request.rank or model.rank)
    rival = _of_factors(problem, link, Checked(model, held_out, fit.monitor, True, True))
    # One constant column makes a table exactly low in rank, and predicts nothing by it.
    telling = len(held_out) < _FEW_HELD_OUT or held_out.leaves_under(1e-2)
    return rival if telling and hits_all(Z, link.apply(_fitted(problem, rival))) else fit


def fit_picture(problem: Problem, channels: int) -> Fit:
    link = problem.link_to(shared_scale(Cells.of(problem.scale.to_data(problem.rows.values))))
    monitor, Z = (
        problem.request.monitor("residual", image.TOLERANCE),
        link.apply(problem.rows.values),
    )
    model, forecast, converged = image.fit_picture(Z, channels, problem.fold, monitor)
    held_out = problem.record(problem.fold, link.undo(forecast, problem.fold[1]))
    noise = float(np.sqrt(held_out.errors @ held_out.errors / max(len(held_out), 1)))
    run = problem.fold_like_gaps, monitor, converged, noise
    return Fit("image", None, Transformed(link, model), held_out, *run)


def _is_photograph(picture: Fit, problem: Problem) -> bool:
    """Whether neighbours beat a few factors, even when those have seen the held-out cells."""
    cells = picture.held_out
    if min(problem.rows.values.shape) < 2 * _FEW_FACTORS or not len(cells):
        return False
    smooth = truncated_svd(problem.scale.to_data(_fitted(problem, picture)), _FEW_FACTORS, tol=1e-2)
    guesses = problem.scale.to_model(smooth.to_dense()[cells.rows, cells.columns], cells.columns)
    return is_clear((guesses - cells.actual) ** 2 - cells.errors**2)


def _fitted(problem: Problem, fit: Fit) -> np.ndarray:
    """The table with its gaps filled. Factors give every cell."""
    filled = problem.rows.values.copy()
    cells = np.nonzero(np.isnan(filled) | (fit.rank is not None))
    filled[cells] = fit.of_table.condition(problem.rows).predict(*cells).mean
    return filled
