from itertools import product
from pathlib import Path

import openpyxl
import pytest

from cores_star import CoresStarError
from cores_star.data.listing import class_names_of
from cores_star.data.reading import spreadsheets
from cores_star.data.sources.table import read_table
from cores_star.settings.config import DataConfig
from cores_star.store.cells import escape, unescape

CLEAN = "path,label\na/1.jpg,café\na/2.jpg,3\nb/3.jpg,\n"
VARIANTS = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac lines": CLEAN.replace("\n", "\r").encode(),
    "semicolons": ("sep=;\n" + CLEAN.replace(",", ";").replace(";3", ";3,0")).encode(),
    "title and blank rows": ("Labels, May 2026\n\n" + CLEAN.replace("\n", "\n,\n\n")).encode(),
    "no header": CLEAN.partition("\n")[2].encode(),
    "spaces": "a/1.jpg   café\na/2.jpg 3\nb/3.jpg\n".encode(),
    "note of two lines": 'path,label,note\na/1.jpg,café,"dark,\nblurred, old, torn"\na/2.jpg,3\nb/3.jpg'.encode(),
    "spreadsheet error": CLEAN.replace("3.jpg,", "3.jpg,#DIV/0!").encode(),
    "padded": CLEAN.replace(",", " ,  ").replace("\n", "\xa0\n").encode(),
    "backslashes": CLEAN.replace("/", "\\").encode(),
    "decimal": CLEAN.replace(",3", ",3.0").encode(),
    "decomposed accent": CLEAN.replace("é", "e\u0301").encode(),
    "repeated row": (CLEAN + "./a/2.jpg,3\n").encode(),
    "other columns": 'id,Category,File Name\n7,3,a/2.jpg\n8,"café",a/1.jpg\n9,,b/3.jpg\n'.encode(),
}


def read(content, path_column=None, label_column=None, **more):
    Path("table.csv").write_bytes(content)
    listing = read_table(Path("table.csv"), DataConfig(path_column=path_column, label_column=label_column, **more))
    return [path.replace("\\", "/") for path in listing.ids], listing.labels


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_as_people_save_it_gives_the_clean_result(name):
    assert read(VARIANTS[name]) == (["a/1.jpg", "a/2.jpg", "b/3.jpg"], ["café", "3", ""])


def test_xlsx_with_a_cover_sheet_a_title_and_numbers():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in (["Photos"], [], ["Image", "Class"], ["a/1.jpg", "café"], ["a/2.jpg", 3.0], ["b/3.jpg", None]):
        sheet.append(row)
    workbook.save("table.xlsx")
    assert read(Path("table.xlsx").read_bytes()) == read(CLEAN.encode())


def test_columns_can_be_chosen():
    assert read(b"Bild,Art,label\nx.jpg,Hund,dog\n", "bild", "Art") == (["x.jpg"], ["Hund"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,label\nx.jpg,cat\n./x.jpg,dog\n", "x.jpg is 'cat' and 'dog'"),
        (b"Bild,Art\nx.jpg,Hund\n", "found Bild, Art.*--data.path_column"),
        (b"path,label,class\nx.jpg,a,b\n", "'label', 'class'.*--data.label_column"),
        (b"path,label\nx.jpg,salt, coarse\n", "Row 2 .* more cells"),
        (b'path,label\nx.jpg,"cat\ny.jpg,dog\n', "Row 2 .* opens a quote"),
        (b'path,label,note\na.png,cat,\nb.png,dog,"blurry\nc.png,cat,\n', "Row 3 .* opens a quote"),
        (b'path,label,note\na.png,cat,"\nb.png,dog,"\nc.png,cat,\n', "Row 2 .* opens a quote"),
        (b'id,label,note\n1,cat,"odd\n2,dog,\n', "Row 2 .* opens a quote"),
        pytest.param(b'path,label\na.png,"cat\n' + b"b.png,dog\n" * 20_000, "Row 2 .* opens a quote", id="long"),
        (b"path,label\n", "no rows"),
        (b"\x89PNG\x00\x01\x02 not a table at all", "not a table"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(content, message):
    with pytest.raises(CoresStarError, match=message):
        read(content)


def test_lists_without_a_header():
    assert read(b"my photos/a  b.jpg 0\nimages/1/c.jpg 1\n") == (["images/1/c.jpg", "my photos/a  b.jpg"], ["1", "0"])
    assert read(b"a.jpg, 3, 1\nb.jpg, 4, 2\n")[1] == ["3", "4"]
    assert read(b"a.jpg, 3, 1\nb.jpg, 4, 2\n", None, "3") == (["a.jpg", "b.jpg"], ["1", "2"])
    assert read(b"cat\ta.jpg\ndog\tb.jpg\n", "2", "1") == (["a.jpg", "b.jpg"], ["cat", "dog"])


def test_a_sheet_is_asked_for_and_merged_labels_reach_every_row():
    workbook = openpyxl.Workbook()
    for sheet, label in ((workbook.active, "cat"), (workbook.create_sheet("May"), "dog")):
        for row in (["path", "label"], ["a.jpg", label], ["b.jpg"]):
            sheet.append(row)
        sheet.merge_cells("B2:B3")
    workbook.save("table.xlsx")
    with pytest.raises(CoresStarError, match="Sheet, May.*--data.sheet"):
        read(Path("table.xlsx").read_bytes())
    assert read(Path("table.xlsx").read_bytes(), sheet="May")[1] == ["dog", "dog"]


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [("cp1251", ["кошка", "собака"]), ("gbk", ["猫咪", "小狗"]), ("shift_jis", ["ねこ", "いぬ"])],
)
def test_another_encoding_is_announced_and_can_be_named(encoding, labels, capsys):
    content = "path,label\na.jpg,{}\nb.jpg,{}\n".format(*labels).encode(encoding)
    assert read(content, encoding=encoding)[1] == labels and not capsys.readouterr().err
    read(content)
    assert "--data.encoding" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_short_labels_keep_their_letters(encoding, capsys):
    labels = ["niño", "5°", "ação", "£5", "ß", "€", "é"] + ["ก", "🐱", "cat"] * (encoding != "cp1252")
    for label, rows, ending in product(labels, (2, 300), ("", "\n", "\r\n\x1a")):
        table = "path,label" + "".join(f"\n{n}.jpg,{label}" for n in range(rows)) + ending
        assert read(table.encode(encoding))[1] == [label] * rows
        assert ("Windows-1252" in capsys.readouterr().err) == (encoding == "cp1252")


def test_too_many_rows_are_refused(monkeypatch):
    monkeypatch.setattr(spreadsheets, "_MOST_ROWS", 3)
    with pytest.raises(CoresStarError, match="the limit is"):
        read(CLEAN.encode())


def test_class_names_sort_naturally_and_may_not_differ_by_case_alone():
    assert class_names_of(["10", "b", "2", ""], "t") == ["2", "10", "b"]
    with pytest.raises(CoresStarError, match="'Cat' and 'cat'"):
        class_names_of(["cat", "dog", "Cat"], "t")


@pytest.mark.parametrize("cell", ["=1+1", "+a", "-a", "@a", "\t=a", " =a", "'=a"])
def test_a_formula_is_escaped_and_read_back(cell):
    assert escape(cell) == f"'{cell}" and unescape(escape(cell)) == cell


@pytest.mark.parametrize("cell", ["-1.5", "'tis", "a=b"])
def test_other_cells_stay_as_they_are(cell):
    assert escape(cell) == unescape(cell) == cell
