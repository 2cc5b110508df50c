// One image's card.
const pictures = JSON.parse(byId("pictures").textContent);
// The decision that each action makes, or undefined where it has none to make.
const ACTIONS = {
  accept: advice,
  "next-best": (place) => (advice(place) === undefined ? data.suggested[place] : undefined),
  reject: (place) => (advice(place) === DROP ? KEEP : data.given[place] === UNLABELLED ? undefined : data.given[place]),
  keep: () => KEEP,
  drop: () => DROP,
};
const embedded = (base64, alt) => Object.assign(new Image(), { src: `data:image/webp;base64,${base64}`, alt });

function fileUrl(id) {
  const parts = id.replaceAll("\\", "/").split("/").map(encodeURIComponent).join("/").replace(/^(\w)%3A/, "/$1:");
  return isAbsolute(id) ? `file://${parts}` : `${data.folderUrl}/${parts}`;
}

// The page's own picture, or the file itself where there is none or a larger one is wanted.
function showPicture(frame, place, large) {
  const [id, own] = [data.ids[place], pictures.suspect[data.rows[place]]];
  frame.replaceChildren(own ? embedded(own, id) : "No picture here. Open the report where the image files are.");
  if (data.folderUrl && (large || !own)) {
    const original = Object.assign(new Image(), { alt: id, onload: () => frame.replaceChildren(original) });
    original.src = fileUrl(id + data.suffix);
  }
}

function makeCard(place, large = false) {
  const card = byId("card").content.firstElementChild.cloneNode(true);
  const part = (name) => card.querySelector(`.${name}`);
  const [given, suggested] = [data.given[place], advice(place) ?? data.suggested[place]];
  card.dataset.place = place;
  showPicture(part("picture"), place, large);
  part("id").textContent = part("id").title = data.ids[place];
  part("remark").textContent = part("remark").title = isHeldOut(place) ? "held out" : (data.remarks[data.rows[place]] ?? "");
  const votes = [...Map.groupBy(data.votes[data.rows[place]] ?? [], className)];
  part("votes").textContent = votes.length ? `Votes: ${votes.map(([name, cast]) => `${cast.length} ${name}`).join(", ")}` : "";
  for (const [name, label] of Object.entries({ given, suggested })) {
    part(name).textContent = labelText(label);
    part(name).nextElementSibling.append(...(pictures.typical[label] ?? []).map((one) => embedded(one, `A typical ${className(label)}`)));
  }
  if (advice(place) === undefined) {
    part("offer").textContent = "Next best";
    part("reject").textContent = "Confirm";
  }
  part(advice(place) === undefined ? "accept" : "next-best").remove();
  if (advice(place) === DROP) Object.assign(part("reject"), { textContent: "Keep", title: "Keep the picture, whatever its label" });
  part("reject").disabled = ACTIONS.reject(place) === undefined;
  card.classList.toggle("flagged", Boolean(data.flagged[place]));
  part("change").append(new Option("Change to…", ""));
  // With thousands of classes, filling every card's list at once would stall the page.
  if (data.classes.length <= 200) listClasses(part("change"));
  part("change").onfocus = part("change").onpointerdown = () => listClasses(part("change"));
  showDecision(card);
  return card;
}

function listClasses(list) {
  if (list.length === 1) list.append(...data.classes.map((name, label) => new Option(name, label)));
}

function showDecision(card) {
  const place = Number(card.dataset.place);
  const [label, change] = [decision(place), card.querySelector(".change")];
  for (const button of card.querySelectorAll("[data-action]")) {
    button.setAttribute("aria-pressed", holds(place, ACTIONS[button.dataset.action](place)));
  }
  card.querySelector(".score").textContent = data.given[place] === UNLABELLED ? "" : score(place).toFixed(3);
  const other = label >= 0 && !Object.values(ACTIONS).some((action) => action(place) === label);
  if (other) listClasses(change);
  change.value = other ? label : "";
  change.classList.toggle("chosen", other);
  card.classList.toggle("reviewed", !isOpen(place));
  card.classList.toggle("dropped", label === DROP);
}
