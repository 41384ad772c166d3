"""Open any file of numbers as what it holds: a block of cells, a data frame or a matrix."""

from __future__ import annotations

from typing import Any

from rankfold._core.errors import InputError
from rankfold._core.settings import check_choice
from rankfold._files import workbook
from rankfold._files.arrays import holds_arrays, read_array
from rankfold._files.parquet import read_parquet
from rankfold._files.source import PARQUET, Source
from rankfold._files.text.block import find_block


def read_content(
    source: Source,
    *,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    variable: str | None = None,
    keep_totals: bool = False,
) -> Any:
    """A `Block` for text and workbooks, a DataFrame for Parquet, else an array or sparse matrix."""
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if not (source.data or source.folder):
        raise InputError(f"{source.name} is empty.")
    if holds_arrays(source):
        return read_array(source, variable)
    if source.suffix in PARQUET:
        return read_parquet(source)
    if workbook.is_workbook(source):
        grid = workbook.read_workbook(source, sheet, decimal)
    elif sheet is not None:
        raise InputError(f"{source.name} is text, and has no sheet {sheet!r}.")
    else:
        # Its detectors are slow to import, and other formats have no use for them.
        from rankfold._files.text.delimited import read_delimited

        grid = read_delimited(source, encoding, decimal)
    return find_block(grid, header, decimal, keep_totals)
