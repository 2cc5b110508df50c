"""Deep, transparent and oddly tagged images, from a folder and through the Python API."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SHORT, read_csv, run_recipe, write_photos
from PIL import Image
from torchvision.datasets import ImageFolder

from cores_star import CoresStarError
from cores_star.cli.main import main
from cores_star.data.own_images import load_own_images
from cores_star.data.reading.decoding import decode
from cores_star.data.reading.picture import Reading
from cores_star.data.sources.in_memory import from_memory
from cores_star.settings.config import DataConfig

RAMP = np.linspace(0, 1, 64).reshape(8, 8)
BLANK = np.zeros((4, 8, 8), np.uint8)


def saved(images, **options):
    for number, image in enumerate(images):
        Path(f"set/{number}").mkdir(parents=True)
        image.save(f"set/{number}/a.tif", **options)
    return load_own_images(DataConfig(root="set", image_size=8), 0).images[:]


@pytest.mark.parametrize(
    ("peak", "kind", "white"),
    [(255, "u2", 255), (1023, "u2", 1023), (4000, "u2", 4095), (1.02, "f4", 1), (255.5, "f4", 255)],
)
def test_one_range_serves_the_set_on_both_paths(peak, kind, white):
    arrays = [(RAMP * top).astype(kind) for top in (peak, peak / 300)]
    images = [Image.fromarray(array) for array in arrays]
    found = saved(images)
    assert np.abs(found[:, 0] - (np.stack(arrays) / white * 255).clip(0, 255)).max() <= 0.501
    assert np.array_equal(from_memory(images, [0, 1], None, None).images, found)


def test_signed_scans_keep_their_negative_values():
    found = saved([Image.fromarray((RAMP * 4000 - 1000).astype("i4"))] * 2)[0, 0].ravel()
    assert (np.diff(found.astype(int)) > 0).all() and found[0] < 5 and found[-1] > 190


def test_white_is_zero_is_shown_as_a_viewer_would():
    found = saved([Image.fromarray((RAMP * 65535).astype("u2"))] * 2, tiffinfo={262: 0})
    assert (found[0, 0, 0, 0], found[0, 0, -1, -1]) == (255, 0)


def test_the_model_keeps_the_range_for_prediction():
    for number in range(20):
        Path(f"set/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((RAMP * 500 + 3000 * (number % 2) + number).astype("u2")).save(f"set/{number % 2}/{number}.png")
    main(["predict", str(run_recipe("images", *SHORT, "--data.root", "set")), "set/1"])
    assert {row["predicted_label"] for row in read_csv(Path("predictions.csv"))} == {"1"}


@pytest.mark.parametrize("ink", [0, 255])
def test_strokes_in_the_alpha_channel_stay_visible(ink):
    image = Image.new("RGBA", (8, 8), (ink, ink, ink, 0))
    image.putpixel((1, 1), (ink, ink, ink, 255))
    found = saved([image, image])
    assert (found[0, 0, 1, 1], found[0, 0, 0, 0]) == (ink, 255 - ink)
    assert np.array_equal(from_memory([image, image], [0, 1], None, None).images, found)


def test_one_bad_tag_neither_refuses_nor_unturns_a_photo():
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "72 dpi"
    as_resolution = exif.tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    Image.fromarray((np.rot90(RAMP) * 255).astype("u1")).save("a.jpg", exif=as_resolution, quality=100)
    assert (
        as_resolution != exif.tobytes()
        and np.abs(decode(Path("a.jpg"), (3, 8, 8), "stretch", Reading())[0][0] - RAMP * 255).max() < 5
    )


def test_image_folders_are_matched_by_class_name():
    train = ImageFolder(write_photos(Path("train"), {"a": 2, "b": 2, "c": 2}))
    data = from_memory(train, None, ImageFolder(write_photos(Path("test"), {"b": 1, "c": 1})), None)
    assert data.class_names == ["a", "b", "c"] and data.held_out.labels.tolist() == [1, 2]


@pytest.mark.parametrize("missing", [None, float("nan"), pd.NA, -1])
@pytest.mark.parametrize("classes", [("a", "b"), (3, 7)])
def test_missing_labels_are_no_class(missing, classes):
    labels = [*classes, missing, classes[0]]
    data = from_memory(BLANK, labels, (BLANK, labels), None)
    assert data.labels.tolist() == [0, 1, -1, 0] and data.held_out.labels.tolist() == [0, 1, 0]


def test_one_hot_rows_are_read_and_lists_of_labels_refused():
    assert from_memory(BLANK, np.eye(3)[[2, 0, 1, 2]], None, None).labels.tolist() == [2, 0, 1, 2]
    for labels in ([["a"], ["a", "b"], ["b"], ["b"]], [[1, 1], [1, 0], [0, 1], [1, 0]]):
        with pytest.raises(CoresStarError, match="one label per image"):
            from_memory(BLANK, labels, None, None)
