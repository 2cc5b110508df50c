// The list of cards: filters, groups, pages and the mouse.
const PAGE_SIZE = 48;
let listed = [];
let cursor = 0; // an index into `listed`, which also decides the page

const isOpen = (place) => decision(place) === undefined && !(isKept(place) && advice(place) === DROP);
const say = (text) => (byId("message").textContent = text);
const viewKey = `cores-star:view:${data.key}`;
const FILTERS = ["kind-filter", "class-filter", "suggestion-filter", "search"];
const trainingPlaces = places.filter((place) => !isHeldOut(place));
const KINDS = {
  flagged: () => trainingPlaces.filter((place) => data.flagged[place]),
  open: () => KINDS.flagged().filter(isOpen),
  spot: spotPlaces,
  worth: () => places.filter(isWorthALook),
  next: () => data.labelNext.map((row) => placeOfRow.get(row)),
  held: () => heldOutPlaces,
  audit: () => places.filter((place) => data.rows[place] in data.remarks),
  reviewed: () => places.filter((place) => !isOpen(place) || isKept(place)),
  unlabelled: () => places.filter((place) => data.given[place] === UNLABELLED),
  all: () => trainingPlaces,
};
const BULK = { accept: "Accept", reject: "Reject", drop: "Drop" };
// What an action would do to those of `some` that are undecided. A spot check and held-out images need a look each.
function changesFor(action, some) {
  const open = listKind() === "spot" ? [] : some.filter((place) => isOpen(place) && !isHeldOut(place));
  return open.map((place) => [place, ACTIONS[action](place)]).filter(([, label]) => label !== undefined);
}

const sightTop = () => Math.max(byId("filters").getBoundingClientRect().bottom, 0);
const pageOf = (index) => Math.floor(index / PAGE_SIZE);
const cardAt = (index) => byId("cards").querySelector(`[data-place="${listed[index]}"]`);

let groups = new Map();

function groupOf(place) {
  if (listKind() === "audit") return data.remarks[data.rows[place]].replace(/^a copy of .*/s, "spare copies");
  if (advice(place) === undefined) return `${labelText(data.given[place])}, not flagged`;
  return advice(place) === DROP ? "Marked by the audit" : `${labelText(data.given[place])} → ${labelText(advice(place))}`;
}

function labelBulk(button, title, changes) {
  button.textContent = `${title}: ${effectOf(changes)}`;
  button.disabled = !changes.length;
}

function showStatus() {
  const counts = { changed: 0, dropped: 0 };
  const decided = decidedPlaces();
  for (const place of decided) {
    const label = decision(place) ?? data.given[place];
    if (label !== data.given[place]) counts[label === DROP ? "dropped" : "changed"] += 1;
  }
  const dropped = counts.dropped ? `, ${counts.dropped.toLocaleString()} dropped` : "";
  byId("status").textContent = `${decided.length.toLocaleString()} reviewed, ${counts.changed.toLocaleString()} changed${dropped}`;
  labelBulk(byId("accept-all"), "Accept all", changesFor("accept", listed));
  for (const button of document.querySelectorAll(".group button")) {
    const [action, members] = [button.dataset.action, groups.get(groupOf(Number(button.parentElement.dataset.first)))];
    labelBulk(button, `${BULK[action]} the rest`, changesFor(action, members));
  }
  byId("undo").disabled = !undoSteps.length;
  byId("clear").disabled = !decisions.size;
  showEstimate();
  showHeadline();
  showHeldOutScore(listKind() === "held");
  document.querySelectorAll(".card").forEach(showDecision);
  showAuditDecisions();
}

function makeHeader(place) {
  const header = byId("group").content.firstElementChild.cloneNode(true);
  header.dataset.first = place;
  header.querySelector("h3").textContent = `${groupOf(place)} (${groups.get(groupOf(place)).length.toLocaleString()})`;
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
  const [label, sought] = [byId("class-filter").value, byId("search").value.trim().toLowerCase()];
  const found = sought ? places.filter((place) => data.ids[place].toLowerCase().includes(sought)) : KINDS[byId("kind-filter").value]();
  if (sought) byId("kind-filter").value = "all";
  const suggested = byId("suggestion-filter").value;
  listed = found.filter((place) => label === "" || data.given[place] === Number(label));
  listed = listed.filter((place) => suggested === "" || data.suggested[place] === Number(suggested));
  groups = Map.groupBy(listed, groupOf);
  if (byId("grouped").checked) listed = [...groups.values()].sort((a, b) => b.length - a.length).flat();
  cursor = 0;
  showPage();
  saveView();
  if (listed.length && cardAt(0).getBoundingClientRect().top < sightTop()) byId("review").scrollIntoView();
}

function showList(kind, given = "", suggested = "") {
  [kind, given, suggested, ""].forEach((value, number) => (byId(FILTERS[number]).value = value));
  byId("grouped").checked = false;
  applyFilters();
}

function saveView() {
  store(viewKey, { filters: FILTERS.map((id) => byId(id).value), grouped: byId("grouped").checked, row: data.rows[listed[cursor]] });
}

function restoreView() {
  let view;
  try {
    view = JSON.parse(localStorage.getItem(viewKey));
  } catch {
    // Without storage, the page starts at its first list.
  }
  view?.filters.forEach((value, number) => (byId(FILTERS[number]).value = value));
  if (!view || !listKind()) byId("kind-filter").value = KINDS.flagged().length ? "flagged" : "all";
  byId("grouped").checked = Boolean(view?.grouped);
  applyFilters();
  const index = listed.indexOf(placeOfRow.get(view?.row));
  if (index > 0) moveTo(index);
}

function moveTo(index, { scroll = true } = {}) {
  if (!listed.length) return;
  const before = cursor;
  cardAt(cursor)?.classList.remove("current");
  cursor = Math.max(0, Math.min(index, listed.length - 1));
  if (pageOf(cursor) !== pageOf(before)) showPage();
  cardAt(cursor).classList.add("current");
  saveView();
  cardAt(cursor).focus({ preventScroll: true });
  if (scroll) cardAt(cursor).scrollIntoView({ block: "nearest" });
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

// Nobody should decide about an image that they cannot see.
function hasPicture(holder) {
  const found = [...holder.querySelectorAll(".picture img, figure > img")].some((image) => image.naturalWidth || image.src.startsWith("data:"));
  if (!found) say("That image has no picture here. Open the report where the image files are.");
  return found;
}

function decideAndGoOn(action) {
  const [place, inSpotCheck] = [listed[cursor], listKind() === "spot"];
  const choice = ACTIONS[action](place);
  if (!hasPicture(cardAt(cursor))) return;
  if (choice === undefined) {
    say(action === "accept" ? "There is no suggestion to accept. Press r if the label is right, and b or c if not." : "That key has nothing to decide on this card.");
    return inSpotCheck || moveTo(cursor + 1);
  }
  say(inSpotCheck && choice === DROP ? "A dropped image does not count in the spot check." : "");
  decide([[place, choice]]);
  showStatus();
  moveTo(cursor + 1);
}

function decideAndSay(changes) {
  decide(changes, () => false);
  say(changes.length ? `Done: ${effectOf(changes)}. Undo takes it back.` : "There is nothing to do there.");
  showStatus();
}

// A button says how many it decides, so it takes the whole group. A key takes only the cards on this page.
function decideGroup(action, member, { shownOnly = false } = {}) {
  if (!byId("grouped").checked || byId("zoom").open) return say("No group is shown. Press g to group the cards first.");
  const shown = new Set([...byId("cards").querySelectorAll(".card:has(.picture img)")].map((card) => Number(card.dataset.place)));
  const members = groups.get(groupOf(member)).filter((place) => !shownOnly || shown.has(place));
  decideAndSay(changesFor(action, members));
  if (members.length) moveTo(listed.indexOf(members.at(-1)) + 1);
}

function toggle(place, action) {
  const choice = ACTIONS[action](place);
  if (holds(place, choice)) withdraw(place, choice);
  else decide([[place, choice]]);
}

// The list's first entry is no class, and changes nothing.
function chooseClass(list) {
  const card = list.closest(".card");
  const chosen = list.value !== "" && hasPicture(card);
  if (chosen) decide([[Number(card.dataset.place), Number(list.value)]]);
  list.blur();
  showStatus();
  moveTo(listed.indexOf(Number(card.dataset.place)) + chosen);
}

function undo() {
  const place = undoStep();
  say("");
  showStatus();
  if (listed.includes(place)) moveTo(listed.indexOf(place));
}

function startSpotCheck() {
  showList("spot");
  moveTo(listed.findIndex(isOpen));
}

function onClick({ target, detail }) {
  if (detail > 1) return; // the second half of a double click would take the first back
  const [card, header] = [target.closest(".card"), target.closest(".group")];
  if (header && target.dataset.action) decideGroup(target.dataset.action, Number(header.dataset.first));
  if (target === byId("zoom")) byId("zoom").close();
  if (!card || target.closest("select")) return;
  const place = Number(card.dataset.place);
  if (target.dataset.action && hasPicture(card)) toggle(place, target.dataset.action);
  showStatus();
  const zooming = target.closest(".picture");
  if (!byId("zoom").open) moveTo(listed.indexOf(place), { scroll: false });
  if (zooming) toggleZoom();
}

function onChange({ target }) {
  if (target.matches(".change") && !stepping) chooseClass(target);
  if (!target.matches("#class-filter, #suggestion-filter, #kind-filter, #grouped")) return;
  if (target === byId("kind-filter")) byId("search").value = "";
  if (!stepping) target.blur();
  applyFilters();
}

const flaggedByClass = data.classes.map(() => 0);
for (const place of KINDS.flagged()) flaggedByClass[data.given[place]] += 1;
byId("class-filter").append(...data.classes.map((name, label) => new Option(`${name} (${flaggedByClass[label]} flagged)`, label)));
byId("suggestion-filter").append(...data.classes.map((name, label) => new Option(name, label)));
byId("patterns").onclick = ({ target }) => {
  const { given, suggested } = target.closest("[data-given]")?.dataset ?? {};
  if (given === undefined) return;
  showList(suggested === undefined ? "all" : "flagged", given, suggested);
  byId("review").scrollIntoView();
};
byId("search").oninput = applyFilters;
byId("previous").onclick = () => moveTo((pageOf(cursor) - 1) * PAGE_SIZE);
byId("next").onclick = () => moveTo((pageOf(cursor) + 1) * PAGE_SIZE);
byId("spot-check")?.addEventListener("click", startSpotCheck);
byId("undo").onclick = undo;
byId("download")?.addEventListener("click", () => download(true));
byId("export").onclick = () => download(false);
byId("import").onclick = () => byId("import-file").click();
byId("import-file").onchange = async ({ target }) => {
  say(importDecisions(await target.files[0].text()));
  target.value = "";
  showStatus();
};
byId("accept-all").onclick = () => decideAndSay(changesFor("accept", listed));
byId("clear").onclick = () => {
  clearDecisions();
  say("All decisions are cleared. Undo brings them back.");
  showStatus();
};
byId("review").onclick = onClick;
byId("review").onchange = onChange;
byId("audit").onclick = onAuditClick;
window.onstorage = () => (loadDecisions(), showStatus()); // the same report in another tab
loadDecisions();
restoreView();
