// The keyboard.
const ON_A_CARD = {
  ArrowRight: () => moveTo(cursor + 1),
  ArrowLeft: () => moveTo(cursor - 1),
  ArrowDown: () => moveRow(1),
  ArrowUp: () => moveRow(-1),
  c: () => (byId("zoom").open ? byId("zoom") : cardAt(cursor)).querySelector(".change").focus(),
  z: toggleZoom,
};
const ANYWHERE = {
  u: undo,
  g: () => byId("grouped").click(),
  n: () => byId("next").click(),
  p: () => byId("previous").click(),
  f: () => byId("class-filter").focus(),
  "/": () => byId("search").focus(),
  s: () => (byId("download") ?? byId("export")).click(),
  e: () => byId("export").click(),
  i: () => byId("import").click(),
};
const ACTION_KEYS = { a: "accept", r: "reject", d: "drop", b: "next-best" };

// A list that is stepped through by keyboard changes at every step. Only Enter makes that a choice.
let stepping = false;

function inSight(card) {
  const picture = card.querySelector(".picture").getBoundingClientRect();
  const middle = (picture.top + picture.bottom) / 2;
  return middle > sightTop() && middle < byId("progress").getBoundingClientRect().top;
}

// After scrolling away, the first key only brings the cursor into sight.
function whereSeen(command) {
  if (byId("zoom").open || inSight(cardAt(cursor))) return command;
  const seen = [...byId("cards").querySelectorAll(".card")].find(inSight);
  return () => moveTo(seen ? listed.indexOf(Number(seen.dataset.place)) : cursor);
}

function inField(field, key) {
  stepping = true;
  if (key === "Enter" && field.matches(".change")) return () => chooseClass(field);
  return ["Enter", "Escape"].includes(key) && (() => (field.blur(), moveTo(cursor)));
}

function commandFor(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (byId("conflicts").open) return undefined;
  if (event.target.matches("select, [type=search]")) return inField(event.target, key);
  if (event.ctrlKey || event.metaKey || event.altKey) return key === "z" && !event.altKey && !event.shiftKey && undo;
  if (byId("zoom").open && key === "g") return undefined; // it would put another image under the one shown
  if (key in ANYWHERE || !listed.length) return ANYWHERE[key];
  const action = ACTION_KEYS[key];
  if (!action) return ON_A_CARD[key] && whereSeen(ON_A_CARD[key]);
  return whereSeen(() => (event.shiftKey && action in BULK ? decideGroup(action, listed[cursor], { shownOnly: true }) : decideAndGoOn(action)));
}

document.onkeydown = (event) => {
  const command = commandFor(event);
  if (!command) return;
  event.preventDefault();
  command();
};
// An opened list takes its Enter itself, and the page hears only of the key's release.
document.onkeyup = ({ key, target }) => key === "Enter" && target.matches(".change") && chooseClass(target);
document.onpointerdown = () => (stepping = false);
document.addEventListener("focusout", ({ target }) => {
  stepping = false;
  if (target.matches(".change")) showDecision(target.closest(".card"));
});
