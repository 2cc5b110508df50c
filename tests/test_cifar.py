import dataclasses
import hashlib
import http.server
import pickle
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import SHORT, free_port, metrics_of, read_csv, refusal, run_recipe

from cores_star import CoresStarError, load_split
from cores_star.data.reading import download
from cores_star.data.reading.label_files import read_labels
from cores_star.data.sources import cifar

PIXELS = np.random.default_rng(0).integers(0, 256, (60, 3072), dtype=np.uint8)
TRUE = np.arange(50) % 10
NOISY = np.where(np.arange(50) % 3 == 0, (TRUE + 1) % 10, TRUE)


class RunsCode:
    def __reduce__(self):
        return Path.touch, (Path("code-ran").absolute(),)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "data" / "cifar-10-batches-py"
    folder.mkdir(parents=True)
    for number, name in enumerate([f"data_batch_{n}" for n in range(1, 6)] + ["test_batch"]):
        batch = {b"data": PIXELS[10 * number : 10 * number + 10], b"labels": list(range(10))}
        (folder / name).write_bytes(pickle.dumps(batch, protocol=2))
    (folder / "batches.meta").write_bytes(pickle.dumps({b"label_names": [b"class%d" % n for n in range(10)]}, 2))
    return folder


@pytest.fixture
def served(folder, tmp_path):
    """The archive on a local server, and the list of requests that it gets."""
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as tar:
        tar.add(folder, folder.name)
    content, requests, release = (tmp_path / "cifar.tar.gz").read_bytes(), [], threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(content[:1000] if "cut" in self.path or "stall" in self.path else content)
            if "stall" in self.path:
                release.wait(10)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/cifar.tar.gz"
        yield download.Archive(url, hashlib.md5(content).hexdigest(), folder.name), requests
        release.set()
        server.shutdown()


def test_reads_the_official_layout(folder):
    data = cifar.load_cifar("cifar10", folder.parent)
    assert np.array_equal(data.images.reshape(50, -1), PIXELS[:50]) and np.array_equal(data.labels, TRUE)
    assert np.array_equal(data.held_out.images.reshape(10, -1), PIXELS[50:]) and data.class_names[3] == "class3"


@pytest.mark.parametrize("damage", ["cut", "code", "foreign"])
def test_a_damaged_or_foreign_batch_is_refused(folder, damage):
    path = folder / "data_batch_2"
    contents = {"cut": path.read_bytes()[:500], "code": pickle.dumps(RunsCode()), "foreign": pickle.dumps({"a": 1})}
    path.write_bytes(contents[damage])
    with pytest.raises(CoresStarError, match="data_batch_2 is damaged"):
        cifar.load_cifar("cifar10", folder.parent)
    assert not Path("code-ran").exists()


def test_downloads_once_for_several_callers(served, tmp_path):
    archive, requests = served
    with ThreadPoolExecutor(3) as pool:
        folders = list(pool.map(lambda _: download.fetch(archive, tmp_path / "new"), range(3)))
    assert len(requests) == 1 and all((folder / "test_batch").exists() for folder in folders)


@pytest.mark.parametrize("fault", ["cut", "stall", "offline"])
def test_a_failed_download_leaves_nothing_and_says_what_to_do(served, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.3)
    url = f"http://127.0.0.1:{free_port()}/cifar.tar.gz" if fault == "offline" else served[0].url
    with pytest.raises(CoresStarError, match=r"put it at .*new/.*cifar.tar.gz.*digits_star"):
        download.fetch(dataclasses.replace(served[0], url=url.replace("cifar", f"{fault}-cifar")), tmp_path / "new")
    assert [path for path in (tmp_path / "new").iterdir() if path.suffix != ".lock"] == []


def test_label_files_in_every_format():
    torch.save({"clean_label": TRUE, "worse_label": NOISY, "aggre_label": TRUE}, "human.pt")
    torch.save({"clean_label_train": torch.tensor(TRUE), "noise_label_train": torch.tensor(NOISY)}, "idn.pt")
    np.save("plain.npy", NOISY[:, None].astype(float))
    np.savez("named.npz", noisy=NOISY)
    for source in ("human.pt:worse_label", "idn.pt", "plain.npy", "named.npz"):
        assert np.array_equal(read_labels(source, 50, 10, TRUE), NOISY)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"a": NOISY, "b": NOISY}, "one of: a, b"),
        ({"clean_label": TRUE[::-1].copy(), "noisy": NOISY}, "belongs to other data"),
        (NOISY[:40], "has 40 labels"),
        (NOISY + 1, "labels from 1 to 10"),
        (RunsCode, "more than plain arrays"),
    ],
)
def test_wrong_label_files_are_refused(content, message):
    torch.save(content() if callable(content) else content, "labels.pt")
    with pytest.raises(CoresStarError, match=message):
        read_labels("labels.pt", 50, 10, TRUE)
    assert not Path("code-ran").exists()


def test_the_authors_files_start_stage_two(folder, capsys):
    corrupted = np.flatnonzero(NOISY != TRUE)
    np.save("train_noisy_labels.npy", NOISY)
    np.save("cores_noise_pred.npy", corrupted)
    flags = (*SHORT, "--data.root", folder.parent, "--split", "cores_noise_pred.npy", "--sieve.rule", "paper")
    assert "--data.labels" in refusal(capsys, "cifar10", *flags)
    run = run_recipe("cifar10", *flags, "--data.labels", "train_noisy_labels.npy", "--data.limit", 40)
    split = load_split(run)
    assert np.array_equal(~split.clean, np.isin(split.ids, corrupted)) and len(read_csv(run / "label_issues.csv")) == 40
    assert list(metrics_of(run)["stages"]) == ["consistency"] and metrics_of(run)["detection"]["f1"] == 1


@pytest.mark.parametrize("zipped", [True, False], ids=["today's format", "before PyTorch 1.6"])
def test_label_files_are_read_in_both_of_pytorchs_formats_and_run_no_code(zipped):
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("ran").absolute(),)

    true = torch.arange(12) % 4
    content = {"clean_label": true, "strided": torch.arange(30)[3:27:2] % 4, "view": true.repeat(2, 1).T[:, 1:]}
    content |= {"array": true.flip(0).numpy().astype(">i2"), "floats": true.float()}
    torch.save(content, "labels.pt", _use_new_zipfile_serialization=zipped)
    for key, values in content.items():
        assert read_labels(f"labels.pt:{key}", 12, 4, true.numpy()).tolist() == values.flatten().tolist()
    torch.save({"labels": Trap()}, "trap.pt", _use_new_zipfile_serialization=zipped)
    Path("cut.pt").write_bytes(Path("labels.pt").read_bytes()[:-30])
    for name in ("trap.pt", "cut.pt"):
        with pytest.raises(CoresStarError, match="cut short, or holds more than plain arrays"):
            read_labels(name, 12, 4, None)
    assert not Path("ran").exists()
