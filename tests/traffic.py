"""Drawn traffic with known paths, filmed by a known camera, and the boxes that a fallible detector would find in it."""

from dataclasses import dataclass, field

import cv2
import numpy as np
from tests.clips import texture

from skysift.core.boxes import to_corners
from skysift.core.detections import Detections
from skysift.core.origin import Origin

CLASSES = ("car", "van")
THRESHOLDS = np.array([0.4, 0.4])
WIDTH, HEIGHT, MARGIN = 480, 320, 400
LENGTH, BREADTH = 30, 13
GROUND = texture(HEIGHT + 2 * MARGIN, WIDTH + 2 * MARGIN)


def driving(x, y, dx=0, dy=0):
    """A path: seconds to a point on the ground, which is in the first frame's pixels."""
    return lambda time: np.array([x + dx * time, y + dy * time], float)


def still(time):
    return np.eye(3)


def wandering(time):
    """A camera: seconds to the homography from the ground to the frame. It drifts, turns and climbs."""
    matrix = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), 6 * time, 1 / (1 + 0.03 * time))
    return np.vstack([matrix + np.outer([25 * np.sin(time), -6 * time], [0, 0, 1]), [0, 0, 1]])


def project(homography, points):
    return cv2.perspectiveTransform(np.reshape(points, (1, -1, 2)).astype(float), homography)[0]


def film(homography, ground=GROUND):
    from_centres = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    from_array = np.array([[1, 0, -MARGIN], [0, 1, -MARGIN], [0, 0, 1]]) @ from_centres
    return cv2.warpPerspective(ground, np.linalg.inv(from_centres) @ homography @ from_array, (WIDTH, HEIGHT))


@dataclass
class Traffic:
    paths: list
    camera: object = still
    seconds: float = 3
    fps: float = 15
    gsd: float | None = 0.15
    jitter: float = 0.5
    bridge: tuple[float, float] | None = None
    """From and to which x it hides cars that drive along x."""
    score: object = lambda car, number: 0.9
    """0 for a miss."""
    class_id: object = lambda car, number: 0
    truth: list = field(default_factory=list)
    """For each frame, each car's centre."""

    def results(self):
        rng = np.random.default_rng(0)
        self.truth.clear()
        for number in range(round(self.seconds * self.fps)):
            time = number / self.fps
            view, rows = self.camera(time), []
            pixels = film(view)
            self.truth.append(project(view, [path(time) for path in self.paths]))
            for car, path in enumerate(self.paths):
                if (box := self._box(path, time, view)) is not None:
                    cv2.fillConvexPoly(pixels, to_corners(box)[0].round().astype(np.int32), (220, 220, 220))
                    noisy = box + rng.normal(0, self.jitter, 5) * (1, 1, 1, 1, 0.05)
                    rows.append((*noisy, self.score(car, number), self.class_id(car, number)))
            table = np.reshape([row for row in rows if row[5]], (-1, 7))
            origin = Origin(pixels, WIDTH, HEIGHT, gsd=self.gsd, frame=number, time=time)
            yield Detections(table[:, :5], table[:, 5].astype(np.float32), table[:, 6].astype(int), CLASSES, origin)

    def _box(self, path, time, view):
        ahead = path(time + 0.01) - path(time - 0.01)
        ahead = ahead / np.hypot(*ahead) if ahead.any() else np.array([1.0, 0])
        ends = path(time) + np.outer([-0.5, 0.5], ahead) * LENGTH
        if self.bridge:
            near, far = self.bridge
            ends[:, 0] = ends[:, 0].clip(None, near) if path(time)[0] < (near + far) / 2 else ends[:, 0].clip(far)
        back, front = project(view, ends).clip(0, (WIDTH, HEIGHT))
        length, zoom = np.hypot(*(front - back)), np.sqrt(np.linalg.det(view[:2, :2]))
        centre = (back + front) / 2
        if length < 0.35 * LENGTH * zoom or not (4 < centre[0] < WIDTH - 4 and 4 < centre[1] < HEIGHT - 4):
            return None
        return np.array([*centre, length, BREADTH * zoom, np.arctan2(*(front - back)[::-1])])

    def by_car(self, results):
        """For each car, the rows nearest to it in each frame, as one array for each column."""
        cars = [[] for _ in self.paths]
        for found in results:
            for row, centre in enumerate(found.boxes[:, :2]):
                nearest = np.hypot(*(self.truth[found.origin.frame] - centre).T).argmin()
                own = {"frame": found.origin.frame, "class": found.names[row], "score": found.scores[row]}
                own["error"] = np.hypot(*(self.truth[found.origin.frame][nearest] - centre))
                cars[nearest].append(own | {name: column[row] for name, column in found.columns.items()})
        return [{name: np.array([row[name] for row in rows]) for name in (rows or [{}])[0]} for rows in cars]
