"""Counting each tracked object once: in all, across lines, in zones, and from one zone to another."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import shapely

from skysift.analysis.tracking.tracker import PARKED_SECONDS, Moment
from skysift.analysis.zones import WHOLE_IMAGE, PixelZones, Zones
from skysift.core.boxes import Floats
from skysift.core.detections import Detections
from skysift.errors import InputError, OptionError

ZonesLike = Zones | str | os.PathLike[str] | None


@dataclass
class _Journey:
    furthest: tuple[float, float]
    """How far the object has got. It moves only forwards, so that jitter on a line does not cross it back."""
    last_seen: Moment
    counted: set[str] = field(default_factory=set)
    came_from: frozenset[str] = frozenset()
    is_in: frozenset[str] = frozenset()
    turns: list[str] = field(default_factory=list)


class TrackCounts:
    """Running counts of the objects that `Detector.track` follows. Call `add` with each of its results.

    Args:
        zones: Polygons in the first frame's pixels: a vector file, or `Zones`.
        lines: Likewise, lines.

    Attributes:
        counts: Objects by place and class. A place is `all`, a zone (`north`), a line and a direction (`gate: left`),
            or the first and last zones of a journey (`north -> east`).
        zones: The zones in the first frame's pixels, once there is a first frame.
        lines: Likewise.

    Raises:
        InputError: A file cannot be read, has no shapes of its kind, or is on the map.
    """

    def __init__(self, zones: ZonesLike = None, lines: ZonesLike = None) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self.zones = self.lines = PixelZones((), np.empty(0, object))
        self._zones = zones if zones is None or isinstance(zones, Zones) else Zones.read(zones)
        self._lines = lines if lines is None or isinstance(lines, Zones) else Zones.read(lines, lines=True)
        if self._zones and WHOLE_IMAGE in self._zones.names:
            raise InputError(f"{self._zones.path} has a zone called {WHOLE_IMAGE!r}, which is the total's name")
        self._crossings: _Crossings | None = None
        self._journeys: dict[int, _Journey] = {}
        self._tidied = 0.0

    @property
    def places(self) -> list[str]:
        """Every zone and each direction of every line, then the journeys that were made."""
        fixed = [WHOLE_IMAGE, *self.zones.names, *(self._crossings.places if self._crossings else ())]
        return fixed + sorted({place for place, _ in +self.counts} - set(fixed))

    def at(self, place: str = WHOLE_IMAGE) -> dict[str, int]:
        """One place's counts by class, most first."""
        return {name: count for (where, name), count in self.counts.most_common() if where == place and count}

    def add(self, found: Detections) -> None:
        if found.track_ids is None or found.origin is None:
            raise OptionError("only the results of Detector.track can be counted by track")
        if self._crossings is None:
            self.zones = self._zones.on(found.origin) if self._zones else self.zones
            self.lines = self._lines.on(found.origin) if self._lines else self.lines
            self._crossings = _Crossings(self.lines)
        now, names = Moment.of(found.origin), found.names
        points = np.column_stack([found.columns["ground_x"], found.columns["ground_y"]])
        journeys = []
        for track, point, name in zip(found.track_ids.tolist(), points.tolist(), names, strict=True):
            if track not in self._journeys:
                self._journeys[track] = _Journey(point, now)
                self.counts[WHOLE_IMAGE, name] += 1
            journeys.append(self._journeys[track])
            journeys[-1].last_seen = now
        if self.lines.names and journeys:
            self._cross(self._crossings, journeys, names, points, np.radians(found.columns["heading"]))
        if self.zones.names:
            self._visit(journeys, names, points)
        if now.time - self._tidied > PARKED_SECONDS:
            kept = {track: one for track, one in self._journeys.items() if not one.last_seen.is_long_before(now)}
            self._journeys, self._tidied = kept, now.time

    def _cross(
        self, crossings: _Crossings, journeys: list[_Journey], names: list[str], points: Floats, headings: Floats
    ) -> None:
        starts = np.array([journey.furthest for journey in journeys])
        forwards = (points - starts) * np.column_stack([np.sin(headings), -np.cos(headings)])
        moved = np.flatnonzero(forwards.sum(1) > 0)  # none that stands still, as its heading is NaN
        for index, place in crossings.between(starts[moved], points[moved]):
            self._count_once(journeys[moved[index]], place, names[moved[index]])
        for row in moved:
            journeys[row].furthest = points[row, 0], points[row, 1]

    def _visit(self, journeys: list[_Journey], names: list[str], points: Floats) -> None:
        holding: list[set[str]] = [set() for _ in journeys]
        for row, zone in zip(*self.zones.holding(points), strict=True):
            holding[row].add(self.zones.names[zone])
        for journey, name, zones in zip(journeys, names, holding, strict=True):
            entered, journey.is_in = zones - journey.is_in, frozenset(zones)
            journey.came_from = journey.came_from or journey.is_in
            for zone_name in entered:
                self._count_once(journey, zone_name, name)
            if destinations := entered - journey.came_from:
                self.counts.subtract((turn, name) for turn in journey.turns)
                journey.turns = [f"{start} -> {end}" for start in journey.came_from for end in destinations]
                self.counts.update((turn, name) for turn in journey.turns)

    def _count_once(self, journey: _Journey, place: str, name: str) -> None:
        self.counts[place, name] += place not in journey.counted
        journey.counted.add(place)


class _Crossings:
    """Lines as straight pieces, each with a name for crossing it either way."""

    def __init__(self, lines: PixelZones) -> None:
        pieces, self._names = [], []
        for name, shape in zip(lines.names, lines.shapes, strict=True):
            for part in shapely.get_parts(shape):
                points = shapely.get_coordinates(part)
                pieces += [points[index : index + 2] for index in range(len(points) - 1)]
                self._names += [[f"{name}: {side}" for side in _sides(part)]] * (len(points) - 1)
        self._pieces = np.reshape(pieces, (-1, 2, 2))
        self._tree = shapely.STRtree(shapely.linestrings(self._pieces))
        self.places = list(dict.fromkeys(place for names in self._names for place in sorted(names)))

    def between(self, starts: Floats, ends: Floats) -> list[tuple[int, str]]:
        """Each crossing by one of N moves, as the move's index and the place."""
        moves, pieces = self._tree.query(shapely.linestrings(np.stack([starts, ends], 1)), predicate="intersects")
        corners, along = self._pieces[pieces, 0], self._pieces[pieces, 1] - self._pieces[pieces, 0]
        normals = along[:, ::-1] * (-1, 1)  # to the right of the line, on screen
        # A point on the line is on its left, so a move that only reaches the line is not counted twice.
        was_right, is_right = (((points[moves] - corners) * normals).sum(1) > 0 for points in (starts, ends))
        crossed = zip(moves.tolist(), pieces, was_right, is_right, strict=True)
        return [(move, self._names[piece][int(after)]) for move, piece, before, after in crossed if before != after]


def _sides(line: shapely.LineString) -> tuple[str, str]:
    """What it is called to cross towards the line's own left, and towards its right."""
    if line.is_closed:
        return ("out", "in") if line.is_ring and shapely.is_ccw(line) else ("in", "out")  # y points down
    x, y = np.subtract(line.coords[-1], line.coords[0])[:2]
    if abs(x) > abs(y):
        return ("up", "down") if x > 0 else ("down", "up")
    return ("right", "left") if y > 0 else ("left", "right")
