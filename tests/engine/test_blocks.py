import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from rankfold._engine.blocks import map_blocks, row_blocks, sum_blocks
from rankfold._engine.threads import own_threads, run

X = np.random.default_rng(0).normal(size=(20_000, 30))


def gram():
    return sum_blocks(lambda block: block.T @ block, [X])


def blas_threads():
    return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]


@pytest.mark.parametrize("shape", [(1, 1), (129, 1000), (20_000, 30), (1_000_003, 1)])
def test_blocks_cover_each_row_once(shape):
    rows = np.arange(shape[0])
    assert np.array_equal(np.concatenate([rows[block] for block in row_blocks(shape)]), rows)


def test_sums_and_maps_match_numpy():
    count, total = sum_blocks(lambda block, _, k: (len(block), k * block.sum(axis=0)), [X, None], 2)
    assert count == len(X)
    assert total == pytest.approx(2 * X.sum(axis=0))
    assert np.array_equal(map_blocks(np.add, [X], 1, out=np.empty_like(X)), X + 1)


def test_the_sum_does_not_depend_on_the_threads():
    with threadpool_limits(1):
        alone = gram()
    with ThreadPoolExecutor(4) as callers:
        assert all(
            np.array_equal(found, alone) for found in callers.map(lambda _: gram(), range(8))
        )


def test_thread_limits_are_honoured_and_restored_after_an_error():
    before = blas_threads()
    with threadpool_limits(1), own_threads() as workers:
        assert workers == 1
    with pytest.raises(ZeroDivisionError):
        run(lambda index: 1 / (index - 5), 10)
    assert blas_threads() == before


def test_a_step_may_itself_use_the_engine():
    found = []
    run(lambda _: found.append(gram()), 6)
    assert len(found) == 6
    assert found[-1] == pytest.approx(X.T @ X)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_can_work():
    expected, context = gram(), multiprocessing.get_context("fork")
    answers = context.Queue()
    child = context.Process(target=lambda: answers.put(gram()))
    child.start()
    assert np.array_equal(answers.get(timeout=30), expected)
    child.join()
