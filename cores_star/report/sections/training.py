"""The score histogram and the training curves."""

import base64
import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cores_star.report.outcome import Outcome
from cores_star.report.templates import fill

KEPT_COLOUR, FLAGGED_COLOUR = "#2f6fb0", "#d1603d"
_STAGE_COLOURS = {"sieve": "#8a5fb0", "consistency": "#2a8c6a"}
_HTML = """<section id="training"><h2>Score histogram and training curves</h2>
<p class="note">Two humps of scores mean that wrong labels stand apart from right ones. Where the scores run together,
review on past the last flag until you stop finding mistakes. The loss should fall, and the other curves level off; if
they still climb at the end, train for more epochs.</p><div class="plots">
{% for title, plot in plots.items() %}<img alt="{{ title }}" src="data:image/svg+xml;base64,{{ plot }}">{% endfor %}
</div></section>"""


def _axes(title: str, x_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3.8, 2.7))
    figure.subplots_adjust(left=0.17, right=0.97, bottom=0.18, top=0.88)
    axes = figure.subplots()
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_xlabel(x_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _encoded(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return base64.b64encode(buffer.getvalue()).decode()


def render(outcome: Outcome) -> str:
    titles = {"loss": "Training loss", "kept_share": "Share of labels kept"}
    if outcome.data.held_out:
        titles["accuracy"] = f"{outcome.data.held_out.name.capitalize()} accuracy"
    logged = outcome.history[-1] if len(outcome.history) > 1 else {}  # a solved head has no curves
    curves = {title: _curve(outcome, name, title) for name, title in titles.items() if name in logged}
    return fill(_HTML, plots={"Scores": _histogram(outcome)} | curves)


def _histogram(outcome: Outcome) -> str:
    figure, axes = _axes("Scores", "score (higher is more suspect)")
    groups = [outcome.posterior.scores[outcome.posterior.clean], outcome.posterior.scores[outcome.posterior.flagged]]
    bins = np.histogram_bin_edges(outcome.posterior.scores.astype(float), 30).tolist()
    axes.hist(groups, bins, stacked=True, color=[KEPT_COLOUR, FLAGGED_COLOUR], label=["kept", "flagged"])
    axes.legend(frameon=False)
    return _encoded(figure)


def _curve(outcome: Outcome, name: str, title: str) -> str:
    figure, axes = _axes(title, "epoch")
    for stage in dict.fromkeys(record["stage"] for record in outcome.history if name in record):
        points = [(epoch, record[name]) for epoch, record in enumerate(outcome.history, 1) if record["stage"] == stage]
        colour = _STAGE_COLOURS.get(stage, "#555555")
        axes.plot(*zip(*points, strict=True), color=colour, label=stage, marker="." if len(points) < 40 else None)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.legend(frameon=False)
    return _encoded(figure)
