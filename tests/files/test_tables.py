"""One table, saved in the many ways that people and programs save it."""

import gzip
import io
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import rankfold as rf

CSV = """\
date,Zürich,price,change
2024-01-02,1.5,1234.56,-0.012
2024-01-03,,1240,0.004
2024-01-15,3.125,12510.75,-0.03
"""
VALUES = np.array([[1.5, 1234.56, -0.012], [np.nan, 1240, 0.004], [3.125, 12510.75, -0.03]])
HEADER, *ROWS = CSV.splitlines(keepends=True)
BODY = "".join(ROWS)
GERMAN = CSV.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return rf.read_table(tmp_path / name, **options)

    return read


def assert_is_the_table(table):
    assert_array_equal(table, VALUES)
    assert list(table.columns) == ["Zürich", "price", "change"]
    assert list(table.index) == list(pd.to_datetime(["2024-01-02", "2024-01-03", "2024-01-15"]))


SAME = {
    "plain": CSV,
    "windows": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CSV.replace("\n", "\r"),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "unicode text": CSV.replace(",", "\t").encode("utf-16"),
    "markdown": "".join(
        f"| {row} |\n" for row in [HEADER[:-1], ":---,---,---,---:", *BODY.split()]
    ).replace(",", " | "),
    "bars": CSV.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234").replace("12510", "12.510"),
    "thousands spaces": GERMAN.replace("1234", "1\xa0234").replace("12510", "12 510"),
    "thousands commas": CSV.replace("1234.56", '"1,234.56"').replace("1240", '"1,240"'),
    "currency": CSV.replace(",12", ",$12"),
    "per cent": CSV.replace("-0.012", "-1.2%").replace("0.004", "0.4%").replace("-0.03", "-3%"),
    "negatives": CSV.replace("-0.012", "(0.012)").replace("-0.03", "−0.03"),
    "padded": CSV.replace(",", " , "),
    "aligned": CSV.replace(",,", ",NA,").replace(",", "   "),
    "title": "Prices, daily\n\n" + CSV,
    "padded title": "Prices,,,\nRows,3,,\n,,,\n" + CSV,
    "separator line": "sep=;\n" + GERMAN,
    "comments": "# made by hand\n" + HEADER + "# a pause\n" + BODY,
    "group names": ",Place,Money,Money\n" + CSV,
    "blank lines": CSV.replace("\n", "\n\n") + "  \n,,,\n",
    "separator after each row": CSV.replace("\n", ",\n"),
    "separator after data rows": HEADER + BODY.replace("\n", ",\n"),
    "header of R": CSV.removeprefix("date,"),
    **{gap: CSV.replace(",,", f",{gap},") for gap in ["NA", "n/a", "NULL", "-", "?", "#N/A", "."]},
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SAME)
def test_spellings_of_one_table(read, name):
    assert_is_the_table(read(SAME[name]))


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        (CSV + "Total,4.625,14985.31,-0.038\n", "Total"),
        (
            CSV + "Total (all),4.6,14985,0\nAverage,2.3,4995,0\nStd dev,1,6509,0\n",
            "Average|Total|Std",
        ),
        (CSV + "Source: the exchange,,,\n", "Source"),
        (CSV + "\nSource: the exchange\n", "Source"),
        (HEADER + "Transform:,5,5,2\n" + BODY, "line 2 .'Transform: 5 5 2'"),
        (HEADER + ",kg,$,\n" + BODY, "line 2"),
        (HEADER + ",-,$,-\n" + BODY, "line 2"),
        (HEADER + "Ticker,A,A,A\nDay,,,\n" + BODY, "second row"),
        (HEADER + ROWS[0] + ",,,\n" + ROWS[1] + ROWS[2], "1 wholly empty row"),
        (CSV.replace("\n", ",NA x\n"), "text columns"),
    ],
)
def test_whatever_is_left_out_is_announced(read, content, notice):
    with pytest.warns(rf.DataWarning, match=notice):
        assert_is_the_table(read(content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\n" + CSV.replace("1240", "about 12"), "line 5, column 'price': 'about 12'"),
        (CSV.replace("1.5", "oops"), "line 2, column 'Zürich'"),
        ("1,abc,3,4\n5,6,7,8\n2,3,4,5\n", "line 1, column 2"),
        ("a,b\n1,2\nc,d\n3,4\n", "line 3"),
        (CSV.replace("0.004", "0.4%"), "line 3, column 'change'"),
        (GERMAN.replace("0,004", "0.004"), "line 3, column 'change'"),
        (CSV[:-12], "line 4: it has 3 cells"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1: it has 2 cells"),
        (CSV.replace("0.004", '"0.004'), "line 3: a quote"),
        ("a;b\n1,234;5\n2,345;6\n", "'1,234' may be a decimal mark"),
        ("0,1,2\n3,4,1\n2,5,4\n", "--header or --no-header"),
        (HEADER, "no rows of numbers"),
        ("", "empty"),
        ("\n \n", "empty"),
        (bytes(range(128, 256)) * 9, "not text"),
    ],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(rf.InputError, match=message):
        read(content)


def test_options_settle_ambiguities(read):
    assert read("a;b\n1,234;5\n2,345;6\n", decimal=",")["a"].tolist() == [1.234, 2.345]
    assert read("a;b\n1,234;5\n2,345;6\n", decimal=".")["a"].tolist() == [1234, 2345]
    assert read("0,1,2\n3,4,1\n2,5,4\n", header=True).shape == (2, 3)
    assert read("0,1,2\n3,4,1\n2,5,4\n", header=False).shape == (3, 3)
    assert read("a,k\n1,7\n2,8\n", index="k").index.tolist() == [7, 8]
    assert read("id,a\n1,7\n2,8\n", index=False).shape == (2, 2)
    assert read("цена,b\n1,2\n".encode("cp1251"), encoding="cp1251").columns[0] == "цена"


@pytest.mark.parametrize(
    ("content", "rows", "columns"),
    [
        ("1,3,5\n2,4,4\n2,3,5\n", [0, 1, 2], [0, 1, 2]),
        ("1 2 3\n4 5 6\n7 8 9\n10 11 12\n", [0, 1, 2, 3], [0, 1, 2]),
        ("NA,NA\n1,\n,4\n", [0, 1, 2], [0, 1]),
        ("ann,1,2\nbob,3,1\n", ["ann", "bob"], [0, 1]),
        (",0,1\n0,5,6\n1,7,2\n", [0, 1], ["0", "1"]),
        ("0,1,2\n0.5,0.1,3.5\n1.5,0.2,0.7\n", [0, 1], ["0", "1", "2"]),
        ("land,2019,2020\nNA,1,2\nZA,3,4\n", ["NA", "ZA"], ["2019", "2020"]),
        ("name,400.5,401.5\ns1,1,2\ns2,3,4\ns3,2,2\n", ["s1", "s2", "s3"], ["400.5", "401.5"]),
        (
            "Date,1 Mo,2 Mo\n1/2/2024,5,6\n1/3/2024,7,8\n",
            ["1/2/2024", "1/3/2024"],
            ["1 Mo", "2 Mo"],
        ),
        ("zip,a\n01234,1\n99999,2\n", ["01234", "99999"], ["a"]),
        ("k,a,b\nx,,\ny,1,2\nz,,\n", ["x", "y", "z"], ["a", "b"]),
        ("k,a,b\nx,1,\ny,2,\n", ["x", "y"], ["a", "b"]),
        ("# a,b\n1,2\n", [0], ["a", "b"]),
        ("a,a\n1,2\n", [0], ["a", "a"]),
        ("a\n1\n2\n", [0, 1], ["a"]),
        ("Year,a\n2024,1\n2023,3\n", [2024, 2023], ["a"]),
        ("No.,a\n1,5\n2,3\n", [1, 2], ["a"]),
        ("a b\n1 2\n#N/A 3\n# a note\n4 5\n", [0, 1, 2], ["a", "b"]),
    ],
)
def test_headers_and_labels(read, content, rows, columns):
    table = read(content)
    assert (table.index.tolist(), table.columns.tolist()) == (rows, columns)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.floats(allow_infinity=False), min_size=2, max_size=8), st.sampled_from(".,"))
def test_floats_are_exactly_rounded(tmp_path_factory, numbers, mark):
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    path.write_text("a;b\n" + "".join(f"{x!r};0.5\n" for x in numbers).replace(".", mark))
    assert_array_equal(rf.read_table(path)["a"], numbers)


def test_a_large_file_reads_like_a_small_one(read):
    values = np.random.default_rng(0).normal(size=(9000, 3))
    values[8000, 1] = np.nan
    frame = pd.DataFrame(values, [f'row\n"{i}", é' for i in range(9000)], [*"abc"])
    text = frame.to_csv()
    pd.testing.assert_frame_equal(read(text), frame, check_exact=True)
    pd.testing.assert_frame_equal(read(text + "The end\n"), frame, check_exact=True)
    with pytest.raises(rf.InputError, match="line 17002, column 'c'"):
        read(text.replace(repr(float(values[8500, 2])), "oops"))
    with pytest.raises(rf.InputError, match="line 17002: it has 5 cells"):
        read(text.replace(repr(float(values[8500, 2])), "1,5"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_that_are_unlike_prose_are_decoded(read, encoding):
    names = ["µg/L", "°C", "m²", "±e", "€"]
    table = read(f"n,{','.join(names)}\nÅÄÖ,1,2,3,4,5\n".encode(encoding))
    assert (table.index.tolist(), table.columns.tolist()) == (["ÅÄÖ"], names)


def test_an_id_is_no_measurement_wherever_it_stands(read):
    frame = pd.DataFrame({"name": [*"xy"], "staff_id": [9, 7], "a": [1, 2], "Id": [0.1, 0.2]})
    for content, name in (frame.to_csv(index=False), "t.csv"), (frame.to_parquet(), "t.parquet"):
        with pytest.warns(rf.DataWarning, match="staff_id"):
            assert read(content, name).columns.tolist() == ["a", "Id"]
        assert "staff_id" in read(content, name, index="name")


def test_a_decimal_comma_may_first_appear_far_down(read):
    start = "k;a;b\n" + "r;1;2\n" * 20_000
    assert read(start + "r;1,5;1.500\n").iloc[-1].tolist() == [1.5, 1500]
    with pytest.raises(rf.InputError, match="may be a decimal mark"):
        read(start + "r;1;1.500\n")


def test_a_zip_of_one_file_and_text_named_as_a_workbook(read, tmp_path):
    assert_is_the_table(read(CSV.replace(",", "\t"), "export.xls"))
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("data/t.csv", CSV)
        archive.writestr("__MACOSX/data/._t.csv", "")
    assert_is_the_table(rf.read_table(tmp_path / "t.zip"))


def test_compression_and_standard_input(read, monkeypatch):
    assert_is_the_table(read(gzip.compress(CSV.encode()), "table.CSV.gz"))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CSV.encode())))
    assert_is_the_table(rf.read_table("-"))


def test_workbooks_and_parquet(read, tmp_path):
    table = read(CSV)
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Notes": ["made in", 2024]}).to_excel(book, sheet_name="Notes", index=False)
        table.to_excel(book, sheet_name="Data", startrow=2, startcol=1)
        table.astype(object).replace({1.5: "1,5"}).to_excel(book, sheet_name="Typed")
        table.astype(object).replace({1240: "x"}).to_excel(book, sheet_name="Spoilt")
    with pytest.warns(rf.DataWarning, match="'Data' and not"):
        assert_is_the_table(rf.read_table(tmp_path / "book.xlsx"))
    assert_is_the_table(rf.read_table(tmp_path / "book.xlsx", sheet="Typed"))
    with pytest.raises(rf.InputError, match="row 3, column 'price'"):
        rf.read_table(tmp_path / "book.xlsx", sheet="Spoilt")
    assert_is_the_table(read(table.to_parquet(), "indexed.parquet"))
    assert_is_the_table(read(table.reset_index().to_parquet(), "flat.parquet"))


def test_matrix_formats(tmp_path):
    X = np.array([[1.5, 0, 3], [0, -2.25, 7]])
    np.save(tmp_path / "a.npy", X)
    np.savez(tmp_path / "b.npz", X=X, vector=np.arange(3))
    np.savetxt(tmp_path / "c.txt", X, header="three columns")
    scipy.io.savemat(tmp_path / "d.mat", {"X": X, "n": 3, "note": "words"})
    scipy.io.mmwrite(tmp_path / "e.mtx", X)
    np.savetxt(tmp_path / "ascii.mat", X)
    scipy.io.mmwrite(tmp_path / "f.mtx", scipy.sparse.coo_array(X))
    scipy.sparse.save_npz(tmp_path / "g.npz", scipy.sparse.csr_array(X))
    with warnings.catch_warnings(action="error"):
        for path in tmp_path.iterdir():
            assert_array_equal(rf.read_table(path), X, err_msg=path.name)


def test_octave_text(read):
    text = (
        "# Created by Octave 8.4.0\n# name: n\n# type: scalar\n3\n\n\n"
        "# name: A\n# type: matrix\n# rows: 2\n# columns: 3\n 1 NA 3\n 4 5 NaN\n\n\n"
        "# name: S\n# type: sparse matrix\n# nnz: 1\n# rows: 2\n# columns: 2\n2 1 7\n\n\n"
        "# name: N\n# type: int32 matrix\n# ndims: 2\n 2 2\n 1\n 2\n 3\n 4\n"
    )
    assert_array_equal(read(text, "x.mat", variable="A"), [[1, np.nan, 3], [4, 5, np.nan]])
    assert_array_equal(read(text, "x.txt", variable="S"), [[0, 0], [7, 0]])
    assert_array_equal(read(text, "x.txt", variable="N"), [[1, 3], [2, 4]])
    with pytest.raises(rf.InputError, match=r"\['A', 'S', 'N'\].*--variable"):
        read(text)


@pytest.mark.parametrize("suffix", ["npy", "npz", "mat", "mtx", "xlsx", "parquet", "csv.gz"])
def test_a_damaged_file_is_an_input_error(read, suffix):
    with pytest.raises(rf.InputError, match="Cannot read"):
        read(b"PK\3\4\0 not what it says" * 20, f"table.{suffix}")


def test_files_that_cannot_be_tables(read, tmp_path):
    with pytest.raises(rf.InputError, match="No such file"):
        rf.read_table(tmp_path / "absent.csv")
    huge = "%%MatrixMarket matrix coordinate real general\n9000000 9000000 1\n1 1 2\n"
    with pytest.raises(rf.InputError, match="GB"):
        read(huge, "huge.mtx")
    np.save(tmp_path / "pickled.npy", np.array([[{}]]))
    with pytest.raises(rf.InputError, match="pickle"):
        rf.read_table(tmp_path / "pickled.npy")


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_a_large_file_keeps_what_only_its_end_shows(read, delimiter):
    head, row = "a,b,c,d\n", "1.5,2,7,0.25\n"
    text = (head + row * 9000 + "NA,NA,NA,NA\n,,,\n3,4,08,{}\nTotal,1,2,3\n").replace(
        ",", delimiter
    )
    text = text.replace(".", "," if delimiter == ";" else ".")
    for last in "-5", "(5)":
        with pytest.warns(rf.DataWarning):
            table = read(text.format(last), index="c")
        assert_array_equal(table[-3:], [[1.5, 2, 0.25], [np.nan] * 3, [3, 4, -5]])
        assert table.index[-3:].tolist() == ["7", "NA", "08"]


def test_a_long_preamble_does_not_hide_the_separator(read):
    text = "One more line of the log\n" * 150 + "\nname;a;b\n" + '"Doe; J";1,5;2\n' * 900
    table = read(text, index="name")
    assert (table.shape, table.index[0], table.iloc[0].tolist()) == ((900, 2), "Doe; J", [1.5, 2])


def test_a_row_of_dashes_for_units_is_no_data(read):
    with pytest.warns(rf.DataWarning, match="line 2"):
        assert read("name,a,b\n,-,-\nx,1,2\ny,3,4\n").index.tolist() == ["x", "y"]
    assert len(read("name,a,b\nw,-,-\nx,1,2\ny,3,4\n")) == 3
    assert len(read("a,b\n-,-\n1,2\n3,4\n")) == 3


def test_open_bands_are_no_negative_numbers(read):
    with pytest.warns(rf.DataWarning, match="age"):
        table = read("n,age,sum\n1,50-,7-\n2,55-,8\n3,50-,9-\n")
    assert table.to_dict("list") == {"n": [1, 2, 3], "sum": [-7, 8, -9]}
