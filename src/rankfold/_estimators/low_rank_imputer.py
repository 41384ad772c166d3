"""`rankfold.complete` as a scikit-learn transformer."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from rankfold._complete import complete
from rankfold._core.matrix import as_matrix
from rankfold._estimators.base import Estimator, hidden_cell_errors, seed


class LowRankImputer(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Fill the gaps (NaN) of a table, and then of new rows. Known cells never change.

    Parameters
    ----------
    rank, method, max_iter, random_state
        As `rank`, `method`, `max_iter` and `rng` of `rankfold.complete`.

    Attributes
    ----------
    rank_, method_
        The rank and the model that were used.
    result_
        The `Completion`, with its validation, intervals and principal components.

    Examples
    --------
    >>> import numpy as np, rankfold as rf
    >>> imputer = rf.LowRankImputer().fit(np.outer(np.arange(1, 31), [1, 2, 3]))
    >>> imputer.transform([[10, np.nan, 30]]).round(1)
    array([[10., 20., 30.]])
    """

    def __init__(
        self,
        rank: int | None = None,
        *,
        method: str = "auto",
        max_iter: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.rank = rank
        self.method = method
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn a model of the rows of X, which need have no gap itself."""
        X, rng = self._checked(X), seed(self.random_state)
        self.result_ = complete(X, self.rank, method=self.method, max_iter=self.max_iter, rng=rng)
        self.rank_, self.method_ = self.result_.rank, self.result_.method
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return X with its gaps filled."""
        filled = as_matrix(self.fit(X).result_.filled).values
        # A data frame lends its cells read-only, and later steps of a pipeline may write to them.
        return np.require(filled, requirements="W")

    def transform(self, X: Any) -> np.ndarray:
        """Fill the gaps of rows. A row's answer does not depend on the others."""
        rows = self._new_rows(X)
        return self.result_.fold_in(rows)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the root mean squared error on hidden cells of X, in its columns' deviations."""
        rows = self._new_rows(X)
        errors = hidden_cell_errors(rows, self.result_.fold_in)
        spreads = np.ma.masked_invalid(rows).std(axis=0).filled(0)
        return -math.sqrt(np.mean((errors / np.where(spreads > 0, spreads, 1)) ** 2))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
