"""Data as people keep it: what is listed, and what the user is told."""

from pathlib import Path

import pytest
from helpers import SHORT, metrics_of, run_recipe, write_photos
from PIL import Image

from cores_star import CoresStarError
from cores_star.cli.main import main
from cores_star.data.listing import locate
from cores_star.data.reading.formats import readable_formats
from cores_star.data.sources.registry import list_source
from cores_star.settings.config import DataConfig


def lay(*images, **texts):
    for name in images:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(name, "PNG")
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def listing_of(path="set", **settings):
    listing = list_source(Path(path), "--data.root", DataConfig(**settings))[1]
    assert all(
        locate(part.folder, image).is_file() for part in (listing, listing.held_out) if part for image in part.ids
    )
    return listing


@pytest.mark.parametrize(("train", "held"), [("train", "val"), ("Train", "Test"), ("data/training", "data/validation")])
def test_parts_are_not_classes(train, held):
    lay(f"set/{train}/cat/1.png", f"set/{train}/dog/2.png", f"set/{held}/dog/3.png")
    listing = listing_of()
    assert (listing.ids, listing.labels) == ([f"{train}/cat/1.png", f"{train}/dog/2.png"], ["cat", "dog"])
    assert listing.held_out.labels == ["dog"] and "is held out" in listing.notes[-1]


def test_a_test_part_without_labels_gives_way_and_a_lone_train_is_a_class():
    lay("set/train/cat/1.png", "set/val/cat/2.png", "set/test/3.png", "other/train/1.png", "other/bus/2.png")
    assert listing_of().held_out.ids == ["val/cat/2.png"] and listing_of("other").labels == ["bus", "train"]


def test_the_held_out_part_is_scored():
    for part in ("train", "test"):
        write_photos(Path("set") / part, {"red": 10, "green": 10})
    assert metrics_of(run_recipe("images", *SHORT, "--data.root", "set"))["test_accuracy"] == 1


@pytest.mark.parametrize(
    ("level", "labels"), [(None, "Gala Kiwi Milk"), (1, "Fruit Fruit Packs"), (2, "Apple Kiwi Milk")]
)
def test_the_level_of_nested_classes_is_announced_and_can_be_chosen(level, labels):
    lay("set/Fruit/Apple/Gala/a.png", "set/Fruit/Kiwi/b.png", "set/Packs/Milk/c.png")
    listing = listing_of(class_level=level)
    assert listing.labels == labels.split() and ("--data.class_level" in "".join(listing.notes)) == (level is None)


def test_batches_are_not_classes():
    lay("set/cat/may/a.png", "set/dog/may/b.png", "other/batch0/a.png", "other/batch1/b.png")
    lay(**{"other/metadata.csv": "file_name,label\nbatch0/a.png,cat\nbatch1/b.png,dog\n"})
    assert listing_of().labels == listing_of("other").labels == ["cat", "dog"]


def test_a_table_of_captions_stops_the_run_until_the_folders_are_chosen():
    lay("set/cat/a.png", "set/dog/b.png", **{"set/metadata.csv": "file_name,text\ncat/a.png,asleep\n"})
    with pytest.raises(CoresStarError, match="metadata.csv names these images.*--data.class_level 1"):
        listing_of()
    assert listing_of(class_level=1).labels == ["cat", "dog"]


def test_bare_ids_with_parts_and_unknown_labels():
    rows = "image,label,split\na,cat,train\nb,Not sure,Train\nc,cat,test\n"
    lay("set/images/a.jpg", "set/images/b.PNG", "set/images/c.jpg", **{"set/images.csv": rows, "far/away/t.csv": rows})
    for listing in (
        listing_of(unknown="not sure"),
        listing_of("far/away/t.csv", unknown="Not sure", images="set/images"),
    ):
        assert (listing.ids, listing.labels, listing.held_out.ids) == (["a", "b"], ["cat", ""], ["c"])


def test_numbers_take_names_from_a_file():
    lay("a.png", "b.png", **{"list.txt": "a.png 1\nb.png 0\n", "names.txt": "cat\ndog\n", "short.txt": "cat\n"})
    assert listing_of("list.txt", class_names="names.txt").labels == ["dog", "cat"]
    with pytest.raises(CoresStarError, match="there is a label '1'"):
        listing_of("list.txt", class_names="short.txt")


def test_clothing1m_and_webvision():
    files = {
        "noisy_label_kv": "images/a.jpg 1\nimages/b.jpg 1",
        "clean_label_kv": "images/b.jpg 0",
        "category_names_eng": "Shirt\nVest",
    }
    files |= {"noisy_train_key_list": "images/a.jpg", "clean_test_key_list": "images/b.jpg"}
    lay("set/images/a.jpg", "set/images/b.jpg", **{f"set/{name}.txt": text for name, text in files.items()})
    files = {"train_filelist_google": "google/q1/a.jpg 1", "val_filelist": "val1.jpg 0", "synsets": "Shirt\nVest"}
    lay(
        "web/google/q1/a.jpg",
        "web/val_images_256/val1.jpg",
        **{f"web/info/{name}.txt": text for name, text in files.items()},
    )
    for listing in (listing_of(), listing_of("web")):
        assert (listing.labels, listing.held_out.labels) == (["Vest"], ["Shirt"])


def test_masks_are_warned_of_and_can_be_excluded():
    lay("set/ok/a.jpg", "set/ok/a.png", "set/bad/b.jpg", "set/bad/b_mask.jpg")
    assert listing_of().warnings[0].startswith("2 images share")
    listing = listing_of(exclude="*.PNG,*_mask.*")
    assert listing.ids == ["bad/b.jpg", "ok/a.jpg"] and not listing.warnings and "leave out 2" in listing.notes[-1]


def test_rarer_formats_and_files_without_a_suffix_are_listed():
    lay("set/a/scan", "set/b/1.pgm", **{"set/a/README": "words"})
    readable_formats()
    Image.new("RGB", (8, 8)).save("set/b/phone.heic")
    listing = listing_of()
    assert listing.ids == ["a/scan", "b/1.pgm", "b/phone.heic"] and "1 without a suffix" in listing.notes[0]


@pytest.mark.parametrize(
    ("labelled", "said"), [(400, "add some 12 minutes"), (40, "add some 8 minutes"), (0, "A run would stop")]
)
def test_the_time_to_fine_tune_counts_the_corrupted_batches_of_unlabelled_images(labelled, said, capsys):
    rows = "".join(f"{row}.png,{'ab'[row % 2] if row < labelled else ''}\n" for row in range(400))
    lay(*(f"set/{row}.png" for row in range(400)), **{"set/table.csv": "id,label\n" + rows})
    main(["inspect", "set/table.csv"])
    assert said in "".join(capsys.readouterr())


def test_inspect_counts_and_spots_spellings(capsys):
    rows = "id,label\na,T-Shirt\nb,tshirts\nc,\ngone,Longsleeve\nd,Longsleve\ne,size 10\nf,size 11\n"
    lay(*(f"pictures/{name}.png" for name in "abcdef"), **{"set/table.csv": rows})
    main(["inspect", "set/table.csv", "--data.images", "pictures"])
    output = capsys.readouterr().out
    assert "7 images in 6 classes; 1 unlabelled, 1 missing" in output and "GB of cache" in output
    assert "one class: Longsleve / Longsleeve; T-Shirt / tshirts\n" in output
