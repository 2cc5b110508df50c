"""Decoded images and features on disk: made once, shared, resumed and checked."""

import shutil
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from cores_star import CoresStarError
from cores_star.data.reading import decoding, image_cache, objects, picture
from cores_star.data.reading.picture import Reading
from cores_star.data.sources.in_memory import from_memory
from cores_star.engine import views
from cores_star.settings.config import AugmentConfig
from cores_star.store import row_cache
from cores_star.store.row_cache import RowCache, as_keys

KEYS = as_keys(number.to_bytes(16, "little") for number in range(40))
ROWS = (
    np.arange(40 * 3 * 8 * 8).reshape(40, 3, 8, 8).astype(np.uint8) + np.arange(40, dtype=np.uint8)[:, None, None, None]
)


@pytest.fixture(autouse=True)
def small_segments(monkeypatch, tmp_path):
    monkeypatch.setenv("CORES_STAR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(row_cache, "_MOST_SEGMENT_ROWS", 8)


@pytest.fixture
def decoded(monkeypatch):
    paths = []
    monkeypatch.setattr(image_cache, "decode", lambda path, *size: paths.append(path) or decoding.decode(path, *size))
    return paths


def fetch(made, before=lambda row: None):
    def make(rows):
        for row in rows:
            before(row)
            made.append(row)
            yield ROWS[row], (0, 0)

    return RowCache(Path("rows"), (3, 8, 8), ROWS.dtype, "rows").fetch(KEYS, make, "Making")


def read(folder):
    ids = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.png"))
    return image_cache.decode_cached(folder, ids, 8, "pad", Reading())


def test_each_file_is_decoded_once_and_changes_are_noticed(photos, decoded):
    folder = Path(shutil.copytree(photos, "photos"))
    first = read(folder).images[:]
    assert np.array_equal(read(folder).images, first) and (read(folder).sizes == 20).all()
    Image.new("RGB", (20, 20), "white").save(decoded[0])
    assert (read(folder).images[:] != first).any((1, 2, 3)).sum() == 1 and len(decoded) == 38


def test_files_that_were_all_replaced_leave_nothing_behind(photos):
    folder = Path(shutil.copytree(photos, "photos"))
    read(folder)
    for path in folder.rglob("*.png"):
        path.write_bytes(path.read_bytes())
    read(folder)
    assert len(list(Path("cache").rglob("*.rows"))) == 5


def test_a_passing_failure_is_not_kept_and_a_lack_of_memory_is_no_bad_image(photos, monkeypatch):
    def fail(error):
        def as_shown(*arguments):
            raise error

        patch.setattr(picture, "as_shown", as_shown)

    with monkeypatch.context() as patch:
        fail(MemoryError())
        with pytest.raises(MemoryError):
            read(photos)
        fail(OSError("Input/output error"))
        assert len(read(photos).problems) == 37
    assert not read(photos).problems


@pytest.mark.parametrize(("threads", "large", "most"), [(1, 10**6, 1), (4, 10**6, 4), (4, 100, 1)])
def test_decoding_keeps_to_the_threads_and_large_images_take_turns(photos, monkeypatch, threads, large, most):
    busy, seen, as_shown = set(), [], picture.as_shown

    def slowly(*arguments):
        busy.add(threading.get_ident())
        time.sleep(0.02)
        seen.append(len(busy))
        busy.remove(threading.get_ident())
        return as_shown(*arguments)

    monkeypatch.setattr(picture, "as_shown", slowly)
    monkeypatch.setattr(decoding, "_LARGE_PIXELS", large)
    image_cache.decode_cached(photos, [f"red/{number:03}.png" for number in range(8)], 8, "pad", Reading(), threads)
    assert min(most, 2) <= max(seen) <= most


def test_an_interrupted_fill_carries_on():
    def stop(row):
        if row == 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch([], stop)
    made = []
    assert np.array_equal(fetch(made), ROWS) and made == list(range(16, 40))


def test_two_runs_share_the_work():
    made, both = ([], []), threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        stacks = list(pool.map(lambda own: fetch(own, lambda row: own or both.wait(30)), made))
    assert sorted(made[0] + made[1]) == list(range(40)) and all(made)
    assert all(np.array_equal(stack, ROWS) for stack in stacks)


def test_damage_is_noticed_and_mended(capsys):
    fetch([])
    cut, flipped = sorted(Path("rows").glob("*.rows"))[:2]
    cut.write_bytes(cut.read_bytes()[:-5])
    flipped.write_bytes(b"\xff\xfe" + flipped.read_bytes()[2:])
    with pytest.raises(CoresStarError, match="damaged or deleted. Run again"):
        fetch([])[:]
    assert "is damaged" in capsys.readouterr().err and np.array_equal(fetch([]), ROWS)


def test_a_cache_that_would_not_fit_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    made = []
    with pytest.raises(CoresStarError, match="Set CORES_STAR_CACHE"):
        fetch(made)
    assert not made


def test_batches_come_from_disk_in_the_order_asked_for(monkeypatch):
    monkeypatch.setattr(views, "_BYTES_A_THREAD", 100)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    index = torch.tensor([39, 0, 7, 7, 21, 8, 1])
    found = views.PixelViews(fetch([]), AugmentConfig(), torch.device("cpu")).plain(index)
    assert torch.equal(found, torch.from_numpy(ROWS)[index] / 255)


def test_a_dataset_is_never_held_in_memory(monkeypatch):
    class Made(torch.utils.data.Dataset):
        def __len__(self):
            return 1000

        def __getitem__(self, row):
            return np.full((100, 100, 3), row % 251, np.uint8), row % 2

    monkeypatch.setattr(objects, "_MOST_IN_MEMORY", 10**6)
    tracemalloc.start()
    data = from_memory(Made(), None, None, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.images.nbytes / 10
    assert data.images[np.array([999, 3])][:, 0, 0, 0].tolist() == [999 % 251, 3] and data.labels[3] == 1
