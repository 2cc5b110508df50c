const PAGE_SIZE = 48;
const UNLABELLED = -1;
const byId = (id) => document.getElementById(id);

async function inflate(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const data = await inflate(byId("rows").textContent);
const thumbnails = JSON.parse(byId("thumbnails").textContent);
const allRows = data.ids.map((_, row) => row);
const className = (label) => data.classes[label] ?? "";

// Decisions go by id, which is the same in every report on this data; the ranking is not.
const storageKey = `cores-star:${data.key}`;
let decisions = new Map();
let beforeAcceptAll = null;
let page = 0;
let listed = [];
try {
  decisions = new Map(JSON.parse(localStorage.getItem(storageKey) ?? "[]"));
} catch {
  // Without storage, decisions last until the page is closed.
}
const decision = (row) => decisions.get(data.ids[row]);

const KINDS = {
  flagged: (row) => data.flagged[row],
  open: (row) => data.flagged[row] && decision(row) === undefined,
  reviewed: (row) => decision(row) !== undefined,
  unlabelled: (row) => data.given[row] === UNLABELLED,
  all: () => true,
};
const openSuggestions = () => listed.filter((row) => decision(row) === undefined && (data.flagged[row] || data.given[row] === UNLABELLED));

function saveDecisions() {
  try {
    localStorage.setItem(storageKey, JSON.stringify([...decisions]));
  } catch {
    window.onbeforeunload = (event) => event.preventDefault();
  }
}

function showStatus() {
  const changed = allRows.filter((row) => (decision(row) ?? data.given[row]) !== data.given[row]).length;
  const open = openSuggestions().length;
  byId("status").textContent = `${decisions.size.toLocaleString()} reviewed, ${changed.toLocaleString()} changed`;
  byId("accept-all").textContent = `Accept all ${open.toLocaleString()} listed`;
  byId("accept-all").disabled = !open;
  byId("undo").hidden = !beforeAcceptAll;
}

function makeCard(row) {
  const card = byId("card").content.firstElementChild.cloneNode(true);
  const part = (name) => card.querySelector(`.${name}`);
  const [given, suggested] = [data.given[row], data.suggested[row]];
  if (thumbnails[row]) {
    const picture = Object.assign(new Image(), { src: `data:image/webp;base64,${thumbnails[row]}`, alt: data.ids[row] });
    part("picture").append(picture);
  } else {
    part("picture").textContent = "Only the most suspect images have a picture here";
  }
  part("id").textContent = data.ids[row];
  part("given").textContent = className(given) || "(none)";
  part("suggested").textContent = className(suggested);
  if (!data.flagged[row] && given !== UNLABELLED) part("suggested").previousElementSibling.textContent = "Next best";
  part("score").textContent = given === UNLABELLED ? "" : data.scores[row].toFixed(3);
  card.classList.toggle("flagged", Boolean(data.flagged[row]));

  const change = part("change");
  change.append(new Option("Change to…", ""));
  const listClasses = () => {
    if (change.length === 1) change.append(...data.classes.map((name, label) => new Option(name, label)));
  };
  // With thousands of classes, filling every card's list at once would stall the page.
  if (data.classes.length <= 200) listClasses();
  change.onfocus = change.onpointerdown = listClasses;

  const show = () => {
    const label = decision(row);
    const other = label !== undefined && label !== given && label !== suggested;
    if (other) listClasses();
    change.value = other ? label : "";
    change.classList.toggle("chosen", other);
    part("accept").setAttribute("aria-pressed", label === suggested);
    part("reject").setAttribute("aria-pressed", label === given);
    card.classList.toggle("reviewed", label !== undefined);
  };
  const decide = (label) => {
    if (label === undefined) decisions.delete(data.ids[row]);
    else decisions.set(data.ids[row], label);
    beforeAcceptAll = null;
    saveDecisions();
    show();
    showStatus();
  };
  part("accept").onclick = () => decide(decision(row) === suggested ? undefined : suggested);
  part("reject").onclick = () => decide(decision(row) === given ? undefined : given);
  change.onchange = () => decide(change.value === "" ? undefined : Number(change.value));
  show();
  return card;
}

function showPage() {
  const pages = Math.max(1, Math.ceil(listed.length / PAGE_SIZE));
  const cards = listed.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE).map(makeCard);
  byId("cards").replaceChildren(...(cards.length ? cards : ["No image matches."]));
  byId("page").textContent = `Page ${page + 1} of ${pages}, ${listed.length.toLocaleString()} images`;
  byId("previous").disabled = page === 0;
  byId("next").disabled = page === pages - 1;
  showStatus();
}

function applyFilters() {
  const [label, matches] = [byId("class-filter").value, KINDS[byId("kind-filter").value]];
  listed = allRows.filter((row) => matches(row) && (label === "" || data.given[row] === Number(label)));
  page = 0;
  showPage();
}

function turnPage(step) {
  page += step;
  showPage();
  byId("review").scrollIntoView();
}

// The rule of cores_star/store/cells.py, whose reader takes the apostrophe off again.
function csvCell(text) {
  const formula = /^('*\s*[=+\-@]|'*[\t\r])/.test(text) && !/^-\d+(\.\d+)?$/.test(text);
  const cell = formula ? `'${text}` : text;
  return /[",;\t|\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}

function download() {
  const absolute = data.folder && !byId("relative").checked;
  const locate = (id) => (absolute && !/^([/\\]|[A-Za-z]:[/\\])/.test(id) ? `${data.folder}/${id}` : id);
  const entries = [...allRows.map((row) => [data.ids[row], decision(row) ?? data.given[row]]), ...data.heldOut];
  entries.sort(([a], [b]) => (data.folder ? (a < b ? -1 : 1) : a - b));
  const lines = entries.map(([id, label]) => `${csvCell(locate(id))},${csvCell(className(label))}`);
  const text = [data.folder ? "path,label" : "id,label", ...lines, ""].join("\r\n");
  const byteOrderMark = /[^\x00-\x7f]/.test(text) ? "\ufeff" : "";
  const href = URL.createObjectURL(new Blob([byteOrderMark, text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "corrected_labels.csv" }).click();
}

const flaggedByClass = data.classes.map(() => 0);
for (const row of allRows) if (data.flagged[row]) flaggedByClass[data.given[row]] += 1;
byId("class-filter").append(...data.classes.map((name, label) => new Option(`${name} (${flaggedByClass[label]} flagged)`, label)));
byId("class-filter").onchange = byId("kind-filter").onchange = applyFilters;
byId("previous").onclick = () => turnPage(-1);
byId("next").onclick = () => turnPage(1);
byId("download").onclick = download;
byId("accept-all").onclick = () => {
  beforeAcceptAll = new Map(decisions);
  for (const row of openSuggestions()) decisions.set(data.ids[row], data.suggested[row]);
  saveDecisions();
  showPage();
};
byId("undo").onclick = () => {
  [decisions, beforeAcceptAll] = [beforeAcceptAll, null];
  saveDecisions();
  showPage();
};
if (!data.flagged.includes(1)) byId("kind-filter").value = "all";
applyFilters();
