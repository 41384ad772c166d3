"""Files that pass the checksum but were not written by `save`, and files saved without data."""

import contextlib
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from files.saved_models import MAKERS, answers, made, new_row_answers, table
from numpy.testing import assert_allclose

import rankfold as rf
from rankfold._core.result import Absent
from rankfold._files.saved.archive import read_parameters, write_parameters


def saved(path, name, data=True):
    result = made(name)
    result.save(path, data=data)
    return result


def leaves(node, path=""):
    """Each parameter, as its path, its container and its key."""
    for key in node if isinstance(node, dict) else range(len(node)):
        if isinstance(node[key], dict | list):
            yield from leaves(node[key], f"{path}{key}.")
        else:
            yield f"{path}{key}", node, key


def forgeries(value):
    yield None
    if isinstance(value, pd.Index | pd.DataFrame):
        yield value[:-1]
    elif isinstance(value, np.ndarray):
        yield from (np.delete(value, slice(1), axis) for axis in range(value.ndim))
        yield np.zeros(value.shape, np.float64 if value.dtype.kind != "f" else np.int64)
        for cell in {"f": [np.nan, -1], "i": [-2, 100]}.get(value.dtype.kind, []):
            yield np.full_like(value, cell)
        if value.dtype.kind == "i":
            yield from (np.flip(value), np.full_like(value, np.iinfo(value.dtype).max))
    elif isinstance(value, str | bool):
        yield "forged"
    elif isinstance(value, int | float):
        yield from (-1, 0, 10**9 if isinstance(value, int) else np.nan)


@pytest.mark.parametrize("name", MAKERS)
def test_a_forged_file_is_refused_or_works(tmp_path, name):
    path = tmp_path / "model.npz"
    saved(path, name)
    parameters, refused = read_parameters(path), 0
    for where, node, key in list(leaves(parameters)):
        # One reader serves every kind's record and settings.
        if name != "low_rank" and {"convergence", "settings"} & {*where.split(".")}:
            continue
        # And one every description, every model of single rows, and every item of a list.
        if re.search(r"unordered|alone|encoding\.description|\.[1-9]\.", where):
            continue
        if "description." in where and name not in ("completion_mixed", "decomposition_table"):
            continue
        # And one all that follows a series.
        if where.startswith(("later.", "moving.")) and name not in (
            "decomposition",
            "robust_covariance",
        ):
            continue
        honest = node[key]
        with warnings.catch_warnings(action="ignore"):
            for node[key] in forgeries(honest):
                write_parameters(path, parameters)
                try:
                    loaded = rf.load(path)
                    loaded.describe(), answers(loaded)
                except rf.InputError:
                    refused += 1
                except Exception as error:
                    raise AssertionError(f"{where} = {node[key]!r}") from error
        node[key] = honest
    assert refused > 10


@pytest.mark.parametrize("name", MAKERS)
def test_a_model_without_data_holds_no_row_and_answers_for_new_ones(tmp_path, name):
    path = tmp_path / "model.npz"
    result = saved(path, name, data=False)
    rows, *others = getattr(result, "shape", table().shape)
    for where, node, key in leaves(read_parameters(path)):
        # A wide table has as many components as rows.
        if rows > others[0] and "convergence" not in where:
            assert isinstance(node[key], Absent) or rows not in getattr(node[key], "shape", ()), (
                where
            )
    assert b"day" not in path.read_bytes()

    model = rf.load(path)
    assert model.describe()
    assert model.summary()
    # A wide table's minor components would give its rows back, and are left out.
    expected = new_row_answers(result if rows > others[0] else model)
    assert_allclose(new_row_answers(model), expected, rtol=1e-9, atol=1e-12)
    for attribute in dir(model):
        if not attribute.startswith("_"):
            with contextlib.suppress(rf.InputError):
                getattr(model, attribute)
    if not isinstance(result, rf.StressResult):
        with pytest.raises(rf.InputError, match="saved without"):
            answers(model), model.outliers
    model.save(path)
    assert_allclose(new_row_answers(rf.load(path)), expected, rtol=1e-9, atol=1e-12)
