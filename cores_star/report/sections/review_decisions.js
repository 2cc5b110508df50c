// The page's data, and the decisions about it. A place is an image's position in the ranking.
const UNLABELLED = -1;
const DROP = -2;
const byId = (id) => document.getElementById(id);

async function inflate(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const data = await inflate(byId("rows").textContent);
const places = data.ids.map((_, place) => place);
const placeOfRow = new Map(data.rows.map((row, place) => [row, place]));
const isHeldOut = (place) => data.rows[place] >= data.trainingRows;
const outliers = new Set(data.outliers);
const className = (label) => data.classes[label] ?? "";
const labelText = (label) => (label === DROP ? "drop it" : className(label) || "(none)");

// What accepting does: a label, DROP, or undefined where nothing speaks against the image.
function advice(place) {
  if (outliers.has(data.rows[place])) return DROP;
  if (data.flagged[place]) return data.suggested[place];
  if (data.rows[place] in data.remarks) return DROP;
  return data.given[place] === UNLABELLED ? data.suggested[place] : undefined;
}

// Decisions and their undoing go by the data's row, which is the same in every report on this data; the ranking is not.
const storageKey = `cores-star:rows:${data.key}`;
const undoKey = `cores-star:undo:${data.key}`;
const unseenKey = `cores-star:unseen:${data.key}`;
let decisions = new Map();
let unseen = new Set(); // rows that were decided along with many others, and so say nothing in a spot check
let undoSteps = [];
const decision = (place) => decisions.get(data.rows[place]);

function loadDecisions() {
  try {
    decisions = new Map(JSON.parse(localStorage.getItem(storageKey) ?? "[]"));
    undoSteps = JSON.parse(localStorage.getItem(undoKey) ?? "[]");
    unseen = new Set(JSON.parse(localStorage.getItem(unseenKey) ?? "[]"));
  } catch {
    // Without storage, decisions last until the page is closed.
  }
}

function store(key, value) {
  try {
    localStorage.setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

// Where room is short, the decisions come first, and then the latest steps.
function saveDecisions() {
  store(undoKey, []);
  store(unseenKey, [...unseen]);
  if (!store(storageKey, [...decisions])) {
    byId("message").textContent = "This browser will not keep your decisions. Export them before you close the page.";
    window.onbeforeunload = (event) => event.preventDefault();
  }
  for (let count = Math.min(undoSteps.length, 1000); count && !store(undoKey, undoSteps.slice(-count)); ) count >>= 1;
}

// Takes pairs of a row and a label, DROP or null. Returns the pairs that would restore what was.
function apply(changes) {
  const before = changes.map(([row]) => [row, decisions.get(row) ?? null]);
  for (const [row, label] of changes) {
    if (label === null) decisions.delete(row);
    else decisions.set(row, label);
  }
  return before;
}

function decideRows(changes) {
  const real = changes.filter(([row, label]) => (decisions.get(row) ?? null) !== label);
  if (real.length) undoSteps.push(apply(real));
  saveDecisions();
}

// `seen` says of a place whether a person has looked at that very image.
function decide(changes, seen = () => true) {
  const drawn = new Set(data.spotCheck?.rows);
  for (const [place] of changes) {
    if (seen(place)) unseen.delete(data.rows[place]);
    else if (drawn.has(data.rows[place])) unseen.add(data.rows[place]);
  }
  decideRows(changes.map(([place, label]) => [data.rows[place], label ?? null]));
}

const clearDecisions = () => decideRows([...decisions.keys()].map((row) => [row, null]));

// Returns the place of an image that it concerned.
function undoStep() {
  const step = undoSteps.pop();
  if (!step) return undefined;
  apply(step);
  saveDecisions();
  return placeOfRow.get(step[0][0]);
}

// Such as "relabel 12, drop 3".
function effectOf(changes) {
  const counts = { relabel: 0, confirm: 0, drop: 0 };
  for (const [place, label] of changes) counts[label === DROP ? "drop" : label === data.given[place] ? "confirm" : "relabel"] += 1;
  const parts = Object.entries(counts).filter(([, count]) => count);
  return parts.map(([verb, count]) => `${verb} ${count.toLocaleString()}`).join(", ") || "nothing";
}
