import numpy as np
import pytest
from scipy.stats import median_abs_deviation

from rankfold._stats.quantiles import (
    column_quantiles,
    median_and_deviation,
    median_and_mad,
    row_middles,
)


@pytest.mark.parametrize("gaps", [0, 0.3])
@pytest.mark.parametrize("rows", [40, 41])
def test_quantiles_agree_with_numpy_and_scipy(rows, gaps):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((rows, 6)) < gaps, np.nan, rng.normal(size=(rows, 6)))
    before, shares = X.copy(), [0, 0.1, 0.5, 1]
    assert np.allclose(column_quantiles(X, shares), np.nanquantile(X, shares, axis=0))
    lower = np.nanquantile(X, 0.3, axis=0, method="lower")
    assert np.array_equal(column_quantiles(X, 0.3, lower=True), lower)
    low, high = (np.nanquantile(X, 0.5, axis=0, method=side) for side in ("lower", "higher"))
    assert np.array_equal(row_middles(X.T), np.where(abs(low) < abs(high), low, high))
    mad = median_abs_deviation(X, scale="normal", nan_policy="omit")
    assert np.allclose(median_and_mad(X), [np.nanmedian(X, axis=0), mad])
    assert np.allclose(median_and_mad(X[:, 0]), [np.nanmedian(X[:, 0]), mad[0]])
    assert np.array_equal(X, before, equal_nan=True)


def test_a_tied_column_has_a_deviation_and_an_empty_one_none():
    X = np.array([[0, 0, 0, 4], [np.nan] * 4]).T
    assert np.allclose(median_and_deviation(X), [[0, 0], [(np.pi / 2) ** 0.5, 0]])
