"""The face of scikit-learn's PCA, put on a `LowRank`."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rankfold._approximate.low_rank import LowRank
from rankfold._core.errors import InputError
from rankfold._core.matrix import check_matrix
from rankfold._estimators.base import Estimator


class Components(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A transformer from rows to their scores on some components."""

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows that have the scores X."""
        check_is_fitted(self)
        scores = check_matrix(X, gaps=False).values
        if scores.shape[1] != self.n_components_:
            raise InputError(
                f"X has {scores.shape[1]} columns, but there are {self.n_components_} components."
            )
        return scores @ (self.components_ * self._pca.scale) + self.mean_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _adopt(self, pca: LowRank) -> None:
        self._pca = pca
        self.components_, self.singular_values_, self.mean_ = pca.Vt, pca.s, pca.center
        self.n_components_ = self._n_features_out = pca.rank
        self.n_samples_ = pca.shape[0]
        self.explained_variance_ = pca.s**2 / max(self.n_samples_ - 1, 1)
        self.explained_variance_ratio_ = pca.explained_variance_ratio
