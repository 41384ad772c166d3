"""Compress or repair one picture."""

from __future__ import annotations

import math
from argparse import Namespace
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._cli.output import Output
from rankfold._core.errors import InputError
from rankfold._core.wording import count, number
from rankfold._files.media.images import Picture, describe_shape, read_picture, to_levels
from rankfold._svd import svd

if TYPE_CHECKING:
    from rankfold._core.result import Result

# The share of a picture's variance that is kept by default.
_KEPT = 0.99


def compress(args: Namespace, out: Output) -> Result:
    """Each row of pixels, with its channels side by side, is a row of the matrix."""
    picture = _read(args, out)
    pixels = picture.pixels
    out.reserve("low_rank.png", "factors.npz")
    X, chosen = pixels.reshape(len(pixels), -1), not args.settings.keys() & {"rank", "error"}
    default: Any = {"error": _faithful_error(X, "center" in args.settings)} if chosen else {}
    fit = svd(X, **args.settings, **default)
    alpha = {} if picture.alpha is None else {"alpha": picture.alpha}
    U, Vt = write_factors(out, fit, pixels.shape, **alpha)
    rebuilt = to_levels((U * fit.s) @ Vt + fit.center, pixels.dtype).reshape(pixels.shape)
    replace(picture, pixels=rebuilt).write(out.path("low_rank.png"))
    squared_error = float(np.mean((rebuilt.astype(np.float32) - pixels) ** 2))
    raw = pixels.nbytes + sum(layer.nbytes for layer in alpha.values())
    tell_compression(args, out, fit.rank, raw, picture.peak, squared_error)
    if chosen:
        out.finding.append(
            f"That many components are the fewest that keep {_KEPT:.0%} of the variation between "
            "the pixels. For a sharper picture or a smaller file, give --rank or --error."
        )
    show_pair(out, pixels, rebuilt, picture.peak, "")
    return fit


def _faithful_error(X: np.ndarray, center: bool) -> float:
    """The relative error at which `_KEPT` of the pixels' variance is kept.

    A picture's detail fades gradually, so the rule for tables would take most of it for noise. And
    an error relative to its size would let a bright picture blur more than a dark one.
    """
    spread = float(X.var(dtype=np.float64))
    size = X.var(axis=0).mean() if center else spread + X.mean() ** 2
    return float(np.clip(np.sqrt((1 - _KEPT) * spread / (size or 1)), 1e-4, 0.5))


def repair(args: Namespace, out: Output) -> Result:
    from rankfold._complete import complete

    picture = _read(args, out)
    if args.mask is None:
        raise InputError(
            "Give --mask: a picture of the same size, white where this one is damaged."
        )
    out.protect(args.mask)
    out.reserve("filled.png")
    damaged = _marked(read_picture(args.mask), picture)
    pixels = np.where(damaged[..., np.newaxis], np.nan, picture.pixels)
    result: Any = complete(pixels, **{"method": "image", **args.settings})
    filled = to_levels(result.filled, picture.pixels.dtype)
    replace(picture, pixels=filled).write(out.path("filled.png"))
    out.say(f"The mask marks {damaged.sum():,} pixels ({damaged.mean():.1%}) as damaged.")
    out.facts["damaged_pixels"] = damaged.sum()
    return result


def write_factors(
    out: Output, fit: LowRank, shape: tuple[int, ...], **extra: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Write factors.npz in half precision, and return U and Vt as they were stored."""
    U, Vt = fit.U.astype(np.float16), fit.Vt.astype(np.float16)
    center = fit.center.astype(np.float32) if fit.center.any() else np.float32(0)
    # The factors themselves are as good as random, so only an alpha channel is worth deflating.
    save = np.savez_compressed if extra else np.savez
    save(out.path("factors.npz"), U=U, s=fit.s, Vt=Vt, center=center, shape=shape, **extra)
    return U, Vt


def tell_compression(
    args: Namespace, out: Output, rank: int, raw: int, peak: int, squared_error: float
) -> None:
    size = out.path("factors.npz").stat().st_size
    psnr = 10 * math.log10(peak**2 / squared_error) if squared_error else math.inf
    out.facts |= {"psnr": psnr, "factor_bytes": size, "raw_bytes": raw}
    beside = (
        ""
        if args.input.is_dir()
        else f" and {size / args.input.stat().st_size:.0%} of the input file"
    )
    quality = "Every pixel is exact."
    if squared_error:
        quality = (
            f"A pixel is typically off by {number(math.sqrt(squared_error), 2)} on a scale of 0 to "
            f"{peak:,}. As a peak signal-to-noise ratio (PSNR), that is {psnr:.1f} dB: higher is "
            "better, 20 looks blurred, 30 looks good, and 40 is hard to tell from the original."
        )
    out.finding += [
        f"Rebuilt from {count(rank, 'component')}, which take {size:,} bytes in factors.npz. That "
        f"is {size / raw:.1%} of the raw pixels{beside}.",
        quality,
    ]


def show_pair(out: Output, given: np.ndarray, rebuilt: np.ndarray, peak: int, which: str) -> None:
    from rankfold._report.photos import photo

    out.answer += [
        photo("original", "Original", given, (0, peak), which),
        photo("rebuilt", "Rebuilt", rebuilt, (0, peak), which),
    ]


def _read(args: Namespace, out: Output) -> Picture:
    picture = read_picture(args.input)
    alpha = "" if picture.alpha is None else ", with transparency, which is kept as it is"
    out.say(
        f"Read {args.input.name} as a picture of {describe_shape(picture.pixels.shape)}{alpha}."
    )
    out.facts["input"] = {"file": args.input.name, "kind": "picture", "shape": picture.pixels.shape}
    return picture


def _marked(mask: Picture, picture: Picture) -> np.ndarray:
    """The pixels that are opaque and over half as bright as the brightest, so 0 and 1 will do."""
    if mask.pixels.shape[:2] != picture.pixels.shape[:2]:
        raise InputError(
            f"The mask has {describe_shape(mask.pixels.shape)}, but the picture has "
            f"{describe_shape(picture.pixels.shape)}."
        )
    brightness = mask.pixels.max(axis=2) * (1.0 if mask.alpha is None else mask.alpha / 255)
    damaged = brightness > brightness.max() / 2
    if damaged.all() or not damaged.any():
        raise InputError(
            f"The mask marks {'every' if damaged.any() else 'no'} pixel. It must be white where "
            "the picture is damaged, and black elsewhere."
        )
    return damaged
