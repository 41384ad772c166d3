"""The background of a fixed camera, carried from a split of sampled pixels to whole frames."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rankfold._approximate.svd import svd
from rankfold._engine.blocks import map_blocks
from rankfold._pursuit.decomposition import Decomposition

MOST_CHANGES = 8
# Light changes at least this share of the picture. Somebody who stands still changes less.
_LEAST_SPREAD = 0.15
# In levels of 255: a change too faint to see, and a difference that compression can cause.
_FAINT, _ARTEFACT = 0.25, 20


@dataclass(frozen=True)
class Background:
    """A frame's background is a mix of the rows of `images`, each a flattened frame.

    The mix is fitted on the cells at `probes`: `basis` spans the images there, and `to_mix` turns
    coordinates in it into the mix.
    """

    images: np.ndarray
    probes: np.ndarray
    basis: np.ndarray
    to_mix: np.ndarray
    noise: float

    @classmethod
    def fit(cls, sample: np.ndarray, probes: np.ndarray, split: Decomposition) -> Background:
        """`sample` holds flattened uint8 frames, and `split` is that of `sample[:, probes]`."""
        courses, swing, noise = _changes_of_light(split)
        scales = _scales(3 * swing, noise)
        images = np.empty((courses.shape[1], sample.shape[1]), np.float32)
        map_blocks(_fit_pixels, [sample.T], courses, scales, out=images.T)
        basis, s, Vt = np.linalg.svd(images[:, probes].T, full_matrices=False)
        seen = s > 1e-5 * s[0]
        return cls(images, probes, basis[:, seen], Vt[seen] / s[seen, np.newaxis], noise)

    @property
    def threshold(self) -> float:
        """The difference from the background, in any channel, beyond which a pixel is foreground."""
        return max(6 * self.noise, _ARTEFACT)

    def behind(self, frame: np.ndarray) -> np.ndarray:
        """The background of any frame of the clip, as floats."""
        cells = frame.ravel()[self.probes].astype(np.float32)
        scores = _refit(cells, self.basis, cells @ self.basis, _scales(255, self.noise))
        return (scores @ self.to_mix @ self.images).reshape(frame.shape)


def _changes_of_light(split: Decomposition) -> tuple[np.ndarray, float, float]:
    """Orthonormal time courses, the first constant; their largest effect; and the noise level.

    The convex L also takes in whatever stays still for a while, which would show as a ghost. Such
    components cover little of the picture, and are left out.
    """
    fit = svd(split.low_rank, min(MOST_CHANGES, *split.shape), center=True)
    frames, cells = split.shape
    spread = np.abs(fit.Vt).sum(axis=1) ** 2 / cells
    light = (spread > _LEAST_SPREAD) & (fit.s > _FAINT * np.sqrt(frames * cells))
    change = (fit.U * fit.s)[:, light] @ fit.Vt[light]
    noise = 1.4826 * np.median(np.abs(split.data - fit.center - change))
    courses = np.column_stack([np.full(frames, frames**-0.5), fit.U[:, light]])
    return courses.astype(np.float32), float(np.quantile(np.abs(change), 0.999)), float(noise)


def _scales(first: float, noise: float) -> list[float]:
    """Residual sizes to trust, falling from `first` to a few times the noise."""
    last = max(5 * noise, _ARTEFACT / 2)
    first = max(first, last)
    return np.geomspace(first, last, 3 + round(3 * np.log2(first / last))).tolist()


def _fit_pixels(series: np.ndarray, courses: np.ndarray, scales: list[float]) -> np.ndarray:
    """Each pixel's scores on the time courses, starting from its median."""
    series = series.astype(np.float32, order="C")
    scores = np.zeros((len(series), courses.shape[1]), np.float32)
    scores[:, 0] = np.sort(series, axis=1)[:, len(courses) // 2] / courses[0, 0]
    return _refit(series, courses, scores, scales)


def _refit(
    rows: np.ndarray, basis: np.ndarray, scores: np.ndarray, scales: list[float]
) -> np.ndarray:
    """Descend the Geman-McClure loss of rows − scores @ basisᵀ, one step at each scale.

    The basis is orthonormal, so a step is two products and needs no solve.
    """
    for scale in scales:
        residual = rows - scores @ basis.T
        residual /= (1 + (residual / scale) ** 2) ** 2
        scores += residual @ basis
    return scores
