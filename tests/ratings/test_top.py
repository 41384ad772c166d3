import tracemalloc

import numpy as np
import pytest

from rankfold._models.factor.sparse_rows import SparseRows
from rankfold._ratings.top import top_items


def rows_of(marked):
    rows, columns = (part.astype(np.int32) for part in np.nonzero(marked))
    return SparseRows.group(rows, columns, np.ones(len(rows)), len(marked))


@pytest.mark.parametrize("share", [None, 0.9, 0.1, 0])
@pytest.mark.parametrize("n", [1, 10, 400])
@pytest.mark.parametrize("with_extra", [False, True])
def test_the_top_items_match_a_full_sort(n, share, with_extra):
    rng = np.random.default_rng(n)
    # Whole numbers make many ties.
    A, B = (rng.integers(-3, 4, (length, 3)).astype(float) for length in (1000, 400))
    seen = rng.random((1000, 400)) < rng.random((1000, 1)) * 1.1
    offered = None if share is None else rng.random(400) < share
    C = rng.integers(5, size=seen.shape) * with_extra
    extra = C.__getitem__ if with_extra else None
    items, scores = top_items(A, B, rows_of(seen), n, offered, extra)
    table = np.where(seen if offered is None else seen | ~offered, np.nan, A @ B.T + C)
    order = np.argsort(-table, axis=1, kind="stable")[:, :n]
    best = np.take_along_axis(table, order, axis=1)
    np.testing.assert_array_equal(scores, np.where(np.isnan(best), -np.inf, best))
    np.testing.assert_array_equal(items, np.where(np.isnan(best), -1, order))


def test_all_users_are_served_in_bounded_memory():
    rng = np.random.default_rng(0)
    A, B, seen = rng.random((135_000, 2)), rng.random((1000, 2)), rows_of(np.ones((135_000, 1)))
    top_items(A[:1], B, seen, 10)
    tracemalloc.start()
    items, _ = top_items(A, B, seen, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (items > 0).all()
    assert peak < 135_000 * 1000 * 8 / 5
