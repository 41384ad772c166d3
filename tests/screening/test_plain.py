"""The two refits that skip the regression of each row."""

import numpy as np
import pytest

import rankfold as rf
from rankfold._description.units import unlike_units
from rankfold._models.components import refit


def planted(shape, rank, share, size, noise, seed=0):
    rng = np.random.default_rng(seed)
    L = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    bad = rng.random(shape) < share
    errors = rng.uniform(*size, shape) * rng.choice([-1, 1], shape)
    return L + noise * rng.normal(size=shape) + bad * errors, L, bad


def distance(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize("shape", [(400, 120), (90, 500)])
def test_even_noise_gives_the_findings_of_the_row_by_row_refit(shape, monkeypatch):
    X, L, bad = planted(shape, 4, 0.08, (2, 9), 0.1)
    with monkeypatch.context() as patched:
        patched.setattr(refit, "sweep", None)
        quick = rf.robust_pca(X)
        assert quick.pca.rank == 4
    monkeypatch.setattr(refit, "even_refit", lambda *_: None)
    slow = rf.robust_pca(X)
    assert distance(quick.pca.to_dense(), L) < 1.02 * distance(slow.pca.to_dense(), L)
    assert quick.outliers[bad].all()
    assert 1 - bad[quick.outliers].mean() < 0.015
    assert abs(quick.scores[~bad].std() - 1) < 0.02


@pytest.mark.parametrize("axis", [0, 1])
def test_a_noisier_row_or_column_is_not_taken_for_even_noise(axis):
    X, _, _ = planted((300, 120), 3, 0, (0, 0), 0.1)
    line = np.moveaxis(X, axis, 0)[77]
    line += 0.25 * np.random.default_rng(1).normal(size=len(line))
    assert rf.robust_pca(X).outliers.sum() <= 2


@pytest.mark.parametrize(("shape", "rank"), [((200, 200), 8), ((80, 300), 3)])
def test_half_the_cells_may_be_wrong_where_the_rest_are_exact(shape, rank):
    X, L, bad = planted(shape, rank, 0.5, (0, 2.4 * rank**0.5), 0)
    fit = rf.robust_pca(X)
    assert distance(fit.low_rank, L) > 0.1
    assert distance(fit.pca.to_dense(), L) < 1e-6
    assert distance(fit.cleaned, L) < 1e-5
    assert not fit.outliers[~bad].any()
    assert "carries no proof" in repr(fit.audit).replace("\n   ", "")


@pytest.mark.parametrize(("noise", "error"), [(0, 1e-6), (0.1, 0.03)])
@pytest.mark.parametrize("offset", [0, 50])
def test_errors_that_are_many_and_large_do_not_hide_the_signal(offset, noise, error):
    X, L, _ = planted((150, 120), 5, 0.4, (0, 25), noise)
    fit = rf.robust_pca(X + offset)
    assert distance(fit.low_rank - offset, L) > 0.1
    assert distance(fit.pca.to_dense() - offset, L) < error


@pytest.mark.parametrize("share", [0.3, 0.4, 0.5])
def test_many_huge_errors_do_not_pass_for_unlike_units(share):
    X, _, _ = planted((200, 200), 5, share, (0, 180), 0)
    assert not unlike_units(X)


def test_a_convex_answer_that_fits_well_is_not_replaced(monkeypatch):
    monkeypatch.setattr(refit, "even_refit", lambda *_: None)
    X, L, _ = planted((3000, 60), 2, 0.12, (5, 15), 0.1)
    fit = rf.robust_pca(X)
    assert fit.pca.rank == 2
    assert distance(fit.pca.to_dense(), L) < 0.02


def test_noisy_data_is_never_called_exact():
    X, _, _ = planted((120, 100), 20, 0.4, (0, 9), 0.01)
    assert "exact" not in rf.robust_pca(X).audit.rank_reason
