// Decisions as CSV: the whole corrected table, or the reviewed rows alone. Either can be imported again.

// The rule of cores_star/store/cells.py, whose reader takes the apostrophe off again.
const isFormula = (text) => /^('*\s*[=+\-@]|'*[\t\r])/.test(text) && !/^-\d+(\.\d+)?$/.test(text);
const isAbsolute = (id) => /^([/\\]|[A-Za-z]:[/\\])/.test(id);
const fullPath = (id) => (data.folder && !isAbsolute(id) ? `${data.folder}/${id}` : id);

function csvCell(text) {
  const cell = isFormula(text) ? `'${text}` : text;
  return /[",;\t|\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}

function tableRows(whole) {
  const entries = new Map(data.earlier.map(([id, ...cells]) => [id, [...cells, "train"]]));
  for (const place of places) {
    const [id, given, label] = [data.ids[place], className(data.given[place]), decision(place)];
    if (label === DROP) entries.set(id, [given, "dropped", "", "train"]);
    else if (label !== undefined && label !== data.given[place]) entries.set(id, [className(label), "changed", given, "train"]);
    else if (!entries.has(id) && (whole || label !== undefined)) entries.set(id, [given, label === undefined ? "" : "confirmed", "", "train"]);
  }
  for (const [id, label, part] of whole ? data.heldOut : []) if (!entries.has(id)) entries.set(id, [className(label), "", "", part]);
  return [...entries].sort(([a], [b]) => (data.folder ? (a < b ? -1 : 1) : a - b));
}

function download(whole) {
  const locate = byId("relative")?.checked ? (id) => id : fullPath;
  const width = whole && data.heldOut.some(([, , part]) => part === "test") ? 5 : 4;
  const header = [data.folder ? "path" : "id", "label", "review", "previous_label", "split"].slice(0, width);
  const withGroup = (cells, group) => (whole && data.groupColumn ? [...cells, group] : cells);
  const body = tableRows(whole).map(([id, cells]) => withGroup([locate(id), ...cells].slice(0, width), data.groups[id] ?? ""));
  const text = [withGroup(header, data.groupColumn), ...body].map((cells) => `${cells.map(csvCell).join(",")}\r\n`).join("");
  const byteOrderMark = /[^\x00-\x7f]/.test(text) ? "\ufeff" : "";
  const href = URL.createObjectURL(new Blob([byteOrderMark, text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: whole ? "corrected_labels.csv" : "decisions.csv" }).click();
}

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

// Returns what to tell the user.
function importDecisions(text) {
  const [header, ...rows] = parseCsv(text);
  const [label, review] = ["label", "review"].map((name) => header.indexOf(name));
  if (label < 0 || review < 0) return "That file has no label and review columns. Choose one that a report wrote.";
  const placeOf = new Map(places.map((place) => [fullPath(data.ids[place]), place]));
  const labelOf = new Map(data.classes.map((name, number) => [name, number]));
  const found = rows
    .filter((cells) => cells[review])
    .map((cells) => [placeOf.get(fullPath(cells[0])), cells[review].startsWith("drop") ? DROP : labelOf.get(cells[label])]);
  const known = found.filter((pair) => !pair.includes(undefined));
  decide(known);
  const skipped = found.length - known.length;
  return `Imported ${known.length.toLocaleString()} decisions.${skipped ? ` ${skipped} are about images or classes that are not here.` : ""}`;
}
