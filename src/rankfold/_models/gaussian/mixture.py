"""A mixture of Student laws over the rows of a table, and one step of EM on it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rankfold._engine.blocks import sum_blocks
from rankfold._engine.jit import kernel
from rankfold._models.cells import Forecast
from rankfold._models.gaussian.batch import invert, sort_by_gaps
from rankfold._models.gaussian.conditioning import expect_rows, predict_rows
from rankfold._models.protocols import Observed
from rankfold._stats import cholesky

# Tails heavy enough that one wild row cannot bend a component, at almost no cost on Gaussian data.
FREEDOM = 16.0
# The variance of a level that is left free, beside cells of variance one.
_FREE_LEVEL = 10.0
_WORST_CONDITION = 1e7
# Up to this width, LAPACK's calls cost more than its arithmetic.
_NARROW = 32
# The multiplications that rows with mostly gaps must cost, to be worth the scale matrices.
_SECOND_ROUTE = 2e5
_NO_LIMITS, _NO_GROUPS = np.empty((0, 0, 0)), np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Mixture:
    """The weight, the centre and the inverse scale matrix of each component.

    With one more axis in front it is several mixtures, which `refit` and `split` keep in step.
    `log_dets` are those of the precisions.
    """

    weights: np.ndarray
    means: np.ndarray
    precisions: np.ndarray
    log_dets: np.ndarray

    @classmethod
    def standard(cls, width: int, *copies: int) -> Mixture:
        scales = np.tile(np.eye(width), (*copies, 1, 1, 1))
        return cls(np.ones((*copies, 1)), np.zeros((*copies, 1, width)), *_inverse(scales))

    def __getitem__(self, copy: int) -> Mixture:
        return Mixture(
            self.weights[copy], self.means[copy], self.precisions[copy], self.log_dets[copy]
        )

    def moments(self, rows: Observed) -> np.ndarray:
        """The E-step: the expected outer product of (row, 1) in each component, as EM weights it.

        One more row begins with the component's number of rows.
        """
        effort = min(len(self.means), 4)
        if rows.values.size * effort < 2**17:
            return self._moments(*rows)
        return sum_blocks(
            lambda place, _: self._moments(*rows.take(slice(place.start, place.stop))),
            [range(len(rows.values)), rows.values],
            effort=effort,
        )

    def predict(
        self,
        rows: Observed,
        total: Forecast,
        weights: np.ndarray,
        groups: np.ndarray = _NO_GROUPS,
        freedom: float = FREEDOM,
    ) -> None:
        """Add each gap's forecast, times its column's weight, to `total`.

        With `groups`, observed cells are predicted too.
        """
        X, limits = rows.values, _contiguous(rows.limits)
        for order, law in self._routes(X, limits, not len(groups), freedom):
            predict_rows(X, limits, order, law, groups, weights, *total)

    def _moments(self, X: np.ndarray, limits: np.ndarray | None) -> np.ndarray:
        (count, p), limits = self.means.shape, _contiguous(limits)
        moments = np.zeros((count, p + 2, p + 1))
        for order, law in self._routes(X, limits, False, FREEDOM):
            weighted = np.empty((count, p + 1, len(order)))
            expect_rows(X, limits, order, law, weighted, moments)
            moments[:, : p + 1] += weighted @ weighted.mT
            if (S := law[3]) is not self.precisions:
                back = np.zeros((count, p + 1, p + 1))
                back[:, :p, :p], back[:, :p, p], back[:, p, p] = S, self.means, 1
                moments[:, : p + 1] = back @ moments[:, : p + 1] @ back.mT
                moments[:, :p, :p] += moments[:, p + 1 :, :1] * S
        return moments

    def _routes(
        self, X: np.ndarray, limits: np.ndarray, gappy_only: bool, freedom: float
    ) -> Iterator[tuple[np.ndarray, tuple[Any, ...]]]:
        """The rows to be conditioned by their observed cells, and then those to be by their gaps.

        Each set comes with its `Law`, as a plain tuple, whose type Numba tells far sooner.
        """
        order, (m, p) = np.empty(len(X), np.int64), X.shape
        whole, thin = sort_by_gaps(X, order)
        first, shared = whole * gappy_only, (self.weights, self.means, self.log_dets)
        if len(limits) or (m - thin) * p**3 < _SECOND_ROUTE or self._scales is None:
            thin = m
        if thin < m:
            yield order[thin:], (*shared, self._scales, False, freedom)
        if first < thin:
            yield order[first:thin], (*shared, self.precisions, True, freedom)

    @cached_property
    def _scales(self) -> np.ndarray | None:
        """The scale matrices, unless working from them would lose their thin axes to rounding."""
        S = _inverse(self.precisions)[0]
        condition = np.linalg.norm(S, axis=(1, 2)) * np.linalg.norm(self.precisions, axis=(1, 2))
        return S if condition.max() < _WORST_CONDITION else None

    def refit(self, moments: np.ndarray, shrinkage: float, free_level: bool) -> Mixture:
        """The M-step, with `shrinkage` pseudo-rows whose columns are unrelated.

        Each component also gets half a pseudo-row a column from the covariance pooled over all.
        With `free_level`, a number added to a whole row says nothing about the row.
        """
        count, p = self.means.shape[-2:]
        masses = moments[..., p, p, np.newaxis] + 1e-9
        means = (moments[..., p, :p] + 1e-9 * self.means) / masses
        scatters = moments[..., :p, :p] - moments[..., :p, p:] * means[..., np.newaxis, :]
        if free_level:
            scatters -= scatters.mean(axis=-2, keepdims=True)
            scatters -= scatters.mean(axis=-1, keepdims=True)
        # Columns that the others explain well get less, so that exact relations survive.
        unexplained = self.weights[..., np.newaxis, :] @ (1 / _diagonals(self.precisions))
        shares = unexplained * (p / unexplained.sum(axis=-1, keepdims=True)) + 1e-2
        total = masses.sum(axis=-2, keepdims=True)
        _diagonals(scatters)[...] += (shrinkage * shares + 1e-10 * total) / count
        masses += shrinkage / count
        if count > 1:
            pooled = (p / 2 / (total + shrinkage))[..., np.newaxis]
            scatters += scatters.sum(axis=-3, keepdims=True) * pooled
            masses += p / 2
        scatters /= masses[..., np.newaxis]
        precisions, log_dets = _inverse(scatters + _FREE_LEVEL if free_level else scatters)
        rows = moments[..., p + 1, 0] + 1
        return Mixture(rows / rows.sum(axis=-1, keepdims=True), means, precisions, log_dets)

    def split(self, free_level: bool) -> Mixture:
        """Cut each component in two across its longest axis, keeping its mean and covariance."""
        scales = _inverse(self.precisions)[0]
        lengths, axes = np.linalg.eigh(scales - free_level * _FREE_LEVEL)
        steps = axes[..., -1:] * np.sqrt(np.maximum(lengths[..., np.newaxis, -1:], 0) / 2)
        precisions, log_dets = _inverse(scales - steps * steps.mT)
        means = np.concatenate([self.means + steps[..., 0], self.means - steps[..., 0]], axis=1)
        weights, precisions, log_dets = (
            np.concatenate([part, part], axis=1)
            for part in (self.weights / 2, precisions, log_dets)
        )
        return Mixture(weights, means, precisions, log_dets)


def _contiguous(limits: np.ndarray | None) -> np.ndarray:
    return _NO_LIMITS if limits is None else np.ascontiguousarray(limits)


def _diagonals(matrices: np.ndarray) -> np.ndarray:
    """A view, which can be written to."""
    return np.einsum("...ii->...i", matrices)


def _inverse(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses of positive definite matrices, and the log determinants of those."""
    width = matrices.shape[-1]
    inverses, log_dets = np.empty(matrices.shape), np.zeros(matrices.shape[:-2])
    if width <= _NARROW:
        flat = (-1, width, width)
        _invert(matrices.reshape(flat), inverses.reshape(flat), log_dets.reshape(-1))
        return inverses, log_dets
    inverses = np.linalg.inv(matrices)
    # They only weigh one component against another.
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
