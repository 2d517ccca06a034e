"""A frame's detections, made ready for tracking."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skysift import ops
from skysift.core.boxes import Floats, Image, Integers, bounds, half_axes
from skysift.core.detections import Detections

SAME_OBJECT_IOU = 0.5
"""Boxes that overlap this much are one object, whatever their classes."""
EDGE_PX = 2.0
"""A box that comes this close to the frame's edge may be cut by it."""
MIN_SIDE_PX = 0.01
"""A thinner box is a line, and a running mean of its width can round to 0."""
_SAMPLES = np.array([(along, across) for along in (-0.6, -0.2, 0.2, 0.6) for across in (-0.35, 0.35)])
"""Where a box's colour is read, in half lengths and half widths from its centre."""


@dataclass(frozen=True)
class Observations:
    """Each array has a row for each object."""

    size: tuple[int, int]
    """The frame's width and height."""
    boxes: Floats
    """With w >= h > 0."""
    scores: Floats
    class_ids: Integers
    colours: Floats
    """(N, 3) mean RGB."""
    is_strong: np.ndarray
    """The score reaches the class's threshold."""
    is_inside: np.ndarray
    """The box is clear of the frame's edges."""

    @classmethod
    def of(cls, found: Detections, thresholds: Floats, pixels: Image) -> Observations:
        is_strong = found.scores >= thresholds[found.class_ids]
        kept = ops.nms(found.boxes, found.scores + is_strong, np.zeros(len(found), int), SAME_OBJECT_IOU, "iou")
        kept = kept[found.boxes[kept, 2:4].min(1) > MIN_SIDE_PX]
        boxes = found.boxes[kept].astype(np.float64)
        tall = boxes[:, 3] > boxes[:, 2]
        boxes[tall] = boxes[tall][:, [0, 1, 3, 2, 4]] + (0, 0, 0, 0, np.pi / 2)

        size, extent = (pixels.shape[1], len(pixels)), bounds(boxes)
        is_inside = np.hstack([extent[:, :2], size - extent[:, 2:]]).min(1) > EDGE_PX
        points = np.clip(boxes[:, None, :2] + _SAMPLES @ half_axes(boxes), 0, np.subtract(size, 1)).astype(int)
        colours = pixels[points[..., 1], points[..., 0]].mean(1)
        return cls(size, boxes, found.scores[kept], found.class_ids[kept], colours, is_strong[kept], is_inside)
