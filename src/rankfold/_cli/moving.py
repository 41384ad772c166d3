"""Separate or compress a clip, a frame at a time and within a budget of memory."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from rankfold._cli.options import OVERHEAD
from rankfold._cli.output import Output
from rankfold._cli.still import show_pair, tell_compression, write_factors
from rankfold._core import wording
from rankfold._core.errors import InputError
from rankfold._core.settings import check_memory, check_number
from rankfold._engine.threads import own_threads
from rankfold._files.media.clips import Clip, Stills
from rankfold._files.media.images import describe_shape, is_image, to_levels
from rankfold._stats import sampling
from rankfold._svd import BATCH, streamed_svd

if TYPE_CHECKING:
    from rankfold._core.result import Result

# In frames: what the codecs and the work on one frame take, and that with a few components.
_STREAMING, _LEAST = 120, 160
_SAMPLED_FRAMES, _PROBES = 100, 2**13


def separate(args: Namespace, out: Output) -> Result:
    """Split sampled cells of sampled frames, then carry that background to every frame."""
    from rankfold._report.photos import photo
    from rankfold._screening.robust_pca import robust_pca
    from rankfold._video import Background

    clip, _ = _open(args, out)
    if clip.count < 3:
        raise InputError("A background cannot be told from fewer than 3 frames.")
    out.reserve("background", "foreground", "mask", suffix=clip.suffix)
    count = min(clip.count, _SAMPLED_FRAMES)
    positions = sampling.sample(clip.count, count).tolist()
    sample = np.empty((count, math.prod(clip.shape)), np.uint8)
    for row, frame in zip(sample, clip.frames(positions), strict=True):
        row[:] = frame.ravel()
    probes = sampling.sample(sample.shape[1], _PROBES)
    # Pixels share one unit, however dark some are.
    split = robust_pca(sample[:, probes], **({"scale": None} | args.settings))
    model = Background.fit(sample, probes, split)
    del sample, row
    moving, most = 0.0, -1
    with (
        own_threads(),
        clip.writer(out.path("background")) as write_background,
        clip.writer(out.path("foreground")) as write_foreground,
        clip.writer(out.path("mask")) as write_mask,
    ):
        for place, frame in enumerate(_with_progress(clip, clip.count), 1):
            background = to_levels(model.behind(frame))
            foreground, mask = _difference(frame, background, model.threshold)
            write_background(background)
            write_foreground(foreground)
            write_mask(mask)
            moved = int(np.count_nonzero(mask))
            moving += moved / mask.size / clip.count
            if moved > most:
                most, busiest, shown = moved, place, [frame.copy(), background, foreground]
    out.finding += [
        f"Separated what moves from its background. On average {moving:.1%} of a frame moves.",
        f"The foreground is what differs from the background by over {model.threshold:.0f} on a "
        "scale of 0 to 255. Whatever stands still for long becomes part of the background.",
        f"The background is a blend of {wording.count(len(model.images), 'image')}, learnt from "
        f"{len(probes):,} values in each of {count} frames. The technical figures describe this "
        "sample, not the whole clip.",
    ]
    which = f"Frame {busiest:,} of {clip.count:,}, which has the most foreground."
    for title, pixels in zip(("Original", "Background", "Foreground"), shown, strict=True):
        out.answer.append(photo(title.lower(), title, pixels, (0, 255), which))
    out.facts |= {"foreground_share": moving, "background_rank": len(model.images)}
    return split


def compress(args: Namespace, out: Output) -> Result:
    """Each frame is a row of the matrix."""
    clip, spare = _open(args, out)
    out.reserve("low_rank", "factors.npz", suffix=clip.suffix)
    cells = math.prod(clip.shape)
    # A component is an image and a time course in float32, with room to copy them twice.
    most = int(spare // (12 * (cells + clip.count)))
    if args.settings.get("rank", 1) > most:
        raise InputError(f"The budget allows a rank of {most} for this clip. Raise --memory.")
    columns = sampling.sample(cells, min(int(spare // (32 * clip.count)), 2**16))
    fit = streamed_svd(
        lambda: (frame.ravel() for frame in clip),
        (clip.count, cells),
        columns,
        most,
        **args.settings,
    )
    write_factors(out, fit, (clip.count, *clip.shape))
    scores, squared_error = fit.U * fit.s, 0.0
    rebuilt = (
        to_levels(row + fit.center).reshape(clip.shape)
        for first in range(0, clip.count, BATCH)
        for row in scores[first : first + BATCH] @ fit.Vt
    )
    with clip.writer(out.path("low_rank")) as write:
        pairs = zip(_with_progress(clip, clip.count), rebuilt, strict=True)
        for place, (frame, new) in enumerate(pairs):
            write(new)
            if place == clip.count // 2:
                show_pair(out, frame, new, 255, f"Frame {place + 1:,} of {clip.count:,}.")
            difference = np.subtract(new, frame, dtype=np.float32).ravel()
            squared_error += float(np.square(difference).mean()) / clip.count
    tell_compression(args, out, fit.rank, clip.count * cells, 255, squared_error)
    return fit


def _open(args: Namespace, out: Output) -> tuple[Clip, float]:
    """The clip, and the bytes of the budget that streaming it leaves."""
    clip: Clip
    if args.input.is_dir() or is_image(args.input):
        clip = Stills(args.input)
    else:
        from rankfold._files.media.video import Video

        clip = Video(args.input)
    frames, cells = f"{clip.count:,} frames of {describe_shape(clip.shape)}", math.prod(clip.shape)
    least = math.ceil((OVERHEAD + _LEAST * cells) / 1e8) / 10
    budget = max(2, least) if args.memory is None else check_number("--memory", args.memory)
    if least > budget:
        raise InputError(f"{frames} need --memory {least:g} or more.")
    check_memory(_LEAST * cells, "A clip with frames this large", "Scale it down first.")
    out.say(f"Read {args.input.name} as {frames}, with {budget:g} GB to work in.")
    out.facts["input"] = {
        "file": args.input.name,
        "kind": "clip",
        "shape": (clip.count, *clip.shape),
    }
    return clip, 1e9 * budget - OVERHEAD - _STREAMING * cells


def _difference(
    frame: np.ndarray, background: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """The size of the difference where it passes the threshold, and a mask of where that is."""
    difference = np.maximum(frame, background) - np.minimum(frame, background)
    # Channel by channel, because NumPy is slow along a last axis this short.
    channels = list(np.moveaxis(difference, 2, 0))
    moving = np.maximum.reduce(channels) > threshold
    for channel in channels:
        channel *= moving
    return difference, moving[..., np.newaxis] * np.uint8(255)


def _with_progress(frames: Iterable[np.ndarray], count: int) -> Iterable[np.ndarray]:
    return tqdm(frames, "writing", count, leave=False, disable=None, unit="frame")
