// Keeping and dropping images in the audit's sections. Neither says anything of a label.
const figurePlace = (figure) => placeOfRow.get(Number(figure.dataset.row));

function showAuditDecisions() {
  for (const figure of document.querySelectorAll("#audit [data-row]")) {
    const place = figurePlace(figure);
    figure.classList.toggle("dropped", decision(place) === DROP);
    for (const button of figure.querySelectorAll("button")) {
      const choice = place === undefined ? undefined : ACTIONS[button.dataset.action](place);
      button.disabled = choice === undefined;
      button.setAttribute("aria-pressed", holds(place, choice));
    }
  }
}

function keepingTheFirst(example) {
  const [first, ...others] = [...example.querySelectorAll("[data-row]")].map(figurePlace);
  // Where another copy has been chosen by hand, that one stays.
  if (first === undefined || (decision(first) === DROP && others.some((place) => decision(place) !== DROP))) return [];
  return [[first, KEEP], ...others.filter((place) => place !== undefined && !isKept(place)).map((place) => [place, DROP])];
}

function onAuditClick({ target, detail }) {
  if (detail > 1) return;
  if (target.matches(".keep-first, .keep-each-first")) {
    const examples = target.matches(".keep-first") ? [target.closest(".example")] : [...target.closest("section").querySelectorAll(".example")];
    decideAndSay(examples.flatMap(keepingTheFirst));
  } else if (target.dataset.action && hasPicture(target.closest("figure"))) {
    toggle(figurePlace(target.closest("figure")), target.dataset.action);
  }
  showStatus();
}
