import re
from pathlib import Path

import numpy as np
from helpers import SHORT, download, read_csv, run_recipe, write_photos
from playwright.sync_api import expect

from cores_star import load_split
from cores_star.auditing import duplicates
from cores_star.auditing.inputs import AuditInputs
from cores_star.data.dataset import TrainingData
from cores_star.labels.posterior import LabelPosterior
from cores_star.report.outcome import Outcome
from cores_star.report.page import write_report
from cores_star.report.sections import review
from cores_star.settings.config import Config

MARKUP = '<img src=x onerror="window.broken=1"><!--<script>'


def test_review_download_and_retrain(open_report):
    photos = write_photos(Path("photos"), {"=1+1": 30, MARKUP: 30, "café; crème": 30})
    for number in range(4):
        (photos / f"=1+1/{number:03}.png").rename(photos / f"café; crème/wrong{number}.png")
    run = run_recipe("images", *SHORT, "--sieve.epochs", 6, "--data.root", photos, "--data.holdout", 0.05)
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
    expect(cards.nth(0).locator(".typical img")).to_have_count(6)
    page.select_option("#kind-filter", "all")
    page.select_option("#class-filter", index=1)
    assert set(page.locator(".given").all_text_contents()) == {MARKUP} and page.evaluate("window.broken") is None
    expect(page.locator("#confusions tbody tr").first).to_contain_text("café; crème=1+1")

    table = download(page, "elsewhere/corrected.csv")
    split = load_split(run_recipe("images", *SHORT, "--data.root", table, "--out", "again"))
    labels = {Path(image).name: split.class_names[label] for image, label in zip(split.ids, split.labels, strict=True)}
    assert len(labels) == 85 and len(read_csv(Path("again/held_out_issues.csv"))) == 5  # the holdout stays
    assert [labels[Path(row["id"]).name] for row in issues[:3]] == ["=1+1", "café; crème", MARKUP]
    expect(open_report(Path("again/report.html")).locator("#changes")).to_contain_text("2 labels changed, 1 confirmed")
    assert sorted(
        row["review"] for row in read_csv(download(open_report(Path("again/report.html")), "2.csv")) if row["review"]
    ) == ["changed", "changed", "confirmed"]
    assert not any(row["flagged"] == "true" for row in read_csv(Path("again/label_issues.csv")) if row["review"])
    page.check("#relative")
    assert all((photos / row["path"].lstrip("'")).exists() for row in read_csv(download(page, "relative.csv")))


def test_zoom_finds_the_files_of_ids_without_an_extension(open_report):
    files = sorted(write_photos(Path("photos"), {"a": 8, "b": 8}).rglob("*.png"))
    Path("t.csv").write_text("id,label\n" + "".join(f"{file.with_suffix('')},{file.parent.name}\n" for file in files))
    page = open_report(run_recipe("images", *SHORT, "--data.root", "t.csv") / "report.html")
    page.keyboard.press("z")
    expect(page.locator("#zoom .picture img")).to_have_attribute("src", re.compile(r"^file:.*\.png$"))


def made_up_report(count, side):
    random = np.random.default_rng(0)
    scores, labels = random.random(count), random.integers(0, 4, count)
    data = TrainingData(
        images=random.integers(0, 256, (count, 3, side, side), dtype=np.uint8),  # the worst case for compression
        labels=labels,
        ids=np.array([f"catalogue/2026/{random.bytes(8).hex()}.jpg" for _ in range(count)]),
        class_names=["=a", 'b, "c"', "d", "e"],
        source_size=count,
    )
    outcome = Outcome(
        config=Config(),
        data=data,
        posterior=LabelPosterior.from_scores(labels, scores, 0.5, alternatives=(labels[:, None] + 1) % 4),
        history=[{"stage": "sieve", "loss": 1.0}],
        score_meaning="made up",
        sieved=True,
    )
    write_report(Path("report.html"), outcome, {"flagged_share": 0.5, "test_accuracy": None})
    return outcome


def test_a_review_by_keyboard_alone(open_report):
    outcome = made_up_report(300, 8)
    page, sizes = open_report(Path("report.html")), np.bincount(outcome.data.labels[outcome.posterior.flagged])
    status, current = page.locator("#status"), page.locator(".current .id")
    ranked = outcome.data.ids[outcome.posterior.ranking]

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("a", "r", "d")
    expect(status).to_have_text("3 reviewed, 1 changed, 1 dropped")
    press("u", "Control+z")
    expect(status).to_have_text("1 reviewed, 1 changed")
    expect(current).to_have_text(ranked[1])
    press("ArrowDown", "ArrowRight", "ArrowUp", "z")
    expect(page.locator("#zoom .id")).to_have_text(ranked[2])
    assert page.locator("#zoom .picture").bounding_box()["height"] > 500
    press("d", "Escape", "n")
    expect(current).to_have_text(ranked[48])
    press("c", "End", "Enter", "p")
    expect(status).to_contain_text("3 reviewed")
    press("u", "u", "u", "g", "r", "Shift+A")
    expect(status).to_have_text(f"{sizes.max()} reviewed, {sizes.max() - 1} changed")
    press("Shift+D", "Shift+A")
    expect(status).to_contain_text("88 reviewed")  # a key stops at the page's end

    before = status.text_content()
    with page.expect_download() as pending:
        press("e")
    pending.value.save_as("decisions.csv")
    assert len(read_csv(Path("decisions.csv"))) == 88
    page.on("filechooser", lambda chooser: chooser.set_files("decisions.csv"))  # early: it takes effect later
    page.evaluate("localStorage.clear()")
    page.reload()
    expect(status).to_have_text("0 reviewed, 0 changed")
    press("i")
    expect(status).to_have_text(before)


def test_100000_flags_stay_small_and_paged_and_their_decisions_survive(open_report):
    flags = int(made_up_report(200_000, 16).posterior.flagged.sum())
    assert flags > 99_000 and Path("report.html").stat().st_size < 10_000_000
    page = open_report(Path("report.html"))
    expect(page.locator(".picture img")).to_have_count(48)
    page.click("#next")
    page.click("#accept-all")
    assert len(read_csv(download(page, "corrected.csv"))) == 200_000
    page.reload()
    expect(page.locator("#status")).to_contain_text(f"{flags:,} changed")


def test_a_set_too_large_for_the_page_offers_decisions_alone(open_report, monkeypatch):
    monkeypatch.setattr(review, "_MOST_ROWS", 60)
    made_up_report(300, 8)
    page = open_report(Path("report.html"))
    expect(page.locator("#page")).to_contain_text("60 images")
    expect(page.locator("#download")).to_have_count(0)
    expect(page.locator("#review")).to_contain_text("--data.review decisions.csv")


def page_with_copies(open_report):
    """120 images in pairs of copies. The first ten rows are flagged."""
    labels, scores = np.arange(120) // 2 % 3, np.where(np.arange(120) < 10, 0.9, 0.1) - np.arange(120) / 1e4
    data = TrainingData(
        images=np.random.default_rng(0).integers(0, 256, (60, 3, 8, 8), np.uint8).repeat(2, 0),
        labels=labels,
        ids=np.array([f"/data/photos/{'abc'[label]}/{row}.png" for row, label in enumerate(labels)]),
        class_names=list("abc"),
        source_size=120,
        folder=Path("elsewhere"),
    )
    posterior = LabelPosterior.from_scores(labels, scores, 0.5, alternatives=(labels[:, None] + 1) % 3)
    inputs = AuditInputs(data=data, posterior=posterior, features=np.eye(120, dtype="f"), in_sample=True)
    history, findings = [{"stage": "sieve", "loss": 1.0}], {"duplicates": duplicates.check(inputs, {})}
    outcome = Outcome(
        config=Config(),
        data=data,
        posterior=posterior,
        history=history,
        score_meaning="",
        sieved=True,
        findings=findings,
    )
    write_report(Path("report.html"), outcome, {"flagged_share": 0.1, "test_accuracy": None})
    return open_report(Path("report.html"))


def test_a_bulk_action_does_what_it_says_and_is_undone_after_a_reload(open_report):
    page = page_with_copies(open_report)
    status = page.locator("#status")
    expect(page.locator("#page")).to_contain_text("10 images")
    page.select_option("#kind-filter", "audit")
    page.check("#grouped")
    page.get_by_text("Accept the rest: drop 60").click()
    expect(status).to_have_text("60 reviewed, 0 changed, 60 dropped")
    page.reload()
    page.click("#undo")
    expect(status).to_have_text("0 reviewed, 0 changed")

    page.select_option("#kind-filter", "all")
    page.check("#grouped")
    expect(page.locator(".group").first.get_by_text("Accept the rest")).to_have_text("Accept the rest: drop 55")
    page.click("#accept-all")
    expect(status).to_have_text("65 reviewed, 10 changed, 55 dropped")
    page.click("#clear")
    expect(status).to_have_text("0 reviewed, 0 changed")
    page.click("#undo")
    expect(status).to_contain_text("65 reviewed")


def test_lists_clicks_and_keys_record_only_what_was_meant(open_report):
    page = page_with_copies(open_report)
    status, cards = page.locator("#status"), page.locator(".card")
    for key in ("c", "ArrowDown", "Escape"):
        page.keyboard.press(key)
    expect(status).to_have_text("0 reviewed, 0 changed")
    cards.nth(0).locator("select").select_option(label="c")
    page.keyboard.press("a")
    expect(cards.nth(0).locator("select")).to_have_value("2")
    cards.nth(2).get_by_text("Accept").dblclick()
    expect(status).to_have_text("3 reviewed, 3 changed")
    page.locator("#training").scroll_into_view_if_needed()
    page.keyboard.press("d")
    expect(status).to_have_text("3 reviewed, 3 changed")
    page.fill("#search", "/119.")
    expect(cards).to_have_count(1)
    page.keyboard.press("Enter")
    page.keyboard.press("a")  # nothing speaks against this image
    expect(status).to_have_text("3 reviewed, 3 changed")


def test_copies_are_settled_where_they_are_shown_and_paths_can_be_relative(open_report):
    page = page_with_copies(open_report)
    expect(page.locator("#duplicates .example")).to_have_count(60)
    page.locator("#duplicates .example").last.get_by_text("Keep the first").click()
    expect(page.locator("#duplicates figure.dropped .id")).to_have_text("/data/photos/c/118.png")
    page.check("#relative")
    assert [row["path"] for row in read_csv(download(page, "t.csv")) if row["review"] == "dropped"] == ["c/118.png"]


def test_an_import_that_disagrees_asks(open_report):
    page = page_with_copies(open_report)
    page.locator(".card").first.get_by_text("Accept").click()
    Path("theirs.csv").write_text("path;label;review\nD:\\photos\\a\\0.png;a;dropped\nb/2.png;b;confirmed\n")
    for choice, expected in (("Keep mine", "2 reviewed, 1 changed"), ("Take all", "2 reviewed, 0 changed, 1 dropped")):
        page.set_input_files("#import-file", "theirs.csv")
        expect(page.locator("#conflicts")).to_contain_text("yours is “b”, the file's “drop it”")
        page.get_by_text(choice).click()
        expect(page.locator("#status")).to_have_text(expected)


def test_the_page_fits_a_phone_and_follows_a_dark_scheme(open_report):
    page = page_with_copies(open_report)
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator(".card .accept").first.bounding_box()["height"] < 40
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(22, 26, 32)"
