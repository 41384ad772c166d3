"""`rpca` on a table with text and dates, and `apply` on its new rows."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pursuit.planted_noisy import plant

import rankfold as rf


@pytest.fixture
def table(rankfold):
    X = pd.DataFrame(0.01 * plant((330, 8), 1, 0, noise=1).X, columns=[*"abcdefgh"])
    X.insert(0, "day", pd.bdate_range("2021-01-04", periods=330).strftime("%Y-%m-%d"))
    X["mood"] = np.where(X.a > 0, "up", "down")
    X.loc[40:45, "b"] = 0
    X[:300].to_csv("past.csv", index=False)
    assert rankfold("rpca past.csv --out fit").code == 0
    return X


def test_stale_runs_are_listed_as_the_file_spells_them(table):
    runs = pd.read_csv("fit/stale.csv")
    assert runs.to_numpy().tolist() == [["b", table.day[40], table.day[45], 6, 0]]
    assert pd.read_csv("fit/cleaned.csv").mood.equals(table.mood[:300])


def test_apply_gives_the_whole_verdict_though_the_listings_changed(table, rankfold):
    new = table[300:].drop(columns="h").assign(listed=0.5).reset_index(drop=True)
    new.loc[3, "c"] = 99
    new.loc[7, [*"abcdefg"]] = np.random.default_rng(0).normal(size=7)
    new.to_csv("new.csv", index=False)
    ran = rankfold("apply fit/model.npz new.csv --out new")
    assert "Flagged 1 cell and found 1 event in 30 new rows" in ran.out
    assert "(listed)" in ran.err
    assert "(h)" in ran.err
    assert pd.read_csv("new/events.csv").label.tolist() == [new.day[7]]
    assert pd.read_csv("new/outliers.csv")[["row", "column"]].to_numpy().tolist() == [
        [new.day[3], "c"]
    ]
    assert pd.read_csv("new/scores.csv").c.abs().idxmax() == 3
    changed = pd.read_csv("new/cleaned.csv") != pd.read_csv("new.csv")
    assert np.argwhere(changed).tolist() == [[3, 3]]


def test_the_automatic_choices_can_be_turned_off(table, rankfold):
    table.assign(a=1e4 * table.a).to_csv("units.csv", index=False)
    assert "centred and scaled" in rankfold("rpca units.csv --out auto").out
    ran = rankfold("rpca units.csv --scale none --no-ordered --out plain")
    assert "scaled" not in ran.out
    assert "stale" not in ran.out


@pytest.mark.parametrize("command", ["rpca", "apply fit/model.npz"])
def test_a_word_among_numbers_is_flagged_and_its_text_is_kept(table, rankfold, command):
    given = table.drop(columns="day" if command == "rpca" else []).astype({"c": object})
    given.loc[[9, 200], "c"] = "0.O1", "=see note"
    given.to_csv("typed.csv", index=False)
    ran = rankfold(f"{command} typed.csv --out out")
    assert ran.code == 0
    assert "no gaps" in ran.out
    assert "2 cells with no usable number, such as '0.O1'" in ran.err
    flagged, cleaned = pd.read_csv("out/outliers.csv")[:2], pd.read_csv("out/cleaned.csv")
    assert flagged[["column", "value", "line"]].to_numpy().tolist() == [
        ["c", "0.O1", 11],
        ["c", "'=see note", 202],
    ]
    assert flagged.expected.tolist() == cleaned.c[[9, 200]].tolist()
    assert np.abs(flagged.expected - table.c[[9, 200]].to_numpy()).max() < 0.04


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "npy"])
def test_an_infinite_cell_is_flagged(table, rankfold, suffix):
    given = table[[*"acdefgh"]].copy()
    given.loc[9, "e"] = -np.inf
    if suffix == "npy":
        np.save("ratio.npy", given)
    else:
        getattr(given, f"to_{suffix.replace('xlsx', 'excel')}")(f"ratio.{suffix}", index=False)
    assert rankfold(f"rpca ratio.{suffix} --out out").code == 0
    first = pd.read_csv("out/outliers.csv").iloc[0]
    assert (first.row, first.value.removeprefix("'")) == (9, "-inf")
    assert rf.read_table(f"out/cleaned.{suffix}").iloc[9, 3] == pytest.approx(first.expected)


def test_levels_that_look_alike_are_pointed_out(table, rankfold):
    assert "spell them alike" not in rankfold("rpca past.csv --out plain").err
    table.loc[5, "mood"] = "Up."
    table.to_csv("typed.csv", index=False)
    assert "'mood' has both 'Up.' and 'up'" in rankfold("rpca typed.csv --out out").err


@pytest.mark.parametrize(
    ("rows", "columns", "text"),
    [
        (range(0, 330, 5), ["c"], "3+"),
        ([100], [*"abcdefgh"], "heading"),
        ([5], ["c"], "<1 or so"),
        ([5, 9], ["c"], "136A"),
    ],
)
def test_words_that_are_no_slips_still_stop_the_run(table, rankfold, rows, columns, text):
    given = table.astype(object)
    given.loc[rows, columns] = text
    given.to_csv("typed.csv", index=False)
    ran = rankfold("rpca typed.csv --out out")
    assert ran.code == 2
    assert f"{text!r} is not a number" in ran.err


@pytest.mark.parametrize("blank", ["", "\n"])
def test_rows_without_labels_are_called_by_their_lines(table, rankfold, blank):
    table.loc[20, [*"abcdefgh"]] = np.random.default_rng(0).normal(size=8)
    lines = table[[*"acdefgh"]].to_csv(index=False).splitlines(keepends=True)
    Path("bare.csv").write_text("".join([*lines[:5], blank, *lines[5:]]))
    ran, line = rankfold("rpca bare.csv --out out"), 22 + len(blank)
    assert re.search(rf"events?\b[^.]* {line}\b", ran.out)
    assert pd.read_csv("out/events.csv")[["label", "line"]].iloc[0].tolist() == [20, line]
