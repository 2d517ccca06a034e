// The map: which part of the image is in view, and everything that is drawn there.

const MAX_SCALE = 16; // screen pixels for one of the image's
const FIT_MARGIN = 0.94;
const MIN_LABELLED_ZONE = 48; // screen pixels across
const BACKGROUND = "#10141a";
const LABEL_FONT = "600 13px system-ui, sans-serif";

/** Converts between the image's pixels and the screen's (CSS) pixels. Oblong pixels are shown as on the ground. */
class View {
  constructor(aspect) {
    Object.assign(this, { aspect, x: 0, y: 0, scaleX: 1, width: 1, height: 1 }); // (x, y) is in the middle
  }

  get scaleY() {
    return this.scaleX * this.aspect;
  }

  /** Left, top, right and bottom, in the image. */
  get visible() {
    return [...this.toImage(0, 0), ...this.toImage(this.width, this.height)];
  }

  toScreen(x, y) {
    return [(x - this.x) * this.scaleX + this.width / 2, (y - this.y) * this.scaleY + this.height / 2];
  }

  toImage(x, y) {
    return [(x - this.width / 2) / this.scaleX + this.x, (y - this.height / 2) / this.scaleY + this.y];
  }

  scaleToFit([left, top, right, bottom]) {
    return FIT_MARGIN * Math.min(this.width / (right - left), this.height / (bottom - top) / this.aspect);
  }
}

class ImageMap {
  constructor(canvas) {
    this.canvas = canvas;
    this.context = canvas.getContext("2d", { alpha: false });
    this.view = new View(1);
    this.showBoxes = true;
    new ResizeObserver(() => this.resize()).observe(canvas);
  }

  show(result) {
    const { pixelSides, tiles, zones, window } = result.data;
    this.result = result;
    this.selected = null;
    this.imagery = new Imagery(tiles, () => this.redraw());
    this.boxes = new Boxes(result);
    this.zoneBounds = zones.map(({ rings }) => boundsOf(rings.flat()));
    this.view.aspect = pixelSides ? pixelSides[1] / pixelSides[0] : 1;
    this.resize();
    this.fit(window);
  }

  resize() {
    const { canvas, view } = this;
    [view.width, view.height] = [Math.max(1, canvas.clientWidth), Math.max(1, canvas.clientHeight)];
    [canvas.width, canvas.height] = [view.width, view.height].map((side) => Math.round(side * devicePixelRatio));
    this.draw();
  }

  fit(bounds) {
    this.view.scaleX = Math.min(MAX_SCALE, this.view.scaleToFit(bounds));
    [this.view.x, this.view.y] = [(bounds[0] + bounds[2]) / 2, (bounds[1] + bounds[3]) / 2];
    this.redraw();
  }

  /** Moves the image by screen pixels, but never out of sight. */
  pan(dx, dy) {
    if (!this.result) return;
    const { view } = this;
    const [left, top, right, bottom] = this.result.data.window;
    view.x = Math.min(right, Math.max(left, view.x - dx / view.scaleX));
    view.y = Math.min(bottom, Math.max(top, view.y - dy / view.scaleY));
    this.redraw();
  }

  /** Zooms about a point of the screen. */
  zoom(factor, x = this.view.width / 2, y = this.view.height / 2) {
    if (!this.result) return;
    const { view } = this;
    const anchor = view.toImage(x, y);
    view.scaleX = Math.min(MAX_SCALE, Math.max(view.scaleToFit(this.result.data.window) / 2, view.scaleX * factor));
    const [movedX, movedY] = view.toScreen(...anchor);
    this.pan(x - movedX, y - movedY);
  }

  /** Draws once before the next frame, however often it is asked. */
  redraw() {
    this.pending ??= requestAnimationFrame(() => {
      this.pending = null;
      this.draw();
    });
  }

  draw() {
    const { context, view } = this;
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.fillStyle = BACKGROUND;
    context.fillRect(0, 0, view.width + 1, view.height + 1);
    if (!this.result) return;
    this.imagery.draw(context, view);
    if (this.result.data.zones.length) this.dimOutsideZones();
    if (this.showBoxes) this.boxes.draw(context, view);
    if (this.selected !== null) {
      const path = new Path2D();
      this.boxes.trace(path, view, this.selected);
      this.strokeInWhite(path, 3);
    }
    this.drawZones();
    if (this.result.data.pixelSides) this.drawScaleBar(this.result.data.pixelSides[0] / view.scaleX);
  }

  traceRings(path, rings) {
    for (const ring of rings) {
      path.moveTo(...this.view.toScreen(...ring[0]));
      for (const point of ring) path.lineTo(...this.view.toScreen(...point));
    }
  }

  /** That ground was not searched. */
  dimOutsideZones() {
    const path = new Path2D();
    path.rect(0, 0, this.view.width + 1, this.view.height + 1);
    this.traceRings(path, this.result.data.searched);
    Object.assign(this.context, { fillStyle: `${BACKGROUND}70` }).fill(path, "evenodd");
  }

  drawZones() {
    const { view } = this;
    const path = new Path2D();
    const labels = [];
    this.result.data.zones.forEach(({ name, rings }, index) => {
      const bounds = this.zoneBounds[index];
      const [left, top, right, bottom] = [...view.toScreen(bounds[0], bounds[1]), ...view.toScreen(bounds[2], bounds[3])];
      if (!rings.length || right < 0 || bottom < 0 || left > view.width || top > view.height) return;
      this.traceRings(path, rings);
      if (Math.max(right - left, bottom - top) < MIN_LABELLED_ZONE) return;
      const topLeft = rings[0].reduce((a, b) => (b[0] + b[1] < a[0] + a[1] ? b : a));
      const count = this.result.zoneCounts[index].reduce((a, b) => a + b, 0);
      labels.push([`${name}  \u00b7  ${count.toLocaleString()}`, ...view.toScreen(...topLeft)]);
    });
    this.strokeInWhite(path, 1.5);
    for (const [text, x, y] of labels) this.drawLabel(text, x, y - 4);
  }

  /** A bar of 1, 2 or 5 times a power of ten metres. */
  drawScaleBar(metresAPixel) {
    const longest = 160 * metresAPixel;
    const power = 10 ** Math.floor(Math.log10(longest));
    const metres = ([5, 2].find((step) => step * power <= longest) ?? 1) * power;
    const [left, bottom] = [18, this.view.height - 18];
    this.strokeInWhite(new Path2D(`M${left} ${bottom - 7} v7 h${metres / metresAPixel} v-7`), 2);
    const [length, unit] = metres >= 1000 ? [metres / 1000, "km"] : [metres, "m"];
    this.drawLabel(`${length.toLocaleString()} ${unit}`, left + 6, bottom - 6);
  }

  /** With a dark edge, so that it shows on any ground. */
  strokeInWhite(path, width) {
    for (const [strokeStyle, lineWidth] of [["#000a", width + 2.5], ["#fff", width]]) {
      Object.assign(this.context, { strokeStyle, lineWidth }).stroke(path);
    }
  }

  /** Text on a dark patch whose bottom left corner is at (x, y). */
  drawLabel(text, x, y) {
    const context = Object.assign(this.context, { font: LABEL_FONT, fillStyle: `${BACKGROUND}d0` });
    context.fillRect(x, y - 22, context.measureText(text).width + 14, 22);
    context.fillStyle = "#fff";
    context.fillText(text, x + 7, y - 6);
  }
}

function boundsOf(points) {
  const widen = (b, [x, y]) => [Math.min(b[0], x), Math.min(b[1], y), Math.max(b[2], x), Math.max(b[3], y)];
  return points.reduce(widen, [Infinity, Infinity, -Infinity, -Infinity]);
}
