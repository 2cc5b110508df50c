"""Hugging Face datasets, Parquet files and WebDataset shards, as their own libraries write them."""

import tarfile
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import webdataset
from helpers import SHORT, metrics_of, read_csv, run_recipe

from cores_star import CoresStarError
from cores_star.data.own_images import load_own_images
from cores_star.settings.config import DataConfig

NAMES = ["red", "green", "blue"]


def load(root, **settings):
    return load_own_images(DataConfig(root=str(root), image_size=8, **settings), 0)


@pytest.fixture
def files(photos):
    return sorted(photos.glob("*/*.png"))


def as_dataset(files):
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=NAMES))
    rows = [
        {"image": {"bytes": file.read_bytes(), "path": file.name}, "label": NAMES.index(file.parent.name)}
        for file in files
    ]
    return datasets.Dataset.from_list(rows, features)


def saved(train, test):
    datasets.DatasetDict(train=as_dataset(train), test=as_dataset(test)).save_to_disk("set", num_shards={"train": 2})
    datasets.load_from_disk("set")["train"].map(lambda label: {"label": 0}, input_columns="label")


def hub_parquet(train, test):
    Path("set/data").mkdir(parents=True)
    for name, part in (("train", train), ("validation", test)):
        as_dataset(part).to_parquet(f"set/data/{name}-00000-of-00001.parquet", batch_size=5)


def plain_parquet(train, test):
    Path("set").mkdir()
    for name, part in (("train", train), ("test", test)):
        table = pd.DataFrame(
            {"jpg": [file.read_bytes() for file in part], "Class": [file.parent.name for file in part]}
        )
        table.to_parquet(f"set/{name}.parquet", row_group_size=7)


def shards(train, test):
    Path("set").mkdir()
    for name, part in (("train", train), ("val", test)):
        with webdataset.ShardWriter(f"set/photos-{name}-%04d.tar", maxcount=20, verbose=0) as writer:
            for number, file in enumerate(part):
                label = {"cls": file.parent.name.encode()} if number % 2 else {"json": {"label": file.parent.name}}
                writer.write({"__key__": f"a/{file.stem}", "png": file.read_bytes()} | label)


@pytest.mark.parametrize("write", [saved, hub_parquet, plain_parquet, shards])
def test_shards_give_what_the_folder_gives(write, photos, files):
    write(files, files[::4])
    data, folder = load("set"), load(photos)
    assert data.fingerprint == folder.fingerprint and len(set(data.ids)) == 37
    assert np.array_equal(data.held_out.images, folder.images[::4])
    assert np.array_equal(data.held_out.labels, folder.labels[::4])


def test_a_run_on_shards_names_its_images_so_that_a_table_finds_them(files):
    hub_parquet(files, files[::4])
    run = run_recipe("webvision", *SHORT, "--data.root", "set")
    assert metrics_of(run)["test_accuracy"] == 1
    ids = sorted(row["id"] for row in read_csv(run / "label_issues.csv"))
    assert ids[0] == f"data/train-00000-of-00001.parquet/0000000-{files[0].name}"
    Path("table.csv").write_text(f"path,label\nset/{ids[0]},a\nset/{ids[-1]},b\n")
    assert np.array_equal(load("table.csv").images, load("set").images[np.array([0, -1])])


def test_a_missing_label_or_image_is_no_class_and_no_crash(files):
    images = [file.read_bytes() for file in files[:4]]
    pd.DataFrame({"image": [*images, None], "y": [0, 1, None, -1, 1]}).to_parquet("a.parquet")
    with pytest.raises(CoresStarError, match="a.parquet/0000004: not an image"):
        load("a.parquet")
    data = load("a.parquet", skip_unreadable=True)
    assert (data.class_names, data.labels.tolist()) == (["0", "1"], [0, 1, -1, -1])


def test_what_cannot_be_read_is_refused_with_a_remedy(photos, files):
    shards(files, files)
    pd.DataFrame({"image": [b""], "fine": [1], "coarse": [2]}).to_parquet("labels.parquet")
    Path("cut.parquet").write_bytes(Path("labels.parquet").read_bytes()[:-9])
    whole = Path("set/photos-train-0000.tar")
    with tarfile.open(whole) as archive:
        Path("cut.tar").write_bytes(whole.read_bytes()[: archive.getmembers()[4].offset])
    for name, mode in (("folders.tar", "w"), ("packed.tar.gz", "w:gz")):
        with tarfile.open(name, mode) as archive:
            archive.add(photos, "photos")
    remedies = {"labels.parquet": "label_column", "folders.tar": "unpack", "packed.tar.gz": "gunzip"}
    for name, remedy in (remedies | dict.fromkeys(["cut.parquet", "cut.tar"], "write it again")).items():
        with pytest.raises(CoresStarError, match=remedy):
            load(name)


def test_an_archive_beside_class_folders_is_not_taken_for_the_data(photos):
    Path("set").mkdir()
    for name in NAMES:
        Path("set", name).symlink_to(photos / name)
    Path("set/backup.tar").touch()
    assert load("set").class_names == sorted(NAMES)
