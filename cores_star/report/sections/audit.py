"""A section for each check of the audit. Its training images can be kept or dropped where they are shown."""

from dataclasses import dataclass

from cores_star.data.listing import locate
from cores_star.report.finding import Finding
from cores_star.report.outcome import Outcome
from cores_star.report.templates import fill
from cores_star.report.thumbnails import part_of, thumbnails

_SIDE = 128
_MOST_SHOWN, _MOST_EMBEDDED = 1000, 200  # pictures a check; the others are shown from their files


@dataclass(frozen=True, kw_only=True)
class _Picture:
    row: int | None
    """None for a held-out image, about which a review decides nothing."""
    label: str
    id: str
    source: str


def render(outcome: Outcome) -> str:
    shown = {name: _shown(finding) for name, finding in outcome.findings.items()}
    rows = {name: [row for _, group in groups for row in group] for name, groups in shown.items()}
    embedded = thumbnails(outcome, (row for each in rows.values() for row in each[:_MOST_EMBEDDED]), _SIDE)
    return fill(
        '{% include "sections/audit.html" %}',
        findings=outcome.findings,
        shown=shown,
        unshown={
            name: sum(len(group) for _, group in finding.examples) - len(rows[name])
            for name, finding in outcome.findings.items()
        },
        pictures={row: _picture(outcome, row, embedded.get(row)) for each in rows.values() for row in each},
    )


def _shown(finding: Finding) -> list[tuple[str, list[int]]]:
    most, left, shown = max(_MOST_SHOWN // max(len(finding.examples), 1), 12), _MOST_SHOWN, []
    for caption, rows in finding.examples:
        if left > 0:
            shown.append((caption, rows[:most]))
            left -= len(rows[:most])
    return shown


def _picture(outcome: Outcome, row: int, embedded: str | None) -> _Picture:
    part, place = part_of(outcome.data, row)
    image = str(part.ids[place]) if len(part.ids) else str(place)
    file = locate(part.folder.absolute(), image).as_uri() if part.folder else ""
    return _Picture(
        row=row if part is outcome.data else None,
        label=[*outcome.data.class_names, "(no label)"][part.labels[place]],
        id=image,
        source=f"data:image/webp;base64,{embedded}" if embedded else file,
    )
