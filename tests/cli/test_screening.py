"""`rpca` on a table with text and dates, and `apply` on its new rows."""

import numpy as np
import pandas as pd
import pytest
from pursuit.planted_noisy import plant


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
