"""What is particular to a device: its settings, its kernels, and the traffic to it."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
from back_ends import DEVICES, on, table
from numpy.testing import assert_allclose, assert_array_equal

import rankfold as rf
from rankfold._approximate import half_precision, rank_choice
from rankfold._core.elsewhere import fetch
from rankfold._engine import device, fusion, libraries
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.places import admit
from rankfold._pursuit import dual, primal
from rankfold._pursuit.douglas_rachford import Iterate
from rankfold._pursuit.program import Program
from rankfold._pursuit.step import Step, _advance, _read_box, advance, read_box

FORMULAS = {
    "advance": (_advance, advance, Step(0.5, 1.1, 0.7, 0.9, 0.2, 1.3)),
    "read_box": (_read_box, read_box, Step(0.5, 1.0, 0.7, 1.0, np.inf, 1.0)),
    "census": (primal._census, primal.census, (2.0, 1.5)),
    "shrink": (primal._shrink, primal.shrink, (2.0, 0.3, 0.1)),
    "into_box": (dual._into_box, dual.into_box, (0.5, 1 / 3)),
}


def cells(rule, shape):
    """The matrix with gaps is the second, or else the only one."""
    rng, count = np.random.default_rng(0), rule.__code__.co_argcount - 1
    blocks = [rng.standard_normal(shape, kind) for kind in ("f4", "f8", "f4")[:count]]
    blocks[min(1, count - 1)][rng.random(shape) < 0.1] = np.nan
    return blocks


@pytest.mark.parametrize("name", FORMULAS)
@on(*DEVICES)
def test_a_formula_is_as_in_memory(place, name):
    rule, step, scalars = FORMULAS[name]
    # On a GPU, more cells than there are threads.
    blocks = cells(rule, (1501, 1501 if place.name in ("cuda", "cupy") else 3))
    there = [admit(place.put(block.copy())).values for block in blocks]
    assert_allclose(sum_blocks(step, there, scalars), step(*blocks, scalars), rtol=1e-9)
    assert_allclose(fetch(there[0]), blocks[0], atol=1e-6)
    assert libraries._PyTorch.compiles


@pytest.mark.parametrize("name", FORMULAS)
def test_a_traced_formula_is_the_formula(name):
    rule, step, scalars = FORMULAS[name]
    found, blocks = fusion.trace(rule, type(scalars), len(scalars), True), cells(rule, (50, 3))
    scope = {"where": np.where, "absolute": abs}
    scope |= {f"x{k}": block.astype(float) for k, block in enumerate(blocks)}
    scope |= {f"s{k}": value for k, value in enumerate([*scalars, *found.constants])}
    exec("\n".join(found.lines), scope)
    assert_allclose([scope[term].sum() for term in found.terms], step(*blocks, scalars))
    assert_allclose(scope[found.value], blocks[0], atol=1e-6)


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("shape", [(260, 210), (30, 400)])
@on(*DEVICES)
def test_a_pursuit_that_keeps_its_summands_in_many_blocks_is_sound(
    place, shape, offset, monkeypatch
):
    monkeypatch.setattr(device, "_WORTH_KEEPING", 100)
    monkeypatch.setattr(device, "_FEW_CELLS", 2**13)
    monkeypatch.setattr(device, "_MOST_CELLS", 2**13)
    X = table(shape, spikes=0.02) + offset
    proof, expected = (
        rf.robust_pca(M, scale=None, center=None).certificate for M in (place.put(X), X)
    )
    assert proof.optimal
    assert proof.objective == pytest.approx(expected.objective, abs=0.1)
    Y = place.take(proof.dual)
    assert np.linalg.norm(Y, 2) <= 1
    assert proof.lower_bound == pytest.approx(np.vdot(Y, X), rel=1e-9)


@on(*DEVICES)
def test_a_spectrum_is_bounded_only_from_above(place):
    A = np.random.default_rng(0).normal(size=(60, 300))
    gram, top = admit(place.put(A.T @ A)).values, np.linalg.norm(A, 2) ** 2
    assert gram.spectrum_is_below(top * (1 + 1e-9))
    assert not gram.spectrum_is_below(top * (1 - 1e-9))


@on(*DEVICES)
def test_a_large_gram_matrix_is_whole(place):
    A = np.random.default_rng(0).normal(size=(3, 2100))
    assert_allclose(
        sum_blocks(lambda A: A.T @ A, [admit(place.put(A)).values]), A.T @ A, atol=1e-13
    )


@on("strict", "cuda", "cupy")
@pytest.mark.parametrize(("kept", "most"), [(False, 1), (True, 2)])
def test_a_step_reads_back_once_or_twice(place, kept, most, monkeypatch):
    monkeypatch.setattr(device, "_WORTH_KEEPING", 1000 if kept else 2**30)
    monkeypatch.setattr(device, "_FEW_CELLS", 2**14)
    state = Iterate(
        Program.of(admit(place.put(table((600, 120), spikes=0.02))).values), None, False
    )
    for _ in range(5):
        state.advance()
    reads, read = [], device.to_numpy
    monkeypatch.setattr(device, "to_numpy", lambda X: reads.append(1) or read(X))
    monkeypatch.setattr(device.OnDevice, "__float__", lambda X: float(X.fetch()))
    state.advance()
    assert len(reads) == most


@on("cuda")
def test_a_step_moves_few_bytes(place):
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    X, counts = place.put(table((6000, 3000), spikes=0.02)), Counter()

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
            result = operation(*args, **(kwargs or {}))
            if not operation.is_view:
                tensors = filter(torch.is_tensor, tree_leaves((args, kwargs, result)))
                counts.update(operations=1, bytes=sum(t.nbytes for t in {*tensors}))
            return result

    state = Iterate(Program.of(admit(X).values), None, False)
    for _ in range(5):
        state.advance()
    with Counting():
        state.advance()
    # The fused kernels are not among these: they read W, M and L, and write W and read it again.
    assert counts["operations"] < 30
    assert counts["bytes"] / X.numel() + 24 < 40


@contextmanager
def loose_products(place, how):
    import torch

    if how == "autocast":
        with torch.autocast("cpu" if place.name == "torch" else "cuda"):
            yield lambda: torch.is_autocast_enabled("cpu" if place.name == "torch" else "cuda")
        return
    ends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    try:
        if how == "by back end":
            ends[0].fp32_precision, ends[1].fp32_precision = "tf32", "bf16"
            yield lambda: [end.fp32_precision for end in ends] == ["tf32", "bf16"]
        else:
            torch.set_float32_matmul_precision(how)
            yield lambda: torch.get_float32_matmul_precision() == how
    finally:
        torch.set_float32_matmul_precision("highest")


def answers(place):
    X = table((400, 100), spikes=0.02)
    split = rf.robust_pca(place.put(X), max_iter=200)
    fits = [rf.svd(place.put(A.astype(np.float32)), 3) for A in (X, table((600, 500)))]
    return [place.take(A) for A in (split.low_rank, *(fit.to_dense() for fit in fits))]


@pytest.mark.parametrize("how", ["high", "medium", "by back end", "autocast"])
@on("torch", "cuda")
def test_pytorch_s_precision_settings_change_nothing_and_are_kept(place, how):
    expected = answers(place)
    with loose_products(place, how) as still_set:
        found = answers(place)
        assert still_set()
        with admit(place.put(table())).values.library.exact():
            assert not still_set()
    for ours, truth in zip(found, expected, strict=True):
        assert_array_equal(ours, truth)


@on(*DEVICES)
def test_rows_are_grouped_where_they_are(place):
    X, (groups, signs) = table(), rank_choice._draw(300, 70, np.random.default_rng(0))
    expected = np.zeros((71, 20))
    np.add.at(expected, groups, signs[:, np.newaxis] * X)
    found = sum_blocks(rank_choice._group_rows, [admit(place.put(X)).values, groups, signs], 71)
    assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("view", ["turned", "strided"])
@on("torch", "cuda", "cupy")
def test_a_view_is_as_its_copy(place, view):
    X = table((120, 60), spikes=0.02).astype(np.float32)
    there, here = (A.T if view == "turned" else A[::2, 1::3] for A in (place.put(X), X))
    assert_allclose(rf.svd(there, 3).values, rf.svd(here, 3).values, rtol=1e-5)
    ours, expected = (rf.robust_pca(A).certificate.objective for A in (there, here))
    assert ours == pytest.approx(expected, rel=1e-4)


@on("torch", "cuda")
def test_a_result_made_in_inference_mode_is_read_outside_it(place):
    import torch

    X = table(spikes=0.02)
    with torch.inference_mode():
        fit = rf.robust_pca(place.put(X))
    assert_array_equal(place.take(fit.outliers), rf.robust_pca(X).outliers)


@on("cuda")
def test_without_triton_the_answer_is_the_same(place, monkeypatch):
    X = table(spikes=0.02)
    expected = rf.robust_pca(place.put(X)).certificate.objective
    monkeypatch.setattr(libraries._PyTorch, "compiles", True)
    monkeypatch.setattr(fusion, "for_triton", lambda _: __import__("no_triton"))
    with pytest.warns(rf.DataWarning, match="will be slower"):
        assert rf.robust_pca(place.put(X)).certificate.objective == pytest.approx(expected)


@on(*DEVICES)
def test_blocks_fit_the_free_memory(place, monkeypatch):
    monkeypatch.setattr(device, "_FEW_CELLS", 2**8)
    for free, count in [(2**16, 6), (2**17 - 1, 6), (2**17, 3), (2**30, 1)]:
        X = admit(place.put(table())).values
        monkeypatch.setattr(X.library, "free_bytes", lambda _, free=free: free)
        assert len(sum_blocks(lambda block: [len(block)], [X], min_rows=1)) == count


@on("cupy")
def test_cupy_s_tf32_changes_nothing(place):
    from cupy import _core as core

    expected, A = answers(place), place.put(table((256, 256)).astype(np.float32))
    exact, tf32 = A @ A, 7
    core.set_compute_type(np.float32, tf32)
    try:
        found, loose = answers(place), A @ A
    finally:
        core.set_compute_type(np.float32, 1)
    assert (loose != exact).any()
    for ours, truth in zip(found, expected, strict=True):
        assert_array_equal(ours, truth)


PLACES = np.arange(1.0, 264)
SPECTRA = {
    "1/i": (1 / PLACES, True),
    "1/√i": (PLACES**-0.5, True),
    "exact": (np.maximum(11 - PLACES, 0), True),
    "flat": (1 - PLACES / 1000, False),
    "one huge value": (np.where(PLACES == 1, 1e5, 1 / PLACES), False),
}


@pytest.mark.parametrize("form", ["float64", "float32", "wide and centred"])
@pytest.mark.parametrize("spectrum", SPECTRA)
@on("torch", "cuda", "cupy")
def test_a_float16_copy_gives_the_true_values_or_gives_way(place, spectrum, form, monkeypatch):
    monkeypatch.setattr(half_precision, "on_gpu", lambda X: hasattr(X, "library"))
    monkeypatch.setattr(half_precision, "_LEAST_CELLS", 0)
    used, search = [], half_precision.search
    monkeypatch.setattr(
        half_precision, "search", lambda *given: used.append(search(*given)) or used[0]
    )
    (s, suits), rng, wide = SPECTRA[spectrum], np.random.default_rng(0), form.startswith("wide")
    U, V = (np.linalg.qr(rng.normal(size=(side, len(s)))).Q for side in (501, len(s)))
    X = 1e3 * (U * s) @ V.T
    X = X.T + 5 if wide else X.astype(form)
    fit = rf.svd(given := place.put(X), 10, center=wide)
    truth = np.linalg.svd(X - wide * X.mean(axis=0, dtype=float), compute_uv=False)
    assert (used[0] is not None) == suits
    assert_allclose(fit.values, truth[:10], rtol=1e-6)
    assert fit.error == pytest.approx(
        np.hypot.reduce(truth[10:]) / np.hypot.reduce(truth), 1e-4, 1e-12
    )
    assert_allclose(fit.right @ fit.right.T, np.eye(10), atol=1e-6)
    scores = place.take(fit.scores)
    assert_allclose(place.take(fit.project(given)), scores, atol=3e-6 * abs(scores).max())
