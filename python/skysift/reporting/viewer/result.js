// A result's objects, and which of them the reader has chosen to count. `data` is made by `page_data` in io/page.py.

const SCORE_STEPS = 10000;

function decodeBase64(text, ArrayType = Uint8Array) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return new ArrayType(bytes.buffer);
}

class Result {
  constructor(data) {
    this.data = data;
    this.corners = decodeBase64(data.corners, Float32Array); // x, y four times for each object, in image pixels
    this.scores = decodeBase64(data.scores, Uint16Array);
    this.classIds = decodeBase64(data.classIds, Uint16Array);
    this.memberships = decodeBase64(data.memberships, Uint32Array); // pairs of an object and a zone that holds it
    this.length = this.scores.length;
    this.foundClasses = [...new Set(this.classIds)].sort((a, b) => a - b);
    this.lowestScore = 0;
    this.classShown = data.classes.map(() => true);
    this.shown = new Uint8Array(this.length);
    this.applyFilters();
  }

  /** Marks the objects that pass the filters, and counts them by class, in all and for each zone. */
  applyFilters() {
    const { scores, classIds, classShown, memberships, shown, data } = this;
    const lowest = Math.round(this.lowestScore * SCORE_STEPS);
    this.classCounts = new Uint32Array(data.classes.length);
    this.zoneCounts = data.zones.map(() => new Uint32Array(data.classes.length));
    this.total = 0;
    for (let row = 0; row < this.length; row++) {
      const passes = scores[row] >= lowest;
      shown[row] = passes && classShown[classIds[row]];
      this.classCounts[classIds[row]] += passes; // a hidden class still says how many it would show
      this.total += shown[row];
    }
    for (let i = 0; i < memberships.length; i += 2) {
      const row = memberships[i];
      this.zoneCounts[memberships[i + 1]][classIds[row]] += shown[row];
    }
  }

  /** Each object's GeoJSON feature, as text. They are unpacked only when first needed. */
  features() {
    this.unpacked ??= new Response(
      new Blob([decodeBase64(this.data.features)]).stream().pipeThrough(new DecompressionStream("gzip")),
    ).text().then((text) => text.split("\n", this.length));
    return this.unpacked;
  }

  /** The smallest shown object within `reach` image pixels of a point, or null. */
  objectAt(x, y, reach) {
    const c = this.corners;
    let best = null;
    let bestArea = Infinity;
    for (let row = 0, i = 0; row < this.length; row++, i += 8) {
      if (!this.shown[row]) continue;
      const dx = x - (c[i] + c[i + 4]) / 2;
      const dy = y - (c[i + 1] + c[i + 5]) / 2;
      let area = 1;
      for (let corner = i + 2; corner < i + 8; corner += 4) { // the two sides that meet at the first corner
        const sideX = c[corner] - c[i];
        const sideY = c[corner + 1] - c[i + 1];
        const side = Math.sqrt(sideX * sideX + sideY * sideY);
        area *= Math.abs(dx * sideX + dy * sideY) / side <= side / 2 + reach ? side : Infinity;
      }
      if (area < bestArea) [best, bestArea] = [row, area];
    }
    return best;
  }
}
