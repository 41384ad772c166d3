"""What is written is what was read, and is safe to open in a spreadsheet."""

import csv
import os

import numpy as np
import openpyxl
import pandas as pd
import pytest

import rankfold as rf
from rankfold._files.atomic import atomic_path
from rankfold._files.columns import Wishes
from rankfold._files.content import read_content
from rankfold._files.outputs import write_list
from rankfold._files.source import Source
from rankfold._files.tables import file_table
from rankfold._files.text.grid import Style

LABELS = ["=1+1", "@SUM(A1)", "-2+3", "'=kept", "<b>é</b>", 'a "b",\nc', "-4"]


def rewrite(path, patched=False):
    source = Source.of(path)
    table = file_table(read_content(source), source, Wishes())
    copy = path.with_name("copy" + table.style.suffix)
    table.write(copy, table.frame if patched else table.numbers, patched=patched)
    return copy


def save(frame, path):
    """Every string as text, and every digit of every float."""
    if path.suffix == ".csv":
        write_list(frame, path, Style())
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    else:
        book = openpyxl.Workbook()
        for i, row in enumerate([frame.columns, *frame.itertuples(index=False)], 1):
            for j, value in enumerate(row, 1):
                if value == value:
                    cell = book.active.cell(i, j, str(value))
                    cell.data_type = "s" if isinstance(value, str) else "n"
        book.save(path)


@pytest.mark.parametrize(
    "text",
    [
        'day,a,note,b,code\n01/02/2024,0.1," x, y",,007\n02/02/2024,1e-7,NA,2,010\n',
        "\ufeffid;Größe;b\n3;0,30000000000000004;2\n5;;-1,5\n",
        "1\t2.5\n4\t3\n",
    ],
)
def test_text_comes_back_byte_for_byte(tmp_path, text):
    (tmp_path / "in.csv").write_bytes(text.encode())
    assert rewrite(tmp_path / "in.csv").read_bytes().decode() == text


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_values_and_awkward_labels_survive_exactly(tmp_path, suffix):
    values = np.random.default_rng(0).normal(size=(len(LABELS), 2)) * [1e-200, 1e200]
    values[1, 1] = np.nan
    frame = pd.DataFrame(values, pd.Index(LABELS, name="name"), ["=A1", "b"])
    path = tmp_path / f"table{suffix}"
    save(frame.reset_index(), path)
    pd.testing.assert_frame_equal(rf.read_table(rewrite(path)), frame, check_exact=True)


def test_no_label_becomes_a_formula(tmp_path):
    frame = pd.DataFrame({"=A1": LABELS, "x": 0.5})
    frame.to_csv(tmp_path / "a.csv", index=False)
    save(frame, tmp_path / "list.csv")
    for path in rewrite(tmp_path / "a.csv"), tmp_path / "list.csv":
        with path.open(encoding="utf-8", newline="") as file:
            assert [cell for cell, _ in csv.reader(file) if cell[0] in "=+-@"] == ["-4"]
    save(frame, tmp_path / "a.xlsx")
    cells = openpyxl.load_workbook(rewrite(tmp_path / "a.xlsx")).active["A"]
    assert [(c.value, c.data_type) for c in cells] == [(text, "s") for text in ["=A1", *LABELS]]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def interrupted():
        with atomic_path(tmp_path / "a.txt") as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")
def test_a_write_keeps_links_permissions_and_pipes(tmp_path):
    private, link, pipe = (tmp_path / name for name in ("private", "link", "pipe"))
    private.touch(0o600)
    link.symlink_to(private)
    with atomic_path(link) as draft:
        draft.write_text("new")
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("new", 0o600)
    os.mkfifo(pipe)
    with atomic_path(pipe) as draft:
        assert draft.is_fifo()


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(2), pd.Index([7, 3]), pd.MultiIndex.from_arrays([["a", "a"], [1, 2]])]
)
def test_parquet_keeps_its_index(tmp_path, index):
    frame = pd.DataFrame({"x": [0.5, 1.5], "note": ["p", "q"], "y": [2.0, np.nan]}, index)
    frame.to_parquet(tmp_path / "in.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(rewrite(tmp_path / "in.parquet")), frame)


def test_a_workbook_keeps_the_types_of_its_other_cells(tmp_path):
    days = pd.to_datetime(["2024-01-02", "2024-02-01"])
    frame = pd.DataFrame({"id": [7, 3], "x": [0.5, 1.5], "day": days, "done": [True, False]})
    frame.to_excel(tmp_path / "in.xlsx", index=False)
    pd.testing.assert_frame_equal(pd.read_excel(rewrite(tmp_path / "in.xlsx")), frame)
    with pytest.warns(rf.DataWarning, match="'day', 'done'"):
        assert rf.read_table(tmp_path / "in.xlsx").index.tolist() == [7, 3]
