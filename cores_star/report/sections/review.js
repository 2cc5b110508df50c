// The list of cards: filters, groups, pages, mouse and keyboard.
const PAGE_SIZE = 48;
let listed = [];
let cursor = 0; // an index into `listed`, which also decides the page

const isOpen = (place) => decision(place) === undefined;
const isSuspect = (place) => data.flagged[place] || suggestion(place) === DROP;
const KINDS = {
  flagged: isSuspect,
  open: (place) => isSuspect(place) && isOpen(place),
  audit: (place) => data.rows[place] in data.remarks,
  reviewed: (place) => !isOpen(place),
  unlabelled: (place) => data.given[place] === UNLABELLED,
  all: () => true,
};
const openSuggestions = () => listed.filter((place) => isOpen(place) && (isSuspect(place) || data.given[place] === UNLABELLED));
const pageOf = (index) => Math.floor(index / PAGE_SIZE);
const cardAt = (index) => byId("cards").querySelector(`[data-place="${listed[index]}"]`);

function groupOf(place) {
  if (byId("kind-filter").value === "audit") return data.remarks[data.rows[place]].replace(/^a copy of .*/s, "spare copies");
  return suggestion(place) === DROP ? "Of no known class" : `${labelText(data.given[place])} → ${labelText(suggestion(place))}`;
}

function showStatus() {
  const counts = { changed: 0, dropped: 0 };
  for (const place of places) {
    const label = decision(place) ?? data.given[place];
    if (label !== data.given[place]) counts[label === DROP ? "dropped" : "changed"] += 1;
  }
  const [dropped, open] = [counts.dropped ? `, ${counts.dropped.toLocaleString()} dropped` : "", openSuggestions().length];
  byId("status").textContent = `${decisions.size.toLocaleString()} reviewed, ${counts.changed.toLocaleString()} changed${dropped}`;
  byId("accept-all").textContent = `Accept all ${open.toLocaleString()} listed`;
  byId("accept-all").disabled = !open;
  byId("undo").disabled = !undoSteps.length;
  document.querySelectorAll(".card").forEach(showDecision);
}

let groupSizes = new Map();

function makeHeader(place) {
  const header = byId("group").content.firstElementChild.cloneNode(true);
  header.dataset.first = place;
  header.querySelector("h3").textContent = `${groupOf(place)} (${groupSizes.get(groupOf(place)).toLocaleString()})`;
  return header;
}

function showPage() {
  const [page, pages] = [pageOf(cursor), Math.max(1, Math.ceil(listed.length / PAGE_SIZE))];
  const shown = listed.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
  const startsGroup = (place, index) => byId("grouped").checked && (!index || groupOf(place) !== groupOf(shown[index - 1]));
  const cards = shown.flatMap((place, index) => [...(startsGroup(place, index) ? [makeHeader(place)] : []), makeCard(place)]);
  byId("cards").replaceChildren(...(cards.length ? cards : ["No image matches."]));
  byId("page").textContent = `Page ${page + 1} of ${pages}, ${listed.length.toLocaleString()} images`;
  byId("previous").disabled = page === 0;
  byId("next").disabled = page === pages - 1;
  cardAt(cursor)?.classList.add("current");
  showStatus();
}

function applyFilters() {
  const [label, matches] = [byId("class-filter").value, KINDS[byId("kind-filter").value]];
  listed = places.filter((place) => matches(place) && (label === "" || data.given[place] === Number(label)));
  if (byId("grouped").checked) {
    const groups = Map.groupBy(listed, groupOf);
    groupSizes = new Map([...groups].map(([name, members]) => [name, members.length]));
    listed = [...groups.values()].sort((a, b) => b.length - a.length).flat();
  }
  cursor = 0;
  showPage();
}

function moveTo(index) {
  if (!listed.length) return;
  const before = cursor;
  cardAt(cursor)?.classList.remove("current");
  cursor = Math.max(0, Math.min(index, listed.length - 1));
  if (pageOf(cursor) !== pageOf(before)) showPage();
  cardAt(cursor).classList.add("current");
  cardAt(cursor).focus({ preventScroll: true });
  cardAt(cursor).scrollIntoView({ block: "nearest" });
  if (byId("zoom").open) byId("zoom").replaceChildren(makeCard(listed[cursor], true));
}

// To the card above or below, whatever headers lie between.
function moveRow(direction) {
  const from = cardAt(cursor).getBoundingClientRect();
  let index = cursor + direction;
  for (; cardAt(index); index += direction) {
    const [box, next] = [cardAt(index).getBoundingClientRect(), cardAt(index + direction)?.getBoundingClientRect()];
    if (box.top !== from.top && (direction * (box.left - from.left) >= 0 || next?.top !== box.top)) break;
  }
  moveTo(index);
}

function toggleZoom() {
  if (byId("zoom").open) return byId("zoom").close();
  byId("zoom").replaceChildren(makeCard(listed[cursor], true));
  byId("zoom").showModal();
  byId("zoom").firstChild.focus();
}

// An unlabelled image has no label to confirm.
const choiceFor = (action, place) => (ACTIONS[action](place) === UNLABELLED ? undefined : ACTIONS[action](place));

function decideAndGoOn(action) {
  decide([[listed[cursor], choiceFor(action, listed[cursor])]]);
  showStatus();
  moveTo(cursor + 1);
}

function decideGroup(action, member) {
  const group = groupOf(member);
  const members = listed.filter((place) => groupOf(place) === group);
  decide(members.filter(isOpen).map((place) => [place, choiceFor(action, place)]));
  showStatus();
  if (byId("grouped").checked) moveTo(listed.indexOf(members.at(-1)) + 1);
}

function undo() {
  const step = undoSteps.pop();
  if (!step) return;
  apply(step);
  showStatus();
  if (listed.includes(step[0][0])) moveTo(listed.indexOf(step[0][0]));
}

const ON_A_CARD = {
  ArrowRight: () => moveTo(cursor + 1),
  ArrowLeft: () => moveTo(cursor - 1),
  ArrowDown: () => moveRow(1),
  ArrowUp: () => moveRow(-1),
  c: () => (byId("zoom").open ? byId("zoom") : cardAt(cursor)).querySelector(".change").focus(),
  z: toggleZoom,
  n: () => byId("next").click(),
  p: () => byId("previous").click(),
};
const ANYWHERE = {
  u: undo,
  g: () => byId("grouped").click(),
  f: () => byId("class-filter").focus(),
  s: () => (byId("download") ?? byId("export")).click(),
  e: () => byId("export").click(),
  i: () => byId("import").click(),
};

function onKey(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const action = Object.keys(ACTIONS).find((name) => name[0] === key);
  let command = ANYWHERE[key] ?? (listed.length ? ON_A_CARD[key] : undefined);
  if (action && listed.length) command = () => (event.shiftKey ? decideGroup(action, listed[cursor]) : decideAndGoOn(action));
  // A list takes letters and arrows itself, until Enter or Escape leaves it.
  if (event.target.matches("select")) command = ["Enter", "Escape"].includes(key) && (() => (event.target.blur(), moveTo(cursor)));
  if (event.ctrlKey || event.metaKey || event.altKey) command = key === "z" && !event.altKey && !event.shiftKey && undo;
  if (!command) return;
  event.preventDefault();
  command();
}

function onClick({ target }) {
  const [card, header] = [target.closest(".card"), target.closest(".group")];
  if (header && target.dataset.action) decideGroup(target.dataset.action, Number(header.dataset.first));
  if (target === byId("zoom")) byId("zoom").close();
  if (!card || target.closest("select")) return;
  const [place, action] = [Number(card.dataset.place), Object.keys(ACTIONS).find((name) => target.classList.contains(name))];
  if (action) {
    decide([[place, decision(place) === choiceFor(action, place) ? undefined : choiceFor(action, place)]]);
    showStatus();
  }
  const zooming = target.closest(".picture");
  if (!byId("zoom").open) moveTo(listed.indexOf(place));
  if (zooming) toggleZoom();
}

function onChange({ target }) {
  if (!target.matches(".change")) return;
  decide([[Number(target.closest(".card").dataset.place), target.value === "" ? undefined : Number(target.value)]]);
  showStatus();
}

const flaggedByClass = data.classes.map(() => 0);
for (const place of places) if (data.flagged[place]) flaggedByClass[data.given[place]] += 1;
byId("class-filter").append(...data.classes.map((name, label) => new Option(`${name} (${flaggedByClass[label]} flagged)`, label)));
byId("class-filter").onchange = byId("kind-filter").onchange = byId("grouped").onchange = applyFilters;
byId("previous").onclick = () => moveTo((pageOf(cursor) - 1) * PAGE_SIZE);
byId("next").onclick = () => moveTo((pageOf(cursor) + 1) * PAGE_SIZE);
byId("undo").onclick = undo;
byId("download")?.addEventListener("click", () => download(true));
byId("export").onclick = () => download(false);
byId("import").onclick = () => byId("import-file").click();
byId("import-file").onchange = async ({ target }) => {
  byId("message").textContent = importDecisions(await target.files[0].text());
  target.value = "";
  showStatus();
};
byId("accept-all").onclick = () => {
  decide(openSuggestions().map((place) => [place, suggestion(place)]));
  showStatus();
};
byId("review").onclick = onClick;
byId("review").onchange = onChange;
document.onkeydown = onKey;
window.onstorage = () => (loadDecisions(), showStatus()); // the same report in another tab
loadDecisions();
if (!places.some(isSuspect)) byId("kind-filter").value = "all";
applyFilters();
