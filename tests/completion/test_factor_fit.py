from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from rankfold._core.limits import Limits
from rankfold._models.cells import Cells
from rankfold._models.factor.fit import fit_factors, new_monitor
from rankfold.lab import gaussian_mask

NONE = np.empty(0, np.intp)


def fit(table, held_out=NONE, max_iter=None, **settings):
    cells = table if isinstance(table, Cells) else Cells.of(table)
    monitor = new_monitor(Limits(max_iter))
    model, forecast, settled = fit_factors(
        cells, held_out, monitor, np.random.default_rng(0), **settings
    )
    assert settled or max_iter
    return model, forecast, monitor.iterations


def planted(shape, sizes, share, noise=0.0, seed=0):
    """The truth, and a table that shows a noisy `share` of it."""
    rng = np.random.default_rng(seed)
    U, V = (rng.normal(size=(length, len(sizes))) for length in shape)
    truth = U * sizes @ V.T
    shown = truth + noise * rng.normal(size=shape)
    return truth, np.where(rng.random(shape) < share, shown, np.nan)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def pinned_down(U, V, seen):
    """The cells that no null vector of the observed cells' Jacobian moves."""
    (m, rank), (rows, columns) = U.shape, np.nonzero(seen)
    J = np.zeros((len(rows), m + len(V), rank))
    J[np.arange(len(rows)), rows], J[np.arange(len(rows)), m + columns] = V[columns], U[rows]
    J = J.reshape(len(rows), -1)
    values, vectors = np.linalg.eigh(J.T @ J)
    null = vectors[:, values < 1e-12 * values[-1]]
    move = (null @ np.random.default_rng(0).normal(size=null.shape[1])).reshape(-1, rank)
    return np.abs(move[:m] @ V.T + U @ move[m:].T) < 1e-6


@pytest.mark.parametrize(("share", "width"), [(0.5, 10), (0.8, 5), (0.8, 20), (0.8, 30), (0.8, 99)])
def test_a_centre_hole_is_filled_exactly_wherever_it_can_be(share, width):
    U, V = np.random.default_rng(width).random((2, 100, 5))
    hidden = gaussian_mask((100, 100), share, covariance=width**2 * np.eye(2), rng=width)
    model, _, sweeps = fit(np.where(hidden, np.nan, U @ V.T), np.arange(0, 2000, 10))
    assert model.rank == 5
    assert rms((model.to_dense() - U @ V.T)[hidden & pinned_down(U, V, ~hidden)]) < 1e-5
    assert sweeps < 80


@pytest.mark.parametrize(
    ("shape", "sizes", "share"),
    [
        ((150, 120), np.ones(35), 0.8),
        ((100, 100), 0.1 ** np.arange(5), 0.5),
        ((12, 500), np.ones(3), 0.85),
        ((400, 300), np.ones(3), 0.4),
    ],
    ids=["high rank", "faint factors", "wide", "starts in single precision"],
)
def test_exact_low_rank_is_found_unaided(shape, sizes, share):
    truth, table = planted(shape, sizes, share)
    model, *_ = fit(table, pattern=True)
    assert model.rank == len(sizes)
    assert rms(model.to_dense() - truth) < 1e-6


@pytest.mark.parametrize("offset", [0, 10, 1e9])
def test_noisy_data_is_fitted_as_well_as_its_degrees_of_freedom_allow(offset):
    truth, table = planted((150, 100), np.ones(4), 0.3, noise=0.3)
    model, *_ = fit(table + offset)
    spent, count = 5 * (150 + 100), np.count_nonzero(~np.isnan(table))
    assert model.rank == 4 + (offset == 10)
    assert model.noise == pytest.approx(0.3, rel=0.05)
    assert rms(model.to_dense() - offset - truth) < 0.3 * np.sqrt(spent / (count - spent))


@pytest.mark.parametrize("scale", [20, 1e150, 1e-150])
def test_the_answer_follows_the_units(scale):
    _, table = planted((40, 30), np.ones(2), 0.6, noise=0.2)
    plain, scaled = fit(table)[0], fit(table * scale)[0]
    np.testing.assert_allclose(scaled.to_dense() / scale, plain.to_dense(), atol=1e-6)
    assert scaled.noise / scale == pytest.approx(plain.noise)


def test_variances_follow_each_rows_own_noise():
    noise = np.repeat([0.2, 0.8], 100)[:, np.newaxis]
    truth, table = planted((200, 200), np.ones(3), 0.4, noise)
    rows, columns = np.nonzero(np.isnan(table))
    mean, variance = fit(table)[0].forecast(rows, columns)
    fresh = (truth + noise * np.random.default_rng(1).normal(size=truth.shape))[rows, columns]
    for group in rows < 100, rows >= 100:
        assert rms(((fresh - mean) / np.sqrt(variance))[group]) == pytest.approx(1, abs=0.15)


@pytest.fixture(scope="module")
def choosy():
    """Users of two kinds, who mostly rate their own kind of item and like that kind better."""
    rng = np.random.default_rng(0)
    own = np.arange(1200)[:, np.newaxis] % 2 == np.arange(200) % 2
    truth = np.where(own, 4.0, 3.0)
    seen = rng.random(own.shape) < np.where(own, 0.1, 0.01)
    return truth, np.where(seen, truth + rng.normal(size=own.shape), np.nan)


def test_who_rated_what_is_used_for_known_users_and_new_ones(choosy):
    truth, table = choosy
    blind, aware = (fit(table[:1000], pattern=pattern)[0] for pattern in (False, True))
    assert rms(aware.to_dense() - truth[:1000]) < 0.7 * rms(blind.to_dense() - truth[:1000])
    errors = [rms(model.fold_in(Cells.of(table[1000:])) - truth[1000:]) for model in (aware, blind)]
    assert errors[0] < 0.7 * errors[1]


def test_a_pattern_that_says_nothing_is_not_paid_for():
    _, table = planted((500, 200), np.ones(3), 0.2, noise=0.5)
    assert fit(table, pattern=True)[0].new_row.pattern is None


@pytest.mark.parametrize("settings", [{}, {"rank": 3, "penalty": 0.1}])
def test_held_out_cells_shape_the_model_but_not_their_own_forecast(choosy, settings):
    cells = Cells.of(choosy[1]).take(np.random.default_rng(0).permutation(10_000))
    held_out = np.arange(0, 10_000, 20)
    raised = replace(cells, values=cells.values.copy())
    raised.values[held_out] += 2
    (model, forecast, _), (other, other_forecast, _) = (
        fit(given, held_out, pattern=True, **settings) for given in (cells, raised)
    )
    assert abs(np.mean(other_forecast.mean - forecast.mean)) < 0.02
    places = cells.rows[held_out], cells.columns[held_out]
    assert np.mean(other.forecast(*places).mean - model.forecast(*places).mean) > 0.1


@pytest.mark.parametrize("settings", [{}, {"rank": 3, "penalty": 0.1}])
def test_a_folded_in_row_depends_on_itself_alone(choosy, settings):
    table = choosy[1][:300].copy()
    table[0] = np.nan
    model, *_ = fit(table, pattern=True, **settings)
    batch = model.fold_in(Cells.of(table[:100]))
    np.testing.assert_allclose(model.fold_in(Cells.of(table[7:8]))[0], batch[7])
    assert rms(batch - model.to_dense()[:100]) < 0.15
    stranger = model.forecast(np.full(200, -1), np.arange(200))
    np.testing.assert_allclose(batch[0], stranger.mean)
    assert rms(batch[0] - model.to_dense()[1:].mean(axis=0)) < 0.05


def test_als_reaches_the_known_optimum_of_a_full_matrix():
    """With no gaps, the objective's minimum is the SVD with its values lowered by penalty √(mn)."""
    _, table = planted((60, 40), np.array([3, 2, 1]), 1.0, noise=0.1)
    U, s, Vt = np.linalg.svd(table, full_matrices=False)
    optimum = U[:, :3] * (s[:3] - 0.2 * np.sqrt(table.size)) @ Vt[:3]
    assert rms(fit(table, rank=3, penalty=0.2)[0].to_dense() - optimum) < 0.005


@pytest.mark.parametrize("max_iter", [1, 3, None])
def test_a_given_rank_is_kept_however_early_the_fit_stops(max_iter):
    _, table = planted((60, 40), np.ones(5), 0.7, noise=0.1)
    model, _, sweeps = fit(table, np.arange(0, 1000, 10), max_iter, rank=2)
    assert model.rank == np.linalg.matrix_rank(model.to_dense()) == 2
    assert sweeps == max_iter or max_iter is None


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (30, 1), (6, 5)])
@pytest.mark.parametrize("value", [0.0, 7.0])
def test_a_constant_matrix(shape, value):
    table = np.full(shape, value)
    model, *_ = fit(table, np.arange(9, table.size, 10), pattern=True)
    np.testing.assert_allclose(model.to_dense(), table, atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_a_handful_of_cells_settles_on_a_modest_answer(seed):
    _, table = planted((5, 12), np.ones(3), 0.15, seed=seed)
    assert np.abs(fit(table, pattern=True)[0].to_dense()).max() < 3 * np.nanmax(np.abs(table))


def test_threads_do_not_change_the_answer():
    _, table = planted((500, 300), np.ones(3), 0.4, noise=0.5)
    answers = []
    for threads in 1, 2:
        with threadpool_limits(threads):
            answers.append(fit(table)[0].factors()[0])
    assert np.array_equal(*answers)
