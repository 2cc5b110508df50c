"""JSON and JSON Lines files as rows of cells: flat records, or Label Studio's tasks."""

import json
from typing import Any


def record_rows(text: str) -> list[list[str]]:
    """A header, then a row for each record. Anything but a list of records has no rows."""
    try:
        content = json.loads(text)
    except json.JSONDecodeError:
        content = [json.loads(line) for line in text.splitlines() if line.strip()]
    found = content if isinstance(content, list) else [content]
    records = [row for record in found if isinstance(record, dict) for row in _rows_of(record)]
    header = list(dict.fromkeys(name for record in records for name in record))
    return [header, *([_text(record.get(name)) for name in header] for record in records)]


def _rows_of(record: dict[str, Any]) -> list[dict[str, Any]]:
    if not (isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)):
        return [record]
    # Each annotator's last annotation of a task is the one that stands.
    results = {
        _annotator(made): made.get("result", []) for made in record["annotations"] if not made.get("was_cancelled")
    }
    return [
        record["data"] | {"choice": _choice(result), "annotator": annotator}
        for annotator, result in (results or {"": []}).items()
    ]


def _annotator(annotation: dict[str, Any]) -> str:
    person = annotation.get("completed_by")
    return _text(person.get("email", person.get("id")) if isinstance(person, dict) else person)


def _choice(result: list[dict[str, Any]]) -> Any:
    choices = [choice for part in result for choice in part["value"].get("choices", [])]
    return choices[0] if len(choices) == 1 else {"choices": choices} if choices else None


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
