"""Photographs and frames, in their own colours and proportions."""

from __future__ import annotations

import numpy as np
from matplotlib.colors import to_rgb

from rankfold._report.charts import ORANGE, WIDTH, new_figure
from rankfold._report.parts import Picture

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
