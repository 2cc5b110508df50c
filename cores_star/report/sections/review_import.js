// Reading decisions from a table that a report wrote, and settling those that differ from one's own.
function parseCsv(text) {
  const separator = text.match(/[,;\t]/)?.[0] ?? ",";
  const cell = new RegExp(`(?:"([^"]*(?:""[^"]*)*)"|([^${separator}\\r\\n]*))(${separator}|\\r\\n?|\\n|$)`, "g");
  const rows = [[]];
  for (const [, quoted, plain, end] of text.matchAll(cell)) {
    const value = quoted?.replaceAll('""', '"') ?? plain;
    rows.at(-1).push(value.startsWith("'") && isFormula(value) ? value.slice(1) : value);
    if (end !== separator) rows.push([]);
  }
  return rows;
}

// By its longest ending, since the file may come from another machine.
function placeFinder() {
  const byPath = new Map(places.map((place) => [keyOf(partOf(place), relativePath(data.ids[place])), place]));
  return (written, part) => {
    const steps = written.trim().split(/[/\\]/);
    return steps.map((_, start) => byPath.get(keyOf(part, steps.slice(start).join("/")))).find((place) => place !== undefined);
  };
}

// A spreadsheet may have turned 01 into 1, or true into TRUE.
function classNumber(written) {
  if (data.classes.includes(written)) return data.classes.indexOf(written);
  const value = (name) => (name.trim() && !isNaN(name) ? Number(name) : name.trim().toLowerCase());
  const alike = data.classes.flatMap((name, label) => (value(name) === value(written) ? [label] : []));
  return alike.length === 1 ? alike[0] : undefined;
}

// Returns what to tell the user.
function importDecisions(text) {
  const [header, ...rows] = parseCsv(text);
  const column = (name) => header.findIndex((cell) => cell.trim().toLowerCase() === name);
  const [label, review, split, drawn] = ["label", "review", "split", "spot_check"].map(column);
  if (label < 0 || review < 0) return "That file has no label and review columns. Choose one that a report wrote.";
  const placeOf = placeFinder();
  const choiceIn = (cells) => {
    const mark = cells[review].trim().toLowerCase();
    if (mark === "kept") return KEEP;
    return /^drop(ped)?$/.test(mark) ? DROP : /^(confirmed|changed)$/.test(mark) ? classNumber(cells[label]) : undefined;
  };
  const marked = rows.filter((cells) => cells[review]?.trim());
  const found = marked.map((cells) => [placeOf(cells[0], cells[split]), choiceIn(cells), cells[0]]);
  const answers = new Set(found.filter((_, index) => marked[index][drawn]?.trim()).map(([place]) => place));
  const { known = [], skipped = [] } = Object.groupBy(found, (entry) => (entry.includes(undefined) ? "skipped" : "known"));
  const differs = ([place, choice]) => (choice === KEEP ? decision(place) === DROP : choice === DROP && isKept(place)) || (choice !== KEEP && decision(place) !== undefined && decision(place) !== choice);
  const conflicts = known.filter(differs);
  decide(known.filter((entry) => !differs(entry)), (place) => answers.has(place));
  if (conflicts.length) showConflicts(conflicts);
  const unknown = ` ${skipped.length} have an image, a class or a mark that is not known here, such as ${skipped[0]?.[2]}.`;
  return `Imported ${(known.length - conflicts.length).toLocaleString()} decisions.${skipped.length ? unknown : ""}`;
}

function showConflicts(conflicts) {
  const dialog = byId("conflicts");
  const boxes = conflicts.map(() => Object.assign(document.createElement("input"), { type: "checkbox" }));
  const lines = conflicts.map(([place, theirs], index) => {
    const [line, frame] = [document.createElement("label"), Object.assign(document.createElement("span"), { className: "picture" })];
    showPicture(frame, place, false);
    line.append(boxes[index], frame, ` ${data.ids[place]}: yours is “${labelText(decision(place) ?? KEEP)}”, the file's “${labelText(theirs)}”`);
    return line;
  });
  dialog.querySelector(".scroll").replaceChildren(...lines);
  dialog.returnValue = "mine";
  dialog.onclose = () => {
    decide(conflicts.filter((_, index) => dialog.returnValue === "theirs" || (dialog.returnValue === "ticked" && boxes[index].checked)));
    showStatus();
  };
  dialog.showModal();
}
