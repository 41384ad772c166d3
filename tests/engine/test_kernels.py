"""Compiled code: when it is compiled again, and the parts written in LLVM's terms."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from rankfold._engine import intrinsics
from rankfold._engine.intrinsics import add_terms, add_tile, zero_terms
from rankfold._engine.jit import kernel

SOURCES = {
    "__init__": "",
    "words": "NAME = 'a'",
    "far": "from rankfold._engine.jit import inner\n@inner\ndef far(): return 1",
    "near": "from rankfold._engine.jit import inner\nfrom toy.far import far\n"
    "@inner\ndef near(): return far()",
    "top": "from rankfold._engine.jit import kernel\nfrom toy import near, words\n"
    "@kernel\ndef top(): return near.near()",
}


def test_a_cached_kernel_follows_edits_to_what_it_calls_and_no_others(tmp_path):
    (package := tmp_path / "toy").mkdir()
    for name, source in SOURCES.items():
        (package / f"{name}.py").write_text(source)

    def answer_and_hits(edited, old, new):
        (package / f"{edited}.py").write_text(SOURCES[edited].replace(old, new))
        program = "from toy.top import top; print(top(), len(top.stats.cache_hits))"
        own = {"PYTHONDONTWRITEBYTECODE": "1", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        settings = {"cwd": tmp_path, "env": os.environ | own}
        return subprocess.check_output([sys.executable, "-c", program], **settings).split()

    assert answer_and_hits("far", "1", "1") == [b"1", b"0"]
    assert answer_and_hits("words", "a", "b") == [b"1", b"1"]
    assert answer_and_hits("far", "1", "2") == [b"2", b"0"]
    for files, spoil in ("*.nbi", lambda _: b""), ("*.nbc", _without_machine_code):
        for file in tmp_path.rglob(files):
            file.write_bytes(spoil(file.read_bytes()))
        assert answer_and_hits("words", "a", "b") == [b"2", b"0"]
        assert answer_and_hits("words", "a", "b") == [b"2", b"1"]


def _without_machine_code(kept):
    """Zeros in the middle, as a power cut may leave, in a file that still unpickles."""
    middle = len(kept) // 8
    return kept[:middle] + bytes(1024) + kept[middle + 1024 :]


def test_a_warm_cache_serves_where_nothing_can_be_written(tmp_path):
    (tmp_path / "toy.py").write_text(
        "from rankfold._engine.jit import kernel\n@kernel\ndef one(): return 1"
    )
    refuse = "import tempfile\ndef no(*_, **__): raise OSError\ntempfile.TemporaryFile = no\n"
    program = "from toy import one; one(); print(len(one.stats.cache_hits))"
    hits = [
        int(subprocess.check_output([sys.executable, "-c", first + program], cwd=tmp_path))
        for first in (refuse, "", refuse)
    ]
    assert hits == [0, 0, 1]


def test_a_function_without_a_module_still_compiles():
    made = {}
    exec("def double(x): return 2 * x", made)
    assert numba.njit(made["double"])(2) == 4


def test_other_code_keeps_its_own_cache_locators(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "InTreeCacheLocator")
    kernel(lambda: 0)
    assert numba.config.CACHE_LOCATOR_CLASSES == "InTreeCacheLocator"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tile_is_as_in_plain_code(dtype):
    compiled = numba.njit(lambda V, p, w, c, i, j, out, e: add_tile(V, p, w, c, i, j, out, e))
    rng = np.random.default_rng(0)
    V, weights, start = (rng.standard_normal(shape, dtype) for shape in [(30, 16), 12, (18, 16)])
    picks = rng.integers(30, size=12)
    for count, i, j in [(0, 0, 0), (1, 8, 0), (12, 0, 8), (7, 8, 8)]:
        found, expected = start.copy(), start.copy()
        compiled(V, picks, weights, count, i, j, found, 17)
        intrinsics.plain_add_tile(V, picks, weights, count, i, j, expected, 17)
        np.testing.assert_allclose(found, expected, atol=100 * np.finfo(dtype).eps)


def test_terms_add_as_in_plain_code():
    left, right = (1.5, np.inf, -2.0), (2.25, 1.0, np.nan)
    found = numba.njit(lambda a, b: (add_terms(a, b), zero_terms(b)))(left, right)
    expected = intrinsics.plain_add_terms(left, right), intrinsics.plain_zero_terms(right)
    np.testing.assert_array_equal(found, expected)
