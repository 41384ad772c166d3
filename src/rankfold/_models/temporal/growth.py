"""Series that move in proportion to their size, as prices and output do, go by logarithms."""

from __future__ import annotations

import math

import numpy as np

from rankfold._columns.scaling import standard_scale
from rankfold._columns.skew import Straightening
from rankfold._models.logarithmic import Logarithms
from rankfold._stats.sampling import sample

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 2000, 64
# The gain in twice the log-likelihood, for each series that is bent, that chance seldom gives.
_CHANCE = 8
# No fill is more than this many times the largest cell.
_FARTHEST = 10


def choose_logarithms(Z: np.ndarray, guess: np.ndarray, zeros: np.ndarray) -> Logarithms:
    """Box and Cox's test, one step ahead. `zeros` is where 0 lies in each column, or NaN for none.

    Bending only some series would break a linear relation among them, so the test is joint.
    """
    least = np.fmin.reduce(Z, axis=0) - zeros
    positive = least > 1e-9 * np.abs(zeros)
    skew = Straightening(np.where(positive, zeros, 0), np.where(positive, least / 1e3, 0))
    live = np.flatnonzero(~np.isnan(Z).all(axis=1))
    waits = np.diff(live)
    starts = np.flatnonzero(waits <= np.median(waits)) if len(waits) else waits
    starts = starts[sample(len(starts), _SAMPLE_ROWS)]
    if positive.any() and len(starts) > 2:
        cells = guess[live[[starts, starts + 1]]] - np.where(positive, zeros, 0)
        skew = skew.only(_best_bent(cells.clip(np.where(positive, least, -np.inf)), positive))
    bent = skew.apply(Z[sample(len(Z), 10 * _SAMPLE_ROWS)])
    largest = np.nan_to_num(skew.apply(np.fmax.reduce(Z, axis=0)))
    return Logarithms(skew, standard_scale(bent), np.abs(largest) + math.log(_FARTHEST))


def _best_bent(pairs: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """None of the series, those that gain alone, or all: whichever leaves the least noise."""
    logs = np.log(np.where(positive, pairs, 1))
    # Scaled by the geometric mean, the logarithm has a Jacobian of one.
    logs *= np.exp(logs[1].mean(axis=0))
    gains = (logs[1] - logs[0]).var(axis=0) < (pairs[1] - pairs[0]).var(axis=0)
    choices, (_, rows, n) = [positive & False, positive & gains, positive], pairs.shape
    some, costs = sample(n, min(_SAMPLE_COLUMNS, max(rows // 6, 1))), []
    for bent in choices:
        both = np.hstack(list(np.where(bent, logs, pairs)[..., some]))
        S = np.cov(both.T)
        root = np.linalg.cholesky(S + np.diag(1e-10 * S.diagonal() + 1e-12))
        volume = np.log(root.diagonal()[len(some) :]).sum()
        costs.append(2 * rows * volume + _CHANCE * bent[some].sum())
    return choices[np.argmin(costs)]
