"""The background of a fixed camera, carried from a split of sampled pixels to whole frames.

Each frame is a mix of a few images, plus foreground. Both are fitted by robust regression under
the Geman-McClure loss r² / (c² + r²), with c narrowed step by step (graduated non-convexity).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rankfold._engine.blocks import map_blocks
from rankfold._screening.decomposition import Decomposition
from rankfold._stats.quantiles import column_quantiles, median_and_mad
from rankfold._svd import svd

_MOST_CHANGES = 8
# Light changes at least this share of the picture. Somebody who stands still changes less.
_LOCAL = 0.15
# In levels of 255: a change too faint to see, and a difference that compression can cause.
_FAINT, _ARTEFACT = 0.5, 20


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
        light = _Light.of(split)
        images = np.empty((light.courses.shape[1], sample.shape[1]), np.float32)
        map_blocks(light.fit_pixels, [sample.T], out=images.T)
        basis, s, Vt = np.linalg.svd(images[:, probes].T, full_matrices=False)
        seen = s > 1e-5 * s[0]
        return cls(images, probes, basis[:, seen], Vt[seen] / s[seen, np.newaxis], light.noise)

    @property
    def threshold(self) -> float:
        """A pixel is foreground if any channel is further than this from the background."""
        return max(6 * self.noise, _ARTEFACT)

    def behind(self, frame: np.ndarray) -> np.ndarray:
        """The background of any frame of the clip, as floats."""
        cells = frame.ravel()[self.probes].astype(np.float32)
        scores = _refit(cells, self.basis, cells @ self.basis, 255, self.noise)
        return (scores @ self.to_mix @ self.images).reshape(frame.shape)


@dataclass(frozen=True)
class _Light:
    """How the light changes over the sampled frames.

    `courses` are orthonormal, and the first is constant. `gain` is the change common to the whole
    picture, and `swing` the most that a pixel's background departs from it.
    """

    courses: np.ndarray
    gain: np.ndarray
    swing: float
    noise: float

    @classmethod
    def of(cls, split: Decomposition) -> _Light:
        """The convex L also takes in whatever stays still for a while, which would be a ghost.

        A ghost covers few cells, so those have a high leverage: find the courses without them.
        """
        L, data = split.low_rank, split.data
        leverage = np.sum(_changes(L)[1] ** 2, axis=0)
        ordinary = leverage <= np.quantile(leverage, 1 - _LOCAL)
        L, data = L[:, ordinary], data[:, ordinary]
        U, Vt = _changes(L)
        U = U[:, np.abs(Vt).sum(axis=1) ** 2 > _LOCAL * L.shape[1]]
        mean = L.mean(axis=0)
        lit = mean + U @ (U.T @ L)
        gain = np.maximum(lit.mean(axis=1) / max(lit.mean(), 1), 0.05)
        swing = np.quantile(np.abs(lit - np.outer(gain, mean)), 0.99)
        noise = median_and_mad((data - lit).ravel())[1]
        courses = np.column_stack([np.full(len(U), len(U) ** -0.5), U])
        return cls(courses.astype(np.float32), gain.astype(np.float32), float(swing), float(noise))

    def fit_pixels(self, series: np.ndarray) -> np.ndarray:
        """Each pixel's scores on the courses, starting from its median under the common gain."""
        series = series.astype(np.float32, order="C")
        medians = column_quantiles((series / self.gain).T, 0.5).astype(np.float32)
        start = np.outer(medians, self.gain @ self.courses)
        return _refit(series, self.courses, start, 2 * self.swing, self.noise)


def _changes(L: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The time courses and the patterns of the changes in L that can be seen."""
    fit = svd(L, min(_MOST_CHANGES, *L.shape), center=True)
    seen = fit.s > _FAINT * np.sqrt(L.size)
    return fit.U[:, seen], fit.Vt[seen]


def _refit(
    rows: np.ndarray, basis: np.ndarray, scores: np.ndarray, reach: float, noise: float
) -> np.ndarray:
    """Descend the Geman-McClure loss of rows − scores @ basisᵀ, narrowing it from `reach`.

    The basis is orthonormal, so a step is two products and needs no solve.
    """
    last = max(5 * noise, _ARTEFACT / 2)
    first = max(reach, last)
    for scale in np.geomspace(first, last, 3 + round(4 * np.log2(first / last))).tolist():
        residual = rows - scores @ basis.T
        residual /= (1 + (residual / scale) ** 2) ** 2
        scores += residual @ basis
    return scores
