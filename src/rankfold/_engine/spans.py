"""The one splitter of work."""

from itertools import pairwise

import numpy as np


def spans(work: int | np.ndarray, count: int) -> list[slice]:
    """Cut items into at most `count` runs of nearly equal work, none of them empty.

    `work` is the number of like items, or the rising total of the work before each item and after
    the last, as a CSR matrix's `indptr` is once each row has some.

    >>> spans(5, 2)
    [slice(0, 2, None), slice(2, 5, None)]
    >>> spans(np.array([0, 6, 8, 10, 12]), 2)
    [slice(0, 1, None), slice(1, 4, None)]
    """
    if isinstance(work, np.ndarray):
        cuts = work.searchsorted(np.linspace(work[0], work[-1], count + 1)).tolist()
    else:
        cuts = [work * index // count for index in range(count + 1)]
    return [slice(first, stop) for first, stop in pairwise(cuts) if stop > first]
