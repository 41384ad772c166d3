"""Whatever stands round a table, the result is that table or an `InputError`, never another."""

import csv
import io
import random
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import rankfold as rf
from rankfold._files.columns import Wishes
from rankfold._files.content import read_content
from rankfold._files.source import Source
from rankfold._files.tables import file_table

LABELS = {
    "none": None,
    "names": lambda i: "".join(chr(97 + int(digit)) for digit in str(i)) + "land",
    "codes": "r{}".format,
    "days": lambda i: str(np.datetime64("2001-01-01") + i),
    "months": lambda i: f"{i % 12 + 1}/1/{1700 + i // 12}",
}


def spelled(draw, rows, width, labels):
    """Rows of cells, with a gap here and there but never a row of them."""
    cells = [[f"{draw.uniform(-90, 900):.2f}" for _ in range(width)] for _ in range(rows)]
    for row in cells:
        if width > 1 and draw.random() < 0.2:
            row[draw.randrange(width)] = draw.choice(["", "NA", "..", "-"])
    return [[LABELS[labels](i), *row] if LABELS[labels] else row for i, row in enumerate(cells)]


def published(seed):
    """A file's rows, the names and the rows of its table, and whether anything is left out."""
    draw = random.Random(seed)
    width, labels = draw.randint(2, 6), draw.choice(list(LABELS))
    corner = ["key"] * (labels != "none")
    body = spelled(draw, draw.choice([15, 40, 40, 40, 4000]), width, labels)
    names = [f"v{chr(97 + j)}" for j in range(width)]
    if labels != "none" and draw.random() < 0.2:
        names = [str(2001 + j) for j in range(width)]

    def another():
        narrow = draw.choice([width, width, max(width - 2, 2)])
        heading = [*corner, *(name.replace("v", "w") for name in names[:narrow])]
        title = [["Another table"]] * draw.randint(0, 1)
        return [*title, heading, *spelled(draw, draw.randint(1, 5), narrow, labels)]

    above = [["Quarterly figures"], ["# made by hand"], ["Region", "North"], []]
    above = [
        row
        for row in above[: 3 if width + len(corner) > 4 else 2] + above[3:]
        if draw.random() < 0.4
    ]
    under = [[""] * len(corner) + ["kg"] * width] * (draw.random() < 0.3)
    under += [["Transform:", *"525252"[:width]]] * (
        labels in ("days", "months") and draw.random() < 0.4
    )
    below = [["Source: the bureau"], ["* provisional"]][: draw.randint(0, 2)]
    below += [[], *another()] * (draw.random() < 0.4)
    earlier = [*another(), []] * (draw.random() < 0.2)
    middle = [*body]
    if draw.random() < 0.3:
        middle.insert(draw.randrange(1, len(body)), [])
    rows = [*earlier, *above, [*corner, *names], *under, *middle, *below]
    if draw.random() < 0.5:  # as a spreadsheet saves it
        rows = [row + [""] * (width + len(corner) - len(row)) for row in rows]
    return rows, names, body, bool(under or below)


def save(rows, path, seed):
    text = io.StringIO()
    style = {"delimiter": ",;\t"[seed % 3], "lineterminator": ["\n", "\r\n"][seed % 2]}
    csv.writer(text, **style).writerows(rows)
    path.write_bytes(text.getvalue().encode())
    return path


def read(path):
    with warnings.catch_warnings(record=True, action="always") as said:
        return rf.read_table(path), [str(warning.message) for warning in said]


def values(body, width):
    return pd.DataFrame(body).iloc[:, -width:].apply(pd.to_numeric, errors="coerce")


@pytest.mark.parametrize(
    "seeds", np.arange(120).reshape(4, -1).tolist(), ids=lambda seeds: seeds[0]
)
def test_the_table_is_found_and_the_rest_goes_back(tmp_path, seeds):
    for seed in seeds:
        rows, names, body, more = published(seed)
        table, said = read(path := save(rows, tmp_path / "in.csv", seed))
        assert table.columns.tolist() == names, seed
        assert_array_equal(table, values(body, len(names)), str(seed))
        assert more <= sum("Left out of" in sentence for sentence in said) <= 1, seed
        with warnings.catch_warnings(action="ignore"):
            found = file_table(read_content(source := Source.of(path)), source, Wishes())
        found.write(tmp_path / "out.csv", found.frame, patched=True)
        assert (tmp_path / "out.csv").read_bytes() == path.read_bytes(), seed
        found.write(tmp_path / "out.csv", 2 * found.numbers, patched=False)
        doubled, said = read(tmp_path / "out.csv")
        assert (doubled.equals(2 * table), said) == (True, []), seed


@pytest.mark.parametrize(
    "seeds", np.arange(120).reshape(4, -1).tolist(), ids=lambda seeds: seeds[0]
)
def test_a_damaged_row_is_refused_and_never_ends_the_table(tmp_path, seeds):
    for seed in seeds:
        rows, _, body, _ = published(seed)
        draw = random.Random(seed)
        at = rows.index(body[draw.randrange(2, len(body) - 1)])
        row = rows[at]
        rows[at] = draw.choice([[*row, "7"], ["7", *row[2:]], [*row[:-1], "about 7"]])
        with pytest.raises(rf.InputError, match=f"line {at + 1}\\b"):
            print(seed, read(save(rows, tmp_path / "in.csv", seed)))


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        (
            "Price,Close,Close,Open,Open\nTicker,A,B,A,B\nDate,,,,",
            "Date/Close A/Close B/Open A/Open B",
        ),
        (",Men,,Women,\nland,n,age,n,age", "land/Men n/Men age/Women n/Women age"),
        (",2019,,2020,\nland,n,age,n,age", "land/2019 n/2019 age/2020 n/2020 age"),
        (",Men,,Women,\nland,2019,2020,2019,2020", "land/Men 2019/Men 2020/Women 2019/Women 2020"),
        (",Men,Men,Women,Women\nland,a,b,c,d", "land/a/b/c/d"),
        ("land,1 y,2 y,5 y,10 y", "land/1 y/2 y/5 y/10 y"),
    ],
)
def test_levels_of_a_header_are_joined_where_names_repeat(tmp_path, heading, names):
    (tmp_path / "in.csv").write_text(f"{heading}\nx,1.5,2,3,4\ny,5,6.5,7,8\nz,2,3,9,1\n")
    table, said = read(tmp_path / "in.csv")
    assert ([table.index.name, *table.columns], len(table), said) == (names.split("/"), 3, [])


def test_a_note_that_goes_back_is_no_formula(tmp_path):
    (path := tmp_path / "in.csv").write_text('=1+1\na,b\n1,2\n3,4\n\n"@x, y",+z\n')
    with pytest.warns(rf.DataWarning, match="line 6"):
        found = file_table(read_content(source := Source.of(path)), source, Wishes())
    found.write(path, found.frame, patched=True)
    assert path.read_text() == "'=1+1\na,b\n1,2\n3,4\n\n\"'@x, y\",'+z\n"
