// Mouse, touch and keyboard on the map.

const CLICK_SLACK = 5; // screen pixels that a pointer may move and still click
const KEY_STEP = 80; // screen pixels
const WHEEL_DOUBLING = 300; // pixels of scrolling that double the scale
const LINE_HEIGHT = 33; // pixels, for a wheel that reports lines

/** `onClick` gets a point of the screen. */
function listenToGestures(map, onClick) {
  const { canvas } = map;
  const pointers = new Map();
  let travelled = 0;

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
    travelled = pointers.size > 1 ? Infinity : 0;
  });
  canvas.addEventListener("pointermove", ({ pointerId, offsetX: x, offsetY: y }) => {
    if (!pointers.has(pointerId)) return;
    const [lastX, lastY] = pointers.get(pointerId);
    const other = [...pointers].find(([id]) => id !== pointerId)?.[1];
    pointers.set(pointerId, [x, y]);
    travelled += Math.hypot(x - lastX, y - lastY);
    if (!other) return map.pan(x - lastX, y - lastY);
    const spread = (a, b) => Math.max(1, Math.hypot(a - other[0], b - other[1])); // two fingers pinch
    map.zoom(spread(x, y) / spread(lastX, lastY), ...other);
  });
  canvas.addEventListener("pointerup", (event) => {
    if (pointers.delete(event.pointerId) && travelled < CLICK_SLACK) onClick(event.offsetX, event.offsetY);
  });
  canvas.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("dblclick", (event) => map.zoom(2, event.offsetX, event.offsetY));

  const onWheel = (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? LINE_HEIGHT : 1);
    map.zoom(2 ** (-pixels / WHEEL_DOUBLING), event.offsetX, event.offsetY);
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });

  const keys = {
    "ArrowLeft": () => map.pan(KEY_STEP, 0),
    "ArrowRight": () => map.pan(-KEY_STEP, 0),
    "ArrowUp": () => map.pan(0, KEY_STEP),
    "ArrowDown": () => map.pan(0, -KEY_STEP),
    "+": () => map.zoom(2),
    "=": () => map.zoom(2),
    "-": () => map.zoom(0.5),
  };
  canvas.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
}
