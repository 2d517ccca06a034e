"""The camera's own motion, from how the ground moves in the picture."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from skysift.analysis.tracking.homography import map_points, normalised
from skysift.core.boxes import Floats, Image, to_corners

WORKING_SIDE = 640
"""Frames are halved until their long side is at most this. Other lengths here are in those smaller pixels."""
MAX_FEATURES = 120
MIN_INLIERS = 10
MIN_INLIER_SHARE = 0.3
INLIER_DISTANCE = 1.0
RENEW_BELOW = 0.6
"""A new keyframe is taken when less than this share of the last one's features is found."""
RETRIES = 4
"""A keyframe is given up after this many frames in a row fail to fit it. One blurred frame does not cost it."""
STILL_DIFFERENCE = 2
"""In grey levels: the most by which featureless ground differs between two frames of a camera that keeps still."""
PERSPECTIVE_GAIN = 1.25
"""How many times better a homography must fit than a similarity. Needless perspective makes a long flight drift."""
MAX_AREA_CHANGE = 4.0
FLOW_WINDOW = 13
OBJECT_MARGIN = 10
"""Added to the sides of detected objects, which may move, when features are chosen."""


@dataclass(frozen=True)
class _Keyframe:
    grey: Image
    features: Floats
    """(N, 2) corners on the ground."""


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
        self._first: _Keyframe | None = None
        # These three are between the shrunk frames.
        self._from_first: Floats = np.eye(3)
        self._from_keyframe: Floats = np.eye(3)
        self._step: Floats = np.eye(3)

    def update(self, pixels: Image, boxes: Floats) -> Floats:
        """Takes the next RGB frame and its (N, 5) objects. Returns the homography from the frame before to this one."""
        grey, factor = _shrunk(pixels)
        if self._first is None:
            self._first = self._keyframe = _keyframe(grey, boxes, factor)
            return np.eye(3)
        pose, share = _register(self._keyframe, grey, self._step @ self._from_keyframe)
        if pose is None and len(self._keyframe.features) >= MIN_INLIERS:
            pose, share = _register(self._keyframe, grey, _shifted_to_fit(self._keyframe, grey, self._from_keyframe))
        self.is_lost = pose is None and _has_changed(self._keyframe.grey, grey)
        self._failures = self._failures + 1 if pose is None else 0
        pose = self._from_keyframe if pose is None else pose
        self._step = normalised(pose @ np.linalg.inv(self._from_keyframe))
        self._from_keyframe, self._from_first = pose, normalised(self._step @ self._from_first)
        if self._failures % RETRIES == 0 and share < RENEW_BELOW:
            direct, _ = _register(self._first, grey, self._from_first)  # undoes the drift, if that ground is in view
            self._from_first = self._from_first if direct is None else direct
            self._keyframe, self._from_keyframe = _keyframe(grey, boxes, factor), np.eye(3)
        # OpenCV counts from the centre of the first pixel, and boxes from its corner.
        enlarge = np.array([[factor, 0, factor / 2], [0, factor, factor / 2], [0, 0, 1]])
        self.to_first_frame = enlarge @ np.linalg.inv(enlarge @ self._from_first)
        return enlarge @ self._step @ np.linalg.inv(enlarge)


def _shrunk(pixels: Image) -> tuple[Image, int]:
    """A grey copy, and how many times smaller it is."""
    halvings = max(math.ceil(math.log2(max(pixels.shape[:2]) / WORKING_SIDE)), 0)
    halvings = min(halvings, int(math.log2(min(pixels.shape[:2]))))
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    for _ in range(halvings):  # OpenCV has a fast path for exact halves
        height, width = grey.shape[0] // 2, grey.shape[1] // 2
        grey = cv2.resize(grey[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    return np.asarray(grey, np.uint8), 2**halvings


def _keyframe(grey: Image, boxes: Floats, factor: int) -> _Keyframe:
    ground = np.zeros_like(grey)
    ground[FLOW_WINDOW // 2 : -FLOW_WINDOW // 2, FLOW_WINDOW // 2 : -FLOW_WINDOW // 2] = 1
    grown = boxes / (factor, factor, factor, factor, 1) + (0, 0, OBJECT_MARGIN, OBJECT_MARGIN, 0)
    for corners in to_corners(grown[grown[:, 2:4].max(1) < min(grey.shape) / 2]):  # larger things are scenery
        cv2.fillConvexPoly(ground, corners.astype(np.int32), 0)
    # Spread out, so that no one bright roof or caption holds most of them.
    spacing = math.sqrt(grey.size / MAX_FEATURES) / 2
    features = cv2.goodFeaturesToTrack(grey, MAX_FEATURES, 0.003, spacing, mask=ground)
    return _Keyframe(grey, np.empty((0, 2), np.float32) if features is None else features.reshape(-1, 2))


def _register(keyframe: _Keyframe, grey: Image, guess: Floats) -> tuple[Floats | None, float]:
    """The homography from the keyframe to `grey`, or None; and the share of the keyframe's features that agree."""
    expected, size = map_points(guess, keyframe.features), grey.shape[::-1]
    features = keyframe.features[((expected > 0) & (expected < size)).all(1)]
    if len(features) < MIN_INLIERS:
        return None, 0.0
    # Optical flow finds only shifts, so the turn and scale that are expected are undone first.
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpPerspective(grey, guess, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    window, criteria = (FLOW_WINDOW, FLOW_WINDOW), (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02)
    moved, status, _ = cv2.calcOpticalFlowPyrLK(
        keyframe.grey, aligned, features, features.copy(), winSize=window, maxLevel=2, criteria=criteria
    )
    followed = status.ravel() == 1
    pose, inliers = _fit(features[followed], map_points(guess, moved[followed].astype(np.float64)))
    if pose is None or inliers < max(MIN_INLIERS, MIN_INLIER_SHARE * len(features)):
        return None, 0.0
    if not 1 / MAX_AREA_CHANGE < np.linalg.det((pose @ np.linalg.inv(guess))[:2, :2]) < MAX_AREA_CHANGE:
        return None, 0.0
    return pose, inliers / len(keyframe.features)


def _fit(before: Floats, after: Floats) -> tuple[Floats | None, int]:
    """The simplest motion that takes most points of `before` to `after`, and how many it takes."""
    if len(before) < MIN_INLIERS:
        return None, 0
    homography, mask = cv2.findHomography(before, after, cv2.RANSAC, INLIER_DISTANCE, maxIters=300)
    if homography is None or mask.sum() < MIN_INLIERS:
        return None, 0
    before, after = before[mask.ravel() == 1].astype(np.float64), after[mask.ravel() == 1]
    # As complex numbers, a similarity is the straight line `after = factor * before + shift`.
    source, target = before @ (1, 1j), after @ (1, 1j)
    (factor, shift), *_ = np.linalg.lstsq(np.column_stack([source, np.ones(len(source))]), target)
    similarity = np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag], [0, 0, 1]])
    errors = [np.linalg.norm(map_points(motion, before) - after) for motion in (similarity, homography)]
    return normalised(homography if errors[0] > PERSPECTIVE_GAIN * errors[1] else similarity), len(before)


def _has_changed(before: Image, after: Image) -> bool:
    smooth = [cv2.blur(grey, (5, 5)) for grey in (before, after)]  # less the sensor's noise
    return bool(np.median(cv2.absdiff(*smooth)) > STILL_DIFFERENCE)


def _shifted_to_fit(keyframe: _Keyframe, grey: Image, pose: Floats) -> Floats:
    """`pose`, corrected for a jolt that is too large for optical flow."""
    size = grey.shape[::-1]
    expected = cv2.warpPerspective(keyframe.grey, pose, size, borderMode=cv2.BORDER_REPLICATE)
    window = cv2.createHanningWindow(size, cv2.CV_32F)
    (x, y), _ = cv2.phaseCorrelate(expected.astype(np.float32), grey.astype(np.float32), window)
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]]) @ pose
