"""Matrices as pictures of a bounded size, in which a single spike still shows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from rankfold._core.labels import Labels
from rankfold._report.charts import GREY, chart, spread_over
from rankfold._report.text import plot_text

# Fewer pixels than a phone has across a picture, so that the browser drops none of them.
SIDE = 200
_BOX = (0.2, 0.14, 0.62, 0.76)


@dataclass(frozen=True)
class Shading:
    """Colours run from `low` to `high`, in units of (value − offset) / unit for each column."""

    offset: Any
    unit: Any
    low: float
    high: float
    label: str

    @classmethod
    def of(cls, values: np.ndarray) -> Shading:
        """Keep the matrix's own units, unless a few columns would then take all the contrast."""
        sample = np.ma.masked_invalid(values[spread_over(len(values), SIDE)].astype(float))
        offset = sample.mean(axis=0).filled(0)
        unit = abs(sample - offset).mean(axis=0).filled(0)
        typical = np.median(unit[unit > 0]) if unit.any() else np.inf
        label = "Distance from the column's mean, scaled"
        if unit.max() < 8 * typical and np.ptp(offset) < 20 * typical:
            offset, unit, label = 0.0, 1.0, "Value"
        else:
            unit = np.where(unit > 0, unit, typical)
        cells = ((sample - offset) / unit).compressed()
        low, high = np.quantile(cells, [0.005, 0.995]) if cells.size else (0, 1)
        return cls(offset, unit, low, high, label)


def matrix_chart(title: str, values: np.ndarray, labels: Labels, shading: Shading) -> Axes:
    """Draw a matrix, with its gaps in grey."""
    reach = (shading.high - shading.low) / 2
    usual = shading.low - reach, shading.high + reach
    pixels = shrink(values, usual, shading.offset, shading.unit)
    return pixel_chart(title, pixels, values.shape, labels, shading)


def pixel_chart(
    title: str, pixels: np.ndarray, shape: tuple[int, ...], labels: Labels, shading: Shading
) -> Axes:
    """Draw the pixels that stand for a matrix of this `shape`."""
    return _heat_map(title, pixels, shape, labels, "viridis", shading)


def spike_chart(title: str, values: np.ndarray, labels: Labels, shading: Shading) -> Axes:
    """Draw a matrix that is mostly zero, in the units of `shading`, with zero in white."""
    pixels = shrink(values, (0, 0), 0.0, shading.unit)
    sizes = np.abs(pixels[np.isfinite(pixels) & (pixels != 0)])
    # One huge spike must not bleach the others, nor rounding be blown up to look like spikes.
    floor = (shading.high - shading.low) / 20
    limit = min(sizes.max(), max(10 * np.median(sizes), 10 * floor)) if sizes.size else 1.0
    limit = max(limit, floor)
    label = "Value" if np.isscalar(shading.unit) else "Value, scaled by column"
    signed = Shading(0.0, shading.unit, -limit, limit, label)
    return _heat_map(title, pixels, values.shape, labels, "RdBu_r", signed)


def shrink(
    values: np.ndarray, usual: tuple[float, float], offset: Any = 0.0, unit: Any = 1.0
) -> np.ndarray:
    """Reduce (values − offset) / unit to at most SIDE pixels a side, in one pass.

    A pixel shows the first cell of its block, or the most extreme one if that is not `usual`.
    """
    rows, columns = (spread_over(side, SIDE) for side in values.shape)
    first, low, high = np.empty((3, len(rows), len(columns)))
    for i, (start, stop) in enumerate(pairwise([*rows, len(values)])):
        block = values[start:stop]
        first[i] = ((block[0] - offset) / unit)[columns]
        low[i] = np.fmin.reduceat((np.fmin.reduce(block) - offset) / unit, columns)
        high[i] = np.fmax.reduceat((np.fmax.reduce(block) - offset) / unit, columns)
    below, above = usual[0] - low, high - usual[1]
    return np.where(np.fmax(below, above) > 0, np.where(below > above, low, high), first)


def shrink_note(shape: tuple[int, ...]) -> str:
    """The end of a caption, for a matrix that has more cells than its picture has pixels."""
    if max(shape) <= SIDE:
        return ""
    return " A pixel stands for a block of cells, and shows any spike among them."


def kinds_chart(
    title: str,
    kinds: np.ndarray,
    shape: tuple[int, ...],
    labels: Labels,
    colours: Mapping[str, str],
) -> Axes:
    """Draw pixels that each name a kind of cell, by its position in `colours`."""
    axes = _frame(title, shape, labels, (0.2, 0.22, 0.74, 0.68))
    keys = draw_kinds(axes, kinds, colours, _extent(shape))
    axes.figure.legend(handles=keys, loc="lower center", ncols=3, fontsize=9, frameon=False)
    return axes


def draw_kinds(
    axes: Axes, kinds: np.ndarray, colours: Mapping[str, str], extent: Any = None
) -> list[Patch]:
    """Fill the axes with kinds of cell, and return the legend's keys for those that occur."""
    palette = ListedColormap(list(colours.values()))
    axes.imshow(palette(kinds.astype(int)), aspect="auto", interpolation="none", extent=extent)
    return [
        Patch(facecolor=colour, edgecolor=GREY, linewidth=0.5, label=kind)
        for position, (kind, colour) in enumerate(colours.items())
        if (kinds == position).any()
    ]


def colour_bar(axes: Axes, image: ScalarMappable, label: str) -> Axes:
    """Put the key of `image` to the right of its axes."""
    box = axes.get_position()
    key = axes.figure.add_axes((box.x1 + 0.02, box.y0, 0.025, box.height))
    axes.figure.colorbar(image, cax=key).set_label(label, fontsize=9)
    key.tick_params(labelsize=8)
    key.locator_params(nbins=5)
    return key


def _heat_map(
    title: str,
    pixels: np.ndarray,
    shape: tuple[int, ...],
    labels: Labels,
    palette: str,
    shading: Shading,
) -> Axes:
    axes = _frame(title, shape, labels, _BOX)
    image = axes.imshow(
        pixels,
        matplotlib.colormaps[palette].with_extremes(bad="#d0d4d8"),
        vmin=shading.low,
        vmax=shading.high,
        aspect="auto",
        interpolation="none",
        extent=_extent(shape),
    )
    colour_bar(axes, image, shading.label)
    return axes


def _extent(shape: tuple[int, ...]) -> tuple[float, float, float, float]:
    return -0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5


def _frame(title: str, shape: tuple[int, ...], labels: Labels, box: Any) -> Axes:
    """Axes with a few of the matrix's own labels along each side."""
    axes = chart(title, "Column", "Row", box=box)
    axes.spines[:].set(visible=True, color=GREY)
    for side, (axis, count) in enumerate([(axes.yaxis, 6), (axes.xaxis, 4)]):
        at = np.unique(np.linspace(0, shape[side] - 1, count).round().astype(int))
        names = [plot_text(name, 10) for name in labels.names(at, side)]
        axis.set_ticks(at, names, fontsize=8)
    axes.yaxis.labelpad = 1
    return axes
