"""Totals are left out wherever they stand, and no row of data is."""

import warnings

import numpy as np
import pandas as pd
import pytest

import rankfold as rf
from rankfold._files.text.totals import find_totals


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "in.csv").write_text(text.replace(" / ", "\n"))
        return rf.read_table(tmp_path / "in.csv", **options)

    return read


def report(rng, name, above):
    """Groups of rounded figures and a column of rates, with their subtotals and a grand total."""
    groups = [rng.lognormal(5, 1, (size, 3)) for size in rng.permutation([1, 2, 4, 7])]
    rows = []
    for k, group in enumerate(groups):
        members = [(f"shop {k}.{i}", *row) for i, row in enumerate(group)]
        total = [(name.format(k), *group.sum(axis=0))]
        rows += total + members if above else members + total
    total = [(name.format("world"), *np.vstack(groups).sum(axis=0))]
    frame = pd.DataFrame(total + rows if above else rows + total, columns=["k", *"abc"])
    return frame.assign(rate=100 * frame.a / frame.b).round(1)


@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize("name", ["Total {}", "Summe", "Region {}", ""])
def test_subtotals_under_any_name(tmp_path, name, above):
    for seed, suffix in enumerate(["csv", "csv", "csv", "parquet", "xlsx"]):
        frame, path = report(np.random.default_rng(seed), name, above), tmp_path / f"in.{suffix}"
        getattr(frame, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
        with pytest.warns(rf.DataWarning, match="total"):
            found = rf.read_table(path)
        data = frame[frame.k.str.startswith("shop")].set_index("k")
        pd.testing.assert_frame_equal(found, data)
        with warnings.catch_warnings(action="ignore"):
            assert len(rf.read_table(path, keep_totals=True)) == len(frame)


@pytest.mark.parametrize(
    "text",
    [
        "k,x,y / Total,9,12 / A,1,2 / B,3,4 / Subtotal,4,6 / C,5,6 / Total 2024,9,12",
        "k,x,y / A,1,2 / B,3,4 / C,5,6 / SUM,9,12",
        "k,x,y / Average,3,4 / A,1,2 / B,3,4 / C,5,6",
        "k,x,y / A,1,2 / B,3,4 / C,5,6 / All,9,12",
        "year,x,y / 2020,1,2 / 2021,3,4 / Total 20-21,4,6 / 2022,5,6 / SUM,9,12",
    ],
)
def test_small_named_totals(read, text):
    with pytest.warns(rf.DataWarning, match="total"):
        assert read(text).to_numpy().tolist() == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text",
    [
        "k,x,y / AAA,1,2 / BBB,3,4 / CCC,7,1 / SUM,5,6",
        "k,x,y / ALB,1,2 / ALL,1,2 / AMD,7,1 / AON,5,6",
        "k,x,y / Shell,1,2 / Total Energies,3,4 / BP,7,1 / Eni,5,6",
        "k,x,y / a,1.111,2.222 / b,2.222,4.444 / c,3.333,6.666 / d,4.444,8.888",
        "k,x,y / a,1,1 / b,2,2 / c,3,3 / d,6,6",
    ],
)
def test_data_that_only_resembles_a_total(read, text):
    assert len(read(text)) == 4


def test_the_total_of_a_long_table():
    X = np.random.default_rng(0).lognormal(size=(9000, 3))
    assert find_totals(np.vstack([X, X.sum(axis=0)]).round(2), []).tolist() == [9000]
    assert find_totals(np.vstack([X.sum(axis=0), X]).round(2), []).tolist() == [0]


def test_a_total_that_does_not_add_up_is_data_with_notice(read):
    with pytest.warns(rf.DataWarning, match="Line 2 is named Total but does not add up"):
        assert len(read("k,x,y / Total,5,1 / A,1,2 / B,3,4")) == 3


def test_a_grade_named_average_is_data(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(1, 6, (200, 2)), columns=[*"ab"])
    frame.insert(0, "grade", [*rng.choice(["Good", "Average", "Poor"], 199), "Average"])
    frame.to_csv(tmp_path / "in.csv", index=False)
    with pytest.warns(rf.DataWarning, match="grade"):
        assert len(rf.read_table(tmp_path / "in.csv")) == 200


def test_chance_makes_no_totals():
    rng = np.random.default_rng(0)
    for _ in range(60):
        m, n = rng.integers(3, 40), rng.integers(1, 6)
        sizes = rng.lognormal(2, 1.5, (m, 1))
        for X in (
            rng.poisson(0.5, (m, n)),
            rng.integers(0, 30, (m, n)),
            rng.normal(size=(m, n)).round(1),
            (sizes * rng.uniform(1, 2, n)).round(),
            np.sort(sizes, axis=0).repeat(n, axis=1).round(1),
            rng.normal(size=(m, n)).repeat(2, axis=0),
            np.outer(np.arange(1, m + 2), rng.normal(size=n)),
        ):
            assert not find_totals(X, []).size, X
