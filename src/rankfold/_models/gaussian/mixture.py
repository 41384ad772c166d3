"""A mixture of Student laws over the rows of a table, and one step of EM on it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfold._engine.blocks import sum_blocks
from rankfold._engine.jit import kernel
from rankfold._models.gaussian.conditioning import condition_rows
from rankfold._models.protocols import Observed
from rankfold._stats import cholesky

# Tails heavy enough that one wild row cannot bend a component, at almost no cost on Gaussian data.
FREEDOM = 16.0
# The variance of a level that is left free, beside cells of variance one.
_FREE_LEVEL = 10.0
_WORST_CONDITION = 1e7
# Up to this width, LAPACK's calls cost more than its arithmetic.
_NARROW = 32
_NO_LIMITS, _NO_GROUPS = np.empty((2, 0, 0)), np.empty(0, np.int64)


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
        parts = self.weights, self.means, self.precisions, self.log_dets
        return Mixture(*(part[copy] for part in parts))

    def moments(self, rows: Observed) -> np.ndarray:
        """The E-step: what `refit` needs of these rows."""

        def step(place: range, filled: np.ndarray, variances: np.ndarray) -> np.ndarray:
            block = rows.take(slice(place.start, place.stop))
            return self.condition_block(block, filled, variances, learn=True)

        out, effort = np.empty((2, *rows.values.shape)), min(4 * len(self.means), 16)
        if rows.values.size * effort < 2**16:
            return self.condition_block(rows, out[0], out[1], learn=True)
        return sum_blocks(step, [range(len(rows.values)), *out], effort=effort)

    def condition_block(
        self,
        rows: Observed,
        filled: np.ndarray,
        variances: np.ndarray,
        learn: bool = False,
        groups: np.ndarray = _NO_GROUPS,
        freedom: float = FREEDOM,
    ) -> np.ndarray:
        """With `groups`, which excludes `learn`, observed cells are predicted too."""
        (count, p), (X, limits) = self.means.shape, rows
        moments = np.zeros((count if learn else 0, p + 2, p + 1))
        mostly_gaps = limits is None and 2 * np.count_nonzero(np.isnan(X)) > X.size
        S, heights = self._scales if mostly_gaps else None, np.log(self.weights)
        law = (self.precisions, heights + self.log_dets / 2) if S is None else (S, heights)
        low, high = _NO_LIMITS if limits is None else map(np.ascontiguousarray, limits)
        condition_rows(
            X, low, high, self.means, *law, S is None, freedom, groups, filled, variances, moments
        )
        if learn and S is not None:
            back = np.zeros((count, p + 1, p + 1))
            back[:, :p, :p], back[:, :p, p], back[:, p, p] = S, self.means, 1
            moments[:, : p + 1] = back @ moments[:, : p + 1] @ back.mT
            moments[:, :p, :p] += moments[:, p + 1 :, :1] * S
        return moments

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
    L, W = np.empty((size, size)), np.empty((size, size))
    for k in range(len(matrices)):
        cholesky.factor(matrices[k], L, size, 0.0)
        cholesky.invert(L, W, size)
        log_dets[k] = -cholesky.log_det(L, size)
        for a in range(size):
            row = inverses[k, a]
            row[:] = 0.0
            for c in range(a, size):
                for b in range(size):
                    row[b] += W[c, a] * W[c, b]
