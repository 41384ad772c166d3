"""The command on a log of clicks."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rankfold as rf
from rankfold._cli import main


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


def test_repeats_and_what_the_values_are(rankfold, log):
    log.assign(rating=np.arange(2000) % 5 + 1).to_csv("sales.csv", index=False)
    assert "--values-are counts" in " ".join(rankfold("complete sales.csv").err.split())
    ran = rankfold("complete sales.csv --values-are counts --repeats --top 30 --out o")
    assert (ran.code, "more than once" in ran.err) == (0, False)
    assert json.loads(Path("o/summary.json").read_text())["values_are"] == "counts"
    assert len(pd.read_csv("o/recommendations.csv").merge(log.drop_duplicates())) > 1500
    Path("new.csv").write_text("user,item\nann,31\n")
    rankfold("apply o/model.npz new.csv --repeats --top 30 --out n")
    assert 31 in pd.read_csv("n/recommendations.csv")["item"].tolist()


def test_item_features_come_from_a_file(rankfold, log):
    log.to_csv("clicks.csv", index=False)
    items = pd.DataFrame({"item": [*range(60), "new a", "new b"], "title": range(62)})
    items.assign(
        title="film " + items.title.astype(str), shelf_id=[*[11] * 30, *[25] * 30, 11, 25]
    ).to_csv("items.csv", index=False)
    assert "free text are skipped" in rankfold("complete clicks.csv --item-features items.csv").err
    flags = "--item-features items.csv --kinds shelf_id=category --top 62"
    assert "placed by their features: 2" in rankfold(f"complete clicks.csv {flags} --out o").out
    top = pd.read_csv("o/recommendations.csv")
    first = top[top["item"].str.startswith("new")].groupby("user")["item"].first()
    assert (first == np.where(first.index % 2, "new b", "new a")).all()


def test_a_whole_result_adds_a_files_events_to_its_own(rankfold, log, monkeypatch):
    log.to_csv("clicks.csv", index=False)
    rankfold("complete clicks.csv --save-result --out o")
    Path("new.csv").write_text("user,item\n0,31\n0,31\nann,2\nann,tea\n")
    rankfold("apply o/result.npz new.csv --top 60 --out n")
    top = pd.read_csv("n/recommendations.csv", dtype={"user": str})
    assert set(top["item"][top["user"] == "0"]) == set(range(60)) - {31, *log["item"][:10]}

    expected = rf.load("o/result.npz").update(rf.Ratings([0, 0, "ann", "ann"], [31, 31, 2, "tea"]))
    assert rankfold("apply o/result.npz new.csv --update --out u").code == 0
    found = rf.load("o/result.npz")
    assert found.shape == (201, 61)
    assert found.recommend(0) == expected.recommend(0)


def test_the_page_shows_the_lists_that_were_written(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = log.drop_duplicates()
    stars = np.random.default_rng(0).normal(log["item"] % 7)
    log.assign(rating=stars).to_csv("stars.csv", index=False)
    assert main(["complete", "stars.csv", "--by", "rating", "--top", "5", "--out", "o"]) == 0
    page, top = Path("o/report.html").read_text(), pd.read_csv("o/recommendations.csv")
    table = page.partition("Recommendations</h2>")[2].partition("</table")[0]
    shown = re.findall(r'"Recommended".*?>(.*?)<', table)
    written = top.groupby("user")["item"].agg(lambda items: [*map(str, items)])
    assert [re.findall(r"(\d+) \(", own)[:5] for own in shown] == written.tolist()
    assert "Against popularity" not in page
    assert "RMSE" in page
