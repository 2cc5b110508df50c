"""JSON and JSON Lines files as rows of cells: flat records, or Label Studio's tasks."""

import json
from typing import Any


def record_rows(text: str) -> list[list[str]]:
    """A header, then a row for each record. Anything but a list of records has no rows."""
    try:
        content = json.loads(text)
    except json.JSONDecodeError:
        content = [json.loads(line) for line in text.splitlines() if line.strip()]
    records = [
        _flat(record) for record in (content if isinstance(content, list) else [content]) if isinstance(record, dict)
    ]
    header = list(dict.fromkeys(name for record in records for name in record))
    return [header, *([_text(record.get(name)) for name in header] for record in records)]


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    if not (isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)):
        return record
    # A task's last annotation is the one that stands.
    results = [made.get("result", []) for made in record["annotations"] if not made.get("was_cancelled")]
    choices = [choice for part in (results[-1] if results else []) for choice in part["value"].get("choices", [])]
    return record["data"] | {"choice": choices[0] if len(choices) == 1 else {"choices": choices} if choices else None}


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
