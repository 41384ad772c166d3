"""The convex solver and its certificate, against CVXPY, LAPACK and planted answers."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import datasets

import rankfold as rf
from rankfold._core.limits import Limits
from rankfold._pursuit.program import Program
from rankfold._pursuit.solver import pursue

FORMS = [(None, 0), (None, 0.7), (None, "auto"), (np.inf, 0), (np.inf, 0.7), (np.inf, "auto")]


def noisy(rng, shape, rank=2, noise=0.1, spikes=0.08, gaps=0.0):
    M = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    M += noise * rng.normal(size=shape) + (rng.random(shape) < spikes) * rng.choice([-9, 9], shape)
    return np.where(rng.random(shape) < gaps, np.nan, M)


def planted(n, share, seed=0):
    rng = np.random.default_rng(seed)
    L = rng.normal(size=(n, n // 20)) @ rng.normal(size=(n // 20, n)) / n
    return L, (rng.random((n, n)) < share) * rng.choice([-1.0, 1.0], (n, n))


def optimum(program):
    M, lam, noise = program.M, program.lam, program.noise
    L, S, seen = cp.Variable(M.shape), cp.Variable(M.shape), ~np.isnan(M)
    R = cp.multiply(seen, np.nan_to_num(M) - L - S)
    cost, rules = cp.normNuc(L), []
    if lam == np.inf:
        rules.append(S == 0)
    else:
        cost += lam * cp.sum(cp.abs(S))
    if noise == "auto":
        cost += program.nu * cp.norm(R, "fro")
    else:
        rules.append(cp.norm(R, "fro") <= noise if noise else R == 0)
    return cp.Problem(cp.Minimize(cost), rules).solve(solver=cp.CLARABEL)


def assert_sound(proof):
    """Recompute every figure of a certificate the slow, obvious way."""
    program, Y = proof.program, proof.dual
    M, gaps = np.nan_to_num(program.M).astype(float), np.isnan(program.M)
    close = {"rel": 1e-9 if program.M.dtype == float else 1e-5, "abs": 1e-12 * np.abs(M).sum()}
    assert np.linalg.norm(Y, 2) <= 1
    assert np.abs(Y).max() <= program.lam
    assert np.linalg.norm(Y) <= program.nu
    assert not Y[gaps].any()
    bound = np.vdot(Y, M) - program.radius * np.linalg.norm(Y)
    assert proof.lower_bound == pytest.approx(bound, **close)
    L, S = proof.split.low_rank().astype(float), proof.split.S.astype(float)
    assert proof.nuclear_norm == pytest.approx(np.linalg.norm(L, "nuc"), **close)
    assert proof.l1_norm == pytest.approx(np.abs(S).sum(), **close)
    rest = np.linalg.norm((M - L - S)[~gaps])
    assert proof.residual_norm == pytest.approx(rest, abs=close["rel"] * np.linalg.norm(M))


@pytest.mark.parametrize(("lam", "noise"), FORMS)
@pytest.mark.parametrize("shape", [(12, 7), (6, 11), (9, 9)])
def test_every_form_matches_cvxpy(shape, lam, noise):
    M = noisy(np.random.default_rng(shape[0]), shape, gaps=0.15)
    proof = pursue(Program.of(M, lam, noise), tol=1e-7)
    assert proof.optimal
    assert proof.objective == pytest.approx(optimum(proof.program), rel=1e-6)
    assert_sound(proof)


@pytest.mark.filterwarnings("ignore::rankfold.ConvergenceWarning")
@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, 2**32),
    st.tuples(st.integers(2, 7), st.integers(2, 7)),
    st.sampled_from([*FORMS, (0.1, 0), (0.9, "auto")]),
    st.integers(1, 30),
)
def test_the_optimum_lies_between_the_bounds_of_any_candidate(seed, shape, form, max_iter):
    rng = np.random.default_rng(seed)
    M, lam, noise = noisy(rng, shape, gaps=0.2), *form
    M[0, 0] = 1
    L, S, Y = rng.normal(size=(3, *shape))
    S = None if seed % 2 or lam == np.inf else S
    proof = rf.certify(M, L, S, lam=lam, noise=noise, dual=5 * Y, max_iter=max_iter)
    best = optimum(proof.program)
    assert proof.lower_bound - 1e-6 <= best <= proof.upper_bound + 1e-6
    assert_sound(proof)


def test_a_capped_nu_matches_cvxpy():
    M = noisy(np.random.default_rng(0), (14, 12), rank=1, noise=0.3, gaps=0.1)
    # A matrix small enough for CVXPY would lose the cap, which a warm start keeps.
    proof = pursue(Program.of(M), tol=1e-7, start=pursue(Program.of(M)))
    assert proof.nu == pytest.approx(0.95 * np.sqrt(14 * 12) / (np.sqrt(14) + np.sqrt(12)))
    assert proof.lower_bound - 1e-5 <= optimum(proof.program) <= proof.upper_bound + 1e-5
    assert proof.optimal
    assert_sound(proof)


def test_a_square_matrix_s_noise_stays_out_of_the_low_rank_part():
    M = noisy(np.random.default_rng(0), (200, 200), rank=3)
    proof = pursue(Program.of(M), tol=1e-7)
    assert len(proof.split.s) == 3
    assert len(pursue(Program.of(M).at_full_price()).split.s) > 40
    again = rf.certify(M, proof.split.low_rank(), noise="auto")
    assert (again.nu, again.optimal) == (proof.nu, True)


@pytest.mark.parametrize(
    ("rank", "share", "low"), [(2, 0.3, -9), (1, 0.27, 9), (12, 0.15, -9), (24, 0.03, -9)]
)
def test_the_cap_on_nu_costs_no_exact_recovery(rank, share, low):
    # With the cap kept, each of these errs by 1% or more.
    rng = np.random.default_rng(0)
    L = rng.normal(size=(120, rank)) @ rng.normal(size=(rank, 120)) / np.sqrt(rank)
    M = L + (rng.random(L.shape) < share) * rng.choice([low, 9], L.shape)
    proof = pursue(Program.of(M))
    assert np.linalg.norm(proof.split.low_rank() - L) < 1e-6 * np.linalg.norm(L)
    for dual in (None, proof.dual):
        again = rf.certify(M, L, noise="auto", dual=dual)
        assert (again.nu, again.optimal) == (np.sqrt(60), True)


@pytest.mark.parametrize("noise", [0, "auto"])
@pytest.mark.parametrize("share", [0.05, 0.1])
def test_planted_parts_are_recovered_exactly(share, noise):
    L, S = planted(500, share)
    proof = pursue(Program.of(L + S, None, noise))
    assert len(proof.split.s) == 25
    assert np.array_equal(proof.split.S != 0, S != 0)
    assert np.linalg.norm(proof.split.low_rank() - L) <= 1e-7 * np.linalg.norm(L)
    assert proof.gap < 1e-6
    assert_sound(proof)


def unlike_matrices():
    rng = np.random.default_rng(1)
    return {
        "photograph": datasets.load_sample_image("flower.jpg")[::4, ::4].mean(axis=2),
        "counts": rng.poisson(np.exp(noisy(rng, (300, 50), spikes=0) / 2)),
        "unlike units": datasets.load_wine().data,
        "offset": noisy(rng, (300, 70)) + 1e9,
        "heavy tails": noisy(rng, (70, 300), noise=0) + rng.standard_cauchy((70, 300)),
        "float32": (noisy(rng, (400, 60), gaps=0.1) + 100).astype(np.float32),
        "mostly zeros": (rng.random((200, 90)) < 0.02) * rng.exponential(size=(200, 90)),
        "exactly additive": np.add.outer(rng.random(90), rng.random(70)),
        "identity": np.eye(80),
        "constant": np.full((50, 60), 3.0),
    }


@pytest.mark.parametrize("noise", [0, "auto"])
@pytest.mark.parametrize("kind", unlike_matrices())
def test_the_gap_is_reached_without_help(kind, noise):
    proof = rf.robust_pca(unlike_matrices()[kind], noise=noise).certificate
    assert proof.gap <= 1e-4
    assert proof.convergence.iterations < 500
    assert_sound(proof)


@pytest.mark.parametrize("swamp", ["offset", "spike"])
def test_a_swamped_objective_does_not_end_the_run_early(swamp):
    # Either makes the gap small for any split at all.
    rng = np.random.default_rng(2)
    L = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 100)) + (swamp == "offset") * 1e7
    S = (rng.random(L.shape) < 0.03) * 10.0
    S[5, 5] += (swamp == "spike") * 1e12
    found = pursue(Program.of(L + S)).split.low_rank()
    assert np.abs(found - L).max() < 0.05


@pytest.mark.parametrize("lam", [None, 0.9, np.inf])
@pytest.mark.parametrize("share", ["auto", 0.05, 0.5])
@pytest.mark.parametrize("shape", [(40, 1), (2, 30), (60, 25)])
def test_noise_large_enough_to_hold_huge_spikes_is_solved(shape, share, lam):
    rng = np.random.default_rng(shape[1])
    M = noisy(rng, shape, gaps=0.1) + 1e6 * (rng.random(shape) < 0.1)
    noise = share if share == "auto" else share * np.sqrt(np.nansum(M * M))
    proof = pursue(Program.of(M, lam, noise), limits=Limits(max_iter=1000))
    assert proof.optimal
    assert_sound(proof)


@pytest.mark.parametrize(("shape", "rank"), [((700, 90), 4), ((150, 130), 30)])
def test_a_tight_gap_is_not_held_up_by_single_precision(shape, rank):
    rng = np.random.default_rng(rank)
    M = 2 * rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1])) + 2
    M += 0.3 * rng.normal(size=shape) + 15 * (rng.random(shape) < 0.03)
    proof = pursue(Program.of(M, None, 0), tol=1e-7, limits=Limits(max_iter=600))
    assert proof.optimal
    assert_sound(proof)


def test_a_limit_gives_the_answer_so_far_with_its_true_gap():
    M = noisy(np.random.default_rng(3), (120, 80))
    with pytest.warns(rf.ConvergenceWarning, match="raise max_iter"):
        early = pursue(Program.of(M), limits=Limits(max_iter=5))
    with pytest.warns(rf.ConvergenceWarning, match="raise time_limit"):
        hurried = pursue(Program.of(M), limits=Limits(time_limit=1e-9))
    assert (early.convergence.iterations, hurried.convergence.iterations) == (5, 1)
    assert not early.optimal
    assert early.lower_bound < pursue(Program.of(M)).objective < early.objective
    assert_sound(early)


def test_a_gap_beyond_rounding_is_reported_as_a_stall():
    with pytest.warns(rf.ConvergenceWarning, match="loosen tol"):
        proof = pursue(Program.of(sum(planted(60, 0.05)), None, 0), tol=1e-16)
    assert proof.convergence.status is rf.Status.STALLED
    assert proof.gap < 1e-10


def test_rows_with_two_levels_cross_between_them_early():
    """As pixels where someone stands for half of a clip. From the usual τ it takes about 100."""
    rng = np.random.default_rng(0)
    M = np.round(rng.uniform(100, 200, (2000, 1)) + noisy(rng, (2000, 60), 3, 0.5, spikes=0))
    for row in range(20):
        M[row, : 28 + row % 5] = 0
    proof = pursue(Program.of(M, noise=0), tol=1e-4)
    assert_sound(proof)
    assert proof.optimal
    assert proof.convergence.iterations < 65


def test_a_warm_start_saves_iterations():
    program = Program.of(noisy(np.random.default_rng(4), (90, 200)))
    cold = pursue(program, tol=1e-5)
    warm = pursue(program, tol=1e-4, start=cold)
    assert warm.convergence.iterations < cold.convergence.iterations / 3


def test_memory_stays_within_four_times_the_input():
    M = noisy(np.random.default_rng(5), (40_000, 50), rank=5)
    rf.robust_pca(M[:2000])
    tracemalloc.start()
    rf.robust_pca(M)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 4 * M.nbytes


def test_progress_is_drawn_only_on_request(capsys):
    M = noisy(np.random.default_rng(6), (30, 20))
    rf.robust_pca(M)
    assert "Pursuit" not in capsys.readouterr().err
    rf.robust_pca(M, progress=True)
    assert "Pursuit" in capsys.readouterr().err


class TestCertify:
    M = np.array([[1, 1, 1], [1, 9, 1], [1, 1, 1]])

    def test_the_optimum_is_proved(self):
        proof = rf.certify(self.M, np.ones((3, 3)))
        assert (proof.nuclear_norm, proof.l1_norm) == pytest.approx((3, 8))
        assert proof.objective == pytest.approx(7.618802, abs=1e-6)
        assert proof.optimal
        assert_sound(proof)

    def test_a_worse_split_is_shown_to_be_worse(self):
        proof = rf.certify(self.M, self.M)
        assert proof.feasible
        assert not proof.optimal
        assert proof.lower_bound == pytest.approx(7.618802, abs=1e-5)

    @pytest.mark.parametrize("dual", [None, np.zeros((3, 3))])
    def test_a_cheap_but_infeasible_split_is_not_optimal(self, dual):
        proof = rf.certify(self.M, np.ones((3, 3)), np.zeros((3, 3)), dual=dual)
        assert proof.residual_norm == pytest.approx(8)
        assert not proof.feasible
        assert not proof.optimal

    @pytest.mark.parametrize("noise", [0, 3.0, "auto"])
    def test_a_good_hint_needs_no_search_and_none_is_needed(self, noise):
        M = noisy(np.random.default_rng(7), (25, 60), gaps=0.1)
        fit = rf.robust_pca(M, noise=noise, tol=2e-7)
        hinted = rf.certify(M, fit.low_rank, fit.sparse, noise=noise, dual=fit.certificate.dual)
        assert hinted.optimal
        assert hinted.convergence.iterations == 0
        assert rf.certify(M, fit.low_rank, noise=noise).optimal

    @pytest.mark.parametrize("noise", [0, "auto"])
    @pytest.mark.parametrize("swamp", ["offset", "spike"])
    def test_a_swamped_objective_passes_only_the_optimum(self, swamp, noise):
        rng = np.random.default_rng(0)
        L = noisy(rng, (60, 40), noise=0, spikes=0) + (swamp == "offset") * 1e8
        M = L + 10 * (rng.random(L.shape) < 0.05)
        unsplit = M.copy()
        M[5, 5] += (swamp == "spike") * 1e11
        fit = rf.robust_pca(M, noise=noise, tol=1e-7)
        for dual in (None, fit.certificate.dual):
            proof = rf.certify(M, unsplit, noise=noise, dual=dual)
            assert 1 - proof.lower_bound / proof.upper_bound < 1e-4 < proof.gap
            assert not proof.optimal
            assert rf.certify(M, fit.low_rank, noise=noise, dual=dual).optimal
        with pytest.warns(rf.ConvergenceWarning):
            assert not rf.robust_pca(M, noise=noise, max_iter=3).certificate.optimal

    def test_bad_parts_are_named(self):
        with pytest.raises(rf.InputError, match="low_rank has shape"):
            rf.certify(self.M, np.ones((3, 2)))
        with pytest.raises(rf.InputError, match=r"sparse must be finite.*row 0, column 0"):
            rf.certify(self.M, self.M, np.full((3, 3), np.nan))
        frame = pd.DataFrame(self.M, columns=list("abc"))
        with pytest.raises(rf.InputError, match="another order"):
            rf.certify(frame, frame[list("cba")])


@pytest.mark.parametrize("shape", [(60, 12), (200, 30), (200, 100)])
def test_a_default_run_on_a_small_noisy_matrix_passes_a_default_audit(shape):
    rng = np.random.default_rng(0)
    M = rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1])) + rng.normal(0, 0.1, shape)
    M += 10 * (rng.random(shape) < 0.05)
    fit = rf.robust_pca(M)
    assert rf.certify(M, fit.low_rank, fit.sparse, noise="auto").optimal


def test_the_stated_nu_is_the_one_that_was_solved_for_after_scaling():
    rng = np.random.default_rng(0)
    M = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 100)) + 20 * (rng.random((300, 100)) < 0.05)
    proof = rf.robust_pca(M, scale="mad").certificate
    assert proof.nu == pytest.approx(50**0.5)
    assert np.linalg.norm(proof.dual) <= proof.nu


def test_time_may_run_out_in_the_first_steps_of_the_short_cut():
    rng = np.random.default_rng(0)
    M = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 230)) + rng.normal(0, 0.1, (300, 230))
    with pytest.warns(rf.ConvergenceWarning):
        proof = rf.robust_pca(M, time_limit=1e-6).certificate
    assert proof.lower_bound <= rf.robust_pca(M).certificate.objective
