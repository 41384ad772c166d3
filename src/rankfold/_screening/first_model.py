"""Where the refit starts: the leading components of the data without its gross errors."""

from dataclasses import replace

import numpy as np

from rankfold._approximate.rank_choice import RankChoice, choose_rank
from rankfold._approximate.svd import truncated_svd
from rankfold._screening.component_model import ComponentModel, Noise
from rankfold._screening.levels import row_levels, true_spread


def signal_rank(tame: np.ndarray) -> RankChoice:
    """Choose the rank, with any huge offset made merely large, which leaves the rank as it is."""
    means = tame.mean(axis=0)
    excess = np.linalg.norm(means) / (1e3 * max(np.ptp(tame, axis=0).max(), 1))
    return choose_rank(tame - (1 - 1 / excess) * means if excess > 1 else tame)


def first_model(
    X: np.ndarray, tame: np.ndarray, noise: Noise, rank: int, offsets: bool
) -> ComponentModel:
    """A model of X at `rank`. `tame` is X in units of `noise`, without gaps or outliers."""
    m, n = X.shape
    # With more components than half its cells, a row cannot show which of them are bad.
    # A full rank means that the matrix was too small to choose one.
    cells = (X == X).sum(axis=1)
    rank = min(rank, int(np.quantile(cells, 0.75)) // 2) if rank < n else 1
    A, B = np.zeros((m, 0)), np.zeros((0, n))
    if rank:
        rows = _excess(np.linalg.norm(tame, axis=1))[:, np.newaxis]
        columns = _excess(np.linalg.norm(tame / rows, axis=0))
        first = truncated_svd(tame / rows / columns, rank, tol=1e-2)
        A, B = first.U * first.s * rows, first.Vt * columns
    if offsets and 2 * rank < n - 1:
        # A level that only one or two columns have looks to the rank chooser like their noise.
        rest = tame - A @ B
        means = rest.mean(axis=0)
        if (np.abs(means) > np.maximum((0.5 + 5 / m**0.5) * rest.std(axis=0), 0.5)).any():
            A, B = np.column_stack([A, np.ones(m)]), np.vstack([B, means])
    errors = noise.standardise(X) - A @ B
    levels = np.maximum(row_levels(errors.T), noise.floor / noise.columns)
    heard = np.where(noise.flat, np.nan, errors / levels)
    spread = true_spread(row_levels(heard), cells - len(B))
    better = replace(noise, columns=noise.columns * levels, spread=spread)
    return ComponentModel.of(A, B * noise.columns, _excess(np.linalg.norm(A, axis=1)), better)


def _excess(norms: np.ndarray) -> np.ndarray:
    """What to divide rows or columns by, so that no single one can become a component."""
    usual = np.median(norms[norms > 0]) if norms.any() else 1.0
    return np.maximum(norms / (2 * usual), 1)
