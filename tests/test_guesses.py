"""Whatever could hold labels or parts is used, or stops the run with a flag that works."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from PIL import Image
from test_layouts import lay, listing_of

from cores_star import CoresStarError
from cores_star.cli.main import main
from cores_star.data.choosing import choose_images, list_training
from cores_star.data.reading.containers import open_image_file
from cores_star.data.sources.in_memory import group_names_of
from cores_star.settings.config import DataConfig

NAMES = [f"{folder}/photo{number}.png" for number, folder in enumerate(["north", "south"] * 2)]
LABELS = ["cat", "cat", "dog", "dog"]
TRUTH = dict(zip(NAMES, LABELS, strict=True))


def table(header, *columns):
    lay(*(f"set/{name}" for name in NAMES))
    rows = zip(NAMES, LABELS, *columns, strict=True)
    Path("set/t.csv").write_text("\n".join([f"path,label,{header}", *map(",".join, rows)]))
    return "set/t.csv"


def chosen(root, **flags):
    settings = DataConfig(root=root, **flags)
    return choose_images(list_training(settings)[1], settings, 0)


def labels_of(listing):
    return {
        name: label
        for name in NAMES
        for image, label in zip(listing.ids, listing.labels, strict=True)
        if Path(image).stem == Path(name).stem
    }


@pytest.mark.parametrize("cells", ["train,,train,test", "train,tset,train,test", "0,1,0,2", "train,train,,"])
def test_a_split_column_with_an_odd_cell_is_refused_by_row(cells):
    path = table("split", cells.split(","))
    with pytest.raises(CoresStarError, match=r"photo\d.png has .*--data.part_column ''"):
        listing_of(path)
    assert len(listing_of(path, part_column="").ids) == 4


@pytest.mark.parametrize(
    ("name", "cells"),
    [("usage", "Train,test,Train,Train"), ("is_valid", "0,1,0,0"), ("is_train", "true,false,true,true")],
)
def test_a_column_that_is_nearly_a_split_column_stops_the_run(name, cells):
    path = table(name, cells.split(","))
    with pytest.raises(CoresStarError, match=f"--data.part_column '{name}'"):
        listing_of(path)
    assert listing_of(path, part_column=name).held_out.ids == [NAMES[1]]


def test_a_holdout_stays_without_its_flag():
    choice = chosen(table("split", ["train", "holdout", "train", "train"]))
    assert (choice.held_out.ids, choice.held_out_name, len(choice.training.ids)) == ([NAMES[1]], "validation", 3)
    Path("review.csv").write_text(f"path,label,review,split\n{NAMES[0]},cat,confirmed,train\n{NAMES[3]},dog,,holdout\n")
    assert chosen(table("note", "abcd"), review="review.csv").held_out.ids == [NAMES[3]]


@pytest.mark.parametrize(
    ("column", "cells", "error"),
    [
        ("patient", "smith,Smith,a,b", "groups that differ only by case.*'Smith' and 'smith'"),
        ("patient", "001,1,a,b", "'001' and '1'"),
        ("patient", ",,,", "'patient' of .* is empty"),
        ("annotator", "ann,Ann,bo,bo", "annotators that differ"),
    ],
)
def test_groups_and_annotators_are_checked_as_labels_are(column, cells, error):
    with pytest.raises(CoresStarError, match=error):
        chosen(table(column, cells.split(",")), group_column=column if column == "patient" else None)


@pytest.mark.parametrize(("column", "error"), [("patient", "two groups"), ("split", "two parts")])
def test_an_image_is_in_one_group_and_one_part(column, error):
    with Path(table(column, ["train" if column == "split" else "smith"] * 4)).open("a") as file:
        file.write(f"\n{Path('set', NAMES[0]).absolute()},cat,test")
    with pytest.raises(CoresStarError, match=error):
        listing_of("set/t.csv", group_column=column if column == "patient" else None)


def test_one_file_is_one_image_however_its_path_is_spelt(capsys):
    path = Path(table("annotator", ["ann"] * 4))
    Path("set/link").symlink_to("north")
    spellings = [Path("set", NAMES[0]).absolute(), "../set/" + NAMES[1], "link/photo2.png", NAMES[3][:-4]]
    rows = "".join(f"\n{spelling},{label},bo" for spelling, label in zip(spellings, LABELS, strict=True))
    path.write_text(path.read_text() + rows)
    main(["inspect", str(path)])
    assert "4 images in 2 classes" in (said := capsys.readouterr().out) and "8 votes by 2 annotators" in said
    path.write_text(path.read_text() + f"\n{NAMES[0]},Cat,cy")
    with pytest.raises(CoresStarError, match="'Cat' and 'cat'"):
        chosen(str(path))


COCO = {
    "images": [{"id": number, "file_name": name} for number, name in enumerate(NAMES)],
    "categories": [{"id": 7, "name": "cat"}, {"id": 9, "name": "dog"}],
    "annotations": [{"image_id": number % 4, "category_id": 7 if number % 4 < 2 else 9} for number in range(5)],
}
CVAT = "".join(f'<image name="{name}" subset="default"><tag label="{label}"/></image>' for name, label in TRUTH.items())
EXPORTS = {
    "annotations.json": json.dumps(COCO),
    "annotations/instances_default.json": json.dumps(COCO),
    "annotations.xml": f"<annotations>{CVAT}</annotations>",
    "labels.json": json.dumps({"classes": ["cat", "dog"], "labels": {f"photo{n}": n // 2 for n in range(4)}}),
}


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("home", ["set", "set/images/default"])
def test_exports_are_read_and_their_folders_are_no_classes(name, home):
    lay(*(f"{home}/{image}" for image in NAMES), **{f"set/{name}": EXPORTS[name]})
    assert labels_of(listing_of()) == labels_of(listing_of(f"set/{name}")) == TRUTH


@pytest.mark.parametrize(
    "files",
    [
        {"set/meta/deep/labels.yaml": "\n".join(f"{name}: {label}" for name, label in TRUTH.items())},
        {"set/meta/test.txt": "north/photo0\nsouth/photo3"},
        {"set/tags.json": json.dumps(TRUTH)},
        {"set/tags.db": "\0".join("".join(f" {name} " for name in NAMES))},
        {f"set/labels/photo{number}.txt": "3 0.5 0.5 1 1" for number in range(4)},
        {"set/fixed.csv": "path,label\n" + "".join(f"{name},{name[:5]}\n" for name in NAMES[1:]) + f"{NAMES[0]},south"},
    ],
)
def test_any_other_file_about_the_images_stops_the_run(files):
    lay(*(f"set/{image}" for image in NAMES), **{"set/README.md": f"See {NAMES[0]}.", "set/MD5SUMS": " ".join(NAMES)})
    assert set(listing_of().labels) == {"north", "south"}
    lay(**files)
    with pytest.raises(CoresStarError, match="--data.class_level 1"):
        listing_of()
    assert set(listing_of(class_level=1).labels) == {"north", "south"}


@pytest.mark.parametrize(
    ("train", "test", "others"),
    [
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", ["seg_pred/seg_pred/9.png"]),
        ("train/{}/images", "val/{}", ["test/images/9.png"]),
        ("{}/train", "{}/test", []),
    ],
)
def test_parts_are_found_wherever_they_lie(train, test, others):
    images = [f"{part.format(label)}/1.png" for part in (train, test) for label in ("cat", "dog")]
    lay(*(f"set/{image}" for image in images + others))
    listing = listing_of()
    assert (listing.ids, listing.held_out.ids) == (images[:2], images[2:])
    assert listing.labels == listing.held_out.labels == ["cat", "dog"]


def test_folders_that_may_be_parts_or_classes_stop_the_run():
    lay(*(f"set/{part}/{label}/1.png" for part in ("train", "test", "extra") for label in ("cat", "dog")))
    with pytest.raises(CoresStarError, match=r"--data.exclude 'extra/\*'"):
        listing_of()
    assert len(listing_of(exclude="extra/*").ids) == 2
    lay(*(f"other/{site}/{part}/{label}/1.png" for site in "ab" for part in ("train", "test") for label in "xy"))
    with pytest.raises(CoresStarError, match="may be parts"):
        listing_of("other")


@pytest.mark.parametrize("joined", ["cat|smudged", "cat; dog", "cat dog"])
def test_several_tags_in_a_cell_stop_the_run(joined):
    path = Path(table("note", "abcd"))
    path.write_text(path.read_text().replace("cat,b", f"{joined},b"))
    with pytest.raises(CoresStarError, match="several tags"):
        chosen(str(path))
    assert joined in chosen(str(path), joined_tags=True).class_names


def test_dicom_is_named():
    lay(**{"set/a/1.dcm": "\0" * 128 + "DICM"})
    with pytest.raises(CoresStarError, match="DICOM files. Convert"):
        listing_of()


def test_a_key_that_comes_again_in_a_shard_is_another_sample():
    with tarfile.open("0.tar", "w") as shard:
        for key, label, grey in (("a", "cat", 1), ("b", "dog", 2), ("a", "dog", 3)):
            Image.new("L", (4, 4), grey).save(picture := io.BytesIO(), "PNG")
            for name, content in ((f"{key}.PNG", picture.getvalue()), (f"{key}.CLS", label.encode())):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))
    listing = list_training(DataConfig(root="0.tar"))[1]
    greys = [Image.open(open_image_file(Path(image))).getpixel((0, 0)) for image in listing.ids]
    assert dict(zip(greys, listing.labels, strict=True)) == {1: "cat", 2: "dog", 3: "dog"}


def test_label_studios_newest_answer_stands_unless_one_is_the_truth():
    def answer(label, day, by=1, **more):
        result = [{"type": "relation", "from_id": "a"}, {"value": {"choices": [label]}}]
        return {"completed_by": by, "updated_at": f"2026-01-0{day}T10:00:00Z", "result": result, **more}

    answers = [
        [answer("cat", 2), answer("dog", 1)],
        [answer("cat", 2), answer("cat", 2, 2), answer("dog", 1, 3, ground_truth=True)],
    ]
    tasks = [{"data": {"image": f"{number}.png"}, "annotations": made} for number, made in enumerate(answers)]
    lay("0.png", "1.png", **{"export.json": json.dumps(tasks)})
    assert listing_of("export.json").labels == ["cat", "dog"]


def test_small_files_cannot_ask_for_much_work():
    lay("a.png", "b.png", **{"keys.json": json.dumps([{f"key{number}": 1} for number in range(30_000)])})
    with pytest.raises(CoresStarError, match="30,000 different keys"):
        listing_of("keys.json")

    sheet = (book := openpyxl.Workbook()).active
    for row in (["Title"], ["path", "label"], ["a.png", "cat"], ["b.png", "dog"]):
        sheet.append(row)
    sheet.merge_cells("A1:B1")
    sheet["Z1048576"].number_format = "0.00"
    book.save("t.xlsx")
    assert listing_of("t.xlsx").labels == ["cat", "dog"]

    with zipfile.ZipFile("set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("a.png", "cat/a.png")
        archive.write("b.png", "dog/b.png")
        archive.writestr("video.mp4", bytes(10**6))
    listing = listing_of("set.zip")
    assert listing.labels == ["cat", "dog"] and not (listing.folder / "video.mp4").exists()


@pytest.mark.parametrize(("column", "flag"), [("split", None), ("usage", "usage")])
def test_a_parquet_files_column_of_parts_is_heeded(column, flag):
    lay("a.png")
    rows = {"image": [Path("a.png").read_bytes()] * 4, "label": LABELS, column: ["train", "test", "train", "train"]}
    pd.DataFrame(rows).to_parquet("all.parquet")
    if flag:
        with pytest.raises(CoresStarError, match="--data.part_column 'usage'"):
            listing_of("all.parquet")
    assert chosen("all.parquet", part_column=flag).held_out.ids == ["all.parquet/0000001"]
    assert len(chosen("all.parquet", part_column="").training.ids) == 4


def test_groups_in_memory_are_checked_too():
    with pytest.raises(CoresStarError, match="'Smith' and 'smith'"):
        group_names_of(["smith", "Smith ", None], 3)


def test_inspect_checks_a_backbone(tiny_vit, photos, capsys):
    main(["inspect", str(photos), "--model.name", str(tiny_vit)])
    assert "can be loaded" in capsys.readouterr().out
