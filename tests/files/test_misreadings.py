"""Files that invite a wrong reading give the right table, or a message that names the cause."""

import io
import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_array_equal

import rankfold as rf
from rankfold._files.columns import Wishes
from rankfold._files.content import read_content
from rankfold._files.source import Source
from rankfold._files.tables import file_table

X = np.array([[1.5, 0, 3], [0, -2.25, 7]])
MARKET = "%%MatrixMarket matrix coordinate {} general\n{}\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="in.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return rf.read_table(tmp_path / name, **options)

    return read


def rewritten(path):
    table = file_table(read_content(source := Source.of(path)), source, Wishes())
    table.write(path, table.frame, patched=True)
    return path.read_text("utf-8")


def workbook(*sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets:
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "Old" else "visible"
        for row in rows:
            sheet.append(row)
    book.active = len(sheets) - 1
    book.save(file := io.BytesIO())
    return file.getvalue()


def edited(content, old, new):
    with (
        zipfile.ZipFile(io.BytesIO(content)) as given,
        zipfile.ZipFile(f := io.BytesIO(), "w") as z,
    ):
        for name in given.namelist():
            z.writestr(name, given.read(name).replace(b"<v />", b"<v/>").replace(old, new))
    return f.getvalue()


def test_one_column_with_decimal_commas(read):
    text = "gewicht\n1,5\n2,25\n3\n"
    with pytest.raises(rf.InputError, match="--decimal , for one column"):
        read(text)
    assert read(text, decimal=",")["gewicht"].tolist() == [1.5, 2.25, 3]
    assert read("1,5\n2,25\n", decimal=",")[0].tolist() == [1.5, 2.25]
    assert read("1,5\n2,25\n").shape == (2, 2)


@pytest.mark.parametrize("rows", [1, 9000])
def test_none_and_nil_may_mean_zero(read, rows):
    text = "a,b,c\n" + "1.5,2.5,3.5\n" * rows + "4,5,{}\n7,8,-999\n"
    for word in "none", "Nil":
        with pytest.raises(rf.InputError, match=f"line {rows + 2}, column 'c': '{word}' may mean"):
            read(text.format(word))
        assert read(text.format(word), missing=[word, -999])["c"][rows:].isna().all()
    assert read(text.format(6), missing="-999")["c"].isna().sum() == 1
    with pytest.warns(rf.DataWarning, match="Read None"):
        assert np.isnan(read(text.format("None"))["c"][rows])


def test_a_limit_is_not_taken_for_a_value_or_a_gap(read):
    with pytest.raises(rf.InputError, match=r"line 2, column 'b': '<0.5' is a limit"):
        read("a,b\n1,<0.5\n2,<0.5\n3,0.7\n")
    assert read("land,<18,>65\nA,1,2\nB,3,5\n").columns.tolist() == ["<18", ">65"]


def test_row_labels_tell_the_rows_apart(read):
    with pytest.warns(rf.DataWarning, match="make"):
        assert read("make,a\nAudi,1\nAudi,2\n").index.tolist() == [0, 1]
    with pytest.warns(rf.DataWarning, match="make"):
        table = read("make,day,a\nAudi,2024-01-01,1\nAudi,2024-01-02,2\n")
    assert table.index.day.tolist() == [1, 2]


@pytest.mark.parametrize(
    "text", ["ann,1,2\nbob,1.5,2.7\n", ",1,2\n0.5,4,3\n0.7,2,9\n", "3,5,8\n1.5,0.2,7.7\n"]
)
def test_a_first_row_of_round_numbers_is_data(read, text):
    assert len(read(text)) == text.count("\n")


def test_an_unclear_header_is_asked_about(read):
    rows = "a,1990.5,2100.25,1850.5\nb,2010.5,1999.75,2200.5\nc,2040.5,1900.25,1777.5\n"
    assert len(read("shop,2021,2022,2023\n" + rows)) == 3
    whole = "a,1990,2100,1850\nb,2010,1999,2200\n"
    for text in (
        "k,2023,2021,2022\n" + rows,
        "k,1900,2100,2300\n" + rows,
        "k,2021,2022,2023\n" + whole,
    ):
        with pytest.raises(rf.InputError, match="--header or --no-header"):
            read(text)


def test_a_formula_with_no_stored_value(read):
    book = workbook(("S", [["a", "b", "t"], [1, 2, "=A2+B2"], [3, 4, "#N/A"], [5, 6, 11]]))
    for content in book, edited(book, b"<v/>", b"<v>0</v>"):
        with pytest.raises(rf.InputError, match="cell C2: the formula has no stored value"):
            read(content, "in.xlsx")
    assert_array_equal(read(edited(book, b"<v/>", b"<v>3</v>"), "in.xlsx")["t"], [3, np.nan, 11])


def test_a_hidden_sheet_is_read_only_by_name(read):
    book = workbook(("Old", [["a", "b"], [9, 9], [8, 8]]), ("New", [["a", "b"], [1, 2], [3, 4]]))
    with pytest.warns(rf.DataWarning, match="'New' and not \\['Old'\\]"):
        assert read(book, "in.xlsx")["a"].tolist() == [1, 3]
    assert read(book, "in.xlsx", sheet="Old")["a"].tolist() == [9, 8]


def test_octave_structs_and_cells_hold_their_own_names(read):
    def matrix(name, value):
        return f"# name: {name}\n# type: matrix\n# rows: 2\n# columns: 2\n{f' {value}' * 4}\n\n\n"

    text = (
        matrix("X", 1)
        + "# name: s\n# type: scalar struct\n# ndims: 2\n 1 1\n# length: 3\n"
        + "# name: note\n# type: string\n# elements: 1\n# length: 5\nhello\n\n\n"
        + "# name: c\n# type: cell\n# rows: 1\n# columns: 2\n"
        + matrix("<cell-element>", 2)
        + matrix("<cell-element>", 3)
        + matrix("X", 4)
    )
    for value, name in enumerate([None, "s.c{1}", "s.c{2}", "s.X"], 1):
        assert_array_equal(read(text, "in.txt", variable=name), np.full((2, 2), value))
    assert read(text + matrix("Y", 5), "in.txt", variable="Y")[0][0] == 5


def test_matlab_structs_and_damage(read):
    scipy.io.savemat(file := io.BytesIO(), {"study": {"note": "x", "data": {"X": X}}})
    assert_array_equal(read(file.getvalue(), "in.mat"), X)
    scipy.io.savemat(file := io.BytesIO(), {"X": np.ones((6, 5))})
    content = bytearray(file.getvalue())
    content[176] = 255  # the type code of its numbers
    with pytest.raises(rf.InputError, match="damaged"):
        read(bytes(content), "in.mat")


def test_matlab_in_hdf5(tmp_path):
    path, sparse = tmp_path / "in.mat", scipy.sparse.csc_array(X)
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, kind in ("s/X", b"double"), ("text", b"char"):
            file.create_dataset(name, data=X.T).attrs["MATLAB_class"] = np.bytes_(kind)
        group = file.create_group("S")
        group.attrs.update(MATLAB_class=np.bytes_(b"double"), MATLAB_sparse=np.uint64(2))
        group["data"] = sparse.data
        group["ir"], group["jc"] = sparse.indices.astype("u8"), sparse.indptr.astype("u8")
    path.write_bytes(b"MATLAB 7.3 MAT-file" + path.read_bytes()[19:])
    for name in None, "s.X":
        assert_array_equal(rf.read_table(path, variable=name), X)
    with pytest.raises(rf.InputError, match="no matrix 'text'"):
        rf.read_table(path, variable="text")


def test_matrix_market_is_read_to_the_end_of_each_line(read):
    assert (
        read(MARKET.format("integer", "1 2 2\n1 1 1e3\n1 2 2.5"), "x.mtx").sum(axis=1)[0] == 1002.5
    )
    for field, line in ("real", "1 2.5 3"), ("real", "1 1 7 8"), ("pattern", "1 1 7"):
        with pytest.raises(rf.InputError, match=f"'{line}' is not what its header promises"):
            read(MARKET.format(field, f"2 3 1\n{line}"), "x.mtx")


def test_an_absurd_shape_is_refused_as_ratings_too(tmp_path):
    (tmp_path / "x.mtx").write_text(MARKET.format("real", "90000000 90000000 1\n1 1 2"))
    with pytest.raises(rf.InputError, match="claims the shape"):
        rf.read_ratings(tmp_path / "x.mtx")


def test_a_folder_of_parquet_parts(tmp_path):
    frame = pd.DataFrame({"a": np.arange(12.0), "b": np.arange(12) ** 2})
    for k in range(12):
        frame[k : k + 1].assign(**{"c": 0.5} if k == 11 else {}).to_parquet(
            tmp_path / f"part.{k}.parquet", index=False
        )
    (tmp_path / "_SUCCESS").touch()
    assert_array_equal(rf.read_table(tmp_path), frame.assign(c=[*[np.nan] * 11, 0.5]))
    frame.assign(year=[2023, 2024] * 6).to_parquet(tmp_path / "hive", partition_cols=["year"])
    found = rf.read_table(tmp_path / "hive").sort_values("a")
    assert found["year"].tolist() == [2023, 2024] * 6


@pytest.mark.parametrize("absent", [None, ""])
def test_a_rating_in_parquet_with_no_id(tmp_path, absent):
    frame = pd.DataFrame({"userId": ["a", absent, "b"], "title": [*"xyz"], "rating": [1, 2, 3.0]})
    frame.to_parquet(path := tmp_path / "r.parquet")
    with pytest.raises(rf.InputError, match="Row 2, column 'userId': the id is missing"):
        rf.read_ratings(path)
    frame.assign(rating=[1, None, 3]).to_parquet(path)
    with pytest.warns(rf.DataWarning, match="Left out 1"):
        assert rf.read_ratings(path).items.tolist() == ["x", "z"]


@pytest.mark.parametrize("cell", ['"Big" film', '5" x', "1;2;" * 40_000, "x" * 3_000_000], ids=len)
def test_a_tsv_is_split_at_tabs_whatever_its_cells_hold(read, tmp_path, cell):
    text = "name\ta\tb\n" + "".join(
        f"{cell if i == 2 else f'k{i}'}\t{i}.5\t{i}\n" for i in range(5)
    )
    table = read(text, "in.tsv")
    assert (table.shape, table.index[2]) == ((5, 2), cell)
    assert rewritten(tmp_path / "in.tsv") == text


@pytest.mark.parametrize("sep", [";", "^", "||", "\t", r"\t", " ", "§"])
def test_sep_settles_the_separator(read, sep):
    text = "k,l a b\nx,y,z 1 2\nu,v,w 3 4\n".replace(" ", sep.replace(r"\t", "\t"))
    for name in "in.csv", "in.tsv":
        assert read(text, name, sep=sep).to_dict("list") == {"a": [1, 3], "b": [2, 4]}


@pytest.mark.parametrize("sep", ["", '"', "\n", 1])
def test_a_sep_that_cannot_be_one(read, sep):
    with pytest.raises(rf.InputError, match="sep must be"):
        read("a,b\n1,2\n", sep=sep)


@pytest.mark.parametrize("mark", [" b", " ep", "*", " [r]", "(p)", "†", "ᵃ"])
def test_a_footnote_is_read_past_and_goes_back(read, tmp_path, mark):
    text = f"k,a,b\nw,1.5{mark},1\nx,-2{mark},2\ny,3,3\nz,4{mark},4\n"
    assert read(text)["a"].tolist() == [1.5, -2, 3, 4]
    assert rewritten(tmp_path / "in.csv") == text


@pytest.mark.parametrize("cell", ["5 k", "5 m", "5 bn", "5 kg", "5b", "+", "1;2;3"])
def test_a_magnitude_a_unit_or_a_sign_is_no_footnote_and_no_gap(read, cell):
    with pytest.raises(rf.InputError, match="line 3, column 'a'"):
        read(f"k,a,b\nw,1.5,1\nx,{cell},2\ny,3,3\nz,4,4\n", sep=",")


@pytest.mark.parametrize("gap", ["…", "**", "(-)", "___", ": c", "/", "-.-"])
def test_punctuation_among_numbers_is_missing(read, gap):
    assert_array_equal(
        read(f"k,a,b\nw,{gap},1\nx,2,{gap}\ny,{gap},3\n"), [[np.nan, 1], [2, np.nan], [np.nan, 3]]
    )


@pytest.mark.parametrize(
    "cells",
    [
        ["*", "", "**", "*"],
        ["7", "8;9;10", "4", "1;2"],
        ["7", "8,9,10", "1,2,3", "5"],
        ["[7]", "[1, 2]", "[]", "[3]"],
    ],
)
def test_a_column_of_stars_or_of_lists_is_text(read, cells):
    with pytest.warns(rf.DataWarning, match="'parts'"):
        assert read(
            pd.DataFrame({"a": [1, 2, 3, 4], "parts": cells}).to_csv(sep="\t"), "in.tsv"
        ).shape == (4, 1)


def test_pairs_in_a_column_of_lists_are_no_decimal_commas(read):
    rows = "".join(f"{i}.5\t{cell}\n" for i, cell in enumerate(["1,2", "3,4,5"] * 5))
    with pytest.warns(rf.DataWarning, match="'parts'"):
        assert read("a\tparts\n" + rows, "in.tsv")["a"][1] == 1.5


def test_many_words_above_dates_are_labels_and_no_codes(read):
    labels = ["March", "April", "May", "June", *(f"2024-01-0{day}" for day in range(1, 8))]
    assert read("when,a,b\n" + ",1,2.5\n".join([*labels, ""])).index.tolist() == labels


def test_a_table_of_text_under_the_index_of_a_frame_has_its_header(tmp_path):
    pd.DataFrame({"tea": [*"yyn"], "home": [*"abb"]}).to_csv(path := tmp_path / "in.csv")
    assert read_content(Source.of(path)).names == ["", "tea", "home"]
