"""Variational Bayesian matrix factorisation, which learns its rank, its priors and the noise.

A cell is u·v plus Gaussian noise whose precision is a row's weight times a column's. Offsets need
no terms of their own: a factor whose prior has a centre and no variance is one, and can vanish.
"""

from __future__ import annotations

import math

import numpy as np

from rankfold._models.factor.factorisation import NOISE_FLOOR, Factorisation, pattern_times
from rankfold._models.factor.model import FactorModel, RowRidge
from rankfold._models.factor.pattern import PatternPrior, pattern_matters
from rankfold._models.factor.polish import Polish
from rankfold._models.factor.side import NEARLY_EXACT, Side, balance

_FIRST_WIDTH = 16
_LARGEST_RANK = 256
# New factors get a few sweeps at a fraction of the noise, with no spread and no pruning. Without
# that, thin data settles on too low a rank and calls the rest noise.
_GRACE_SWEEPS = 2
_GRACE_NOISE = 0.1
# A factor under the first share of the largest that pure noise would give has died. In a settled
# fit, one under the second has less evidence than no factor, unless a pattern prior holds it up.
_DEAD, _DYING = 0.07, 0.5
# Weak factors are offered up to the rank that leaves each of their numbers this many cells.
_CELLS_A_NUMBER = 2
# A noise variance that rises by more than this share in a sweep is still an underestimate.
_STEADY = 0.05
# The movement at which polishing ends.
_POLISHED = 0.02
_ADOPTING_SWEEPS = 3


class BayesianFit(Factorisation):
    """Call `start`, then `sweep` until it settles."""

    def start(self, rank: int | None, pattern: bool) -> BayesianFit:
        """Begin with the mean as one factor, and the residual's leading directions as the rest."""
        self.rank, self._ratings, self._test_pattern = rank, pattern, pattern
        self._keeps_weak = False
        self._polish: Polish | None = None
        self._noise_reopened = math.inf
        self._most = rank or min(*self.shape, _LARGEST_RANK)
        values = self._sample
        mean = float(values.mean())
        self.noise = self.estimate = max(float(values.var()), NOISE_FLOOR)
        share = self.noise / 4
        self.rows.widen(np.full((self.shape[0] + 1, 1), mean, values.dtype), mean, share)
        ones = np.ones((self.shape[1] + 1, 1), values.dtype)
        self.columns.widen(ones, 1, share / max(mean**2, share))
        count = min(rank + 3 if rank else _FIRST_WIDTH - 1, *self.shape)
        # With few cells a parameter, the pattern can show factors that the values alone cannot.
        thin = pattern and self.cell_count < 4 * count * sum(self.shape)
        count = min(count + 4 * (thin and not rank), *self.shape)
        V = self._directions(count)
        if thin:
            # Its leading direction is the mean again.
            V[:, count - count // 2 :] = self._directions(count // 2 + 1, pattern_times)[:, 1:]
        self._widen(V)
        return self

    def adopt(self, U: np.ndarray, V: np.ndarray) -> BayesianFit:
        """In place of `start` and `sweep`: take exact factors, and learn only the priors."""
        self.rank = self._most = U.shape[1]
        self.noise, self._ratings, self._test_pattern = NOISE_FLOOR, False, False
        rows, columns = self.rows, self.columns
        for side, factors in (rows, U), (columns, V):
            side.widen(np.vstack([factors, factors.mean(axis=0)]), 0, 1)
        balance(rows, columns, 0, self._most)
        for side in rows, columns:
            side.prior.center += side.mean.mean(axis=0)
            side.prior.variance = side.mean.var(axis=0) + 1e-3 * np.mean(side.mean**2, axis=0)
        for _ in range(_ADOPTING_SWEEPS):
            self._update(rows, columns)
            self.estimate = self._update(columns, rows)
        return self

    def sweep(self) -> float:
        if self._grace:
            return self._sweep_in_grace()
        if self._polish:
            return self._sweep_to_polish(self._polish)
        rows, columns, before = self.rows, self.columns, self.noise
        self._update(rows, columns)
        self.estimate = self._update(columns, rows)
        self._test_pattern = False
        self.noise = max(self.estimate, NOISE_FLOOR)
        rise = math.log(self.noise / before)
        self._choose_width(rise)
        # Slow progress towards an exact fit shows in the noise, more than in the predictions.
        return max(self._movement(), 4 * abs(rise))

    def reopen(self) -> bool:
        """Drop dying factors. Offer new ones if weak ones help, or if the noise has fallen far."""
        sides = self.rows, self.columns
        if self._ratings and not self.rank and self._weak_factors_help():
            self._keeps_weak = True
            most = min(self._most, self.cell_count // (_CELLS_A_NUMBER * sum(self.shape)))
            wider = min(3 * self.width, most)
            if wider >= 1.5 * self._offered:
                self._widen(self._directions(wider - self.width))
                return True
        patterned = any(isinstance(side.prior, PatternPrior) for side in sides)
        if not (self.rank or patterned or self._keeps_weak):
            balance(*sides, _DYING * self._edge(), self._most)
        # A faint misfit is more often a trap that the held-out cells will undo than a factor.
        faint = 1e-8 if len(self._hidden.values) else 1e-10
        tried = min(self._noise_with_spares, self._noise_reopened)
        if self.width >= self._most or not faint < self.noise < tried / 2:
            return False
        self._noise_reopened = self.noise
        self._widen(self._directions(min(4, min(self.shape) - self.width)))
        return True

    def reveal(self) -> None:
        super().reveal()
        self._polish, self._may_polish = None, True

    def model(self) -> FactorModel:
        if self.width > self._most:
            balance(self.rows, self.columns, NOISE_FLOOR, self._most)
        prior, columns = self.rows.prior, self.columns
        if self._ratings:
            self.rows.place_newcomers(prior.center[-1])
            # A rating is most often of an item that many rate, and those are the better liked.
            columns.place_newcomers(columns.counts @ columns.mean / columns.counts.sum())
        effect = prior.effect(self.rows.counts) if isinstance(prior, PatternPrior) else None
        new_row = RowRidge(
            np.sqrt(columns.weight),
            columns.spread,
            columns.blur,
            prior.center[-1].copy(),
            self.noise / prior.variance,
            0.0,
            effect,
        )
        return self._model(new_row, self.estimate, self.rank or self.width)

    @property
    def width(self) -> int:
        return self.rows.mean.shape[1]

    def _sweep_in_grace(self) -> float:
        self._grace -= 1
        self.rows.solve(self.columns, self.noise)
        self.columns.solve(self.rows, self.noise)
        balance(self.rows, self.columns, NOISE_FLOOR, self.width)
        return max(self._movement(), 1.0)

    def _sweep_to_polish(self, polish: Polish) -> float:
        """Never reports that it has settled: an ordinary sweep must first find the spread."""
        self.estimate = polish.sweep()
        self.noise = max(self.estimate, NOISE_FLOOR)
        movement = self._movement()
        if movement < _POLISHED:
            self._polish = None
        return max(movement, 1.0)

    def _update(self, side: Side, other: Side) -> float:
        error = side.solve(other, self.noise)
        if self._test_pattern and pattern_matters(side, other):
            side.prior = PatternPrior(side.prior, side.cells, other.cells, self.rng)
        return side.learn(other, self.noise, error)

    def _choose_width(self, rise: float) -> None:
        """Prune dead factors, or double them if all stand clear of a noise that rose by `rise`."""
        (m, n), width, sides = self.shape, self.width, (self.rows, self.columns)
        edge = self._edge()
        sizes = balance(*sides, _DEAD * edge, self._most)
        if len(sizes) < width or (sizes < edge).any():
            self._noise_with_spares = self.noise
        elif width == self._offered < self._most and width * (m + n - width) < self.cell_count:
            if rise < _STEADY:
                self._widen(self._directions(min(width, self._most - width)))
        elif self._may_polish and self.noise < NEARLY_EXACT and (sizes > 10 * edge).all():
            self._polish, self._may_polish = Polish(*sides), False

    def _weak_factors_help(self) -> bool:
        """Whether the largest factors under the edge clearly cut the held-out error.

        The edge is that of evenly observed cells, and busy users and items resolve far weaker
        factors. If these are real, the sizes fade with no gap, and more lie beyond them.
        """
        hidden = self._hidden
        if not len(hidden):
            return False
        sizes = balance(self.rows, self.columns, 0, self._most)
        products = self.rows.mean[hidden.rows] * self.columns.mean[hidden.columns]
        errors = hidden.values - products.sum(axis=1, dtype=float)
        weak = products[:, np.flatnonzero(sizes < self._edge())[:3]].sum(axis=1)
        gains = (errors + weak) ** 2 - errors**2
        return bool(gains.sum() > 2 * math.sqrt(gains @ gains))

    def _edge(self) -> float:
        """The size per cell of the largest factor that pure noise would give."""
        return math.sqrt(self.noise / self.cell_count) * sum(map(math.sqrt, self.shape))

    def _widen(self, V: np.ndarray) -> None:
        count = V.shape[1]
        self.rows.widen(np.zeros((self.shape[0] + 1, count), V.dtype), 0, self.noise / count)
        self.columns.widen(V, 0, 1)
        self._noise_with_spares, self._offered = self.noise, self.width
        self.noise = max(_GRACE_NOISE * self.noise, NOISE_FLOOR)
        self._grace, self._may_polish = _GRACE_SWEEPS, True
        for side in self.rows, self.columns:
            side.spread = np.zeros_like(side.spread)
