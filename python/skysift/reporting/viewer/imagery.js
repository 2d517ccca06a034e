// Draws the image from its tiles. A tile is decoded when it first comes into view.

const MAX_BLUR = 1.3; // screen pixels for one pixel of a tile, beyond which finer tiles are wanted

class Imagery {
  constructor(tiles, onLoad) {
    this.onLoad = onLoad;
    this.levels = []; // the tiles of each scale, coarsest first
    for (const tile of tiles) {
      if (this.levels.at(-1)?.[0].shrink !== tile.shrink) this.levels.push([]);
      this.levels.at(-1).push(tile);
    }
  }

  draw(context, view) {
    const [left, top, right, bottom] = view.visible;
    let drawn = [];
    for (const level of this.levels) {
      const inView = level.filter(({ window: w }) => w[0] < right && w[2] > left && w[1] < bottom && w[3] > top);
      const ready = inView.filter((tile) => this.load(tile));
      const { whole, shrink } = level[0];
      drawn = whole && ready.length === inView.length ? ready : drawn.concat(ready); // coarser tiles fill the gaps
      if (shrink * view.scaleX * devicePixelRatio <= MAX_BLUR) break;
    }
    // Edges are rounded to the screen's pixels, or the background would show between tiles.
    const snap = (value) => Math.round(value * devicePixelRatio) / devicePixelRatio;
    for (const { image, window } of drawn) {
      const [x0, y0] = view.toScreen(window[0], window[1]).map(snap);
      const [x1, y1] = view.toScreen(window[2], window[3]).map(snap);
      context.drawImage(image, x0, y0, x1 - x0, y1 - y0);
    }
  }

  /** Whether the tile is ready to draw. */
  load(tile) {
    if (!tile.image) {
      tile.image = new Image();
      tile.image.onload = this.onLoad;
      tile.image.src = `data:image/jpeg;base64,${tile.jpeg}`;
    }
    return tile.image.complete && tile.image.naturalWidth > 0;
  }
}
