"""One trial: make a problem, run each method on it, and score the answers against the truth."""

from __future__ import annotations

import warnings
from time import perf_counter
from typing import Any

import numpy as np

from rankfold._core.errors import ConvergenceWarning, DataWarning
from rankfold._engine.threads import own_threads
from rankfold.lab.methods import Answer, Method
from rankfold.lab.problems import Problem, Settings, make_problem
from rankfold.lab.stress_result import RECOVERED

_PLANTED_SCORES = ("mse", "mse_missing", "mse_determined", "relative_error")
_TABLE_SCORES = ("mse_missing", "rmse", "coverage")
_LARGEST_ERROR = 1e152


def run_trial(
    settings: Settings, table: np.ndarray | None, seed: tuple[int, int], methods: dict[str, Method]
) -> list[dict[str, Any]]:
    """Return one record of scores for each method."""
    # With BLAS on one thread, the rounding is the same in this process and in a worker.
    with own_threads(), warnings.catch_warnings():
        # Hard problems are the point here, and the records say which runs stopped short.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", DataWarning)
        problem = make_problem(settings, table, seed)
        return [{"method": name, **_attempt(method, problem)} for name, method in methods.items()]


def _attempt(method: Method, problem: Problem) -> dict[str, Any]:
    scores = dict.fromkeys(_PLANTED_SCORES if problem.planted else _TABLE_SCORES, np.nan)
    converged, failure, seconds, started = None, "", None, perf_counter()
    try:
        answer = method(problem)
        seconds, converged = perf_counter() - started, answer.converged
        errors = _errors(answer, problem)
        scores |= (
            _score_planted(errors, problem)
            if problem.planted
            else _score_table(errors, answer, problem)
        )
    except Exception as error:
        failure = f"{type(error).__name__}: {error}"
    record: dict[str, Any] = dict(scores)
    if problem.planted:
        record["undetermined"] = float(problem.undetermined.mean())
        record["recovered"] = scores["relative_error"] <= RECOVERED
    return record | {
        "hidden": int(problem.hidden.sum()),
        "seconds": seconds or perf_counter() - started,
        "stopped_short": converged is not None and not converged,
        "failure": failure,
    }


def _errors(answer: Answer, problem: Problem) -> np.ndarray:
    estimate, truth = np.asarray(answer.estimate, dtype=float), problem.truth
    if estimate.shape != truth.shape:
        raise ValueError(f"the answer's shape is {estimate.shape}, not {truth.shape}")
    if not (np.isfinite(estimate) | np.isnan(truth)).all():
        raise ValueError("the answer has missing or infinite cells")
    errors = estimate - truth
    if (np.abs(errors) > _LARGEST_ERROR).any():
        raise ValueError("the answer's errors are too large to square")
    return errors


def _score_planted(errors: np.ndarray, problem: Problem) -> dict[str, float]:
    squares = errors**2
    return {
        "mse": _mean(squares),
        "mse_missing": _mean(squares[problem.hidden]),
        "mse_determined": _mean(squares[problem.hidden & ~problem.undetermined]),
        "relative_error": float(np.linalg.norm(errors) / np.linalg.norm(problem.truth)),
    }


def _score_table(errors: np.ndarray, answer: Answer, problem: Problem) -> dict[str, float]:
    rows, columns = np.nonzero(problem.hidden)
    errors, truth = errors[rows, columns], np.ma.masked_invalid(problem.truth)
    # Rounding gives a constant column a tiny deviation, so its range decides whether it varies.
    varies = (truth.max(axis=0) > truth.min(axis=0)).filled(False)[columns]
    standardized = errors[varies] / truth.std(axis=0).data[columns[varies]]
    scores = {"mse_missing": _mean(errors**2), "rmse": _mean(standardized**2) ** 0.5}
    if answer.interval and len(rows):
        low, high = answer.interval(rows, columns)
        actual = problem.truth[rows, columns]
        scores["coverage"] = _mean(((low <= actual) & (actual <= high))[varies])
    return scores


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else np.nan
