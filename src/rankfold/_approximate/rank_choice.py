"""The one rank chooser: exact rank where there is one, else what stands clear of the noise.

Row and column noise levels are evened out by the Dyson equaliser (Landa and Kluger), and the
spectrum is cut by ScreeNOT (Donoho, Gavish and Romanov), which allows for correlated noise.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfold._approximate.thin import column_means, thin_qr
from rankfold._core.elsewhere import each_block, fetch
from rankfold._engine.blocks import allocate
from rankfold._engine.linalg import binary_scale
from rankfold._engine.places import in_memory, sum_whole

# Fewer singular values than this say nothing about the shape of the noise.
_FEWEST_VALUES = 5
# A few dependent columns, such as a total, do not make the rest of a table free of noise.
_MOST_SIGNAL = 0.9
# A component this many times the largest that a model's noise would give is beyond doubt.
_CLEAR = 2.0
# The chooser needs a whole spectrum, which is slow to find beyond this short side.
WIDEST = 1500
# A block should outweigh the Gram matrix that it yields.
_ROWS = 2 * WIDEST
EXACT = "The matrix has rank {} exactly: its other singular values are rounding."


@dataclass(frozen=True, eq=False)
class RankChoice:
    """A rank, the reason for it, and the falling `spectrum` that it was read from.

    `threshold` is where that spectrum was cut. `equalised` says that it is the spectrum after
    the noise was evened out, in units of its median, and not that of the matrix itself.
    """

    rank: int
    reason: str
    spectrum: np.ndarray
    threshold: float
    equalised: bool = False


def choose_rank(X: Any, *, center: bool = False, noise: float | None = None) -> RankChoice:
    """Choose the rank of the signal in a dense matrix without gaps; `center` takes means off.

    `noise` is the deviation that a model of X leaves in a cell, where one has been fitted.
    """
    if noise is not None:
        return _given_noise(X, center, noise)
    scale = binary_scale(max(each_block(X, lambda b: max(float(b.max()), -float(b.min())))))
    Y = allocate(X)
    rounding = math.sqrt(sum_whole(_rescale, [X, Y], scale, writes=[Y])) * np.finfo(X.dtype).eps
    if center:
        Y -= fetch(Y, np.arange(1))
        Y -= column_means(Y)
    # Rows and columns of zeros say nothing, so the sides are counted without them.
    rows, live = sum_whole(lambda block: (block.any(axis=1).sum(), block.any(axis=0)), [Y])
    if not rows:
        return RankChoice(0, "The matrix does not vary.", np.zeros(1), 0.0)
    most, (short, long) = int(min(rows - center, live.sum())), sorted([rows, live.sum()])
    Y = Y if len(Y) >= Y.shape[1] else Y.T
    s, Vt = _right_svd(Y, most)
    s, floor = s[:short], 2 * rounding + 8 * np.sqrt(long) * np.finfo(float).eps * s[0]
    exact = int(np.sum(s > floor))
    if exact >= _FEWEST_VALUES and exact > _MOST_SIGNAL * most:
        choice = _above_noise(_equalised_gram(Y, s[:exact], Vt[:exact]), exact, long)
        if choice.rank or exact >= most:
            return choice
    reason = EXACT.format(exact)
    if exact >= most:
        reason = "The matrix is too small to tell signal from noise, so every component is kept."
    return RankChoice(exact, reason, s * scale, floor * scale)


def _given_noise(X: np.ndarray, center: bool, noise: float) -> RankChoice:
    """The noise is otherwise measured on the lower half of the spectrum, where signal hides it."""
    most, Y = min(X.shape) // 2, X - X.mean(axis=0) if center else X
    s = np.sqrt(np.abs(np.linalg.eigvalsh(Y.T @ Y if len(Y) >= Y.shape[1] else Y @ Y.T)))[::-1]
    edge = math.sqrt((_CLEAR * noise * sum(map(math.sqrt, Y.shape))) ** 2 + 1e-13 * s[0] ** 2)
    if (clear := int(np.sum(s > edge))) >= most:
        return RankChoice(clear, f"{clear} components stand clear of the model's noise.", s, edge)
    choice = choose_rank(X, center=center)
    return replace(choice, rank=min(choice.rank, most))


def _rescale(X: Any, out: Any, scale: float) -> float:
    np.divide(X, scale, out=out, dtype=np.float64)
    return float(np.vdot(out, out))


def _right_svd(Y: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The singular values and right vectors of a tall matrix, the first `count` accurately."""
    values, vectors = np.linalg.eigh(sum_whole(lambda b: b.T @ b, [Y], min_rows=_ROWS))
    if values[-count] > 1e-11 * values[-1]:
        return np.sqrt(values[: -count - 1 : -1]), vectors.T[: -count - 1 : -1]
    return np.linalg.svd(np.linalg.qr(Y, mode="r") if in_memory(Y) else thin_qr(Y)[1])[1:]


def _equalised_gram(Y: Any, s: np.ndarray, Vt: np.ndarray) -> np.ndarray:
    """The Gram matrix of Y, with its rows and columns scaled to a common noise level."""
    damping = 1 / (s**2 + np.median(s) ** 2)
    columns = _weights((s**2 * damping) @ np.square(Vt))
    gram = sum_whole(_weighted_gram, [Y], Vt, damping, min_rows=_ROWS)
    return gram * np.outer(columns, columns)


def _weighted_gram(rows: Any, Vt: np.ndarray, damping: np.ndarray) -> Any:
    rows = rows * _weights(np.square(rows @ Vt.T) @ damping)[:, np.newaxis]
    return rows.T @ rows


def _weights(leverage: Any) -> Any:
    """A ridge leverage h means a noise variance in proportion to h / (1 − h)."""
    return np.sqrt(np.maximum(1 - leverage, 1e-15) / np.maximum(leverage, 1e-30))


def _above_noise(gram: np.ndarray, count: int, rows: int) -> RankChoice:
    spectrum = np.sqrt(np.maximum(np.linalg.eigvalsh(gram)[: -count - 1 : -1], 0))
    # Weights many digits apart can leave most of the values below the Gram matrix's rounding.
    spectrum = np.maximum(spectrum, 1e-8 * spectrum[0])
    spectrum /= np.median(spectrum)
    if rank := _cliff(spectrum, rows):
        reason = f"The values drop steeply after {rank} components, to a floor of noise."
        cut = math.sqrt(spectrum[rank - 1] * spectrum[rank])
        return RankChoice(rank, reason, spectrum, cut, equalised=True)
    threshold, loose_rank, levels_out = _settled_threshold(spectrum, rows)
    rank = int(np.sum(spectrum > threshold))
    found = {0: "no component stands", 1: "one component stands"}.get(
        rank, f"{rank} components stand"
    )
    reason = f"With the noise of rows and columns evened out, {found} clear of it."
    if not levels_out:
        reason = (
            "With the noise of rows and columns evened out, the values keep falling and show no "
            f"floor of noise. They were cut after {rank}, and later ones may hold signal too."
        )
    elif loose_rank > rank:
        reason += f" Up to {loose_rank - rank} more cannot be told from correlated noise."
    return RankChoice(rank, reason, spectrum, threshold, equalised=True)


def _cliff(spectrum: np.ndarray, rows: int) -> int:
    """The rank at a steep drop in the lower half, which ScreeNOT must take for noise; else 0."""
    count = len(spectrum)
    ranks = np.arange((count + 1) // 2, min(count - 2, int(_MOST_SIGNAL * count)) + 1)
    drops = np.log(spectrum[ranks - 1] / spectrum[ranks])
    # Noise drops this far with a chance that falls as the power of the rank's codimension.
    evidence = drops * (count - ranks) * (rows - ranks)
    # A steeper drop higher up is the better end of the signal, unless it only follows the mean.
    higher = np.max(spectrum[1 : (count - 1) // 2] / spectrum[2 : (count + 1) // 2], initial=2)
    steep = (drops > math.log(higher)) & (evidence > math.log(1e7))
    return int(ranks[np.argmax(drops * steep)]) if steep.any() else 0


def _settled_threshold(spectrum: np.ndarray, rows: int) -> tuple[float, int, bool]:
    """ScreeNOT needs a bound on the rank, and a loose bound mistakes correlated noise for signal.

    So unless what is left looks white, tighten the bound to just above the rank found, until the
    rank stops falling. That holds only if the values it leaves pass for pure noise on their own.
    Those of most real tables and photographs go on falling: they keep the loose cut. The rank
    under the loose bound is returned too, and whether the values were seen to level out.
    """

    def cut(bound: int, values: np.ndarray = spectrum) -> tuple[int, float]:
        threshold = _threshold(values, min(bound, (len(values) - 1) // 2), len(spectrum) / rows)
        return int(np.sum(values > threshold)), threshold

    loose = settled = cut(len(spectrum))
    rest = spectrum[loose[0] :] ** 2
    # For white noise, this spread is the aspect ratio.
    if rest.var() / rest.mean() ** 2 < len(rest) / (rows - loose[0]) + 0.15:
        return loose[1], loose[0], True
    while (tighter := cut(settled[0] + 2))[0] < settled[0]:
        settled = tighter
    levels_out = not cut(4, spectrum[settled[0] :])[0]
    return (settled if levels_out else loose)[1], loose[0], levels_out


def _threshold(spectrum: np.ndarray, bound: int, aspect: float) -> float:
    """ScreeNOT's cut for a signal of rank at most `bound`."""
    noise = spectrum.copy()
    # Replace the values that may be signal by the way a noise spectrum runs out to its edge.
    rise = (1 - (np.arange(bound) / bound) ** (2 / 3)) / (2 ** (2 / 3) - 1)
    noise[:bound] = spectrum[bound] + rise * (spectrum[bound] - spectrum[2 * bound])
    # The cut is where the D-transform of the noise falls as the inverse fourth power.
    cuts = noise[0] * np.geomspace(1.0001, 2, 256)
    terms = 1 / (cuts[:, np.newaxis] ** 2 - noise**2)
    resolvent = cuts * terms.mean(axis=1)
    transform = resolvent * (aspect * resolvent + (1 - aspect) / cuts)
    return float(np.interp(-4, np.gradient(np.log(transform), np.log(cuts)), cuts))


def rank_for_error(s: np.ndarray, beyond: float, error: float) -> RankChoice:
    """The smallest rank within a relative `error`, from leading values and the norm `beyond`."""
    total = math.hypot(beyond, *s) or 1.0
    left = (beyond / total) ** 2 + np.cumsum((s[::-1] / total) ** 2)
    rank = int(np.sum(left > error**2))
    reason = f"It is the smallest rank with a relative error within {error:g}."
    if beyond > error * total:
        reason = f"No rank that was reached has a relative error within {error:g}."
    return RankChoice(
        rank, reason, s, float(s[max(rank - 1, 0) : rank + 1].mean()) if rank else 0.0
    )
