import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import SHORT, read_csv, run_recipe, write_photos
from playwright.sync_api import expect, sync_playwright

from cores_star import load_split
from cores_star.data.dataset import TrainingData
from cores_star.report.outcome import Outcome
from cores_star.report.page import write_report
from cores_star.settings.config import Config

MARKUP = '<img src=x onerror="window.broken=1"><!--<script>'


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


def download(page, path):
    with page.expect_download() as pending:
        page.click("#download")
    pending.value.save_as(path)
    return Path(path)


def test_review_download_and_retrain(open_report):
    photos = write_photos(Path("photos"), {"=1+1": 30, MARKUP: 30, "café; crème": 30})
    for number in range(4):
        (photos / f"=1+1/{number:03}.png").rename(photos / f"café; crème/wrong{number}.png")
    run = run_recipe("images", *SHORT, "--sieve.epochs", 6, "--data.root", photos, "--data.validation", 0.05)
    issues = read_csv(run / "label_issues.csv")
    assert (run / "label_issues.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert not any(cell.startswith("=") for row in issues for cell in row.values())
    assert all("wrong" in row["id"] and row["suggested_label"] == "'=1+1" for row in issues[:3])

    page = open_report(run / "report.html")
    cards = page.locator(".card")
    expect(cards).to_have_count(sum(row["flagged"] == "true" for row in issues))
    widths = page.evaluate(
        "Promise.all([...document.images].map(image => image.decode().then(() => image.naturalWidth)))"
    )
    assert len(widths) > cards.count() and min(widths) > 0
    cards.nth(0).get_by_text("Accept").click()
    cards.nth(1).get_by_text("Reject").click()
    cards.nth(2).locator("select").select_option(label=MARKUP)
    page.reload()
    expect(page.locator("#status")).to_have_text("3 reviewed, 2 changed")
    page.select_option("#kind-filter", "all")
    page.select_option("#class-filter", index=1)
    assert set(page.locator(".given").all_text_contents()) == {MARKUP} and page.evaluate("window.broken") is None
    expect(page.locator("#confusions tbody tr").first).to_contain_text("café; crème=1+1")

    table = download(page, "elsewhere/corrected.csv")
    split = load_split(run_recipe("images", *SHORT, "--data.root", table, "--out", "again"))
    labels = {Path(image).name: split.class_names[label] for image, label in zip(split.ids, split.labels, strict=True)}
    assert len(labels) == 90  # the validation images too
    assert [labels[Path(row["id"]).name] for row in issues[:3]] == ["=1+1", "café; crème", MARKUP]
    page.check("#relative")
    assert all((photos / row["path"].lstrip("'")).exists() for row in read_csv(download(page, "relative.csv")))


def test_50000_images_stay_small_and_paged(open_report):
    random, count = np.random.default_rng(0), 50_000
    scores, labels = random.random(count), random.integers(0, 100, count)
    data = TrainingData(
        images=random.integers(0, 256, (count, 3, 32, 32), dtype=np.uint8),  # the worst case for compression
        labels=labels,
        ids=np.array([f"catalogue/2026/{random.bytes(16).hex()}.jpg" for _ in range(count)]),
        class_names=[f"class {number}" for number in range(100)],
        source_size=count,
    )
    history = [{"stage": "sieve", "loss": 1.0}]
    outcome = Outcome(
        config=Config(),
        data=data,
        clean=scores < 0.5,
        scores=scores,
        alternatives=(labels + 1) % 100,
        history=history,
        score_meaning="made up",
        sieved=True,
    )
    write_report(Path("report.html"), outcome, {"flagged_share": 0.5, "test_accuracy": None})
    assert Path("report.html").stat().st_size < 10_000_000

    page = open_report(Path("report.html"))
    expect(page.locator(".card img")).to_have_count(48)
    page.click("#next")
    page.click("#accept-all")
    expect(page.locator("#status")).to_contain_text(f"{int(outcome.flagged.sum()):,} changed")
    assert len(read_csv(download(page, "corrected.csv"))) == count
    page.click("#undo")
    expect(page.locator("#status")).to_have_text("0 reviewed, 0 changed")
