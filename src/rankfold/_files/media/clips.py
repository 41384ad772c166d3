"""Clips: frames of one size that are read, and written, one at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np

from rankfold._core.errors import InputError
from rankfold._files.media import images
from rankfold._files.source import natural_order

Write = Callable[[np.ndarray], None]


class Clip(ABC):
    """`count` frames of `shape`, each uint8 of height × width × channels."""

    count: int
    shape: tuple[int, ...]
    # That of an output: none for a folder.
    suffix = ""

    @abstractmethod
    def frames(self, positions: Sequence[int]) -> Iterator[np.ndarray]:
        """The frames at rising positions."""

    @abstractmethod
    def writer(self, stem: Path) -> AbstractContextManager[Write]:
        """Open an output like this clip: a video for a video, else a folder of frames."""

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.frames(range(self.count))


class Stills(Clip):
    """The pictures in a folder, in the order of the numbers in their names, or a file's pages."""

    def __init__(self, path: Path) -> None:
        self._path, self._files = path, _pictures_in(path) if path.is_dir() else []
        self.count = len(self._files) or images.count_pages(path)
        self._names = [file.stem for file in self._files]
        if len(set(self._names)) < self.count:
            self._names = [f"{position + 1:06}" for position in range(self.count)]
        self.shape = next(self._pictures([0])).pixels.shape

    def frames(self, positions: Sequence[int]) -> Iterator[np.ndarray]:
        for position, picture in zip(positions, self._pictures(positions), strict=True):
            pixels = picture.pixels
            if pixels.shape != self.shape:
                raise InputError(
                    f"Frame {self._names[position]} has {images.describe_shape(pixels.shape)}, but "
                    f"the first has {images.describe_shape(self.shape)}."
                )
            if pixels.dtype != np.uint8:
                raise InputError(
                    f"Frame {self._names[position]} has 16 bits a pixel, and frames must have 8."
                )
            yield pixels

    @contextmanager
    def writer(self, stem: Path) -> Iterator[Write]:
        stem.mkdir()
        names = iter(self._names)
        yield lambda frame: images.Picture(frame).write(stem / f"{next(names)}.png", 1)

    def _pictures(self, positions: Sequence[int]) -> Iterator[images.Picture]:
        if self._files:
            return (images.read_picture(self._files[position]) for position in positions)
        return images.read_pages(self._path, positions)


def _pictures_in(folder: Path) -> list[Path]:
    files = [file for file in folder.iterdir() if images.is_image(file) and file.name[0] != "."]
    if not files:
        raise InputError(f"{folder} is a folder with no pictures in it.")
    return sorted(files, key=natural_order)
