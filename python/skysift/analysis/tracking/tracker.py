"""Which box in each frame is which object."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skysift.analysis.tracking import kalman
from skysift.analysis.tracking.homography import map_points
from skysift.analysis.tracking.matching import GATE, Pairs, assign, find_pairs, repeats
from skysift.analysis.tracking.observations import Observations
from skysift.core.boxes import Floats, Integers
from skysift.core.origin import Origin
from skysift.imagery.video import DEFAULT_FPS

CONFIRMING_BOXES = 3
"""A track counts as an object once it has had this many strong boxes, close together."""
INDEPENDENT_SECONDS = 0.05
"""Frames closer than this repeat each other's mistakes, so their boxes count for less."""
DOUBT = 0.25
"""What a frame without a strong box takes off that count. Otherwise every roof would get there in a long video."""
UNCONFIRMED_SECONDS = 0.5
MOVING_SECONDS = 2.5
PARKED_SECONDS = 60.0
"""These three are how long a track waits for its next box. A parked object is still there when the camera returns."""
MIN_FRAMES_KEPT = 2
"""At any frame rate, a track outlives this many frames without a box."""
MAX_STEP_SECONDS = 1.0
"""Frames further apart, as in a time lapse, are treated as this far: only what stays close by can be followed."""
PARKED_SPEED = 0.15
"""In lengths a second. A slower track, once lost, stays where it was."""
SETTLING_SECONDS = 0.3
"""The time constant with which a track takes on its boxes' size and colour."""
WHOLE_SHARE = 0.8
"""A box that is shorter than this share of its track is taken to show only part of the object."""
TRAVEL_WIDTHS = 1.0
"""An object that has been this far from where it was first seen whole has certainly moved."""

TRACK = np.dtype(
    [
        *kalman.STATE.descr,
        ("key", np.int64),
        ("class_id", np.int64),  # of its latest box
        ("colour", float, 3),
        ("strong_boxes", np.int64),
        ("evidence", float),  # counts towards CONFIRMING_BOXES
        ("is_confirmed", bool),
        ("first_seen", float),  # seconds
        ("last_seen", float),
        ("frames_missed", np.int64),
        ("start", float, 2),  # where it was first seen whole; NaN until then
        ("has_travelled", bool),
    ]
)


@dataclass(frozen=True)
class Moment:
    """When a frame was filmed."""

    frame: int
    time: float
    """In seconds. Frames without a time are taken to come at the usual rate."""

    @classmethod
    def of(cls, origin: Origin) -> Moment:
        frame = origin.frame or 0
        return cls(frame, frame / DEFAULT_FPS if origin.time is None else origin.time)

    def is_long_before(self, now: Moment) -> bool:
        """Whether a track that was last seen at this moment is surely over, so that what is kept about it can go."""
        return now.time - self.time > 2 * PARKED_SECONDS and now.frame - self.frame > 2 * MIN_FRAMES_KEPT


@dataclass(frozen=True)
class Matches:
    """The boxes of a frame that belong to tracks. Each array has a row for each."""

    rows: Integers
    """Indexes the frame's boxes."""
    keys: Integers
    """Tells the tracks apart, confirmed or not."""
    is_whole: np.ndarray
    """The box shows all of its object, so its centre can be trusted."""


class Tracker:
    """Matches strong boxes first and weak ones after, as ByteTrack does. Only a strong box starts a track.

    Attributes:
        tracks: A `TRACK` for each live track, in order of `key`.
    """

    def __init__(self) -> None:
        self.tracks = np.zeros(0, TRACK)
        self._time, self._next_key = 0.0, 0

    def update(self, seen: Observations, time: float, step: Floats) -> Matches:
        """Takes the next frame's boxes, its time in seconds, and the homography from the last frame to it."""
        boxes, class_ids, colours, is_strong = seen.boxes, seen.class_ids, seen.colours, seen.is_strong
        weight = min((time - self._time) / INDEPENDENT_SECONDS, 1) if len(self.tracks) else 1
        self._advance(time, step)
        tracks = self.tracks
        pairs = find_pairs(tracks, seen)
        chosen = self._choose(pairs, is_strong)
        rows, own = pairs.tracks[chosen], pairs.boxes[chosen]
        is_whole = seen.is_inside[own] & (pairs.visible[chosen] > WHOLE_SHARE)
        kalman.correct(tracks, rows, pairs.innovations[chosen], pairs.precisions[chosen])
        self._adopt(rows, boxes[own], colours[own], is_whole)
        tracks["class_id"][rows] = class_ids[own]
        tracks["strong_boxes"][rows] += is_strong[own]
        support = np.full(len(tracks), -DOUBT)
        support[rows[is_strong[own]]] = 1
        tracks["evidence"] = np.maximum(tracks["evidence"] + weight * support, 0)
        evidence = np.where(tracks["has_travelled"], tracks["strong_boxes"], tracks["evidence"])  # roofs do not move
        tracks["is_confirmed"] |= evidence >= CONFIRMING_BOXES
        tracks["last_seen"][rows], tracks["frames_missed"][rows] = time, 0

        free = np.setdiff1d(np.flatnonzero(is_strong), own)
        if len(free):
            free = free[~repeats(boxes[free], tracks["box"][rows[tracks["is_confirmed"][rows]]])]
        new = np.zeros(len(free), TRACK)
        kalman.start(new, boxes[free])
        new["key"] = self._next_key + np.arange(len(free))
        new["class_id"], new["colour"], new["start"] = class_ids[free], colours[free], np.nan
        new["strong_boxes"], new["evidence"], new["first_seen"], new["last_seen"] = 1, 1, time, time
        self.tracks, self._next_key = np.concatenate([tracks, new]), self._next_key + len(free)
        return Matches(np.r_[own, free], np.r_[tracks["key"][rows], new["key"]], np.r_[is_whole, seen.is_inside[free]])

    def _advance(self, time: float, step: Floats) -> None:
        """Moves the tracks to where they should be in the new frame, and drops those that have waited too long."""
        tracks = self.tracks
        confirmed, unseen = tracks["is_confirmed"], time - tracks["last_seen"]
        slow = np.hypot(*tracks["velocity"].T) < PARKED_SPEED * tracks["box"][:, 2]
        parked = confirmed & (slow | ~tracks["has_travelled"] & (tracks["last_seen"] - tracks["first_seen"] > 1))
        waiting = parked & (tracks["frames_missed"] > 0)
        tracks["velocity"][waiting] = 0
        kalman.follow_camera(tracks, step)
        tracks["start"] = map_points(step, tracks["start"])
        elapsed = min(time - self._time, MAX_STEP_SECONDS)
        # What is known of a parked object's place does not go on fading, or it would claim its neighbours' boxes.
        kalman.predict(tracks, np.where(waiting & (unseen > UNCONFIRMED_SECONDS), 0, elapsed))
        patience = np.select([parked, confirmed], [PARKED_SECONDS, MOVING_SECONDS], UNCONFIRMED_SECONDS)
        alive = (unseen <= patience) | (tracks["frames_missed"] <= MIN_FRAMES_KEPT)
        tracks["frames_missed"] += 1
        self.tracks, self._time = tracks[alive & np.isfinite(tracks["box"]).all(1)], time

    def _choose(self, pairs: Pairs, is_strong: np.ndarray) -> Integers:
        """Indexes of the pairs that are taken."""
        chosen = assign(pairs, is_strong[pairs.boxes])
        unmatched = ~np.isin(pairs.tracks, pairs.tracks[chosen])
        # One box gives no speed, and a weak one some way off is as likely to be the next car in a row.
        is_close = (pairs.overlaps > 0) | (self.tracks["strong_boxes"][pairs.tracks] > 1)
        return np.r_[chosen, assign(pairs, unmatched & ~is_strong[pairs.boxes] & is_close & (pairs.costs < GATE**2))]

    def _adopt(self, rows: Integers, boxes: Floats, colours: Floats, is_whole: np.ndarray) -> None:
        """Brings the tracks' shapes and colours towards their new boxes'."""
        tracks = self.tracks
        elapsed = self._time - tracks["last_seen"][rows]
        weight = np.minimum(elapsed / SETTLING_SECONDS, 0.5)
        shape = tracks["box"][rows, 2:]
        # An object that comes into view grows quickly. One that seems to shrink is more likely partly hidden.
        weight = np.where(boxes[:, 2] * WHOLE_SHARE > shape[:, 0], 1, np.where(is_whole, weight, weight / 8))
        shape[:, :2] += weight[:, None] * (boxes[:, 2:4] - shape[:, :2])
        turn = (boxes[:, 4] - shape[:, 2] + np.pi / 2) % np.pi - np.pi / 2
        shape[:, 2] += np.where(is_whole, np.maximum(weight, 0.5), weight) * turn
        tracks["box"][rows, 2:] = shape
        tracks["colour"][rows] += weight[:, None] * (colours - tracks["colour"][rows])

        rows = rows[is_whole]
        starts, boxes = tracks["start"][rows], tracks["box"][rows]
        tracks["has_travelled"][rows] |= np.hypot(*(boxes[:, :2] - starts).T) > TRAVEL_WIDTHS * boxes[:, 3]
        tracks["start"][rows] = np.where(np.isnan(starts), boxes[:, :2], starts)
