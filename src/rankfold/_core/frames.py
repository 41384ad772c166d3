"""Data frames of any library, taken apart into numbers and labels."""

from typing import Any

import numpy as np
import pandas as pd

from rankfold._core.errors import InputError
from rankfold._core.labels import Labels

_NUMERIC = {"empty", "boolean", "integer", "floating", "mixed-integer-float", "decimal"}


def unpack_frame(X: Any) -> tuple[np.ndarray, Labels] | None:
    """Return the values and labels of a frame or a pandas Series; None for anything else."""
    if isinstance(X, pd.Series):
        # A live feed's rows are plain floats, and making a frame would cost more than the work.
        values = X.to_numpy() if X.dtype == np.float64 else _floats(X.to_frame())[:, 0]
        return values, Labels(None, X.index, "pandas")
    if isinstance(X, pd.DataFrame):
        return _floats(X), Labels(X.index, X.columns, "pandas")
    import narwhals as nw

    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise InputError("This data frame is lazy. Collect or compute it first.")
    if not isinstance(frame, nw.DataFrame):
        return None
    for name, kind in frame.schema.items():
        if not (kind.is_numeric() or kind == nw.Boolean or frame[name].is_null().all()):
            raise _not_numbers(name, kind)
    single = all(kind == nw.Float32 for kind in frame.schema.values())
    values = frame.select(nw.all().cast(nw.Float32 if single else nw.Float64)).to_numpy()
    return values, Labels(None, pd.Index(frame.columns), frame.implementation.value)


def _floats(frame: pd.DataFrame) -> np.ndarray:
    kinds = set(dtypes := frame.dtypes.tolist())
    for position, kind in enumerate(dtypes):
        if kind.kind not in "biuf":
            held = pd.api.types.infer_dtype(frame.iloc[:, position].dropna())
            if held not in _NUMERIC:
                raise _not_numbers(frame.columns[position], held)
    if any(kind.kind == "O" for kind in kinds):
        frame = frame.apply(pd.to_numeric)
    single = all(kind.type is np.float32 or kind == "float32[pyarrow]" for kind in kinds)
    return frame.to_numpy(np.float32 if single else np.float64)


def _not_numbers(column: object, kind: object) -> InputError:
    return InputError(
        f"Column {column!r} holds {kind} values, not numbers. "
        "Drop it, convert it, or make it the index."
    )
