"""`rankfold.complete` as a scikit-learn transformer."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rankfold._complete import complete
from rankfold._core.errors import InputError
from rankfold._core.matrix import as_matrix
from rankfold._description.table import Table, as_new_rows
from rankfold._estimators.base import Estimator, hidden_cell_errors, seed


class LowRankImputer(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Fill the gaps (NaN) of a table, and then of new rows. Known cells never change.

    The answer is an array of floats. A data frame with text or dates gives a data frame.

    Parameters
    ----------
    rank, kinds, bounds, method, max_iter, random_state
        As the settings of the same names, and `rng`, of `rankfold.complete`.
    ordered
        As in `rankfold.complete`, for `fit_transform` alone. It is off, because rows that are
        sorted by the target would leak it into their fills.

    Attributes
    ----------
    rank_, method_, kinds_
        The rank and the model that were used, and what each column was taken for.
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
        kinds: Any = None,
        bounds: Any = None,
        ordered: bool | str = False,
        method: str = "auto",
        max_iter: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.rank = rank
        self.kinds = kinds
        self.bounds = bounds
        self.ordered = ordered
        self.method = method
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn a model of the rows of X, which need have no gap itself."""
        X, rng = self._checked(X), seed(self.random_state)
        keys = "kinds", "bounds", "ordered", "method", "max_iter"
        settings = {key: getattr(self, key) for key in keys}
        self.result_ = complete(X, self.rank, **settings, rng=rng)
        self.method_ = self.result_.method
        return self

    @property
    def rank_(self) -> int:
        return self.result_.rank

    @property
    def kinds_(self) -> dict[Any, str]:
        return self.result_.kinds

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return X with its gaps filled."""
        return _plain(self.fit(X).result_.filled)

    def transform(self, X: Any) -> Any:
        """Fill the gaps of rows. A row's answer does not depend on the others."""
        rows = self._rows(X)
        return _plain(self.result_.fill_alone(rows))

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the root mean squared error on hidden cells of X, in its columns' deviations.

        A wrong level of a category that is text counts as 1.
        """
        given, fit = self._rows(X), self.result_
        rows = (new := as_new_rows(given, fit.description)).values
        errors = hidden_cell_errors(
            rows, lambda X: fit.alone.condition(Table(X, description=new.description)).filled()
        )
        spreads = np.ma.masked_invalid(rows).std(axis=0).filled(0)
        worded = list(fit.description.texts)
        errors[:, worded], spreads[worded] = errors[:, worded] != 0, 1
        return -math.sqrt(np.mean((errors / np.where(spreads > 0, spreads, 1)) ** 2))

    def _update(self, X: Any) -> None:
        super()._update(self._rows(X))

    def _rows(self, X: Any) -> Any:
        """scikit-learn has compared the names, and goes by position where it could not."""
        check_is_fitted(self)
        X, known = self._checked(X, reset=False), self.result_.description
        by_name = (
            hasattr(self, "feature_names_in_") or known.texts or known.columns is not known.names
        )
        return X if by_name else as_matrix(X).values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _plain(filled: Any) -> Any:
    """An array, unless some column is not one of numbers."""
    try:
        values = as_matrix(filled).values
    except InputError:
        return filled
    # A data frame lends its cells read-only, and later steps of a pipeline may write to them.
    return np.require(values, requirements="W")
