// Files of the objects that pass the filters.

function download(result, ending, parts, type) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(parts, { type }));
  link.download = result.data.title.replace(/\.\w+$/, "") + ending;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

async function shownFeatures(result) {
  return (await result.features()).filter((_, row) => result.shown[row]);
}

async function downloadGeoJson(result) {
  const parts = ['{"type":"FeatureCollection","features":[', (await shownFeatures(result)).join(",\n"), "]}\n"];
  download(result, ".geojson", parts, "application/geo+json");
}

async function downloadObjects(result) {
  const { fields } = result.data;
  const hasDegrees = fields.includes("longitude");
  const rows = (await shownFeatures(result)).map((text) => {
    const { properties, geometry } = JSON.parse(text);
    const cells = fields.map((field) => properties[field]);
    if (hasDegrees) return cells;
    const [first, , opposite] = geometry?.coordinates[0] ?? [];
    return [...cells, ...[0, 1].map((axis) => first && Number(((first[axis] + opposite[axis]) / 2).toFixed(3)))];
  });
  downloadTable(result, ".csv", hasDegrees ? fields : [...fields, "x", "y"], rows);
}

function downloadCounts(result) {
  const { zones, classes } = result.data;
  const tallies = zones.length ? zones.map(({ name }, i) => [name, result.zoneCounts[i]]) : [["all", result.classCounts]];
  const classIds = result.foundClasses.filter((id) => result.classShown[id]);
  const rows = tallies.flatMap(([zone, counts]) => classIds.map((id) => [zone, classes[id].name, counts[id]]));
  downloadTable(result, "-counts.csv", ["zone", "class", "count"], rows);
}

/** A name that a spreadsheet would take for a formula or a value is written as `spreadsheetText` says. */
function downloadTable(result, ending, titles, rows) {
  const safe = new Map(result.data.spreadsheetText.map(([title, text, written]) => [`${title}\0${text}`, written]));
  const cell = (title, value) => {
    if (typeof value !== "string") return value ?? "";
    const text = safe.get(`${title}\0${value}`) ?? value;
    return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  const lines = [titles.map((title) => cell("", title)), ...rows.map((row) => row.map((v, i) => cell(titles[i], v)))];
  const table = `${lines.join("\r\n")}\r\n`;
  const byteOrderMark = /[^\0-\x7f]/.test(table) ? "\ufeff" : ""; // which Excel needs for UTF-8
  download(result, ending, [byteOrderMark, table], "text/csv");
}

function downloadPicture(map) {
  map.canvas.toBlob((picture) => download(map.result, "-view.png", [picture], "image/png"));
}
