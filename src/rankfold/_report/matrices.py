"""Matrices as pictures of a bounded size, in which a single spike still shows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, to_rgb
from matplotlib.patches import Patch

from rankfold._core.elsewhere import fetch, on_host
from rankfold._core.labels import Labels
from rankfold._engine.blocks import sum_blocks
from rankfold._pursuit.preprocessing import column_quantiles
from rankfold._pursuit.tiles import pick
from rankfold._report.charts import (
    BOX_ABOVE_LEGEND,
    GREY,
    ORANGE,
    chart,
    legend_below,
    log_ticks,
    spread_over,
)
from rankfold._report.text import plot_text

# Fewer pixels than a phone has across a picture, so that the browser drops none of them.
SIDE = 200
_SAMPLE_CELLS = 50_000
SIGNED = "RdBu_r"
BOX = (0.2, 0.14, 0.62, 0.76)


@dataclass(frozen=True)
class Shading:
    """Colours run from `low` to `high`, in units of (value − offset) / unit for each column."""

    offset: Any
    unit: Any
    low: float
    high: float
    label: str
    palette: str = "viridis"

    @classmethod
    def of(cls, values: Any) -> Shading:
        """Fit the colours to the bulk of the cells, so that spikes do not bleach the rest.

        The matrix keeps its own units unless a few columns would then take all the contrast.
        """
        rows = spread_over(len(values), max(_SAMPLE_CELLS // values.shape[1], 8))
        sample = fetch(values, rows)
        offset, unit = np.concatenate(sum_blocks(_medians, [sample.T]), axis=1)
        shown = np.s_[:: len(offset) // _SAMPLE_CELLS + 1]
        typical = np.median(unit[unit > 0]) if unit.any() else np.inf
        if unit.max() < 10 * typical and np.ptp(offset) < 50 * typical:
            offset, unit, label = 0.0, 1.0, "Value"
            cells = sample[:, shown].astype(float)
        else:
            unit, label = np.where(unit > 0, unit, typical), "Deviations from the column's median"
            cells = (sample[:, shown] - offset[shown]) / unit[shown]
        cells = cells[np.isfinite(cells)]
        cells = cells if cells.size else np.zeros(1)
        lower, upper = np.quantile(cells, [0.25, 0.75])
        reach = 2.5 * (upper - lower) or np.inf
        bulk = cells[(cells >= lower - reach) & (cells <= upper + reach)]
        return cls(offset, unit, bulk.min(), bulk.max(), label)


def _medians(columns: np.ndarray) -> list[np.ndarray]:
    """The median of each of some columns, which are given as rows, and its median deviation."""
    cells = np.where(np.isfinite(columns), columns, np.nan).T.astype(float)
    middle = column_quantiles(cells, 0.5)
    return [np.stack([middle, column_quantiles(abs(cells - middle), 0.5)])]


def matrix_chart(title: str, values: Any, labels: Labels, shading: Shading) -> Axes:
    """Draw a matrix, with its gaps in grey."""
    reach = (shading.high - shading.low) / 2
    usual = shading.low - reach, shading.high + reach
    pixels = shrink(values, usual, shading.offset, shading.unit)
    return pixel_chart(title, pixels, values.shape, labels, shading)


def pixel_chart(
    title: str, pixels: np.ndarray, shape: tuple[int, ...], labels: Labels, shading: Shading
) -> Axes:
    """Draw the pixels that stand for a matrix of this `shape`."""
    axes = _frame(title, shape, labels, BOX)
    image = axes.imshow(
        pixels,
        matplotlib.colormaps[shading.palette].with_extremes(bad="#d0d4d8"),
        vmin=shading.low,
        vmax=shading.high,
        aspect="auto",
        interpolation="none",
        extent=_extent(shape),
    )
    colour_bar(axes, image, shading.label)
    return axes


def photo_chart(title: str, pixels: np.ndarray, low: float, high: float) -> Axes:
    """Draw a picture of height × width × channels, with its missing pixels in orange."""
    step = -(-max(pixels.shape[:2]) // (2 * SIDE))
    colours = [0, 1, 2] if pixels.shape[2] >= 3 else [0, 0, 0]
    shown = np.clip((pixels[::step, ::step, colours] - low) / (high - low or 1), 0, 1)
    shown[np.isnan(shown).any(axis=2)] = to_rgb(ORANGE)
    axes = _frame(title, pixels.shape, Labels(), (0.12, 0.14, 0.84, 0.76))
    axes.imshow(shown, interpolation="none", extent=_extent(pixels.shape))
    return axes


def spike_chart(title: str, values: Any, labels: Labels, shading: Shading) -> Axes:
    """Draw a matrix that is mostly zero, in the units of `shading`, with zero in white."""
    pixels = shrink(values, (0, 0), 0.0, shading.unit)
    sizes = np.abs(pixels[np.isfinite(pixels) & (pixels != 0)])
    # One huge spike must not bleach the others, nor rounding be blown up to look like spikes.
    floor = (shading.high - shading.low) / 20
    limit = min(sizes.max(), max(10 * np.median(sizes), 10 * floor)) if sizes.size else 1.0
    limit = max(limit, floor)
    label = "Value" if np.isscalar(shading.unit) else "Value, scaled by column"
    signed = Shading(0.0, shading.unit, -limit, limit, label, SIGNED)
    axes = pixel_chart(title, pixels, values.shape, labels, signed)
    ring_spikes(axes, np.abs(pixels) > limit / 10, values.shape)
    return axes


def ring_spikes(axes: Axes, spikes: np.ndarray, shape: tuple[int, ...]) -> None:
    """Circle the pixels that are True, where they are few and too small to catch the eye."""
    if spikes.size > 100**2 and np.count_nonzero(spikes) <= 100:
        down, across = ((np.argwhere(spikes) + 0.5) * shape / spikes.shape - 0.5).T
        axes.plot(across, down, "o", ms=6, mfc="none", mec=GREY, scalex=False, scaley=False)


def shrink(
    values: Any, usual: tuple[float, float], offset: Any = 0.0, unit: Any = 1.0
) -> np.ndarray:
    """Reduce (values − offset) / unit to at most SIDE pixels a side, in one pass.

    A pixel shows the first cell of its block, or the most extreme one if that is not `usual`.
    """
    rows, columns = (spread_over(side, SIDE) for side in values.shape)
    height = max(len(values) // (4 * SIDE), 1)

    def strips(block: np.ndarray) -> tuple[np.ndarray, ...]:
        starts = np.arange(0, len(block), height)
        first, low, high = np.empty((3, len(starts), len(columns)))
        for i, start in enumerate(starts):
            strip = block[start : start + height]
            first[i] = ((strip[0] - offset) / unit)[columns]
            low[i] = np.fmin.reduceat((np.fmin.reduce(strip) - offset) / unit, columns)
            high[i] = np.fmax.reduceat((np.fmax.reduce(strip) - offset) / unit, columns)
        return starts, first, low, high

    # A step cannot tell where its block lies, so it reduces strips of a fraction of a pixel.
    starts, first, low, high = pick(strips, [on_host(values)], min_rows=4 * height)
    at = starts.searchsorted(rows)
    first, low, high = first[at], np.fmin.reduceat(low, at), np.fmax.reduceat(high, at)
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
    axes = _frame(title, shape, labels, BOX_ABOVE_LEGEND)
    legend_below(axes, draw_kinds(axes, kinds, colours, _extent(shape)))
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


def colour_bar(axes: Axes, image: ScalarMappable, label: str) -> None:
    """Put the key of `image` to the right of its axes."""
    box = axes.get_position()
    key = axes.figure.add_axes((box.x1 + 0.02, box.y0, 0.025, box.height))
    values, (low, high) = np.asarray(image.get_array()), image.get_clim()
    logarithmic = isinstance(image.norm, LogNorm)
    clipped = not logarithmic and ((values < low) | (values > high)).any()
    bar = axes.figure.colorbar(image, cax=key, extend="both" if clipped else "neither")
    bar.set_label(label, fontsize=9)
    key.tick_params(labelsize=8)
    if logarithmic:
        log_ticks(key.yaxis)
    else:
        key.locator_params("y", nbins=5)


def _extent(shape: tuple[int, ...]) -> tuple[float, float, float, float]:
    return -0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5


def _frame(title: str, shape: tuple[int, ...], labels: Labels, box: Any) -> Axes:
    """Axes with a few of the matrix's own labels along each side."""
    axes = chart(title, "Column", "Row", box=box)
    axes.spines[:].set(visible=True, color=GREY)
    counts = 15 if shape[0] <= 15 else 6, 4
    for side, (axis, count) in enumerate(zip((axes.yaxis, axes.xaxis), counts, strict=True)):
        at = np.unique(np.linspace(0, shape[side] - 1, count).round().astype(int))
        names = [plot_text(name, 10) for name in labels.names(at, side)]
        axis.set_ticks(at, names, fontsize=8)
    axes.yaxis.labelpad = 1
    return axes
