"""Columns that copy or add up others. They lower the rank of a table, and it is as noisy as ever.

What tells them from a table of low rank is the way that one column follows from the others: from
a few of them, or in equal parts, and not from all in parts of every size.
"""

import numpy as np

from rankfold._approximate.ranks.cut import MOST_SIGNAL

# With more copies than this of the average column, the copying is what the table is made of.
MOST_COPIES = 5


def underived(basis: np.ndarray, weights: np.ndarray, slack: float) -> np.ndarray | None:
    """The positions of the columns from which the rest are derived; None if they are not.

    `basis` has orthonormal rows that span those of a table, whose columns have been multiplied by
    `weights` to even out their noise. A part below `slack` times the largest counts as none.
    """
    from scipy.linalg import qr, solve_triangular

    rank, width = basis.shape
    # A total is noisier than its parts, so in these units pivoting leaves it for last.
    R, order = qr(basis, mode="r", pivoting=True)
    parts = np.abs(solve_triangular(R[:, :rank], R[:, rank:]))
    used = parts > slack * parts.max(axis=0)
    sizes = parts * weights[order[:rank], np.newaxis]
    least, most = sizes.min(0, where=used, initial=np.inf), sizes.max(0, where=used, initial=0)
    plain = (2 * used.sum(axis=0) <= rank) | (least >= (1 - slack) * most)
    return np.sort(order[:rank]) if rank + plain.sum() > MOST_SIGNAL * width else None
