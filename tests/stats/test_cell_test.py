import numpy as np
import pytest

from rankfold._models.protocols import Observed
from rankfold._models.student.mixture import Mixture


def residuals(X, covariance, df):
    law = Mixture.single(np.zeros(len(covariance)), np.linalg.inv(covariance), df)
    return law.condition(Observed(X)).residuals()


def rows(count, width=8):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(3, width))
    covariance = factors.T @ factors + 0.1 * np.eye(width)
    return rng, rng.multivariate_normal(np.zeros(width), covariance, count), covariance


@pytest.mark.parametrize("tails", [4, 1e6])
def test_cells_are_regressed_on_the_kept_cells_of_their_row(tails):
    rng, X, covariance = rows(30)
    X[rng.random(X.shape) < 0.1] += 50
    X[rng.random(X.shape) < 0.2] = np.nan
    test = residuals(X, covariance, tails)
    for x, kept, expected, deviations in zip(X, test.kept, *test[1:3], strict=True):
        for j in range(len(x)):
            rest = kept & (np.arange(len(x)) != j)
            inverse = np.linalg.inv(covariance[np.ix_(rest, rest)])
            left = covariance - covariance[:, rest] @ inverse @ covariance[rest]
            level = (tails + x[rest] @ inverse @ x[rest]) / (tails + rest.sum())
            assert expected[j] == pytest.approx(covariance[j, rest] @ inverse @ x[rest])
            assert deviations[j] ** 2 == pytest.approx(left[j, j] * level)


@pytest.mark.parametrize("size", [30, 1e200])
def test_several_bad_cells_do_not_hide_each_other_and_a_wild_row_has_none(size):
    _, X, covariance = rows(100, 12)
    X[:50, [1, 4, 7]] = size, -size, size
    X[50:] *= 30
    flagged = np.abs(residuals(X, covariance, 5).scores) > 6
    assert (flagged[:50] == np.isin(range(12), [1, 4, 7])).all()
    assert flagged[50:].mean() < 0.01
