"""The one sampler. It is seeded and random, because a stride keeps step with any cycle in rows."""

from typing import Any

import numpy as np

# Statistics are read from about this many cells, or from twice as many rows as there are columns.
SAMPLE_CELLS = 2**22
_FEWEST_ROWS = 2048


def sample(count: int, size: int, rng: Any = 0) -> np.ndarray:
    """At most `size` distinct positions among `count`, in order.

    >>> sample(3, 5).tolist(), len(sample(100, 5))
    ([0, 1, 2], 5)
    """
    if count <= size:
        return np.arange(count)
    return np.sort(np.random.default_rng(rng).choice(count, size, replace=False))


def halves(count: int) -> np.ndarray:
    """A 0 or a 1 for each of `count` rows, in equal numbers. Rows may alternate, as sexes do."""
    return np.random.default_rng(0).permutation(count) % 2


def sample_rows(shape: tuple[int, ...], wanted: int | None = None) -> np.ndarray | None:
    """A bounded number of a matrix's rows; None where that would be most of them."""
    m, n = shape
    size = min(max(SAMPLE_CELLS // n, _FEWEST_ROWS, 2 * n), wanted or m)
    return None if m < 1.5 * size else sample(m, size)
