"""How far a series moves around each date, so that intervals narrow in calm times."""

from __future__ import annotations

import numpy as np

# Volatility is a Gaussian-weighted mean over about a month of trading days.
_BANDWIDTH = 8
# Where nothing is observed, this share of a row at the usual volatility decides.
_USUAL = 0.1
# The least variance of a step, however short its wait.
_LEAST = 0.02
# The steps' volatility is a noisy guide to that of the noise, so it is shrunk by this power.
_TRUST = 0.7


def row_weights(Z: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The inverse of each row's relative noise variance, read from the steps between its cells."""
    squares = np.diff(Z, axis=0, prepend=np.nan) ** 2
    seen = ~np.isnan(squares)
    squares[~seen] = 0
    usual = squares.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    moving = usual > 0
    if not moving.any():
        return np.ones(len(Z))
    sums = squares @ (moving / np.where(moving, usual, 1)) / moving.sum()
    counts = seen @ (moving / moving.sum())
    by_wait = _wait_variances(sums, counts, spans)
    offsets = np.arange(-3 * _BANDWIDTH, 3 * _BANDWIDTH + 1)
    window = np.exp(-0.5 * (offsets / _BANDWIDTH) ** 2)
    moved, observed = (
        np.convolve(part, window / window.sum())[offsets[-1] : offsets[0]] + _USUAL
        for part in (sums / by_wait, counts)
    )
    weights = (observed / moved) ** _TRUST / by_wait
    return weights / weights.mean()


def _wait_variances(sums: np.ndarray, counts: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """A wandering level moves further in a longer wait, and noise does not. A slope tells which."""
    typical = spans @ counts / counts.sum()
    longer = spans / typical - 1
    spread = longer**2 @ counts
    share = np.clip(longer @ sums / spread, 0, 1 - _LEAST) if spread > 1e-9 else 0
    return 1 + share * longer
