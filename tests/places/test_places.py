"""Every place gives the answer that memory gives, and keeps its large results."""

import gc
import os
import pickle
import platform
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from back_ends import chunked, mapped, table
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import rankfold as rf
from rankfold._approximate.top_spectrum import estimate_from_top
from rankfold._core.convergence import Monitor
from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import is_mapped, sum_blocks
from rankfold._engine.linalg import thin_qr
from rankfold._engine.places import admit

SVD_CASES = {
    "rank": (table(), {"rank": 2}),
    "error": (table() + 5, {"error": 0.1, "center": True}),
    "automatic": (table() + 1e6, {"center": True}),
    "exact": (table(noise=0), {}),
    "float32": (table().astype(np.float32), {"rank": 3, "center": True}),
    "integers": (table().round().astype(np.int64), {"rank": 3}),
    "huge": (table() * 1e200, {"rank": 2}),
    "krylov": (table((600, 500)), {"rank": 2, "center": True}),
    "wide": (table((20, 300)) + 1e4, {"center": True}),
    "scaled": (table() * np.logspace(0, 6, 20), {"center": True, "scale": "sd"}),
    "copies": (table()[:, [*range(20), *range(8)]], {}),
    "zeros": (np.zeros((30, 4)), {}),
}


@pytest.mark.parametrize("case", SVD_CASES)
def test_svd_is_as_in_memory(place, case):
    X, settings = SVD_CASES[case]
    given = place.put(X)
    fit, expected = rf.svd(given, **settings), rf.svd(X, **settings)
    assert fit.rank == expected.rank
    assert fit.error == pytest.approx(expected.error, rel=1e-4, abs=1e-12)
    found = {
        "U": (place.take(fit.U), expected.U),
        "s": (place.small(fit.s), expected.s),
        "Vt": (place.small(fit.Vt), expected.Vt),
        "center": (place.small(fit.center), expected.center),
        "scale": (place.small(fit.scale), expected.scale),
        "scores": (place.take(fit.scores), expected.scores),
        "dense": (place.take(fit.to_dense()), expected.to_dense()),
        "project": (place.take(fit.project(given)), expected.project(X)),
    }
    for name, (ours, truth) in found.items():
        assert ours.dtype == truth.dtype, name
        assert_allclose(ours, truth, atol=1e-5 * np.abs(truth).max(initial=0), err_msg=name)
    assert_array_equal(place.get(given), X)


def test_robust_pca_is_as_in_memory(place, tmp_path):
    X = table(spikes=0.02)
    X[3, 4] = np.nan
    split, expected = rf.robust_pca(place.put(X), tol=1e-5), rf.robust_pca(X, tol=1e-5)
    assert split.certificate.optimal
    assert split.certificate.objective == pytest.approx(expected.certificate.objective, rel=1e-5)
    assert_allclose(place.take(split.low_rank), expected.low_rank, atol=1e-3)
    assert_allclose(place.take(split.sparse), expected.sparse, atol=1e-3)
    assert_allclose(place.take(split.certificate.dual), expected.certificate.dual, atol=1e-3)
    assert_array_equal(place.take(split.outliers), expected.outliers)
    assert expected.outliers.sum() > 50
    assert "3 shared patterns" in str(split)
    split.save(tmp_path / "model.npz")
    assert_array_equal(rf.load(tmp_path / "model.npz").sparse, place.take(split.sparse))


@pytest.mark.parametrize("solve", [rf.svd, rf.robust_pca])
def test_results_are_saved_and_reported(place, solve, tmp_path):
    if place.name in ("torch", "cuda"):
        pytest.skip("Drawing is slow, and the strict device is the harder case.")
    result = solve(place.put(table(spikes=0.02)))
    result.report(tmp_path / "report.html")
    assert "300 × 20" in (tmp_path / "report.html").read_text(encoding="utf-8")
    result.save(tmp_path / "model.npz")
    assert str(rf.load(tmp_path / "model.npz")) == str(result)


def test_projections_split_a_matrix_in_place(place, monkeypatch):
    rng = np.random.default_rng(0)
    L = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 80))
    monkeypatch.setattr("rankfold._pursuit.solver.Iterate", None)
    fit = rf.robust_pca(place.put(L + 20 * (rng.random(L.shape) < 0.03)), noise=0)
    assert_allclose(place.take(fit.low_rank), L, atol=1e-6)


def test_new_rows_stay_in_place(place):
    fit, expected = rf.svd(place.put(table()), 3), rf.svd(table(), 3)
    rows = table()[:5]
    rows[0, 1] = np.nan
    assert_allclose(place.take(fit.fold_in(place.put(rows))), expected.fold_in(rows))
    assert_allclose(place.take(fit.project(place.put(rows[0]))), expected.project(rows[0]))
    assert_allclose(fit.project(rows), expected.project(rows))
    with pytest.raises(rf.InputError, match="19 columns"):
        fit.project(place.put(rows[:, 1:]))


@pytest.mark.parametrize(("cell", "fault"), [(np.nan, "missing"), (np.inf, "infinite")])
def test_a_bad_cell_is_named(place, cell, fault):
    X = table()
    X[250, 7] = cell
    with pytest.raises(rf.InputError, match=f"row 250, column 7 is {fault}"):
        rf.svd(place.put(X), 2)


@pytest.mark.parametrize("kind", ["graded", "constant", "zero"])
def test_dependent_columns_get_an_orthonormal_basis(place, kind):
    rng = np.random.default_rng(0)
    graded = rng.normal(size=(90, 6)) * np.logspace(0, -20, 6) @ rng.normal(size=(6, 6))
    A = {"graded": graded, "constant": np.ones((90, 6)), "zero": np.zeros((90, 6))}[kind]
    Q, R = thin_qr(admit(place.put(A)).values)
    assert_allclose(fetch(Q).T @ fetch(Q), np.eye(6), atol=1e-13)
    assert_allclose(fetch(Q) @ R, A, atol=1e-13)


def test_svd_of_a_file_holds_a_small_part_of_it(tmp_path):
    X = mapped(table((200_000, 20)), tmp_path)
    rf.svd(X[:100], center=True)
    tracemalloc.start()
    fit = rf.svd(X, center=True)
    fit.fold_in(X[0]), fit.scores, fit.to_dense(), fit.project(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < fit.U.nbytes


@pytest.fixture
def each_iteration(monkeypatch):
    """Has a solver call back before each of its iterations."""

    def watch(callback):
        steps = Monitor.steps

        def watched(monitor):
            for step in steps(monitor):
                callback(step)
                yield step

        monkeypatch.setattr(Monitor, "steps", watched)

    return watch


@pytest.mark.filterwarnings("ignore::rankfold.ConvergenceWarning")
def test_a_long_solve_stays_flat(client, each_iteration, tmp_path):
    sizes = []

    def measure(step):
        tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        held = client.run(lambda dask_worker: dask_worker.state.nbytes)
        sizes.append((tasks, sum(held.values()), len(list(tmp_path.glob("rankfold-*")))))

    each_iteration(measure)
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        rf.robust_pca(chunked(table(noise=1, spikes=0.02)), noise=0, tol=1e-15, max_iter=200)
    assert len(sizes) == 200
    assert (np.max(sizes[100:], axis=0) <= 1.5 * np.max(sizes[:100], axis=0)).all()
    gc.collect()
    assert not list(tmp_path.glob("rankfold-*"))


@pytest.mark.filterwarnings("ignore::rankfold.ConvergenceWarning")
def test_a_killed_worker_changes_nothing(client, each_iteration):
    X, settings = chunked(table(noise=1, spikes=0.02)), {"noise": 0, "tol": 1e-15, "max_iter": 45}
    expected, killed = rf.robust_pca(X, **settings).sparse.compute(), []

    def kill(step):
        # After the first checkpoint, so that recovery must read it.
        if step == 40:
            held = client.run(lambda dask_worker: (dask_worker.state.nbytes, os.getpid()))
            killed.append(max(held.values())[1])
            os.kill(killed[0], 9)

    each_iteration(kill)
    assert_array_equal(rf.robust_pca(X, **settings).sparse.compute(), expected)
    client.wait_for_workers(2)
    assert killed[0] not in client.run(os.getpid).values()


def test_an_array_outlives_its_result_and_keeps_its_checkpoint(client, monkeypatch, tmp_path):
    monkeypatch.setattr("rankfold._engine.cluster._LINEAGE", 1)
    with dask.config.set({"rankfold.checkpoint-directory": str(tmp_path)}):
        doubled = 2 * rf.svd(chunked(table()), 3).to_dense()
    gc.collect()
    assert list(tmp_path.glob("rankfold-*"))
    assert_allclose(doubled.compute(), 2 * rf.svd(table(), 3).to_dense(), atol=1e-9)


def test_without_a_cluster_a_dask_array_goes_through_the_disk(monkeypatch):
    monkeypatch.setattr("rankfold._engine.places.current_client", lambda: None)
    X = np.ma.masked_greater(table(), 5)
    stored = admit(chunked(X)).values
    assert is_mapped(stored)
    assert_array_equal(stored, X.filled(np.nan))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It is glibc that maps temporaries.")
def test_a_worker_s_temporaries_use_the_same_pages_again(client):
    def faults(block):
        from resource import RUSAGE_THREAD, getrusage

        before = getrusage(RUSAGE_THREAD).ru_minflt
        np.abs(block - 1)
        return [getrusage(RUSAGE_THREAD).ru_minflt - before]

    assert all(client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_").values())
    counts = sum_blocks(faults, [admit(da.ones((20_000, 100), chunks=-1)).values])
    # Each of a block's two temporaries has some 250 pages.
    assert np.median(counts) < 50


def test_a_block_knows_its_rows(place):
    X = np.arange(200_000.0).reshape(-1, 2)
    values = admit(place.put(X)).values
    found = sum_blocks(lambda rows, X: [(rows, float(X.min()))], [range(len(X)), values])
    assert [row for rows, _ in found for row in rows] == list(range(len(X)))
    assert all(least == X[rows.start, 0] for rows, least in found)


def test_the_top_of_a_spectrum_is_read_in_place(place):
    X = table((400, 300))
    ours, expected = (
        estimate_from_top(admit(place.put(X)).values).choice,
        estimate_from_top(X).choice,
    )
    assert ours.rank == 3
    assert_allclose(ours.spectrum, expected.spectrum, rtol=1e-6)


def test_shared_storage_is_asked_for_only_when_a_checkpoint_is_due(client, monkeypatch, tmp_path):
    X, expected = chunked(table()), rf.svd(table(), 3).to_dense()
    with dask.config.set({"rankfold.checkpoint-directory": str(tmp_path / "not mounted")}):
        assert_allclose(rf.svd(X, 3).to_dense().compute(), expected, atol=1e-9)
    monkeypatch.setattr("rankfold._engine.cluster._LINEAGE", 2)
    monkeypatch.setattr(Client, "run", lambda *_: {"here": True, "far away": False})
    with pytest.warns(rf.DataWarning, match="rankfold.checkpoint-directory"):
        found = rf.svd(X, 3).to_dense()
    assert_allclose(found.compute(), expected, atol=1e-9)


def test_a_wide_array_is_split_as_in_memory(client):
    X = table(spikes=0.02).T
    given = da.from_array(X, (7, 200))
    split, expected = rf.robust_pca(given, tol=1e-5), rf.robust_pca(X, tol=1e-5)
    assert_allclose(split.low_rank.compute(), expected.low_rank, atol=1e-3)
    assert_array_equal(split.outliers.compute(), expected.outliers)
    assert_allclose(split.cleaned.compute(), expected.cleaned, atol=1e-2)
    assert_array_equal(pickle.loads(pickle.dumps(split)).outliers, expected.outliers)


def test_a_large_wide_array_is_split_but_not_fetched_for_its_findings(client, monkeypatch):
    monkeypatch.setattr("rankfold._core.elsewhere._SMALL_DASK", 1000)
    fit = rf.robust_pca(chunked(table((20, 60))), max_iter=200, tol=0.01)
    assert "best split" in str(fit)
    with pytest.raises(rf.InputError, match="Screening a wide matrix needs every row"):
        _ = fit.outliers


def test_a_pickled_result_holds_its_cells(client):
    fit = rf.svd(chunked(table()), 3)
    again = pickle.loads(pickle.dumps(fit))
    assert type(again.U) is np.ndarray
    assert_array_equal(again.U, fit.U.compute())


def sparse_chunks(X, kind=sparse.csr_array):
    return da.from_array(X, (150, 150)).map_blocks(kind, meta=kind((0, 0), dtype=X.dtype))


@pytest.mark.parametrize("cluster", [True, False])
@pytest.mark.parametrize(
    ("shape", "settings"),
    [((280, 30), {"center": True, "scale": "sd"}), ((30, 280), {"rank": 3, "center": True})],
)
def test_sparse_chunks_are_as_their_dense_array(request, monkeypatch, cluster, shape, settings):
    if cluster:
        request.getfixturevalue("client")
    else:
        monkeypatch.setattr("rankfold._engine.places.current_client", lambda: None)
    X = np.maximum(table(shape, noise=1), 0).round().astype(int)
    fit, expected = rf.svd(sparse_chunks(X), **settings), rf.svd(X, **settings)
    assert isinstance(fit.U, da.Array) == cluster
    assert fit.error == pytest.approx(expected.error)
    assert_allclose(fit.s, expected.s, rtol=1e-6)
    assert_allclose(fit.to_dense(), expected.to_dense(), atol=1e-2)
    assert_allclose(fit.project(sparse_chunks(X, sparse.csc_matrix)), expected.scores, atol=1e-2)


def test_sparse_chunks_of_an_exact_rank_leave_no_error(client):
    fit = rf.svd(sparse_chunks(np.kron(np.diag([1.0, 2]), np.ones((100, 5)))), 2)
    assert_allclose(fit.s, np.sqrt([2000, 500]))
    assert fit.error < 1e-12


def test_bad_sparse_chunks_are_refused(client):
    X = table()
    with pytest.raises(rf.InputError, match="sparse chunks"):
        rf.robust_pca(sparse_chunks(X))
    with pytest.raises(rf.InputError, match="says dense"):
        rf.svd(chunked(X).map_blocks(sparse.csr_array, meta=X[:0]), 2)
    X[250, 7] = np.nan
    with pytest.raises(rf.InputError, match="row 250, column 7 is missing"):
        rf.svd(sparse_chunks(X), 2)


def test_a_gram_matrix_that_stays_in_place_serves_the_rank_and_the_fit(place):
    X = (rf.lab.low_rank_matrix((900, 190), 3, factors="normal", noise=0.3) + 0.5).astype("f4")
    s = np.linalg.svd(X - X.mean(axis=0, dtype=float), compute_uv=False)
    for rank in None, 3:
        fit = rf.svd(place.put(X), rank, center=True)
        assert_allclose(place.small(fit.s), s[:3], rtol=1e-6)
