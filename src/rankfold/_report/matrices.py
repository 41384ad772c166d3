"""Matrices as pictures of a bounded size, in which a single spike still shows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import AsinhNorm, ListedColormap, LogNorm, Normalize
from matplotlib.patches import Patch

from rankfold._core.elsewhere import fetch
from rankfold._core.labels import Labels
from rankfold._description.transform import ColumnScale
from rankfold._engine.blocks import sum_blocks
from rankfold._report.charts import (
    GREY,
    WIDTH,
    PlainTicks,
    chart,
    legend_below,
    log_ticks,
    new_figure,
)
from rankfold._report.parts import row_heading
from rankfold._report.pixels import SIDE, shrink
from rankfold._report.text import plot_text
from rankfold._stats.quantiles import median_and_mad
from rankfold._stats.sampling import sample

_SAMPLE_CELLS = 50_000
SIGNED = "RdBu_r"
BOX = (0.2, 0.14, 0.62, 0.76)
# The most names that a side has room for, and the inches that a letter and a line of them take.
_NAMES, _LETTER, _LINE = 26, 0.066, 0.125


@dataclass(frozen=True)
class Shading:
    """Colours run from `low` to `high`, in units of (value − offset) / unit for each column."""

    offset: Any
    unit: Any
    low: float
    high: float
    label: str
    palette: str = "viridis"
    # Above this size, if there is one, the colours go by the logarithm.
    knee: float = 0.0

    @classmethod
    def of(cls, values: Any) -> Shading:
        """Fit the colours to the bulk of the cells, so that spikes do not bleach the rest.

        The matrix keeps its own units unless its columns seem to have different ones: then a few
        of them would take all the contrast.
        """
        cells = fetch(values, sample(len(values), max(_SAMPLE_CELLS // values.shape[1], 8)))
        offset, unit = np.concatenate(sum_blocks(_medians, [cells.T]), axis=1)
        shown = sample(len(offset), _SAMPLE_CELLS)
        typical = np.median(unit[unit > 0]) if unit.any() else np.inf
        narrow = np.quantile(unit[unit > 0], 0.1) if unit.any() else np.inf
        if unit.max() < 6 * narrow and np.ptp(offset) < 10 * typical:
            offset, unit, label = 0.0, 1.0, "Value"
            cells = cells[:, shown].astype(float)
        else:
            unit, label = np.where(unit > 0, unit, typical), "Low or high for its column"
            cells = ColumnScale(offset, unit).to_model(cells[:, shown], shown)
        cells = cells[np.isfinite(cells)]
        cells = cells if cells.size else np.zeros(1)
        lower, upper = np.quantile(cells, [0.25, 0.75])
        reach = 2.5 * (upper - lower) or np.inf
        bulk = cells[(cells >= lower - reach) & (cells <= upper + reach)]
        return cls(offset, unit, bulk.min(), bulk.max(), label)


def _medians(columns: np.ndarray) -> list[np.ndarray]:
    """The median of each of some columns, which are given as rows, and its median deviation."""
    return [np.stack(median_and_mad(np.where(np.isfinite(columns), columns, np.nan).T))]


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
    axes = _frame(title, shape, labels, right=0.9)
    norm = partial(AsinhNorm, shading.knee) if shading.knee else Normalize
    image = axes.imshow(
        _sharp(pixels),
        matplotlib.colormaps[shading.palette].with_extremes(bad="#d0d4d8"),
        norm(vmin=shading.low, vmax=shading.high),
        aspect="auto",
        interpolation="none",
        extent=_extent(shape),
    )
    colour_bar(axes, image, shading.label)
    return axes


def spike_chart(title: str, values: Any, labels: Labels, shading: Shading) -> Axes:
    """Draw a matrix that is mostly zero, in the units of `shading`, with zero in white."""
    pixels = shrink(values, (0, 0), 0.0, shading.unit)
    sizes = np.abs(pixels[np.isfinite(pixels) & (pixels != 0)])
    # One huge spike must not bleach the others, nor rounding be blown up to look like spikes.
    floor = (shading.high - shading.low) / 20
    sizes = sizes if sizes.size else np.ones(1)
    usual = max(np.median(sizes), floor)
    limit = max(min(sizes.max(), 100 * usual), floor)
    knee = 2 * usual if limit > 10 * usual else 0.0
    label = "Value" if np.isscalar(shading.unit) else "Size, for its column"
    signed = Shading(0.0, shading.unit, -limit, limit, label, SIGNED, knee)
    axes = pixel_chart(title, pixels, values.shape, labels, signed)
    spikes = np.abs(pixels) > min(limit / 10, usual)
    # Circle those that are few, and too small to catch the eye.
    if spikes.size > 100**2 and np.count_nonzero(spikes) <= 100:
        down, across = ((np.argwhere(spikes) + 0.5) * values.shape / spikes.shape - 0.5).T
        axes.plot(across, down, "o", ms=6, mfc="none", mec=GREY, scalex=False, scaley=False)
    return axes


def kinds_chart(
    title: str,
    kinds: np.ndarray,
    shape: tuple[int, ...],
    labels: Labels,
    colours: Mapping[str, str],
) -> Axes:
    """Draw pixels that each name a kind of cell, by its position in `colours`."""
    axes = _frame(title, shape, labels, below=0.3)
    legend_below(axes, draw_kinds(axes, kinds, colours, _extent(shape)))
    return axes


def draw_kinds(
    axes: Axes, kinds: np.ndarray, colours: Mapping[str, str], extent: Any = None
) -> list[Patch]:
    """Fill the axes with kinds of cell, and return the legend's keys for those that occur."""
    palette = ListedColormap(list(colours.values()))
    pixels, extent = palette(_sharp(kinds.astype(int))), extent or _extent(kinds.shape)
    axes.imshow(pixels, aspect="auto", interpolation="none", extent=extent)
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
    elif isinstance(image.norm, AsinhNorm):
        powers = 10.0 ** np.arange(np.ceil(np.log10(image.norm.linear_width)), np.log10(high))
        bar.set_ticks([*-powers, 0, *powers])
        key.yaxis.set_major_formatter(PlainTicks())
        key.minorticks_off()
    else:
        key.locator_params("y", nbins=5)
        key.yaxis.set_major_formatter(PlainTicks())


def _sharp(pixels: np.ndarray) -> np.ndarray:
    """A PDF viewer blends an image's pixels, which would smear each cell into the next."""
    down, across = (max(SIDE // side, 1) for side in pixels.shape)
    return pixels.repeat(down, axis=0).repeat(across, axis=1)


def _extent(shape: tuple[int, ...]) -> tuple[float, float, float, float]:
    return -0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5


def _frame(
    title: str, shape: tuple[int, ...], labels: Labels, right: float = 0.15, below: float = 0.0
) -> Axes:
    """Axes with the matrix's own labels, whole, in margins that grow to hold them.

    `right` and `below` are the inches to leave for a key.
    """
    sides = [_named(labels, side, shape[side]) for side in (0, 1)]
    (_, rows, _, row_length), (_, columns, _, column_length) = sides
    upright = len(columns) * (column_length + _LETTER) > 3
    left = 0.38 + row_length
    bottom = below + 0.38 + (column_length if upright else _LINE * count_lines(columns))
    height = max(2.5, 1.1 * _LINE * len(rows) * count_lines(rows))
    figure = new_figure(bottom + height + 0.36)
    whole = figure.get_figheight()
    box = left / WIDTH, bottom / whole, 1 - (left + right) / WIDTH, height / whole
    axes = chart("", sides[1][2], sides[0][2], figure, box)
    figure.text(0.02, 1 - 0.24 / whole, title, fontsize=11, fontweight="bold")
    axes.spines[:].set(visible=True, color=GREY)
    for axis, (at, names, _, _), turn in (axes.yaxis, sides[0], 0), (axes.xaxis, sides[1], upright):
        axis.set_ticks(at, names, fontsize=8, rotation=90 * turn)
        axis.label.set_fontsize(9)
        axis.labelpad = 9 if turn else 3
    return axes


def _named(labels: Labels, side: int, length: int) -> tuple[np.ndarray, list[str], str, float]:
    """A side's ticks, their names, its title, and the inches that the longest name takes.

    Words are all named if they have room. Dates and numbers need only a few to be read off.
    """
    index, title = (labels.rows, labels.columns)[side], (row_heading(labels), "Column")[side]
    worded = index is not None and index.inferred_type in ("string", "mixed", "categorical")
    width = 24 if side == 0 else 34

    def pick(most: int) -> tuple[np.ndarray, list[str]]:
        at = np.unique(np.linspace(0, length - 1, min(most, length)).round().astype(int))
        return at, [plot_text(name, width) for name in labels.names(at, side)]

    at, names = pick((_NAMES if length <= _NAMES else 10) if worded else 6)
    if side and (step := -(-len(names) * count_lines(names) // _NAMES)) > 1:
        at, names = at[::step], names[::step]
    title += f" ({len(at)} of {length:,} are named)" * (worded and len(at) < length)
    letters = max(map(len, "\n".join(names).split("\n")))
    return at, names, title, _LETTER * (letters + 1)


def count_lines(names: list[str]) -> int:
    return 1 + max(name.count("\n") for name in names)
