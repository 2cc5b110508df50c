"""Pages, bands and bits are used, or the run asks."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cores_star import CoresStarError
from cores_star.data.own_images import load_own_images
from cores_star.settings.config import DataConfig

RAMP = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4


def read(write, suffix, **flags):
    for label in "ab":
        Path("set", label).mkdir(parents=True, exist_ok=True)
        write(Path("set", label, f"1{suffix}"))
    return load_own_images(DataConfig(root="set", image_size=8, **flags), 0).images[0]


def test_pages_become_channels_when_asked():
    def write(path):
        Image.fromarray(RAMP).save(path, save_all=True, append_images=[Image.fromarray(RAMP.T)])

    with pytest.raises(CoresStarError, match="has 2 pages.*--data.pages channels"):
        read(write, ".tif")
    assert np.array_equal(read(write, ".tif", pages="channels"), [RAMP, RAMP.T, 0 * RAMP])
    assert np.array_equal(read(write, ".tif", pages="first"), [RAMP] * 3)


def test_a_fourth_band_is_not_taken_for_transparency():
    write = Image.fromarray(np.dstack([RAMP] * 3 + [RAMP.T // 2 + 50])).save
    with pytest.raises(CoresStarError, match="--data.alpha ignored"):
        read(write, ".png")
    assert np.array_equal(read(write, ".png", alpha="ignored"), [RAMP] * 3)


def test_deep_colour_keeps_its_low_bits():
    values = np.dstack([RAMP, RAMP.T, RAMP[::-1]]).astype(int) * 1023 // 255

    def write(path):
        lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
        parts = [b"IHDR" + struct.pack(">2I5B", 8, 8, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(lines), b"IEND"]
        chunks = (struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in parts)
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))

    assert np.array_equal(read(write, ".png"), [RAMP, RAMP.T, RAMP[::-1]])
    assert read(write, ".png", pixel_range="0:2046").max() == 126


def test_a_declared_no_data_value_does_not_set_the_range():
    values = np.where(RAMP == 0, -999, RAMP / 255).astype(np.float32)
    assert np.array_equal(
        read(lambda path: Image.fromarray(values).save(path, tiffinfo={42113: "-999"}), ".tif")[0], RAMP
    )


def test_animations_are_named(capsys):
    read(lambda path: Image.fromarray(RAMP).save(path, save_all=True, append_images=[Image.fromarray(RAMP.T)]), ".gif")
    assert "the first frame is read" in capsys.readouterr().out
