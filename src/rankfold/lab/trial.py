"""One trial: run each method, ours or anybody's, on a problem, and score it against the truth."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from rankfold._complete import complete
from rankfold._core.errors import ConvergenceWarning, DataWarning, InputError
from rankfold._core.settings import check_choice
from rankfold._engine.threads import own_threads
from rankfold._models.temporal.timeline import interpolate
from rankfold._screening.robust_pca import robust_pca
from rankfold._svd import svd
from rankfold.lab.problems import Problem, Settings, make_problem
from rankfold.lab.stress_result import RECOVERED

_PLANTED_SCORES = ("mse", "mse_missing", "mse_determined", "relative_error")
_TABLE_SCORES = ("mse_missing", "rmse", "coverage")
_LARGEST_ERROR = 1e152


class Answer(NamedTuple):
    """An estimate of the whole matrix. `interval(rows, columns)` gives 90% intervals."""

    estimate: Any
    converged: bool | None = None
    interval: Callable[..., Any] | None = None


Method = Callable[[Problem], Answer]


def _complete(method: str, problem: Problem) -> Answer:
    result = complete(problem.X, method=method, progress=False)
    return Answer(result.filled, result.convergence.converged, result.interval)


def _column_means(problem: Problem) -> Answer:
    gaps = np.isnan(problem.X)
    means = np.ma.array(problem.X, mask=gaps).mean(axis=0).filled(np.nanmean(problem.X))
    return Answer(np.where(gaps, means, problem.X))


def _interpolation(problem: Problem) -> Answer:
    filled = interpolate(problem.X, np.arange(len(problem.X)))
    return Answer(np.where(np.isnan(problem.X).all(axis=0), np.nanmean(problem.X), filled))


def _separate(noise: float | str, problem: Problem) -> Answer:
    result = robust_pca(problem.X, noise=noise, scale=None, progress=False)
    return Answer(result.low_rank, result.convergence.converged)


def _refit(problem: Problem) -> Answer:
    result = robust_pca(problem.X, scale=None, progress=False)
    return Answer(result.pca.to_dense(), result.convergence.converged)


def _fold_in(shrink: bool, problem: Problem) -> Answer:
    new, estimate = problem.hidden.any(axis=1), problem.X.copy()
    model = svd(problem.X[~new], problem.rank)
    estimate[new] = model.fold_in(problem.X[new], shrink=shrink)
    return Answer(estimate, model.convergence.converged)


def _outside(solver: Any, problem: Problem) -> Answer:
    # Copies, so that nothing a solver does or remembers reaches another trial.
    solve = copy.deepcopy(solver).fit_transform if hasattr(solver, "fit_transform") else solver
    return Answer(solve(problem.X.copy()))


_BY_NAME: dict[str, dict[str, Method]] = {
    "complete": {
        **{name: partial(_complete, name) for name in ("auto", "bayes", "covariance", "nuclear")},
        "mean": _column_means,
        "interpolation": _interpolation,
    },
    "separate": {"auto": partial(_separate, "auto"), "exact": partial(_separate, 0), "pca": _refit},
    "fold_in": {"shrunk": partial(_fold_in, True), "exact": partial(_fold_in, False)},
}


def resolve_methods(task: str, methods: Any) -> dict[str, Method]:
    """Turn names, callables and imputers, listed or under labels, into methods by label."""
    if isinstance(methods, str) or not isinstance(methods, Iterable):
        methods = [methods]
    if isinstance(methods, Mapping):
        entries = [(str(label), method) for label, method in methods.items()]
    else:
        entries = [(_label(method), method) for method in methods]
    if not entries:
        raise InputError("methods is empty: enter at least one.")
    if len(dict(entries)) < len(entries):
        raise InputError("Two methods have the same name: pass a dict of label to method.")
    return {label: _resolve(task, method) for label, method in entries}


def _label(method: Any) -> str:
    return method if isinstance(method, str) else getattr(method, "__name__", type(method).__name__)


def _resolve(task: str, method: Any) -> Method:
    if isinstance(method, type):
        raise InputError(f"{method.__name__} is a class: enter an instance of it.")
    if callable(method) or hasattr(method, "fit_transform"):
        return partial(_outside, method)
    return _BY_NAME[task][check_choice("A method's name", method, _BY_NAME[task])]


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
