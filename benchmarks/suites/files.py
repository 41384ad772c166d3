"""Files and the command line."""

import compileall
import os
import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

import rankfold as rf
from benchmarks.measure import Row, timed, timed_python
from rankfold._files.columns import Wishes
from rankfold._files.content import read_content
from rankfold._files.outputs import write_list
from rankfold._files.source import Source
from rankfold._files.tables import file_table
from rankfold._files.text.grid import Style


def _table(megabytes, width, digits):
    """Dated rows with 5% gaps, which come to about this size as CSV."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(int(megabytes * 1e6 / width / (min(digits, 16) + 3.2)), width))
    values = np.where(rng.random(values.shape) < 0.05, np.nan, values.round(digits))
    dates = pd.date_range("2000-01-01", periods=len(values), freq="min", name="time")
    return pd.DataFrame(values, dates, [f"c{j}" for j in range(width)])


def _exact(found, truth):
    same = (found.to_numpy() == truth.to_numpy()) | (
        found.isna().to_numpy() & truth.isna().to_numpy()
    )
    return f"{same.mean():.1%} of cells exact"


def read_csv(megabytes=100):
    cases = [(100, 17, Style()), (100, 4, Style()), (5000, 4, Style())]
    for width, digits, style in [*cases, (100, 4, Style(delimiter=";", decimal=","))]:
        with TemporaryDirectory() as folder:
            yield _read(_table(megabytes, width, digits), Path(folder, "table.csv"), style, digits)


def _read(truth, path, style, digits):
    write_list(truth.reset_index(), path, style)
    options = {"index_col": 0, "sep": style.delimiter, "decimal": style.decimal}
    ours, table = timed(lambda: rf.read_table(path))
    theirs, frame = timed(lambda: pd.read_csv(path, **options))
    problem = (
        f"Read {path.stat().st_size / 1e6:.0f} MB of CSV: {truth.shape[1]} columns, "
        f"{digits} decimals{', decimal commas' * (style.decimal == ',')}"
    )
    return Row(problem, ours, _exact(table, truth), "pandas", theirs, _exact(frame, truth))


def write_csv(megabytes=100):
    truth = _table(megabytes, 100, 17)
    with TemporaryDirectory() as folder:
        path, found = Path(folder, "table.csv"), []
        for write in (
            lambda: write_list(truth.reset_index(), path, Style()),
            lambda: truth.to_csv(path),
        ):
            seconds, _ = timed(write)
            back = pd.read_csv(path, index_col=0, float_precision="round_trip")
            found.append((seconds, _exact(back, truth)))
        yield Row(
            f"Write {path.stat().st_size / 1e6:.0f} MB of CSV", *found[0], "pandas", *found[1]
        )


def patch_csv(megabytes=100):
    """From the input's text and the filled values to a file, as `rankfold complete` goes."""
    truth = _table(megabytes, 100, 4)
    with TemporaryDirectory() as folder:
        path, copy = Path(folder, "table.csv"), Path(folder, "filled.csv")
        write_list(truth.reset_index(), path, Style())
        source, filled = Source.of(path), truth.fillna(np.pi)
        table = file_table(read_content(source), source, Wishes())

        def write():
            # A block keeps the text that it has cut, so each run gets a new one.
            columns = replace(table.columns, content=replace(table.content))
            replace(table, columns=columns).write(copy, filled, patched=True)

        ours, _ = timed(write)
        found = _exact(rf.read_table(copy), filled)
        theirs, _ = timed(lambda: filled.to_csv(copy))
        problem = f"Write {path.stat().st_size / 1e6:.0f} MB of CSV back, with 5% of it filled"
        yield Row(problem, ours, found, "pandas", theirs, _exact(rf.read_table(copy), filled))


def _compile():
    """An installed package has its byte code, which a checkout may lack."""
    compileall.compile_dir(Path(rf.__file__).parent, quiet=1)


def start_up():
    _compile()
    bare = timed_python("-c", "pass")
    yield Row(
        "A process that imports rankfold", timed_python("-c", "import rankfold"), "", "Python", bare
    )
    yield Row("`rankfold --help`", timed_python("-m", "rankfold", "--help"), "", "Python", bare)


def first_call():
    """The README's example in a new process, with an empty cache and then with a full one."""
    _compile()
    readme = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
    example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    with TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
        first, later = timed_python("-c", example, once=True), timed_python("-c", example)
    yield Row("The README's example, just after installing", first, "", "later on", later)


def small_csv_to_report(verbs=("svd", "complete", "rpca", "covariance")):
    _compile()
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 12)) + 0.1 * rng.normal(size=(200, 12))
    with TemporaryDirectory() as folder:
        path = Path(folder, "small.csv")
        for verb in verbs:
            gaps = rng.random(X.shape) < 0.1 * (verb == "complete")
            pd.DataFrame(X).add_prefix("c").mask(gaps).to_csv(path)
            seconds = timed_python("-m", "rankfold", verb, path, "--out", Path(folder, verb))
            yield Row(f"`rankfold {verb}`: a 200×12 CSV to its report", seconds, "")
