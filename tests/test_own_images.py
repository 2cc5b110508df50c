import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import SHORT, metrics_of, read_csv, refusal, run_recipe, same_weights
from PIL import Image, PngImagePlugin

from cores_star import CoresStarError
from cores_star.cli.main import main
from cores_star.data.dataset import check_limits
from cores_star.data.reading import decoding
from cores_star.data.reading.picture import Reading
from cores_star.data.sources.folders import list_folder
from cores_star.settings.config import DataConfig

GREY = np.repeat(np.linspace(30, 220, 24).astype(np.uint8)[:, None], 16, 1)


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(np.rot90(GREY)), {"exif": exif}


def long_xmp():
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", "x" * 1_200_000, zip=True)
    return info


FORMS = {
    "grey.JPG": lambda: (Image.fromarray(GREY), {}),
    "cmyk.jpg": lambda: (Image.fromarray(GREY).convert("CMYK"), {}),
    "palette.png": lambda: (Image.fromarray(GREY).convert("P"), {}),
    "rgba.webp": lambda: (Image.fromarray(GREY).convert("RGBA"), {"lossless": True}),
    "large.bmp": lambda: (Image.fromarray(GREY.repeat(9, 0).repeat(5, 1)), {}),
    "deep.png": lambda: (Image.fromarray(GREY.astype(np.uint16) * 257), {}),
    "deep.tiff": lambda: (Image.fromarray(GREY.astype(np.uint16) * 257), {}),
    "float.tif": lambda: (Image.fromarray(GREY.astype(np.float32) / 255), {}),
    "plain.pgm": lambda: (Image.fromarray(GREY), {}),
    "wavelets.jp2": lambda: (Image.fromarray(GREY), {}),
    "rotated.tif": rotated,
    "edited.png": lambda: (Image.fromarray(GREY), {"pnginfo": long_xmp()}),
    "junk.png": lambda: (Image.fromarray(GREY), {"exif": b"Exif\0\0junk"}),
    "rotated.jpg": rotated,
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_an_image_decodes_to_the_same_pixels(name):
    image, options = FORMS[name]()
    image.save(name, **options)
    assert np.abs(decoding.decode(Path(name), (3, 24, 16), "stretch", Reading())[0].astype(int) - GREY).max() <= 5


def test_transparency_shows_white_and_huge_images_are_refused(monkeypatch):
    Image.new("RGBA", (9, 9)).save("clear.png")
    assert (decoding.decode(Path("clear.png"), (3, 4, 4), "stretch", Reading())[0] == 255).all()
    monkeypatch.setattr(decoding, "MOST_PIXELS", 80)
    assert "limit of 80 pixels" in decoding.decode(Path("clear.png"), (3, 4, 4), "stretch", Reading())
    with pytest.raises(CoresStarError, match="limit is 5,000"):
        check_limits(10_000, [str(number) for number in range(5001)])


@pytest.mark.parametrize(("size", "rows"), [((40, 20), 4), ((4000, 1), 1)])
def test_padding_keeps_the_pictures_shape(size, rows):
    Image.new("RGB", size, "white").save("wide.png")
    pixels = decoding.decode(Path("wide.png"), (3, 8, 8), "pad", Reading())[0]
    assert sorted(pixels[0].min(1).tolist()) == [128] * (8 - rows) + [255] * rows


def test_stray_files_are_ignored_and_loose_images_are_unlabelled():
    for name in (
        "été/deep/A.JPG",
        "été/.DS_Store",
        "été/._A.JPG",
        "été/notes.txt",
        "__MACOSX/x.jpg",
        "b/1.png",
        "c.png",
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("b/loop").symlink_to(Path().absolute())
    listing = list_folder(Path(), DataConfig())
    assert (listing.ids, listing.labels) == (["b/1.png", "c.png", "été/deep/A.JPG"], ["b", "", "été"])
    assert "1 .txt" in listing.notes[0]


def write_table(folder, extra=""):
    rows = [f"{path.parent.name}\\{path.name};{path.parent.name}\n" for path in sorted(folder.glob("*/*.png"))]
    (folder / "labels.csv").write_text("file;class\n" + "".join(reversed(rows)) + extra)
    return folder / "labels.csv"


def test_a_table_gives_the_folders_result_and_predict_agrees(photos):
    table = write_table(Path(shutil.copytree(photos, "photos")))
    run = run_recipe("images", *SHORT, "--data.root", table, "--data.test", photos, "--out", "table")
    assert same_weights(run, run_recipe("images", *SHORT, "--data.root", photos))
    assert all("\\" in row["id"] for row in read_csv(run / "label_issues.csv"))

    shutil.copy(run / "model.safetensors", "alone.safetensors")
    for source in (photos, table):
        main(["predict", "alone.safetensors", str(source)])
        hits = [row["id"].startswith(row["predicted_label"]) for row in read_csv(Path("predictions.csv"))]
        assert len(hits) == 37 and np.mean(hits) == metrics_of(run)["test_accuracy"] > 0.9
    before = table.read_bytes()
    with pytest.raises(SystemExit):
        main(["predict", str(run), str(photos), "--out", str(table)])
    assert table.read_bytes() == before


def test_bad_images_are_listed_together_or_skipped(photos, capsys):
    folder = Path(shutil.copytree(photos, "photos"))
    (folder / "text.jpg").write_text("hello")
    (folder / "cut.png").write_bytes((folder / "red/000.png").read_bytes()[:200])
    shutil.copy(folder / "red/000.png", folder / "new.png")
    table = write_table(folder, "text.jpg;red\ncut.png;red\ngone.jpg;blue\nnew.png;\n")
    message = refusal(capsys, "images", *SHORT, "--data.root", table)
    assert all(part in message for part in ("text.jpg", "cut.png", "gone.jpg: missing", "--data.skip_unreadable"))
    assert not Path("run").exists()

    run = run_recipe("images", *SHORT, "--data.root", table, "--data.skip_unreadable", "--data.holdout", 0.25)
    issues = {row["id"]: row for row in read_csv(run / "label_issues.csv")}
    assert 26 <= len(issues) <= 30 and "noisy too" in capsys.readouterr().out
    assert [issues["new.png"][name] for name in ("given_label", "suggested_label", "flagged")] == ["", "red", "false"]
    assert metrics_of(run)["test_accuracy"] is None and metrics_of(run)["validation_accuracy"] > 0.8
    assert metrics_of(run)["stages"]["consistency"]["weight"] > 0
