"""Known cells to hide from a fit, chosen before it, and shaped like the real gaps.

A gap that comes alone is imitated by any known cell of its column. Gaps that come together, as a
skipped section does, are harder: their patterns are laid over well-filled rows. Copies of a row
are hidden together, or each would give the others away.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfold._models.protocols import Observed
from rankfold._stats.sampling import sample

FEWEST_CELLS = 20
# A fit that must do without its held-out cells gives up a tenth of them, and at most this many.
MOST_HELD_OUT = 5000
_FOLDS = 5
# Cells to judge a model on. With 400 a column, its coverage is known to a point and a half.
_SCORED_CELLS, _CELLS_A_COLUMN = 12_000, 400
# The correlation from which two columns' gaps are said to come together.
_LINKED = 0.15
_MASKED_ROWS, _FEWEST_LAID = 600, 5

Places = tuple[np.ndarray, np.ndarray]


def draw_cells(count: int, rng: np.random.Generator) -> np.ndarray:
    """The sorted positions of those to hold out, among `count` cells, whatever the gaps."""
    size = min(count // 10, MOST_HELD_OUT) if count >= FEWEST_CELLS else 0
    return np.sort(rng.choice(count, size, replace=False))


@dataclass(frozen=True, eq=False)
class RowFolds:
    """Each cell is to be predicted from the rest of a copy of its row, in which some are hidden.

    Attributes
    ----------
    folds, runs
        Run r of a fit must not learn from the rows of fold r. Rows of a later fold are in all runs.
    sources, hidden
        The row of each copy, in the order of their folds; a mask of the copies' cells.
    rows, columns, actual, weights
        Each cell's copy, column and value, and how many of the real gaps it stands for.
    groups
        The first column of each set that is observed or missing as one, and then the width.
    """

    folds: np.ndarray
    runs: int
    sources: np.ndarray
    hidden: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    actual: np.ndarray
    weights: np.ndarray
    groups: np.ndarray

    def shown(self, rows: Observed) -> Observed:
        copies = rows.take(self.sources)
        copies.values[self.hidden] = np.nan
        return copies


@dataclass(frozen=True, eq=False)
class Splitter:
    """For a standardised matrix Z, whose columns are observed in `groups`.

    `importance` weighs the columns of a group, and adds up to 1 in each.
    """

    Z: np.ndarray
    groups: np.ndarray
    importance: np.ndarray
    rng: np.random.Generator
    most_runs: int | None = None

    @cached_property
    def by_rows(self) -> RowFolds:
        """For a model of rows, which can leave out each cell in turn."""
        judged = np.flatnonzero(self._folds < self._runs)
        takers, patterns = self._patterns
        sources = np.concatenate([judged, takers])
        hidden = np.concatenate([np.zeros((len(judged), patterns.shape[1]), bool), patterns])
        scored = np.concatenate([self._scored[judged], patterns])
        order = np.argsort(self._folds[sources], kind="stable")
        sources, hidden, scored = sources[order], hidden[order], scored[order]
        counts = np.maximum([scored.sum(axis=0) - hidden.sum(axis=0), hidden.sum(axis=0)], 1)
        weights = self._spread(self._demand / counts) * self.importance
        (rows, columns), hidden = np.nonzero(self._spread(scored)), self._spread(hidden)
        weights = weights[hidden[rows, columns].astype(np.intp), columns]
        cells = rows, columns, self.Z[sources[rows], columns], weights
        return RowFolds(self._folds, self._runs, sources, hidden, *cells, self.groups)

    @cached_property
    def by_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """For a model that must be fitted without them: masks of the cells, and of patterns."""
        scored, (takers, patterns) = self._scored, self._patterns
        counts, laid = scored.sum(axis=0), np.zeros(scored.shape, bool)
        if counts.sum() < FEWEST_CELLS:
            return self._spread(laid), self._spread(laid)
        most, demand = min(counts.sum() // 10, MOST_HELD_OUT), self._demand.sum(axis=0)
        chances = np.minimum(most * demand / demand.sum() / np.maximum(counts, 1), 0.2)
        size = round(chances @ counts)
        # Single cells stay in the majority, for only they can show that a fit is exact.
        first = np.sort(np.unique(takers, return_index=True)[1])
        first = first[patterns[first].sum(axis=1).cumsum() < 0.8 * size]
        laid[takers[first]] = patterns[first]
        keys = np.where(scored, self.rng.random(scored.shape, np.float32) / chances, math.inf)
        keys[takers[first]] = math.inf
        hidden = laid | (keys < np.partition(keys, size, axis=None)[size])
        return self._spread(hidden[self.originals]), self._spread(laid[self.originals])

    def imitates(self, columns: np.ndarray, laid: np.ndarray) -> np.ndarray:
        """Which held-out cells are like their column's gaps, given those that lie in a pattern."""
        enough = np.bincount(columns[laid], minlength=self.Z.shape[1]) >= _FEWEST_LAID
        return laid == enough[columns]

    def _spread(self, by_group: np.ndarray) -> np.ndarray:
        return by_group.repeat(np.diff(self.groups), axis=-1)

    @cached_property
    def _gaps(self) -> np.ndarray:
        return np.isnan(self.Z)[:, self.groups[:-1]]

    @cached_property
    def _scored(self) -> np.ndarray:
        """A constant column is predicted without error, which would flatter every score."""
        varies = np.fmin.reduce(self.Z, axis=0) < np.fmax.reduce(self.Z, axis=0)
        return ~self._gaps & varies[self.groups[:-1]]

    @cached_property
    def _demand(self) -> np.ndarray:
        """Each column's single gaps, and a few for the rows to come; then those in patterns."""
        counts = self._gaps.sum(axis=0) * self._scored.any(axis=0)
        laid = counts * (self._patterns[1].sum(axis=0) >= _FEWEST_LAID)
        return np.array([counts - laid + 0.05 * counts.mean() + 0.01 * len(self.Z), laid])

    @cached_property
    def originals(self) -> np.ndarray:
        """The first row that is a copy of each. Rows that agree by chance are no copies."""
        (m, n), Z = self.Z.shape, np.where(np.isnan(self.Z), math.pi, self.Z)
        Z *= np.sin(np.arange(n) + 1)
        _, first, inverse = np.unique(Z.sum(axis=1), return_index=True, return_inverse=True)
        if len(first) == m:
            return np.arange(m)
        groups = np.add.reduceat(Z, self.groups[:-1], axis=1)
        by_chance = m - len(
            np.unique(np.random.default_rng(0).permuted(groups, axis=0).sum(axis=1))
        )
        return first[inverse] if 20 * by_chance < m - len(first) else np.arange(m)

    @cached_property
    def _folds(self) -> np.ndarray:
        distinct, inverse = np.unique(self.originals, return_inverse=True)
        return self.rng.permutation(len(distinct))[inverse] % max(_FOLDS, len(distinct) // 2000)

    @cached_property
    def _runs(self) -> int:
        rows, folds = len(self.Z), int(self._folds.max()) + 1
        wanted = max(_SCORED_CELLS / self._gaps.shape[1], _CELLS_A_COLUMN)
        return min(math.ceil(wanted * folds / rows), folds, self.most_runs or _FOLDS)

    @cached_property
    def _linked(self) -> np.ndarray:
        """The columns whose gaps meet those of another, often and beyond chance."""
        gaps = self._gaps[sample(len(self.Z), max(2**21 // self._gaps.shape[1], 500))]
        columns = np.flatnonzero(gaps.any(axis=0) & ~gaps.all(axis=0))
        linked, G = np.zeros(gaps.shape[1], bool), gaps[:, columns].astype(np.float32)
        together = G.T @ G
        counts = together.diagonal().copy()
        chance, deviations = (
            np.outer(counts, counts / len(G)),
            np.sqrt(counts * (1 - counts / len(G))),
        )
        np.fill_diagonal(together, 0)
        a, b = np.nonzero(together - chance > _LINKED * np.outer(deviations, deviations))
        # The log-likelihood ratio of the two-by-two table, against the number of pairs tried.
        both, only_a, only_b = (
            together[a, b],
            counts[a] - together[a, b],
            counts[b] - together[a, b],
        )
        cells = both, only_a, only_b, len(G) - both - only_a - only_b
        margins = counts[a], counts[b], len(G) - counts[a], len(G) - counts[b]
        evidence = _entropy(cells) - _entropy(margins) + _entropy([len(G)])
        linked[columns[a[evidence > math.log(10 * len(columns) ** 2 + 1)]]] = True
        return linked

    @cached_property
    def _patterns(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows with few linked gaps, and for each the linked gaps of another, to be hidden."""
        if not self._linked.any():
            return np.arange(0), self._gaps[:0]
        gaps = self._gaps & self._linked
        counts, judged = gaps.sum(axis=1), np.flatnonzero(self._folds < self._runs)
        full = judged[counts[judged] <= np.quantile(counts[judged], 0.3)]
        wanted = _CELLS_A_COLUMN / 2 * self._linked.sum() / counts[counts > 0].mean()
        size = max(min(max(round(wanted), _MASKED_ROWS), 5 * _MASKED_ROWS), len(full))
        takers, donors = (
            np.resize(self.rng.permutation(rows), size) for rows in (full, np.flatnonzero(counts))
        )
        donors = self.rng.permutation(donors)
        return takers, gaps[donors] & self._scored[takers]


def _entropy(counts: tuple[np.ndarray, ...] | list[int]) -> np.ndarray:
    counts_ = np.array(counts, float)
    return (counts_ * np.log(np.maximum(counts_, 1))).sum(axis=0)
