"""The search for a cluster of bad rows, which heavy tails alone cannot resist.

Student's weights withstand only about one row in p that lies in a common direction. But a cloud
with any tails is symmetric along every direction, and thins out steadily. So look for a direction
along which a group stands apart on one side, beyond a valley.
"""

import numpy as np

from rankfold._covariance.tails import MOST_BAD
from rankfold._models.student.em import Scatter
from rankfold._stats.quantiles import median_and_mad
from rankfold._stats.sampling import sample

_ROWS, _SEED_ROWS, _STEPS = 2000, 16, 5
# A smaller group is no match for the weights, or could have gathered by chance.
_FEWEST, _LEAST_SHARE = 5, 0.01
# A cut in two favours even halves, so each seed also seeks a group under each of these shares.
_SIZES = (1 / 2, 1 / 8, 1 / 32)
# The least distance from the bulk, in its deviations along the direction.
_APART = 5.0


def find_cluster(
    X: np.ndarray, weights: np.ndarray, scatter: Scatter, rng: np.random.Generator
) -> np.ndarray:
    """Mark the centred rows, if any, that stand apart together. Those of weight 0 never do."""
    found, live = np.zeros(len(X), bool), np.flatnonzero(weights)
    if len(live) < _FEWEST / MOST_BAD:
        return found
    rows = live[sample(len(live), _ROWS, rng)]
    Y, pull = X[rows] @ scatter.whitener.T, np.sqrt(weights[rows, np.newaxis])
    # The weights bring wild rows in to the rest, and leave the tails light.
    drawn = Y * pull
    lengths = np.einsum("ij,ij->i", Y, drawn)[:, np.newaxis] * pull
    V = _seeds(X[rows], drawn, pull[:, 0], scatter, rng)
    T, most = np.tile(drawn @ V, len(_SIZES)), len(rows) * np.repeat(_SIZES, V.shape[1])
    for _ in range(_STEPS):
        members = _upper_group(T, most)
        shares = np.where(members, 1 / members.sum(axis=0), -1 / (~members).sum(axis=0))
        V = drawn.T @ shares
        # A row's own part in the direction would make any group stand apart in many columns.
        T = drawn @ V - shares * lengths
    T /= pull
    bulk, spread = median_and_mad(np.where(members, np.nan, T))
    apart = median_and_mad(np.where(members, T, np.nan))[0] - bulk
    T = (T - bulk) / np.where(apart > _APART * spread, apart, np.inf)
    group, valley, mirror = (np.count_nonzero(A, axis=0) for A in (T > 0.7, T > 0.4, T < -0.7))
    valley -= group
    size = np.count_nonzero(T > 0.5, axis=0)
    enough = (group >= max(_FEWEST, _LEAST_SHARE * len(T))) & (size < MOST_BAD * len(T))
    evidence = (group - 2 * valley - 3 * mirror) * enough / np.sqrt(group + 4 * valley + 1)
    best = evidence.argmax()
    if evidence[best] > 2:
        found[live] = (X[live] @ (scatter.whitener.T @ V[:, best]) - bulk[best]) > apart[best] / 2
        found[rows] = T[:, best] > 0.5
    return found


def _seeds(
    X: np.ndarray, Y: np.ndarray, pull: np.ndarray, scatter: Scatter, rng: np.random.Generator
) -> np.ndarray:
    """Directions for whitened rows Y: of skew, of the leading components, and through far rows."""
    scaled = scatter.root / scatter.deviations[:, np.newaxis]
    leading = Y[sample(len(Y), 4, rng)].T
    for _ in range(4):
        leading = np.linalg.qr(scaled.T @ (scaled @ leading))[0]
    off_median = median_and_mad(X)[0]
    skews = [
        scatter.whitener @ off_median,
        scaled.T @ (off_median / scatter.deviations),
        np.einsum("ij,ij->i", Y, Y) @ (Y - Y.mean(axis=0)),
    ]
    V = np.column_stack([leading, *skews])
    far = np.argsort(pull, kind="stable")[: len(Y) // 4]
    return np.column_stack([V, -V, Y[far[sample(len(far), _SEED_ROWS, rng)]].T])


def _upper_group(T: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Cut each column in two as 2-means would, with at `most` so many rows above."""
    n = len(T)
    falling = np.sort(T.T.copy())[:, ::-1]
    sizes = np.arange(_FEWEST, n // 2)
    sums = (falling - falling.mean(axis=1, keepdims=True)).cumsum(axis=1)[:, sizes - 1]
    gains = sums**2 / (sizes * (n - sizes)) * (sizes <= most[:, np.newaxis])
    last = sizes[gains.argmax(axis=1)] - 1
    members = falling[np.arange(len(falling)), last] <= T
    members[T.argmin(axis=0), np.arange(len(falling))] = False
    members[T.argmax(axis=0), np.arange(len(falling))] |= ~members.any(axis=0)
    return members
