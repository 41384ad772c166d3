"""Data frames with columns of any type: read column by column, and restored with their types."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from rankfold._columns.cells import Column, is_id, read_column, read_numbers
from rankfold._columns.schema import Schema
from rankfold._core.errors import InputError, warn
from rankfold._core.labels import Labels
from rankfold._core.matrix import check_shape

Limits = np.ndarray | None


@dataclass(frozen=True, eq=False)
class Source:
    """A table in pandas, to be read. `native` is the frame of another library that it copies."""

    frame: pd.DataFrame
    labels: Labels
    native: Any = None

    @classmethod
    def of_array(cls, X: np.ndarray) -> Source:
        return cls(pd.DataFrame(X).infer_objects(), Labels())

    @property
    def width(self) -> int:
        return self.frame.shape[1]

    def read(self, given: list[str | None]) -> tuple[np.ndarray, Schema, Kept | None, Limits]:
        """Tell the kinds that are not given."""
        names, given, columns = self.frame.columns, list(given), {}
        for at, (name, dtype) in enumerate(zip(names, self.frame.dtypes, strict=True)):
            # Only its name can make a column of floats a label, so few are looked at one by one.
            if not _is_float(dtype) or given[at] == "label" or is_id(name, np.zeros(1)):
                columns[at] = read_column(self.frame.iloc[:, at], name, given[at])
                given[at] = columns[at].kind
        modelled = np.flatnonzero([kind != "label" for kind in given])
        if not len(modelled):
            raise InputError(
                f"X has no column to learn from: {names[0]!r} and any others hold ids, dates or "
                "free text. To model one, give its kind with kinds=."
            )
        values, limits = self._stack(modelled, columns)
        read = {j: columns[at].texts for j, at in enumerate(modelled.tolist()) if at in columns}
        texts = {j: levels for j, levels in read.items() if levels is not None}
        schema = Schema.of(values, self.labels.columns, given, texts)
        integers = [dtype.kind in "iu" for dtype in self.frame.dtypes]
        if self.native is not None:
            integers = [dtype.is_integer() for dtype in self.native.schema.values()]
        if any(integers):
            # One without a gap may be NumPy's, which holds floats once new rows bring gaps.
            nullable = np.array(integers)[modelled] & np.isnan(values).any(axis=0)
            schema = replace(schema, integers=nullable)
        return values, schema, self._keep(modelled, values.dtype, texts), limits

    def read_like(self, schema: Schema) -> tuple[np.ndarray, Kept | None, Limits, Any]:
        """Read columns that are in the schema's order, and may lack its labels."""
        modelled, columns = schema.modelled, {}
        if self.width != schema.width:
            modelled = self.frame.columns.get_indexer(schema.columns)
        dtypes = self.frame.dtypes.tolist()
        for j, at in enumerate(modelled.tolist()):
            name = self.frame.columns[at]
            if j in schema.texts:
                columns[at] = _known_levels(self.frame.iloc[:, at], name, schema.texts[j])
            elif not _is_float(dtypes[at]):
                columns[at] = read_numbers(self.frame.iloc[:, at], name)
        values, limits = self._stack(modelled, columns)
        unknown = values < 0
        unknown[:, [j not in schema.texts for j in range(len(modelled))]] = False
        if unknown.any():
            values[unknown] = math.nan
        kept = self._keep(modelled, values.dtype, schema.texts)
        return values, kept, limits, unknown if unknown.any() else None

    def _stack(self, modelled: np.ndarray, columns: dict[int, Column]) -> tuple[np.ndarray, Limits]:
        read = np.isin(modelled, list(columns))
        some = columns or len(modelled) < self.width
        floats = self.frame.iloc[:, modelled[~read]] if some else self.frame
        single = not read.any() and set(floats.dtypes) == {np.dtype(np.float32)}
        if not read.any():
            return floats.to_numpy(np.float32 if single else np.float64), None
        values, limits = np.empty((len(floats), len(modelled))), None
        values[:, ~read] = floats.to_numpy(np.float64)
        for j in np.flatnonzero(read):
            column = columns[modelled[j]]
            values[:, j] = column.values
            if column.limits:
                if limits is None:
                    limits = np.array([np.full_like(values, end) for end in (-math.inf, math.inf)])
                limits[:, :, j] = column.limits
        return values, limits

    def _keep(self, modelled: np.ndarray, dtype: np.dtype, texts: dict[int, Any]) -> Kept | None:
        other = np.array([not (_is_float(own) and own == dtype) for own in self.frame.dtypes])
        other[np.setdiff1d(np.arange(self.width), modelled)] = other[modelled[list(texts)]] = True
        if self.native is not None:
            # pandas reads whole numbers with gaps as floats.
            other |= [not own.is_float() for own in self.native.schema.values()]
        if not other.any():
            return None
        places = np.flatnonzero(other)
        own = self.frame.iloc[:, places].copy() if self.native is None else self.native[:, places]
        return Kept(own, places, modelled, self.frame.columns)


@dataclass(frozen=True, eq=False)
class Kept:
    """Some of the user's own `columns`, at `places` among those with the labels `names`."""

    columns: Any
    places: np.ndarray
    modelled: np.ndarray
    names: pd.Index

    def restore(self, values: Any, changed: np.ndarray, schema: Schema, labels: Labels) -> Any:
        plain = ~np.isin(self.modelled, self.places)
        floats, patches = self.modelled[plain], {}
        for j in np.flatnonzero(~plain).tolist():
            rows = np.flatnonzero(changed[:, j])
            place = int(self.places.searchsorted(self.modelled[j]))
            patches[place] = rows, values[:, j], schema.texts.get(j)
        order = np.argsort(np.concatenate([floats, self.places]))
        if not isinstance(self.columns, pd.DataFrame):
            own = [self.columns[:, place] for place in range(len(self.places))]
            for place, patch in patches.items():
                own[place] = _patched_native(own[place], *patch)
            backend = self.columns.implementation
            for at, cells in zip(floats, values[:, plain].T, strict=True):
                own.append(nw.new_series(self.names[at], cells, backend=backend))
            return self.columns.with_columns(own).select(list(self.names)).to_native()
        kept = self.columns.copy()
        for place, patch in patches.items():
            cells = _patched(kept.iloc[:, place], *patch)
            # A bare array of objects would be turned into one of text.
            kept.isetitem(
                place,
                pd.Series(cells, kept.index, object) if str(cells.dtype) == "object" else cells,
            )
        rest = pd.DataFrame(values[:, plain], copy=False)
        table = pd.concat([rest, kept.set_axis(rest.index)], axis=1).iloc[:, order]
        table.index, table.columns = kept.index, self.names
        return table if labels.library else table.to_numpy()

    def take(self, rows: np.ndarray) -> Kept:
        in_pandas = isinstance(self.columns, pd.DataFrame)
        return replace(self, columns=self.columns.iloc[rows] if in_pandas else self.columns[rows])


def source_of(X: Any) -> Source | None:
    """None for anything but a data frame."""
    if isinstance(X, pd.DataFrame):
        check_shape(X.shape)
        return Source(X, Labels(X.index, X.columns, "pandas"))
    frame = nw.from_native(X, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return None
    check_shape(frame.shape)
    copy = frame.to_pandas()
    for name, kind in frame.schema.items():
        # Other libraries' categories come to pandas as ordered, whether or not they are.
        if kind == nw.Categorical:
            copy[name] = copy[name].cat.as_unordered()
    return Source(copy, Labels(None, copy.columns, frame.implementation.value), frame)


def source_of_rows(rows: Any, schema: Schema) -> tuple[Source, bool] | None:
    """New rows in the schema's order, and whether they were one flat row; None for numbers."""
    if flat := isinstance(rows, pd.Series):
        if rows.dtype == np.float64 and not schema.texts and len(schema.modelled) == schema.width:
            return None
        rows = rows.to_frame().T.infer_objects()
    if isinstance(rows, np.ndarray | list | tuple):
        cells = rows if isinstance(rows, np.ndarray) else np.array(rows, object)
        if cells.ndim not in (1, 2) or cells.shape[-1] != schema.width:
            return None
        source = Source.of_array(np.atleast_2d(cells))
        if schema.names is not None:
            source.frame.columns = schema.names
        return source, cells.ndim == 1
    if (found := source_of(rows)) is None:
        return None
    given, names = found.frame.columns, schema.names
    if names is None:
        if found.width != schema.width:
            raise InputError(
                f"The rows have {found.width} columns, but the model has {schema.width}."
            )
    elif not given.equals(names):
        if len(unknown := given.difference(names, sort=False)):
            raise InputError(f"The model was not fitted on a column labelled {unknown[0]!r}.")
        wanted = names[names.isin(given) | np.isin(np.arange(schema.width), schema.modelled)]
        order = found.labels.positions(wanted, 1, len(given))
        native = None if found.native is None else found.native[:, order]
        found = Source(found.frame.iloc[:, order], replace(found.labels, columns=wanted), native)
    return found, flat


def _is_float(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind == "f"


def _known_levels(cells: pd.Series, name: Any, texts: pd.Index) -> Column:
    """Each cell's position among `texts`; NaN if it is empty, and -1 if it is not there."""
    codes, distinct = pd.factorize(cells)
    places = texts.astype(object).get_indexer(np.asarray(distinct, object))
    places = np.where([not str(level).strip() for level in distinct], math.nan, places)
    if new := distinct[places < 0].tolist():
        others = f" and {len(new) - 1:,} more" if len(new) > 1 else ""
        warn(
            f"Column {name!r} has the level {new[0]!r}{others}, which the model has never seen. "
            "It stays in its row, but tells the model nothing."
        )
    return Column("category", np.append(places, math.nan)[codes])


def _patched(cells: pd.Series, rows: np.ndarray, values: np.ndarray, texts: Any) -> Any:
    """A column with new values in some rows, in its own type if that can hold them."""
    new = values[rows]
    if texts is None and cells.dtype.kind not in "iuf":
        return cells.array if cells.dtype.kind == "b" and not len(rows) else values
    if not len(rows):
        return cells.array
    if texts is not None:
        new = np.asarray(texts, object)[np.rint(new).astype(int)]
        if isinstance(cells.dtype, pd.CategoricalDtype):
            cells = cells.cat.add_categories(
                pd.Index(new).unique().difference(cells.cat.categories)
            )
        elif cells.isna().all() or (cells.dtype.kind == "f" and texts.dtype.kind != "f"):
            cells = cells.astype(object)
    elif cells.dtype.kind in "iu":
        ends = np.iinfo(getattr(cells.dtype, "numpy_dtype", cells.dtype))
        new = np.clip(np.rint(new), ends.min, ends.max)
    patched = cells.array.copy()
    patched[rows] = pd.array(new, cells.dtype)
    return patched


def _patched_native(cells: Any, rows: np.ndarray, values: np.ndarray, texts: Any) -> Any:
    backend, dtype = cells.implementation, cells.dtype
    if texts is None and not (dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean):
        return nw.new_series(cells.name, values, backend=backend)
    if not len(rows):
        return cells
    new = np.rint(values[rows]) if texts is not None or dtype.is_integer() else values[rows]
    patch = new if texts is None else texts[new.astype(int)].tolist()
    patch = nw.new_series(cells.name, patch, backend=backend)
    if cells.is_null().all():
        cells, dtype = cells.cast(patch.dtype), patch.dtype
    if dtype in (nw.Categorical, nw.Enum):
        return cells.cast(nw.String).scatter(rows.tolist(), patch).cast(dtype)
    return cells.scatter(rows.tolist(), patch.cast(dtype))
