"""One result after another in, the same results with tracks out."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from skysift.analysis.tracking.camera import CameraMotion
from skysift.analysis.tracking.homography import jacobians, map_points, map_vectors
from skysift.analysis.tracking.observations import Observations
from skysift.analysis.tracking.smoothing import smooth
from skysift.analysis.tracking.tracker import CONFIRMING_BOXES, Moment, Tracker
from skysift.core.boxes import Floats, Integers
from skysift.core.detections import Detections
from skysift.core.origin import Origin
from skysift.core.scale import Scale
from skysift.errors import InputError

WINDOW_SECONDS = 1.0
"""Positions and speeds are fitted to this much of a track: half of it ahead, unless the source is live."""
MAX_HELD_BYTES = 200_000_000
"""Of frames that wait for those after them."""
MAX_FILLED_SECONDS = 0.3
"""A shorter gap in a track is flicker, and is filled in."""
KMH_PER_MPS = 3.6
CAMERA_LOST = "the ground could not be followed in some frames: speeds are left out there, and lines may have slipped"
SCALE_LOST = "the flight's subtitles give no scale for some frames, so speeds are left out there"

ToMetres = Callable[[Origin], Floats | None]
"""Gives the homography from a frame's pixels to metres on the ground, where it is known."""

_BOX = np.dtype(
    [
        ("key", np.int64),
        ("frame", np.int64),
        ("time", float),
        ("box", float, 5),
        ("centre", float, 2),
        ("score", np.float32),
        ("class_id", np.int64),
        ("is_whole", bool),
    ]
)
"""A tracked box. `box` is in its own frame's pixels, and `centre` in the newest frame's."""


def track(
    results: Iterable[Detections], thresholds: Floats, *, live: bool = False, to_metres: ToMetres | None = None
) -> Iterator[Detections]:
    """Follows the objects in the results of consecutive frames.

    Args:
        results: Each with an origin that has the RGB `image` and its `frame`. Without a `time`, speeds are unknown.
        thresholds: For each class, the score that a box needs to start a track. Weaker boxes only continue one.
        live: Give each result at once. Otherwise it waits for half a second of frames, which makes it better.
        to_metres: By default, the scale is the first frame's `gsd`, and follows the camera from there.

    Yields:
        For each frame, its tracked objects, with the columns `track_ids`, `time_s`, `speed_kmh`, `heading`,
        `ground_x` and `ground_y`.

    Raises:
        InputError: The frames differ in size.
    """
    window = _Window(thresholds, live, to_metres)
    for found in results:
        window.push(found)
        while window.is_ready():
            yield window.pop()
    while window.held:
        yield window.pop()


@dataclass
class _Held:
    origin: Origin
    scale: Scale | None
    number: int
    time: float
    to_newest: Floats


class _Window:
    """The tracked boxes of the last second or so, and the frames among them that are yet to be given out."""

    def __init__(self, thresholds: Floats, live: bool, to_metres: ToMetres | None) -> None:
        self.held: deque[_Held] = deque()
        self._thresholds, self._live, self._to_metres = thresholds, live, to_metres
        self._camera, self._tracker, self._boxes = CameraMotion(), Tracker(), np.zeros(0, _BOX)
        self._labels: dict[int, tuple[int, int]] = {}  # by key: the track's id and class
        self._frames = self._last_id = 0
        self._lost_at = -math.inf

    def push(self, found: Detections) -> None:
        origin = found.origin
        assert origin is not None
        if not self._frames:
            self._first, self._class_names = replace(origin, image=None), found.class_names
        if (origin.width, origin.height) != (self._first.width, self._first.height):
            raise InputError(f"frame {self._frames} differs in size from the first, so they cannot be tracked together")
        time = Moment.of(origin).time
        seen = Observations.of(found, self._thresholds, origin.image)
        step = self._camera.update(origin.image, seen.boxes)
        if self._camera.is_lost:
            self._lost_at, origin = time, replace(origin, notes=(*origin.notes, CAMERA_LOST))
        matches = self._tracker.update(seen, time, step)

        new = np.zeros(len(matches.rows), _BOX)
        new["key"], new["is_whole"], new["frame"], new["time"] = matches.keys, matches.is_whole, self._frames, time
        new["box"], new["centre"] = seen.boxes[matches.rows], seen.boxes[matches.rows, :2]
        new["score"], new["class_id"] = seen.scores[matches.rows], seen.class_ids[matches.rows]
        self._boxes["centre"] = map_points(step, self._boxes["centre"])
        self._boxes = np.concatenate([self._boxes, new])
        for frame in self.held:
            frame.to_newest = step @ frame.to_newest
        origin = replace(origin, to_first_frame=self._camera.to_first_frame)
        self.held.append(_Held(origin, found.scale, self._frames, time, np.eye(3)))
        self._frames += 1

    def is_ready(self) -> bool:
        if self._live or len(self.held) < CONFIRMING_BOXES:
            return self._live and bool(self.held)
        is_full = len(self.held) * self.held[0].origin.image.nbytes > MAX_HELD_BYTES
        return is_full or self.held[-1].time - self.held[0].time >= WINDOW_SECONDS / 2

    def pop(self) -> Detections:
        frame, start = self.held[0], self.held[-1].time - WINDOW_SECONDS
        self.held.popleft()
        # However slow the frame rate, the frames just before stay in.
        self._boxes = self._boxes[(self._boxes["time"] >= start) | (self._boxes["frame"] >= frame.number - 2)]
        tracks = self._tracker.tracks
        # In a video's first few frames, nothing can have been confirmed yet.
        tracks = tracks[tracks["is_confirmed"] | (tracks["strong_boxes"] == self._frames)]
        rows = np.flatnonzero(np.isin(self._boxes["key"], tracks["key"][self._present(tracks["key"], frame)]))
        boxes = self._boxes[rows]
        keys, members = np.unique(boxes["key"], return_inverse=True)
        times = boxes["time"] - frame.time
        order = np.lexsort((np.abs(times), members))
        nearest = boxes[order[np.searchsorted(members[order], np.arange(len(keys)))]]

        centres = map_points(np.linalg.inv(frame.to_newest), boxes["centre"])
        has_travelled = tracks["has_travelled"][np.searchsorted(tracks["key"], keys)]
        origin, to_metres = self._scaled(frame.origin)
        widths = nearest["box"][:, 3]
        centres, velocities = smooth(members, times, centres, boxes["is_whole"], widths, has_travelled, origin.gsd)
        is_seen, shapes = nearest["frame"] == frame.number, nearest["box"].copy()
        shapes[:, :2] = np.where((is_seen & ~nearest["is_whole"])[:, None], shapes[:, :2], centres)
        ids, class_ids = self._label(keys, members, boxes)
        is_glimpse = has_travelled & (np.bincount(members) < CONFIRMING_BOXES) & ~velocities.any(1)  # not a stop
        is_known = ~is_glimpse & (self._lost_at < min(start, frame.time))
        columns = _motion(origin, to_metres, centres, velocities, is_known)
        scores = np.where(is_seen, nearest["score"], np.float32(0))
        found = Detections(shapes, scores, class_ids, self._class_names, origin, {"track_ids": ids, **columns})
        return replace(found[np.argsort(ids)], scale=frame.scale)

    def _present(self, keys: Integers, frame: _Held) -> np.ndarray:
        """Which tracks have a box in the frame, or on both sides of it and close by."""
        times = self._boxes["time"] - frame.time
        near = np.abs(times) <= MAX_FILLED_SECONDS
        times, owners = times[near], self._boxes["key"][near]
        is_listed = np.isin(owners, keys)
        times, members = times[is_listed], np.searchsorted(keys, owners[is_listed])
        before, after = np.full(len(keys), -np.inf), np.full(len(keys), np.inf)
        np.maximum.at(before, members[times <= 0], times[times <= 0])
        np.minimum.at(after, members[times >= 0], times[times >= 0])
        return after - before <= MAX_FILLED_SECONDS

    def _label(self, keys: Integers, members: Integers, boxes: np.ndarray) -> tuple[Integers, Integers]:
        """Each track's id and class. Both are settled when it is first given out, the class by its boxes' scores."""
        for index, key in enumerate(keys.tolist()):
            if key not in self._labels:
                own = boxes[members == index]
                votes = np.bincount(own["class_id"], own["score"] * np.where(own["is_whole"], 1, 0.1))
                self._last_id += 1
                self._labels[key] = self._last_id, int(votes.argmax())
        labels = np.array([self._labels[key] for key in keys.tolist()], np.int64).reshape(-1, 2)
        if len(self._labels) > 2 * len(self._tracker.tracks):
            self._labels = {
                key: self._labels[key] for key in self._labels.keys() & self._tracker.tracks["key"].tolist()
            }
        return labels[:, 0], labels[:, 1]

    def _scaled(self, origin: Origin) -> tuple[Origin, Floats | None]:
        """A frame's origin with its present scale, and the homography from its pixels to metres, if that is known."""
        assert origin.to_first_frame is not None
        if self._to_metres:
            if (to_metres := self._to_metres(origin)) is None:
                return replace(origin, gsd=None, notes=(*origin.notes, SCALE_LOST)), None
        elif self._first.gsd:
            to_metres = np.diag([self._first.gsd, self._first.gsd, 1]) @ origin.to_first_frame
        else:
            return replace(origin, gsd=None), None
        middle = np.array([[origin.width / 2, origin.height / 2]])
        gsd = math.sqrt(abs(np.linalg.det(np.nan_to_num(jacobians(to_metres, middle)[0])))) or None
        return replace(origin, gsd=gsd), to_metres


def _motion(
    origin: Origin, to_metres: Floats | None, centres: Floats, velocities: Floats, is_known: np.ndarray
) -> dict[str, np.ndarray]:
    """The columns of a frame's objects' places and motion."""
    assert origin.to_first_frame is not None
    speeds = np.full(len(centres), np.nan)
    if to_metres is not None and origin.time is not None:
        speeds = np.hypot(*map_vectors(to_metres, centres, velocities).T) * KMH_PER_MPS
        speeds[~is_known] = np.nan
    right, down = map_vectors(origin.to_first_frame, centres, velocities).T
    headings = np.where(velocities.any(1), np.degrees(np.arctan2(right, -down)).round(1) % 360, np.nan)
    x, y = map_points(origin.to_first_frame, centres).round(2).T
    times = np.full(len(centres), np.nan if origin.time is None else round(origin.time, 4))
    return {"time_s": times, "speed_kmh": speeds.round(2), "heading": headings, "ground_x": x, "ground_y": y}
