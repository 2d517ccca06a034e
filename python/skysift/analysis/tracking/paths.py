"""Each track as one line over the ground."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
import shapely

from skysift.analysis.tracking.tracker import PARKED_SECONDS, Moment
from skysift.core.detections import Detections

TOLERANCE_PX = 0.5
"""By how much a line may depart from the track's positions."""
_LEAST_LENGTH_PX = 0.01  # a line needs two different points, even for an object that never moves


@dataclass
class _Path:
    name: str
    first_frame: int
    start_s: float
    last_seen: Moment
    end_s: float = math.nan
    points: list[list[float]] = field(default_factory=list)
    speeds: int = 0
    """How many were known."""
    total_speed: float = 0.0
    top_speed: float = math.nan


class TrackPaths:
    """Gathers the results of `Detector.track`. Of a track that has ended, only its simplified line is kept."""

    def __init__(self) -> None:
        self._paths: dict[int, _Path] = {}
        self._lines: dict[int, shapely.LineString] = {}
        self._tidied = 0.0

    def add(self, found: Detections) -> None:
        assert found.origin is not None
        now = Moment.of(found.origin)
        columns = (found.columns[name].tolist() for name in ("track_ids", "time_s", "speed_kmh", "heading"))
        points = np.column_stack([found.columns["ground_x"], found.columns["ground_y"]]).tolist()
        for name, point, track, time, speed, heading in zip(found.names, points, *columns, strict=True):
            path = self._paths.setdefault(track, _Path(name, now.frame, time, now))
            path.end_s, path.last_seen = time, now
            if math.isfinite(point[0]) and (not path.points or math.isfinite(heading)):
                path.points.append(point)
            if math.isfinite(speed):
                path.top_speed = max(speed, path.top_speed) if path.speeds else speed
                path.speeds, path.total_speed = path.speeds + 1, path.total_speed + speed
        if now.time - self._tidied > PARKED_SECONDS:
            self._tidied = now.time
            self._simplify(now)

    def finish(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """A line for each track, in the first frame's pixels, and the lines' attributes."""
        self._simplify(None)
        paths = list(self._paths.values())
        means = [path.total_speed / path.speeds if path.speeds else math.nan for path in paths]
        return np.array([self._lines.get(track) for track in self._paths], object), {
            "track": np.array(list(self._paths), np.int64),
            "class": np.array([path.name for path in paths], object),
            "first_frame": np.array([path.first_frame for path in paths], np.int64),
            "last_frame": np.array([path.last_seen.frame for path in paths], np.int64),
            "start_s": np.array([path.start_s for path in paths]),
            "end_s": np.array([path.end_s for path in paths]),
            "mean_speed_kmh": np.round(means, 2),
            "top_speed_kmh": np.array([path.top_speed for path in paths]),
        }

    def _simplify(self, now: Moment | None) -> None:
        """The tracks that have ended by `now`, or all."""
        for track, path in self._paths.items():
            if path.points and (now is None or path.last_seen.is_long_before(now)):
                (x, y), points = path.points[0], path.points
                if points[-1] == points[0]:
                    points.append([x + _LEAST_LENGTH_PX, y])
                self._lines[track], path.points = shapely.simplify(shapely.linestrings(points), TOLERANCE_PX), []
