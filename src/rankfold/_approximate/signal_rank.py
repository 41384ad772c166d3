"""The rank of the signal in a filled table, which a model's own size may overstate."""

import math

import numpy as np

from rankfold._approximate.rank_choice import choose_rank

# A component this many times the largest that a model's noise would give is beyond doubt.
_CLEAR = 2.0


def signal_rank(filled: np.ndarray, noise: float, *, center: bool) -> int:
    """`noise` is the deviation, in the table's units, that the model leaves in a cell."""
    # The chooser measures the noise on the lower half of the spectrum, so signal there blinds it.
    most = min(filled.shape) // 2
    Y = filled - filled.mean(axis=0) if center else filled
    squares = np.linalg.eigvalsh(Y.T @ Y if len(Y) >= Y.shape[1] else Y @ Y.T)
    edge = _CLEAR * noise * sum(map(math.sqrt, Y.shape))
    clear = int(np.sum(squares > edge**2 + 1e-13 * squares[-1]))
    return clear if clear >= most else min(choose_rank(filled, center=center).rank, most)
