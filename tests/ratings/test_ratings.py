import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import rankfold as rf


def triplets(ratings):
    return sorted(zip(ratings.users, ratings.items, ratings.values, strict=True), key=repr)


@pytest.mark.parametrize(
    "ids",
    [
        ["b", "a", "b"],
        [10**18, -3, 10**18],
        [2**70, 2**70 + 1, 2**70],
        [("x", 1), ("y",), ("x", 1)],
        [1, "1", 1],
        [frozenset("a"), b"a", frozenset("a")],
        list(pd.to_datetime(["2020-01-02", "2020-01-01", "2020-01-02"])),
    ],
    ids=lambda ids: type(ids[1]).__name__,
)
def test_ids_may_be_of_any_hashable_kind(ids):
    ratings = rf.Ratings(ids, [0, 0, 1], [1, 2, 3])
    assert ratings.shape == (2, 2)
    assert list(ratings.labels.rows) == ids[:2]
    assert ratings.values.tolist() == [1, 3, 2]


@pytest.mark.parametrize(
    "kind", [list, tuple, np.array, pd.Series, pd.Index, pd.Categorical, pd.array, pl.Series]
)
def test_any_kind_of_sequence_will_do(kind):
    ratings = rf.Ratings(kind(["u", "v", "u"]), kind([5, 5, 7]), kind([1, 2, 3]))
    assert triplets(ratings) == [("u", 5, 1), ("u", 7, 3), ("v", 5, 2)]


@pytest.mark.parametrize("count", [50, 600_000])
def test_the_last_of_repeated_ratings_counts(count):
    rng = np.random.default_rng(count)
    given = pd.DataFrame(rng.integers(count**0.5, size=(count, 2)), columns=["user", "item"])
    given["value"] = rng.random(count)
    expected = given.drop_duplicates(["user", "item"], keep="last")
    with pytest.warns(rf.DataWarning, match=f"last .* {count - len(expected):,}"):
        ratings = rf.Ratings(given.user, given.item, given.value)
    found = np.column_stack([ratings.users, ratings.items, ratings.values])
    assert np.array_equal(found[found[:, 2].argsort()], expected.sort_values("value"))


def test_a_missing_rating_is_left_out_and_hides_no_earlier_one():
    with pytest.warns(rf.DataWarning, match="1 missing .* user 'a' and item 'x'"):
        ratings = rf.Ratings(["a", "b", "a"], ["x", "x", "x"], [4, 5, np.nan])
    assert triplets(ratings) == [("a", "x", 4), ("b", "x", 5)]


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_a_sparse_matrix_keeps_its_zeros_and_its_shape(layout):
    X = sparse.coo_array(([0.0, 2.0], ([2, 0], [1, 3])), shape=(4, 5)).asformat(layout)
    ratings = rf.Ratings.from_sparse(X)
    assert ratings.shape == (4, 5)
    assert triplets(ratings) == [(0, 3, 2), (2, 1, 0)]


def test_repeats_in_a_sparse_matrix_are_not_summed():
    with pytest.warns(rf.DataWarning, match="more than once"):
        ratings = rf.Ratings.from_sparse(sparse.coo_array(([3.0, 4.0], ([0, 0], [1, 1]))))
    assert ratings.values.tolist() == [4]


def test_ratings_share_no_memory_with_the_input_and_keep_single_precision():
    ids, values = np.arange(3, dtype=np.int32), np.ones(3, np.float32)
    ratings = rf.Ratings(ids, ids, values)
    ids[:], values[:] = 9, 9
    assert triplets(ratings) == [(0, 0, 1), (1, 1, 1), (2, 2, 1)]
    assert ratings.values.dtype == np.float32


@pytest.mark.parametrize(
    ("users", "items", "values", "message"),
    [
        ([1, 2], [1], [1, 2], "1 items for 2 values"),
        ([], [], [], "no ratings"),
        ([1], [1], [np.nan], "every value is NaN"),
        (["a"], [7], [np.inf], "user 'a' and item 7 is infinite"),
        ([1, None], [1, 2], [1, 2], "position 1 of users is missing"),
        ([[1], [2]], [1, 2], [1, 2], "hashable"),
        ("ab", [1, 2], [1, 2], "one sequence"),
        ([1], [1], ["good"], "text"),
        ([1], [1], np.ones((1, 1)), "one sequence"),
        ([1, 2], [1, 2], [[1], [1, 2]], "one number"),
    ],
)
def test_bad_input_is_named(users, items, values, message):
    with pytest.raises(rf.InputError, match=message):
        rf.Ratings(users, items, values)


def test_a_sparse_matrix_with_an_absurd_shape_is_refused():
    with pytest.raises(rf.InputError, match="too large"):
        rf.Ratings.from_sparse(sparse.coo_array(([1.0], ([0], [0])), shape=(2**40, 3)))


@pytest.mark.parametrize("top", [30, 10**9])
def test_a_log_counts_its_repeats(top):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.choice(rng.integers(top, size=40), (3000, 2)), columns=["user", "item"])
    ratings = rf.Ratings(log.user, log.item)
    found = dict(zip(zip(ratings.users, ratings.items, strict=True), ratings.values, strict=True))
    assert found == log.value_counts().to_dict()
    assert ratings.labels.columns.tolist() == log.item.unique().tolist()
    assert "3,000 events" in repr(ratings)


@pytest.mark.parametrize(
    "times",
    [
        [30, 10, 20],
        ["2024-03-01", "2024-01-01 10:00", "2024-01-01T10:30:00"],
        ["2024-01-01T09:00-05:00", "2024-01-01T10:00+01:00", "2024-01-01T11:00Z"],
        pd.to_datetime(["2024-03-01", "2024-01-01", "2024-02-01"]).date,
        pd.Series(pd.to_datetime([3, 1, 2], unit="D", utc=True)),
        pl.Series([3, 1, 2]).cast(pl.Date),
    ],
    ids=["numbers", "text", "zones", "dates", "pandas", "polars"],
)
def test_of_two_ratings_of_a_pair_the_later_counts(times):
    with pytest.warns(rf.DataWarning, match="more than once"):
        ratings = rf.Ratings([*"aaa"], [*"xxy"], [5, 1, 3], times=times)
    assert (ratings.items.tolist(), ratings.values.tolist()) == (["y", "x"], [3, 5])


@pytest.mark.parametrize(
    ("times", "message"),
    [([1], "1 times for 2 users"), ([1, None], "position 1"), (["1/2/24", "3/2/24"], "2024-01-31")],
)
def test_bad_times_are_named(times, message):
    with pytest.raises(rf.InputError, match=message):
        rf.Ratings([1, 2], [1, 2], times=times)


@pytest.mark.parametrize("seed", range(3))
def test_declared_counts_add_up_and_a_pair_keeps_its_first_time(seed):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(rng.integers(-1, 9, (300, 4)), columns=["user", "item", "sold", "day"])
    dates = pd.to_datetime(log.day, unit="D", utc=True).dt.tz_convert("Asia/Tokyo")
    ratings = rf.Ratings(log.user, log.item, log.sold, times=dates, values_are="counts")
    pairs = log.groupby(["user", "item"]).agg({"sold": "sum", "day": "min"})
    assert len(ratings) == len(pairs)
    pairs = pairs.loc[list(zip(ratings.users, ratings.items, strict=True))]
    np.testing.assert_array_equal(ratings.values, pairs.sold)
    np.testing.assert_array_equal(ratings.cells.times, pairs.day * 86_400)


def test_what_the_values_are_must_be_possible():
    with pytest.raises(rf.InputError, match="values_are must be one of"):
        rf.Ratings([1], [1], [1], values_are="stars")
    with pytest.raises(rf.InputError, match="no values"):
        rf.Ratings([1], [1], values_are="ratings")
    with pytest.raises(rf.InputError, match="its values are counts"):
        rf.complete(rf.Ratings([1], [1], [1], values_are="counts"), method="bayes")
