"""Kinds of column, and a table's way to numbers and back."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import rankfold as rf
from rankfold._description.description import describe
from rankfold._description.table import as_new_rows, as_table


@pytest.fixture
def frame():
    rng, n = np.random.default_rng(0), 300
    table = pd.DataFrame(
        {
            "order_no": 1234567890123456789 + np.arange(n),
            "storeId": rng.integers(100, 110, n),
            "day": pd.date_range("2024-01-01", periods=n),
            "written": pd.date_range("2024-01-01", periods=n // 3).astype(str).repeat(3),
            "remark": [f"note {i}" for i in range(n)],
            "change": rng.normal(size=n),
            "share": rng.random(n).astype(np.float32),
            "rain": rng.gamma(2, 9, n) * (rng.random(n) < 0.4),
            "visits": pd.array(rng.poisson(3, n), "Int16"),
            "copy_number": rng.integers(1, 6, n),
            "arm": rng.integers(1, 3, n).astype(float),
            "smokes": pd.array(rng.random(n) < 0.3, "boolean"),
            "colour": rng.choice(["red", "green", "blue"], n),
            "size": pd.Categorical(rng.choice([*"SML"], n), [*"SML"], ordered=True),
        }
    )
    table.iloc[:2, [5, 6, 7, 8, 10, 11, 12, 13]] = None
    return table.set_axis([f"r{i // 2}" for i in range(n)])


KINDS = [*["label"] * 5, *["number"] * 3, "count", "ordinal", *["category"] * 3, "ordinal"]


def described(X, kinds=None):
    return describe(as_table(X, kinds))


def filled(table):
    return np.where(np.isnan(table.values), table.values[2], table.values)


def test_kinds_supports_and_masses(frame):
    found = described(frame).description
    assert found.by_name() == dict(zip(frame, KINDS, strict=True))
    assert found.low[:6].tolist() == [-np.inf, 0, 0, 0, 1, 1]
    assert found.high[:6].tolist() == [np.inf, 1, np.inf, np.inf, 5, 2]
    np.testing.assert_array_equal(found.mass[:3], [np.nan, np.nan, 0])
    assert found.texts[8].tolist() == [*"SML"]


def test_a_frame_comes_back_with_its_types_and_other_cells(frame):
    table, expected = described(frame), frame.copy()
    for at in range(5, frame.shape[1]):
        if frame.iloc[:, at].hasnans:
            expected.iloc[:2, at] = frame.iloc[2, at]
    pd.testing.assert_frame_equal(table.restore(filled(table)), expected)
    new = as_new_rows(frame.iloc[:, :1:-1], table.description)
    pd.testing.assert_frame_equal(new.restore(filled(new)), expected.iloc[:, 2:])
    row = as_new_rows(frame.iloc[0], table.description)
    assert row.restore(filled(table)[:1]).tolist() == expected.iloc[0].tolist()


def test_a_polars_frame_comes_back_with_its_types(frame):
    given = pl.from_pandas(frame).with_columns(pl.col("size").cast(pl.Enum([*"SML"])))
    table, twin = described(given), described(frame)
    assert table.description.by_name() == twin.description.by_name()
    expected = pl.from_pandas(twin.restore(filled(twin))).cast(dict(given.schema))
    assert_frame_equal(table.restore(filled(table)), expected)


def test_kinds_can_be_given(frame):
    given = {"storeId": "category", "arm": "number", "change": "label", "smokes": "number"}
    assert described(frame, given).description.by_name().items() >= given.items()
    X = frame[["change", "rain", "arm"]].to_numpy()
    table = described(X, {0: "label"})
    np.testing.assert_array_equal(table.restore(filled(table))[0], [np.nan, *X[2, 1:]])


def test_limits_are_read_from_text():
    table = described(pd.DataFrame({"lead": ["<0.5", "1.25", None, "> 200", 3]}))
    np.testing.assert_array_equal(table.values[:, 0], [np.nan, 1.25, np.nan, np.nan, 3])
    assert table.limits[0][:, 0].tolist() == [-np.inf, -np.inf, -np.inf, 200, -np.inf]
    assert table.limits[1][:, 0].tolist() == [0.5, *[np.inf] * 4]


def test_a_new_level_is_unknown_and_stays(frame):
    table = described(frame)
    with pytest.warns(rf.DataWarning, match="'colour' has the level 'teal'"):
        new = as_new_rows(frame[2:4].assign(colour=["teal", None]), table.description)
    assert np.isnan(new.values[:, 7]).all()
    assert new.restore(np.nan_to_num(new.values)).colour.tolist() == ["teal", "blue"]


@pytest.mark.parametrize(
    ("column", "kinds", "message"),
    [
        ([*map(str, range(30)), "n.d."], None, "'x' holds 'n.d.' among its numbers"),
        (["low", "high"], {"x": "ordinal"}, "ordered pandas Categorical"),
        ([-1, 2], {"x": "count"}, "below 0"),
        ([1, 2], {"y": "count"}, "no column labelled 'y'"),
        ([1, 2], {"x": "text"}, "must be one of"),
        (["a", "b"], None, "no column to learn from"),
    ],
)
def test_what_cannot_be_read_is_named(column, kinds, message):
    with pytest.raises(rf.InputError, match=message):
        rf.complete(pd.DataFrame({"x": column}), kinds=kinds)


@pytest.mark.parametrize(
    ("name", "values", "is_label"),
    [
        ("IncomeTaxCode", [172, 243, 395, 776, 1060, 1286], False),
        ("savings account", [0, 35, 1200, 48, 90_000, 5100], False),
        ("has phone", [0, 1, 1, 0, 1, 1], False),
        ("area code", [212, 415, 617, 305, 702, 808], True),
        ("county_code", [1, 840, 37, 1, 37, 840], True),
        ("key", [7, 8, 9, 10, 11, 12], True),
        ("customer id", [3, 250, 17, 9000, 41, 777], True),
    ],
)
def test_a_name_that_may_be_a_measure_is_an_id_only_if_its_values_agree(name, values, is_label):
    table = described(pd.DataFrame({name: values, "x": np.linspace(0, 1, 6)}))
    assert (table.description.by_name()[name] == "label") == is_label


@pytest.mark.parametrize("dates", ["index", "column", "text", "newest first"])
def test_every_entry_point_reads_a_table_alike(frame, dates):
    X = frame.drop(columns="written").reset_index(drop=True)
    X = {
        "index": X.set_index("day"),
        "column": X,
        "text": X.assign(day=X.day.astype(str)),
        "newest first": X[::-1],
    }[dates]
    fits = rf.complete(X), rf.robust_pca(X), rf.robust_covariance(X)
    assert fits[0].kinds == fits[1].kinds == fits[2].kinds
    assert fits[1].ordered
    assert fits[2].ordered
    for sentence in fits[0].description.sentences():
        assert all(sentence in fit.describe() for fit in fits)


@pytest.mark.parametrize(
    "dtype",
    [pd.ArrowDtype(pa.decimal128(10, 2)), pd.SparseDtype(float), "float16", "Float32"],
    ids=str,
)
def test_any_type_of_number_comes_back_and_is_saved(tmp_path, dtype):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(60, 1)) + rng.normal(size=(60, 3))).round(2).add_prefix("x")
    X.iloc[3, 0] = np.nan
    cells = X.x0.astype("double[pyarrow]") if isinstance(dtype, pd.ArrowDtype) else X.x0
    levels = pa.array(np.where(X.x1 > 0, "high", "low")).dictionary_encode()
    X = X.assign(x0=cells.astype(dtype), level=pd.arrays.ArrowExtensionArray(levels))
    rf.complete(X).save(tmp_path / "fit.npz")
    found = rf.load(tmp_path / "fit.npz").filled
    assert found.notna().all(axis=None)
    pd.testing.assert_frame_equal(found.drop(index=3), X.drop(index=3))


def test_text_that_is_only_limits_is_a_category():
    X = pd.DataFrame({"score": ["<5", ">= 5"] * 10, "x": np.arange(20.0)})
    assert described(X).description.by_name()["score"] == "category"
