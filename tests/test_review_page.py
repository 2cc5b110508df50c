"""On the page, only what is in view is decided, and a picture and its label are decided apart."""

import shutil
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import numpy as np
import pytest
from helpers import SHORT, download, metrics_of, read_csv, run_recipe, write_photos
from PIL import Image
from playwright.sync_api import expect
from test_report import made_up_report, page_with_copies

from cores_star import load_split
from cores_star.cli.main import main


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def marks(page):
    return {
        Path(row["path"]).name: (row["label"], row["review"]) for row in read_csv(download(page, "d.csv", "#export"))
    }


def test_keeping_a_picture_neither_confirms_nor_undoes_a_label(open_report):
    page = page_with_copies(open_report)
    press(page, "a")
    figure = page.locator('#duplicates figure[data-row="0"]')
    for button in ("Drop", "Keep"):
        figure.get_by_text(button).click()
    assert marks(page) == {"0.png": ("b", "changed")}
    page.select_option("#kind-filter", "audit")
    page.check("#grouped")
    page.get_by_text("Reject the rest: keep 59").click()
    assert sorted(mark for _, mark in marks(page).values()) == ["changed"] + ["kept"] * 59


def test_all_groups_of_copies_are_settled_in_one_action(open_report):
    page = page_with_copies(open_report)
    page.get_by_text("In all 60 groups").click()
    expect(page.locator("#duplicates figure.dropped")).to_have_count(60)
    page.click("#undo")
    expect(page.locator("#status")).to_have_text("0 reviewed, 0 changed")


def test_a_key_acts_on_what_is_in_view(open_report):
    made_up_report(900, 8)
    page = open_report(Path("report.html"))
    status = page.locator("#status")
    page.select_option("#kind-filter", "all")
    page.locator(".card").first.scroll_into_view_if_needed()
    press(page, "Shift+D", "Shift+R")
    expect(page.locator("#message")).to_contain_text("No group is shown")
    expect(status).to_have_text("0 reviewed, 0 changed")

    press(page, "ArrowRight", "ArrowRight", "z")
    zoomed = page.locator("#zoom .id").text_content()
    press(page, "g", "d", "Escape")
    expect(page.locator("#cards .dropped .id")).to_have_text(zoomed)

    page.locator(".card").nth(30).scroll_into_view_if_needed()
    page.select_option("#class-filter", index=2)
    press(page, "r")
    expect(page.locator(".card").first).to_contain_class("reviewed")


def test_the_class_list_saves_what_it_shows_and_erases_nothing(open_report):
    page = page_with_copies(open_report)
    press(page, "a", "ArrowLeft", "c", "Enter")
    assert marks(page) == {"0.png": ("b", "changed")}
    page.locator(".card").nth(1).locator(".id").click()
    press(page, "c", "Space", "End", "Enter")
    expect(page.locator("#status")).to_have_text("2 reviewed, 2 changed")
    assert marks(page)["1.png"] == ("c", "changed")


def test_the_list_and_the_place_survive_a_reload_and_the_progress_stays_in_view(open_report):
    made_up_report(900, 8)
    page = open_report(Path("report.html"))
    page.locator("#confusions tbody tr").first.click()
    given, _, count = page.locator("#confusions tbody tr").first.locator("td").all_inner_texts()
    expect(page.locator("#page")).to_contain_text(f"{count} images")
    assert set(page.locator(".given").all_text_contents()) == {given}
    before = page.locator(".lead .headline").text_content()
    press(page, "a", "n", "ArrowRight")
    current = page.locator(".current .id").text_content()
    page.reload()
    expect(page.locator(".current .id")).to_have_text(current)
    expect(page.locator(".lead .headline")).to_contain_text(f"About {int(before.split()[1]) - 1} labels are still")
    page.set_viewport_size({"width": 390, "height": 800})
    page.locator("#training").scroll_into_view_if_needed()
    for part in ("#undo", "#download", "#progress .headline"):
        expect(page.locator(part)).to_be_in_viewport()


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """A run with annotators, copies, a leak, two classes that are one, and an escape character in a name."""
    home = tmp_path_factory.mktemp("audited")
    files = sorted(write_photos(home / "photos", {"red": 60, "green": 60, "blue": 60}).glob("*/*.png"))
    for number in (0, 70):
        files.append(shutil.copy(files[number], files[number].with_stem(f"copy{number}")))
    rows = ["path,label,annotator,split"]
    for number, file in enumerate(map(Path, files)):
        label = "r\x1bd" if file.parent.name == "red" and number % 2 else file.parent.name
        part = "test" if number % 9 == 7 else "train"
        rows += [f"{file},{'green' if number % 20 == 3 else label},{who},{part}" for who in ("ann", "bo")]
    (home / "votes.csv").write_text("\n".join(rows))
    return run_recipe("images", *SHORT, "--data.root", home / "votes.csv", "--out", home / "run")


def test_the_spot_check_counts_or_says_why_not_and_an_import_that_agrees_changes_nothing(audited, open_report):
    page = open_report(audited / "report.html")
    page.click("#spot-check")
    press(page, "r", "ArrowRight", "r")
    expect(page.locator("#waiting")).to_have_text("Card 2 has no answer, so the 1 after it do not count yet.")
    press(page, "ArrowLeft", "ArrowLeft", "r", "ArrowRight")
    while "flagged" in page.locator(".current").get_attribute("class"):
        press(page, "a")
    current = page.locator(".current .id").text_content()
    press(page, "a")
    expect(page.locator("#message")).to_contain_text("no suggestion to accept")
    expect(page.locator(".current .id")).to_have_text(current)
    expect(page.locator("#wrong-range")).to_contain_text("by your spot check")

    estimate, rows = page.locator("#estimate").text_content(), read_csv(download(page, "mine.csv", "#export"))
    Path("theirs.csv").write_text(
        "path,label,review\n" + "".join(f"{row['path']},{row['label']},{row['review']}\n" for row in rows)
    )
    page.set_input_files("#import-file", "theirs.csv")
    expect(page.locator("#message")).to_contain_text("Imported")
    expect(page.locator("#estimate")).to_have_text(estimate)
    Path("theirs.csv").write_text(f"path,label,review\n{rows[0]['path']},,dropped\n")
    page.set_input_files("#import-file", "theirs.csv")
    expect(page.locator("#conflicts img")).to_be_visible()


def test_a_review_reaches_the_next_run(audited, open_report):
    assert "r\\x1bd" in [
        choice.get("value") for choice in ElementTree.parse(audited / "label_studio.xml").iter("Choice")
    ]
    page = open_report(audited / "report.html")
    expect(page.locator("#leakage .example")).to_have_count(1)
    page.locator("#duplicates figure").last.get_by_text("Keep").click()
    page.select_option("#kind-filter", "held")
    assert page.locator(".card .picture img[src^=data]").count() == page.locator(".card").count() > 15
    page.locator(".card select").first.select_option(label="blue")
    kept = next(name for name, (_, mark) in marks(page).items() if mark == "kept")

    flags = ("--data.root", audited.parent / "votes.csv", "--data.review", "d.csv")
    again = run_recipe("images", *SHORT, *flags)
    (row,) = (row for row in read_csv(again / "label_issues.csv") if Path(row["id"]).name == kept)
    assert row["review"] == "" and load_split(again).fingerprint == load_split(audited).fingerprint
    assert metrics_of(again)["test_accuracy"] == metrics_of(audited)["test_accuracy"]
    main(["clean", str(audited), "--review", "d.csv", "--drop", "spare_copy", "--flagged", "keep", "--out", "c.csv"])
    assert kept in [Path(row["path"]).name for row in read_csv(Path("c.csv"))]


def test_photos_with_a_small_mark_are_no_copies():
    part = Image.fromarray(np.random.default_rng(0).integers(90, 200, (12, 16), np.uint8)).resize((640, 480))
    for label in ("sound", "marked"):
        Path("set", label).mkdir(parents=True)
    for number in range(5):
        marked = part.copy()
        marked.paste(20, (100 * number + 30, 200, 100 * number + 36, 206))
        marked.save(f"set/marked/{number}.jpg", quality=90)
    part.save("set/sound/whole.jpg", quality=90)
    part.resize((500, 375)).save("set/sound/smaller.jpg")
    part.resize((48, 36)).save("set/sound/tiny.png")
    part.crop((40, 30, 600, 470)).save("set/sound/cropped.jpg")
    rows = read_csv(run_recipe("images", *SHORT, "--data.root", "set", "--data.image_size", 64) / "image_issues.csv")
    spare = [row for row in rows if row["spare_copy"] == "true"]
    assert spare and {row["label"] for row in spare} == {"sound"}
