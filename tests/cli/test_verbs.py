"""Each verb on a planted problem, with its files read back by another library."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import rankfold as rf

RNG = np.random.default_rng(0)
TRUTH = pd.DataFrame(
    RNG.normal(size=(80, 2)) @ RNG.normal(size=(2, 12)),
    pd.Index([f"r{i}" for i in range(80)], name="name"),
    [*"abcdefghijkl"],
)
NOISY = TRUTH + 0.01 * RNG.normal(size=TRUTH.shape)
GAPS = RNG.random(TRUTH.shape) < 0.1
SPIKED = NOISY.copy()
SPIKED.loc["r5", "c"] += 30


def read(path, **options):
    return pd.read_csv(path, index_col=0, float_precision="round_trip", **options)


def names(folder):
    return {path.name for path in Path(folder).iterdir()}


def test_svd_and_new_rows_matched_by_name(rankfold):
    TRUTH.to_csv("x.csv")
    ran = rankfold("svd x.csv --rank 2 --out o --json")
    summary = json.loads(ran.out)
    assert summary == json.loads(Path("o/summary.json").read_text())
    assert set(summary["files"]) == names("o") >= {"model.npz", "report.html"}
    assert_allclose(read("o/singular_values.csv").iloc[:, 0], np.linalg.svd(TRUTH)[1][:2])
    assert_allclose(read("o/scores.csv") @ read("o/components.csv").iloc[:, 1:].T, TRUTH, atol=1e-9)
    pd.testing.assert_frame_equal(read("o/low_rank.csv"), TRUTH)

    order = [*"cabkdefghijl"]
    TRUTH.mask(GAPS)[order].assign(extra=7).to_csv("new.csv")
    assert "set aside 'extra'" in rankfold("apply o/model.npz new.csv --out n").out
    pd.testing.assert_frame_equal(read("n/filled.csv"), TRUTH[order].assign(extra=7), atol=1e-6)
    TRUTH.drop(columns="k").to_csv("short.csv")
    ran = rankfold("apply o/model.npz short.csv")
    assert ran.code == 2
    assert "named 'k'" in ran.err


def test_svd_scales_columns_and_apply_keeps_their_units(rankfold):
    table = TRUTH * np.logspace(0, 6, TRUTH.shape[1])
    table.to_csv("x.csv")
    rankfold("svd x.csv --center --scale sd --out o")
    assert_allclose(read("o/components.csv").scale, table.std(ddof=0))
    pd.testing.assert_frame_equal(read("o/low_rank.csv"), table)
    table.mask(GAPS).to_csv("new.csv")
    rankfold("apply o/model.npz new.csv --out n")
    pd.testing.assert_frame_equal(read("n/filled.csv"), table)


def test_complete_keeps_style_text_and_observed_cells(rankfold):
    given = NOISY.mask(GAPS)
    given.insert(3, "note", "as; typed")
    given.to_csv("x.csv", sep=";", decimal=",")
    ran = rankfold("complete x.csv --out o")
    assert f"80 rows and 12 columns: {GAPS.sum()} gaps" in ran.out
    assert "set aside 'note'" in ran.out
    filled = read("o/filled.csv", sep=";", decimal=",")
    pd.testing.assert_frame_equal(filled.mask(given.isna()), given, check_exact=True)
    assert_allclose(filled[TRUTH.columns], TRUTH, atol=0.2)
    assert len(read("o/gaps.csv", sep=";")) == GAPS.sum()
    rankfold("apply o/model.npz x.csv --out n")
    assert_allclose(read("n/filled.csv", sep=";", decimal=",")[TRUTH.columns], TRUTH, atol=0.2)


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        ("npy", np.save),
        ("mat", lambda path, X: scipy.io.savemat(path, {"X": X.to_numpy()})),
        ("xlsx", lambda path, X: X.to_excel(path)),
        ("parquet", lambda path, X: X.to_parquet(path)),
        ("dta", lambda path, X: X.to_stata(path)),
        ("feather", lambda path, X: X.reset_index().to_feather(path)),
        ("jsonl", lambda path, X: X.reset_index().to_json(path, orient="records", lines=True)),
        ("tsv", lambda path, X: X.to_csv(path, sep="\t")),
    ],
)
def test_outputs_take_the_format_of_the_input(rankfold, suffix, write):
    write(f"x.{suffix}", TRUTH)
    assert rankfold(f"svd x.{suffix} --rank 2 --out o").code == 0
    pd.testing.assert_frame_equal(
        rf.read_table(f"o/low_rank.{suffix}"), rf.read_table(f"x.{suffix}")
    )


def test_sep_is_used_for_reading_and_for_writing(rankfold):
    TRUTH.to_csv("x.csv", sep="^")
    assert rankfold("svd x.csv --sep ^ --rank 2 --out o").code == 0
    pd.testing.assert_frame_equal(read("o/low_rank.csv", sep="^"), TRUTH)
    assert len(read("o/scores.csv", sep="^").columns) == 2


def test_ratings_are_declared_or_named_and_never_guessed(rankfold):
    cells = NOISY.mask(GAPS).stack().dropna().rename_axis(["user", "item"]).rename("rating")
    cells.to_csv("bare.csv", header=False)
    ran = rankfold("complete bare.csv")
    assert ran.code == 2
    assert "--ratings or --table" in ran.err
    hidden = TRUTH.where(GAPS).stack().dropna()
    hidden.index.to_frame().to_csv("pairs.csv", header=False, index=False)
    assert rankfold("complete bare.csv --ratings --predict pairs.csv --out o").code == 0
    assert_allclose(read("o/predictions.csv")["prediction"], hidden, atol=0.2)
    assert set(read("o/recommendations.csv")["item"].items()) == set(hidden.index)

    cells.to_csv("named.csv")
    assert f"{len(cells)} ratings by 80 users of 12 items" in rankfold("complete named.csv").out
    rankfold("apply o/model.npz named.csv --by rating --out n")
    scores = pd.read_csv("n/recommendations.csv", index_col=[0, 1])["score"]
    assert_allclose(scores[hidden.index], hidden, atol=0.2)

    NOISY.iloc[:, :3].to_csv("narrow.csv", index=False)
    assert "as a table" in rankfold("complete narrow.csv").out


def test_sparse_files_stay_sparse(rankfold):
    scipy.io.mmwrite("x.mtx", scipy.sparse.coo_array(NOISY.mask(GAPS, 0)))
    assert "the others are 0" in rankfold("svd x.mtx --rank 2 --out o").out
    assert_allclose(rf.load("o/model.npz").s, np.linalg.svd(NOISY.mask(GAPS, 0))[1][:2], rtol=1e-6)
    assert rankfold("apply o/model.npz x.mtx --out n").code == 0
    assert_allclose(read("n/scores.csv"), read("o/scores.csv"), atol=1e-5)
    assert "the others are missing" in rankfold("complete x.mtx --out c").out
    assert len(read("c/recommendations.csv")) == GAPS.sum()


def test_rpca_finds_the_bad_cell_then_and_later(rankfold):
    SPIKED.to_csv("x.csv")
    assert rankfold("rpca x.csv --out o --sensitivity").code == 0
    assert "sensitivity" in json.loads(Path("o/summary.json").read_text())
    rankfold("apply o/model.npz x.csv --out n")
    for folder in "on":
        assert next(read(f"{folder}/outliers.csv")["column"].items()) == ("r5", "c")
        assert_allclose(read(f"{folder}/cleaned.csv"), TRUTH, atol=0.1)


def test_covariance_finds_the_bad_row_then_and_later(rankfold):
    SPIKED.to_csv("x.csv")
    rankfold("covariance x.csv --out o")
    rankfold("apply o/model.npz x.csv --out n")
    assert read("o/outliers.csv").index[0] == read("n/outliers.csv").index[0] == "r5"
    assert_allclose(read("n/distances.csv")["distance"], read("o/distances.csv")["distance"])
    assert_array_equal(read("o/covariance.csv"), rf.robust_covariance(SPIKED).covariance)


def test_covariance_takes_gaps_and_lists_bad_cells_then_and_later(rankfold):
    table = NOISY.copy()
    table.iloc[:10, 0], table.iloc[20, 2] = np.nan, 1e4
    table.to_csv("x.csv")
    assert "Student" in rankfold("covariance x.csv --out o").out
    rankfold("apply o/model.npz x.csv --out n")
    for folder in "on":
        assert read(f"{folder}/bad_cells.csv")["column"].to_dict() == {"r20": table.columns[2]}
    assert_allclose(read("o/covariance.csv"), rf.robust_covariance(table).covariance)


def test_only_the_result_file_holds_the_rows(rankfold):
    NOISY.to_csv("x.csv")
    rankfold("svd x.csv --rank 2 --out o --save-result")
    with np.load("o/model.npz") as archive:
        assert all(len(NOISY) not in archive[name].shape for name in archive)
    assert_allclose(rf.load("o/result.npz").to_dense(), TRUTH, atol=0.1)


def test_certify_gives_both_verdicts(rankfold):
    Path("m.csv").write_text("1,1,1\n1,9,1\n1,1,1\n")
    np.save("l.npy", np.ones((3, 3)))
    summary = json.loads(rankfold("certify m.csv l.npy --json").out)
    assert summary["optimal"]
    assert summary["objective"] == pytest.approx(7.618802)
    ran = rankfold("certify m.csv m.csv --json")
    assert (ran.code, json.loads(ran.out)["optimal"]) == (0, False)
    assert "nothing to apply" in rankfold("apply rankfold-certify/model.npz m.csv").err


def test_stress(rankfold, monkeypatch):
    monkeypatch.setattr(rf.StressResult, "plot", lambda self: {})
    sizes = "--set rows=10 --set columns=10 --set rank=1"
    rankfold(f"stress {sizes} --sweep missing=0.2,0.4 --methods mean --trials 2 --jobs 1 --out o")
    assert pd.read_csv("o/results.csv")["missing"].tolist() == [0.2, 0.2, 0.4, 0.4]
    assert names("o") == {"results.csv", "model.npz", "report.html", "summary.json"}
    assert rankfold("stress --set trials=2").code == 2


def test_demo(rankfold):
    assert rankfold("demo").code == 0
    assert all("report.html" in names(f"rankfold-demo/{v}") for v in ("svd", "complete", "rpca"))
    planted, found = (
        set(read(f"rankfold-demo/{name}.csv")["column"].items())
        for name in ("planted", "rpca/outliers")
    )
    assert len(planted & found) >= 0.9 * len(planted) > 0
