"""Compressing and repairing one picture."""

import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from sklearn.datasets import load_sample_image

PHOTO = load_sample_image("flower.jpg")[::4, ::4]


def pixels(path):
    with Image.open(path) as image:
        return np.asarray(image).astype(float)


def psnr(first, second, peak=255):
    return 10 * np.log10(peak**2 / np.mean((first - second) ** 2))


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_the_picture_the_factors_and_the_figures_agree(command, tmp_path, mode):
    image = Image.fromarray(PHOTO).convert(mode)
    if "A" in mode:
        image.putalpha(Image.fromarray(PHOTO[::-1, :, 0]))
    image.save(tmp_path / "in.png")
    out, summary = command("svd", tmp_path / "in.png", "--rank", 12)
    given, written = np.atleast_3d(np.asarray(image)), np.atleast_3d(pixels(out / "low_rank.png"))
    factors = np.load(out / "factors.npz")
    if "A" in mode:
        assert_array_equal(written[..., -1], given[..., -1])
        assert_array_equal(factors["alpha"], given[..., -1])
        given, written = given[..., :-1], written[..., :-1]
    rebuilt = (factors["U"] * factors["s"]) @ factors["Vt"] + factors["center"]
    assert_array_equal(rebuilt.clip(0, 255).round().reshape(factors["shape"]), written)
    assert summary["psnr"] == pytest.approx(psnr(given, written), abs=1e-3)
    assert summary["factor_bytes"] == (out / "factors.npz").stat().st_size
    left = np.linalg.svd(given.reshape(len(given), -1), compute_uv=False)[12:]
    assert np.linalg.norm(given - written) < 1.01 * np.linalg.norm(left)


def test_exif_rotation_is_applied(command, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(PHOTO)).save(tmp_path / "in.jpg", exif=exif, quality=95)
    out, _ = command("svd", tmp_path / "in.jpg", "--error", 0.02)
    assert psnr(pixels(out / "low_rank.png"), PHOTO) > 25


def test_sixteen_bits_are_kept(command, tmp_path):
    deep = np.outer(np.arange(1, 200), np.arange(1, 300)).astype(np.uint16)
    Image.fromarray(deep).save(tmp_path / "in.png")
    out, summary = command("svd", tmp_path / "in.png")
    assert summary["rank"] == 1
    assert psnr(pixels(out / "low_rank.png"), deep, 65535) > 70


@pytest.mark.parametrize("white", [1, 255])
def test_scratches_are_repaired_and_nothing_else_changes(command, tmp_path, white):
    damaged = np.zeros(PHOTO.shape[:2], bool)
    damaged[40:42] = damaged[:, 70] = True
    Image.fromarray(np.where(damaged[..., None], 255, PHOTO)).save(tmp_path / "in.png")
    Image.fromarray(damaged * np.uint8(white)).save(tmp_path / "mask.png")
    out, summary = command("complete", tmp_path / "in.png", "--mask", tmp_path / "mask.png")
    filled = pixels(out / "filled.png")
    assert_array_equal(filled[~damaged], PHOTO[~damaged])
    assert psnr(filled[damaged], PHOTO[damaged]) > 20
    assert summary["damaged_pixels"] == damaged.sum()


def test_refusals_name_the_cause(command, tmp_path):
    photo, mask = tmp_path / "in.png", tmp_path / "mask.png"
    Image.fromarray(PHOTO).save(photo)
    assert "--mask" in command("complete", photo)
    assert "one picture" in command("rpca", photo)
    Image.new("L", (5, 4)).save(mask)
    assert "5 × 4" in command("complete", photo, "--mask", mask)
    Image.new("L", PHOTO.shape[1::-1]).save(mask)
    assert "marks no pixel" in command("complete", photo, "--mask", mask)
    photo.write_bytes(photo.read_bytes()[:3000])
    assert "Cannot read" in command("svd", photo)
    assert "Cannot read" in command("svd", tmp_path / "absent.jpg")


def test_sixteen_bit_colour_is_not_cut_in_silence(command, tmp_path):
    # Pillow cannot write such a picture, but its bytes are those of 8-bit colour twice as wide.
    Image.fromarray(PHOTO[:8, :8]).save(path := tmp_path / "in.png")
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">IIBBBBB", 4, 8, 16, 2, 0, 0, 0)
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    assert "16 bits" in command("svd", path, "--rank", 1)[1]["warnings"][0]
