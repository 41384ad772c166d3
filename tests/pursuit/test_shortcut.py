"""Projections and proximal steps against the general solver, and the bound against LAPACK."""

import numpy as np
import pytest

import rankfold as rf
from rankfold._core.limits import Limits
from rankfold._pursuit import solver
from rankfold._pursuit.alternation import best_stride


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize(
    ("shape", "values", "missing"),
    [
        ((200, 180), [1, 1, 1], 0),
        ((120, 400), [6, 3, 1, 1], 0),
        ((300, 150), [1, 1], 0.1),
        ((260, 240), [2, 1], 0),
        ((8400, 64), [1], 0),
    ],
)
def test_the_short_cut_solves_the_same_program(shape, values, missing, noise, monkeypatch):
    rng = np.random.default_rng(0)
    left, right = (rng.normal(size=(side, len(values))) for side in shape)
    M = left * values @ right.T + noise * rng.normal(size=shape)
    M += (rng.random(shape) < 0.05) * rng.choice([-1, 1], shape) * rng.uniform(5, 90, shape)
    M[rng.random(shape) < missing] = np.nan
    with monkeypatch.context() as patched:
        patched.setattr(solver, "Iterate", None)
        quick = rf.robust_pca(M, scale=None).certificate
    Y = quick.dual
    assert np.linalg.norm(Y, 2) <= 1
    assert np.linalg.norm(Y) <= quick.nu
    assert np.abs(Y).max() <= quick.program.lam
    assert np.nansum(Y * M) == pytest.approx(quick.lower_bound, rel=1e-10)

    monitor = solver.new_monitor(1e-6, Limits())
    general = solver.solve(quick.program, monitor, 1e-6, 1e-6, None, settled=True)
    assert quick.objective == pytest.approx(general.objective, rel=1e-5)
    assert len(quick.split.s) == len(values)


@pytest.mark.parametrize("lost", [0.05, 0.15])
def test_strides_invert_the_extreme_shares_that_the_kept_cells_hold_of_a_change(lost):
    rng, cells, df = np.random.default_rng(0), 4000, 300
    changes = np.linalg.qr(rng.normal(size=(cells, df)))[0]
    kept = np.linalg.svd(changes[round(lost * cells) :], compute_uv=False) ** 2
    found = [1 / best_stride(lost, df / cells, node) for node in (-1, 1)]
    assert found == pytest.approx([kept.max(), kept.min()], abs=0.02)
