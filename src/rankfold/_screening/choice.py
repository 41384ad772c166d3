"""Which model the rows follow: the convex split's factors, or one of straightened columns.

Where the columns are symmetric and what the factors leave is independent noise, those are all that
is fitted. Otherwise the likelier of the two models is kept.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rankfold._approximate.rank_choice import RankChoice
from rankfold._core.elsewhere import fetch
from rankfold._engine.places import in_memory
from rankfold._screening.component_model import ComponentModel
from rankfold._screening.factors import Factors, Start, fit_factors
from rankfold._screening.screen import Fitted, condition
from rankfold._screening.shapes import FEWEST, TRIM, Shapes
from rankfold._screening.student_model import StudentModel
from rankfold._screening.trimmed_regression import CUT
from rankfold._stats.sampling import SAMPLE_CELLS, sample

# A full covariance is fitted to at most this many columns, with at least so many rows for each.
_NARROW, _ROWS_A_COLUMN = 100, 2.5
# With this many rows for each, it predicts within 5% as well as factors that are true.
_AMPLE_ROWS = 10
# A model is first tried on this many columns of a table that has far more.
_TRIED_COLUMNS = 512
# In fewer rows, a long tail can pass for a few errors in a symmetric column.
_SHOWS_SKEW = 128
# The least gain, in log-likelihood a cell, for which the factors are given up.
_GAIN = 0.01


class Chosen(NamedTuple):
    """A model, and the rows as fitted to it.

    `factors` says that it holds the data's own components, at the rank of `choice`. `plain` says
    that those leave nothing to correct, and `exact` that they leave no noise.
    """

    shapes: Shapes
    model: ComponentModel | StudentModel
    fitted: Fitted
    factors: bool = False
    choice: RankChoice | None = None
    plain: bool = False
    exact: bool = False


@dataclass(frozen=True, eq=False)
class Comparison:
    """X is in any place. Models are compared on its `rows`, whose `cells` are in memory."""

    X: Any
    rows: np.ndarray | None
    cells: np.ndarray

    def choose(self, start: Start, kinds: np.ndarray) -> Chosen:
        m, n = self.X.shape
        # Each column of a wide matrix is one chance in many to show a shape that is not there.
        shaped, shapes = m >= (FEWEST if m >= n else 2.5 * FEWEST), Shapes.plain(start.center)
        if shaped or (kinds != "").any():
            shapes = Shapes.of(self.cells[self._few], start.center, kinds)
        if shaped and shapes.hides and (clear := self._clearly_a_table(shapes)):
            return self._for_all_rows(clear)
        found = fit_factors(self.X, shapes, start)
        massed, exact = bool((shapes.mass == shapes.mass).any()), found.exact
        plain = exact or not shaped or (not shapes.muted.any() and _suffices(found, self.X))
        linear = Chosen(
            found.shapes, found.model, found.fitted, not massed, found.choice, plain, exact
        )
        if plain and (exact or not shaped or m >= _SHOWS_SKEW):
            return linear
        A, scores, scales = (fetch(part, self.rows) for part in found.fitted[:3])
        on_rows = found.fitted._replace(A=A, scores=scores, scales=scales)
        return self._better_than(linear._replace(fitted=on_rows)) or linear

    @property
    def _few(self) -> Any:
        return at_most(len(self.cells), max(SAMPLE_CELLS // self.cells.shape[1], 64))

    def _clearly_a_table(self, shapes: Shapes) -> Chosen | None:
        """The likelier regression, where factors cannot beat it, which spares their refit.

        They can only where its rows are too few, or its ridge blurs a close linear relation.
        """
        if shapes.read > min(_NARROW, len(self.cells) / _AMPLE_ROWS) or shapes.muted.all():
            return None
        read = _affordable(self.cells, shapes.muted)
        scaled = shapes.straightened(self.cells[self._few], read, bend=False)
        linear = self._regression(scaled, shapes.muted)
        assert isinstance(linear.model, StudentModel)
        if np.median(linear.model.precision.diagonal()) > len(self.cells) / 4:
            return None
        straightened = shapes.straightened(self._sound(linear), read)
        if not straightened.bend.bent.any():
            return linear
        bent = self._regression(straightened, shapes.muted)
        gains = _likelihoods(self.cells, bent) - _likelihoods(self.cells, linear)
        return bent if _mean(gains) > 0 else linear

    def _better_than(self, linear: Chosen) -> Chosen | None:
        """A model of the straightened columns, if it explains the rows better than the factors."""
        (m, n), muted, sound = self.cells.shape, linear.shapes.muted, self._sound(linear)
        # Factors that seemed to suffice yield only to bends that gain much.
        gain = 10 * _GAIN if linear.plain else _GAIN
        if linear.shapes.read <= min(_NARROW, m / _ROWS_A_COLUMN) and not muted.all():
            read = _affordable(self.cells, muted)
            shapes = linear.shapes.straightened(sound, read)
            if linear.plain and not shapes.bend.bent.any():
                return None
            table = self._regression(shapes, muted)
            gains = _likelihoods(self.cells, table) - _likelihoods(self.cells, linear)
            # Factors can meet a column and its copy exactly, by taking their noise for signal.
            assert isinstance(linear.model, ComponentModel)
            noise = linear.model.noise.columns / linear.model.spreads
            gains[:, noise < 0.01 * np.quantile(noise[~muted], 0.75)] = 1
            # Only the regression can judge categories, which is worth a little.
            least = -10 * _GAIN if table.shapes.read > linear.shapes.read else gain
            return self._for_all_rows(table) if _mean(gains) >= least else None

        shapes = linear.shapes.straightened(sound, np.zeros(n, bool))
        if not shapes.bend.bent.any():
            return None
        columns = slice(None) if n <= 2 * _TRIED_COLUMNS else sample(n, _TRIED_COLUMNS)
        cells = np.ascontiguousarray(self.cells[:, columns])
        tried = Chosen(*fit_factors(cells, shapes.take(columns), None)[:3])
        gains = _likelihoods(cells, tried) - _likelihoods(self.cells, linear, columns)
        if min(_mean(gains) - gain, _mean(gains[:, tried.shapes.bend.bent])) <= 0:
            return None
        whole = cells.shape == self.X.shape and in_memory(self.X)
        return tried if whole else Chosen(*fit_factors(self.X, shapes, None)[:3])

    def _sound(self, linear: Chosen) -> np.ndarray:
        """Some rows, without gross errors so many that they would pass for a column's tail."""
        gross = np.abs(linear.fitted.scores[self._few]) > 30
        return np.where(gross & (gross.mean(axis=0) > TRIM), np.nan, self.cells[self._few])

    def _regression(self, shapes: Shapes, categories: np.ndarray) -> Chosen:
        numbers, read = np.flatnonzero(~categories), np.flatnonzero(categories & ~shapes.muted)
        model = StudentModel.of(shapes.encode(self.cells), shapes.floor, numbers, read)
        return Chosen(shapes, model, condition(self.cells, shapes, model))

    def _for_all_rows(self, chosen: Chosen) -> Chosen:
        if self.rows is None and in_memory(self.X):
            return chosen
        return chosen._replace(fitted=condition(self.X, chosen.shapes, chosen.model))


def at_most(count: int, size: int) -> Any:
    return slice(None) if count <= size else sample(count, size)


def _suffices(found: Factors, X: Any) -> bool:
    """Whether the columns are symmetric, and the factors leave noise that no two of them share."""
    (m, n), fitted, noise = X.shape, found.fitted, found.model.noise
    # Noise that was found to be even has been tried in every column.
    columns = at_most(n, 2048 if np.ptp(noise.columns) else 2 * _NARROW)
    rows = sample(m, max(2**15 // n, 3 * min(n, _NARROW), 128))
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


def _affordable(sampled: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """The categories that a model reads: those of fewest levels, up to one level in five rows."""
    columns, read = np.flatnonzero(categories), np.zeros(len(categories), bool)
    levels = np.array([len(np.unique(cells[cells == cells])) for cells in sampled.T[columns]], int)
    order = np.argsort(levels, kind="stable")
    fits = np.cumsum(levels[order]) <= min(max(len(sampled) // 5, 6), 200)
    read[columns[order[fits & (levels[order] > 0)]]] = True
    return read


def _likelihoods(X: np.ndarray, chosen: Chosen, columns: Any = slice(None)) -> np.ndarray:
    """The log-density of each cell given the rest of its row. A gross error may be of any size."""
    shapes, model, fitted = chosen[:3]
    X, scores, read = X[:, columns], fitted.scores[:, columns], shapes.read
    shapes = shapes.take(columns)
    with np.errstate(all="ignore"):
        if isinstance(model, ComponentModel):
            noise = model.noise
            deviations = np.maximum(
                fitted.scales[:, 1:] * noise.columns[columns], noise.floor[columns]
            )
            deviations /= np.sqrt(1 - model.leverages[columns].clip(max=1 - 1e-12))
            # A row's level is fitted to the cells that it judges, for which Akaike's rule charges.
            deviations *= np.exp(model.level_freedom / read)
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
