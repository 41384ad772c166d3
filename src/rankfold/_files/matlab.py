"""The matrices in MATLAB's and Octave's files, named as they would be typed: X, s.X, c{2}."""

from __future__ import annotations

import io
import math
import pickle
import re
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from rankfold._core.errors import missing_extra
from rankfold._core.settings import check_memory

OCTAVE = re.compile(rb"(?:[#%].*\s*){0,5}?[#%] name: .*\s*[#%] type: ")
# SciPy's reader trusts the file's type codes, and a damaged one kills the process that reads it.
_READER = """
import io, pickle, sys, scipy.io
found = scipy.io.loadmat(io.BytesIO(sys.stdin.buffer.read()), spmatrix=False)
pickle.dump(found, sys.stdout.buffer, protocol=5)
"""

Variables = Iterator[tuple[str, Any]]


def matlab_variables(data: bytes) -> Variables:
    if data.startswith(b"MATLAB 7.3"):
        yield from _hdf5_variables(data)
        return
    # -P keeps a scipy.py in the user's folder from being imported.
    ran = subprocess.run([sys.executable, "-P", "-c", _READER], input=data, capture_output=True)
    if ran.returncode:
        said = re.findall(r"\w+Error(: .*)\s*\Z", ran.stderr.decode(errors="replace"))
        raise ValueError("".join(["it is damaged", *said]))
    for name, value in pickle.loads(ran.stdout).items():
        yield from _unpacked(name, value)


def _unpacked(name: str, value: Any) -> Variables:
    if not hasattr(value, "dtype") or name.startswith("__"):
        return
    if value.dtype.names:
        for number, record in enumerate(value.ravel(order="F"), 1):
            owner = name if value.size == 1 else f"{name}({number})"
            for field in value.dtype.names:
                yield from _unpacked(f"{owner}.{field}", record[field])
    elif value.dtype == object:
        for number, cell in enumerate(value.ravel(order="F"), 1):
            yield from _unpacked(f"{name}{{{number}}}", cell)
    else:
        yield name, value


def _hdf5_variables(data: bytes) -> Variables:
    """MATLAB's -v7.3 is HDF5, with each matrix transposed and each struct a group."""
    try:
        import h5py
    except ImportError:
        raise missing_extra("A file in MATLAB's -v7.3 format", "matlab") from None

    def read(array: Any) -> np.ndarray:
        if array.external or array.is_virtual:
            raise ValueError("it keeps its numbers in another file")
        check_memory(array.nbytes, f"The variable {array.name}", "Save a part of it.")
        return array[()]

    with h5py.File(io.BytesIO(data)) as file:
        paths: list[str] = []
        file.visit(paths.append)
        for path in paths:
            item, name = file[path], path.replace("/", ".")
            kind = np.bytes_(item.attrs.get("MATLAB_class", b""))
            if path[0] == "#" or not re.fullmatch(rb"double|single|logical|u?int\d+", kind):
                continue
            if "MATLAB_sparse" in item.attrs and "data" in item:
                from scipy.sparse import csc_array

                cells, rows, starts = (read(item[part]) for part in ("data", "ir", "jc"))
                shape = int(item.attrs["MATLAB_sparse"]), len(starts) - 1
                yield name, csc_array((cells, rows.astype(int), starts.astype(int)), shape)
            elif isinstance(item, h5py.Dataset) and "MATLAB_empty" not in item.attrs:
                yield name, read(item).T


def octave_variables(text: str) -> Variables:
    """The real matrices, full or sparse, that Octave's `save -text` wrote."""
    parts = iter(re.split(r"^[#%] name: ", text, flags=re.MULTILINE)[1:])
    for part in parts:
        yield from _octave_value(part.partition("\n")[0].strip(), part, parts)


def _octave_value(name: str, part: str, following: Iterator[str]) -> Variables:
    """A struct's fields and a cell array's cells follow it, written just like variables."""
    body = part.partition("\n")[2]
    about = dict(re.findall(r"^[#%] (\w+): (.*?)\s*$", body, flags=re.MULTILINE))
    kind = about["type"].removeprefix("global ")
    words = re.sub(r"(?m)^[#%].*", "", body).replace("NA", "nan").split()
    count = int(about.get("ndims", 0))
    shape = [*map(int, words[:count] or (about.get("rows", 0), about.get("columns", 0)))]
    if kind == "cell":
        for number in range(1, math.prod(shape) + 1):
            yield from _octave_value(f"{name}{{{number}}}", _next(following), following)
    elif kind in ("scalar struct", "struct", "class", "function handle"):
        for _ in range(int(about.get("length", 0))):
            field = _next(following)
            yield from _octave_value(f"{name}.{field.split(maxsplit=1)[0]}", field, following)
    elif kind.endswith("matrix") and not re.search("complex|permutation|null", kind):
        values = np.array(words[count:], dtype=float)
        if "sparse" in kind:
            from scipy.sparse import coo_array

            rows, columns, cells = values.reshape(int(about["nnz"]), 3).T
            yield name, coo_array((cells, (rows.astype(int) - 1, columns.astype(int) - 1)), shape)
        elif "diagonal" in kind:
            check_memory(8.0 * math.prod(shape), f"The variable {name}", "Save it as sparse.")
            np.fill_diagonal(matrix := np.zeros(shape), values)
            yield name, matrix
        else:
            yield name, values.reshape(shape, order="F" if count else "C")


def _next(parts: Iterator[str]) -> str:
    if (part := next(parts, None)) is None:
        raise ValueError("it ends inside a struct or a cell array")
    return part
