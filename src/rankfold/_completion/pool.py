"""Rubin's rules: one estimate and its true error, from the same analysis of several draws."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rankfold._core.elsewhere import to_numpy
from rankfold._core.errors import InputError
from rankfold._core.settings import check_number


class Pooled(NamedTuple):
    """The estimate, its standard error, and the low and the high end of its interval."""

    estimate: Any
    error: Any
    interval: tuple[Any, Any]


def pool(estimates: Any, errors: Any, *, level: float = 0.95) -> Pooled:
    """Combine what one analysis found in each table of `Completion.draw`.

    Parameters
    ----------
    estimates, errors
        For each draw, an estimate and its standard error: numbers, arrays or pandas Series.
    level
        That of the confidence interval, which is Student's with Rubin's degrees of freedom.

    Examples
    --------
    >>> import rankfold as rf
    >>> estimate, error, (low, high) = rf.pool([1.0, 1.2, 1.1], [0.2, 0.2, 0.2])
    >>> round(estimate, 2), round(error, 2), round(low, 2), round(high, 2)
    (1.1, 0.23, 0.63, 1.57)
    """
    from scipy.special import stdtrit

    level = check_number("level", level, 0, 1)
    try:
        index = _labels(estimates)
        found, spreads = (_stacked(part, index) for part in (estimates, errors))
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(f"Each draw needs the same numbers, and their errors: {error}") from None
    if found.shape != spreads.shape or not found.ndim or len(found) < 2:
        raise InputError(
            "Give two draws or more, with an error for each estimate. "
            f"The shapes are {found.shape} and {spreads.shape}."
        )
    if not np.isfinite([found, spreads]).all() or (spreads < 0).any():
        raise InputError("Every estimate must be finite, and every error finite and at least 0.")
    count, mean = len(found), found.mean(axis=0)
    between = (1 + 1 / count) * found.var(axis=0, ddof=1)
    total = np.mean(spreads**2, axis=0) + between
    lost = np.maximum(between / np.where(total > 0, total, 1), 1e-6)
    reach = stdtrit((count - 1) / lost**2, (1 + level) / 2) * np.sqrt(total)

    def wrap(values: np.ndarray) -> Any:
        if index is None:
            return values if values.ndim else float(values)
        import pandas as pd

        return pd.Series(values, index)

    return Pooled(wrap(mean), wrap(np.sqrt(total)), (wrap(mean - reach), wrap(mean + reach)))


def _labels(estimates: Any) -> Any:
    if hasattr(estimates, "iloc"):
        return getattr(estimates, "columns", None)
    first = estimates[0] if isinstance(estimates, list | tuple) and estimates else None
    return getattr(first, "index", None) if hasattr(first, "iloc") else None


def _stacked(draws: Any, index: Any) -> np.ndarray:
    if index is not None and hasattr(draws, "iloc"):
        draws = draws[index]
    elif index is not None:
        draws = [draw.loc[index] if hasattr(draw, "iloc") else draw for draw in draws]
    return np.array(to_numpy(draws), float)
