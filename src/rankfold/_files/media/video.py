"""Video files, through PyAV."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from rankfold._core.errors import InputError, missing_extra
from rankfold._files.media.clips import Clip, Write

try:
    import av
except ImportError:
    raise missing_extra("Video", "video") from None

# FFmpeg's number for the BT.601 matrix, which its conversion from RGB uses. Untagged, a player
# would guess the matrix from the frame size.
_BT601 = 6


class Video(Clip):
    """The first video stream of a file, upright and in RGB."""

    def __init__(self, path: Path) -> None:
        self._path, self.count = path, 0
        with self._opened() as stream:
            rate = stream.average_rate or stream.guessed_rate or Fraction(25)
            self.rate = Fraction(rate.numerator, rate.denominator)  # PyAV has its own rationals
            # Headers leave the count out or get it wrong, and decoding is the quick part.
            for frame in stream.container.decode(stream):
                if not self.count:
                    self._size, self._turns = (frame.width, frame.height), frame.rotation // 90
                    self.shape = self._pixels(frame).shape
                self.count += 1
        if not self.count:
            raise InputError(f"{path} has no frames.")

    def frames(self, positions: Sequence[int]) -> Iterator[np.ndarray]:
        wanted = set(positions)
        with self._opened() as stream:
            for position, frame in enumerate(stream.container.decode(stream)):
                if position in wanted:
                    yield self._pixels(frame)

    @contextmanager
    def writer(self, stem: Path) -> Iterator[Write]:
        """H.264 in yuv420p, which every player takes. Its sides must be even: odd ones gain one."""
        height, width = (side + side % 2 for side in self.shape[:2])
        margins = (0, height - self.shape[0]), (0, width - self.shape[1]), (0, 0)
        path, quality = stem.with_suffix(".mp4"), {"preset": "veryfast", "crf": "18"}
        with av.open(str(path.absolute()), "w", options={"movflags": "faststart"}) as container:
            stream = container.add_stream("libx264", self.rate.limit_denominator(1001), quality)
            codec = stream.codec_context
            codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
            codec.colorspace = _BT601

            def write(pixels: np.ndarray) -> None:
                layout = "rgb24" if pixels.shape[2] == 3 else "gray"
                pixels = np.pad(pixels, margins, "edge")
                pixels = pixels if layout == "rgb24" else pixels[..., 0]
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, layout)))

            yield write
            container.mux(stream.encode())

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        # A playlist under a video's name could otherwise send FFmpeg to the network.
        local = {"protocol_whitelist": "file"}
        try:
            with av.open(str(self._path.absolute()), options=local) as container:
                if not container.streams.video:
                    raise InputError(f"{self._path} has no video stream.")
                yield container.streams.video[0]
        except av.FFmpegError as error:
            raise InputError(f"Cannot read {self._path} as a video: {error.strerror}.") from None

    def _pixels(self, frame: Any) -> np.ndarray:
        pixels = frame.to_ndarray(width=self._size[0], height=self._size[1], format="rgb24")
        return np.rot90(pixels, self._turns)
