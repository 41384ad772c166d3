"""Which missing cells the observed ones pin down, at a given rank.

A cell of U Vᵀ is pinned (locally) exactly when no change of the factors that keeps the observed
cells still, to first order, moves it. One random such change moves all the others. For factors in
general position the answer depends on the pattern alone, so random ones stand in for the fitted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._core.elsewhere import fetch
from rankfold._core.settings import check_memory
from rankfold._engine.jit import inner, kernel
from rankfold._engine.threads import own_threads
from rankfold._engine.tiles import pick
from rankfold._models.cells import Cells
from rankfold._stats.conjugate_gradients import conjugate_gradients
from rankfold._stats.sampling import sample

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A free cell moves by about 1, and a pinned one by what the solve leaves.
_STILL = 1e-6
_MOST_STEPS = 20_000
_BATCH_CELLS = 2**20
# So many rows nearly always pin down the columns' factors. If they do not, more are asked.
_ROWS_A_COLUMN = 20


@dataclass(frozen=True, eq=False)
class Undetermined:
    """What the pattern of observed cells leaves open at one rank.

    Attributes
    ----------
    rows, columns
        Positions of those with fewer cells than the rank, not counting cells shared with others.
    blocks
        How many groups the rest falls into, with no observed cell between any two.
    row_blocks, column_blocks
        The group of each, from the largest down; -1 for those in `rows` and `columns`.
    """

    cells: Cells
    rank: int

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(~self._core[0] & self._has_gaps(0))

    @property
    def columns(self) -> np.ndarray:
        return np.flatnonzero(~self._core[1] & self._has_gaps(1))

    @property
    def blocks(self) -> int:
        return int(self._groups.max()) + 1

    @property
    def row_blocks(self) -> np.ndarray:
        return self._groups[: self.cells.shape[0]]

    @property
    def column_blocks(self) -> np.ndarray:
        return self._groups[self.cells.shape[0] :]

    def pinned(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Whether each of some paired cells is observed or follows from those that are."""
        blocks = self.row_blocks[rows]
        pinned = (blocks >= 0) & (blocks == self.column_blocks[columns])
        if pinned.any():
            pinned &= np.abs(_motions(rows, columns, len(self._core[0]), *self._flex)) < _STILL
        if not pinned.all():
            pinned[~pinned] = self._pattern[rows[~pinned], columns[~pinned]]
        return pinned

    def _has_gaps(self, axis: int) -> np.ndarray:
        return self._pattern.sum(axis=1 - axis) < self.cells.shape[1 - axis]

    @cached_property
    def _pattern(self) -> csr_array:
        from scipy.sparse import csr_array

        cells = self.cells
        return csr_array((np.ones(len(cells.rows), bool), (cells.rows, cells.columns)), cells.shape)

    @cached_property
    def _core(self) -> tuple[np.ndarray, np.ndarray]:
        """What is left once rows and columns with too few cells to constrain any are peeled."""
        rows, columns = (np.ones(length, bool) for length in self.cells.shape)
        while True:
            rows = self._pattern @ columns.astype(np.int32) >= self.rank
            kept = self._pattern.T @ rows.astype(np.int32) >= self.rank
            if np.array_equal(kept, columns):
                return rows, columns
            columns = kept

    @cached_property
    def _links(self) -> csr_array:
        """The pattern within the core."""
        rows, columns = self._core
        links = self._pattern.copy()
        links.data = np.repeat(rows, np.diff(links.indptr)) & columns[links.indices]
        links.eliminate_zeros()
        return links

    @cached_property
    def _groups(self) -> np.ndarray:
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        (m, n), links = self.cells.shape, self._links
        starts = np.pad(links.indptr, (0, n), mode="edge")
        graph = csr_array((links.data, links.indices + m, starts), (m + n, m + n))
        count, groups = connected_components(graph, directed=False)
        core = np.concatenate(self._core)
        by_size = np.argsort(-np.bincount(groups[core], minlength=count), kind="stable")
        return np.where(core, np.argsort(by_size)[groups], -1)

    @cached_property
    def _flex(self) -> tuple[np.ndarray, np.ndarray]:
        """Random factors, rows' above columns', and a random change that keeps the core still."""
        count = sum(self.cells.shape)
        job = f"Testing which cells are determined at rank {self.rank}"
        check_memory(24 * count * self.rank**2, job, "Ask for a lower rank.")
        factors, change = np.random.default_rng(0).standard_normal((2, count, self.rank))
        with own_threads():
            return factors, _still_part(self._links, factors, change)


def _still_part(links: csr_array, factors: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Take from `change` the part that moves linked cells, by conjugate gradients on JᵀJ."""
    m, (count, rank) = links.shape[0], factors.shape
    squares = (factors[:, :, np.newaxis] * factors[:, np.newaxis]).reshape(count, -1)
    grams = np.concatenate([links @ squares[m:], links.T @ squares[:m]]).reshape(-1, rank, rank)
    inverses = np.linalg.inv(grams + 1e-9 * np.eye(rank))

    def normal(step: np.ndarray) -> np.ndarray:
        return _pull_back(links.indptr, links.indices, factors, step)

    still, residual = change.copy(), -normal(change)
    enough = 1e-13 * np.linalg.norm(residual)
    steps = conjugate_gradients(normal, still, residual, partial(np.einsum, "ijk,ik->ij", inverses))
    for _ in islice(steps, _MOST_STEPS):
        if np.linalg.norm(residual) <= enough:
            break
    return still


@inner
def _motion(row: int, column: int, factors: np.ndarray, change: np.ndarray) -> float:
    total = 0.0
    for k in range(factors.shape[1]):
        total += change[row, k] * factors[column, k] + factors[row, k] * change[column, k]
    return total


@kernel
def _motions(
    rows: np.ndarray, columns: np.ndarray, m: int, factors: np.ndarray, change: np.ndarray
) -> np.ndarray:
    motions = np.empty(len(rows))
    for cell in range(len(rows)):
        motions[cell] = _motion(rows[cell], m + columns[cell], factors, change)
    return motions


@kernel
def _pull_back(
    starts: np.ndarray, columns: np.ndarray, factors: np.ndarray, change: np.ndarray
) -> np.ndarray:
    """JᵀJ change, for the Jacobian J of the cells in a compressed pattern."""
    m, force = len(starts) - 1, np.zeros(factors.shape)
    for row in range(m):
        for cell in range(starts[row], starts[row + 1]):
            column = m + columns[cell]
            motion = _motion(row, column, factors, change)
            for k in range(factors.shape[1]):
                force[row, k] += motion * factors[column, k]
                force[column, k] += motion * factors[row, k]
    return force


@dataclass(frozen=True, eq=False)
class ThinRows:
    """The rows and columns with fewer cells than the rank. Blocks are not looked for."""

    rows: np.ndarray
    columns: np.ndarray
    rank: int
    blocks: None = None


@dataclass(frozen=True, eq=False)
class Pattern:
    """The gaps of a table X in any place. Only its `sampled` rows, if any, are read all at once.

    What some of the rows pin down, all the rows pin down too.
    """

    X: Any
    sampled: np.ndarray | None
    rank: int

    def undetermined(self, counts: np.ndarray) -> Undetermined | ThinRows:
        """`counts` has the observed cells of each column."""
        if self.sampled is None:
            return self._whole
        rows = rows_with_under(self.X, min(self.rank, len(counts)))
        return ThinRows(rows, np.flatnonzero(counts < self.rank), self.rank)

    def pinned(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if self._columns_are_pinned:
            found = np.empty(len(rows), bool)
            for batch, here, own in row_batches(rows, self.X.shape[1]):
                seen = ~np.isnan(fetch(self.X, batch))
                found[here] = (seen.sum(axis=1) >= self.rank)[own] | seen[own, columns[here]]
            return found
        if self.sampled is None:
            return self._whole.pinned(rows, columns)
        return pinned_with_sample(self._of_rows, self.sampled, rows, columns)

    @cached_property
    def _columns_are_pinned(self) -> bool:
        """Whether a few rows of a tall table fix its row space. Any row then needs `rank` cells.

        They do if `rank` of them are pinned in every column.
        """
        (m, n), size = self.X.shape, _ROWS_A_COLUMN * self.X.shape[1]
        if m < 4 * size:
            return False
        among = np.arange(m) if self.sampled is None else self.sampled
        rows = among[sample(len(among), size)]
        pinned = self._of_rows(rows).pinned(*np.divmod(np.arange(len(rows) * n), n))
        return bool(pinned.reshape(-1, n).all(axis=1).sum() >= self.rank)

    @cached_property
    def _whole(self) -> Undetermined:
        return self._of_rows(None)

    def _of_rows(self, rows: np.ndarray | None) -> Undetermined:
        return Undetermined(Cells.of(np.asarray(fetch(self.X, rows))), self.rank)


def pinned_with_sample(
    pattern_of: Callable[[np.ndarray], Undetermined],
    sampled: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
) -> np.ndarray:
    """Which cells are pinned down by a sample of the rows, together with a batch of their own."""
    found = np.empty(len(rows), bool)
    for batch, here, _ in row_batches(rows, 1, 4 * len(sampled)):
        both = np.union1d(batch, sampled)
        found[here] = pattern_of(both).pinned(both.searchsorted(rows[here]), columns[here])
    return found


def rows_with_under(X: Any, cells: int) -> np.ndarray:
    return pick(lambda X: np.nonzero(np.count_nonzero(X == X, axis=1) < cells), [X])[0]


def row_batches(
    rows: np.ndarray, width: int, cells: int = _BATCH_CELLS
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Distinct rows, in order; where `rows` names them; and which of them it names there."""
    order, size = np.argsort(rows, kind="stable"), cells // width + 1
    ends = np.append(np.flatnonzero(np.diff(rows[order], prepend=-1)), len(rows))
    for first in range(0, len(ends) - 1, size):
        cuts = ends[first : first + size + 1]
        own = np.arange(len(cuts) - 1).repeat(np.diff(cuts))
        yield rows[order[cuts[:-1]]], order[cuts[0] : cuts[-1]], own
