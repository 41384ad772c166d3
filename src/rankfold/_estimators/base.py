"""What the estimators share: scikit-learn's conventions for input, seeds and scores."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from numbers import Integral
from typing import Any, Self

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from rankfold._core.elsewhere import to_numpy
from rankfold._core.errors import InputError
from rankfold._core.matrix import as_matrix
from rankfold._core.settings import check_rng
from rankfold._description.columns import is_id
from rankfold._stats.sampling import sample

_SCORED_CELLS, _FEWEST = 2_000_000, 50


class Estimator(BaseEstimator):
    """Calls one public function in `fit`, and keeps what it returns as `result_`."""

    result_: Any
    _early: Any = None

    @property
    def n_iter_(self) -> int:
        """A direct solve counts as one iteration."""
        return max(self.result_.convergence.iterations, 1)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Fit the first rows, and learn from each later batch with no refit.

        A model of very few rows would misjudge all that follow, so the first 50 are fitted anew.
        """
        if self.__sklearn_is_fitted__():
            X = self._checked(X, reset=False)
            if self._early is None:
                self._update(X)
                return self
            X = _stacked(self._early, X)
        self.fit(X)
        self._early = (
            copy(self._checked(X, reset=False)) if self.result_.shape[0] < _FEWEST else None
        )
        return self

    def _update(self, X: Any) -> None:
        self.result_ = self.result_.update(X)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def _checked(self, X: Any, *, reset: bool = True) -> Any:
        """Note or compare the columns. The cells are left to the solver's own first pass.

        Frames and masked arrays pass as they are, to keep their labels and their masks.
        """
        X = to_numpy(X)
        if reset and self._early is not None:
            self._early = None
        if is_into_dataframe(X) or isinstance(X, np.ma.MaskedArray):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(
            self,
            X,
            reset=reset,
            accept_sparse=["csr", "csc"] if get_tags(self).input_tags.sparse else False,
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
        )

    def _new_rows(self, X: Any) -> Any:
        """Rows for the fitted model, without labels: `set_output` puts those back."""
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        return X if sparse.issparse(X) else as_matrix(X).values


def _stacked(first: Any, second: Any) -> Any:
    if is_into_dataframe(first):
        return nw.concat([nw.from_native(first), nw.from_native(second)]).to_native()
    return sparse.vstack([first, second]) if sparse.issparse(first) else np.vstack([first, second])


def all_numbers(X: Any) -> tuple[Any, dict[Any, str]]:
    """An estimator has an entry for every column, even one that is named like an id."""
    if not is_into_dataframe(X):
        return X, {}
    matrix = as_matrix(X)
    names: Any = matrix.labels.columns
    return matrix.wrap(matrix.values), {
        name: "number" for name in names if is_id(name, np.zeros(1))
    }


def seed(random_state: Any) -> Any:
    """A seed or a generator is passed on, so that an estimator agrees with its function."""
    if isinstance(random_state, Integral | np.random.Generator):
        check_rng(random_state, "random_state")
        return random_state
    return int(check_random_state(random_state).randint(2**31))


def hidden_cell_errors(rows: Any, fill: Callable[[np.ndarray], np.ndarray]) -> np.ma.MaskedArray:
    """Hide a fifth of the known cells, always the same, and return the errors of `fill` on them.

    The error in reproducing cells that a model can see would always favour the highest rank.
    """
    rows = rows[sample(rows.shape[0], 1 + _SCORED_CELLS // rows.shape[1])]
    rows = rows.toarray() if sparse.issparse(rows) else rows
    known = np.flatnonzero(~np.isnan(rows))
    if not known.size:
        raise InputError("Every cell of X is missing, so there is nothing to score.")
    hidden = np.zeros(rows.shape, bool)
    hidden.flat[np.random.default_rng(0).permutation(known)[::5]] = True
    return np.ma.masked_array(fill(np.where(hidden, np.nan, rows)) - rows, mask=~hidden)
