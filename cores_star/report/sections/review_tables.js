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
  const locate = byId("relative")?.checked ? relativePath : fullPath;
  const width = whole && data.heldOut.some(([, , part]) => part === "test") ? 5 : 4;
  const header = [data.folder ? "path" : "id", "label", "review", "previous_label", "split"].slice(0, width);
  const withGroup = (cells, group) => (whole && data.groupColumn ? [...cells, group] : cells);
  const body = tableRows(whole).map(([id, cells]) => withGroup([locate(id), ...cells].slice(0, width), data.groups[id] ?? ""));
  const text = [withGroup(header, data.groupColumn), ...body].map((cells) => `${cells.map(csvCell).join(",")}\r\n`).join("");
  const byteOrderMark = /[^\x00-\x7f]/.test(text) ? "\ufeff" : "";
  const href = URL.createObjectURL(new Blob([byteOrderMark, text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: whole ? "corrected_labels.csv" : "decisions.csv" }).click();
}
