"""`rankfold complete` on tables as they come: text, limits, dates and draws."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rankfold as rf

RNG = np.random.default_rng(0)
LARGE = RNG.random(120) < 0.5
TRUTH = pd.DataFrame(
    np.outer(4 * LARGE + RNG.normal(4, 0.5, 120), [1, 2, 3]) + RNG.normal(0, 0.2, (120, 3)),
    columns=[*"abc"],
).round(2)
TRUTH.insert(0, "size", np.where(LARGE, "large", "none"))
TRUTH["heavy"] = LARGE


def with_gaps():
    given = TRUTH.astype({"heavy": object})
    given.loc[:9, "size"] = given.loc[10:19, "heavy"] = None
    given.loc[20:29, [*"abc"]] = np.nan
    return given


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_text_is_filled_and_learnt_from_then_and_later(rankfold, suffix):
    name = suffix.replace("xlsx", "excel")
    getattr(with_gaps(), f"to_{name}")(f"in.{suffix}", index=False)
    assert rankfold(f"complete in.{suffix} --out o").code == 0
    filled = getattr(pd, f"read_{name}")(f"o/filled.{suffix}")
    pd.testing.assert_frame_equal(filled[["size", "heavy"]], TRUTH[["size", "heavy"]])
    assert (filled.a - TRUTH.a).abs().max() < 2
    gaps = pd.read_csv("o/gaps.csv").set_index("column")
    assert gaps.loc["size", "probability"].between(0.6, 1).all()
    accuracy = pd.read_csv("o/accuracy.csv", index_col="column")
    assert (accuracy.loc["size", "kind"], accuracy.loc["a", "gaps"]) == ("category", 10)

    with_gaps()[5:25].iloc[:, ::-1].assign(extra=7).to_csv("new.csv", index=False)
    assert "Filled 30 gaps" in rankfold("apply o/model.npz new.csv --out n").out
    new = pd.read_csv("n/filled.csv").set_axis(range(5, 25))
    pd.testing.assert_frame_equal(new[["size", "heavy"]], TRUTH[["size", "heavy"]][5:25])
    assert pd.read_csv("n/gaps.csv")["line"].max() == 21


def test_limits_are_filled_on_their_own_side(rankfold):
    low, high = TRUTH.a < 4, TRUTH.b > 16.5
    given = TRUTH[[*"abc"]].astype(str)
    given.loc[low, "a"], given.loc[high, "b"] = "< 4.0", ">16.5"
    Path("in.csv").write_text(given.to_csv(index=False, sep=";").replace(".", ","))
    ran = rankfold("complete in.csv --out o")
    assert f"{low.sum() + high.sum()} cells given as limits" in ran.out
    rankfold("apply o/model.npz in.csv --out n")
    for folder in "on":
        filled = pd.read_csv(f"{folder}/filled.csv", sep=";", decimal=",")
        assert filled.a[low].max() <= 4
        assert filled.b[high].min() >= 16.5
        assert (filled - TRUTH[[*"abc"]]).abs().max().max() < 1
    assert "is a limit" in rankfold("svd in.csv").err


def test_draws_are_those_of_the_library(rankfold):
    with_gaps().to_csv("in.csv", index=False)
    assert rankfold("complete in.csv --draws 2 --seed 3 --save-result --out o").code == 0
    for number, drawn in enumerate(rf.load("o/result.npz").draw(2, 3), 1):
        np.testing.assert_allclose(pd.read_csv(f"o/draw_{number}.csv").a, drawn.a)
    first, second = (pd.read_csv(f"o/draw_{number}.csv").a for number in (1, 2))
    assert (first != second).tolist() == with_gaps().a.isna().tolist()
    assert "--draws must be" in rankfold("complete in.csv --draws 0").err


def test_kinds_override_what_is_inferred(rankfold):
    rooms = (TRUTH.a.round().astype(int)).astype(str).replace("8", "8+").mask(TRUTH.index < 5)
    visits = TRUTH.b.round().astype("Int64").mask(TRUTH.index > 114)
    TRUTH.assign(rooms=rooms, visits=visits, note=["x", *[None] * 119]).to_csv("in.csv")
    assert "--kinds COLUMN=category" in rankfold("complete in.csv").err
    ran = rankfold("complete in.csv --kinds rooms=category --kinds visits=count --text c --out o")
    assert "Gaps in labels were not filled: note" in ran.out
    filled = pd.read_csv("o/filled.csv")
    assert set(filled.rooms) == set(rooms.dropna())
    assert filled.visits.dtype.kind == "i"
    assert json.loads(Path("o/summary.json").read_text())["kinds"]["c"] == "label"
    assert "must be one of" in rankfold("complete in.csv --kinds rooms=colour").err


@pytest.mark.parametrize("layout", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
def test_dates_reach_the_library_and_are_listed_as_they_were_written(rankfold, layout):
    days = pd.date_range("2024-01-01", periods=120)
    with_gaps().set_axis(days.strftime(layout)).to_csv("in.csv", index_label="day")
    rankfold("complete in.csv --save-result --out o")
    assert rf.load("o/result.npz").filled.index.tolist() == days.tolist()
    assert pd.read_csv("o/gaps.csv")["row"][0] == days[0].strftime(layout)


def test_a_missing_date_is_filled_from_its_neighbours_in_time(rankfold):
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=200).strftime("%d.%m.%Y")
    walks = pd.DataFrame(rng.normal(0.5, 1, (200, 3)).cumsum(axis=0), days, [*"abc"])
    given = walks.drop(days[190]).reindex(days).sample(frac=1, random_state=0)
    given.to_csv("in.csv", index_label="day")
    errors = []
    for option in "", "--no-ordered":
        rankfold(f"complete in.csv --table --out o {option}")
        filled = pd.read_csv("o/filled.csv", index_col="day")
        assert filled.index.equals(given.index)
        errors.append((filled - walks).abs().max().max())
    assert errors[0] < 3 < 20 < errors[1]


def test_an_empty_year_is_filled_and_an_empty_remark_is_not(rankfold):
    years = TRUTH[[*"abc"]].set_axis(["2020", "2021", "2023"], axis=1)
    years.assign(**{"2022": np.nan, "remarks": np.nan}).sort_index(axis=1).to_csv("in.csv")
    assert rankfold("complete in.csv --table --out o").code == 0
    filled = pd.read_csv("o/filled.csv")
    assert filled.columns[filled.isna().any()].tolist() == ["remarks"]


def test_a_survey_with_no_numbers(rankfold):
    answers = pd.DataFrame({name: np.where(LARGE, "NA", "EU") for name in ("home", "work")})
    answers.assign(home=answers.home.replace("EU", "AS"), tea=with_gaps()["size"]).to_csv(
        "in.csv", index=False
    )
    assert rankfold("complete in.csv --table --out o").code == 0
    filled = pd.read_csv("o/filled.csv", keep_default_na=False)
    assert filled.tea.tolist() == TRUTH["size"].tolist()
    assert filled.work.tolist() == answers.work.tolist()


@pytest.mark.parametrize("levels", [["<6", "6-8", ">8"], ["Up", "Jaws", "Heat", "Alien", "1917"]])
def test_text_with_a_few_numbers_keeps_its_header(rankfold, levels):
    given = pd.DataFrame({"answer": np.resize(levels, 120), "size": with_gaps()["size"]})
    given.to_csv("in.csv", index=False)
    ran = rankfold("complete in.csv --table --out o")
    assert "120 rows and 2 columns: 10 gaps; columns 'answer', 'size'" in ran.out


@pytest.mark.parametrize("header", [False, ["id", "k", "x", "x", "y", "z"]])
def test_columns_with_no_names_or_the_same_name(rankfold, header):
    given = with_gaps()[30:].assign(heavy=lambda frame: frame.a.mask(frame.index == 50))
    given.set_axis(given.index.map("r{}".format)).reset_index().to_csv(
        "in.csv", index=False, header=header
    )
    assert rankfold("complete in.csv --out o").code == 0
    assert rankfold("apply o/model.npz in.csv --out n").code == 0
    for folder in "on":
        filled = pd.read_csv(f"{folder}/filled.csv", header=0 if header else None)
        assert filled.iloc[20, -1] == pytest.approx(TRUTH.a[50], abs=0.1)
