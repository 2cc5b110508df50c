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
const outliers = new Set(data.outliers);
const className = (label) => data.classes[label] ?? "";
const suggestion = (place) => (outliers.has(data.rows[place]) ? DROP : data.suggested[place]);

// Decisions go by the data's row, which is the same in every report on this data; the ranking is not.
const storageKey = `cores-star:rows:${data.key}`;
const undoSteps = [];
let decisions = new Map();
const decision = (place) => decisions.get(data.rows[place]);

function loadDecisions() {
  try {
    decisions = new Map(JSON.parse(localStorage.getItem(storageKey) ?? "[]"));
  } catch {
    // Without storage, decisions last until the page is closed.
  }
}

// Takes pairs of a place and a label, DROP or undefined. Returns the pairs that would restore what was.
function apply(changes) {
  const before = changes.map(([place]) => [place, decision(place)]);
  for (const [place, label] of changes) {
    if (label === undefined) decisions.delete(data.rows[place]);
    else decisions.set(data.rows[place], label);
  }
  try {
    localStorage.setItem(storageKey, JSON.stringify([...decisions]));
  } catch {
    byId("message").textContent = "This browser will not keep your decisions. Export them before you close the page.";
    window.onbeforeunload = (event) => event.preventDefault();
  }
  return before;
}

function decide(changes) {
  if (changes.length) undoSteps.push(apply(changes));
}
