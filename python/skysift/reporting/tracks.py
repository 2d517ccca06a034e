"""Tracks drawn on their frames, with ids, trails, the lines and zones, and running counts."""

from __future__ import annotations

from collections import defaultdict, deque

import numpy as np
import shapely

from skysift.analysis.tracking.counts import TrackCounts
from skysift.analysis.tracking.homography import map_points
from skysift.analysis.tracking.tracker import Moment
from skysift.analysis.zones import WHOLE_IMAGE
from skysift.core.boxes import Floats, Image, bounds
from skysift.core.detections import Detections
from skysift.reporting.colours import Colour, class_colour
from skysift.reporting.picture import draw_label, draw_legend, draw_lines, to_frame

TRAIL_SECONDS = 2.0
_PLAIN_WIDTH = 1920  # pixels; in a wider frame, text and lines grow in proportion
_ID_SIZE = 0.6  # of the legend's text
_LINE, _ZONE = (255, 230, 0), (255, 255, 255)
_FAR_PX = 100_000  # beyond this a point's fixed-point coordinates would be of no use


class TrackPainter:
    """Draws the results of `Detector.track`, in order.

    Args:
        counts: Counts that the caller keeps up to date. By default, the painter keeps its own totals.
    """

    def __init__(self, counts: TrackCounts | None = None) -> None:
        self._counts, self._owns_counts = counts or TrackCounts(), counts is None
        self._trails: defaultdict[int, deque[tuple[float, float, float]]] = defaultdict(deque)

    def paint(self, found: Detections) -> Image:
        origin = found.origin
        assert origin is not None and origin.to_first_frame is not None
        if self._owns_counts:
            self._counts.add(found)
        frame, scale = to_frame(found, legend={}), max(1.0, origin.width / _PLAIN_WIDTH)
        from_ground = np.linalg.inv(origin.to_first_frame)
        for places, colour in (self._counts.zones, _ZONE), (self._counts.lines, _LINE):
            for name, shape in zip(places.names, places.shapes, strict=True):
                _draw_place(frame, name, shape, from_ground, colour, scale)

        self._extend_trails(found, Moment.of(origin).time)
        rows = zip(found.columns["track_ids"].tolist(), found.class_ids.tolist(), strict=True)
        for track, class_id in rows:
            if trail := self._trails.get(track):
                points = _drawable(map_points(from_ground, np.array(trail)[:, 1:]))
                draw_lines(frame, [points], class_colour(class_id), round(2 * scale))
        labels = zip(found.columns["track_ids"], found.columns["speed_kmh"], bounds(found.boxes), strict=True)
        for track, speed, (left, top, _, _) in labels:
            draw_label(frame, f"{track}: {speed:.0f} km/h" if speed >= 1 else str(track), left, top, _ID_SIZE * scale)
        draw_legend(frame, self._legend(found))
        return frame

    def _extend_trails(self, found: Detections, now: float) -> None:
        moving = np.isfinite(found.columns["heading"])
        columns = (found.columns[name][moving].tolist() for name in ("track_ids", "ground_x", "ground_y"))
        for track, x, y in zip(*columns, strict=True):
            self._trails[track].append((now, x, y))
        for track, trail in list(self._trails.items()):
            while trail and trail[0][0] < now - TRAIL_SECONDS:
                trail.popleft()
            if not trail:
                del self._trails[track]

    def _legend(self, found: Detections) -> dict[str, Colour]:
        totals = sorted(self._counts.at(WHOLE_IMAGE).items())
        legend = {f"{name}: {count}": class_colour(found.class_names.index(name)) for name, count in totals}
        for place in self._counts.places[1:]:
            legend[f"{place} {sum(self._counts.at(place).values())}"] = _LINE if ": " in place else _ZONE
        return legend


def _draw_place(
    frame: Image, name: str, shape: shapely.Geometry, from_ground: Floats, colour: Colour, scale: float
) -> None:
    parts = shapely.get_parts(shape.boundary if shape.area else shape)
    outlines = [_drawable(map_points(from_ground, shapely.get_coordinates(part))) for part in parts]
    draw_lines(frame, outlines, colour, round(2 * scale))
    in_view = shapely.clip_by_rect(
        [shapely.linestrings(line) for line in outlines if len(line) > 1], 0, 0, *frame.shape[1::-1]
    )
    if len(points := shapely.get_coordinates(in_view)):
        x, y = points[points[:, 1].argmax()]
        draw_label(frame, name, x, y, scale, colour)


def _drawable(points: Floats) -> Floats:
    return points[(np.abs(points) < _FAR_PX).all(1)]
