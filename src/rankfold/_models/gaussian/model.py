"""A table's rows as draws from a blend of mixtures: each gap is regressed on the rest."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rankfold._engine.blocks import sum_blocks
from rankfold._models.cells import Forecast
from rankfold._models.gaussian.mixture import Mixture
from rankfold._models.protocols import Observed
from rankfold._stats.sampling import sample

# The degrees of freedom at which Student's law is the Gaussian.
_GAUSSIAN = 1e12
_RESAMPLED_STEPS = 3


def tamed(mean: np.ndarray, variance: np.ndarray) -> Forecast:
    """One wild cell makes its whole row look vague. But no cell is far vaguer than its column.

    The columns are standardised, and a large forecast is allowed a large error.
    """
    return Forecast(mean, np.minimum(variance, 2 * (1 + mean * mean)))


def sample_size(width: int) -> int:
    """More rows than this would slow a fit without sharpening it."""
    return max(10_000, 50 * width)


@dataclass(frozen=True, eq=False)
class CovarianceModel:
    """A `RowModel`. Column j takes the share `weights[k, j]` of what mixture k says.

    Attributes
    ----------
    groups
        The first column of each set that is observed or missing as one, and then the width.
    shrinkage, runs
        What the mixtures were fitted with, and in how many runs: mixture k is from run k % runs.
    wide
        Whether the mixtures describe the table's columns, and so only the rows that were fitted.
    """

    mixtures: tuple[Mixture, ...]
    weights: np.ndarray
    groups: np.ndarray
    shrinkage: float
    runs: int
    wide: bool

    def condition(self, rows: Observed) -> Conditional:
        return Conditional(self, rows.transposed() if self.wide else rows)

    def perturbed(self, rows: Observed, rng: np.random.Generator) -> CovarianceModel:
        """A bootstrap: EM, from one of the runs, on rows drawn with replacement."""
        rows = rows.transposed() if self.wide else rows
        count, width = rows.values.shape
        chosen = sample(count, sample_size(width), rng)
        again, mixtures = rows.take(rng.choice(chosen, len(chosen))), []
        run = slice(rng.integers(self.runs), None, self.runs)
        for mixture in self.mixtures[run]:
            for _ in range(_RESAMPLED_STEPS):
                mixture = mixture.refit(mixture.moments(again), self.shrinkage, self.wide)
            mixtures.append(mixture)
        return replace(
            self, mixtures=tuple(mixtures), weights=self.runs * self.weights[run], runs=1
        )


@dataclass(frozen=True, eq=False)
class Conditional:
    """A `Posterior`, for `samples`: the rows, or their transpose if the model is wide."""

    model: CovarianceModel
    samples: Observed

    def marginal(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        """An observed cell is predicted from the rest of its row, as if it were a gap."""
        samples, places = (columns, rows) if self.model.wide else (rows, columns)
        seen, (mean, variance) = (
            ~np.isnan(self.samples.values[samples, places]),
            np.empty((2, len(rows))),
        )
        if not seen.all():
            mean, variance = (part[samples, places] for part in self._gaps)
        if seen.any():
            distinct, own = np.unique(samples[seen], return_inverse=True)
            found = self._blend(self.samples.take(distinct), self.model.groups)
            mean[seen], variance[seen] = (part[own, places[seen]] for part in found)
        return tamed(mean, variance)

    def scores(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The errors of filling the same gaps in Gaussian rows with the first mixture's scatter."""
        X, first = self.samples.values, self.model.mixtures[0]
        precision = np.tensordot(first.weights, first.precisions, 1)
        law = replace(Mixture.standard(len(precision)), precisions=precision[np.newaxis])
        lengths, axes = np.linalg.eigh(precision)
        twins = rng.standard_normal(X.shape) @ (axes / np.sqrt(np.abs(lengths))).T

        def step(X: np.ndarray, twins: np.ndarray) -> None:
            filled, doubt = found = Forecast(*np.zeros((2, *X.shape)))
            law.predict(Observed(twins + 0 * X), found, np.ones(X.shape[1]), freedom=_GAUSSIAN)
            twins -= filled
            twins /= np.sqrt(np.where(doubt > 0, doubt, math.inf))

        sum_blocks(step, [X, twins], effort=4)
        return twins[columns, rows] if self.model.wide else twins[rows, columns]

    @cached_property
    def _gaps(self) -> Forecast:
        return self._blend(self.samples, self.model.groups[:0])

    def _blend(self, rows: Observed, groups: np.ndarray) -> Forecast:
        def step(place: range, mean: np.ndarray, variance: np.ndarray) -> None:
            block = rows.take(slice(place.start, place.stop))
            for weights, mixture in zip(self.model.weights, self.model.mixtures, strict=True):
                mixture.predict(block, Forecast(mean, variance), weights, groups)

        total = Forecast(*np.zeros((2, *rows.values.shape)))
        effort = min(sum(len(mixture.weights) for mixture in self.model.mixtures), 8)
        sum_blocks(step, [range(len(rows.values)), *total], effort=effort)
        return total
