"""One table in each format: it is read alike, and goes back with what it came with."""

import datetime
import io
import json
import pickle
import re
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from openpyxl.chart import LineChart, Reference
from pyarrow import feather, parquet

import rankfold as rf
from rankfold._files.columns import Wishes
from rankfold._files.content import read_content
from rankfold._files.source import Source
from rankfold._files.tables import file_table

pytestmark = pytest.mark.filterwarnings("ignore:Set aside")

NUMBERS = pd.DataFrame({"a": [0.5, np.nan, 0.1 + 0.2, 4], "b": [7.25, 1e-9, -3, 2]})
TABLE = NUMBERS.assign(sex=["f", "m", None, "m"])
FILLED = TABLE.fillna({"a": 1 / 3, "sex": "f"})


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(path, **wishes):
    source = Source.of(path)
    return file_table(read_content(source), source, Wishes(**wishes))


def filled(path):
    table = opened(path)
    values = table.frame.fillna({"a": 1 / 3, "sex": "f"})
    table.write(out := Path("out" + table.style.suffix), values, patched=True)
    return out


def workbook(frame, path="in.xlsx", title="Trial"):
    """With every digit, which pandas would round."""
    book = openpyxl.Workbook()
    book.active.title = title
    for i, row in enumerate([frame.columns, *frame.itertuples(index=False)], 1):
        for j, value in enumerate(row, 1):
            if pd.notna(value):
                book.active.cell(i, j, str(value)).data_type = (
                    "s" if isinstance(value, str) else "n"
                )
    book.save(path)
    return book


def json_lines(frame, path):
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_stat(read):
    return lambda path: read(path)[0].replace("", None)


FORMATS = {
    "csv": (
        lambda X, path: X.to_csv(path, index=False),
        lambda path: pd.read_csv(path, float_precision="round_trip"),
    ),
    "tsv": (
        lambda X, path: X.to_csv(path, sep="\t", index=False),
        lambda path: pd.read_table(path, float_precision="round_trip"),
    ),
    "xlsx": (workbook, pd.read_excel),
    "parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
    "feather": (pd.DataFrame.to_feather, pd.read_feather),
    "jsonl": (json_lines, lambda path: pd.read_json(path, lines=True, precise_float=True)),
    "dta": (lambda X, path: X.to_stata(path, write_index=False), pd.read_stata),
    "sav": (pyreadstat.write_sav, read_stat(pyreadstat.read_sav)),
    "xpt": (pyreadstat.write_xport, read_stat(pyreadstat.read_xport)),
}


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_table_is_read_and_goes_back_in_its_format(suffix):
    write, read = FORMATS[suffix]
    write(TABLE, path := f"in.{suffix}")
    pd.testing.assert_frame_equal(rf.read_table(path), NUMBERS, check_exact=True)
    out = filled(path)
    assert (out.suffix, read(out).to_dict("list")) == (f".{suffix}", FILLED.to_dict("list"))


@pytest.mark.parametrize("suffix", ["npy", "mat", "mtx"])
def test_a_matrix_is_read_and_goes_back(suffix):
    X, path = NUMBERS.fillna(0).to_numpy(), f"in.{suffix}"
    writers = {"npy": np.save, "mtx": scipy.io.mmwrite}
    writers.get(suffix, lambda path, X: scipy.io.savemat(path, {"X": X}))(path, X)
    assert_array_equal(rf.read_table(filled(path)), X)


@pytest.mark.parametrize("kind", ["dta", "sav"])
def test_value_labels_are_categories_and_their_codes_go_back(kind):
    given = NUMBERS.assign(sex=[2, 5, np.nan, 5], mood=[1, 3, 7, 2], day=datetime.date(2024, 1, 2))
    labels = {"sex": {2: "f", 5: "m", 9: "refused"}, "mood": {1: "low", 7: "high"}}
    about = {"variable_value_labels": labels, "column_labels": {"a": "Albumin"}}
    getattr(pyreadstat, f"write_{kind}")(given, path := f"in.{kind}", **about)
    frame = opened(path).frame
    assert frame.sex.cat.categories.tolist() == ["f", "m", "refused"]
    assert frame.mood.tolist() == [1, 3, 7, 2]
    back, kept = getattr(pyreadstat, f"read_{kind}")(filled(path))
    assert back.to_dict("list") == given.fillna({"a": 1 / 3, "sex": 2}).to_dict("list")
    assert (kept.variable_value_labels, kept.column_labels[0]) == (labels, "Albumin")


def test_a_labelled_gap_of_statas_is_a_gap():
    labels = {"sex": {1: "f", 2: "m", "a": "refused"}}
    about = {"variable_value_labels": labels, "missing_user_values": {"sex": ["a"]}}
    pyreadstat.write_dta(NUMBERS.assign(sex=[1, 2, "a", 2]), "in.dta", **about)
    back, kept = pyreadstat.read_dta(filled("in.dta"))
    assert (back.sex.tolist(), kept.variable_value_labels) == ([1, 2, 1, 2], labels)


def test_json_lines_keep_their_dates_and_long_ids():
    given = NUMBERS.assign(id=2**60 + np.arange(4), on=["2024-01-02"] * 3 + ["2024-01-03T09:00:00"])
    json_lines(given, "in.ndjson")
    json_lines(given.fillna(1 / 3), "right.jsonl")
    assert filled("in.ndjson").read_text() == Path("right.jsonl").read_text()


@pytest.mark.parametrize("library", [parquet.write_table, feather.write_feather])
def test_metadata_and_binary_ids_go_back(library):
    keys = pa.array([b"\x96" * 16, b"\xff" * 16, None, b"\xff" * 16], pa.binary(16))
    given = pa.Table.from_pandas(NUMBERS.assign(n=[1, 2, 3, 4])).append_column("key", keys)
    given = given.replace_schema_metadata(given.schema.metadata | {b"geo": b"{}"})
    read = parquet.read_table if library is parquet.write_table else feather.read_table
    library(given, path := "in.parquet" if library is parquet.write_table else "in.arrow")
    table = opened(path)
    assert (table.frame.key.iloc[0], table.kinds) == ("96" * 16, None)
    table.write("low" + table.style.suffix, table.numbers / 2, patched=False)
    for out in filled(path), "low" + table.style.suffix:
        assert (read(out).schema.metadata[b"geo"], read(out)["key"]) == (b"{}", given["key"])
    assert read(out).to_pandas().n.tolist() == [0.5, 1, 1.5, 2]


def test_a_partition_keeps_its_text():
    given = NUMBERS.assign(zip=["00501", "00501", "12134", "12134"], year=2024)
    given.to_parquet("parts", partition_cols=["year", "zip"])
    back = parquet.read_table(filled("parts"))
    assert (back["zip"].to_pylist(), back["year"].to_pylist()) == ([*given.zip], [2024] * 4)


@pytest.mark.parametrize(("log", "name"), [("_delta_log", "Delta"), (".hoodie", "Hudi")])
@pytest.mark.parametrize("given", ["lake", "lake/sales", "lake/sales/year=2024"])
def test_a_folder_with_a_log_of_its_parts_is_refused(log, name, given):
    Path("lake/sales", log).mkdir(parents=True)
    NUMBERS.assign(year=2024).to_parquet("lake/sales", partition_cols=["year"])
    with pytest.raises(rf.InputError, match=name):
        rf.read_table(given)


def test_any_other_binary_file_is_refused_as_such():
    with closing(sqlite3.connect("in.sqlite")) as database:
        NUMBERS.to_sql("t", database)
    Path("in.pkl").write_bytes(pickle.dumps([[1.5, 2], [3, 4]]))
    for path, name in ("in.sqlite", "SQLite"), ("in.pkl", "pickle"):
        with pytest.raises(rf.InputError, match=name):
            rf.read_table(path)
        with pytest.raises(rf.InputError, match="binary file"):
            rf.read_table(Path(path).rename("in.data"))


def test_a_workbook_keeps_its_sheets_names_formats_and_notes():
    book = workbook(TABLE.assign(zip=[501, 508, 515, 522]))
    sheet = book.active
    sheet.insert_rows(1)
    sheet["A1"], sheet["A8"] = "A title", "Source: the clinic"
    sheet["D3"].number_format, sheet["A4"].number_format = "00000", "0.0"
    sheet.merge_cells("C4:C5")
    book.create_sheet("Notes").append(["=SUM(Trial!B3:B6)", "text"])
    book.defined_names["zips"] = openpyxl.workbook.defined_name.DefinedName(
        "zips", attr_text="Trial!$D$3:$D$6"
    )
    book.save("in.xlsx")
    with pytest.warns(rf.DataWarning, match="row 8"):
        back = openpyxl.load_workbook(filled("in.xlsx"))
    assert (back.sheetnames, list(back.defined_names)) == (["Trial", "Notes"], ["zips"])
    assert back["Notes"]["A1"].value == "=SUM(Trial!B3:B6)"
    cells = [back["Trial"][place] for place in ("A1", "A8", "D3", "A4", "C5")]
    assert [cell.value for cell in cells] == ["A title", "Source: the clinic", 501, 1 / 3, "f"]
    assert [cell.number_format for cell in cells[2:4]] == ["00000", "0.0"]


def test_a_chart_sheet_is_never_the_table_and_its_fate_is_said():
    book, chart = workbook(TABLE), LineChart()
    chart.add_data(Reference(book.active, 1, 1, 2, 5))
    book.create_chartsheet("Chart", 0).add_chart(chart)
    book.save("in.xlsx")
    assert_array_equal(rf.read_table("in.xlsx"), NUMBERS)
    with pytest.raises(rf.InputError, match="no sheet 'Chart' with cells"):
        rf.read_table("in.xlsx", sheet="Chart")
    with pytest.warns(rf.DataWarning, match="charts"):
        filled("in.xlsx")


def test_the_formulas_of_a_table_go_back_as_values():
    book = workbook(TABLE.assign(c=[1, 2, 3, 4]))
    book.active["D2"], book.active["D3"] = "=B2+1", "#N/A"
    book.save(made := io.BytesIO())
    with zipfile.ZipFile(made) as given, zipfile.ZipFile("in.xlsx", "w") as run:
        for name in given.namelist():
            run.writestr(
                name, re.sub(rb"</f><v ?/>|</f><v></v>", b"</f><v>8.25</v>", given.read(name))
            )
    with pytest.warns(rf.DataWarning, match="formulas of the sheet 'Trial'"):
        back = openpyxl.load_workbook(filled("in.xlsx")).active
    assert [(cell.value, cell.data_type) for cell in back["D"][1:3]] == [(8.25, "n"), ("#N/A", "e")]


def test_another_kind_of_workbook_goes_back_as_values():
    def row(*cells):
        typed = (
            f'office:value-type="string"><text:p>{cell}</text:p></table:table-cell>'
            if isinstance(cell, str)
            else f'office:value-type="float" office:value="{cell}"/>'
            for cell in cells
        )
        inside = "<table:table-cell ".join(["", *typed])
        return f"<table:table-row>{inside}</table:table-row>"

    sheets = {"Notes": row("=kept"), "Trial": row("a", "b") + row("NA", 1) + row(2, 3) + row(4, 5)}
    tables = "".join(f'<table:table table:name="{k}">{v}</table:table>' for k, v in sheets.items())
    with zipfile.ZipFile("in.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest/>")
        file.writestr("content.xml", f"<office:spreadsheet>{tables}</office:spreadsheet>")
    with pytest.warns(rf.DataWarning, match="no formats"):
        back = openpyxl.load_workbook(filled("in.ods"))
    assert (back["Notes"]["A1"].data_type, back["Trial"]["A2"].value) == ("s", 1 / 3)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_unit_and_a_time_reach_the_library_as_they_came(suffix):
    keys = {"land": [*"xxyy"], "id": [7, 7, 9, 9], "year": [2001, 2002] * 2, "on": ["1/2/2024"] * 4}
    FORMATS[suffix][0](pd.DataFrame(keys).join(NUMBERS), path := f"in.{suffix}")
    kinds = {"land": "unit", "year": "time"}
    for wishes in {}, {"kinds": kinds}, {"kinds": kinds, "index": "year"}:
        table = opened(path, **wishes)
        assert (table.frame[[*keys]].to_dict("list"), table.kinds) == (keys, wishes.get("kinds"))
    FORMATS[suffix][0](NUMBERS.assign(day=[f"2024-01-0{day}" for day in "1234"]), path)
    assert "day" not in opened(path).frame
    assert opened(path, kinds={"day": "time"}).frame.day.iloc[0] == pd.Timestamp("2024-01-01")


def test_a_stored_index_is_no_measurement_though_another_column_labels_the_rows():
    NUMBERS.set_axis([5, 9, 9, 2]).assign(k=[*"wxyz"]).to_parquet("in.parquet")
    assert opened("in.parquet", index="k").numbers.columns.tolist() == ["a", "b"]


def test_a_stored_index_that_repeats_stays_in_the_frame():
    days = pd.DatetimeIndex(["2024-01-01", "2024-01-02"] * 2, name="date")
    NUMBERS.set_axis(days).to_parquet("in.parquet")
    assert opened("in.parquet").frame.date.tolist() == days.tolist()
