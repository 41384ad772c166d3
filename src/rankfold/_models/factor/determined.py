"""Which missing cells the observed ones pin down, at a given rank.

A cell of U Vᵀ is pinned (locally) exactly when no change of the factors that keeps the observed
cells still, to first order, moves it. One random such change moves all the others. For factors in
general position the answer depends on the pattern alone, so random ones stand in for the fitted.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from rankfold._core.settings import check_memory
from rankfold._engine.jit import kernel
from rankfold._engine.threads import own_threads
from rankfold._models.cells import Cells
from rankfold._stats.conjugate_gradients import conjugate_gradients

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A free cell moves by about 1, and a pinned one by what the solve leaves.
_STILL = 1e-6
_MOST_STEPS = 20_000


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


@kernel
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
