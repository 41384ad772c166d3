"""What a saved file may hold: each parameter declares its shape and range where it is defined.

    means: Annotated[np.ndarray, Saved("k p")]

The fields of a result, and of all that it holds, are its saved parameters, and so are its `stored`
properties. `_files/saved/declared.py` writes them, and checks them on loading, since kernels trust
shapes and indices. A class adds any rule between its fields as `is_consistent(sizes)`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

# As a lower bound, for a scale or a variance.
POSITIVE = math.ulp(0.0)


@dataclass(frozen=True, eq=False)
class Saved:
    """
    Attributes
    ----------
    shape
        A size for each axis, such as "k n" or "2 m+1". A name must have one size throughout its
        object. Three are shared with nested objects: the rows m, the table's columns n, and the
        model's columns p.
    low, high
        The range of the cells. A named `high` is a size, which an index must stay under.
    allow
        "nan" and "inf", where the cells need not be finite.
    dtype
        "float" (either precision), "int" (32 or 64 bits), or a NumPy name.
    data
        It holds rows of the input, so `save(data=False)` leaves it out.
    sizes
        For a nested object: its name for a size, and ours.
    name
        In the file, if not the field's own.
    """

    shape: str = ""
    low: float = -math.inf
    high: float | str = math.inf
    allow: str = ""
    dtype: str = "float"
    data: bool = False
    sizes: Mapping[str, str] = field(default_factory=dict)
    name: str = ""


def index(shape: str, below: str, *, low: int = 0, data: bool = False) -> Saved:
    """Positions along an axis whose size is named by `below`."""
    return Saved(shape, low, below, dtype="int", data=data)


DATA = Saved(data=True)
# For what only a fit in progress needs. A loaded object has the field's default.
UNSAVED: Any = object()

if TYPE_CHECKING:
    stored = cached_property
else:

    class stored(cached_property):
        """A property that is computed on first use, and saved, so that a file keeps the answer."""
