"""What the review behind this run changed."""

from collections import Counter

from cores_star.report.outcome import Outcome
from cores_star.report.templates import fill

_PAIRS_SHOWN = 20
_HTML = """<section id="changes"><h2>What your review changed</h2>
<p>{{ kinds.changed }} labels changed, {{ kinds.confirmed }} confirmed and {{ kinds.dropped }} images dropped.
Reviewed labels are trusted: they are trained on, and not flagged. Of the others, {{ flagged }} are flagged now.</p>
{% if pairs %}<details><summary>The commonest changes</summary><table><thead><tr><th>Was<th>Is<th>Images<tbody>
{% for (was, now), count in pairs %}<tr><td>{{ was or "(no label)" }}<td>{{ now }}<td>{{ count }}{% endfor %}
</table></details>{% endif %}</section>"""


def render(outcome: Outcome) -> str:
    if not (decisions := outcome.data.decisions.values()):
        return ""
    pairs = Counter((made.previous, made.label) for made in decisions if made.kind == "changed")
    kinds = Counter(made.kind for made in decisions)
    return fill(_HTML, kinds=kinds, pairs=pairs.most_common(_PAIRS_SHOWN), flagged=int(outcome.posterior.flagged.sum()))
