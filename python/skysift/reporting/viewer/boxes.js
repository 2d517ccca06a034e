// Draws the boxes. A canvas strokes only about a thousand in one frame's time, so a crowd is plotted pixel by pixel.

const MAX_STROKED = 1200;
const DOT_SIZE = 4; // screen pixels across a box below which it is drawn as a dot
const MAX_PLOTTED_SIZE = 96; // screen pixels across a box above which it is always stroked

class Boxes {
  constructor(result) {
    this.result = result;
    this.rows = new Uint32Array(result.length);
    this.sizes = new Float32Array(result.length); // each box's diagonal, in image pixels
    const c = result.corners;
    for (let row = 0, i = 0; row < result.length; row++, i += 8) {
      this.sizes[row] = Math.hypot(c[i + 4] - c[i], c[i + 5] - c[i + 1]);
    }
    const opaque = result.data.classes.flatMap(({ colour }) => [...colour, 255]);
    this.pixelColours = new Uint32Array(Uint8Array.from(opaque).buffer);
    this.plot = document.createElement("canvas");
  }

  draw(context, view) {
    let rows = this.rowsIn(view);
    if (rows.length > MAX_STROKED) rows = this.plotCrowd(context, view, rows);
    const paths = new Map();
    for (const row of rows) {
      const classId = this.result.classIds[row];
      if (!paths.has(classId)) paths.set(classId, { path: new Path2D(), size: 0, count: 0 });
      const entry = paths.get(classId);
      this.trace(entry.path, view, row);
      entry.size += this.sizes[row] * view.scaleX;
      entry.count += 1;
    }
    for (const [classId, { path, size, count }] of paths) {
      context.strokeStyle = `rgb(${this.result.data.classes[classId].colour})`;
      context.lineWidth = Math.min(2.5, 1 + size / count / 50); // thin, where objects are small
      context.stroke(path);
    }
  }

  /** Adds an object's outline to a path. One that would be too small to see is enlarged. */
  trace(path, view, row) {
    const c = this.result.corners.subarray(8 * row, 8 * row + 8);
    const [middleX, middleY] = [(c[0] + c[4]) / 2, (c[1] + c[5]) / 2];
    const growth = Math.max(1, DOT_SIZE / (this.sizes[row] * view.scaleX));
    for (let i = 0; i <= 8; i += 2) {
      const [x, y] = view.toScreen(middleX + (c[i % 8] - middleX) * growth, middleY + (c[(i + 1) % 8] - middleY) * growth);
      if (i === 0) path.moveTo(x, y);
      else path.lineTo(x, y);
    }
  }

  rowsIn(view) {
    const { corners, shown, length } = this.result;
    const [left, top, right, bottom] = view.visible;
    let count = 0;
    for (let row = 0; row < length; row++) {
      const x = corners[8 * row];
      const y = corners[8 * row + 1];
      const size = this.sizes[row];
      if (shown[row] && x > left - size && x < right + size && y > top - size && y < bottom + size) {
        this.rows[count++] = row;
      }
    }
    return this.rows.subarray(0, count);
  }

  /** Plots the small boxes among `rows`, and returns the others. */
  plotCrowd(context, view, rows) {
    const { width, height, scaleX, scaleY } = view;
    const { corners, classIds } = this.result;
    const [left, top] = view.visible;
    if (this.image?.width !== width || this.image?.height !== height) {
      [this.plot.width, this.plot.height] = [width, height];
      this.image = new ImageData(width, height);
    }
    const pixels = new Uint32Array(this.image.data.buffer).fill(0);
    const line = (x0, y0, x1, y1, colour) => {
      const steps = Math.ceil(Math.max(Math.abs(x1 - x0), Math.abs(y1 - y0)));
      const stepX = (x1 - x0) / steps;
      const stepY = (y1 - y0) / steps;
      for (let step = 0, x = x0, y = y0; step < steps; step++, x += stepX, y += stepY) {
        if (x >= 0 && x < width && y >= 0 && y < height) pixels[(y | 0) * width + (x | 0)] = colour;
      }
    };
    const screenX = (i) => (corners[i] - left) * scaleX;
    const screenY = (i) => (corners[i + 1] - top) * scaleY;
    const large = [];
    for (const row of rows) {
      const size = this.sizes[row] * scaleX;
      const colour = this.pixelColours[classIds[row]];
      const first = 8 * row;
      if (size > MAX_PLOTTED_SIZE) {
        large.push(row);
      } else if (size < DOT_SIZE) {
        const x = (screenX(first) + screenX(first + 4)) >> 1;
        const y = (screenY(first) + screenY(first + 4)) >> 1;
        line(x, y, x + 2, y, colour);
        line(x, y + 1, x + 2, y + 1, colour);
      } else {
        for (let side = 0; side < 8; side += 2) {
          const next = first + ((side + 2) % 8);
          line(screenX(first + side), screenY(first + side), screenX(next), screenY(next), colour);
        }
      }
    }
    this.plot.getContext("2d").putImageData(this.image, 0, 0);
    context.drawImage(this.plot, 0, 0);
    return large;
  }
}
