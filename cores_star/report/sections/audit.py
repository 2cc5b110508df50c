"""A section for each check of the audit, with some of its pictures."""

from cores_star.report.finding import Finding
from cores_star.report.outcome import Outcome
from cores_star.report.templates import fill
from cores_star.report.thumbnails import part_of, thumbnails

_SIDE, _PICTURES_A_CHECK = 128, 36
_HTML = """<section id="audit">{% for name, finding in findings.items() %}<section id="{{ name }}">
<h2>{{ finding.title }} <small>{{ finding.summary }}</small></h2>
{% if finding.examples %}<p class="note">{{ finding.advice }} All are in image_issues.csv.</p><div class="gallery">
{% for caption, rows in shown[name] %}<div class="example"><p>{{ caption }}</p><div>{% for row in rows %}
<figure><img alt="" src="data:image/webp;base64,{{ pictures[row] }}">
<figcaption><b>{{ captions[row][0] }}</b> <span class="id">{{ captions[row][1] }}</span></figcaption></figure>
{% endfor %}</div></div>{% endfor %}</div>{% endif %}
</section>{% endfor %}</section>"""


def render(outcome: Outcome) -> str:
    shown = {name: _shown(finding) for name, finding in outcome.findings.items()}
    pictures = thumbnails(outcome, (row for groups in shown.values() for _, rows in groups for row in rows), _SIDE)
    names, captions = [*outcome.data.class_names, "(no label)"], {}
    for row in pictures:
        part, place = part_of(outcome.data, row)
        captions[row] = names[part.labels[place]], part.ids[place] if len(part.ids) else place
    return fill(_HTML, findings=outcome.findings, shown=shown, pictures=pictures, captions=captions)


def _shown(finding: Finding) -> list[tuple[str, list[int]]]:
    most, left, shown = max(_PICTURES_A_CHECK // max(len(finding.examples), 1), 8), _PICTURES_A_CHECK, []
    for caption, rows in finding.examples:
        if left > 0:
            shown.append((caption, rows[:most]))
            left -= len(rows[:most])
    return shown
