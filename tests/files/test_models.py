"""Saved results: whole, free of pickle, readable later, and refused clearly when they are not."""

import dataclasses
import datetime
import decimal
import json
import uuid

import numpy as np
import pandas as pd
import pytest
from files.saved_models import FOLDER, MAKERS, MOVED, answers_of, claims, made
from numpy.testing import assert_allclose, assert_array_equal

import rankfold as rf
from rankfold._core.labels import Labels
from rankfold._files.saved.archive import VERSION

X = np.random.default_rng(0).normal(size=(3, 4))


@pytest.fixture
def path(tmp_path):
    rf.svd(X, 2).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


@pytest.mark.parametrize("name", MAKERS | MOVED)
def test_a_result_comes_back_whole(tmp_path, name):
    result = made(name)
    result.save(tmp_path / "model")
    loaded = rf.load(tmp_path / "model")
    assert type(loaded) is type(result)
    assert_allclose(answers_of(name, loaded), answers_of(name, result), rtol=1e-12, atol=1e-12)
    assert loaded.describe() == result.describe()
    assert loaded.convergence.status is result.convergence.status


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*/*.npz")), ids=lambda file: file.stem)
@pytest.mark.filterwarnings("ignore:This file is in format 1")
def test_files_of_every_version_still_open(tmp_path, file):
    expected = json.loads(file.with_name("expected.json").read_text())[file.stem]
    assert_allclose(answers_of(file.stem, rf.load(file)), expected, rtol=1e-4, atol=1e-6)
    rf.load(file).save(tmp_path / "again.npz")
    assert_allclose(
        answers_of(file.stem, rf.load(tmp_path / "again.npz")), expected, rtol=1e-4, atol=1e-6
    )


@pytest.mark.parametrize("name", json.loads((FOLDER / "1" / "claims.json").read_text()))
def test_a_saved_completion_keeps_its_claims(name):
    """Format 1 stored no validation for method="nuclear", so that has none to keep."""
    expected = json.loads((FOLDER / "1" / "claims.json").read_text())[name]
    assert_allclose(claims(rf.load(FOLDER / "1" / f"{name}.npz")), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(4, 10, 2, name="n"),
        pd.Index(["a", "é\0", None]),
        pd.Index([0.5, np.nan, np.inf]),
        pd.Index([1, None, 3], dtype="Int64"),
        pd.Index([2**70, "two", (3, "x")], name=("a", 1)),
        pd.Index([datetime.date(2024, 1, 2), decimal.Decimal("1.10"), uuid.UUID(int=7)]),
        pd.Index([b"\xff", pd.Timestamp("2024-01-02 03:04"), datetime.time(5)]),
        pd.date_range("2024-03-30", periods=3),
        pd.date_range("2024-03-30", periods=3, tz="Europe/Zurich"),
        pd.bdate_range("2024-03-28", periods=3, freq="C", holidays=["2024-03-29"]),
        pd.period_range("2024Q1", periods=3, freq="Q"),
        pd.to_timedelta([1, 2, 3], unit="h"),
        pd.interval_range(0, 3),
        pd.CategoricalIndex([*"aba"], categories=[*"bac"], ordered=True, name="kind"),
        pd.MultiIndex.from_arrays([[*"aab"], pd.date_range("2024", periods=3)], names=["k", None]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_labels_of_any_usual_kind(tmp_path, index):
    rf.svd(pd.DataFrame(X, index), 1).save(tmp_path / "model.npz")
    pd.testing.assert_index_equal(rf.load(tmp_path / "model.npz").labels.rows, index, exact=True)


def test_a_label_that_needs_pickle_is_refused_and_leaves_no_file(tmp_path):
    labels = Labels(pd.Index([object()] * 3))
    with pytest.raises(rf.InputError, match="without pickle"):
        dataclasses.replace(rf.svd(X, 1), labels=labels).save(tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())


def test_numpy_alone_reads_the_file_and_shared_arrays_are_stored_once(path):
    result = rf.svd(X.T, 3)
    dataclasses.replace(result, origin=result.s[:]).save(path)
    with np.load(path, allow_pickle=False) as archive:
        assert json.loads(archive["header"].item())["result"]["kind"] == "low_rank"
        assert_array_equal(archive["s"], result.s)
        assert "center" not in archive
    assert_array_equal(rf.load(path).center, result.s)


def resave(path, header=(), **arrays):
    with np.load(path) as archive:
        members = dict(archive)
    text = json.dumps(json.loads(members["header"].item()) | dict(header))
    np.savez(path, **members | {"header": text.encode(), **arrays})


def test_a_newer_file_asks_for_an_upgrade(path):
    resave(path)
    assert rf.load(path).rank == 2
    resave(path, {"version": VERSION + 1})
    with pytest.raises(rf.InputError, match="newer rankfold"):
        rf.load(path)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-300]),
        lambda path: path.write_bytes(b""),
        lambda path: path.unlink(),
        lambda path: np.savez(path, X=X),
        lambda path: resave(path, **{"s": np.ones(7)}),
        lambda path: resave(path, **{"s": np.array([print])}),
        lambda path: resave(path, {"result": {"kind": "os.system", "parts": {}}}),
    ],
)
def test_a_spoilt_file_is_refused(path, spoil):
    spoil(path)
    with pytest.raises(rf.InputError, match=r"Cannot read .* as a saved model"):
        rf.load(path)


def test_no_flipped_byte_changes_the_answer_in_silence(path):
    data, expected, refused = path.read_bytes(), rf.load(path).to_dense(), 0
    for place in range(0, len(data), 13):
        path.write_bytes(data[:place] + bytes([data[place] ^ 0x10]) + data[place + 1 :])
        try:
            assert_array_equal(rf.load(path).to_dense(), expected)
        except rf.InputError:
            refused += 1
    assert refused > len(data) / 26


def test_format_1_says_that_its_flags_are_new():
    with pytest.warns(rf.DataWarning, match="kept no flags"):
        rf.load(FOLDER / "1" / "decomposition.npz")
