"""Commands on inputs that stay on the disk, or go to a cluster."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from numpy.testing import assert_allclose

import rankfold as rf


@pytest.fixture(scope="module")
def address():
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, protocol="tcp", **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def X(rankfold):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 12)) + 0.01 * rng.normal(size=(300, 12))
    X[7, 3] += 2
    np.save("x.npy", X)
    return X


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("place", ["disk", "cluster"])
@pytest.mark.parametrize("verb", ["svd", "rpca"])
def test_the_files_are_those_from_memory(rankfold, X, verb, place, request):
    option = (
        "--memory 0.6" if place == "disk" else f"--scheduler {request.getfixturevalue('address')}"
    )
    assert rankfold(f"{verb} x.npy --memory 1 --out a").code == 0
    assert rankfold(f"{verb} x.npy {option} --out b").code == 0
    assert (summary("a")["input"].get("place"), summary("b")["input"]["place"]) == (None, place)
    assert sorted(path.name for path in Path("b").iterdir()) == summary("b")["files"]
    assert_allclose(np.load("b/low_rank.npy"), np.load("a/low_rank.npy"), atol=1e-3)
    if verb == "svd":
        assert_allclose(np.load("b/scores.npy"), rf.load("b/model.npz").project(X), atol=1e-9)
    else:
        assert pd.read_csv("b/outliers.csv").loc[0, ["row", "column"]].tolist() == [7, 3]


def test_complete_streams_a_table_and_still_asks_about_ratings(rankfold):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 12))
    np.save("gaps.npy", np.where(rng.random(truth.shape) < 0.1, np.nan, truth))
    assert "from the disk" in rankfold("complete gaps.npy --memory 0.6 --out o").out
    np.testing.assert_allclose(np.load("o/filled.npy"), truth, atol=1e-2)
    np.save("triplets.npy", rng.integers(1, 9, (50, 3)))
    assert "--ratings or --table" in rankfold("complete triplets.npy --memory 0.6").err


def test_a_file_that_does_not_fit_is_streamed_through_the_output_folder(rankfold, X, monkeypatch):
    before, folders = tempfile.gettempdir(), []
    monkeypatch.setattr("rankfold._cli.places.free_memory", lambda: X.nbytes)
    make = tempfile.TemporaryFile
    monkeypatch.setattr(
        tempfile,
        "TemporaryFile",
        lambda **how: folders.append(tempfile.gettempdir()) or make(**how),
    )
    assert "from the disk" in rankfold("svd x.npy --rank 2 --out b").out
    assert {Path(folder).parent for folder in folders} == {Path("b").resolve()}
    assert tempfile.gettempdir() == before


def test_a_wide_file_is_spread_over_the_workers(rankfold, X, address):
    np.save("wide.npy", X.T)
    assert "in 2 chunks" in rankfold(f"svd wide.npy --rank 2 --scheduler {address} --out b").out
    assert_allclose(rf.load("b/model.npz").s, np.linalg.svd(X)[1][:2], rtol=1e-5)


def test_a_table_is_completed_on_a_cluster(rankfold, X, address):
    gaps = np.random.default_rng(1).random(X.shape) < 0.1
    np.save("gaps.npy", np.where(gaps, np.nan, X))
    assert rankfold(f"complete gaps.npy --scheduler {address} --out b").code == 0
    assert np.abs(np.load("b/filled.npy") - X)[gaps].mean() < 0.05


def test_ratings_are_parsed_in_parts_on_a_cluster(rankfold, X, address, monkeypatch):
    monkeypatch.setattr("rankfold._files.pieces._TEXT_BYTES", 20_000)
    users, items = np.nonzero(np.random.default_rng(1).random(X.shape) < 0.8)
    # Only the last part shows that the users' ids are text.
    names = np.where(users == 299, "last", users.astype(str))
    rated = pd.DataFrame({"item": items, "user": names, "rating": X[users, items]})
    rated.to_csv("r.csv", sep=";", decimal=",", index=False)
    ran = rankfold(f"complete r.csv --scheduler {address} --top 1 --by rating --out b")
    assert ran.code == 0, ran.err
    assert summary("b")["shape"] == [300, 12]
    best = pd.read_csv("b/recommendations.csv", sep=";", decimal=",", dtype={"user": str})
    truth = X[best.user.replace("last", "299").astype(int), best.item]
    assert np.median(np.abs(best.score - truth)) < 0.1


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("svd x.npy --memory 0.1", "needs --memory 0.6 or more"),
        ("svd x.npy --memory -1", "--memory must be a number"),
        ("rpca x.csv --memory 1", "--memory needs the matrix as a .npy file"),
        ("svd x.csv --scheduler {}", "--scheduler needs the matrix as a .npy file"),
        ("complete x.csv --scheduler {}", "--scheduler needs a table as a .npy file"),
        ("complete x.xlsx --scheduler {}", "ratings as plain text"),
    ],
)
def test_what_cannot_be_done_is_refused(rankfold, X, address, command, cause):
    np.savetxt("x.csv", X, delimiter=",")
    ran = rankfold(f"{command.format(address)} --out b")
    assert (ran.code, cause in ran.err, Path("b").exists()) == (2, True, False)


def test_a_missing_extra_names_its_install_command(rankfold, X, address, monkeypatch):
    monkeypatch.setattr("rankfold._cli.places.find_spec", lambda name: None)
    assert 'pip install ".[dask]"' in rankfold(f"svd x.npy --scheduler {address}").err
