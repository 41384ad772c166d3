"""Pictures with missing pixels, whose neighbours say more about them than their rows do."""

from __future__ import annotations

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._models.dense import DenseModel
from rankfold._models.protocols import Forecast
from rankfold._stats.conjugate_gradients import conjugate_gradients
from rankfold._stats.sampling import sample

TOLERANCE = 2e-3
_SHORTEST_SIDE = 16
# The weight of stretching beside bending, which keeps the fill from overshooting at edges.
_TENSION = 1.0


def looks_like_picture(table: np.ndarray) -> bool:
    """Whether cells are far more like their neighbours, down and across, than like others."""
    if min(table.shape) < _SHORTEST_SIDE:
        return False
    return all(
        2 * _typical_step(rows, 1) < _typical_step(rows, rows.shape[1] // 3)
        for rows in (side[sample(len(side), 256)] for side in (table, table.T))
    )


def _typical_step(rows: np.ndarray, lag: int) -> float:
    steps = np.abs(rows[:, lag:] - rows[:, :-lag])
    steps = steps[~np.isnan(steps)]
    return float(steps.mean()) if steps.size else np.nan


def fit_picture(
    Z: np.ndarray, channels: int, held_out: tuple[np.ndarray, np.ndarray], monitor: Monitor
) -> tuple[DenseModel, Forecast, bool]:
    """Fill a standardised picture, whose channels lie side by side within each pixel of a row."""
    shape, Z = (len(Z), -1, channels), Z.astype(np.float32)
    hidden = Z.copy()
    hidden[held_out] = np.nan
    trial, _ = _smoothest(hidden.reshape(shape), None, monitor)
    mean, converged = _smoothest(Z.reshape(shape), trial, monitor)
    forecast = Forecast(
        trial.reshape(Z.shape)[held_out],
        _variance(trial, np.isnan(hidden).reshape(shape)).reshape(Z.shape)[held_out],
    )
    variance = _variance(mean, np.isnan(Z).reshape(shape)).reshape(Z.shape)
    return DenseModel(mean.reshape(Z.shape), variance), forecast, converged


def _smoothest(
    pixels: np.ndarray, start: np.ndarray | None, monitor: Monitor
) -> tuple[np.ndarray, bool]:
    """Minimise bending and stretching through the known pixels, by conjugate gradients."""
    gaps = np.isnan(pixels)
    filled = np.where(gaps, _coarse_fill(pixels) if start is None else start, pixels)
    residual = -_stiffness(filled) * gaps
    steps = conjugate_gradients(lambda change: _stiffness(change) * gaps, filled, residual)
    count = np.count_nonzero(gaps)
    if not residual.any():
        return filled, True
    for _ in zip(monitor.steps(), steps, strict=False):
        monitor.record(size := np.sqrt(np.vdot(residual, residual) / count))
        if size <= TOLERANCE:
            return filled, True
    return filled, False


def _coarse_fill(pixels: np.ndarray) -> np.ndarray:
    """Fill each gap from a picture of half the size, so that wide holes start near their answer."""
    gaps = np.isnan(pixels)
    height, width, channels = pixels.shape
    if not gaps.any() or height == width == 1:
        return np.nan_to_num(pixels)
    even = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)], constant_values=np.nan)
    squares = even.reshape(len(even) // 2, 2, -1, 2, channels)
    counts = (~np.isnan(squares)).sum(axis=(1, 3))
    means = np.nansum(squares, axis=(1, 3)) / np.where(counts, counts, np.nan)
    half = _coarse_fill(means.astype(pixels.dtype))
    doubled = half.repeat(2, axis=0).repeat(2, axis=1)[:height, :width]
    return np.where(gaps, doubled - _laplacian(doubled) / 8, pixels)


def _stiffness(pixels: np.ndarray) -> np.ndarray:
    return _laplacian(_laplacian(pixels) + _TENSION * pixels)


def _laplacian(pixels: np.ndarray) -> np.ndarray:
    """Each pixel's excess over each of its neighbours, added up."""
    excess = np.zeros_like(pixels)
    down, across = pixels[1:] - pixels[:-1], pixels[:, 1:] - pixels[:, :-1]
    excess[1:] += down
    excess[:-1] -= down
    excess[:, 1:] += across
    excess[:, :-1] -= across
    return excess


def _variance(filled: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """A fill is doubtful where the known pixels nearby are rough, and where they are few."""
    from scipy.ndimage import gaussian_filter

    support = gaussian_filter((~gaps).astype(filled.dtype), (1.5, 1.5, 0))
    rough = gaussian_filter(_laplacian(filled) ** 2 * ~gaps, (1.5, 1.5, 0))
    # With no known pixel in reach, this tends to the variance of the whole picture.
    return (rough / 16 + 1e-5) / (support**2 + 1e-5)
