"""Ratings files in the layouts that are met in practice."""

import pandas as pd
import pytest

import rankfold as rf

ROWS = [(1, 10, 4.5), (1, 20, 3.0), (2, 10, 5.0)]


def lines(layout, header=""):
    return header + "".join(layout.format(*row) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    def read(content, name="ratings.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        ratings = rf.read_ratings(tmp_path / name, **options)
        return list(zip(ratings.users, ratings.items, ratings.values, strict=True))

    return read


@pytest.mark.parametrize(
    "content",
    [
        lines("{},{},{}"),
        lines("{} {} {}"),
        lines("{}\t{}\t{}\t881250949"),
        lines("{}::{}::{}::978300760"),
        lines("{},{},{},964982703", "userId,movieId,rating,timestamp\n"),
        lines("{}\t{}\t{}\t1", "user_id:token\titem_id:token\trating:float\ttimestamp:float\n"),
        lines("{2},{1},fine,{0}", "Stars,Product,Review,Customer\n"),
        lines("{}.0,{}.0,{}", "who,what,how\n"),
        lines("{};{};{}", "User-ID;ISBN;Book-Rating\n").replace(".", ","),
    ],
)
def test_layouts(read, content):
    assert read(content) == ROWS


def test_parquet(read):
    frame = pd.DataFrame(ROWS, columns=["user", "item", "rating"])
    assert read(frame.iloc[:, ::-1].to_parquet(), "ratings.parquet") == ROWS


def test_ids_keep_their_spelling(read):
    assert read("u,i,r\n007,NA,1\n7,034X,2\n") == [("007", "NA", 1), ("7", "034X", 2)]
    assert read("5,034X,1\n7,123,2\n8,456,3\n")[0] == (5, "034X", 1)
    assert read("9007199254740993,1,5\n")[0][0] == 9007199254740993


@pytest.mark.parametrize("row", ["-,-,-", "NULL,NULL,NULL", "7,NA,", ",,n/a"])
def test_a_row_of_gaps_leaves_the_ids_as_numbers(read, row):
    with pytest.warns(rf.DataWarning, match="Left out 1 of the rows"):
        assert read(lines("{},{},{}", f"u,i,r\n{row}\n")) == ROWS


def test_unclear_columns_must_be_named(read):
    content = lines("7,{},{},{}", "a,b,c,d\n")
    with pytest.raises(rf.InputError, match="--columns"):
        read(content)
    assert read(content, columns=["b", 3, "d"]) == ROWS


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("3,10,good", "line 5, column 'r': 'good'"),
        (",10,2", "line 5, column 'u'"),
        ("3,NULL,2", "line 5, column 'i': the id is missing"),
    ],
)
def test_a_bad_row_is_named(read, row, message):
    with pytest.raises(rf.InputError, match=message):
        read(lines("{},{},{}", "u,i,r\n") + row)


LOG = [("ann", "tea", 3), ("ann", "jam", 1), ("bob", "tea", 2), ("ann", "tea", 2)]


@pytest.mark.parametrize(
    ("header", "layout", "columns", "timed"),
    [
        ("user,item\n", "{},{}", None, False),
        ("product_id;customer\n", "{1};{0}", None, False),
        ("user,item,timestamp\n", "{},{},{}", None, True),
        ("Order Date,user,item\n", "2024-01-0{2},{0},{1}", None, True),
        ("who,what,when\n", "{},{},170000000{}", None, True),
        ("a,b,c,d\n", "{},{},{},x", ["a", "b"], False),
        ("a,b,c,d\n", "{},{},{},x", ["a", "b", None, "c"], True),
    ],
)
def test_a_log_is_counted_and_put_in_order(read, header, layout, columns, timed):
    rows = LOG[::-1] if timed else LOG
    found = read(header + "".join(layout.format(*row) + "\n" for row in rows), columns=columns)
    assert found == [("ann", "jam", 1), ("ann", "tea", 2), ("bob", "tea", 1)]


def test_the_later_of_two_ratings_counts_where_times_can_be_read(read):
    with pytest.warns(rf.DataWarning, match="more than once"):
        assert read("user,item,rating,date\n1,2,5,2024-02-01\n1,2,3,2024-01-01\n") == [(1, 2, 5)]
    content = lines("{},{},{},31/01/2024", "user,item,rating,date\n")
    with pytest.warns(rf.DataWarning, match="Column 4 was not used"):
        assert read(content) == ROWS
    with pytest.raises(rf.InputError, match="times must hold"):
        read(content, columns=[1, 2, 3, 4])


def test_ids_that_look_alike_are_pointed_out(tmp_path):
    path = tmp_path / "r.csv"
    path.write_text("user,item,rating\nab,Ann's,1\naB,Ann’s,2\n", encoding="utf-8")
    with pytest.warns(rf.DataWarning, match="'item' has both") as caught:
        assert rf.read_ratings(path).shape == (2, 2)
    assert len(caught) == 1
