"""Matrices without labels: NumPy, MATLAB, Matrix Market and Octave files."""

from __future__ import annotations

import io
import re
from typing import IO, Any, BinaryIO

import numpy as np

from rankfold._core.elsewhere import Elsewhere
from rankfold._core.errors import InputError
from rankfold._core.settings import check_memory
from rankfold._files.matlab import OCTAVE, matlab_variables, octave_variables
from rankfold._files.source import Source, reading

_FORMATS = {".npy": "NumPy", ".npz": "NumPy", ".mat": "MATLAB", ".mtx": "Matrix Market"}
_PIECE_BYTES = 2**26
_COMMENTS = re.compile(rb"\A(?:\s*%.*)*")
# A sparse matrix costs memory for each row and column, whether or not it has a cell there.
_FREE_SIDE, _SIDE_A_CELL = 2**22, 1000


def holds_arrays(source: Source) -> bool:
    if OCTAVE.match(source.data):
        return True
    # `save -ascii` writes plain rows of numbers, under the name .mat too.
    return b"\0" in source.data[:128] if source.suffix == ".mat" else source.suffix in _FORMATS


def read_array(source: Source, variable: str | None) -> Any:
    """The matrix named, or the file's only one: an array, or a SciPy sparse matrix."""
    kind = "an Octave text" if OCTAVE.match(source.data) else f"a {_FORMATS[source.suffix]}"
    with reading(source.name, f"{kind} file"):
        found = _variables(source)
        # SciPy trusts the indices of a compressed matrix, and a file's may point anywhere.
        for X in found.values():
            if hasattr(X, "check_format"):
                X.check_format(full_check=True)
    X = _chosen(found, source, variable)
    if hasattr(X, "nnz") and max(X.shape) > _FREE_SIDE + _SIDE_A_CELL * X.nnz:
        raise InputError(
            f"{source.name} claims the shape {X.shape[0]:,} × {X.shape[1]:,} for {X.nnz:,} cells, "
            f"which would take {8e-9 * X.shape[0] * X.shape[1]:,.1f} GB in full. Correct its "
            "shape, or list its cells as user, item, rating rows."
        )
    return X


def _chosen(found: dict[str, Any], source: Source, variable: str | None) -> Any:
    matrices = {name: X for name, X in found.items() if X.dtype.kind in "biuf" and X.ndim == 2}
    if not matrices:
        held = ", ".join(f"{X.dtype} of shape {X.shape}" for X in found.values()) or "nothing"
        raise InputError(f"{source.name} has no matrix of real numbers: it holds {held}.")
    if variable not in (None, *matrices):
        raise InputError(f"{source.name} has no matrix {variable!r}, only {list(matrices)}.")

    def standing(name: str) -> tuple[bool, ...]:
        """MATLAB's scalars and vectors come last, and a variable before what is inside another."""
        inside = re.search("[.({]", name) and source.suffix != ".npz"
        return name == variable, min(matrices[name].shape) > 1, not inside

    first = max(map(standing, matrices))
    if len(names := [name for name in matrices if standing(name) == first]) > 1:
        raise InputError(f"{source.name} holds the matrices {names}. Choose one with --variable.")
    return matrices[names[0]]


def _variables(source: Source) -> dict[str, Any]:
    if OCTAVE.match(source.data):
        return dict(octave_variables(source.data.decode()))
    if source.suffix == ".mat":
        return dict(matlab_variables(source.data))
    stream = io.BytesIO(source.data)
    if source.suffix == ".npy":
        return {"": np.lib.format.read_array(stream, allow_pickle=False)}
    if source.suffix == ".npz":
        archive = open_archive(stream, source.name)
        if not {"format", "shape", "data"} <= set(archive):
            return dict(archive)
        from scipy.sparse import load_npz

        return {"": load_npz(stream)}
    from scipy.io import mmread

    return {"": mmread(io.BytesIO(_sound_market(source.data)), spmatrix=False)}


def _sound_market(data: bytes) -> bytes:
    """SciPy's reader stops at the first mark that it does not expect, and so takes 1,5 for 1.

    It also crashes on a NUL, or on an unfinished last line.
    """
    head = _COMMENTS.findall(data, 0, 2**20)[0]
    banner, cells = head.lstrip().partition(b"\n")[0].lower(), data[len(head) :]
    marks = cells.translate(None, b"0123456789 \t\r\n")
    if stray := marks.translate(None, b"+-.eEnNaAiIfFty")[:1]:
        raise ValueError(f"it has {stray.decode('latin-1')!r} among its numbers")
    if b"coordinate" in banner:
        value = b"" if b"pattern" in banner else rb"[ \t]+\S+" * (1 + (b"complex" in banner))
        entries = re.match(rb"\s*.*(?:\s*\d+[ \t]+\d+" + value + rb"[ \t\r]*(?:\n|\Z))*+\s*", cells)
        if entries and (line := cells[entries.end() :][:40].partition(b"\n")[0].strip()):
            raise ValueError(f"the line {line.decode()!r} is not what its header promises")
    if marks.translate(None, b"+-"):
        data = re.sub(rb"(?i)(unsigned-)?integer", b"real", head, count=1) + cells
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
