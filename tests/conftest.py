import os
import shutil

import pytest
import torch
from helpers import TINY, run_recipe, write_photos
from hypothesis import HealthCheck, settings
from playwright.sync_api import expect, sync_playwright

settings.register_profile(
    "quick", max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    os.environ["CORES_STAR_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["OMP_WAIT_POLICY"] = "passive"  # launches share the cores with the other test worker
    # Bit-for-bit comparisons hold on a CPU only.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(autouse=True)
def work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def digits_run(tmp_path_factory):
    """A finished run with the TINY settings. Copy it before changing it."""
    return run_recipe("digits", *TINY, "--out", tmp_path_factory.mktemp("digits") / "run")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), {"red": 13, "green": 12, "blue": 12})


@pytest.fixture(scope="session")
def tiny_timm(tmp_path_factory):
    """A local model folder as timm saves it, with random weights."""
    import timm

    torch.manual_seed(0)  # or the weights would depend on which tests ran before
    folder = tmp_path_factory.mktemp("timm")
    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)
    return folder


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    """The same from transformers, at a native size that the runs do not use."""
    from transformers import ViTConfig, ViTForImageClassification

    torch.manual_seed(0)  # or the weights would depend on which tests ran before
    folder = tmp_path_factory.mktemp("vit")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    ViTForImageClassification(ViTConfig(image_size=56, patch_size=14, initializer_range=0.2, **sizes)).save_pretrained(
        folder
    )
    return folder


@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.skip("needs Chromium on PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_report(browser):
    context, problems = browser.new_context(offline=True), []

    def open_page(path):
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
        page.goto(path.absolute().as_uri())
        expect(page.locator("#page")).to_contain_text("Page 1")
        return page

    yield open_page
    context.close()
    assert problems == []
