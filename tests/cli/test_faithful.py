"""A verb's table differs from its input only in the cells that the verb reports."""

import csv
import datetime
import decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

MEASURED = [*"abcdef"]


def mixed(seed, rows=60):
    """Columns of typed cells, in a random order, with gaps and three gross errors."""
    rng = np.random.default_rng(seed)
    X = 50 + 9 * np.outer(rng.normal(size=rows), rng.uniform(1, 2, 6)) + rng.normal(size=(rows, 6))
    X[rng.choice(rows, 3, replace=False), rng.choice(6, 3, replace=False)] += 900
    kinds = [
        float,
        round,
        lambda x: decimal.Decimal(f"{x:.2f}"),
        lambda x: round(x, 1),
        float,
        float,
    ]
    columns = {
        name: [None if rng.random() < 0.05 else kind(x) for x in values.tolist()]
        for name, kind, values in zip(MEASURED, kinds, X.T, strict=True)
    }
    columns |= {
        "order": [1234567890123456789 + i for i in range(rows - 1)] + [None],
        "phone": [f"+49151{i:08}" for i in range(rows)],
        "zip": [f"{10115 + i}" for i in range(rows - 1)] + ["01006"],
        "store_id": [*range(101, 110), 9001] * (rows // 10),
        "note": [f' a "note",\nnumber {i} ' if i % 7 == 0 else f"é{i}" for i in range(rows)],
        "day": [datetime.datetime(2024, 1, 1 + i % 28, 9) for i in range(rows)],
        "paid": [bool(i % 3) for i in range(rows)],
    }
    makes = [None if i == 11 else "Audi" if x > 50 else "Fiat" for i, x in enumerate(X[:, 0])]
    return {"make": makes} | {name: columns[name] for name in rng.permutation([*columns]).tolist()}


def save(columns, path):
    rows = [[*columns], *zip(*columns.values(), strict=True)]
    if path.suffix == ".parquet":
        table = pa.table(columns)
        table = table.set_column(0, "make", table["make"].dictionary_encode())
        pyarrow.parquet.write_table(table, path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([str(x) if type(x) is int and x > 2**53 else x for x in row])
        book.save(path)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)


def cells(path):
    """Each cell with its type, by its column and the line that a user's own program would show."""
    if path.suffix == ".parquet":
        table = pyarrow.parquet.read_table(path)
        rows = [(i, row.values()) for i, row in enumerate(table.to_pylist(), 1)]
        names = table.column_names
    elif path.suffix == ".xlsx":
        (_, names), *rows = enumerate(openpyxl.load_workbook(path).active.values, 1)
    else:
        with path.open(encoding="utf-8", newline="") as file:
            reader = csv.reader(file)
            names, rows, line = next(reader), [], 2
            for row in reader:
                rows.append((line, row))
                line = reader.line_num + 1
    return {(i, name): (type(x), x) for i, row in rows for name, x in zip(names, row, strict=True)}


def changed(before, after):
    assert list(before) == list(after)
    return {cell for cell in before if before[cell] != after[cell]}


def listed(path):
    found = pd.read_csv(path)
    return set(zip(found["line"], found["column"], strict=True))


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
@pytest.mark.parametrize("seed", range(2))
def test_only_reported_cells_change(rankfold, suffix, seed):
    save(mixed(seed), given := Path(f"in{suffix}"))
    before = cells(given)
    gaps = {cell for cell, (_, value) in before.items() if value in (None, "")}
    for verb in "complete", "rpca", "svd":
        for command, out in (verb, verb), (f"apply {verb}/model.npz", f"new_{verb}"):
            ran = rankfold(f"{command} {given} --out {out}")
            assert ran.code == 0, ran.err

    def difference(name):
        return changed(before, cells(Path(name + suffix)))

    filled = listed("complete/gaps.csv")
    assert difference("complete/filled") == difference("new_complete/filled") == filled
    assert {cell for cell in gaps if cell[1] in MEASURED} <= filled <= gaps
    assert difference("new_svd/filled") == {cell for cell in gaps if cell[1] in MEASURED}
    for out in "rpca", "new_rpca":
        flagged = listed(f"{out}/outliers.csv")
        assert len(flagged) >= 2
        assert difference(f"{out}/cleaned") - gaps == flagged
    for name in "rpca/low_rank", "rpca/sparse", "svd/low_rank":
        assert {column for _, column in difference(name)} == set(MEASURED)
    if suffix == ".parquet":
        schemas = map(pyarrow.parquet.read_schema, (given, "complete/filled.parquet"))
        assert next(schemas).equals(next(schemas))


def test_a_large_file_keeps_its_spelling_and_its_lines(rankfold):
    rng = np.random.default_rng(0)
    X = np.outer(rng.normal(size=3000), [1, 2, 3]) + 0.1 * rng.normal(size=(3000, 3))
    rows = [f"Audi,{a:.3f},{b:+.2e}, {c:.4f},{10000 + i}" for i, (a, b, c) in enumerate(X)]
    rows[2900:2902] = "Fiat,1.000,,3.0,01006", "Fiat,NA,2,3,12901"
    for title in "", "Cars\r\n\r\n":
        lines = ["make,a,b,c,plz", *rows[:2800], *[""] * bool(title), *rows[2800:]]
        Path("in.csv").write_bytes((title + "\r\n".join(lines) + "\r\n").encode())
        assert "set aside" in rankfold("complete in.csv --out o").out
        given, written = (
            Path(name).read_bytes().split(b"\r\n") for name in ("in.csv", "o/filled.csv")
        )
        first, pairs = 2902 + 3 * bool(title), enumerate(zip(given, written, strict=True), 1)
        assert [line for line, (old, new) in pairs if old != new] == [first, first + 1]
        assert written[first - 1].startswith(b"Fiat,1.000,")
        assert written[first - 1].endswith(b",3.0,01006")
        assert listed("o/gaps.csv") == {(first, "b"), (first + 1, "a")}


def test_units_and_thousands_marks_go_and_the_digits_stay(rankfold):
    text = "k;price;share;n\nw;1.200,50 €;12,5%;(3)\nx;7,00 €;3%;4\ny;-8 €;5%;NA\nz;;6%;1 000\n"
    Path("in.csv").write_text(text, "utf-8")
    assert rankfold("complete in.csv --table --out o").code in (0, 3)
    rows = Path("o/filled.csv").read_text("utf-8").splitlines()
    assert rows[1:3] == ["w;1200,50;0,125;(3)", "x;7,00;0,03;4"]
    assert rows[3].startswith("y;-8;0,05;")
    assert rows[4].endswith(";0,06;1000")


@pytest.mark.parametrize("first", [[[1, 2]] * 40, [None, *map("k{}".format, range(39))]])
def test_any_type_of_column_goes_through_parquet(rankfold, first):
    frame = pd.DataFrame({"first": first} | {name: mixed(0, 40)[name] for name in "abe"}).assign(
        record=[{"x": 1}] * 40,
        grade=pd.Categorical(["lo", "hi", None, "lo"] * 10, ["lo", "mid", "hi"], ordered=True),
        small=pd.array([1, None, 120, 7] * 10, "Int8"),
        done=pd.array([True, None, False, True] * 10),
        remarks=None,
    )
    frame.to_parquet("in.parquet")
    assert rankfold("complete in.parquet --out o").code == 0
    filled = pd.read_parquet("o/filled.parquet")
    pd.testing.assert_series_equal(filled.dtypes, pd.read_parquet("in.parquet").dtypes)
    assert filled.columns[filled.isna().all()].tolist() == ["remarks"]
    assert filled[["grade", "small", "done"]].notna().all().all()


def test_a_computed_table_does_not_go_into_whole_numbers(rankfold):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 99, (20, 3)), columns=[*"abc"])
    frame.astype({"a": "Int8", "c": "float32"}).to_parquet("in.parquet")
    rankfold("svd in.parquet --rank 1 --out o")
    U, s, Vt = np.linalg.svd(frame)
    found = pd.read_parquet("o/low_rank.parquet")
    np.testing.assert_allclose(found, s[0] * np.outer(U[:, 0], Vt[0]), rtol=1e-5)
    assert found["c"].dtype == np.float32


@pytest.mark.parametrize("option", ["", "--index make", "--no-index"])
def test_rows_under_a_repeating_label_are_told_by_their_lines(rankfold, option):
    columns = {name: mixed(0)[name] for name in ("make", "store_id", *MEASURED)}
    frame = pd.DataFrame(columns).dropna().astype({"c": float})
    frame.to_csv("in.csv", index=False)
    assert "'store_id'" in rankfold(f"svd in.csv --rank 1 --out o {option}").out
    scores = pd.read_csv("o/scores.csv")
    assert scores["line"].tolist() == [*range(2, len(frame) + 2)]
    assert pd.read_csv("o/low_rank.csv")["store_id"].tolist() == frame["store_id"].tolist()
    rankfold(f"svd in.csv --rank 1 --out o --kinds store_id=number {option}")
    assert "store_id" in pd.read_csv("o/components.csv")["column"].tolist()
