"""`rankfold.svd` as a scikit-learn transformer."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from rankfold._core.settings import check_count, check_number
from rankfold._estimators.base import hidden_cell_errors, seed
from rankfold._estimators.components import Components
from rankfold._svd import svd


class LowRankSVD(Components):
    """Principal components of dense or sparse rows, with or without gaps.

    Parameters
    ----------
    n_components
        A count, or the share of the variance to keep. None keeps the components that stand
        clear of the noise, and at least one.
    center
        True is PCA, also for sparse input. False is TruncatedSVD.
    scale, tol, max_iter, random_state
        As `scale`, `tol`, `max_iter` and `rng` of `rankfold.svd`.

    Attributes
    ----------
    components_, singular_values_, explained_variance_, explained_variance_ratio_, mean_,
    n_components_
        As in scikit-learn's PCA. Without centring, "variance" is the mean square about zero.
    scale_
        What each column was divided by. The components are those of the scaled columns.
    result_
        The `LowRank`.

    Examples
    --------
    >>> import numpy as np, rankfold as rf
    >>> X = np.outer([1, 2, 3, 4], [3, 0, 4])
    >>> rf.LowRankSVD().fit_transform(X).ravel()
    array([-7.5, -2.5,  2.5,  7.5])
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        center: bool = True,
        scale: Any = None,
        tol: float = 1e-6,
        max_iter: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.scale = scale
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of X."""
        X, rng = self._checked(X), seed(self.random_state)
        solve = partial(
            svd,
            X,
            center=self.center,
            scale=self.scale,
            tol=self.tol,
            max_iter=self.max_iter,
            rng=rng,
        )
        if self.n_components is None:
            result = solve()
        elif isinstance(self.n_components, float | np.floating):
            result = solve(
                error=math.sqrt(1 - check_number("n_components", self.n_components, 0, 1))
            )
        else:
            result = solve(check_count("n_components", self.n_components, 1, min(X.shape)))
        # The next step of a pipeline needs a column.
        self.result_ = result if result.rank else solve(1)
        self._adopt(self.result_)
        self.scale_ = self.result_.scale
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return the scores of X."""
        result = self.fit(X).result_
        # The fit fills gaps by another model, and later steps must see what `transform` gives.
        return self.transform(X) if result.filled_cells else result.U * result.s

    def transform(self, X: Any) -> np.ndarray:
        """The scores of rows, with any gaps folded in first."""
        rows = self._new_rows(X)
        return self.result_.project(rows)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the root mean squared error in predicting hidden cells of X from their rows."""
        errors = hidden_cell_errors(self._new_rows(X), self.result_.fold_in)
        return -math.sqrt(np.mean(errors**2))

    def _update(self, X: Any) -> None:
        super()._update(X)
        self._adopt(self.result_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
