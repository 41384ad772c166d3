"""Run an experiment: every method, on several trials, at every point of a sweep."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from time import perf_counter
from typing import Any

import joblib
import numpy as np
import pandas as pd
from tqdm import tqdm

from rankfold._core.convergence import Convergence
from rankfold._core.errors import InputError
from rankfold._core.matrix import check_matrix
from rankfold._core.settings import check_count, check_memory
from rankfold._description.order import find_order
from rankfold._description.table import as_table
from rankfold.lab.problems import Experiment, Settings, make_problem, plan
from rankfold.lab.stress_result import StressResult, describe_setting
from rankfold.lab.trial import Method, resolve_methods, run_trial

# A problem, a solver's workspace and the errors: about twenty float64 matrices.
_BYTES_A_CELL = 160
_SKETCH_SIDE = 150


def stress_test(
    data: Any = None,
    *,
    task: str = "complete",
    sweep: Mapping[str, Iterable[Any]] | None = None,
    methods: Any = None,
    trials: int = 3,
    jobs: int = -1,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool | None = None,
    rng: int = 0,
    **settings: Any,
) -> StressResult:
    """Measure where recovery breaks down, on planted matrices or on your own table.

    With no arguments: remove half the cells of a 100×100 matrix of rank 5, under Gaussians that
    run from a hole in the middle to nearly uniform, and complete it by "auto" and by "nuclear".

    Args:
        data: A table, whose known cells are then hidden in each pattern and predicted.
        task: "complete", "separate" (robust PCA) or "fold_in". Each has a standard experiment.
        sweep: One or two settings, each with its values. Two give a phase diagram.
        methods: A list, or a dict by label, of names, scikit-learn imputers, and callables that
            take a matrix with NaN and return their estimate of the whole true matrix.
        trials: Problems drawn at each point. Every method is given the same ones.
        jobs: Trials run at once; -1 is one a core. The scores do not depend on it.
        checkpoint: A folder. If the call is interrupted, the same call resumes from there.
        progress: Whether to draw a bar; by default, on a terminal only.
        rng: The seed.
        **settings: Held fixed. The matrix: `rows`, `columns`, `rank`, and the `factors`,
            `coherence` and `noise` of `lab.low_rank_matrix`. Its gaps: the `mask` pattern, the
            share `missing`, and the Gaussian mask's `uniformity` (its covariance, as a percentage
            of one whose standard deviation is the matrix's side). Its errors: the `corruption`
            pattern, the share `corrupted`, and their `magnitude`. For "fold_in": the cells
            `known` in each new row.

    >>> result = stress_test(sweep={"missing": [0.2, 0.4]}, methods=["mean"], trials=2, jobs=1)
    >>> result.results["hidden"].tolist()
    [2000, 2000, 4000, 4000]
    """
    started = perf_counter()
    table, series = (None, False) if data is None else _check_table(data)
    experiment = plan(task, table, series, sweep, settings)
    entered = resolve_methods(task, experiment.methods if methods is None else methods)
    trials, rng = check_count("trials", trials), check_count("rng", rng, 0)
    queue = [(point, (rng, trial)) for point in experiment.points() for trial in range(trials)]
    log = Checkpoint(checkpoint, joblib.hash((task, table, queue, list(entered))))
    _run(queue, table, entered, log, jobs, progress)
    results = pd.DataFrame(
        {"method": None, **{name: getattr(point, name) for name in experiment.sweep}}
        | {"trial": trial, **record}
        for number, (point, (_, trial)) in enumerate(queue)
        for record in log.finished[number]
    )
    shape = {} if table is None else {"rows": table.shape[0], "columns": table.shape[1]}
    result = StressResult(
        task=task,  # type: ignore[arg-type]
        sweep=experiment.sweep,
        settings=shape | experiment.fixed | {"trials": trials, "rng": rng},
        results=results,
        examples=_examples(experiment, table, rng),
        convergence=Convergence(iterations=len(results), seconds=perf_counter() - started),
    )
    log.discard()
    return result


def _check_table(data: Any) -> tuple[np.ndarray, bool]:
    """The numbers, and whether they are series down the columns. If so, they are now in order."""
    matrix = check_matrix(data, gaps=True, name="data")
    table, labels = matrix.values, matrix.labels
    if not (np.fmax.reduce(table) > np.fmin.reduce(table)).any():
        raise InputError("No column of the data has two different values to predict.")
    order = find_order(as_table(labels.wrap(table), "number"), "auto")
    if order and order.axis == 0:
        return table[np.argsort(order.times)], True
    return np.ascontiguousarray(table), False


def _run(
    queue: list[tuple[Settings, tuple[int, int]]],
    table: np.ndarray | None,
    methods: dict[str, Method],
    log: Checkpoint,
    jobs: int,
    progress: bool | None,
) -> None:
    """Add to `log` the trials that it lacks."""
    if jobs != -1:
        check_count("jobs, unless it is -1,", jobs)
    cells = max(point.rows * point.columns for point, _ in queue) if table is None else table.size
    at_once = min(joblib.effective_n_jobs(jobs), len(queue))
    check_memory(
        _BYTES_A_CELL * cells * at_once,
        f"Running {at_once} trials of {cells:,} cells at once",
        "Lower jobs, or use a smaller matrix.",
    )
    calls = [
        joblib.delayed(_numbered)(number, point, table, seed, methods)
        for number, (point, seed) in enumerate(queue)
        if number not in log.finished
    ]
    outcomes = joblib.Parallel(at_once, return_as="generator_unordered", batch_size=1)(calls)
    silent = None if progress is None else not progress
    done = len(log.finished)
    for outcome in tqdm(outcomes, "Trials", len(queue), leave=False, disable=silent, initial=done):
        log.add(*outcome)


def _numbered(number: int, *trial: Any) -> tuple[int, list[dict[str, Any]]]:
    return number, run_trial(*trial)


def _examples(experiment: Experiment, table: np.ndarray | None, rng: int) -> dict[str, np.ndarray]:
    """Sketch the first trial at both ends of the sweep, or at each pattern if those are swept."""
    points, sketches = experiment.points(), {}
    by_pattern = list(experiment.sweep) in (["mask"], ["corruption"])
    for point in points if by_pattern else [points[0], points[-1]]:
        problem = make_problem(point, table, (rng, 0))
        # In the order of CELL_KINDS; the first that holds names the cell.
        kinds = [problem.undetermined, problem.hidden, np.isnan(problem.truth), problem.corrupted]
        cells = np.select(kinds, range(len(kinds)), len(kinds)).astype(np.int8)
        steps = tuple(slice(None, None, -(-side // _SKETCH_SIDE)) for side in cells.shape)
        values = ((name, getattr(point, name)) for name in experiment.sweep)
        sketches[", ".join(describe_setting(*value) for value in values)] = cells[steps].copy()
    return sketches


class Checkpoint:
    """The records of finished trials by number, also kept in `folder` if there is one.

    The log is named after the experiment's `fingerprint`, so another experiment never reads it.
    """

    def __init__(self, folder: str | PathLike[str] | None, fingerprint: str) -> None:
        self.finished: dict[int, Any] = {}
        self._log = None if folder is None else Path(folder, f".trials-{fingerprint}.jsonl")
        if self._log and self._log.exists():
            with self._log.open("r+b") as log:
                # An interruption can tear the last line.
                lines = [line for line in log if line.endswith(b"\n")]
                log.truncate(sum(map(len, lines)))
            self.finished = dict(map(json.loads, lines))

    def add(self, number: int, records: Any) -> None:
        self.finished[number] = records
        if self._log:
            self._log.parent.mkdir(parents=True, exist_ok=True)
            with self._log.open("ab") as log:
                log.write(json.dumps([number, records]).encode() + b"\n")

    def discard(self) -> None:
        """Delete the log. Were it kept, a solver edited since would be given its old scores."""
        if self._log:
            self._log.unlink(missing_ok=True)
