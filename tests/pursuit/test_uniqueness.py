"""Uniqueness is claimed, or denied, only where it is so."""

import cvxpy as cp
import numpy as np
import pytest
from pursuit.planted_noisy import plant

import rankfold as rf


def unique(M, **settings):
    return rf.robust_pca(M, **{"noise": 0, **settings}).certificate.unique


def one_cell():
    M = np.zeros((4, 5))
    M[1, 2] = 3
    return M


@pytest.mark.parametrize("noise", [0, "auto"])
def test_ones_with_a_spike_have_one_split(noise):
    M = [[1, 1, 1], [1, 9, 1], [1, 1, 1]]
    assert unique(M, noise=noise) is True
    assert rf.certify(M, np.ones((3, 3)), noise=noise).unique is True


@pytest.mark.parametrize(
    ("lam", "share_in_L", "verdict"),
    [(1, 0, False), (1, 0.4, False), (1, 1, False), (0.999, 0, True), (1.001, 1, True)],
)
def test_one_cell_can_go_either_way_only_at_an_equal_price(lam, share_in_L, verdict):
    assert rf.certify(one_cell(), share_in_L * one_cell(), lam=lam).unique is verdict


@pytest.mark.filterwarnings("ignore::rankfold.DataWarning")
def test_the_solvers_own_split_of_one_cell_is_not_unique():
    assert unique(one_cell(), lam=1) is False


def test_a_gap_that_the_nuclear_norm_does_not_see_has_many_answers():
    assert unique([[1, np.nan], [np.nan, 1]], lam=np.inf) is False


@pytest.mark.parametrize("shape", [(80, 80), (300, 60), (60, 300)])
def test_exact_recovery_is_shown_unique(shape):
    assert unique(plant(shape, 2, 0.02, noise=0).X) is True


def test_a_noisy_or_unfinished_split_is_undecided():
    X = plant((40, 40), 2, 0.05).X
    assert unique(X, noise="auto") is None
    with pytest.warns(rf.ConvergenceWarning):
        assert unique(X, max_iter=2) is None


def width_of_the_optimum(M, lam, rng):
    """How far the nearly optimal L reach along a random direction, by CVXPY."""
    L = cp.Variable(M.shape)
    objective = cp.normNuc(L) + lam * cp.sum(cp.abs(M - L))
    best = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    along = cp.sum(cp.multiply(rng.normal(size=M.shape), L))
    ends = [
        cp.Problem(goal(along), [objective <= best + 1e-6]).solve(solver="CLARABEL")
        for goal in (cp.Minimize, cp.Maximize)
    ]
    return ends[1] - ends[0]


@pytest.mark.filterwarnings("ignore::rankfold.DataWarning", "ignore:Solution may be inaccurate")
def test_every_verdict_on_small_matrices_full_of_ties_agrees_with_cvxpy():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(40):
        M, lam = rng.choice([0, 0, 1, 1, 2], (3, 4)), rng.choice([0.5, 0.7, 1])
        verdicts.append(unique(M, lam=lam))
        if verdicts[-1] is not None:
            assert verdicts[-1] == (width_of_the_optimum(M, lam, rng) < 0.02)
    assert verdicts.count(True) >= 3
    assert verdicts.count(False) >= 1
