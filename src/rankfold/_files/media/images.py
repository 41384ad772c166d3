"""Pictures as arrays of height × width × channels."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from rankfold._core.errors import InputError, warn


@dataclass(frozen=True)
class Picture:
    """Upright `pixels` of one or three channels, uint8 or uint16, and what is carried with them."""

    pixels: np.ndarray
    alpha: np.ndarray | None = None
    profile: bytes | None = None

    @property
    def peak(self) -> int:
        return int(np.iinfo(self.pixels.dtype).max)

    def write(self, path: Path, compress_level: int = 6) -> None:
        """Write a PNG, which keeps every value."""
        layers = self.pixels if self.alpha is None else np.dstack([self.pixels, self.alpha])
        image = Image.fromarray(layers[..., 0] if layers.shape[2] == 1 else layers)
        image.save(path, "PNG", icc_profile=self.profile, compress_level=compress_level)


def to_levels(values: np.ndarray, kind: np.dtype | type = np.uint8) -> np.ndarray:
    """Round to the nearest level that a pixel can take."""
    levels = np.clip(values, 0, np.iinfo(kind).max)
    return np.rint(levels, out=levels).astype(kind)


def describe_shape(shape: tuple[int, ...]) -> str:
    return f"{shape[1]:,} × {shape[0]:,} {'grey' if shape[2] == 1 else 'colour'} pixels"


def is_image(path: Path) -> bool:
    return Image.registered_extensions().get(path.suffix.lower()) in Image.OPEN.keys() - {"MPEG"}


def count_pages(path: Path) -> int:
    """The frames of an animation or a stack. A camera's second picture, a preview, is not one."""
    with _opened(path) as image:
        return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def read_picture(path: Path) -> Picture:
    with _opened(path) as image:
        return _decode(image)


def read_pages(path: Path, pages: Iterable[int]) -> Iterator[Picture]:
    with _opened(path) as image:
        for page in pages:
            image.seek(page)
            yield _decode(image)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read {path} as a picture: {error}") from None


def _decode(image: Image.Image) -> Picture:
    # Pillow names the depth only to its decoder: as a raw mode, or as a PPM file's highest level.
    decoders = repr(getattr(image, "tile", ()))
    levels = re.findall(r"'ppm(?:_plain)?'.*?'\w+', (\d+)\)", decoders)
    deep = re.search(";16[BLN]", decoders) or max(map(int, levels), default=0) > 255
    if image.mode[0] not in "IF" and deep:
        warn("The picture has 16 bits a channel, and only grey ones are read so: it now has 8.")
    image = ImageOps.exif_transpose(image)
    profile = None if image.mode == "CMYK" else image.info.get("icc_profile")
    if image.mode[0] in "IF":
        # Pillow's own conversion would clip these to 8 bits.
        grey = np.asarray(image)
        if image.mode == "F" or grey.min() < 0 or grey.max() > 65535:
            raise InputError("only pixels of 8 or 16 bits are read. Save it as a .npy matrix.")
        return Picture(grey.astype(np.uint16)[..., np.newaxis], None, profile)
    mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    if not image.has_transparency_data:
        return Picture(np.atleast_3d(np.asarray(image.convert(mode))), None, profile)
    layers = np.asarray(image.convert(mode + "A"))
    return Picture(layers[..., :-1], layers[..., -1], profile)
