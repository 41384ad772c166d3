"""Factor analysis, made robust: what an ordinary row looks like, and one sweep of its fit.

    x[i, j] = wᵢ · basis[:, j] + level[i] × noise[j] × ε,    but for gross errors

Rows differ in their noise level by a lognormal law. A sweep fits every row to the model without its
gross errors, and then the components to the rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np

from rankfold._approximate.merge import merge
from rankfold._core.parameters import POSITIVE, Saved
from rankfold._description.encoding import LARGEST
from rankfold._engine.blocks import allocate, sum_blocks
from rankfold._models.components.noise import SCALE_VARIANCE
from rankfold._models.components.residuals import Operands, fit_rows
from rankfold._models.protocols import Observed, Residuals


@dataclass(frozen=True, eq=False)
class Noise:
    """A cell's noise has deviation `columns[j]` times its row's level, and at least `floor[j]`.

    `spread` is the variance of the logarithms of the rows' levels. `flat` marks the columns in
    which most cells tie, or hardly any is known: they say nothing of a row's level.
    """

    columns: Annotated[np.ndarray, Saved("n", POSITIVE)]
    floor: Annotated[np.ndarray, Saved("n", 0)]
    flat: Annotated[np.ndarray, Saved("n", dtype="bool")]
    spread: Annotated[float, Saved(low=0)] = 0.0

    @property
    def varied(self) -> np.ndarray:
        """The columns that show what is typical: those that are not flat, or else all."""
        return self.flat if self.flat.all() else ~self.flat

    def standardise(self, rows: np.ndarray) -> np.ndarray:
        """A fresh float64 copy of the rows, in their columns' deviations."""
        with np.errstate(over="ignore"):
            cells = np.divide(rows, self.columns, dtype=np.float64, order="C")
        return cells.clip(-LARGEST, LARGEST, out=cells)


@dataclass(frozen=True, eq=False)
class ComponentModel:
    """In noise deviations, row = w @ Vt + noise, where Vt has orthonormal rows.

    The weights w are uncorrelated, with this `mean` and these `deviations`.
    """

    Vt: Annotated[np.ndarray, Saved("k n", -1.01, 1.01, dtype="float64")]
    mean: Annotated[np.ndarray, Saved("k")]
    deviations: Annotated[np.ndarray, Saved("k", 0)]
    noise: Noise

    @classmethod
    def of(cls, A: np.ndarray, B: np.ndarray, levels: np.ndarray, noise: Noise) -> ComponentModel:
        """The model of the rows of A @ B. Those whose noise level is above 1 count for less."""
        V, T = np.linalg.qr((B / noise.columns).T)
        rows = np.column_stack([np.ones(len(A)), A @ T.T]) / np.maximum(levels, 1)[:, np.newaxis]
        # The first row of this triangle holds the mean, and the others the spread about it.
        triangle = np.asarray(np.linalg.qr(rows, mode="r"))
        R = np.vstack([triangle[:, 1:] / triangle[0, 0], np.zeros((1, len(B)))])
        _, strengths, axes = np.linalg.svd(R, full_matrices=False)
        # A component weaker than the noise is rounding.
        axes = axes[strengths > 1]
        _, deviations, turn = np.linalg.svd(R[1:] @ axes.T, full_matrices=False)
        axes = turn @ axes
        return cls(axes @ V.T, axes @ R[0], deviations, noise)

    @property
    def rank(self) -> int:
        return len(self.Vt)

    @cached_property
    def basis(self) -> np.ndarray:
        """What a row's weights are multiplied by, in the data's units."""
        return self.Vt * self.noise.columns

    @property
    def breadth(self) -> float:
        """The squared length of a row's noise, against which that of its weights is a size."""
        return self.Vt.shape[1]

    @cached_property
    def turn(self) -> np.ndarray:
        """Every weight counts towards a row's size."""
        return np.eye(self.rank)

    @cached_property
    def spreads(self) -> np.ndarray:
        """The deviation of each column, signal and noise together."""
        return self.operands.sizes * self.noise.columns

    @property
    def errors(self) -> np.ndarray:
        """The deviation of each column's noise."""
        return self.noise.columns

    def left_out_deviations(self, levels: np.ndarray) -> np.ndarray:
        """Of the errors of whole rows with these noise levels."""
        noise, n = self.noise, self.Vt.shape[1]
        deviations = np.maximum(levels[:, np.newaxis] * noise.columns, noise.floor)
        # A row's level is fitted to the cells that it judges, for which Akaike's rule charges.
        own = noise.spread / (noise.spread + SCALE_VARIANCE / max(n - self.rank, 0.5))
        return deviations * np.sqrt(1 + self.operands.odds) * np.exp(own / n)

    @cached_property
    def operands(self) -> Operands:
        # A weight's variance includes one unit of noise. The cap keeps a row's Gram matrix positive
        # through the rounding of taking cells out of it.
        prior = 1 / (self.deviations**2 - 1).clip(1, 1e13)
        leverage = (1 / (1 + prior)) @ np.square(self.Vt)
        odds = leverage / np.maximum(1 - leverage, 1e-12)
        floor, mute = self.noise.floor / self.noise.columns, np.where(self.noise.flat, np.nan, 0)
        least = float(np.median(floor[self.noise.varied]))
        sizes = np.sqrt(1 + (1 / prior) @ np.square(self.Vt))
        return Operands(self.Vt, prior, odds, sizes, floor, mute, float(self.noise.spread), least)

    def condition(self, rows: Observed) -> RobustFit:
        return RobustFit(self, rows.values)

    def updated(self, rows: Observed, count: float) -> ComponentModel:
        """At the same rank and noise. A row that is noisier than the others counts for less."""
        (_, _, _, levels), filled = self.condition(rows).with_filled()
        if not self.rank:
            return self
        mean, D = self.mean @ self.Vt, count**0.5 * self.deviations[:, np.newaxis] * self.Vt
        filled = mean + (filled - mean) / np.maximum(levels, 1)[:, np.newaxis]
        # The mean lies among the components, so they are merged about zero, and then centred.
        found = merge(mean, np.vstack([D, count**0.5 * mean]), count, filled, self.rank, False)
        mean, squares = found.axes @ found.mean, found.values**2 / (count + len(filled))
        variances, turn = np.linalg.eigh(np.diag(squares) - np.outer(mean, mean))
        Vt = np.ascontiguousarray(turn.T @ found.axes)
        return ComponentModel(Vt, mean @ turn, np.sqrt(variances.clip(0)), self.noise)


class RobustFit(NamedTuple):
    """Rows under a model. `share` is 1 / m for the m rows that it was learnt from, and else 0."""

    model: ComponentModel
    rows: np.ndarray
    share: float = 0.0

    def residuals(self) -> Residuals:
        return self.with_filled()[0]

    def with_filled(self) -> tuple[Residuals, np.ndarray]:
        """Also the rows in noise deviations, with the fit in the gaps and the cells set aside.

        The weights are the plain projection of those, and so are free of shrinkage.
        """
        model = self.model
        cells, mean = model.noise.standardise(self.rows), model.mean @ model.Vt
        scores, scales = np.empty_like(cells), np.empty((2, len(cells)))
        cells -= mean
        fit_rows(cells, model.operands, self.share, scores, scales)
        cells += mean
        return Residuals(cells @ model.Vt.T, scores, scales[0], scales[1]), cells


@dataclass(frozen=True, eq=False)
class Refit:
    """M ≈ A @ B, where the noise in a cell has deviation `levels[i] * noise.columns[j]`.

    `A`, `scales` and `scores` may be in any place. `scales` has two columns: each row's level as
    `measured`, and its `levels` once drawn towards the others. `scores` is NaN in the gaps.
    `moved` is the most that the last sweep changed a column's fit, in noise deviations.
    `exact` says that there is no noise but rounding.
    """

    A: Any
    B: np.ndarray
    noise: Noise
    scales: Any
    scores: Any
    moved: float = 0.0
    exact: bool = False

    @property
    def measured(self) -> np.ndarray:
        return self.scales[:, 0]

    @property
    def levels(self) -> np.ndarray:
        return self.scales[:, 1]


def sweep(M: Any, model: ComponentModel, share: float) -> Refit:
    """Refit a tall M once. `share` is as in a `RobustFit`."""
    A, scores, scales = written = [allocate(M, width) for width in (len(model.Vt), None, 2)]
    # Components may differ in size by many digits. Uncorrelated axes, each scaled by its own
    # size, keep that out of the solve.
    axes = np.linalg.svd(np.vstack([model.mean, np.diag(model.deviations)]))[2]
    gram, cross, gaps = sum_blocks(_fit_block, [M, *written], model, axes, share, writes=written)
    sizes = np.sqrt(np.maximum(gram.diagonal(), 1e-300))[:, np.newaxis]
    B = axes @ model.Vt
    step = np.linalg.pinv(gram / sizes / sizes.T, hermitian=True) @ (cross / sizes) / sizes - B
    change = np.abs((gram @ step * step).sum(axis=0))
    if gaps:
        # Filled gaps hold a column back, so go as far along its step as its known cells ask.
        known = sum_blocks(_known_change, [scores, A, scales], step)
        stretch = np.maximum(change / np.maximum(known + share * change, 1e-300), 1)
        step, change = step * stretch, change * stretch**2
    B = (B + step) * model.noise.columns
    return Refit(A, B, model.noise, scales, scores, (change.max() / len(M)) ** 0.5)


def _fit_block(
    M: np.ndarray,
    A: np.ndarray,
    scores: np.ndarray,
    scales: np.ndarray,
    model: ComponentModel,
    axes: np.ndarray,
    share: float,
) -> tuple[np.ndarray, np.ndarray, int]:
    found, filled = RobustFit(model, M, share).with_filled()
    weights, scores[...], scales[:, 0], scales[:, 1] = found
    A[...] = weights @ axes.T
    weighted = A / np.square(np.maximum(scales[:, 1:], 1))
    return weighted.T @ A, weighted.T @ filled, int(np.isnan(scores.max()))


def _known_change(
    scores: np.ndarray, A: np.ndarray, scales: np.ndarray, step: np.ndarray
) -> np.ndarray:
    change = A / np.maximum(scales[:, 1:], 1) @ step
    return np.where(np.isnan(scores), 0, change * change).sum(axis=0)
