"""A refusal's remedy is followed as it is written, and must give the right data."""

import gzip
import os
import shlex
import shutil
import tarfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import SHORT, TINY, frozen, metrics_of, read_csv, refusal, run_recipe, same_weights, write_photos

from cores_star import CoresStarError
from cores_star.cli.flags import parse_flags
from cores_star.cli.main import main
from cores_star.data import choosing, dataset, votes
from cores_star.data.loading import load_data
from cores_star.run.resolve import resolve_run


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Twelve photos, red and green, and many ways of describing them that need a flag."""
    home = tmp_path_factory.mktemp("remedies")
    files = sorted(write_photos(home / "photos", {"red": 6, "green": 6}).glob("*/*.png"))
    write_photos(home / "more", {"red": 2, "green": 2, "pink": 2})
    pairs = [(file.relative_to(home).as_posix(), file.parent.name) for file in files]

    def table(name, header, line, encoding="utf-8"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        lines = [line.format(path=path, label=label, name=Path(path).name) for path, label in pairs]
        (home / name).write_text("\n".join([header, *lines]), encoding)

    table("plain.csv", "path,label", "{path},{label}")
    table("odd.csv", "aufnahme,befund", "{path},{label}")
    table("two.csv", "path,label,class", "{path},{label},x")
    table("patients.csv", "path,label,patient", "{path},{label},{name}")
    table("votes.csv", "path,label,annotator", "{path},{label},{name}")
    table("cyrillic.csv", "path,label,note", "{path},{label},фото", "cp1251")
    table("far/away/from/names.csv", "path,label", "{label}/{name},{label}")
    table("either/names.csv", "path,label", "{label}/{name},{label}")
    for copy in ("either/small", "either/large"):
        shutil.copytree(home / "photos", home / copy)
    for label in ("red", "green"):
        shutil.copytree(home / "photos" / label, home / "tables/images", dirs_exist_ok=True)
    for name in ("first", "second"):
        table(f"tables/{name}.csv", "path,label", "images/{name},{label}")
    workbook = openpyxl.Workbook()
    for sheet in (workbook.active, workbook.create_sheet("final")):
        for row in [("path", "label"), *pairs]:
            sheet.append(row)
    workbook.save(home / "sheets.xlsx")
    np.savez(home / "keys.npz", first=np.arange(12) // 6, second=np.arange(12) // 6)
    with tarfile.open(home / "shard.tar", "w") as shard:
        for file in files:
            (home / "label").write_text(file.parent.name)
            shard.add(file, file.name)
            shard.add(home / "label", f"{file.stem}.kind")
    shutil.copytree(home / "photos", home / "both")
    table("both/labels.csv", "path,label", "{label}/{name},{name}")
    shutil.copytree(home / "photos", home / "broken")
    (home / "broken/red/cut.png").write_bytes(files[0].read_bytes()[:60])
    np.save(home / "single.npy", np.arange(12) // 6)
    rows = [{"image": {"bytes": file.read_bytes(), "path": file.name}, "befund": file.parent.name} for file in files]
    pq.write_table(pa.Table.from_pylist([row | {"raum": "a"} for row in rows]), home / "odd.parquet")
    return home


def loaded(line):
    recipe = {"preset": "fast", "data.image_size": 8}
    return load_data(resolve_run(recipe, parse_flags(recipe, shlex.split(line), "")[1], None, None, False))


# What is refused, words of its remedy, and the line that follows them. A + keeps the refused line.
REMEDIES = [
    ("", "--data.root with a folder", "--data.root photos"),
    ("--data.root photos/red", "the folder that holds the class folders", "--data.root photos"),
    (
        "--data.root odd.csv",
        "--data.path_column and --data.label_column",
        "+ --data.path_column 1 --data.label_column befund",
    ),
    ("--data.root two.csv", "Choose with --data.label_column", "+ --data.label_column label"),
    ("--data.root sheets.xlsx", "Name one with --data.sheet", "+ --data.sheet final"),
    ("--data.root cyrillic.csv --data.encoding utf-8", "Check --data.encoding", "+ --data.encoding cp1251"),
    ("--data.root far/away/from/names.csv", "--data.images", "+ --data.images photos"),
    ("--data.root either/names.csv", "Name the right one with --data.images", "+ --data.images either/large"),
    ("--data.root tables", "tables/first.csv, or take", "--data.root tables/first.csv"),
    ("--data.root shard.tar", "suffix or JSON key with --data.label_column", "+ --data.label_column kind"),
    ("--data.root photos --data.test more", "leave them out with --data.unknown", "+ --data.unknown pink"),
    ("--data.root photos --data.include *.jpg", "Check the patterns", "+ --data.include *.png"),
    ("--data.root photos --data.group_column patient", "Give such a table", "+ --data.root patients.csv"),
    ("--data.root photos --data.label_column label", "Give the table as --data.root", "+ --data.root plain.csv"),
    ("--data.root photos --data.labels keys.npz", "FILE:KEY with one of: first", "+ --data.labels keys.npz:first"),
    ("--data.root photos --data.pixel_range 4095", "such as 0:4095", "+ --data.pixel_range 0:4095"),
    ("--data.root photos --data.class_level 0", "counts from 1", "+ --data.class_level 1"),
    ("--data.root photos --noise.rate 0.01", "Add --noise.kind, such as symmetric", "+ --noise.kind symmetric"),
    ("--data.root plain.csv --data.test_images .", "Add that table", "+ --data.test plain.csv"),
    ("--data.root plain.csv --data.part_column part", "Check --data.part_column", "--data.root plain.csv"),
    ("--data.root plain.csv --data.annotator_column by", "Check --data.annotator_column", "--data.root plain.csv"),
    ("--data.root broken", "add --data.skip_unreadable", "+ --data.skip_unreadable"),
    ("--data.root odd.parquet", "Name it with --data.label_column", "+ --data.label_column befund"),
    ("--data.root photos --data.labels single.npy:a", "Drop ':a'", "--data.root photos --data.labels single.npy"),
    ("--data.root photos --data.labels single.npy --noise.kind pair", "Drop it or --noise.kind", "+ --noise.kind none"),
    ("--data.root photos --data.test photos --data.holdout 0.2", "Drop it or --data.test", "+ --data.holdout 0"),
    ("--data.root photos --model.frozen", "a hub backbone", "+ --model.name facebook/dinov2-small"),
    ("--data.root photos --model.fine_tune True", "Add --preset pretrained", "+ --preset pretrained"),
    ("--data.root photos --require.error 0.1", "Use --preset pretrained", "+ --preset pretrained"),
    ("--data.root photos --require.recall red", "CLASS=RATE", "+ --require.recall red=0.9 --preset pretrained"),
]


@pytest.mark.parametrize(("refused", "words", "followed"), REMEDIES)
def test_a_remedy_for_data_gives_the_photos_their_own_labels(refused, words, followed, home):
    os.chdir(home)
    with pytest.raises(CoresStarError) as error:
        loaded(refused)
    assert words in str(error.value)
    assert_right(loaded(followed.replace("+", refused)))


def assert_right(data):
    assert data.class_names == ["green", "red"] and (1 - data.images[:].mean((2, 3)).argmax(1) == data.labels).all()
    assert len(data) == 12


def test_either_flag_settles_a_table_against_folders(home):
    os.chdir(home)
    with pytest.raises(CoresStarError, match="both/labels.csv or with --data.class_level 1"):
        loaded("--data.root both")
    assert_right(loaded("--data.root both --data.class_level 1"))
    assert loaded("--data.root both/labels.csv").class_names[0] == "000.png"


# A header and a last row that are refused, words of the remedy, and the edit that it asks for.
EDITS = [
    ("path,label", "{path},Red", "Spell each one way", ("Red", "red")),
    ("path,label", "{path},red\n{path},green", "Keep one row each", ("\n{path},green", "")),
    ("path,label", '"{path},red\n{path},red', "Close or remove it", ('"', "")),
    ("path,label,note", "{path},red,torn, and faded", "Quote cells", ("torn, and faded", '"torn, and faded"')),
    (
        "path,label,review",
        "{path},red,confirmd",
        "changed, kept or dropped",
        ("confirmd", "confirmed"),
    ),
]


@pytest.mark.parametrize(("header", "last", "words", "edit"), EDITS)
def test_an_edit_that_is_asked_for_mends_a_table(header, last, words, edit, home):
    *rows, path = sorted((home / "photos").glob("*/*.png"))
    first = [header, *(f"{row},{row.parent.name}" + "," * (header.count(",") - 1) for row in rows)]
    Path("t.csv").write_text("\n".join([*first, last.format(path=path)]))
    with pytest.raises(CoresStarError, match=words):
        loaded("--data.root t.csv")
    Path("t.csv").write_text("\n".join([*first, last.replace(*edit).format(path=path)]))
    assert_right(loaded("--data.root t.csv"))


@pytest.mark.parametrize(("names", "words"), [("green\ngreen", "Give each class its own"), ("green", "Add its line")])
def test_a_file_of_class_names_is_mended(names, words, home):
    Path("t.csv").write_text((home / "plain.csv").read_text().replace(",green", ",0").replace(",red", ",1"))
    line = f"--data.root t.csv --data.images {home} --data.class_names names.txt"
    Path("names.txt").write_text(names)
    with pytest.raises(CoresStarError, match=words):
        loaded(line)
    Path("names.txt").write_text("green\nred")
    assert_right(loaded(line))


def test_compressed_archives_are_read_once_unpacked(home):
    Path("shard.tar.gz").write_bytes(gzip.compress((home / "shard.tar").read_bytes()))
    with pytest.raises(CoresStarError, match="run gunzip on a shard"):
        loaded("--data.root shard.tar.gz --data.label_column kind")
    Path("shard.tar").write_bytes(gzip.decompress(Path("shard.tar.gz").read_bytes()))
    assert_right(loaded("--data.root shard.tar --data.label_column kind"))
    with pytest.raises(CoresStarError, match="unpack the archive if it holds class folders"):
        loaded(f"--data.root {shutil.make_archive('folders', 'tar', home / 'photos')}")
    shutil.unpack_archive("folders.tar", "folders")
    assert_right(loaded("--data.root folders"))


@pytest.mark.parametrize(("module", "limit", "value"), [(dataset, "MOST_IMAGES", 10), (votes, "_MOST_CELLS", 20)])
def test_a_set_past_a_limit_is_taken_in_part(module, limit, value, home, monkeypatch):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(CoresStarError, match="limit.*--data.limit"):
        loaded(f"--data.root {home}/votes.csv")
    assert len(loaded(f"--data.root {home}/votes.csv --data.limit 10")) == 10


def test_paths_that_are_too_long_can_start_from_their_folder(home, monkeypatch):
    monkeypatch.setattr(choosing, "MOST_BYTES", 12 * (64 + 4 * 15))
    with pytest.raises(CoresStarError, match="from the images' folder, and name that with --data.images"):
        loaded(f"--data.root {home}/plain.csv")
    assert len(loaded(f"--data.root {home}/far/away/from/names.csv --data.images {home}/photos")) == 12


def test_remedies_for_a_runs_folder_and_its_split(digits_run, capsys):
    run = Path(shutil.copytree(digits_run, "run"))
    (run / "metrics.json").unlink()
    for flags, words in ((TINY, "Add --resume"), (("--resume", "--seed", 5), "Leave those flags out")):
        assert words in refusal(capsys, "digits", *flags)
    assert metrics_of(run_recipe("digits", "--resume"))["detection"] == metrics_of(digits_run)["detection"]
    for flags, words in (
        (("--data.limit", 99), "Leave out the --data"),
        (("--method", "ce"), "Use star or clean-only"),
    ):
        assert words in refusal(capsys, "digits", "--split", run, *flags, "--out", "second")
    second = run_recipe("digits", "--split", run, "--method", "clean-only", "--out", "second")
    assert metrics_of(second)["stages"]["consistency"]["weight"] == 0


def test_a_run_starts_again_without_its_damaged_checkpoints(digits_run, capsys):
    run = Path(shutil.copytree(digits_run, "run"))
    (run / "metrics.json").unlink()
    for checkpoint in (run / "checkpoints").iterdir():
        checkpoint.write_bytes(b"cut")
    assert "Delete that folder" in refusal(capsys, "digits", "--resume")
    shutil.rmtree(run / "checkpoints")
    assert same_weights(run_recipe("digits", "--resume"), digits_run)


def test_a_run_resumes_once_its_data_is_restored(home, capsys):
    shutil.copytree(home / "photos", "photos")
    run = run_recipe("images", *SHORT, "--data.root", "photos")
    before = (run / "label_issues.csv").read_bytes()
    (run / "metrics.json").unlink()
    Path("photos/red/000.png").rename("photos/green/000.png")
    assert "Restore the data" in refusal(capsys, "images", "--resume")
    Path("photos/green/000.png").rename("photos/red/000.png")
    assert (run_recipe("images", "--resume") / "label_issues.csv").read_bytes() == before


def test_copies_can_be_held_out_apart(home, capsys):
    for label in ("red", "green"):
        Path("same", label).mkdir(parents=True)
        for number in range(6):
            shutil.copy(min((home / "photos" / label).iterdir()), f"same/{label}/{number}.png")
    flags = (*SHORT, "--data.root", "same", "--data.holdout", 0.3)
    assert "with --data.no_copies_together" in refusal(capsys, "images", *flags)
    assert len(read_csv(run_recipe("images", *flags, "--data.no_copies_together") / "held_out_issues.csv")) == 4


def test_a_run_that_diverges_finishes_with_a_lower_rate(capsys):
    flags = (*TINY, "--sieve.optimiser.kind", "sgd", "--method", "cores", "--sieve.rule", "paper")
    flag = "--sieve.optimiser.learning_rate"
    assert f"a lower {flag}" in refusal(capsys, "digits", *flags, flag, 1e30)
    assert metrics_of(run_recipe("digits", *flags, flag, 0.05, "--out", "again"))["test_accuracy"] > 0.1


def test_a_backbone_without_blocks_runs_on_its_output(tiny_vit, home, capsys, monkeypatch):
    monkeypatch.setattr("cores_star.models.pooling.blocks_of", lambda body: torch.nn.ModuleList())
    flags = frozen(tiny_vit, home / "photos")
    assert "Use --model.features output" in refusal(capsys, "images", *flags, "--model.features", "layers")
    assert metrics_of(run_recipe("images", *flags, "--model.features", "output"))["head"]["features"] == "output"


def test_remedies_of_the_commands(home, capsys):
    run = str(run_recipe("images", *SHORT, "--data.root", home / "photos"))
    Path("mine.csv").write_text("notes")
    for refused, words, more in (
        (["predict", run, f"{home}/photos", "--out", "mine.csv"], "add --overwrite", ["--overwrite"]),
        (["evaluate", run, f"{home}/more"], "Leave them out with --data.unknown", ["--data.unknown", "pink"]),
        (["clean", run, "--out", "mine.csv"], "Choose another --out", ["--out", "cleaned.csv"]),
        (["clean", run, "--out", f"{home}/photos/new"], "Choose another --out", ["--out", "cleaned"]),
        (["predict", run, f"{home}/photos", "--out", "."], "the name of a CSV file", ["--out", "found.csv"]),
    ):
        with pytest.raises(SystemExit):
            main(refused)
        assert words in capsys.readouterr().err
        main(refused + more)
    tables = "mine.csv", "evaluation/evaluation_issues.csv", "cleaned.csv", "cleaned/metadata.csv", "found.csv"
    assert [len(read_csv(Path(table))) for table in tables] == [12, 4, 12, 12, 12]
