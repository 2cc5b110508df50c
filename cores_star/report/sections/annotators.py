"""How far each annotator can be relied on."""

from cores_star.report.outcome import Outcome
from cores_star.report.templates import fill

_SHOWN = 200
_HTML = """<section id="annotators"><h2>Annotators <small>least accurate first; all are in annotators.csv</small></h2>
<p class="note">Each vote is weighed with the picture and the other votes. One who confuses the same two classes again
and again may have been told something else. An accuracy from few votes says little.</p>
<div class="scroll"><table><thead><tr><th>Annotator<th>Votes<th>Estimated accuracy<th>Usual confusions<tbody>
{% for person in people %}<tr><td>{{ person.name or "(no name)" }}<td>{{ person.votes }}
<td>{{ "%.0f%%" % (100 * person.accuracy) }}<td>{{ person.confusions_in_words(names) }}{% endfor %}
</table></div></section>"""


def render(outcome: Outcome) -> str:
    return fill(_HTML, people=outcome.annotators[:_SHOWN], names=outcome.data.class_names) if outcome.annotators else ""
