"""Plots of a stress test: a curve over one setting, patterns side by side, and phase diagrams."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from rankfold._report import charts, matrices
from rankfold._report.charts import GREY, INK, ORANGE, PALE, RED
from rankfold._report.parts import Picture
from rankfold._report.text import as_text, plot_text
from rankfold.lab.stress_result import CELL_KINDS, MEASURES, RECOVERED, StressResult

_CELL_COLOURS = dict(zip(CELL_KINDS, (ORANGE, "#33414e", "#a9b3bc", RED, PALE), strict=True))
_AXIS_NAMES = {
    "uniformity": "Uniformity, % (1: the gaps are one hole; 100: scattered)",
    "mask": "Pattern of gaps",
    "missing": "Share of cells missing",
    "corrupted": "Share of cells corrupted",
    "known": "Known cells in a new row",
    "noise": "Standard deviation of the noise",
    "magnitude": "Size of a corrupted cell's error",
}


def curve_picture(result: StressResult) -> Picture:
    """The error over one numeric setting, above the share undetermined, and the two ends below."""
    (setting,), figure = result.sweep, charts.new_figure(6.4)
    limited = result.planted and result.results["hidden"].any()
    box = (0.16, 0.48, 0.81, 0.46) if limited else (0.16, 0.34, 0.81, 0.6)
    title = ", ".join(facts(result))
    title = title if len(title) < 42 else ", ".join(facts(result)[:3])
    axes = charts.chart(title, _axis_name(setting), _measure_name(result), figure, box)
    for method, style in _styles(result):
        at, low, middle, high = _spread(result, method, result.measure)
        axes.fill_between(at, low, high, color=style["color"], alpha=0.18, linewidth=0)
        axes.plot(at, middle, linewidth=1.8, **style)
        if limited and result.measure != "relative_error" and result.results["undetermined"].any():
            style["label"] += ", on recoverable cells"
            middle = _spread(result, method, "mse_determined")[2]
            axes.plot(at, middle, linestyle=":", mfc="white", **style)
    _scale_errors(axes, "y")
    charts.legend(axes)
    bottom = _undetermined_strip(result, axes) if limited else axes
    values = result.sweep[setting]
    if 0 < 20 * min(values) <= max(values):
        charts.log_scale(bottom, "x")
    _draw_examples(result, figure, [(0.16, 0.06, 0.22, 0.17), (0.75, 0.06, 0.22, 0.17)])
    caption = "Lines are medians over trials, and bands their whole range. Below them are the "
    return Picture("error", figure, caption + "problems at the two ends of the sweep.")


def _undetermined_strip(result: StressResult, above: Axes) -> Axes:
    assert isinstance(above.figure, Figure)
    box = (0.16, 0.34, 0.81, 0.11)
    axes = charts.chart("", above.get_xlabel(), "Beyond any\nmethod, %", above.figure, box)
    above.sharex(axes)
    above.set_xlabel("")
    above.tick_params(labelbottom=False)
    at, low, middle, high = _spread(result, result.methods[0], "undetermined")
    axes.fill_between(at, 100 * low, 100 * high, color=GREY, alpha=0.3, linewidth=0)
    axes.plot(at, 100 * middle, ".-", color=INK, clip_on=False)
    axes.set_ylim(0, max(1, 110 * high.max()))
    axes.locator_params("y", nbins=3, steps=[1, 2, 5, 10])
    if not high.any():
        note = "none: the known cells pin down the whole matrix"
        axes.text(0.5, 0.45, note, ha="center", fontsize=9, transform=axes.transAxes)
    return axes


def pattern_pictures(result: StressResult) -> Iterator[Picture]:
    """The error, and the intervals' coverage where there are any, for each named pattern."""
    axes = _dot_chart(result, result.measure, "Error by pattern", _measure_name(result))
    _scale_errors(axes, "x")
    yield charts.picture("error", axes, "Marks are medians over trials, and lines their range.")
    if not result.planted and result.results["coverage"].notna().any():
        axes = _dot_chart(result, "coverage", "How often the 90% ranges held", "Share of cells")
        axes.axvline(0.9, **charts.LIMIT)
        caption = "Left of the dashed line, the ranges are too narrow for that pattern."
        yield charts.picture("coverage", axes, caption)
    height = 0.4 + 1.55 * -(-len(result.examples) // 4)
    figure, places = charts.new_figure(height), (divmod(i, 4) for i in range(len(result.examples)))
    boxes = [
        (0.03 + 0.24 * across, 1 - 1.55 * (down + 1) / height, 0.22, 1.25 / height)
        for down, across in places
    ]
    _draw_examples(result, figure, boxes)
    yield Picture("patterns", figure, "The cells of the first trial under each pattern.")


def _dot_chart(result: StressResult, score: str, title: str, unit: str) -> Axes:
    ((setting, names),) = result.sweep.items()
    axes = charts.chart(title, unit, _axis_name(setting), box=charts.BOX_ABOVE_LEGEND)
    scored = set(result.results["method"][np.isfinite(result.results[score])])
    styles = [(method, style) for method, style in _styles(result) if method in scored]
    offsets = np.linspace(-0.4, 0.4, len(styles) + 2)[1:-1]
    for (method, style), offset in zip(styles, offsets, strict=True):
        at, low, middle, high = _spread(result, method, score)
        places = pd.Index(names).get_indexer(at) + offset
        axes.hlines(places, low, high, color=style["color"])
        axes.plot(middle, places, linestyle="none", **style)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="y", color=PALE)
    axes.set_axisbelow(True)
    charts.legend_below(axes, list(axes.lines))
    return axes


def phase_pictures(result: StressResult) -> Iterator[Picture]:
    """For each method, the share recovered over two settings; the error if none was recovered."""
    table = result.table()
    # Names need the room that only the upright axis has.
    across, up = sorted(result.sweep, key=lambda name: isinstance(result.sweep[name][0], str))
    exact = result.planted and table["recovered"].any()
    errors = table[result.measure][table[result.measure] > 0]
    score, unit = result.measure, f"Median {MEASURES[result.measure]}"
    norm = LogNorm(errors.min(), 1.001 * errors.max()) if len(errors) else Normalize(0, 1)
    caption = "Grey points have no score." * bool(table[score].isna().any())
    if exact:
        score, unit, norm = "recovered", "Share of trials recovered", Normalize(0, 1)
        caption = f"A trial is recovered if the answer is within {RECOVERED:.1%} of the truth."
        caption += " Each line is one method's edge, where half its trials are recovered."
    grids = {
        method: points.pivot(index=up, columns=across, values=score)
        for method, points in table.groupby("method", sort=False)
    }
    for number, (method, grid) in enumerate(grids.items(), 1):
        title = plot_text(method, 42)
        axes = charts.chart(title, _axis_name(across), _axis_name(up), box=(0.2, 0.14, 0.6, 0.76))
        palette = colormaps["cividis" if exact else "cividis_r"].with_extremes(bad=PALE)
        edges = _cell_edges(axes.xaxis, grid.columns), _cell_edges(axes.yaxis, grid.index)
        mesh = axes.pcolormesh(
            *edges, grid.to_numpy(float), cmap=palette, norm=norm, rasterized=True
        )
        if exact:
            _draw_edges(axes, edges, grids)
        matrices.colour_bar(axes, mesh, unit)
        yield charts.picture("phase" if number == 1 else f"phase_{number}", axes, caption)


def _draw_edges(axes: Axes, edges: Iterable[np.ndarray], grids: dict[Any, pd.DataFrame]) -> None:
    """`edges` are those of the cells. A line is held level from the last centre to the frame."""
    places = [np.r_[side[0], (side[:-1] + side[1:]) / 2, side[-1]] for side in edges]
    outline = [withStroke(linewidth=3.6, foreground="white")]
    styles = zip(grids.items(), cycle(charts.COLOURS), cycle(("-", "--", ":", "-.")))
    for (method, grid), colour, dashes in styles:
        shares = np.pad(grid.to_numpy(float), 1, mode="edge")
        if shares.min() < 0.5 <= shares.max():
            line = axes.contour(*places, shares, [0.499], colors=colour, linestyles=dashes)
            line.set(linewidth=2, path_effects=outline)
            axes.plot([], [], dashes, color=colour, linewidth=2, label=plot_text(method))
    if axes.lines:
        charts.legend(axes, "upper right")


def _cell_edges(axis: Any, values: pd.Index) -> np.ndarray:
    """Evenly spaced numbers keep their own scale; anything else gets one labelled cell each."""
    if len(values) > 2 and values.dtype.kind in "if":
        steps = np.diff(values)
        if np.allclose(steps, steps[0], atol=0):
            if len(values) <= 8:
                axis.set_ticks(values)
            return np.append(values - steps[0] / 2, values[-1] + steps[0] / 2)
    at = range(0, len(values), -(-len(values) // 8))
    axis.set_ticks(at, [as_text(values[i]) for i in at])
    return np.arange(len(values) + 1) - 0.5


def _draw_examples(result: StressResult, figure: Figure, boxes: list[charts.Box]) -> None:
    keys: dict[Any, Any] = {}
    for (name, kinds), box in zip(result.examples.items(), boxes, strict=False):
        axes = figure.add_axes(box, xticks=[], yticks=[])
        axes.set_title(name.removeprefix("mask "), fontsize=9.5, y=1.0, pad=4)
        axes.spines[:].set_color(GREY)
        keys |= {key.get_label(): key for key in matrices.draw_kinds(axes, kinds, _CELL_COLOURS)}
    if keys:
        charts.legend_below(axes, list(keys.values()))


def _styles(result: StressResult) -> Iterator[tuple[str, dict[str, Any]]]:
    """A shape as well as a colour for each method, so that the plot survives grey print."""
    for method, colour, marker in zip(result.methods, cycle(charts.COLOURS), cycle("osD^vP*")):
        yield method, {"color": colour, "marker": marker, "ms": 5, "label": plot_text(method)}


def _spread(result: StressResult, method: str, score: str) -> list[np.ndarray]:
    """The swept values, with the least, median and greatest score of the trials at each."""
    runs = result.results[result.results["method"] == method]
    spread = runs.groupby(list(result.sweep))[score].agg(["min", "median", "max"])
    return [spread.index.to_numpy(), *spread.to_numpy(float).T]


def _scale_errors(axes: Axes, which: charts.Which) -> None:
    errors = pd.Series(
        np.concatenate([[], *(line.get_data()[which == "y"] for line in axes.lines)])
    )
    if errors.max() > 20 * errors[errors > 0].min():
        charts.log_scale(axes, which)
    axes.grid(axis=which, color=PALE)
    axes.set_axisbelow(True)


def facts(result: StressResult) -> list[str]:
    """The task, then the main settings that were held fixed."""
    settings = result.settings
    facts = [
        {"complete": "Completion", "separate": "Robust PCA", "fold_in": "Fold-in"}[result.task]
    ]
    if "rows" in settings and "columns" in settings:
        facts.append(f"{settings['rows']:,}×{settings['columns']:,}")
    if "rank" in settings:
        facts.append(f"rank {settings['rank']}")
    shares = ("missing", "corrupted")
    facts += [f"{100 * settings[name]:g}% {name}" for name in shares if settings.get(name)]
    return facts


def _axis_name(setting: str) -> str:
    return _AXIS_NAMES.get(setting, setting.capitalize())


def _measure_name(result: StressResult) -> str:
    name = MEASURES[result.measure]
    return name[0].upper() + name[1:]
