"""How a group of columns moves: seasons, an autoregression around them, and regimes of noise."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rankfold._models.temporal.autoregression import Autoregression, Series
from rankfold._models.temporal.seasons import waves
from rankfold._models.temporal.volatility import row_weights


@dataclass(frozen=True, eq=False)
class Dynamics:
    """`amplitudes` has a row for each wave. A row's regime is the centre nearest the row before.

    Regimes follow a relation that is curved, as humidity's with temperature is: its slopes, and so
    the correlations of the steps, differ from one part of the data's range to another.
    """

    frequencies: np.ndarray
    amplitudes: np.ndarray
    autoregression: Autoregression
    centres: np.ndarray

    def lay_out(self, Z: np.ndarray, spans: np.ndarray) -> tuple[Series, np.ndarray]:
        """A table on the grid as one stretch, and its seasons."""
        times = np.arange(len(Z))
        seasons = waves(self.frequencies, times) @ self.amplitudes
        weights = row_weights(Z - seasons, spans)
        return Series(Z, times, weights, self.autoregression.lags[-1]), seasons


def regimes_of(filled: np.ndarray, centres: np.ndarray) -> np.ndarray:
    nearest = np.argmax(filled @ centres.T - (centres**2).sum(axis=1) / 2, axis=1)
    return np.append(nearest[:1], nearest[:-1])


def find_centres(X: np.ndarray, count: int) -> np.ndarray:
    """Cut the most scattered cluster across its longest axis, until there are `count`."""
    clusters, scatters = [X], [1.0]
    while len(clusters) < count and max(scatters) > 0:
        widest = int(np.argmax(scatters))
        offsets = clusters[widest] - clusters[widest].mean(axis=0)
        side = offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, -1] > 0
        if side.all() or not side.any():
            break
        halves = [clusters[widest][side], clusters[widest][~side]]
        clusters[widest : widest + 1] = halves
        scatters[widest : widest + 1] = [len(half) * half.var(axis=0).sum() for half in halves]
    return np.array([cluster.mean(axis=0) for cluster in clusters])
