"""The homography between two views of the ground, by optical flow. Lengths are in pixels of the shrunk frames."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from skysift.analysis.tracking.homography import map_points, normalised
from skysift.core.boxes import Floats, Image, Integers, to_corners

MAX_FEATURES = 60
"""On objects, and again near them. Those elsewhere fill the ground's up to twice this."""
MIN_INLIERS = 10
MIN_INLIER_SHARE = 0.25
INLIER_DISTANCE = 1.0
LEVEL_DISTANCE = 0.35
"""Features that follow one motion this closely are at one height."""
PERSPECTIVE_GAIN = 1.25
"""How many times better a homography must fit than a similarity. Needless perspective makes a long flight drift."""
PERSPECTIVE_SPREAD = 20.0
"""The least standard deviation of its features in any direction. Those along one road cannot fix a homography."""
MAX_AREA_CHANGE = 4.0
FLOW_WINDOW = 13
COARSE_HALVINGS = 2
SURE_SHARE = 0.5
"""A fit that this share of the features agrees with needs no search further afield."""
OBJECT_MARGIN = 5
"""Features keep this far from detected objects, which may move."""
ROAD_MARGIN = 14
"""Those within this of an object are likely to be on the road, and not on a roof or a tree."""
_ON_OBJECT, _NEAR_OBJECT, _ELSEWHERE = 1, 2, 3


@dataclass(frozen=True)
class Keyframe:
    grey: Image
    features: Floats
    """(N, 2) corners."""
    places: Integers
    """(N,) whether each is on an object, near one, or elsewhere."""

    @classmethod
    def of(cls, grey: Image, boxes: Floats) -> Keyframe:
        """`boxes` are the (N, 5) objects in the frame."""
        boxes, border = boxes[boxes[:, 2:4].max(1) < min(grey.shape) / 2], FLOW_WINDOW // 2  # larger ones are scenery
        regions = np.full_like(grey, _ELSEWHERE)
        for region, margin in (_NEAR_OBJECT, ROAD_MARGIN), (0, OBJECT_MARGIN):
            for corners in to_corners(boxes + 2 * margin * np.array([0, 0, 1, 1, 0])):
                cv2.fillConvexPoly(regions, corners.astype(np.int32), region)
        regions[:border] = regions[-border:] = regions[:, :border] = regions[:, -border:] = 0
        features = {_ON_OBJECT: boxes[:MAX_FEATURES, :2].astype(np.float32)}
        features[_NEAR_OBJECT] = near = _corners(grey, regions == _NEAR_OBJECT, MAX_FEATURES)
        features[_ELSEWHERE] = _corners(grey, regions == _ELSEWHERE, 2 * MAX_FEATURES - len(near))
        return cls(grey, np.vstack([*features.values()]), np.repeat([*features], [*map(len, features.values())]))

    def register(self, grey: Image, guess: Floats) -> tuple[Floats | None, float]:
        """The homography from the keyframe to `grey`, or None; and the share of the features that agree with it."""
        # Coarse flow reaches further, but passing cars drag it along, so it only ever improves the guess.
        pose, inliers, in_view = self._attempt(grey, guess, halvings=0)
        if inliers < SURE_SHARE * in_view and (rough := self._attempt(grey, guess, COARSE_HALVINGS)[0]) is not None:
            pose, inliers, in_view = max(
                (pose, inliers, in_view), self._attempt(grey, rough, 0), key=lambda fit: fit[1]
            )
        if pose is None or inliers < MIN_INLIER_SHARE * in_view:
            return None, 0.0
        if not 1 / MAX_AREA_CHANGE < np.linalg.det((pose @ np.linalg.inv(guess))[:2, :2]) < MAX_AREA_CHANGE:
            return None, 0.0
        return pose, inliers / np.count_nonzero(self.places != _ON_OBJECT)

    def _attempt(self, grey: Image, guess: Floats, halvings: int) -> tuple[Floats | None, int, int]:
        """The homography, how many features on the ground agree with it, and how many should have been in view."""
        expected, size = map_points(guess, self.features), grey.shape[::-1]
        in_view = ((expected > 0) & (expected < size)).all(1)
        if in_view.sum() < MIN_INLIERS:
            return None, 0, 0
        # Optical flow finds only shifts, so the turn and scale that are expected are undone first.
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        aligned = cv2.warpPerspective(grey, guess, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        before, criteria = self.features[in_view], (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02)
        after, status, _ = cv2.calcOpticalFlowPyrLK(
            self.grey, aligned, before, before.copy(), winSize=(FLOW_WINDOW,) * 2, maxLevel=halvings, criteria=criteria
        )
        found, places = status.ravel() == 1, self.places[in_view]
        before, after = before[found].astype(np.float64), map_points(guess, after[found].astype(np.float64))
        pose, on_ground = _fit_ground(before, after, places[found]), places != _ON_OBJECT
        inliers = 0 if pose is None else (_errors(pose, before, after) < INLIER_DISTANCE)[on_ground[found]].sum()
        return pose, int(inliers), int(on_ground.sum())

    def shifted_to_fit(self, grey: Image, pose: Floats) -> Floats:
        """`pose`, corrected for a jolt that is too large for optical flow."""
        size = grey.shape[::-1]
        expected = cv2.warpPerspective(self.grey, pose, size, borderMode=cv2.BORDER_REPLICATE)
        window = cv2.createHanningWindow(size, cv2.CV_32F)
        (x, y), _ = cv2.phaseCorrelate(expected.astype(np.float32), grey.astype(np.float32), window)
        return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]]) @ pose


def _corners(grey: Image, mask: np.ndarray, count: int) -> Floats:
    """Spread out, so that no one bright roof or caption holds most of them."""
    spacing = math.sqrt(np.count_nonzero(mask) / count) * 0.6
    found = cv2.goodFeaturesToTrack(grey, count, 0.003, spacing, mask=mask.view(np.uint8)) if spacing else None
    return np.empty((0, 2), np.float32) if found is None else np.asarray(found, np.float32).reshape(-1, 2)


def _fit_ground(before: Floats, after: Floats, places: Integers) -> Floats | None:
    """The motion of the street. Roofs and trees pass faster under a camera that flies, and often have more features.

    So objects, of which many are parked, and the ground near them may outvote the rest. They never do so alone, or a
    queue that creeps forward would be taken for the street.
    """
    off_objects, witnesses = places != _ON_OBJECT, places != _ELSEWHERE
    if (common := _fit(before[off_objects], after[off_objects])) is None:
        return None
    fits_common = _errors(common, before, after) < LEVEL_DISTANCE
    if 2 * fits_common[witnesses].sum() >= witnesses.sum():
        return common
    if (street := _fit(before[witnesses], after[witnesses], LEVEL_DISTANCE)) is None:
        return common
    fits_street = _errors(street, before, after) < LEVEL_DISTANCE
    if fits_street[witnesses].sum() <= fits_common[witnesses].sum() or fits_street[off_objects].sum() < MIN_INLIERS:
        return common
    return _fit(before[fits_street], after[fits_street])


def _fit(before: Floats, after: Floats, distance: float = INLIER_DISTANCE) -> Floats | None:
    """The simplest motion that takes most points of `before` to `after`."""
    if len(before) < MIN_INLIERS:
        return None
    found, mask = cv2.findHomography(before, after, cv2.RANSAC, distance, maxIters=300)
    if found is None or mask.sum() < MIN_INLIERS:
        return None
    homography = np.asarray(found, np.float64)
    before, after = before[mask.ravel() == 1], after[mask.ravel() == 1]
    # As complex numbers, a similarity is the straight line `after = factor * before + shift`.
    source, target = before @ (1, 1j), after @ (1, 1j)
    factor = np.vdot(source - source.mean(), target) / (len(source) * source.var())
    shift = target.mean() - factor * source.mean()
    similarity = np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag], [0, 0, 1]])
    plain, full = (np.linalg.norm(_errors(motion, before, after)) for motion in (similarity, homography))
    is_spread = len(before) >= 2 * MIN_INLIERS and np.linalg.eigvalsh(np.cov(before.T))[0] > PERSPECTIVE_SPREAD**2
    best = homography if is_spread and plain > PERSPECTIVE_GAIN * full else similarity
    return normalised(best) if np.linalg.det(best) > 0 else None


def _errors(homography: Floats, before: Floats, after: Floats) -> Floats:
    return np.hypot(*(map_points(homography, before) - after).T)
