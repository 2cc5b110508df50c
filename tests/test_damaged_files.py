"""Every reader either reads a damaged file or raises our own error."""

import io
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import torch
from helpers import FIXTURES
from hypothesis import given, strategies as st

from cores_star import CoresStarError, load_model, load_split
from cores_star.data.reading.label_files import read_labels
from cores_star.data.sources.table import read_table
from cores_star.run.resolve import resolve_run
from cores_star.settings.config import Config, DataConfig
from cores_star.settings.flat import settings_of
from cores_star.store.config_file import read_config
from cores_star.store.split import read_authors_split

LABELS = np.arange(20) % 4


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def workbook(file):
    book = openpyxl.Workbook()
    for row in (["path", "label"], ["a.jpg", "cat"]):
        book.active.append(row)
    book.save(file)


def labels(path):
    return read_labels(str(path), 20, 4, LABELS)


def table(path):
    return read_table(path, DataConfig())


def fixture(name):
    return lambda: (FIXTURES / "v1" / name).read_bytes()


READERS = {
    "split.npz": (load_split, fixture("split.npz")),
    "config.json": (read_config, fixture("config.json")),
    "model.safetensors": (load_model, fixture("model.safetensors")),
    "noise_pred.npy": (
        lambda path: read_authors_split(path, 20),
        lambda: saved(lambda file: np.save(file, np.arange(5))),
    ),
    "labels.npy": (labels, lambda: saved(lambda file: np.save(file, LABELS))),
    "labels.npz": (labels, lambda: saved(lambda file: np.savez(file, noisy=LABELS))),
    "labels.pt": (labels, lambda: saved(lambda file: torch.save({"noisy": LABELS, "clean_label": LABELS}, file))),
    "table.csv": (table, lambda: b'path,label\na.jpg,"cat"\nb.jpg,dog\n'),
    "table.xlsx": (table, lambda: saved(workbook)),
}
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 4, 10**6]), st.binary(max_size=6)), min_size=1, max_size=3
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", READERS)
@given(edits=EDITS)
def test_spliced_and_truncated_files(name, edits):
    read, sound = READERS[name]
    content = sound()
    for place, removed, inserted in edits:
        at = int(place * len(content))
        content = content[:at] + inserted + content[at + removed :]
    Path(name).write_bytes(content)
    try:
        read(Path(name))
    except CoresStarError as error:
        assert name in str(error) and len(str(error)) < 900


@pytest.mark.parametrize("name", READERS)
def test_the_sound_files_are_read(name):
    read, sound = READERS[name]
    Path(name).write_bytes(sound())
    found = read(Path(name))
    if name.startswith("labels"):
        assert found.tolist() == LABELS.tolist()
    elif name.startswith("table"):
        assert (found.ids[0], found.labels[0]) == ("a.jpg", "cat")
    elif name == "config.json":
        assert found[0].values["data.limit"] == 200
    elif name == "noise_pred.npy":
        assert found.tolist() == [0, 1, 2, 3, 4]
    else:
        assert found.class_names == list("0123456789")


@given(st.dictionaries(st.sampled_from(sorted(settings_of(Config()))), JSON, min_size=1, max_size=2))
def test_any_json_value_for_any_setting(settings):
    Path("config.json").write_text(json.dumps({"preset": "fast"} | settings))
    with suppress(CoresStarError):
        assert isinstance(resolve_run({"data.name": "digits"}, {}, Path("config.json"), None, False), Config)
