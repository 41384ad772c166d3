"""Which model the rows follow: the convex split's factors, or one of straightened columns.

The factors are fitted first. Where the columns are symmetric and what the factors leave is
independent noise, that is all. Otherwise the likelier of the two models is kept.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rankfold._approximate.rank_choice import RankChoice
from rankfold._columns.schema import Schema
from rankfold._core.elsewhere import fetch
from rankfold._engine.places import in_memory
from rankfold._screening.events import Events, RowRule, column_events, event_bars
from rankfold._screening.factors import Factors, Start, fit_factors
from rankfold._screening.levels import live_rows
from rankfold._screening.request import Request
from rankfold._screening.row_fit import CUT
from rankfold._screening.row_model import RowModel
from rankfold._screening.screen import Fitted, Screen, condition
from rankfold._screening.shapes import FEWEST, TRIM, Shapes
from rankfold._screening.table_model import TableModel
from rankfold._screening.threshold import Threshold, column_widths
from rankfold._stats.sampling import SAMPLE_CELLS, sample, sample_rows

# A full covariance is fitted to at most this many columns, with at least so many rows for each.
_NARROW, _ROWS_A_COLUMN = 100, 2.5
# A model is first tried on this many columns of a table that has far more.
_TRIED_COLUMNS = 512


class Learnt(NamedTuple):
    """A screen without its threshold, and the rows as fitted.

    `factors` and `choice` are as in `Findings`.
    """

    screen: Screen
    fitted: Fitted
    factors: bool
    choice: RankChoice | None


def learning_rows(shape: tuple[int, ...]) -> np.ndarray | None:
    """The rows from which the columns' shapes, and what is usual for a row, are learnt."""
    return sample_rows(shape, int(np.clip(2**17 // shape[1], 2048, 8192)))


def learn(X: Any, start: Start, request: Request) -> Learnt:
    """Learn what the rows of X, in any place, usually look like."""
    (m, n), rows, kinds = X.shape, learning_rows(X.shape), request.modelled_kinds
    sampled = fetch(X, rows)
    # Each column of a wide matrix is one chance in many to show a shape that is not there.
    shaped = m >= (FEWEST if m >= n else 2.5 * FEWEST)
    few = _at_most(len(sampled), max(SAMPLE_CELLS // n, 64))
    shapes = Shapes.plain(start.center)
    if shaped or (kinds != "").any():
        shapes = Shapes.of(sampled[few], start.center, kinds)
    found = fit_factors(X, shapes, start)
    shapes, fitted, choice = found.shapes, found.fitted, found.choice
    model: RowModel | TableModel = found.model
    own = not (shapes.mass == shapes.mass).any()
    plain = choice is None or not shaped or (not shapes.muted.any() and _suffices(found, X))
    if not plain and (other := _other_model(X, sampled, few, found, rows)):
        (shapes, model, fitted), own = other, False

    A, scores, scales = (fetch(part, rows) for part in fitted[:3])
    rule, broken = (
        RowRule(np.zeros(fitted.turn.shape[1]), shapes.read),
        Events.joined([]),
    )
    # An exact split explains every row and column, however large.
    if choice:
        live = live_rows(sampled, start.center)
        rule = rule.learn(A[live] @ fitted.turn, scales[live, 0])
        broken = column_events(model) if isinstance(model, RowModel) else broken
    widths = None if plain else column_widths(scores, kinds != "category")
    if len(at := broken.positions):
        widths = np.ones((2, n)) if widths is None else widths
        widths[:, at] = event_bars(scores[:, at].T, model.rank)
    schema, whole = _possible_values(sampled, scores, shapes, request)
    unset = Threshold(math.inf, request.rate, math.inf, 1.0)
    screen = Screen(schema, whole, shapes, model, widths, rule, broken, unset)
    return Learnt(screen, fitted, own, choice)


def _at_most(count: int, size: int) -> Any:
    return slice(None) if count <= size else sample(count, size)


def _suffices(found: Factors, X: Any) -> bool:
    """Whether the columns are symmetric, and the factors leave noise that no two of them share."""
    (m, n), fitted, noise = X.shape, found.fitted, found.model.noise
    rows, columns = sample(m, max(2**15 // n, 3 * min(n, _NARROW), 128)), _at_most(n, 2048)
    cells, scores = (fetch(part, rows)[:, columns] for part in (X, fitted.scores))
    cells, signal = (
        found.shapes.take(columns).encode(cells),
        fetch(fitted.A, rows) @ fitted.B[:, columns],
    )
    sound, seen = np.abs(scores) <= CUT, np.maximum((scores == scores).sum(axis=0), 1)
    tame = np.where(sound, cells, signal) / noise.columns[columns]
    weights = 1 / np.maximum(fetch(fitted.scales, rows)[:, 1:], 1)
    tame = (tame - np.average(tame, 0, weights[:, 0] ** 2)) * weights
    squares = np.square(tame)
    skew = np.einsum("ij,ij->j", squares, tame) / np.maximum(squares.sum(axis=0), 1) ** 1.5
    # In these units a normal column's skew has a deviation of √6 / rows.
    if np.abs(skew).max() * len(rows) / 6**0.5 > 2 + math.sqrt(2 * math.log(2 * n)):
        return False
    # Errors that fall at random do not gather in one column.
    bad = (np.abs(scores) > 5).sum(axis=0)
    usual = seen * (bad.sum() / seen.sum())
    if (bad > 0.01 * seen + usual + 4 * np.sqrt(usual + 1)).any():
        return False
    if n > _NARROW or m < _ROWS_A_COLUMN * n:
        return True
    varied = np.flatnonzero(noise.varied & (sound.mean(axis=0) > 0.5))
    known = sound[:, varied].mean() if len(varied) else 0.0
    if len(varied) < max(2 * found.model.rank, 5) or found.model.leverages.max() > 0.9:
        return False
    least = np.linalg.eigvalsh(tame[:, varied].T @ tame[:, varied])[0] / len(rows)
    return bool(least > 0.5 * known**2 * (1 - math.sqrt(n / len(rows))) ** 2)


def _other_model(
    X: Any, sampled: np.ndarray, few: Any, found: Factors, rows: np.ndarray | None
) -> tuple[Shapes, RowModel | TableModel, Fitted] | None:
    """A model of the straightened columns, if it explains the sampled rows better."""
    (m, n), muted = sampled.shape, found.shapes.muted
    whole = rows is None and in_memory(X)
    linear = found.fitted._replace(
        **{name: fetch(getattr(found.fitted, name), rows) for name in ("A", "scores", "scales")}
    )
    # Where gross errors are more than the shapes allow for, they would pass for a column's tail.
    gross = np.abs(linear.scores[few]) > 30
    sound = np.where(gross & (gross.mean(axis=0) > TRIM), np.nan, sampled[few])
    numbers = np.flatnonzero(~muted)
    if len(numbers) <= min(_NARROW, m / _ROWS_A_COLUMN):
        read = _affordable(sampled, muted)
        shapes = found.shapes.straightened(sound, read)
        model = TableModel.of(shapes.encode(sampled), shapes.floor, numbers, np.flatnonzero(read))
        fitted = condition(sampled, shapes, model)
        gain = _likelihoods(sampled, shapes, model, fitted)
        gain -= _likelihoods(sampled, found.shapes, found.model, linear)
        # Factors can meet a column and its copy exactly, by taking their noise for signal.
        noise = found.model.noise.columns / found.model.spreads
        gain[:, noise < 0.01 * np.quantile(noise[numbers], 0.75)] = 1
        # Only this model can judge categories, which is worth a little.
        if _mean(gain) < (-0.1 if read.any() else 0.01):
            return None
        return shapes, model, fitted if whole else condition(X, shapes, model)

    shapes = found.shapes.straightened(sound, np.zeros(n, bool))
    if not shapes.bend.bent.any():
        return None
    whole &= n <= 2 * _TRIED_COLUMNS
    columns = np.arange(n) if n <= 2 * _TRIED_COLUMNS else sample(n, _TRIED_COLUMNS)
    cells = sampled if whole else np.ascontiguousarray(sampled[:, columns])
    tried = fit_factors(cells, shapes.take(columns), None)
    gain = _likelihoods(cells, tried.shapes, tried.model, tried.fitted)
    gain -= _likelihoods(sampled, found.shapes, found.model, linear, columns)
    if min(_mean(gain) - 0.01, _mean(gain[:, tried.shapes.bend.bent])) <= 0:
        return None
    return (tried if whole else fit_factors(X, shapes, None))[:3]


def _affordable(sampled: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """The categories that a model reads: those of fewest levels, up to one level in five rows."""
    columns, read = np.flatnonzero(categories), np.zeros(len(categories), bool)
    levels = np.array([len(np.unique(cells[cells == cells])) for cells in sampled.T[columns]], int)
    order = np.argsort(levels, kind="stable")
    fits = np.cumsum(levels[order]) <= min(max(len(sampled) // 5, 6), 200)
    read[columns[order[fits & (levels[order] > 0)]]] = True
    return read


def _likelihoods(
    X: np.ndarray, shapes: Shapes, model: RowModel | TableModel, fitted: Fitted,
    columns: Any = slice(None),
) -> np.ndarray:  # fmt: skip
    """The log-density of each cell given the rest of its row. A gross error may be of any size."""
    X, scores, shapes = X[:, columns], fitted.scores[:, columns], shapes.take(columns)
    with np.errstate(all="ignore"):
        if isinstance(model, RowModel):
            noise = model.noise
            deviations = np.maximum(
                fitted.scales[:, 1:] * noise.columns[columns], noise.floor[columns]
            )
            deviations /= np.sqrt(1 - model.leverages[columns].clip(max=1 - 1e-12))
        else:
            deviations = (shapes.encode(X) - fitted.A @ fitted.B) / scores
        sizes = np.abs(scores)
        costs = np.where(sizes < 3, sizes**2 / 2, 4.5 + np.log(sizes / 3))
        return shapes.log_slopes(X) - np.log(deviations) - costs


def _mean(gains: np.ndarray) -> float:
    """Each column counts for at most 1, so that a constant or a copy does not decide alone."""
    known = np.isfinite(gains)
    counts = known.sum(axis=0)
    means = np.where(known, gains, 0).sum(axis=0) / np.maximum(counts, 1)
    return float(means.clip(-1, 1) @ counts / max(counts.sum(), 1))


def _possible_values(
    sampled: np.ndarray, scores: np.ndarray, shapes: Shapes, request: Request
) -> tuple[Schema, np.ndarray]:
    """The schema of the cells that look sound, and the columns that hold whole numbers."""
    n, kinds = sampled.shape[1], request.modelled_kinds
    glance = _at_most(len(sampled), 64)
    cells = np.where(np.abs(scores[glance]) > 5, np.nan, sampled[glance])
    free = (cells < 0).any(axis=0) & (cells > 0).any(axis=0) & (cells % 1 > 0).any(axis=0)
    if free.all() and not (any(request.kinds) or shapes.hides or shapes.floor.any()):
        return Schema.plain(request.names, n), np.zeros(n, bool)
    rows = _at_most(len(sampled), max(SAMPLE_CELLS // 4 // n, 64))
    cells = sampled[rows]
    wrong = (np.abs(scores[rows]) > 5) & (kinds != "category") | (cells < shapes.least)
    cells = np.where(wrong, np.nan, cells)
    whole = ~(cells % 1 > 0).any(axis=0) & ((cells == cells).sum(axis=0) >= FEWEST)
    schema = Schema.of(cells, request.names, request.kinds, request.texts)
    # Where no cell is 0, a replacement stops at the least one.
    least = np.nan_to_num(np.fmin.reduce(cells, axis=0))
    schema = replace(schema, low=np.where((schema.low == 0) & shapes.bend.bent, least, schema.low))
    return schema, whole & (kinds != "number")
