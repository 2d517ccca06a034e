// The side panel, the map's buttons and the card of the selected object. Names enter the page only as text nodes.

const HISTOGRAM_BARS = 40;
const CLICK_REACH = 4; // screen pixels around a box
const FIELD_TITLES = new Map([
  ["length_m", ["Length", " m"]],
  ["width_m", ["Width", " m"]],
  ["bearing", ["Bearing", "\u00b0"]],
  ["speed_kmh", ["Speed", " km/h"]],
]);

const byId = (id) => document.getElementById(id);
const map = new ImageMap(byId("map"));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function showResult(data) {
  const result = new Result(data);
  map.show(result);
  document.title = byId("title").textContent = data.title;
  byId("facts").textContent = data.facts.join(" \u00b7 ");
  byId("controls").hidden = byId("tools").hidden = false;
  byId("score-section").hidden = !result.length;
  byId("zone-section").hidden = !data.zones.length;
  byId("card").hidden = true;
  result.foundClasses.sort((a, b) => result.classCounts[b] - result.classCounts[a]);
  byId("classes").replaceChildren(...result.foundClasses.map((id) => classRow(result, id)));
  byId("zones").replaceChildren();
  data.zones.forEach((zone, index) => byId("zones").append(zoneRow(zone, index)));
  setUpScores(result);
  refresh();
}

function classRow(result, classId) {
  const { name, colour } = result.data.classes[classId];
  const toggle = element("input", { type: "checkbox", checked: true });
  toggle.style.setProperty("--colour", `rgb(${colour})`);
  toggle.onchange = () => {
    result.classShown[classId] = toggle.checked;
    refresh();
  };
  const title = element("span", { className: "name" }, name);
  return element("li", {}, element("label", { className: "row" }, toggle, title, element("b")));
}

function zoneRow({ name, rings }, index) {
  const title = element("span", { className: "name" }, name, element("small"));
  const properties = { className: "row", disabled: !rings.length, onclick: () => map.fit(map.zoneBounds[index]) };
  return element("li", {}, element("button", properties, title, element("b")));
}

/** The slider starts at the lowest score there is, under a histogram of the scores. */
function setUpScores({ scores }) {
  const lowest = Math.min(0.99, Math.floor(scores.reduce((a, b) => Math.min(a, b), SCORE_STEPS) / 100) / 100);
  Object.assign(byId("score"), { min: lowest, value: lowest });
  const counts = new Array(HISTOGRAM_BARS).fill(0);
  for (const score of scores) {
    const share = (score / SCORE_STEPS - lowest) / (1 - lowest);
    counts[Math.min(HISTOGRAM_BARS - 1, Math.floor(share * HISTOGRAM_BARS))] += 1;
  }
  const bars = counts.map(() => element("i"));
  bars.forEach((bar, i) => (bar.style.height = `${(100 * counts[i]) / Math.max(1, ...counts)}%`));
  byId("histogram").replaceChildren(...bars);
}

/** Applies the filters, and brings every count and the map up to date. */
function refresh() {
  const { result } = map;
  const slider = byId("score");
  result.lowestScore = slider.valueAsNumber;
  result.applyFilters();
  byId("score-value").textContent = result.lowestScore.toFixed(2);
  const share = (result.lowestScore - slider.min) / (1 - slider.min);
  [...byId("histogram").children].forEach((bar, i) => bar.classList.toggle("below", i + 0.5 < share * HISTOGRAM_BARS));
  byId("total").textContent = result.total.toLocaleString();
  const noun = result.length === 1 ? "object" : "objects";
  byId("of-all").textContent = result.total < result.length ? `of ${result.length.toLocaleString()} ${noun}` : noun;
  byId("classes").querySelectorAll("b").forEach((count, i) => {
    count.textContent = result.classCounts[result.foundClasses[i]].toLocaleString();
  });
  [...byId("zones").children].forEach((row, i) => {
    const counts = result.zoneCounts[i];
    const held = result.foundClasses.filter((id) => counts[id]);
    const byClass = held.map((id) => `${counts[id].toLocaleString()} ${result.data.classes[id].name}`).join(", ");
    row.querySelector("b").textContent = held.reduce((sum, id) => sum + counts[id], 0).toLocaleString();
    row.querySelector("small").textContent = result.data.zones[i].rings.length ? byClass : "not in the image";
  });
  if (map.selected !== null && !result.shown[map.selected]) select(null);
  map.redraw();
}

async function select(row) {
  map.selected = row;
  map.redraw();
  byId("card").hidden = true;
  if (row === null) return;
  const { properties } = JSON.parse((await map.result.features())[row]);
  if (map.selected !== row) return;
  const entries = Object.entries(properties).filter(([, value]) => value !== null).flatMap(([field, value]) => {
    const [title, unit] = FIELD_TITLES.get(field) ?? [field[0].toUpperCase() + field.slice(1), ""];
    const digits = unit ? 1 : field === "score" ? 2 : 6;
    const shown = typeof value === "number" ? Number(value.toFixed(digits)) : value;
    return [element("dt", {}, title), element("dd", {}, `${shown}${unit}`)];
  });
  byId("card").replaceChildren(...entries);
  byId("card").hidden = false;
}

listenToGestures(map, (x, y) => {
  if (map.result) select(map.result.objectAt(...map.view.toImage(x, y), CLICK_REACH / map.view.scaleX));
});
byId("score").oninput = refresh;
byId("zoom-in").onclick = () => map.zoom(2);
byId("zoom-out").onclick = () => map.zoom(0.5);
byId("zoom-all").onclick = () => map.fit(map.result.data.window);
byId("show-boxes").onclick = () => {
  map.showBoxes = !map.showBoxes;
  byId("show-boxes").setAttribute("aria-pressed", map.showBoxes);
  map.redraw();
};
byId("save-geojson").onclick = () => downloadGeoJson(map.result);
byId("save-csv").onclick = () => downloadObjects(map.result);
byId("save-counts").onclick = () => downloadCounts(map.result);
byId("save-picture").onclick = () => downloadPicture(map);
