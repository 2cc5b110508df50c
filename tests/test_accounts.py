"""Layouts that could be misread: each is read rightly, or refused with a remedy that is then followed."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import webdataset
from helpers import SHORT, read_csv, refusal, run_recipe, write_photos
from PIL import Image
from scipy.sparse import csr_array
from test_layouts import lay, listing_of

from cores_star import CoresStarError, find_label_issues, train
from cores_star.cli.main import main
from cores_star.data.choosing import choose_images, list_training
from cores_star.settings.config import DataConfig
from cores_star.store.migrations import migrated_settings


def pairs(listing):
    return dict(zip(listing.ids, listing.labels, strict=True))


def chosen(root, **settings):
    settings = DataConfig(root=root, **settings)
    return choose_images(list_training(settings)[1], settings, 0)


def test_kaggles_layout_trains_on_its_table_and_names_the_rest():
    tables = {
        "set/train.csv": "image_id,label\n0.png,a\n1.png,b\n",
        "set/sample_submission.csv": "image_id,label\n0.png,a\n",
    }
    lay("set/train_images/0.png", "set/train_images/1.png", "set/test_images/0.png", "set/test_images/1.png", **tables)
    listing = listing_of()
    assert listing.folder == Path("set/train_images") and listing.labels == ["a", "b"] and not listing.held_out
    assert "2 in test_images/" in " ".join(listing.notes)


def test_json_lines_label_the_images_of_batch_folders():
    rows = [{"file_name": "may/a.png", "label": "cat"}, {"file_name": "june/b.png", "label": 3}]
    lay("set/may/a.png", "set/june/b.png", **{"set/metadata.jsonl": "\n".join(map(json.dumps, rows))})
    assert pairs(listing_of()) == {"june/b.png": "3", "may/a.png": "cat"}


def test_a_label_column_is_never_ignored_and_bare_ids_are_found_in_subfolders():
    lay("set/part_1/a.jpg", "set/part_2/b.jpg", **{"set/lesions.csv": "lesion,image_id,dx\n7,a,mel\n8,b,nv\n"})
    with pytest.raises(CoresStarError, match="lesions.csv names these images"):
        listing_of()
    assert pairs(listing_of(label_column="dx")) == {"part_1/a.jpg": "mel", "part_2/b.jpg": "nv"}
    with pytest.raises(CoresStarError, match="'diagnosis'"):
        listing_of(label_column="diagnosis")
    Path("set/lesions.csv").unlink()
    with pytest.raises(CoresStarError, match="--data.label_column is for a table"):
        chosen("set", label_column="dx")


def test_two_plausible_readings_stop_and_either_remedy_works():
    table = "path,label\ncat/1.png,in\ncat/2.png,out\ndog/3.png,in\n"
    lay("set/cat/1.png", "set/cat/2.png", "set/dog/3.png", **{"set/places.csv": table})
    with pytest.raises(CoresStarError, match="--data.root set/places.csv or with --data.class_level 1"):
        listing_of()
    assert listing_of("set/places.csv").labels == ["in", "out", "in"]
    assert listing_of(class_level=1).labels == ["cat", "cat", "dog"]
    Path("set/places.csv").write_text("path,label\ncat/1.png,0\ncat/2.png,0\ndog/3.png,1\n")
    assert listing_of().labels == ["cat", "cat", "dog"] and "places.csv" in listing_of().notes[-1]


def test_a_column_for_each_class():
    table = "filename, cat, dog, Unlabeled\na.jpg, 1, 0, 0\nb.jpg, 0, 1.0, 0\nc.jpg, 0, 0, 1\n"
    lay("set/a.jpg", "set/b.jpg", "set/c.jpg", **{"set/_classes.csv": table})
    assert listing_of().labels == ["cat", "dog", ""]
    Path("set/_classes.csv").write_text(table + "d.jpg, 1, 1, 0\n")
    with pytest.raises(CoresStarError, match="Row 5 .* several labels: cat, dog"):
        listing_of()


def task(path, *choices):
    results = [{"result": [{"type": "choices", "value": {"choices": [choice]}}]} for choice in choices]
    return {"id": 1, "data": {"image": path}, "annotations": results}


UPLOADS = ["/data/upload/1/0a1b2c3d-a.jpg", "/data/local-files/?d=pictures/b%20c.jpg", "/data/upload/1/ffffffff-d.jpg"]
EXPORTS = {
    "export.csv": "annotation_id,annotator,choice,id,image\n1,1,cat,1,{}\n2,1,dog,2,{}\n,,,3,{}\n".format(*UPLOADS),
    "export.json": json.dumps([task(UPLOADS[0], "dog", "cat"), task(UPLOADS[1], "dog"), task(UPLOADS[2])]),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_label_studios_exports_find_their_images_by_the_ending(name):
    lay("pictures/a.jpg", "pictures/b c.jpg", "pictures/more/d.jpg", **{f"downloads/{name}": EXPORTS[name]})
    assert pairs(listing_of(f"downloads/{name}", images="pictures")) == {
        "a.jpg": "cat",
        "b c.jpg": "dog",
        "more/d.jpg": "",
    }


def test_a_missing_image_never_takes_another_folders():
    lay(
        "new/cat/1.png",
        "new/dog/1.png",
        "new/dog/2.png",
        **{"t.csv": "path,label\n/old/cat/1.png,a\n/old/cat/2.png,b\n"},
    )
    assert list_training(DataConfig(root="t.csv", images="new"))[1].ids == ["cat/1.png", "/old/cat/2.png"]
    Path("t.csv").write_text("path,label\n1.png,a\n2.png,b\n")
    with pytest.raises(CoresStarError, match="1.png cannot be matched to one image.*--data.images"):
        listing_of("t.csv", images="new")
    assert listing_of("t.csv", images="new/dog").ids == ["1.png", "2.png"]


def test_a_zip_of_class_folders_with_cvats_unlabelled_one():
    lay("photos/cat/1.png", "photos/dog/2.png", "photos/no_label/3.png")
    with zipfile.ZipFile("set.zip", "w") as archive:
        for file in Path("photos").rglob("*.png"):
            archive.write(file)
    assert pairs(listing_of("set.zip")) == {"cat/1.png": "cat", "dog/2.png": "dog", "no_label/3.png": ""}
    before = migrated_settings({}, 2)["data.unlabelled_folder"]
    assert pairs(listing_of("set.zip", unlabelled_folder=before))["no_label/3.png"] == "no_label"


@pytest.mark.parametrize("columns", [{}, {"path_column": "1", "label_column": "2"}])
def test_bare_ids_and_numbers_without_a_header(columns):
    lay("set/images/07.jpg", "set/images/x.jpg", **{"set/list.txt": "07 0\nx 1\n"})
    assert pairs(listing_of("set/list.txt", **columns)) == {"07": "0", "x": "1"}


def test_a_test_part_of_minus_ones_gives_way_to_validation():
    lay("a.png", "b.png", "c.png", **{"t.csv": "path,label,split\na.png,0,train\nb.png,0,eval\nc.png,-1,test\n"})
    assert listing_of("t.csv").held_out.ids == ["b.png"]


def test_each_table_has_its_own_images_and_dropped_test_rows_are_left_out():
    tables = {
        "train.csv": "path,label\n0.png,a\n1.png,b\n",
        "test.csv": "path,label,review\n0.png,b,\n1.png,a,dropped\n",
    }
    lay("tr/0.png", "tr/1.png", "te/0.png", "te/1.png", **tables)
    with pytest.raises(CoresStarError, match="--data.test_images"):
        chosen("train.csv", images="tr", test="test.csv")
    held = chosen("train.csv", images="tr", test="test.csv", test_images="te").held_out
    assert (held.listing.folder, held.ids) == (Path("te"), ["0.png"])
    Path("te").rename("test_photos")
    assert chosen("train.csv", images="tr", test="test.csv").held_out.listing.folder.name == "test_photos"


def write_shard(path, *keys, **more):
    lay("one.png")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with webdataset.TarWriter(path) as writer:
        for key in keys:
            writer.write({"__key__": key, "png": Path("one.png").read_bytes(), "cls": key.encode()} | more)


@pytest.mark.parametrize(
    ("training", "held"),
    [("shard-0", "val-0"), ("train_val/0", "train_val/test-0"), ("train-0", "eval-0"), ("noisy/0", "test/0")],
)
def test_held_out_shards_are_not_trained_on(training, held):
    write_shard(f"set/{training}.tar", "a", "b")
    write_shard(f"set/{held}.tar", "a")
    choice = chosen("set")
    assert len(choice.training.rows) == 2 and choice.held_out.ids == [f"{held}.tar/a.png"]


def test_shards_beside_other_pictures_and_at_two_sizes():
    lay("set/assets/banner.png")
    write_shard("set/160px/0.tar", "a", "b", **{"depth.png": b""})
    choice = chosen("set")
    assert choice.training.ids == ["160px/0.tar/a.png", "160px/0.tar/b.png"]
    assert "banner.png" in choice.notes[0] and "depth.png" in choice.notes[1]
    shutil.copytree("set/160px", "set/320px")
    with pytest.raises(CoresStarError, match="--data.root set/160px"):
        chosen("set")
    assert len(chosen("set/160px").training.ids) == 2


def test_a_backup_beside_a_table_is_not_the_data():
    lay(
        "set/a.png", "set/b.png", **{"set/metadata.csv": "file_name,label\na.png,x\nb.png,y\n", "set/backup.tar.gz": ""}
    )
    assert listing_of().labels == ["x", "y"]


def test_clothing1m_with_its_lists_apart_and_its_recipe_on_other_folders(capsys):
    files = {
        "noisy_label_kv": "images/0/a.jpg 1",
        "clean_label_kv": "images/1/b.jpg 0",
        "category_names_eng": "Shirt\nVest",
    }
    files |= {"noisy_train_key_list": "images/0/a.jpg", "clean_test_key_list": "images/1/b.jpg"}
    lay(
        "set/images/0/a.jpg",
        "set/images/1/b.jpg",
        **{f"set/annotations/{name}.txt": text for name, text in files.items()},
    )
    assert (listing_of().labels, listing_of().held_out.labels) == (["Vest"], ["Shirt"])
    assert "launch images_star" in refusal(capsys, "clothing1m", *SHORT, "--data.root", "set/images")


def test_inspect_shows_what_the_run_would_do(photos, capsys):
    Path("review.csv").write_text("path,label,review\nred/000.png,red,dropped\n")
    main(["inspect", str(photos), "--data.limit", "20", "--data.test", str(photos), "--data.review", "review.csv"])
    shown = capsys.readouterr().out
    assert "20 images in 3 classes" in shown and "37 test images" in shown
    assert "1 dropped in a review; 16 beyond --data.limit" in shown
    main(["inspect", str(photos / "red")])
    assert "A run would stop" in capsys.readouterr().err


def test_changed_held_out_images_stop_a_resume(photos, capsys):
    test = write_photos(Path("test"), {"red": 2, "green": 2})
    run_recipe("images", *SHORT, "--data.root", photos, "--data.test", test)
    (test / "red/000.png").unlink()
    assert "held-out" in refusal(capsys, "images", "--resume")


def test_deep_files_for_a_model_of_8_bits_get_a_remedy_that_works(capsys):
    for name, level in (("dark", 40), ("light", 220)):
        for number in range(8):
            pixels = np.random.default_rng(number).normal(level, 8, (12, 12))
            for folder, values in (("eight", pixels.astype(np.uint8)), ("twelve", (16 * pixels).astype(np.uint16))):
                Path(folder, name).mkdir(parents=True, exist_ok=True)
                Image.fromarray(values).save(f"{folder}/{name}/{number}.png")
    run = run_recipe("images", *SHORT, "--sieve.epochs", 8, "--data.root", "eight")
    main(["predict", str(run), "twelve", "--threads", "1"])
    assert "--data.pixel_range=0:4095" in capsys.readouterr().err
    main(["predict", str(run), "twelve", "--data.pixel_range=0:4095"])
    assert all(row["id"].startswith(row["predicted_label"]) for row in read_csv(Path("predictions.csv")))
    main(["evaluate", str(run), "twelve", "--data.pixel_range=0:4095"])
    assert json.loads(Path("evaluation/evaluation.json").read_text())["accuracy"] == 1


def test_labels_and_features_in_the_forms_that_pandas_and_scipy_give():
    true = np.arange(40) % 2
    features = np.eye(2, 4)[true] * 9 + np.random.default_rng(0).normal(size=(40, 4))
    names = pd.DataFrame({"label": np.array(["cat", "dog"])[true]})
    for labels in (names[["label"]], pd.get_dummies(names["label"])):
        found = find_label_issues(labels, features=csr_array(features))
        assert found.class_names == ["cat", "dog"] and np.array_equal(found.labels, true)
    assert np.array_equal(find_label_issues(true[:, None].astype(np.int32), features=features).labels, true)
    features[[3, 7], 0] = np.nan
    with pytest.raises(CoresStarError, match="NaN or infinity: 3, 7"):
        find_label_issues(true, features=features)
    for call in (lambda: train(Path("photos")), lambda: find_label_issues(Path("labels.csv"), features=features)):
        with pytest.raises(CoresStarError, match="photos|labels.csv"):
            call()
