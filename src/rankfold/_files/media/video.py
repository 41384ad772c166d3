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
    """The first video stream of a file, as a player shows it and in RGB."""

    suffix = ".mp4"

    def __init__(self, path: Path) -> None:
        self._path = path
        stamps: list[int | None] = []
        with self._opened() as stream:
            self.rate = _fraction(stream.average_rate or stream.guessed_rate or 25)
            # Headers leave the count out or get it wrong, and decoding is the quick part.
            for frame in stream.container.decode(stream):
                if not stamps:
                    self._size, self._matrix = (frame.width, frame.height), _display_matrix(frame)
                    self.shape = self._pixels(frame).shape
                stamps.append(frame.pts)
            if not stamps:
                raise InputError(f"{path} has no frames.")
            self.count = len(stamps)
            self._tick, self._times = _timeline(stamps, stream, self.rate)
            aspect = _fraction(stream.sample_aspect_ratio or 1)
            self._aspect = aspect if self._matrix[0, 0] else 1 / aspect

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
            codec.colorspace, codec.sample_aspect_ratio = _BT601, self._aspect
            codec.time_base = stream.time_base = self._tick
            # MP4 takes its duration from the order of decoding, which B-frames would shuffle.
            if len(set(np.diff(self._times))) > 1:
                codec.max_b_frames = 0
            starts = iter(self._times)
            lengths: dict[Any, int] = dict(
                zip(self._times, np.diff(self._times).tolist(), strict=False)
            )

            def mux(frame: Any) -> None:
                for packet in stream.encode(frame):
                    # Without its length, the last frame would be shown for no time at all.
                    packet.duration = lengths[packet.pts]
                    container.mux(packet)

            def write(pixels: np.ndarray) -> None:
                layout = "rgb24" if pixels.shape[2] == 3 else "gray"
                pixels = np.pad(pixels, margins, "edge")
                pixels = pixels if layout == "rgb24" else pixels[..., 0]
                frame = av.VideoFrame.from_ndarray(pixels, layout)
                frame.pts, frame.time_base = next(starts), self._tick
                mux(frame)

            yield write
            mux(None)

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
        if not self._matrix[0, 0]:
            pixels = pixels.transpose(1, 0, 2)
        across, down = self._matrix.sum(axis=0)
        return pixels[::down, ::across]


def _fraction(number: Any) -> Fraction:
    """PyAV has its own rationals."""
    return Fraction(number.numerator, number.denominator)


def _display_matrix(frame: Any) -> np.ndarray:
    """The quarter turn or mirroring that takes a stored (x, y) to the one that is shown."""
    found = frame.side_data.get("DISPLAYMATRIX")
    matrix = np.eye(2) if found is None else np.frombuffer(found, np.int32).reshape(3, 3)[:2, :2]
    upright = abs(matrix[0, 0]) >= abs(matrix[0, 1])
    return np.where(matrix < 0, -1, 1) * (np.eye(2, dtype=int) == upright)


def _timeline(stamps: list[Any], stream: Any, rate: Fraction) -> tuple[Fraction, list[int]]:
    """A tick in seconds, and in ticks the start of each frame and the end of the last.

    A file with no times, or with times that do not rise, goes by its mean rate.
    """
    times = np.array(stamps, float) - np.array(stamps[:1], float)  # NaN where there is none
    if len(times) < 2 or not ((np.diff(times) > 0).all() and stream.time_base):
        return 1 / rate.limit_denominator(1001), list(range(len(times) + 1))
    end = stream.duration or 0
    end = end if end > times[-1] else 2 * times[-1] - times[-2]
    return _fraction(stream.time_base), np.append(times, end).astype(int).tolist()
