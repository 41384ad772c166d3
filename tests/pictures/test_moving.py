"""Separating and compressing clips, against a planted scene."""

import av
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

SCENE = 30 + 0.5 * load_sample_image("china.jpg")[::7, ::7][:61, :91]


def planted(count):
    """A scene that a cloud dims from one side, a walker, and one who stands for a third of it."""
    rng = np.random.default_rng(0)
    cloud = 0.3 * np.sin(np.linspace(0, 7, count))[:, None, None, None]
    background = SCENE * (1 + cloud * np.linspace(0, 1, SCENE.shape[1])[:, None])
    mask = np.zeros(background.shape[:3], bool)
    for time in range(count):
        left = 80 * time // count
        mask[time, 10:20, left : left + 8] = True
    mask[: count // 3, 36:54, 40:52] = True
    frames = np.where(mask[..., None], 250, background) + rng.normal(0, 1.5, background.shape)
    return frames.clip(0, 255).round().astype(np.uint8), background, mask


def write_video(path, frames, rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("png", 12)
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], "rgb24"
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


def write_folder(folder, frames):
    folder.mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"f{number}.png")
    return folder


def read_video(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.pix_fmt, stream.average_rate) == (
            "h264",
            "yuv420p",
            12,
        )
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(stream)])


def read_folder(folder, count):
    return np.array([Image.open(folder / f"f{number}.png") for number in range(count)], float)


def test_frames_beyond_the_sample_separate_with_no_ghost(command, tmp_path, monkeypatch):
    monkeypatch.setattr("rankfold._cli.moving._SAMPLED_FRAMES", 30)
    monkeypatch.setattr("rankfold._cli.moving._PROBES", 2000)
    frames, background, mask = planted(70)
    out, summary = command("rpca", write_folder(tmp_path / "frames", frames))
    assert np.abs(read_folder(out / "background", 70) - background).max() < 8
    assert np.array_equal(read_folder(out / "mask", 70) > 0, mask)
    foreground = read_folder(out / "foreground", 70)
    assert np.abs(foreground - np.abs(frames - background) * mask[..., None]).max() < 8
    assert summary["foreground_share"] == pytest.approx(mask.mean())


def test_an_odd_sized_video_gives_videos_that_play(command, tmp_path, monkeypatch):
    monkeypatch.setattr("rankfold._cli.moving._PROBES", 2000)
    frames, background, mask = planted(24)
    out, _ = command("rpca", write_video(tmp_path / "in.mov", frames))
    videos = {
        name: read_video(out / f"{name}.mp4") for name in ("background", "foreground", "mask")
    }
    assert {video.shape for video in videos.values()} == {(24, 62, 92, 3)}
    assert np.abs(videos["background"][:, :61, :91] - background).mean() < 4
    assert np.array_equal(videos["mask"][:, :61, :91, 0] > 127, mask)


@pytest.mark.parametrize("level", [0, 90])
def test_a_grey_stack_in_which_nothing_moves(command, tmp_path, level):
    page = Image.new("L", (9, 7), level)
    page.save(tmp_path / "in.tif", save_all=True, append_images=[page] * 4)
    out, summary = command("rpca", tmp_path / "in.tif")
    assert summary["foreground_share"] == 0
    assert np.array_equal(Image.open(out / "background" / "000005.png"), page)


def test_compression_within_a_small_budget_is_nearly_optimal(command, tmp_path):
    frames = planted(40)[0]
    folder = write_folder(tmp_path / "frames", frames)
    out, summary = command("svd", folder, "--rank", 6, "--memory", 0.7)
    squared_error = np.mean((read_folder(out / "low_rank", 40) - frames) ** 2)
    left = np.linalg.svd(frames.reshape(40, -1), compute_uv=False)[6:]
    assert squared_error < 1.02 * (left @ left) / frames.size
    assert summary["psnr"] == pytest.approx(10 * np.log10(255**2 / squared_error), abs=1e-3)
    assert "Raise --memory" in command("svd", folder, "--rank", 10**6)
    assert "need --memory 0.7" in command("rpca", folder, "--memory", 0.1)


def test_a_rotated_video_comes_out_upright(command, tmp_path):
    frames = planted(6)[0][:, :60, :90]
    lying = np.ascontiguousarray(np.rot90(frames, 1, axes=(1, 2)))
    out, _ = command("svd", write_video(tmp_path / "in.mov", lying, rotation=-90), "--error", 0.01)
    assert np.abs(read_video(out / "low_rank.mp4") - frames.astype(float)).mean() < 5


def test_refusals_name_the_cause(command, tmp_path):
    frames = planted(4)[0]
    assert "no pictures" in command("rpca", write_folder(tmp_path / "none", []))
    assert "fewer than 3" in command("rpca", write_folder(tmp_path / "two", frames[:2]))
    mixed = write_folder(tmp_path / "mixed", [*frames, frames[0, :9]])
    assert "f4 has 91 × 9" in command("rpca", mixed)
    (tmp_path / "text.mp4").write_text("not a video")
    assert "Cannot read" in command("rpca", tmp_path / "text.mp4")
