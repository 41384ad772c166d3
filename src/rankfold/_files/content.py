"""Open a file of any format as the rows that it holds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from rankfold._core.errors import InputError
from rankfold._core.settings import check_choice
from rankfold._files import workbook
from rankfold._files.arrays import holds_arrays, read_array
from rankfold._files.formats import STORED, read_stored
from rankfold._files.source import Source
from rankfold._files.stored import Bare
from rankfold._files.text.block import Block

_UNREAD = {
    **dict.fromkeys([".rds", ".rda", ".rdata"], "R's own"),
    **dict.fromkeys([".h5", ".hdf", ".hdf5", ".h5ad"], "the HDF"),
    **dict.fromkeys([".sqlite", ".sqlite3"], "the SQLite"),
    **dict.fromkeys([".pkl", ".pickle"], "Python's pickle"),
    **dict.fromkeys([".mdb", ".accdb"], "the Access"),
    **dict.fromkeys([".doc", ".docx"], "the Word"),
    **{".nc": "the NetCDF", ".orc": "the ORC", ".avro": "the Avro", ".dbf": "the dBase"},
    **{".pdf": "the PDF", ".json": "the JSON", ".por": "SPSS's portable", ".duckdb": "the DuckDB"},
    **{".zst": "the Zstandard", ".7z": "the 7-Zip", ".rar": "the RAR", ".tar": "the tar"},
}


def read_content(
    source: Source,
    *,
    header: bool | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    variable: str | None = None,
    missing: Sequence[str] = (),
    keep_totals: bool = False,
) -> Any:
    """The file's `Rows`, or its sparse matrix."""
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if not isinstance(sep, str | None) or re.search(r'^$|["\r\n\0]', str(sep)):
        raise InputError(f"sep must be what stands between cells, such as ';', not {sep!r}.")
    if source.suffix in _UNREAD:
        raise InputError(
            f"{source.name} is in {_UNREAD[source.suffix]} format, which rankfold does not read. "
            "Save its table as CSV or Parquet, or as JSON Lines under the suffix .jsonl."
        )
    if not (source.data or source.folder):
        raise InputError(f"{source.name} is empty.")
    if holds_arrays(source):
        X = read_array(source, variable)
        return X if hasattr(X, "tocsr") else Bare.of(X, source.name, source.suffix)
    if source.suffix in STORED:
        return read_stored(source)
    if workbook.is_workbook(source):
        return workbook.read_workbook(source, sheet, header, decimal, missing, keep_totals)
    if sheet is not None:
        raise InputError(f"{source.name} is text, and has no sheet {sheet!r}.")
    # Its detectors are slow to import, and other formats have no use for them.
    from rankfold._files.text.delimited import read_delimited

    grid = read_delimited(source, encoding, sep, decimal)
    return Block.of(grid, header, decimal, missing, keep_totals)
