"""A mixture of multivariate Student laws over the rows of a table.

    x ~ Σₖ weights[k] · t(df; means[k], inv(precisions[k]))

Given a row's observed cells, its gaps follow such a mixture too. That conditional law gives fills,
left-out residuals, Mahalanobis distances and EM's moments.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np

from rankfold._core.parameters import POSITIVE, Saved
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.jit import kernel
from rankfold._models.cell_test import CUT
from rankfold._models.protocols import Forecast, Observed
from rankfold._models.student.batch import invert, sort_by_gaps
from rankfold._models.student.conditioning import expect_rows, predict_rows
from rankfold._models.student.gaps import Filled, fill_gaps
from rankfold._models.student.residuals import LeftOut, leave_out
from rankfold._stats import cholesky

# Tails heavy enough that one wild row cannot bend a component, at almost no cost on Gaussian data.
DF = 16.0
# The degrees of freedom at which Student's law is the Gaussian.
GAUSSIAN = 1e6
_WORST_CONDITION = 1e7
# Up to this width, LAPACK's calls cost more than its arithmetic.
_NARROW = 32
# The multiplications that rows with mostly gaps must cost, to be worth the scale matrices.
_SECOND_ROUTE = 2e5
_NO_LIMITS, NO_GROUPS = np.empty((0, 0, 0)), np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Mixture:
    """The weight, the centre and the inverse scale matrix of each component.

    With one more axis in front it is several mixtures, which EM keeps in step. `log_dets` are those
    of the precisions, and only weigh one component against another.
    """

    weights: Annotated[np.ndarray, Saved("k", POSITIVE, 1, dtype="float64")]
    means: Annotated[np.ndarray, Saved("k p", dtype="float64")]
    precisions: Annotated[np.ndarray, Saved("k p p", dtype="float64")]
    log_dets: Annotated[np.ndarray, Saved("k", dtype="float64")]
    df: Annotated[float, Saved(low=1, high=GAUSSIAN)] = DF

    @classmethod
    def standard(cls, width: int, *copies: int) -> Mixture:
        scales = np.tile(np.eye(width), (*copies, 1, 1, 1))
        return cls(np.ones((*copies, 1)), np.zeros((*copies, 1, width)), *inverse(scales))

    @classmethod
    def single(cls, mean: np.ndarray, precision: np.ndarray, df: float = GAUSSIAN) -> Mixture:
        """One component."""
        precisions = np.ascontiguousarray(precision)[np.newaxis]
        return cls(np.ones(1), mean[np.newaxis], precisions, np.zeros(1), float(min(df, GAUSSIAN)))

    def __getitem__(self, copy: int | None) -> Mixture:
        weights, means = self.weights[copy], self.means[copy]
        return Mixture(weights, means, self.precisions[copy], self.log_dets[copy], self.df)

    def condition(self, rows: Observed) -> Conditional:
        # The kernels would read past the end of other rows.
        assert rows.values.shape[1] == self.means.shape[1]
        return Conditional(self, rows)

    @cached_property
    def scales(self) -> np.ndarray | None:
        """The scale matrices, unless working from them would lose their thin axes to rounding."""
        S = inverse(self.precisions)[0]
        condition = np.linalg.norm(S, axis=(1, 2)) * np.linalg.norm(self.precisions, axis=(1, 2))
        return S if condition.max() < _WORST_CONDITION else None

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        # A matrix that is not positive definite raises an error here.
        return bool(np.linalg.cholesky(self.precisions).size)


class Moments(NamedTuple):
    """What the E-step finds of each component.

    `products` sums the outer products of (filled row, 1), as EM weighs them. `conditional` sums the
    covariances of the fills, and `counts` the rows.
    """

    products: np.ndarray
    conditional: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True, eq=False)
class Conditional:
    """Some rows under a mixture. No row reads another.

    Narrow rows are solved side by side, under any number of components (`conditioning.py`). One
    component also has a route for wide rows (`gaps.py`), which keeps what it finds of each row.
    """

    law: Mixture
    rows: Observed

    def add_forecasts(self, total: Forecast, shares: np.ndarray, groups: np.ndarray) -> None:
        """Add each gap's forecast, times its column's share, to `total`.

        With `groups`, the observed cells are predicted too, each group as if it were missing.
        """
        for rows, order, law in self._routes(gappy_only=not len(groups)):
            predict_rows(*rows, order, law, groups, shares, *total)

    def residuals(self, cut: float = CUT) -> LeftOut:
        """Of one component: each cell against the rest of its row, without those beyond `cut`."""
        law = self.law
        return leave_out(self.rows.values, law.means[0], law.precisions[0], law.df, cut)

    def distances(self, covariances: bool = False) -> Filled:
        """Of one component: each row's squared distance, and its fills. Only EM needs the rest."""
        return fill_gaps(self.rows.values, self.law.means[0], self.law.precisions[0], covariances)

    def moments(self) -> Moments:
        """The E-step. A row counts for (df + cells) / (df + squared distance)."""
        X, effort = self.rows.values, min(len(self.law.means), 4)

        def in_block(place: range, _: Any) -> Moments:
            return Conditional(self.law, self.rows.take(slice(place.start, place.stop)))._moments()

        if X.size * effort < 2**17:
            return self._moments()
        return Moments(*sum_blocks(in_block, [range(len(X)), X], effort=effort))

    def _moments(self) -> Moments:
        means, (count, p) = self.law.means, self.law.means.shape
        products, conditional = np.zeros((count, p + 1, p + 1)), np.zeros((count, p, p))
        counts = np.zeros(count)
        for rows, order, law in self._routes(gappy_only=False):
            weighted = np.empty((count, p + 1, len(order)))
            expect_rows(*rows, order, law, weighted, conditional, counts)
            products += weighted @ weighted.mT
            if (S := law[3]) is not self.law.precisions:
                back = np.zeros((count, p + 1, p + 1))
                back[:, :p, :p], back[:, :p, p], back[:, p, p] = S, means, 1
                products = back @ products @ back.mT
                conditional = S @ conditional @ S + counts[:, np.newaxis, np.newaxis] * S
        return Moments(products, conditional, counts)

    def _routes(
        self, gappy_only: bool
    ) -> Iterator[tuple[tuple[np.ndarray, np.ndarray], np.ndarray, Any]]:
        """The rows to be conditioned by their observed cells, and then those to be by their gaps.

        Each set comes with its `Law`, as a plain tuple, whose type Numba tells far sooner.
        """
        law, (X, limits, _) = self.law, self.rows
        limits = _NO_LIMITS if limits is None else np.ascontiguousarray(limits)
        order, (m, p) = np.empty(len(X), np.int64), X.shape
        whole, thin = sort_by_gaps(X, order)
        first, shared = whole * gappy_only, (law.weights, law.means, law.log_dets)
        if len(limits) or (m - thin) * p**3 < _SECOND_ROUTE or law.scales is None:
            thin = m
        if thin < m:
            yield (X, limits), order[thin:], (*shared, law.scales, False, law.df)
        if first < thin:
            yield (X, limits), order[first:thin], (*shared, law.precisions, True, law.df)


def inverse(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses of positive definite matrices, and the log determinants of those."""
    width = matrices.shape[-1]
    inverses, log_dets = np.empty(matrices.shape), np.zeros(matrices.shape[:-2])
    if width <= _NARROW:
        flat = (-1, width, width)
        _invert(matrices.reshape(flat), inverses.reshape(flat), log_dets.reshape(-1))
        return inverses, log_dets
    inverses = np.linalg.inv(matrices)
    if matrices.shape[-3] > 1:
        log_dets = -np.linalg.slogdet(matrices)[1]
    return (inverses + inverses.mT) / 2, log_dets


@kernel
def _invert(matrices: np.ndarray, inverses: np.ndarray, log_dets: np.ndarray) -> None:
    size = matrices.shape[1]
    L = np.empty((size, size))
    for k in range(len(matrices)):
        cholesky.factor(matrices[k], L, size, 0.0)
        invert(L, inverses[k], size)
        log_dets[k] = -cholesky.log_det(L, size)
