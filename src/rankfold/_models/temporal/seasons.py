"""What repeats in a series: sharp lines in its spectrum, and significant lags in its noise."""

from __future__ import annotations

import math

import numpy as np

_MOST_LINES = 48
_COMPONENTS = 4
# The spectrum around a line is the median of this many ordinates.
_NEIGHBOURS = 17
# The chance of a false line or a false lag.
_FALSE_ALARM = 0.05
# A lag that explains less of the noise than this is not worth its cost.
_FAINTEST_LAG = 0.004


def find_frequencies(X: np.ndarray) -> np.ndarray:
    """The cycles a row at which a filled series' steps have far more power than nearby."""
    steps = np.diff(X, axis=0)
    if len(steps) < 2 * _NEIGHBOURS - 2:
        return np.empty(0)
    steps -= steps.mean(axis=0)
    gram = steps.T @ steps
    scale = 1 / np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    axes = np.linalg.eigh(gram * scale * scale[:, np.newaxis])[1][:, -_COMPONENTS:]
    length = 1 << (4 * len(steps) - 1).bit_length()
    parts = (axes.T * scale) @ steps.T
    # A smooth series' spectrum is too steep for a running median, until this flattens it.
    earlier, later = parts[:, :-1], parts[:, 1:]
    slopes = (earlier * later).sum(axis=1) / ((earlier**2).sum(axis=1) + 1e-300)
    power = np.abs(np.fft.rfft(later - slopes.clip(0)[:, np.newaxis] * earlier, length)) ** 2
    resolution = length / len(steps)
    ordinates = np.arange(0, power.shape[1], resolution).astype(int)
    heights = np.max([own / _floor(own, ordinates) for own in power], axis=0)
    # The floor is an estimate, which widens chance by half.
    chance = 1.5 * math.log(len(ordinates) * len(power) / _FALSE_ALARM)
    found: list[float] = []
    places, left = np.arange(len(heights)), heights.copy()
    # A cycle must be seen three times.
    left[: round(3 * resolution)] = 0
    while len(found) < _MOST_LINES and left[peak := int(left.argmax())] > chance:
        before, top, after = np.pad(heights, 1, mode="reflect")[peak : peak + 3]
        shift = np.clip((after - before) / max(2 * (2 * top - before - after), 1e-300), -1, 1)
        # Three times the Cramér-Rao deviation of a line's frequency.
        tolerance = 1.2 / math.sqrt(top) / len(steps)
        found.append(_simplest_near((peak + shift) / length, tolerance, len(steps) // 3))
        # A line leaks into its neighbours, by at most this.
        apart = np.maximum(np.abs(places - peak) / resolution, 0.1)
        left -= np.where(apart < 1.5, np.inf, 2 * top / (math.pi * apart) ** 2)
    return np.array(found)


def _floor(power: np.ndarray, ordinates: np.ndarray) -> np.ndarray:
    """The spectrum's level on the higher side of each frequency, so that a slope is no line."""
    half = _NEIGHBOURS // 2
    padded = np.pad(power[ordinates], _NEIGHBOURS - 1, mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, _NEIGHBOURS)[::half]
    # The median of an exponential law is log 2 of its mean.
    medians = np.median(windows, axis=1) / math.log(2) + 1e-12
    sides = np.maximum(medians[:-2], medians[2:])
    return np.interp(np.arange(len(power)), ordinates[::half][: len(sides)], sides)


def _simplest_near(frequency: float, tolerance: float, longest: int) -> float:
    """A harmonic of the shortest whole period that fits, or else the frequency as it is."""
    periods = np.arange(2, longest + 1)
    harmonics = np.round(frequency * periods) / periods
    near = np.flatnonzero(np.abs(harmonics - frequency) < tolerance)
    return float(harmonics[near[0]]) if len(near) else frequency


def waves(frequencies: np.ndarray, times: np.ndarray) -> np.ndarray:
    """A cosine and a sine for each frequency, one time a row."""
    angles = np.multiply.outer(times, 2 * math.pi * frequencies)
    return np.hstack([np.cos(angles), np.sin(angles)])


def significant_lags(noise: np.ndarray, longest: int) -> np.ndarray:
    """The lags at which a model's noise is still correlated with itself, strongest first."""
    rows, n = noise.shape
    # Clipped, so that a pair of outliers makes no lag.
    noise = np.clip(noise / np.maximum(noise.std(axis=0), 1e-300), -2, 2)
    length = 1 << (rows + longest).bit_length()
    sums = np.fft.irfft(np.abs(np.fft.rfft(noise.T, length)) ** 2, length)
    shares = ((sums[:, 1 : longest + 1] / np.maximum(sums[:, :1], 1e-300)) ** 2).mean(axis=0)
    # Laurent and Massart's bound on a chi-square law's tail.
    tail = math.log(max(longest, 1) / _FALSE_ALARM) / n
    chance = (1 + 2 * math.sqrt(tail) + 2 * tail) / rows
    strongest = np.argsort(-shares)
    return 1 + strongest[shares[strongest] > max(chance, _FAINTEST_LAG + 1 / rows)]
