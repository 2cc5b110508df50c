// The page's data, and the decisions about it. A place is an image's position in the ranking.
const UNLABELLED = -1;
const DROP = -2;
const KEEP = -3; // the picture, which says nothing of its label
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
const labelText = (label) => ({ [DROP]: "drop it", [KEEP]: "keep it" })[label] ?? (className(label) || "(none)");

const listKind = () => byId("kind-filter").value;

// What accepting does: a label, DROP, or undefined where nothing speaks against the image.
// The audit's list asks about pictures alone, and the spot check about labels alone.
function advice(place) {
  const aboutPictures = listKind() !== "spot";
  if (listKind() === "audit" || (aboutPictures && outliers.has(data.rows[place]))) return DROP;
  if (data.flagged[place]) return data.suggested[place];
  if (aboutPictures && data.rows[place] in data.remarks) return DROP;
  return data.given[place] === UNLABELLED ? data.suggested[place] : undefined;
}

// Decisions and their undoing go by the data's row, which is the same in every report on this data; the ranking is not.
const storageKey = `cores-star:rows:${data.key}`;
const undoKey = `cores-star:undo:${data.key}`;
// An image has up to three entries, so that each can change, and be undone, without the others.
const ROWS = 1e7;
const labelKey = (place) => data.rows[place];
const pictureKey = (place) => data.rows[place] + ROWS; // DROP or KEEP
const unseenKey = (place) => data.rows[place] + 2 * ROWS; // decided along with many others, so no answer in a spot check
let decisions = new Map();
let undoSteps = [];
const isKept = (place) => decisions.get(pictureKey(place)) === KEEP;
const isUnseen = (place) => decisions.has(unseenKey(place));
// A label, DROP or undefined.
const decision = (place) => (decisions.get(pictureKey(place)) === DROP ? DROP : decisions.get(labelKey(place)));
const holds = (place, choice) => choice !== undefined && (choice === KEEP ? isKept(place) : decision(place) === choice);
const decidedPlaces = () => [...new Set([...decisions.keys()].map((key) => placeOfRow.get(key % ROWS)))].filter((place) => place !== undefined);

function loadDecisions() {
  try {
    decisions = new Map(JSON.parse(localStorage.getItem(storageKey) ?? "[]"));
    undoSteps = JSON.parse(localStorage.getItem(undoKey) ?? "[]");
    for (const row of JSON.parse(localStorage.getItem(`cores-star:unseen:${data.key}`) ?? "[]")) {
      if (decisions.has(row)) decisions.set(row + 2 * ROWS, true); // as a report of an earlier release stored it
    }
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
  store(`cores-star:unseen:${data.key}`, []);
  if (!store(storageKey, [...decisions])) {
    byId("message").textContent = "This browser will not keep your decisions. Export them before you close the page.";
    window.onbeforeunload = (event) => event.preventDefault();
  }
  for (let count = Math.min(undoSteps.length, 1000); count && !store(undoKey, undoSteps.slice(-count)); ) count >>= 1;
}

// Takes pairs of a key and its value or null. Returns the pairs that would restore what was.
function apply(changes) {
  const before = changes.map(([key]) => [key, decisions.get(key) ?? null]);
  for (const [key, value] of changes) {
    if (value === null) decisions.delete(key);
    else decisions.set(key, value);
  }
  return before;
}

function change(entries) {
  const real = entries.filter(([key, value]) => (decisions.get(key) ?? null) !== value);
  if (real.length) undoSteps.push(apply(real));
  saveDecisions();
}

function entriesFor(place, choice, unseen) {
  const isDropped = decision(place) === DROP;
  if (choice === DROP || choice === KEEP) {
    const stale = decisions.get(labelKey(place)) === DROP; // an earlier release kept drops among the labels
    return [[pictureKey(place), choice], ...(stale ? [[labelKey(place), null]] : [])];
  }
  // An answer that is only repeated stays an answer.
  const mark = unseen && (isUnseen(place) || decision(place) !== choice) ? true : null;
  return [[labelKey(place), choice], [unseenKey(place), mark], ...(isDropped ? [[pictureKey(place), null]] : [])];
}

// Takes pairs of a place and a choice. `seen` says of a place whether a person has looked at that very image.
function decide(choices, seen = () => true) {
  const drawn = new Set(data.spotCheck?.rows);
  change(choices.flatMap(([place, choice]) => entriesFor(place, choice, !seen(place) && drawn.has(data.rows[place]))));
}

function withdraw(place, choice) {
  const ofPicture = decisions.get(pictureKey(place)) === choice;
  change((ofPicture ? [pictureKey(place)] : [labelKey(place), unseenKey(place)]).map((key) => [key, null]));
}

const clearDecisions = () => change([...decisions.keys()].map((key) => [key, null]));

// Returns the place of an image that it concerned.
function undoStep() {
  const step = undoSteps.pop();
  if (!step) return undefined;
  apply(step);
  saveDecisions();
  return placeOfRow.get(step[0][0] % ROWS);
}

// Such as "relabel 12, drop 3".
function effectOf(changes) {
  const counts = { relabel: 0, confirm: 0, keep: 0, drop: 0 };
  const verbOf = (place, choice) => ({ [DROP]: "drop", [KEEP]: "keep", [data.given[place]]: "confirm" })[choice] ?? "relabel";
  for (const [place, choice] of changes) counts[verbOf(place, choice)] += 1;
  const parts = Object.entries(counts).filter(([, count]) => count);
  return parts.map(([verb, count]) => `${verb} ${count.toLocaleString()}`).join(", ") || "nothing";
}
