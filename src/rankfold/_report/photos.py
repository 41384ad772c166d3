"""Photographs and frames, in their own colours and proportions; and a repaired picture's report."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb

from rankfold._report.charts import AFRESH, ORANGE, WIDTH, convergence_picture, new_figure
from rankfold._report.parts import UNSHOWN, Claims, Picture

KIND = "Filled gaps"

_SIDE = 720


def photo(
    name: str, title: str, pixels: np.ndarray, limits: tuple[float, float], caption: str
) -> Picture:
    """Draw height × width × channels between `limits`, with missing pixels in orange."""
    (rows, columns, channels), (low, high) = pixels.shape, limits
    step = -(-max(rows, columns) // _SIDE)
    kept = pixels[::step, ::step, [0, 1, 2] if channels >= 3 else [0, 0, 0]].astype(np.float32)
    shown = np.clip((kept - low) / (high - low or 1), 0, 1)
    shown[np.isnan(shown).any(axis=2)] = to_rgb(ORANGE)
    figure = new_figure(WIDTH * float(np.clip(rows / columns, 0.2, 1.3)))
    figure.patch.set_alpha(0)
    axes = figure.add_axes((0, 0, 1, 1), label=title)
    axes.imshow(shown, interpolation="none")
    axes.set_axis_off()
    reduced = f" One pixel in {step} is shown each way." * (step > 1)
    return Picture(name, figure, f"{title}. {caption}".strip() + reduced, photo=True)


def subject(result: Any) -> str:
    height, width = result.shape[0], result.shape[1] // (result.channels or 1)
    return f"A picture of {width:,} × {height:,} pixels"


def _pair(result: Any) -> Iterator[Picture]:
    data, filled = result.sample.table.values, np.atleast_3d(np.asarray(result.sample.filled))
    limits = float(np.nanmin(data)), float(np.nanmax(data))
    yield photo(
        "data", "Original", data.reshape(filled.shape), limits, "Missing pixels are orange."
    )
    yield photo("filled", "Repaired", filled, limits, "Only the missing pixels were changed.")


def _solver(result: Any) -> Iterator[Picture]:
    return convergence_picture(result.convergence, AFRESH)


def claims(_: Any) -> Claims:
    return {UNSHOWN: ["That a filled pixel is what was there. Fine detail in a hole is lost."]}


ANSWER = (_pair,)
DETAILS = (_solver,)
