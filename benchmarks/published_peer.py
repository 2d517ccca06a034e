"""Ultralytics' published DOTA weights, as a third party's INT8 export, run by OpenVINO."""

from itertools import product
from pathlib import Path

import cv2
import numpy as np

from skysift import Detections, ops
from skysift.core.telemetry import import_openvino

SIDE, OVERLAP, PADDING, SCORE = 1024, 200, 114, 0.25
CLASSES = (
    *("plane", "ship", "storage-tank", "baseball-diamond", "tennis-court", "basketball-court", "ground-track-field"),
    *("harbor", "bridge", "vehicle", "small-vehicle", "helicopter", "roundabout", "soccer-field", "swimming-pool"),
)
"""In DOTAv1's order. Large and small vehicles both count as `vehicle`."""


class PublishedPeer:
    def __init__(self, file: Path) -> None:
        self._network = import_openvino().Core().compile_model(file, "CPU")

    def resized(self, image: np.ndarray) -> Detections:
        """The whole image, with its long side brought to 1024 px."""
        zoom = SIDE / max(image.shape[:2])
        view = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR if zoom > 1 else cv2.INTER_AREA)
        return _merged(self._rows(view) / (zoom, zoom, zoom, zoom, 1, 1, 1))

    def tiled(self, image: np.ndarray) -> Detections:
        """At full resolution, in overlapping tiles."""
        tops, lefts = (
            np.linspace(0, max(length - SIDE, 0), -(-max(length - SIDE, 0) // (SIDE - OVERLAP)) + 1).astype(int)
            for length in image.shape[:2]
        )
        parts = [
            self._rows(image[y : y + SIDE, x : x + SIDE]) + np.pad([x, y], (0, 5)) for y, x in product(tops, lefts)
        ]
        return _merged(np.concatenate(parts))

    def _rows(self, part: np.ndarray) -> np.ndarray:
        """(N, 7) cx, cy, w, h, score, class and angle."""
        tile = np.full((1, SIDE, SIDE, 3), PADDING / 255, np.float32)
        tile[0, : part.shape[0], : part.shape[1]] = part / np.float32(255)
        rows = self._network(tile)[0][0] * (SIDE, SIDE, SIDE, SIDE, 1, 1, 1)
        return rows[rows[:, 4] >= 0.01]


def _merged(rows: np.ndarray) -> Detections:
    class_ids = rows[:, 5].round().astype(int)
    class_ids[class_ids == CLASSES.index("small-vehicle")] = CLASSES.index("vehicle")
    found = Detections(np.column_stack([rows[:, :2], np.abs(rows[:, 2:4]), rows[:, 6]]), rows[:, 4], class_ids, CLASSES)
    return found[ops.nms(found.boxes, found.scores, found.class_ids, 0.45, "iou")]
