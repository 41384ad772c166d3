"""One sweep of the refit: every row is fitted to the model, then the components to the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfold._engine.blocks import allocate, sum_blocks
from rankfold._screening.component_model import ComponentModel, Noise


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
    """Refit a tall M once. `share` is as for `ComponentModel.condition`."""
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
    filled, weights, scores[...], scales[:, 0], scales[:, 1] = model.condition(M, share)
    A[...] = weights @ axes.T
    weighted = A / np.square(np.maximum(scales[:, 1:], 1))
    return weighted.T @ A, weighted.T @ filled, int(np.isnan(scores.max()))


def _known_change(
    scores: np.ndarray, A: np.ndarray, scales: np.ndarray, step: np.ndarray
) -> np.ndarray:
    change = A / np.maximum(scales[:, 1:], 1) @ step
    return np.where(np.isnan(scores), 0, change * change).sum(axis=0)
