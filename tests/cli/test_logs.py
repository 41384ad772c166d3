"""The command on a log of clicks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def log():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(200), 10)
    return pd.DataFrame({"user": users, "item": users % 2 * 30 + rng.integers(30, size=2000)})


def test_a_log_gives_lists_a_model_without_users_and_lists_for_new_ones(rankfold, log):
    log.to_csv("clicks.csv", index=False)
    Path("pairs.csv").write_text("user,item\n0,5\n0,35\n0,tea\n")
    ran = rankfold("complete clicks.csv --top 3 --predict pairs.csv --out o")
    assert "2,000 events by 200 users of 60 items: user and item from" in ran.out
    assert "1 of them name a user or an item that is new" in ran.out
    top = pd.read_csv("o/recommendations.csv")
    assert len(top) == 600
    assert (top["item"] // 30 == top["user"] % 2).all()
    own, other, unknown = pd.read_csv("o/predictions.csv")["score"]
    assert own > max(other, unknown)
    found = json.loads(Path("o/summary.json").read_text())["validation"]
    assert found["ndcg"] > 1.5 * found["baseline_ndcg"]

    Path("new.csv").write_text("user,item\nann,31\nann,32\nann,tea\nbob,2\n")
    assert rankfold("apply o/model.npz new.csv --out n").code == 0
    top = pd.read_csv("n/recommendations.csv")
    assert ((top["item"] >= 30) == (top["user"] == "ann")).all()


def test_a_log_with_no_header_must_be_declared(rankfold, log):
    log.to_csv("bare.csv", index=False, header=False)
    assert "--ratings or --table" in rankfold("complete bare.csv").err
    assert "2,000 events" in rankfold("complete bare.csv --ratings").out
    assert "no ratings to predict" in rankfold("complete bare.csv --ratings --by rating").err
