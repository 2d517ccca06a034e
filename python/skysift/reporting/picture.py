"""Detections drawn on their image, with a legend."""

from __future__ import annotations

import colorsys
import math
from contextlib import closing

import cv2
import numpy as np

from skysift.core.boxes import Image, to_corners
from skysift.core.detections import Detections
from skysift.core.origin import Origin
from skysift.errors import OutputError
from skysift.imagery.images import open_raster

MAX_SIDE = 8192
"""A larger image is shrunk by a whole factor until it fits."""
MIN_BOX_SIDE = 3
"""In the picture's pixels: a box that would be too small to see is drawn this large."""
_STRIP_PIXELS = 8_000_000  # read at one time
_FRACTION_BITS = 4  # OpenCV draws at fixed-point coordinates
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_PAPER = 24


def to_picture(found: Detections, extension: str) -> bytes:
    """The legend is below the image."""
    origin = _origin(found)
    shrink = math.ceil(max(origin.width, origin.height) / MAX_SIDE)
    height, width = math.ceil(origin.height / shrink), math.ceil(origin.width / shrink)
    legend = _legend(found, width, max(1.0, max(height, width) / 1600))
    picture = np.full((height + len(legend), max(width, legend.shape[1]), 3), _PAPER, np.uint8)
    _fill(picture[:height, :width], origin, shrink)
    _outline(picture[:height], found, shrink)
    picture[height:, : legend.shape[1]] = legend
    return cv2.imencode(extension, cv2.cvtColor(picture, cv2.COLOR_RGB2BGR, picture))[1].tobytes()


def to_frame(found: Detections) -> Image:
    """The image at its own size, with the legend over its top left corner."""
    origin = _origin(found)
    frame = np.empty((origin.height, origin.width, 3), np.uint8)
    _fill(frame, origin, 1)
    _outline(frame, found, 1)
    legend = _legend(found, origin.width, max(0.75, origin.width / 1600))[: origin.height // 4, : origin.width]
    frame[: len(legend), : legend.shape[1]] = legend
    return frame


def _origin(found: Detections) -> Origin:
    if found.origin is None:
        raise OutputError("these detections belong to no image, so there is nothing to draw them on")
    return found.origin


def _fill(canvas: Image, origin: Origin, shrink: int) -> None:
    """Copy the image to `canvas`, `shrink` times smaller."""
    step = max(1, _STRIP_PIXELS // (origin.width * shrink))
    with closing(open_raster(origin.image, origin.bands)) as raster:
        for top in range(0, len(canvas), step):
            rows = raster.rows(top * shrink, min((top + step) * shrink, origin.height))
            if shrink > 1:
                whole = cv2.copyMakeBorder(
                    rows, 0, -len(rows) % shrink, 0, -origin.width % shrink, cv2.BORDER_REPLICATE
                )
                size = whole.shape[1] // shrink, len(whole) // shrink
                rows = np.asarray(cv2.resize(whole, size, interpolation=cv2.INTER_AREA), np.uint8)
            canvas[top : top + step] = rows


def _outline(canvas: Image, found: Detections, shrink: int) -> None:
    boxes = found.boxes / (shrink, shrink, shrink, shrink, 1)
    boxes[:, 2:4] = boxes[:, 2:4].clip(MIN_BOX_SIDE)
    # Boxes count from pixels' corners, OpenCV from their centres.
    outlines = np.rint((to_corners(boxes) - 0.5) * 2**_FRACTION_BITS).astype(np.int32)
    boldest = max(2, round(max(canvas.shape) / 1600))
    for class_id in np.unique(found.class_ids):
        chosen = found.class_ids == class_id
        # Thin enough to leave the objects in sight, and their neighbours apart.
        thickness = int(np.clip(np.median(boxes[chosen, 2:4].min(1)) / 10, 1, boldest))
        cv2.polylines(canvas, list(outlines[chosen]), True, _colour(class_id), thickness, cv2.LINE_AA, _FRACTION_BITS)


def _colour(class_id: int) -> tuple[int, ...]:
    """Bright hues a golden angle apart, so that any number of classes stay distinct."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((0.05 + 0.382 * class_id) % 1, 0.85, 1))


def _legend(found: Detections, width: int, scale: float) -> Image:
    """Counts by class, in lines that fit `width` if each entry does."""
    size, thickness, gap, line = 0.6 * scale, round(scale), round(10 * scale), round(26 * scale)
    entries, x, y, right = [], gap, line, 0
    for name, count in found.counts().items():
        text = f"{name}: {count}"
        text_width = cv2.getTextSize(text, _FONT, size, thickness)[0][0]
        if x > gap and x + text_width + gap > width:
            x, y = gap, y + line
        entries.append((text, (x, y), _colour(found.class_names.index(name))))
        x, right = x + text_width + 2 * gap, max(right, x + text_width + gap)
    legend = np.full((y + gap if entries else 0, right, 3), _PAPER, np.uint8)
    for text, position, colour in entries:
        cv2.putText(legend, text, position, _FONT, size, colour, thickness, cv2.LINE_AA)
    return legend
