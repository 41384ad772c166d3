"""Bounds on the spectral norm, against LAPACK."""

import numpy as np
import pytest

from rankfold._pursuit.dual import bound_beside, bound_by_gram


def planted(seed, rest, tilt):
    """Four values within 1e-5 of 1, the next at `rest`, and about their vectors."""
    rng = np.random.default_rng(seed)
    U, V = (np.linalg.qr(rng.normal(size=(side, 220)))[0] for side in (700, 220))
    s = np.append(1 + 1e-5 * rng.uniform(-1, 1, 4), np.linspace(rest, 0, 216))
    return U * s @ V.T, np.linalg.qr(V[:, :4] + tilt * rng.normal(size=(220, 4)))[0]


def beside(Y, V):
    exact = Y.astype(float)
    return bound_beside(Y, np.square(exact).sum(), V, exact.T @ (exact @ V))


@pytest.mark.parametrize("kind", ["f4", "f8"])
@pytest.mark.parametrize("tilt", [0, 1e-6, 1e-4, 1e-2, 1])
@pytest.mark.parametrize("rest", [0.5, 0.96, 0.99, 1.00002, 1.5])
def test_no_bound_is_under_the_norm(rest, tilt, kind):
    Y, V = planted(int(100 * rest), rest, tilt)
    Y = Y.astype(kind)
    truth = np.linalg.norm(Y.astype(float), 2) ** 2 - 1e-13
    assert (beside(Y, V) or np.inf) >= truth
    assert bound_by_gram(Y, (1e-6, 1e-4)) >= truth


def test_float32_costs_the_bound_nothing_where_the_rest_is_clearly_shorter():
    Y, V = planted(0, 0.95, 1e-8)
    assert beside(Y, V) == pytest.approx(np.linalg.norm(Y, 2) ** 2, abs=1e-11)
