"""A matrix of any size, in any place, reduced to the pixels of a picture in one pass."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rankfold._core.elsewhere import on_host
from rankfold._engine.tiles import pick
from rankfold._report.charts import spread_over

# Fewer pixels than a phone has across a picture, so that the browser drops none of them.
SIDE = 200


def shrink(
    values: Any, usual: tuple[float, float], offset: Any = 0.0, unit: Any = 1.0
) -> np.ndarray:
    """Reduce (values − offset) / unit to at most SIDE pixels a side.

    A pixel shows the first cell of its block, or the most extreme one if that is not `usual`.
    """
    columns = spread_over(values.shape[1], SIDE)

    def read(strip: np.ndarray) -> list[np.ndarray]:
        ends = (
            end.reduceat((end.reduce(strip) - offset) / unit, columns) for end in (np.fmin, np.fmax)
        )
        return [((strip[0] - offset) / unit)[columns], *ends]

    at, (first, low, high) = _by_strips(values, read)
    first, low, high = first[at], np.fmin.reduceat(low, at), np.fmax.reduceat(high, at)
    below, above = usual[0] - low, high - usual[1]
    return np.where(np.fmax(below, above) > 0, np.where(below > above, low, high), first)


def shrink_note(shape: tuple[int, ...]) -> str:
    """The end of a caption, for a matrix that has more cells than its picture has pixels."""
    if max(shape) <= SIDE:
        return ""
    return " A pixel stands for a block of cells, and shows any spike among them."


def _by_strips(
    values: Any, read: Callable[[np.ndarray], list[np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """The first strip of each row of pixels, and what `read` makes of every strip.

    A step cannot tell where its block lies, so it reads strips of a fraction of a pixel.
    """
    height = max(len(values) // (4 * SIDE), 1)

    def step(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = np.arange(0, len(block), height)
        return starts, np.array([read(block[start : start + height]) for start in starts], float)

    starts, strips = pick(step, [on_host(values)], min_rows=4 * height)
    return starts.searchsorted(spread_over(len(values), SIDE)), strips.swapaxes(0, 1)
