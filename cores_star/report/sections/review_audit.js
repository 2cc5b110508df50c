// Keeping and dropping images in the audit's sections. These are the cards' own decisions.
const figurePlace = (figure) => placeOfRow.get(Number(figure.dataset.row));

function showAuditDecisions() {
  for (const figure of document.querySelectorAll("#audit [data-row]")) {
    const place = figurePlace(figure);
    figure.classList.toggle("dropped", decision(place) === DROP);
    for (const button of figure.querySelectorAll("button")) {
      const choice = place === undefined ? undefined : ACTIONS[button.dataset.action](place);
      button.disabled = choice === undefined;
      button.setAttribute("aria-pressed", choice !== undefined && decision(place) === choice);
    }
  }
}

function onAuditClick({ target, detail }) {
  if (detail > 1) return;
  if (target.matches(".keep-first")) {
    const [first, ...others] = [...target.closest(".example").querySelectorAll("[data-row]")].map(figurePlace);
    const changes = others.map((place) => [place, DROP]).concat(decision(first) === DROP ? [[first, undefined]] : []);
    decide(changes.filter(([place]) => place !== undefined));
  } else if (target.dataset.action) {
    toggle(figurePlace(target.closest("figure")), target.dataset.action);
  }
  showStatus();
}
