import io
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import BRIEF, metrics_of, read_csv, textured
from PIL import Image, ImageFilter, ImageOps

from cores_star.auditing import neighbours
from cores_star.auditing.checks import audit
from cores_star.auditing.inputs import AuditInputs
from cores_star.cli.main import main
from cores_star.data.dataset import HeldOut, TrainingData
from cores_star.labels.posterior import LabelPosterior


def recompressed(image):
    image.save(buffer := io.BytesIO(), "JPEG", quality=40)
    return Image.open(buffer)


COPIES = {
    "exact": lambda image: image,
    "resized": lambda image: image.resize((120, 120)),
    "recompressed": recompressed,
    "cropped": lambda image: image.crop((30, 10, 180, 170)),
    "mirrored": ImageOps.mirror,
}
SPOILT = {
    "blank": lambda image: Image.new("RGB", image.size, "teal"),
    "dark": lambda image: image.point(lambda value: value // 8),
    "tiny": lambda image: image.resize((20, 20)),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(6)),
}


@pytest.fixture(scope="module")
def audited(tmp_path_factory, tiny_timm):
    home = tmp_path_factory.mktemp("audit")
    pictures = {f"train/{'ab'[seed % 2]}/{seed}": textured(seed, 192) for seed in range(14)}
    for seed, (name, change) in enumerate(COPIES.items()):
        pictures[f"train/{'ab'[seed % 2] if seed else 'b'}/{name}"] = change(textured(seed, 192))
    pictures |= {f"train/a/{name}": change(textured(20 + n, 192)) for n, (name, change) in enumerate(SPOILT.items())}
    pictures["train/a/recoloured"] = Image.merge("RGB", textured(6, 192).split()[::-1])
    pictures |= {"test/a/leak": recompressed(textured(8, 192)), "test/b/new": textured(99, 192)}
    for name, picture in pictures.items():
        (home / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        picture.save(home / "set" / f"{name}.png")
    flags = (*BRIEF[:2], "--preset", "pretrained", "--model.name", tiny_timm, "--model.input_size", 96)
    main(["audit", str(home / "set"), "--out", str(home / "run"), *map(str, flags)])
    return home / "run"


def test_copies_are_grouped_and_nothing_else_is(audited):
    rows = {Path(row["id"]).stem: row for row in read_csv(audited / "image_issues.csv")}
    groups = {name: row["duplicate_group"] for name, row in rows.items() if row["duplicate_group"]}
    assert len(rows) == 24 and len(groups) == 10 and len(set(groups.values())) == 5
    assert all(groups[name] == groups[str(seed)] for seed, name in enumerate(COPIES))
    assert {name for name, row in rows.items() if row["conflicting_labels"] == "true"} == {"0", "exact"}
    assert {name: row["held_out_copy"] for name, row in rows.items() if row["held_out_copy"]} == {
        "8": "test/a/leak.png"
    }
    metrics = metrics_of(audited)
    assert list(metrics["stages"]) == ["head"] and metrics["audit"]["leaked_images"] == 1


def test_each_poor_picture_gets_its_name(audited):
    rows = read_csv(audited / "image_issues.csv")
    assert {(Path(row["id"]).stem, name) for row in rows for name in SPOILT if row[name] == "true"} == {
        (name, name) for name in SPOILT
    }
    assert "1 blank, 1 dark, 1 tiny, 1 blurred" in (audited / "report.html").read_text()


def test_the_cleaned_set_is_links_without_the_faults(audited, capsys):
    before = sorted((audited.parent / "set").rglob("*"))
    Path("mine.csv").write_text("path,label,review\ntrain/a/blank.png,../up,changed\ntrain/b/13.png,b,dropped\n")
    main(
        ["clean", str(audited), "--out", "cleaned", "--review", "mine.csv", "--flagged", "keep", "--drop", "spare_copy"]
    )
    main(["clean", str(audited), "--out", "cleaned.csv", "--flagged", "keep", "--drop", "dark", "tiny"])
    links = {path.stem: path for path in Path("cleaned").glob("*/*")}
    assert len(links) == 24 - 5 - 1 and "13" not in links and links["blank"].parent.name == "%2E.%2Fup"
    assert all(link.resolve() in before for link in links.values()) and len(read_csv(Path("cleaned.csv"))) == 22
    for out in ("cleaned", audited.parent / "set/train/cleaned"):
        with pytest.raises(SystemExit):
            main(["clean", str(audited), "--out", str(out)])
        assert "Choose another --out" in capsys.readouterr().err
    assert sorted((audited.parent / "set").rglob("*")) == before


def clusters(kinds, random):
    return (np.eye(16)[kinds] * 3 + random.normal(0, 0.3, (len(kinds), 16))).astype(np.float32)


def test_foreign_images_split_classes_and_accuracy_without_leaks():
    random = np.random.default_rng(0)
    # The last twelve are of a kind of their own, under any label; c and d are one kind.
    kinds, labels = np.repeat([0, 1, 2, 2, 9], [60, 60, 60, 30, 12]), np.repeat([0, 1, 2, 3], [60, 60, 60, 30])
    labels = np.append(labels, np.arange(12) % 3)
    images = random.integers(0, 256, (len(labels) + 2, 3, 8, 8), np.uint8)
    data = TrainingData(
        images=images[:-2],
        labels=labels,
        ids=np.arange(len(labels)),
        class_names=list("abcd"),
        source_size=len(labels),
        held_out=HeldOut(images=images[-3:], labels=np.zeros(3, int)),
    )
    inputs = AuditInputs(
        data=data,
        features=clusters(kinds, random),
        in_sample=False,
        posterior=LabelPosterior.from_scores(labels, np.zeros(len(labels)), 0.5),
        held_out_features=clusters([0] * 3, random),
        held_out_predictions=np.array([0, 0, 1]),
    )
    findings = audit(inputs)
    assert np.array_equal(findings["outliers"].columns["outlier"], kinds == 9)
    assert findings["overlap"].metrics == {"overlapping_classes": [["c", "d"]]}
    assert json.dumps(findings["leakage"].metrics) == '{"leaked_images": 1, "accuracy_without_leaks": 0.5}'


def test_the_index_of_a_large_set_finds_what_the_exact_search_does(monkeypatch):
    random = np.random.default_rng(0)
    features = random.normal(size=(1500, 100)).astype(np.float32)
    features = np.concatenate([features, features + random.normal(0, 0.1, features.shape).astype(np.float32)])
    exact = neighbours.nearest(features)[0]
    monkeypatch.setattr(neighbours, "_MOST_EXACT", 100)
    found = neighbours.nearest(features)[0]
    assert (exact[:, 0] == (np.arange(3000) + 1500) % 3000).all() and (found[:, 0] == exact[:, 0]).mean() > 0.98
