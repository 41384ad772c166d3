"""Open any file of numbers as what it holds: a block of cells, a data frame or a matrix."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from rankfold._core.errors import InputError
from rankfold._core.settings import check_choice
from rankfold._files import workbook
from rankfold._files.arrays import holds_arrays, read_array
from rankfold._files.source import Source, reading
from rankfold._files.text.block import find_block
from rankfold._files.text.delimited import read_delimited


def read_content(
    source: Source,
    *,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    variable: str | None = None,
) -> Any:
    """A `Block` for text and workbooks, a DataFrame for Parquet, else an array or sparse matrix."""
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if not source.data:
        raise InputError(f"{source.name} is empty.")
    if holds_arrays(source):
        return read_array(source, variable)
    if source.suffix in {".parquet", ".pq"}:
        from pyarrow import parquet

        with reading(source.name, "a Parquet file"):
            return parquet.ParquetFile(pa.BufferReader(source.data)).read().to_pandas()
    if workbook.is_workbook(source):
        return find_block(workbook.read_workbook(source, sheet, decimal), header, decimal)
    if sheet is not None:
        raise InputError(f"{source.name} is text, and has no sheet {sheet!r}.")
    return find_block(read_delimited(source, encoding), header, decimal)
