"""Row and column labels: taken off a data frame at the door, and put back on the way out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np

from rankfold._core.elsewhere import export
from rankfold._core.errors import InputError
from rankfold._core.parameters import Saved
from rankfold._core.wording import label

if TYPE_CHECKING:
    import pandas as pd

# The name of an index that holds nothing but each row's place in its file.
LINES = "line in the file"


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of a matrix, and the data frame library that it came from, if any.

    An axis without labels (both of an array's, the rows of a polars frame) goes by position.
    """

    rows: Annotated[pd.Index | None, Saved("m", data=True)] = None
    columns: Annotated[pd.Index | None, Saved("n")] = None
    library: Literal["pandas", "polars", "pyarrow", "modin", "cudf"] | None = None

    def wrap(self, values: np.ndarray) -> Any:
        """Return a matrix as the kind of object that the user gave us."""
        if self.library is None:
            return export(values)
        if self.library == "pandas":
            import pandas as pd

            return pd.DataFrame(values, index=self.rows, columns=self.columns, copy=False)
        import narwhals as nw

        names = None if self.columns is None else [str(name) for name in self.columns]
        return nw.from_numpy(values, names, backend=self.library).to_native()

    def wrap_vector(self, values: np.ndarray, axis: int) -> Any:
        """Return one value a row (axis 0) or a column (axis 1), as a Series for pandas input."""
        if self.library != "pandas":
            return values
        import pandas as pd

        return pd.Series(values, index=self._along(axis), copy=False)

    def names(self, positions: Any, axis: int) -> list[Any]:
        """Return the labels at `positions`, or the positions themselves where there are none."""
        index, positions = self._along(axis), np.asarray(positions, dtype=np.intp)
        return positions.tolist() if index is None else index[positions].tolist()

    def cell(self, row: int, column: int) -> str:
        """Name a cell in a message."""
        return f"row {label(self.names([row], 0)[0])}, column {label(self.names([column], 1)[0])}"

    def positions(self, names: Any, axis: int, length: int) -> np.ndarray:
        """Look up labels, or check positions, along an axis that is `length` long."""
        index, noun = self._along(axis), ("row", "column")[axis]
        if index is None:
            found = np.atleast_1d(np.asarray(names))
            if found.size and found.dtype.kind not in "iu":
                raise InputError(f"The {noun}s have no labels, so give whole-number positions.")
            outside = (found < -length) | (found >= length)
            if outside.any():
                raise InputError(f"There is no {noun} {found[outside][0]}: there are {length}.")
            return found.astype(np.intp) % length
        from pandas.api.types import is_list_like

        if not index.is_unique:
            raise InputError(f"The {noun} label {index[index.duplicated()][0]!r} is not unique.")
        names = names if is_list_like(names) else [names]
        found = index.get_indexer(names)
        if (found < 0).any():
            raise InputError(f"There is no {noun} labelled {list(names)[found.argmin()]!r}.")
        return found

    def _along(self, axis: int) -> pd.Index | None:
        return self.columns if axis else self.rows
