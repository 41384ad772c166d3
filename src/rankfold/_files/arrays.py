"""Matrices without labels: NumPy, MATLAB, Matrix Market and Octave files."""

from __future__ import annotations

import io
import re
from typing import IO, Any, BinaryIO

import numpy as np

from rankfold._core.elsewhere import Elsewhere
from rankfold._core.errors import InputError
from rankfold._core.settings import check_memory
from rankfold._files.source import Source, reading

_FORMATS = {".npy": "NumPy", ".npz": "NumPy", ".mat": "MATLAB", ".mtx": "Matrix Market"}
_PIECE_BYTES = 2**26
_COMMENTS = re.compile(rb"\A(?:\s*%.*)*")
_OCTAVE = re.compile(rb"(?:[#%].*\s*){0,5}?[#%] name: .*\s*[#%] type: ")


def holds_arrays(source: Source) -> bool:
    if _OCTAVE.match(source.data):
        return True
    # `save -ascii` writes plain rows of numbers, under the name .mat too.
    return b"\0" in source.data[:128] if source.suffix == ".mat" else source.suffix in _FORMATS


def read_array(source: Source, variable: str | None) -> Any:
    """The matrix named, or the file's only one: an array, or a SciPy sparse matrix."""
    if _OCTAVE.match(source.data):
        with reading(source.name, "an Octave text file"):
            found = _octave_variables(source.data.decode())
    else:
        with reading(source.name, f"a {_FORMATS[source.suffix]} file"):
            found = _variables(source)
            # SciPy trusts the indices of a compressed matrix, and a file's may point anywhere.
            for X in found.values():
                if hasattr(X, "check_format"):
                    X.check_format(full_check=True)
    matrices = {name: X for name, X in found.items() if X.dtype.kind in "biuf" and X.ndim == 2}
    if variable is not None:
        if variable not in matrices:
            raise InputError(f"{source.name} has no matrix {variable!r}, only {list(matrices)}.")
        return matrices[variable]
    # MATLAB stores scalars and vectors with two dimensions too.
    names = [name for name, X in matrices.items() if min(X.shape) > 1] or list(matrices)
    if len(names) > 1:
        raise InputError(f"{source.name} holds the matrices {names}. Choose one with --variable.")
    if not names:
        held = ", ".join(f"{X.dtype} of shape {X.shape}" for X in found.values()) or "nothing"
        raise InputError(f"{source.name} has no matrix of real numbers: it holds {held}.")
    return matrices[names[0]]


def _variables(source: Source) -> dict[str, Any]:
    stream = io.BytesIO(source.data)
    if source.suffix == ".npy":
        return {"": np.lib.format.read_array(stream, allow_pickle=False)}
    if source.suffix == ".npz":
        archive = open_archive(stream, source.name)
        if not {"format", "shape", "data"} <= set(archive):
            return dict(archive)
        from scipy.sparse import load_npz

        return {"": load_npz(stream)}
    import scipy.io

    if source.suffix == ".mtx":
        return {"": scipy.io.mmread(io.BytesIO(_sound_market(source.data)), spmatrix=False)}
    if source.data.startswith(b"MATLAB 7.3"):
        raise InputError(f"{source.name} is in MATLAB's 7.3 format. Save it with the flag -v7.")
    found = scipy.io.loadmat(stream, spmatrix=False)
    return {name: X for name, X in found.items() if not name.startswith("__")}


def _sound_market(data: bytes) -> bytes:
    """SciPy's reader takes 1,5 for 1, and crashes on a NUL or on an unfinished last line."""
    cells = data[len(_COMMENTS.findall(data, 0, 2**20)[0]) :]
    if stray := cells.translate(None, b"0123456789+-.eE \t\r\nnNaAiIfFty")[:1]:
        raise ValueError(f"it has {stray.decode('latin-1')!r} among its numbers")
    return data if data.endswith(b"\n") else data + b"\n"


def open_archive(file: BinaryIO, name: str) -> Any:
    """Open an .npz file without pickle, if what it unpacks to fits in memory."""
    archive: Any = np.lib.npyio.NpzFile(file, allow_pickle=False)
    size = sum(member.file_size for member in archive.zip.infolist())
    check_memory(size, f"Unpacking {name}", "Use a larger machine.")
    return archive


def write_array(file: IO[bytes], array: Any) -> None:
    """Write an array from any place as .npy, holding only a piece of it at a time."""
    if not isinstance(array, Elsewhere):
        np.lib.format.write_array(file, array, allow_pickle=False)
        return
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(file, header)
    step = max(_PIECE_BYTES * len(array) // max(array.size * array.itemsize, 1), 1)
    for first in range(0, len(array), step):
        file.write(array.fetch(np.arange(first, min(first + step, len(array)))).tobytes())


def _octave_variables(text: str) -> dict[str, Any]:
    """The real matrices, full or sparse, that Octave's `save -text` wrote."""
    found: dict[str, Any] = {}
    for part in re.split(r"^[#%] name: ", text, flags=re.MULTILINE)[1:]:
        name, _, body = part.partition("\n")
        about = dict(re.findall(r"^[#%] (\w+): (.*?)\s*$", body, flags=re.MULTILINE))
        kind = about["type"].removeprefix("global ")
        if not kind.endswith("matrix") or re.search("complex|permutation|null", kind):
            continue
        words = re.sub(r"(?m)^[#%].*", "", body).replace("NA", "nan").split()
        values = np.array(words, dtype=float)
        shape = int(about.get("rows", 0)), int(about.get("columns", 0))
        if "ndims" in about:
            count = int(about["ndims"])
            matrix = values[count:].reshape(values[:count].astype(int), order="F")
        elif "sparse" in kind:
            from scipy.sparse import coo_array

            rows, columns, cells = values.reshape(int(about["nnz"]), 3).T
            matrix = coo_array((cells, (rows.astype(int) - 1, columns.astype(int) - 1)), shape)
        elif "diagonal" in kind:
            matrix = np.zeros(shape)
            np.fill_diagonal(matrix, values)
        else:
            matrix = values.reshape(shape)
        found[name.strip()] = matrix
    return found
