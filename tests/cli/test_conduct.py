"""How the command behaves: help, mistakes, exit codes and interruption."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rankfold as rf
from rankfold._cli import _VERBS, build_parser, main

TABLE = "a,b,c\n1,3,5\n2,4,4\n2,3,5\n1,3,4\n"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rankfold", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "covariance" in ran.stdout
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "numba", "PIL", "matplotlib"}


@pytest.mark.parametrize("verb", _VERBS, ids=lambda verb: verb.__name__)
def test_each_verb_has_examples_that_parse(verb):
    examples = [line for line in verb.__doc__.splitlines() if line.strip().startswith("rankfold ")]
    assert examples
    for line in examples:
        assert build_parser().parse_args(shlex.split(line)[1:]).run is verb.run


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("svd absent.csv", "No such file"),
        ("svd x.csv --rank 9", "rank must be"),
        ("svd x.csv --index z", "no column 'z'"),
        ("svd x.csv --encoding klingon", "unknown encoding"),
        ("svd x.csv --out x.csv", "Cannot write to"),
        ("complete x.csv --table --method magic", "method must be"),
        ("complete x.csv --mask m.png", "--mask is for a picture"),
        ("svd x.csv --sheet one", "has no sheet"),
        ("rpca x.csv --noise loud", "noise must be"),
        ("apply x.csv x.csv", "as a saved model"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(rankfold, command, message):
    Path("x.csv").write_text(TABLE)
    ran = rankfold(command)
    assert (ran.code, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert message in ran.err
    assert [path.name for path in Path().iterdir()] == ["x.csv"]


@pytest.mark.parametrize(("verb", "name"), [("svd", "components"), ("covariance", "covariance")])
def test_columns_of_several_levels(rankfold, verb, name):
    columns = pd.MultiIndex.from_product([["open", "close"], ["A", "B"]])
    values = np.random.default_rng(0).normal(size=(30, 4))
    frame = pd.DataFrame(values, pd.date_range("2024", periods=30, name="day"), columns)
    frame.to_parquet("x.parquet")
    assert rankfold(f"{verb} x.parquet --out o").code == 0
    assert pd.read_csv(f"o/{name}.csv")["column"].tolist() == [*map(str, columns)]
    if verb == "svd":
        written = pd.read_parquet("o/low_rank.parquet")
        assert written.columns.equals(columns)
        assert written.index.equals(frame.index)


def test_an_input_is_never_replaced(rankfold):
    Path("low_rank.csv").write_text(TABLE)
    ran = rankfold(f"svd low_rank.csv --rank 1 --out {Path.cwd()}")
    assert ran.code == 2
    assert "would replace an input" in ran.err
    assert [path.read_text() for path in Path().iterdir()] == [TABLE]


def test_a_full_disk_leaves_the_earlier_outputs_whole(rankfold):
    resource = pytest.importorskip("resource")
    np.save("x.npy", np.random.default_rng(0).normal(size=(300, 10)))
    assert rankfold("svd x.npy --rank 1 --out o").code == 0
    before = {path: path.read_bytes() for path in Path("o").iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    try:
        ran = rankfold("svd x.npy --rank 2 --out o")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (ran.code, "disk may be full" in ran.err) == (2, True)
    assert {path: path.read_bytes() for path in Path("o").iterdir()} == before


def test_no_convergence_has_its_own_code_and_still_writes(rankfold):
    np.save("x.npy", np.random.default_rng(0).normal(size=(30, 10)))
    ran = rankfold("rpca x.npy --max-iter 2 --json --out o")
    summary = json.loads(ran.out)
    assert (ran.code, summary["convergence"]["status"]) == (3, "max_iter")
    assert summary["warnings"][0] in ran.err
    assert np.load("o/low_rank.npy").shape == (30, 10)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGINT")
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_native_call_and_leaves_nothing(tmp_path, sent):
    # A key derivation stands for a long LAPACK call: it too ignores signals until it returns.
    program = """if True:
        import hashlib, signal
        from rankfold._cli import program, svd

        def endless(args, out):
            out.path("half.csv").write_text("1,")
            print("started", flush=True)
            hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        svd.run = endless
        program()
    """
    command = [sys.executable, "-c", program, "svd", "x.csv", "--out", "deep/out"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as child:
        try:
            assert child.stdout.readline() == "started\n"
            child.send_signal(sent)
            _, err = child.communicate(timeout=30)
        finally:
            child.kill()
    assert (child.returncode, err.strip()) == (130, "Interrupted.")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("verb", ["svd", "covariance"])
def test_a_model_without_its_rows_is_applied_and_reported(tmp_path, monkeypatch, verb):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X := np.random.default_rng(0).normal(size=(30, 4)))
    (rf.svd(X, 2) if verb == "svd" else rf.robust_covariance(X)).save("m.npz", data=False)
    assert main(["apply", "m.npz", "x.npy"]) == 0
    assert "30 new rows" in Path("rankfold-apply/report.html").read_text("utf-8")


def test_from_standard_input_to_a_real_report(tmp_path):
    command = [sys.executable, "-m", "rankfold", "svd", "-", "--rank", "2"]
    ran = subprocess.run(command, input=TABLE, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "\r" not in ran.stderr
    assert "Read standard input" in (tmp_path / "rankfold-svd/report.html").read_text("utf-8")


def test_svd_of_a_csv_file_loads_no_compiler(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,5\n4,4\n")
    command = [sys.executable, "-X", "importtime", "-m", "rankfold", "svd", "t.csv", "--rank=1"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    assert "matplotlib" in ran.stderr
    assert "llvmlite" not in ran.stderr
