"""A run replaces the earlier run in its folder as a whole, and touches nothing else."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def _table(rankfold):
    np.savetxt("x.csv", np.random.default_rng(0).normal(size=(30, 4)), delimiter=",")
    np.save("x.npy", np.loadtxt("x.csv", delimiter=","))


def contents(folder="o"):
    return {path.name: path.is_file() and path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("name", ["scores.csv", "low_rank.csv", "summary.json", "report.html"])
def test_a_file_of_the_users_own_is_refused_by_name_before_solving(rankfold, name):
    Path("o").mkdir()
    Path("o", name).write_text('{"files": ["scores.csv"]}')
    # The solver would object to this rank.
    ran = rankfold("svd x.csv --rank 99 --out o")
    assert (ran.code, f"{name} was not written by rankfold" in ran.err) == (2, True)
    assert list(contents()) == [name]


def test_an_earlier_run_goes_and_everything_else_stays(rankfold):
    rankfold("svd x.csv --rank 1 --out o --save-result")
    Path("o/notes.txt").write_text("mine")
    Path("o/components.csv").write_text("with my remarks")
    ran = rankfold("svd x.npy --rank 2 --out o")
    assert (ran.code, "components.csv has changed since" in ran.err) == (2, True)
    assert rankfold("covariance x.csv --out o").code == 0
    written = json.loads(Path("o/summary.json").read_text())["files"]
    assert set(contents()) == {*written, "notes.txt", "components.csv"}
    assert Path("o/components.csv").read_text() == "with my remarks"


def test_a_file_with_no_checksum_is_the_users(rankfold):
    rankfold("svd x.csv --rank 1 --out o")
    summary = json.loads(Path("o/summary.json").read_text())
    del summary["checksums"]["low_rank.csv"]
    Path("o/summary.json").write_text(json.dumps(summary))
    assert rankfold("svd x.npy --rank 1 --out o").code == 0
    assert "low_rank.csv" in contents()

    del summary["checksums"]
    Path("o/summary.json").write_text(json.dumps(summary))
    before, ran = contents(), rankfold("covariance x.csv --out o")
    assert (ran.code, "no checksum" in ran.err, contents()) == (2, True, before)


def test_a_summary_names_nothing_outside_its_folder(rankfold):
    rankfold("svd x.csv --rank 1 --out o")
    shutil.copy("o/scores.csv", "mine.csv")
    summary = json.loads(Path("o/summary.json").read_text())
    for name in "../mine.csv", str(Path("mine.csv").resolve()):
        summary["checksums"][name] = summary["checksums"]["scores.csv"]
    Path("o/summary.json").write_text(json.dumps(summary))
    assert rankfold("svd x.npy --rank 1 --out o").code == 0
    assert Path("mine.csv").exists()


def test_the_drafts_of_a_live_run_stay_and_those_of_a_killed_one_go(rankfold):
    program = """if True:
        import sys
        from rankfold._cli import main, svd

        def waiting(args, out):
            out.use_scratch()
            out.path("half.csv").write_text("1,")
            print("started", flush=True)
            sys.stdin.read()

        svd.run = waiting
        main(["svd", "x.csv", "--out", "o"])
    """
    Path("o/.rankfold-notes").mkdir(parents=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as child:
        try:
            assert child.stdout.readline() == "started\n"
            for _ in range(2):
                assert "Another run is writing" in rankfold("svd x.csv --rank 1 --out o").err
        finally:
            child.kill()
    assert list(Path("o").glob(".*/half.csv"))
    assert rankfold("svd x.csv --rank 1 --out o").code == 0
    assert [path.name for path in Path("o").glob(".*")] == [".rankfold-notes"]


def test_a_run_that_is_killed_between_two_moves_does_not_block_the_next(rankfold, monkeypatch):
    rankfold("svd x.csv --rank 1 --out o")
    rename, states = Path.rename, []

    def copied(path, target):
        states.append(shutil.copytree("o", f"state{len(states)}"))
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", copied)
        rankfold("svd x.csv --rank 2 --out o")
    assert len(states) > 12
    for state in states:
        assert rankfold(f"svd x.csv --rank 2 --out {state}").code == 0
        assert contents(state).keys() == contents().keys()


def test_an_earlier_output_that_is_now_an_input_stays(rankfold):
    rankfold("svd x.csv --rank 1 --out o")
    model = contents()["model.npz"]
    assert rankfold("apply o/model.npz x.csv --out o").code == 0
    assert contents()["model.npz"] == model
    assert rankfold("svd x.csv --rank 2 --out o").code == 0


@pytest.mark.parametrize("failing", range(1, 15, 3))
def test_a_file_that_is_open_elsewhere_leaves_the_whole_earlier_run(rankfold, monkeypatch, failing):
    rankfold("svd x.csv --rank 1 --out o")
    before, rename, moved = contents(), Path.rename, []

    def locked(path, target):
        moved.append(path.name)
        if len(moved) == failing:
            raise PermissionError(13, "It is being used by another process")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", locked)
    ran = rankfold("svd x.csv --rank 2 --out o")
    assert (ran.code, contents()) == (2, before)
    assert moved[failing - 1] in ran.err
    assert "close it" in ran.err


def test_outputs_do_not_join_a_folder_of_parts(rankfold):
    Path("parts").mkdir()
    pd.read_csv("x.csv").to_parquet("parts/0.parquet")
    assert "would become part of the input" in rankfold("svd parts --rank 1 --out parts/o").err
    assert rankfold("svd parts --rank 1 --out o").code == 0


def test_the_demo_keeps_a_file_that_is_named_like_a_sample(rankfold):
    Path("digits.csv").write_text("mine")
    assert "digits.csv is there already" in rankfold("demo --out .").err
    assert Path("digits.csv").read_text() == "mine"
