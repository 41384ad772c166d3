"""Video keeps its time and geometry, and a picture does not lose depth in silence."""

from fractions import Fraction

import av
import numpy as np
import pytest

import rankfold as rf
from rankfold._files.media.images import read_picture
from rankfold._files.media.video import Video

PICTURE = np.random.default_rng(0).integers(0, 255, (16, 24, 3), np.uint8)


def record(path, times, *, codec="png", aspect=1, turn=None):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25)
        stream.height, stream.width = PICTURE.shape[:2]
        stream.pix_fmt = "rgb24" if codec == "png" else "yuv420p"
        stream.codec_context.time_base = Fraction(1, 1000)
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        if turn:
            stream.set_display_rotation(*turn)
        for time in times:
            frame = av.VideoFrame.from_ndarray(PICTURE, "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def copied(path):
    clip = Video(path)
    with clip.writer(path.with_name("copy")) as write:
        for frame in clip:
            write(frame)
    return av.open(str(path.with_name("copy.mp4")))


@pytest.mark.parametrize("name", ["in.mkv", "in.mp4"])
def test_a_variable_rate_keeps_each_frames_time(tmp_path, name):
    times = [0, 40, 80, 120, 3000, 3040, 7500, 9920, 9960]
    with copied(record(tmp_path / name, times, codec="libx264")) as copy:
        assert [round(1000 * frame.time) for frame in copy.decode(video=0)] == times
        assert copy.duration / av.time_base == pytest.approx(10, abs=0.05)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_every_orientation(tmp_path, degrees, mirrored):
    shown = np.rot90(PICTURE, degrees // 90)[:, :: -1 if mirrored else 1]
    clip = Video(record(tmp_path / "in.mov", [0, 40], turn=(degrees, mirrored)))
    assert np.array_equal(next(iter(clip)), shown)


@pytest.mark.parametrize(("turn", "aspect"), [(None, Fraction(4, 3)), ((90,), Fraction(3, 4))])
def test_the_shape_of_a_pixel_is_kept(tmp_path, turn, aspect):
    given = record(tmp_path / "in.mp4", [0, 40], codec="libx264", aspect="4/3", turn=turn)
    with copied(given) as copy:
        assert float(copy.streams.video[0].sample_aspect_ratio) == float(aspect)


@pytest.mark.parametrize("data", [b"P6 1 1 65535\n\xff\xff\0\0\0\0", b"P3 1 1 1023\n1023 0 0\n"])
def test_a_deep_ppm_is_cut_with_notice(tmp_path, data):
    (tmp_path / "in.ppm").write_bytes(data)
    with pytest.warns(rf.DataWarning, match="16 bits"):
        assert read_picture(tmp_path / "in.ppm").pixels.tolist() == [[[255, 0, 0]]]


def test_hd_colours_are_decoded_by_the_matrix_that_the_file_names(tmp_path):
    # Pure red under BT.709. BT.601 would show these levels as (232, 0, 1).
    planes = np.repeat(np.uint8([63, 102, 240]), [16 * 32, 8 * 16, 8 * 16]).reshape(24, 32)
    with av.open(str(path := tmp_path / "in.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "0"})
        stream.height, stream.width, stream.pix_fmt = 16, 32, "yuv420p"
        stream.codec_context.colorspace = 1
        container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())
    assert np.abs(next(iter(Video(path))) - np.array([255, 0, 0])).max() <= 3
