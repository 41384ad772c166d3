import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rankfold as rf
from rankfold._core.labels import Labels
from rankfold._core.matrix import check_matrix, check_new_rows
from rankfold._core.settings import check_count, check_memory, check_number, free_memory


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        ([1, 2], "two dimensions"),
        (np.empty((0, 3)), "empty"),
        ([[1, 2], [3]], "not a matrix"),
        ([["a"]], "text"),
        ("data.csv", "read_table"),
        ([[10**400]], "too large"),
        (pl.LazyFrame({"x": [1]}), "lazy"),
        (np.ones((2, 2), complex), "complex"),
        (pd.DataFrame({"when": pd.date_range("2020", periods=2)}), "'when'"),
        (pd.DataFrame({"x": [1, np.inf]}, index=["p", "q"]), "row q, column x"),
    ],
)
def test_bad_input_is_named(X, cause):
    with pytest.raises(rf.InputError, match=cause):
        check_matrix(X, gaps=True)


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"x": [True, None]}),
        pd.DataFrame({"x": pd.arrays.SparseArray([1, np.nan])}),
        np.array([[1], [pd.NA]]),
    ],
    ids=["booleans", "sparse", "NA"],
)
def test_gaps_in_pandas_other_forms(X):
    np.testing.assert_array_equal(check_matrix(X, gaps=True).values, [[1], [np.nan]])


def test_a_masked_cell_is_missing_whatever_it_hides():
    X = np.ma.masked_invalid([[1, np.inf]])
    assert np.array_equal(check_matrix(X, gaps=True).values, [[1, np.nan]], equal_nan=True)


def test_new_rows_are_matched_by_name():
    fitted = Labels(None, pd.Index(["a", "b"]), "pandas")
    rows = check_new_rows(pd.DataFrame({"b": [2], "a": [1]}), fitted, 2, gaps=False)
    assert rows.values.tolist() == [[1, 2]]
    with pytest.raises(rf.InputError, match="'b'"):
        check_new_rows(pd.DataFrame({"a": [1]}), fitted, 2, gaps=False)


@pytest.mark.parametrize("value", [True, np.nan, -1, "3", None])
def test_bad_settings_are_refused(value):
    for check in (check_count, check_number):
        with pytest.raises(rf.InputError, match="knob must be"):
            check("knob", value)


def test_a_job_beyond_memory_is_refused_with_its_size():
    with pytest.raises(rf.InputError, match=r"1,000,000\.0 GB.*Use less"):
        check_memory(1e15, "The job", "Use less.")


def test_a_conversion_beyond_memory_is_refused():
    with pytest.raises(rf.InputError, match=r"as floats needs about 8,000,000\.0 GB"):
        check_matrix(np.broadcast_to(np.uint8(1), (10**9, 10**6)), gaps=True)


@pytest.mark.parametrize(
    ("listing", "folder", "limit", "use", "cached"),
    [
        ("0::/job/step", "job", "max", "current", "inactive_file"),
        (
            "4:memory:/unseen\n3:cpu:/",
            "memory",
            "limit_in_bytes",
            "usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_a_container_limits_the_free_memory(tmp_path, listing, folder, limit, use, cached):
    figures = {limit: "1000\n", use: "700\n", "stat": f"anon 500\n{cached} 200\n"}
    files = {f"sys/fs/cgroup/{folder}/memory.{name}": text for name, text in figures.items()}
    for name, text in (files | {"proc/self/cgroup": listing}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert free_memory(tmp_path) == 500


def test_a_bad_cell_is_found_in_little_memory():
    X = np.broadcast_to(np.float32([0] * 999 + [np.nan]), (20_000, 1000))
    tracemalloc.start()
    with pytest.raises(rf.InputError, match="row 0, column 999"):
        check_matrix(X, gaps=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < X.size / 5


def test_every_public_name_resolves_and_importing_loads_none():
    assert all(getattr(rf, name) is not None for name in rf.__all__)
    code = "import sys, rankfold; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
