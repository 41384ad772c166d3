"""The small Cholesky functions, against LAPACK."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rankfold._stats import cholesky


@pytest.mark.parametrize("size", [0, 1, 7])
def test_a_system_in_the_corner_of_its_buffer(size):
    rows = np.random.default_rng(size).normal(size=(30, 9))
    L, W, v = rows.T @ rows, np.ones((9, 9)), rows[0].copy()
    A, b = L[:size, :size].copy(), rows[0, :size]
    cholesky.factor(L, L, size, 0.0)
    assert cholesky.log_det(L, size) == pytest.approx(np.linalg.slogdet(A)[1])
    assert cholesky.forward(L, v, size) == pytest.approx(b @ np.linalg.solve(A, b))
    cholesky.backward(L, v, size)
    assert_allclose(v, [*np.linalg.solve(A, b), *rows[0, size:]])
    cholesky.invert(L, W, size)
    assert_allclose(W[:size, :size], np.linalg.inv(np.linalg.cholesky(A)), atol=1e-14)


def test_a_singular_matrix_gets_a_finite_factor():
    A = np.outer([1.0, 2, 0], [1, 2, 0])
    cholesky.factor(A, A, 3, 1.0)
    assert_allclose(A.diagonal(), [1, 5e6, 1e7])
