import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from rankfold._completion.recommend import top_items
from rankfold._models.cells import Cells


def model_of(A, B):
    return SimpleNamespace(factors=lambda: (A, B))


@pytest.mark.parametrize("n", [1, 10, 400])
def test_the_top_items_match_a_full_sort(n):
    rng = np.random.default_rng(n)
    # Whole numbers make many ties.
    A, B = (rng.integers(-3, 4, (length, 3)).astype(float) for length in (2000, 400))
    rated = rng.random((2000, 400)) < rng.random((2000, 1)) * 1.1
    users = rng.permutation(2000)[:1500]
    items, scores = top_items(model_of(A, B), Cells.of(np.where(rated, 1.0, np.nan)), users, n)
    table = np.where(rated, np.nan, A @ B.T)[users]
    order = np.argsort(-table, axis=1, kind="stable")[:, :n]
    best = np.take_along_axis(table, order, axis=1)
    np.testing.assert_array_equal(scores, best)
    np.testing.assert_array_equal(items, np.where(np.isnan(best), -1, order))


def test_all_users_are_served_in_bounded_memory():
    rng = np.random.default_rng(0)
    model, users = model_of(rng.random((135_000, 2)), rng.random((1000, 2))), np.arange(135_000)
    rated = Cells(users.astype(np.int32), np.zeros(135_000, np.int32), users * 0.0, (135_000, 1000))
    top_items(model, rated, users[:1], 10)
    tracemalloc.start()
    items, _ = top_items(model, rated, users, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (items > 0).all()
    assert peak < 135_000 * 1000 * 8 / 5
