"""The solvers that the lab knows by name, and the adapter for anybody else's."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rankfold._complete import complete
from rankfold._core.errors import InputError
from rankfold._core.settings import check_choice
from rankfold._models.temporal.timeline import interpolate
from rankfold._screening.robust_pca import robust_pca
from rankfold._svd import svd
from rankfold.lab.problems import Problem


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
