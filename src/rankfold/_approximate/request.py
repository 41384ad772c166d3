"""The settings of one call of `svd`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rankfold._core.errors import InputError
from rankfold._core.limits import Limits
from rankfold._core.settings import check_count, check_number, check_rng


@dataclass
class Request:
    rank: int | None
    error: float | None = None
    center: bool = False
    tol: float = 1e-6
    rng: Any = 0
    limits: Limits = field(default_factory=Limits)
    # Which cells of a filled table were observed.
    known: np.ndarray | None = None

    def check(self, shape: tuple[int, ...]) -> None:
        """Refuse a bad setting, whether or not the route for this shape would use it."""
        if self.rank is not None and self.error is not None:
            raise InputError("Give either rank or error, not both.")
        if not isinstance(self.center, int | np.bool_ | None):
            raise InputError(f"center must be True or False, not {self.center!r}.")
        self.center = bool(self.center)
        if self.rank is not None:
            self.rank = check_count("rank", self.rank, 1, min(shape))
        if self.error is not None:
            self.error = check_number("error", self.error, 0, 1)
        # Making a generator takes as long as a small SVD.
        if not (isinstance(self.rng, int) and self.rng >= 0):
            check_rng(self.rng)
        self.tol = check_number("tol", self.tol, 0, 1)

    def record(self) -> dict[str, Any]:
        """The settings that shape the answer, as plain data. A generator has no such form."""
        seed = self.rng if isinstance(self.rng, int) else None
        return {
            "rank": self.rank,
            "error": self.error,
            "center": self.center,
            "tol": self.tol,
            "rng": seed,
        }
