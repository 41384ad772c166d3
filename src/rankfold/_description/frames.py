"""The one way in and out for a data frame, whatever its library and its columns' types.

Every frame is read as a pandas one. Another library's goes through Arrow both ways, which keeps
the types that NumPy lacks.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from rankfold._core.labels import Labels
from rankfold._core.matrix import check_shape
from rankfold._core.parameters import Saved, index
from rankfold._description.columns import Column, is_id, read_column, read_levels, unpacked
from rankfold._description.description import NO_LIMITS


@dataclass(frozen=True, eq=False)
class Source:
    """A table in pandas, to be read. `fields` is the Arrow schema of another library's frame."""

    frame: pd.DataFrame
    labels: Labels
    fields: bytes | None = None

    @classmethod
    def of(cls, X: Any) -> Source | None:
        """None for anything but a data frame."""
        if isinstance(X, pd.DataFrame):
            check_shape(X.shape)
            return cls(X, Labels(X.index, X.columns, "pandas"))
        frame = nw.from_native(X, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            return None
        check_shape(frame.shape)
        return cls.of_arrow(frame.to_arrow(), frame.implementation.value)

    @classmethod
    def of_arrow(cls, arrow: pa.Table, library: Any) -> Source:
        def dtype(kind: pa.DataType) -> Any:
            return None if pa.types.is_floating(kind) else pd.ArrowDtype(kind)

        frame = arrow.to_pandas(ignore_metadata=True, types_mapper=dtype)
        fields = arrow.schema.serialize().to_pybytes()
        return cls(frame, Labels(None, frame.columns, library), fields)

    @classmethod
    def of_array(cls, X: np.ndarray, names: pd.Index | None = None) -> Source:
        return cls(pd.DataFrame(X, columns=names).infer_objects(), Labels())

    def take(self, places: np.ndarray) -> Source:
        frame = self.frame.iloc[:, places]
        return replace(self, frame=frame, labels=replace(self.labels, columns=frame.columns))

    def read(self, given: list[str | None]) -> dict[int, Column]:
        """The columns that are not plain floats, each as its `given` kind or the one it shows."""
        # Only its name can make a column of floats a label, so few are looked at one by one.
        return {
            at: read_column(self.frame.iloc[:, at], name, given[at])
            for at, (name, dtype) in enumerate(self.frame.dtypes.items())
            if not _is_float(dtype) or given[at] == "label" or is_id(name, np.zeros(1))
        }

    def read_like(
        self, places: np.ndarray, texts: Mapping[int, pd.Index]
    ) -> tuple[dict[int, Column], np.ndarray | None]:
        """The same, for a model whose columns are at `places`; and the levels that it never saw."""
        columns, dtypes = {}, self.frame.dtypes.tolist()
        unknown = np.zeros((len(self.frame), len(places)), bool)
        for j in np.flatnonzero(places >= 0).tolist():
            at, name = int(places[j]), self.frame.columns[places[j]]
            if j in texts:
                values, unknown[:, j] = read_levels(self.frame.iloc[:, at], name, texts[j])
                columns[at] = Column("category", values, texts[j])
            elif not _is_float(dtypes[at]):
                columns[at] = read_column(self.frame.iloc[:, at], name, "number")
        return columns, unknown if unknown.any() else None

    def stack(
        self, places: np.ndarray, columns: dict[int, Column]
    ) -> tuple[np.ndarray, np.ndarray | None, Layout | None]:
        """The values and the limits of the columns at `places`, and what it takes to restore them.

        A place of −1 is a column that the frame lacks, and is all gaps.
        """
        frame, limits = self.frame, None
        in_order = np.array_equal(places, np.arange(frame.shape[1]))
        floats = (places >= 0) & ~np.isin(places, list(columns))
        own = frame if in_order and floats.all() else frame.iloc[:, places[floats]]
        single = floats.all() and set(own.dtypes) == {np.dtype(np.float32)}
        values = cells = own.to_numpy(np.float32 if single else np.float64)
        if not floats.all():
            values = np.full((len(frame), len(places)), math.nan)
            values[:, floats] = cells
        for j in np.flatnonzero(np.isin(places, list(columns))):
            values[:, j] = columns[places[j]].values
            if ends := columns[places[j]].limits:
                limits = np.full((2, *values.shape), NO_LIMITS) if limits is None else limits
                limits[:, :, j] = ends
        # Whatever the values cannot give back is kept as it came.
        plain = np.array([_is_float(dtype) and dtype == values.dtype for dtype in frame.dtypes])
        worded = [at for at, column in columns.items() if column.texts is not None]
        kept = np.union1d(np.flatnonzero(~plain), worded).astype(np.intp)
        kept = np.union1d(kept, np.setdiff1d(np.arange(len(plain)), places))
        if in_order and not len(kept):
            return values, limits, None
        layout = Layout(frame.columns, places, kept, frame.iloc[:, kept].copy(), self.fields)
        return values, limits, layout


@dataclass(frozen=True, eq=False)
class Layout:
    """The user's columns: their `names`, and the `places` of the modelled ones, or −1.

    Those at `kept` are held in `columns` as they came. `fields` is as in a `Source`.
    """

    names: Annotated[pd.Index, Saved("width")]
    places: Annotated[np.ndarray, index("n", "width", low=-1)]
    kept: Annotated[np.ndarray, index("kept", "width")]
    columns: Annotated[pd.DataFrame, Saved("m kept")]
    fields: bytes | None = None

    @property
    def labels(self) -> pd.DataFrame:
        """The columns that are not modelled."""
        return self.columns.iloc[:, ~np.isin(self.kept, self.places)]

    def take(self, rows: np.ndarray) -> Layout:
        return replace(self, columns=self.columns.iloc[rows])

    def restore(
        self, values: Any, changed: np.ndarray, texts: Mapping[int, pd.Index], library: str | None
    ) -> Any:
        """The user's table, with `values` in the cells `changed`."""
        kept, patched = self.columns.copy(), np.isin(self.places, self.kept)
        for j in np.flatnonzero(patched).tolist():
            at = int(self.kept.searchsorted(self.places[j]))
            kept.isetitem(at, _patched(kept.iloc[:, at], changed[:, j], values[:, j], texts.get(j)))
        floats = ~patched & (self.places >= 0)
        rest = pd.DataFrame(values[:, floats], copy=False)
        order = np.argsort(np.concatenate([self.places[floats], self.kept]))
        parts = [rest, kept.set_axis(rest.index)]
        frame = pd.concat([each for each in parts if each.shape[1]], axis=1).iloc[:, order]
        frame.index, frame.columns = kept.index, self.names
        if self.fields is None:
            return frame if library else frame.to_numpy()
        schema = pa.ipc.read_schema(pa.py_buffer(self.fields))
        cells = [pa.array(column, from_pandas=True) for _, column in frame.items()]
        # A field also says what Arrow's type does not, such as that a dictionary is an Enum.
        fields = [
            schema.field(name).with_type(own.type)
            for name, own in zip(self.names, cells, strict=True)
        ]
        arrow = pa.Table.from_arrays(cells, schema=pa.schema(fields, schema.metadata))
        return nw.from_arrow(arrow, backend=library).to_native()  # type: ignore[arg-type]

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        whole = np.array_equal(np.union1d(self.kept, self.places), np.arange(len(self.names)))
        return whole and bool((np.diff(self.kept) > 0).all() and (np.diff(self.places) > 0).all())


def _is_float(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind == "f"


def _patched(
    cells: pd.Series, changed: np.ndarray, values: np.ndarray, texts: pd.Index | None
) -> pd.Series:
    """A column with new values in some rows, in its own type if that can hold them."""
    plain, new = unpacked(cells), values[changed]
    arrow = getattr(cells.dtype, "pyarrow_dtype", None)
    decimal = arrow is not None and pa.types.is_decimal(arrow)
    if texts is None and plain.dtype.kind not in "iuf" and not decimal:
        # Numbers that came as text, or as limits, go back as numbers.
        return cells if plain.dtype.kind == "b" and not len(new) else pd.Series(values, cells.index)
    if not len(new):
        return cells
    dtype = cells.dtype
    if texts is not None:
        new = np.asarray(texts, object)[np.rint(new).astype(int)]
        if isinstance(plain.dtype, pd.CategoricalDtype):
            plain = plain.cat.add_categories(
                pd.Index(new).unique().difference(plain.cat.categories)
            )
            dtype = dtype if arrow else plain.dtype
        elif plain.isna().all() or (plain.dtype.kind == "f" and texts.dtype.kind != "f"):
            plain, dtype = plain.astype(object), object
    elif plain.dtype.kind in "iu":
        ends = np.iinfo(getattr(plain.dtype, "numpy_dtype", plain.dtype))
        new = np.clip(np.rint(new), ends.min, ends.max)
    patched = plain.array.copy()
    patched[changed] = pd.array(pa.array(new).cast(arrow) if decimal else new, plain.dtype)
    return pd.Series(patched, cells.index, plain.dtype).astype(dtype)
