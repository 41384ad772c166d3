"""The look that all plots share, and the charts that several results use.

Figures are made without pyplot, and with fixed margins: a layout engine would draw them twice.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, MaxNLocator, NullLocator

from rankfold._core.convergence import Convergence
from rankfold._core.labels import Labels
from rankfold._core.wording import count, number
from rankfold._report.parts import Picture
from rankfold._report.text import plot_text

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE, RED, GREEN, PINK, ORANGE, SKY = COLOURS = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9",
)  # fmt: skip
GREY, PALE, INK = "#8b959e", "#e9ecef", "#1c2329"
# A scatter plot draws at most this many points of a kind.
POINTS = 1500
ESTIMATED = " Only the last gap is proved: those before it are estimates."
AFRESH = " The line starts afresh wherever a further fit begins."

WIDTH = 5.0
BOX_ABOVE_LEGEND = (0.2, 0.22, 0.76, 0.68)

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_SPECTRUM_LENGTH = 60
_UNITS = (1e12, 1e12, "tn"), (1e9, 1e9, "bn"), (1e6, 1e6, "M"), (1e5, 1e3, "k")

LIMIT: dict[str, Any] = {"color": INK, "linestyle": "--", "linewidth": 1}

Which = Literal["x", "y"]
Box = tuple[float, float, float, float]


class PlainTicks(Formatter):
    """Two million is 2M, with no power of ten or offset in a corner for the reader to miss."""

    def __call__(self, value: float, position: int | None = None) -> str:
        largest = np.abs(self.axis.get_view_interval()).max() if self.axis else abs(value)
        if abs(value) <= 1e-12 * largest:
            return "0"
        for least, unit, suffix in _UNITS:
            if least <= largest < 1e15:
                return number(value / unit, 9) + suffix
        return number(value, 9)


def new_figure(height: float = 3.6) -> Figure:
    """Every figure has one width, at which its text can still be read on a phone."""
    return Figure((WIDTH, height), dpi=150)


def chart(
    title: str, x: str, y: str, figure: Figure | None = None, box: Box = (0.18, 0.14, 0.79, 0.76)
) -> Axes:
    """Labelled axes at `box`, in a figure of their own unless one is given."""
    axes = (figure or new_figure()).add_axes(box, xlabel=x, ylabel=y)
    # A given height spares Matplotlib from measuring the axes to place the title.
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold", y=1.0, pad=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.locator_params(nbins=6)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PlainTicks())
    return axes


def name_ticks(axis: Axis, labels: Labels, side: int, positions: np.ndarray, at: Any) -> None:
    """Mark a level axis, on which `positions` stand `at` rising places, with a few whole labels."""
    longest = max(len(plot_text(name)) for name in labels.names(positions[[0, -1]], side))
    wanted = np.linspace(at[0], at[-1], 4 if longest > 6 else 6)
    chosen = np.unique(np.minimum(at.searchsorted(wanted), len(at) - 1))
    names = [plot_text(name, 12) for name in labels.names(positions[chosen], side)]
    axis.set_ticks(at[chosen], names, fontsize=8)
    if zone := getattr((labels.rows, labels.columns)[side], "tz", None):
        axis.set_label_text(f"Time, in {plot_text(zone, 60)}")


def name_point(axes: Axes, label: Any, point: Any, across: np.ndarray) -> None:
    """Write a row's label beside its point, on the side that has room among those `across`."""
    right = point[0] > (across.min() + across.max()) / 2
    place: dict[str, Any] = {"textcoords": "offset points", "ha": "right" if right else "left"}
    axes.annotate(plot_text(label), point, (-5 if right else 5, -3), fontsize=8, **place)


def picture(name: str, axes: Axes, caption: str) -> Picture:
    assert isinstance(axes.figure, Figure)
    return Picture(name, axes.figure, caption)


def legend(axes: Axes, place: Literal["best", "lower right", "upper right"] = "best") -> None:
    axes.legend(loc=place, fontsize=9, edgecolor="none", framealpha=0.85)


def legend_below(axes: Axes, keys: Sequence[Artist]) -> None:
    """For a chart in `BOX_ABOVE_LEGEND`, where data may be anywhere."""
    axes.figure.legend(handles=keys, loc="lower center", ncols=4, fontsize=9, frameon=False)


def log_scale(axes: Axes, which: Which) -> None:
    """Make an axis logarithmic. Call it once the data are drawn."""
    axes.set(**{f"{which}scale": "log"})
    log_ticks(axes.xaxis if which == "x" else axes.yaxis)


def log_ticks(axis: Axis) -> None:
    """Put a few ticks on a logarithmic axis, in plain text: the formula parser is slow to load."""
    low, high = np.log10(axis.get_view_interval())
    if high - low < 1:
        axis.set_major_locator(MaxNLocator(5))
    else:
        powers = 10.0 ** np.arange(math.floor(low), high, math.ceil((high - low) / 7))
        ticks = np.outer(powers, (1, 2, 5) if high - low < 2.5 else 1).ravel()
        axis.set_ticks(ticks[(ticks >= 10**low) & (ticks <= 10**high)])
    axis.set_major_formatter(_power_of_ten if low < -4 or high > 12 else _plain_power)
    axis.set_minor_locator(NullLocator())


def _plain_power(value: float, position: float) -> str:
    return PlainTicks()(value)


def _power_of_ten(value: float, position: float) -> str:
    digits, power = f"{value:.3e}".split("e")
    return f"{float(digits):g}×10".removeprefix("1×") + str(int(power)).translate(_RAISED)


def spread_over(length: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced positions out of `length`."""
    kept = min(length, most)
    return np.arange(kept) * length // max(kept, 1)


def spectrum_chart(
    values: np.ndarray,
    kept: int,
    *,
    cut: float | None = None,
    unit: str = "Singular value",
) -> Axes:
    """A scree plot of falling `values`, of which the first `kept` are told from the rest."""
    length = max(_SPECTRUM_LENGTH, 2 * kept)
    first = f" (the first {length:,} of {len(values):,})" * (length < len(values))
    axes = chart("Spectrum", f"Component{first}", unit)
    values = np.asarray(values[:length], dtype=float)
    shown = np.flatnonzero(values > 0)
    kinds = ("kept", shown[shown < kept], BLUE, BLUE), ("left out", shown[shown >= kept], "w", GREY)
    for kind, positions, face, edge in kinds:
        if len(at := positions[spread_over(len(positions), POINTS)]):
            axes.plot(at + 1, values[at], "o", ms=4.5, mfc=face, mec=edge, label=kind)
    axes.set_xlim(0, len(values) + 1)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if not len(shown):
        axes.text(0.5, 0.5, "No components", ha="center", transform=axes.transAxes)
        return axes
    if cut:
        axes.axhline(cut, label="cut", **LIMIT)
    if values[0] > 30 * values[shown[-1]]:
        log_scale(axes, "y")
    else:
        axes.set_ylim(0, 1.1 * max(values[0], cut or 0))
    if len(axes.lines) > 1:
        legend(axes)
    return axes


def error_chart(noun: str, unit: str, shares: Any, errors: Any, baseline_errors: Any) -> Axes:
    """The share of held-out `noun` within each size of error, with the model and without it."""
    axes = chart(f"Held-out {noun}", f"Absolute error{unit}", f"Share of {noun} within it")
    axes.plot(errors, shares, color=BLUE, label="model")
    axes.plot(baseline_errors, shares, "--", color=RED, label="without the model")
    axes.set_ylim(0, 1)
    legend(axes, "lower right")
    return axes


def convergence_picture(run: Convergence, note: str = "") -> Iterator[Picture]:
    """The solver's measure by iteration, if it recorded enough to draw. `note` ends the caption."""
    history = run.history[np.isfinite(run.history[:, 1]) & (run.history[:, 1] > 0)]
    if len(history) < 2:
        return
    axes = chart("Convergence", "Iteration", run.measure[:1].upper() + run.measure[1:])
    axes.plot(*history.T, ".-" if len(history) < 60 else "-", color=BLUE, label=run.measure)
    # A run may also converge by another rule, and then the tolerance played no part.
    settled = run.converged and run.history[-1, 1] > run.tolerance
    if run.tolerance and not settled:
        axes.axhline(run.tolerance, label="tolerance", **LIMIT)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    log_scale(axes, "y")
    legend(axes)
    ending = run.status.message
    if settled:
        ending = "It converged: its stopping rule saw no gain in further iterations."
    yield picture("convergence", axes, f"{count(run.iterations, 'iteration')}. {ending}{note}")
