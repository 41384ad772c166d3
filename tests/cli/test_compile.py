"""`rankfold compile`, in processes that have compiled nothing yet."""

import os
import subprocess
import sys

UNREACHED = """
import gc, importlib, pkgutil, numba, rankfold
from rankfold._cli import main

assert main(["compile"]) == 0
for module in pkgutil.walk_packages(rankfold.__path__, "rankfold."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
functions = [each for each in gc.get_objects() if type(each) is numba.core.registry.CPUDispatcher]
kernels = [each for each in functions if each.targetoptions.get("nogil")]
assert len(kernels) > 30
# These two are compiled with `solve_span`, and then loaded alone only on a cluster.
kernels = [each for each in kernels if each.__name__ not in ("_gather", "_finish")]
unreached = [each for each in kernels if not each.signatures]
assert not unreached, f"Add a job to _cli/examples.py that reaches {unreached}"
"""


def test_the_examples_reach_every_kernel():
    ran = subprocess.run([sys.executable, "-c", UNREACHED], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert "The compiled code is in:\n  " in ran.stdout


def test_a_cache_that_cannot_be_written_is_an_error(tmp_path):
    (file := tmp_path / "file").touch()
    program = (
        "from rankfold._cli import examples, main\n"
        "examples.EXAMPLES[:] = [examples.sparse_matrices]\n"
        "raise SystemExit(main(['compile']))"
    )
    settings = {"capture_output": True, "env": os.environ | {"NUMBA_CACHE_DIR": str(file)}}
    ran = subprocess.run([sys.executable, "-c", program], text=True, **settings)
    assert ran.returncode == 2
    assert f"Cannot write to {file}" in ran.stderr
