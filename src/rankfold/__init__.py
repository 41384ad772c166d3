"""Approximate, complete and separate low-rank data, with a word on how far to trust each answer."""

from importlib import import_module

__version__ = "0.1.0"

# Each name is imported on first use, so that `import rankfold` costs nothing.
_HOMES = {
    "svd": "_approximate.svd",
    "complete": "_completion.complete",
    "robust_pca": "_pursuit.robust_pca",
    "robust_covariance": "_covariance.robust_covariance",
    "certify": "_pursuit.certify",
    "stress_test": "lab.stress_test",
    "Ratings": "_completion.ratings",
    "read_table": "_files.tables",
    "read_ratings": "_files.ratings",
    "load": "_files.models",
    "InputError": "_core.errors",
    "ConvergenceWarning": "_core.errors",
    "DataWarning": "_core.errors",
    "Status": "_core.convergence",
    "LowRank": "_approximate.low_rank",
    "Completion": "_completion.completion",
    "Decomposition": "_pursuit.decomposition",
    "Certificate": "_pursuit.certificate",
    "RobustCovariance": "_covariance.estimate",
    "StressResult": "lab.stress_result",
    "LowRankSVD": "_estimators.low_rank_svd",
    "LowRankImputer": "_estimators.low_rank_imputer",
    "RobustPCA": "_estimators.robust_pca",
    "MCD": "_estimators.mcd",
}

__all__ = [*_HOMES, "lab"]


def __getattr__(name: str) -> object:
    if name == "lab":
        return import_module("rankfold.lab")
    if name not in _HOMES:
        raise AttributeError(f"module 'rankfold' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"rankfold.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
