"""Which classes the flags fall on, and which they point to."""

from collections import Counter

from cores_star.report.outcome import Outcome
from cores_star.report.templates import fill

_HTML = """<section id="patterns">
<div><h2>Flagged share per class</h2>
<p class="note">A class far above the others is mislabelled more often, or is hard to tell. Review it first.</p>
<div class="scroll"><table id="per-class">
  <thead><tr><th>Given label<th>Images<th>Kept{% if recalls %}<th>Held-out recall{% endif %}<th>Flagged<th><tbody>
  {% for label, count in images.items() %}{% set share = "%.1f%%" % (100 * flagged[label] / count) %}
  <tr data-given="{{ label }}"><td><button>{{ names[label] }}</button><td>{{ count }}<td>{{ count - flagged[label] }}
  {% if recalls %}<td>{% if label in recalls %}{{ "{:.0%}".format(recalls[label].value) }}
  <small>{{ "{0.low:.0%} to {0.high:.0%}".format(recalls[label]) }}</small>{% endif %}{% endif %}
  <td>{{ share }}
  <td><div class="bar" style="width: {{ share }}"></div>{% endfor %}
</table></div></div>
<div><h2>Commonest confusions</h2>
<p class="note">If a pair is confused both ways, write down what tells the two apart, or merge them.</p>
<div class="scroll"><table id="confusions">
  <thead><tr><th>Given label<th>Suggested label<th>Images<tbody>
  {% for (given, suggested), count in pairs %}
  <tr data-given="{{ given }}" data-suggested="{{ suggested }}"><td><button>{{ names[given] }}</button><td>{{
    names[suggested] }}<td>{{ count }}
  {% endfor %}
</table></div></div>
</section>"""


def render(outcome: Outcome) -> str:
    labels, posterior = outcome.data.labels, outcome.posterior
    images, flagged = (
        Counter(labels[posterior.labelled].tolist()),
        Counter(labels[posterior.flagged].tolist()),
    )
    pairs = Counter(
        zip(
            labels[posterior.flagged].tolist(),
            posterior.suggested[posterior.flagged].tolist(),
            strict=True,
        )
    )
    by_share = dict(sorted(images.items(), key=lambda item: -flagged[item[0]] / item[1]))
    return fill(
        _HTML,
        names=outcome.data.class_names,
        images=by_share,
        recalls=outcome.held_out.recalls if outcome.held_out else {},
        flagged=flagged,
        pairs=pairs.most_common(30),
    )
