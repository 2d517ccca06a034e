"""The camera's own motion, from how the ground moves in the picture."""

from __future__ import annotations

import math

import cv2
import numpy as np

from skysift.analysis.tracking.homography import normalised
from skysift.analysis.tracking.registration import MIN_INLIERS, Keyframe
from skysift.core.boxes import Floats, Image

WORKING_PIXELS = 240_000
"""Frames are halved until they have no more than this."""
DETAIL_SIDE = 101
"""The local mean is over a square of this side, so large that a passing car hardly changes it."""
DETAIL_GAIN = 2
"""Faint marks on a road gain, while a white car clips."""
RENEW_BELOW = 0.6
"""A new keyframe is taken when less than this share of the last one's features is found."""
RETURNED_FROM = 0.45
"""With this share of the first frame's features in view, it is used again, which undoes the drift since."""
RETRIES = 4
"""A keyframe is given up after this many frames in a row fail to fit it. One blurred frame does not cost it."""
STILL_DIFFERENCE = 2
"""In grey levels: the most by which featureless ground differs between two frames of a camera that keeps still."""


class CameraMotion:
    """Registers each frame to a keyframe, rather than to the one before, so that a hovering camera does not drift.

    Attributes:
        to_first_frame: The homography from the latest frame's pixels to the first frame's.
        is_lost: The picture has changed in a way that no motion of the camera explains, as over waves or at a cut.
    """

    def __init__(self) -> None:
        self.to_first_frame: Floats = np.eye(3)
        self.is_lost = False
        self._failures = 0
        self._first: Keyframe | None = None
        # These three are between the shrunk frames.
        self._from_first: Floats = np.eye(3)
        self._from_keyframe: Floats = np.eye(3)
        self._step: Floats = np.eye(3)

    def update(self, pixels: Image, boxes: Floats) -> Floats:
        """Takes the next RGB frame and its (N, 5) objects. Returns the homography from the frame before to this one."""
        grey, factor = _shrunk(pixels)
        boxes = boxes / (factor, factor, factor, factor, 1)
        if self._first is None:
            self._first = self._keyframe = Keyframe.of(grey, boxes)
            return np.eye(3)
        pose, share = self._keyframe.register(grey, self._step @ self._from_keyframe)
        if pose is None and len(self._keyframe.features) >= MIN_INLIERS:
            pose, share = self._keyframe.register(grey, self._keyframe.shifted_to_fit(grey, self._from_keyframe))
        self.is_lost = pose is None and _has_changed(self._keyframe.grey, grey)
        self._failures = self._failures + 1 if pose is None else 0
        pose = self._from_keyframe if pose is None else pose
        self._step = normalised(pose @ np.linalg.inv(self._from_keyframe))
        self._from_keyframe, self._from_first = pose, normalised(self._step @ self._from_first)
        if self._failures % RETRIES == 0 and share < RENEW_BELOW:
            direct, share = self._first.register(grey, self._from_first)
            if direct is not None and share >= RETURNED_FROM:
                self._from_first = direct
            self._keyframe, self._from_keyframe = Keyframe.of(grey, boxes), np.eye(3)
        # OpenCV counts from the centre of the first pixel, and boxes from its corner.
        enlarge = np.array([[factor, 0, factor / 2], [0, factor, factor / 2], [0, 0, 1]])
        self.to_first_frame = enlarge @ np.linalg.inv(enlarge @ self._from_first)
        return enlarge @ self._step @ np.linalg.inv(enlarge)


def _shrunk(pixels: Image) -> tuple[Image, int]:
    """A grey copy less its local mean, which clouds and exposure change; and how many times smaller it is."""
    halvings = max(math.ceil(math.log(pixels.shape[0] * pixels.shape[1] / WORKING_PIXELS, 4)), 0)
    halvings = min(halvings, int(math.log2(min(pixels.shape[:2]))))
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    for _ in range(halvings):  # OpenCV has a fast path for exact halves
        height, width = grey.shape[0] // 2, grey.shape[1] // 2
        grey = cv2.resize(grey[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    grey = cv2.addWeighted(grey, DETAIL_GAIN, cv2.blur(grey, (DETAIL_SIDE, DETAIL_SIDE)), -DETAIL_GAIN, 128)
    return np.asarray(grey, np.uint8), 2**halvings


def _has_changed(before: Image, after: Image) -> bool:
    smooth = [cv2.blur(grey, (5, 5)) for grey in (before, after)]  # less the sensor's noise
    return bool(np.median(cv2.absdiff(*smooth)) > STILL_DIFFERENCE * DETAIL_GAIN)
