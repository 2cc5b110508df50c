// Decisions as CSV: the whole corrected table, or the reviewed rows alone.

// The rule of cores_star/store/cells.py, whose reader takes the apostrophe off again.
const isFormula = (text) => /^('*\s*[=+\-@]|'*[\t\r])/.test(text) && !/^-\d+(\.\d+)?$/.test(text);
const isAbsolute = (id) => /^([/\\]|[A-Za-z]:[/\\])/.test(id);
const fullPath = (id) => (data.folder && !isAbsolute(id) ? `${data.folder}/${id}` : id);

function relativePath(id) {
  const [path, start] = [fullPath(id).replaceAll("\\", "/"), `${data.base}/`];
  return path.startsWith(start) ? path.slice(start.length) : path;
}

function csvCell(text) {
  const cell = isFormula(text) ? `'${text}` : text;
  return /[",;\t|\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}

const partOf = (place) => (isHeldOut(place) ? data.heldOut.part : "train");
const keyOf = (part, id) => `${part === "test"} ${id}`; // a test image may have a training image's id

function tableRows(whole) {
  const entries = new Map(data.earlier.map((entry) => [keyOf(entry.part, entry.id), entry]));
  const answers = new Set(spotAnswers());
  const wholeTest = data.heldOut?.inTable || (data.folder && heldOutPlaces.some((place) => decision(place) !== undefined || data.trusted[place]));
  for (const place of places) {
    const [id, part, given, label] = [data.ids[place], partOf(place), className(data.given[place]), decision(place)];
    const earlier = entries.get(keyOf(part, id));
    const entry = { label: given, kind: "", previous: "", ...earlier, id, part, group: data.groups[place] };
    if (answers.has(place)) entry.spot_check = true;
    if (label === DROP) entry.kind = "dropped";
    else if (label === data.given[place]) entry.kind = entry.kind === "changed" ? "changed" : "confirmed";
    else if (label !== undefined) Object.assign(entry, { label: className(label), kind: "changed", previous: entry.previous || given });
    if (isKept(place)) entry.kind ||= "kept";
    // The holdout is always listed, so that the next run holds out the same images.
    if (entry.kind || part === "holdout" || (whole && (part !== "test" || wholeTest))) entries.set(keyOf(part, id), entry);
  }
  return [...entries.values()].sort((a, b) => (data.folder ? (a.id < b.id ? -1 : 1) : a.id - b.id));
}

function download(whole) {
  const [locate, rows] = [byId("relative")?.checked ? relativePath : fullPath, tableRows(whole)];
  const columns = [
    [data.folder ? "path" : "id", (row) => locate(row.id)],
    ["label", (row) => row.label],
    ["review", (row) => row.kind],
    ["previous_label", (row) => row.previous],
  ];
  if (rows.some((row) => row.part !== "train")) columns.push(["split", (row) => row.part]);
  if (rows.some((row) => row.spot_check)) columns.push(["spot_check", (row) => (row.spot_check ? "true" : "")]);
  if (whole && data.groupColumn) columns.push([data.groupColumn, (row) => row.group ?? ""]);
  const lines = [columns.map(([name]) => name), ...rows.map((row) => columns.map(([, cell]) => cell(row)))];
  const text = lines.map((cells) => `${cells.map(csvCell).join(",")}\r\n`).join("");
  const byteOrderMark = /[^\x00-\x7f]/.test(text) ? "\ufeff" : "";
  const href = URL.createObjectURL(new Blob([byteOrderMark, text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: whole ? "corrected_labels.csv" : "decisions.csv" }).click();
}
