"""Detections drawn on their image, with the zones, a scale bar and a legend."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from skysift.core.boxes import Floats, Image, Integers, to_corners
from skysift.core.detections import Detections
from skysift.reporting.backdrop import MAX_SIDE, Backdrop, read_windows, shrunk
from skysift.reporting.colours import Colour, class_colour

MIN_BOX_SIDE = 3
"""In the picture's pixels: a box that would be too small to see is drawn this large."""
_PLAIN_SIDE = 1600  # pixels; in a larger picture, text and lines grow in proportion
_MIN_LABELLED_ZONE = 48  # pixels across; a name would hide a smaller zone
_FRACTION_BITS = 4  # OpenCV draws at fixed-point coordinates
_FONT, _FONT_SIZE = cv2.FONT_HERSHEY_SIMPLEX, 0.6
_PAPER, _INK = (24, 24, 24), (255, 255, 255)


def to_picture(
    found: Detections, extension: str, colours: Sequence[Colour] | None = None, max_side: int = MAX_SIDE
) -> bytes:
    """Draw the boxes on their image, with counts by class below it.

    Args:
        found: The results of one image, or of several, which are shown as a mosaic.
        extension: `.png` or `.jpg`.
        colours: One for each of `found.class_names`.
        max_side: A larger image is shrunk by a whole factor until it fits.

    Raises:
        OutputError: The detections belong to no image.
        InputError: The image can no longer be read.
    """
    colours, backdrop = colours or _colours(found), Backdrop.of(found)
    picture = _draw(backdrop, found.class_ids, colours, math.ceil(max(backdrop.window.shape) / max_side))
    height, width = picture.shape[:2]
    legend = _legend(_counts(found, colours), width, max(1.0, max(height, width) / _PLAIN_SIDE))
    margins = (0, len(legend)), (0, max(0, legend.shape[1] - width)), (0, 0)
    picture = np.pad(picture, margins, constant_values=_PAPER[0])
    picture[height:, : legend.shape[1]] = legend
    return cv2.imencode(extension, cv2.cvtColor(picture, cv2.COLOR_RGB2BGR, picture))[1].tobytes()


def to_frame(found: Detections, legend: Mapping[str, Colour] | None = None) -> Image:
    """The image at its own size, with a legend over its top left corner: by default, the counts by class."""
    colours = _colours(found)
    frame = _draw(Backdrop.of(found), found.class_ids, colours, 1)
    draw_legend(frame, _counts(found, colours) if legend is None else legend)
    return frame


def draw_legend(frame: Image, entries: Mapping[str, Colour]) -> None:
    """Draw coloured texts over the top left corner of a frame."""
    height, width = frame.shape[:2]
    strip = _legend(entries, width, max(0.75, width / _PLAIN_SIDE))[: height // 4, :width]
    frame[: len(strip), : strip.shape[1]] = strip


def draw_lines(canvas: Image, lines: Sequence[Floats], colour: Colour, thickness: int, closed: bool = False) -> None:
    """Draw smooth lines through (M, 2) points, which count from pixels' corners as boxes do."""
    fixed_point = [np.rint((line - 0.5) * 2**_FRACTION_BITS).astype(np.int32) for line in lines]
    cv2.polylines(canvas, fixed_point, closed, colour, thickness, cv2.LINE_AA, _FRACTION_BITS)


def draw_label(canvas: Image, text: str, x: float, y: float, scale: float, colour: Colour = _INK) -> None:
    """Draw text on a dark patch whose bottom left corner is at (x, y), or as near as it fits."""
    (width, height), descent = cv2.getTextSize(text, _FONT, _FONT_SIZE * scale, max(1, round(scale)))
    pad = round(3 * scale)
    width, height = width + 2 * pad, height + descent + 2 * pad
    left, bottom = max(0, min(round(x), canvas.shape[1] - width)), min(max(round(y), height), len(canvas))
    cv2.rectangle(canvas, (left, bottom - height), (left + width, bottom), _PAPER, cv2.FILLED)
    start = left + pad, bottom - descent - pad
    cv2.putText(canvas, text, start, _FONT, _FONT_SIZE * scale, colour, max(1, round(scale)), cv2.LINE_AA)


def _colours(found: Detections) -> list[Colour]:
    return [class_colour(class_id) for class_id in range(len(found.class_names))]


def _counts(found: Detections, colours: Sequence[Colour]) -> dict[str, Colour]:
    return {f"{name}: {count}": colours[found.class_names.index(name)] for name, count in found.counts().items()}


def _draw(backdrop: Backdrop, class_ids: Integers, colours: Sequence[Colour], shrink: int) -> Image:
    (canvas,) = read_windows(backdrop.origin, [backdrop.window], shrink)
    offset, scale = shrunk(backdrop.window, shrink)[:2], max(1.0, max(canvas.shape) / _PLAIN_SIDE)
    boxes = backdrop.boxes / (shrink, shrink, shrink, shrink, 1) - (*offset, 0, 0, 0)
    placed = np.isfinite(boxes).all(1)
    _draw_boxes(canvas, boxes[placed], class_ids[placed], colours, max(2, round(scale)))
    for name, rings in backdrop.zones.outlines(backdrop.window).items() if backdrop.zones else ():
        rings = [ring / shrink - offset for ring in rings]
        draw_lines(canvas, rings, _PAPER, round(4 * scale))
        draw_lines(canvas, rings, _INK, round(2 * scale))
        if np.ptp(rings[0], axis=0).max() >= _MIN_LABELLED_ZONE * scale:
            x, y = min(rings[0].tolist(), key=sum)  # the top left corner
            draw_label(canvas, name, x, y, scale)
    if sides := backdrop.pixel_sides:
        _draw_scale_bar(canvas, sides[0] * shrink, scale)
    return canvas


def _draw_boxes(canvas: Image, boxes: Floats, class_ids: Integers, colours: Sequence[Colour], boldest: int) -> None:
    boxes[:, 2:4] = boxes[:, 2:4].clip(MIN_BOX_SIDE)
    for class_id in np.unique(class_ids):
        chosen = boxes[class_ids == class_id]
        # Thin enough to leave the objects in sight, and their neighbours apart.
        thickness = int(np.clip(np.median(chosen[:, 2:4].min(1)) / 10, 1, boldest))
        draw_lines(canvas, list(to_corners(chosen)), colours[class_id], thickness, closed=True)


def _draw_scale_bar(canvas: Image, metres_a_pixel: float, scale: float) -> None:
    """In the bottom left corner: 1, 2 or 5 times a power of ten, and at most a fifth of the picture's width."""
    longest = canvas.shape[1] / 5 * metres_a_pixel
    power = 10 ** math.floor(math.log10(longest))
    metres = max(step * power for step in (1, 2, 5) if step == 1 or step * power <= longest)
    left, bottom, tick = 12 * scale, len(canvas) - 12 * scale, 7 * scale
    right = left + metres / metres_a_pixel
    bar = np.array([(left, bottom - tick), (left, bottom), (right, bottom), (right, bottom - tick)])
    draw_lines(canvas, [bar], _PAPER, round(5 * scale))
    draw_lines(canvas, [bar], _INK, round(2 * scale))
    draw_label(canvas, f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m", left, bottom - 2 * tick, scale)


def _legend(entries: Mapping[str, Colour], width: int, scale: float) -> Image:
    """Coloured texts, in lines that fit `width` if each text does."""
    size, thickness, gap, line = _FONT_SIZE * scale, round(scale), round(10 * scale), round(26 * scale)
    places, x, y, right = [], gap, line, 0
    for text in entries:
        text_width = cv2.getTextSize(text, _FONT, size, thickness)[0][0]
        if x > gap and x + text_width + gap > width:
            x, y = gap, y + line
        places.append((x, y))
        x, right = x + text_width + 2 * gap, max(right, x + text_width + gap)
    legend = np.full((y + gap if entries else 0, right, 3), _PAPER, np.uint8)
    for (text, colour), place in zip(entries.items(), places, strict=True):
        cv2.putText(legend, text, place, _FONT, size, colour, thickness, cv2.LINE_AA)
    return legend
