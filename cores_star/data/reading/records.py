"""JSON and XML files as rows of cells: flat records, and the exports of labelling tools."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from xml.etree import ElementTree

MOST_COLUMNS = 1000
EXPORTED_LABEL = "annotation"
"""The column of an export that exists to label its images, so that the folders beside it cannot be meant."""

Record = dict[str, Any]


def json_rows(text: str) -> list[list[str]]:
    """A header, then a row for each record. Anything but records or a known export has no rows."""
    try:
        content = json.loads(text)
    except json.JSONDecodeError:
        content = [json.loads(line) for line in text.splitlines() if line.strip()]
    match content:
        case {"images": list(), "categories": list(), "annotations": list()}:
            return _rows(_coco(content))
        case {"labels": dict()}:
            return _rows(_fiftyone(content))
    found = content if isinstance(content, list) else [content]
    return _rows([row for record in found if isinstance(record, dict) for row in _label_studio(record)])


def xml_rows(text: str) -> list[list[str]]:
    """CVAT's export for images. Another document has no rows."""
    images = ElementTree.fromstring(text).iterfind("image[@name]")
    return _rows(
        [
            _labelled(image.attrib["name"], (mark.attrib["label"] for mark in image.iterfind("*[@label]")))
            | {"subset": image.get("subset")}
            for image in images
        ]
    )


def _rows(records: list[Record]) -> list[list[str]]:
    header = list(dict.fromkeys(name for record in records for name in record))
    if len(header) > MOST_COLUMNS:
        raise ValueError(f"its records have {len(header):,} different keys, and the limit is {MOST_COLUMNS:,}")
    return [header, *([_text(record.get(name)) for name in header] for record in records)]


def _labelled(path: str, labels: Iterable[Any]) -> Record:
    return {"path": path, EXPORTED_LABEL: _only(labels)}


def _only(labels: Iterable[Any]) -> Any:
    """Several stay a list, which the table's reader refuses by its row."""
    distinct = list(dict.fromkeys(map(_text, labels)))
    return distinct if len(distinct) > 1 else next(iter(distinct), None)


def _coco(content: Record) -> list[Record]:
    names, labels = {category["id"]: category["name"] for category in content["categories"]}, defaultdict(list)
    for annotation in content["annotations"]:
        labels[annotation["image_id"]].append(names[annotation["category_id"]])
    return [_labelled(image["file_name"], labels[image["id"]]) for image in content["images"]]


def _fiftyone(content: Record) -> list[Record]:
    names = dict(enumerate(content.get("classes") or ()))

    def labels(target: Any) -> list[Any]:
        targets = target if isinstance(target, list) else [target] * (target is not None)
        return [names.get(own, own) for own in (one["label"] if isinstance(one, dict) else one for one in targets)]

    return [_labelled(image, labels(target)) for image, target in content["labels"].items()]


def _label_studio(record: Record) -> list[Record]:
    """A task has a row for each annotator's newest answer, unless one answer is marked as the truth."""
    if not (isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)):
        return [record]
    made = [annotation for annotation in record["annotations"] if not annotation.get("was_cancelled")]
    made.sort(key=lambda one: (one.get("updated_at") or one.get("created_at") or "", one.get("id") or 0))
    made = [annotation for annotation in made if annotation.get("ground_truth")][-1:] or made
    results = {_annotator(annotation): annotation.get("result", []) for annotation in made}
    return [
        record["data"] | {"choice": _choice(result), "annotator": annotator}
        for annotator, result in (results or {"": []}).items()
    ]


def _annotator(annotation: Record) -> str:
    person = annotation.get("completed_by")
    return _text(person.get("email", person.get("id")) if isinstance(person, dict) else person)


def _choice(result: list[Record]) -> Any:
    return _only(choice for part in result for choice in part.get("value", {}).get("choices", []))


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
