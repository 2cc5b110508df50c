"""The operating point, and what it achieves on the held-out images."""

from cores_star.report.outcome import Outcome
from cores_star.report.templates import fill

_HTML = """<section id="decisions"><h2>Decisions</h2>
<p>The model is set to {{ outcome.operating_point.promises | join("; ") }}. In cross-validation, that leaves
{{ "%.1f%%" % (100 * outcome.left_to_a_person) }} of the images to a person.</p>
{% if outcome.decision_rates %}<table><thead><tr><th>On the held-out images<th>Share<th>Likely<th>Of<tbody>
{% for title, rate in outcome.decision_rates.items() %}<tr><td>{{ title }}<td>{{ "%.1f%%" % (100 * rate.value) }}
<td>{{ rate.interval }}<td>{{ rate.images }}{% endfor %}</table>
<p class="note">A wrong held-out label counts against the model here. Review those before you judge the rates.</p>
{% else %}<p class="note">To see that it holds, add --data.holdout 0.2 or --data.test.</p>{% endif %}</section>"""


def render(outcome: Outcome) -> str:
    return fill(_HTML, outcome=outcome) if outcome.operating_point else ""
