import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from tests.traffic import CLASSES, THRESHOLDS, Traffic, driving, wandering

from skysift.analysis.tracking.counts import TrackCounts
from skysift.analysis.tracking.stream import track
from skysift.analysis.zones import Zones
from skysift.core.detections import Detections
from skysift.core.origin import Origin
from skysift.errors import InputError, OptionError


def drawn(path, **shapes):
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": shape.__geo_interface__}
        for name, shape in shapes.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def counted(results, **places):
    counts = TrackCounts(**places)
    for found in results:
        counts.add(found)
    return {place: counts.at(place) for place in counts.places}


def along(points):
    """The results for one object that moves straight from point to point."""
    steps = np.diff(points, axis=0, prepend=points[:1])
    for number, ((x, y), (dx, dy)) in enumerate(zip(points, steps, strict=True)):
        heading = np.degrees(np.arctan2(dx, -dy)) if dx or dy else np.nan
        origin = Origin(None, 999, 999, frame=number, time=number)
        found = Detections(np.array([[x, y, 9, 4, 0.0]]), np.ones(1), np.zeros(1, int), CLASSES, origin)
        yield found.with_columns(track_ids=1, ground_x=float(x), ground_y=float(y), heading=heading)


def test_lines_stay_on_the_ground_and_count_by_class_and_direction(tmp_path):
    gate, side = shapely.LineString([(240, 80), (240, 220)]), shapely.LineString([(400, 150), (330, 150)])
    rightward = [driving(100, 100, 70), driving(150, 100, 70), driving(100, 260, 70)]  # the last passes the line's end
    others = [driving(380, 130, -70), driving(240, 200), driving(360, 250, 0, -50)]  # one is parked on the line
    traffic = Traffic(rightward + others, wandering, jitter=1, class_id=lambda car, number: car == 1)
    lines = drawn(tmp_path / "lines.geojson", gate=gate, side=side)
    assert counted(track(traffic.results(), THRESHOLDS), lines=lines) == {
        "all": {"car": 5, "van": 1},
        "gate: left": {"car": 1},
        "gate: right": {"car": 1, "van": 1},
        "side: down": {},
        "side: up": {"car": 1},
    }


def test_a_car_that_waits_on_a_line_or_crosses_it_unseen_counts_once(tmp_path):
    def waiting(time):
        return np.array([120 + 40 * (min(time - 1, 0) + max(time - 3, 0)), 200])

    lines = drawn(tmp_path / "a.geojson", **{str(x): shapely.LineString([(x, 0), (x, 320)]) for x in (120, 250)})
    traffic = Traffic([waiting, driving(150, 100, 60)], seconds=4, jitter=1, bridge=(210, 290))
    counts = counted(track(traffic.results(), THRESHOLDS), lines=lines)
    assert [sum(own.values()) for own in counts.values()] == [2, 0, 1, 0, 1]


def test_turning_counts(tmp_path):
    arms = {"west": (0, 100, 100, 200), "middle": (150, 100, 250, 200), "south": (150, 250, 250, 400)}
    zones = drawn(
        tmp_path / "a.geojson", east=shapely.box(300, 100, 400, 200), **{n: shapely.box(*b) for n, b in arms.items()}
    )
    path = np.array([(50, 150), (120, 150), (200, 150), (200, 220), (200, 300), (200, 450)])
    once = {"car": 1}
    expected = {"all": once, "east": {}, "west": once, "middle": once, "south": once, "west -> south": once}
    assert counted(along(path), zones=zones) == expected


@pytest.mark.parametrize("order", [1, -1])
def test_a_closed_line_counts_in_and_out(tmp_path, order):
    ring = shapely.LineString([(100, 100), (200, 100), (200, 200), (100, 200), (100, 100)][::order])
    counts = counted(along(np.array([(50, 150), (150, 150)])), lines=drawn(tmp_path / "a.geojson", yard=ring))
    assert (counts["yard: in"], counts["yard: out"]) == ({"car": 1}, {})


@given(st.lists(st.integers(97, 103), min_size=2, max_size=9), st.sampled_from([1, -1]))
def test_crossings_agree_with_the_sides_that_were_visited(xs, order):
    line = shapely.LineString([(100, 100), (100, 150), (100, 200)][::order])  # the path goes through its corner
    lines = Zones(None, ("a",), np.array([line]), None)
    xs = [90, *xs, 110]
    counts = counted(along(np.array([(x, 150) for x in xs])), lines=lines)
    assert counts["a: right"] == {"car": 1}
    if min(xs[next(index for index, x in enumerate(xs) if x > 100) :]) < 100:
        assert counts["a: left"] == {"car": 1}
    elif xs == sorted(xs):
        assert counts["a: left"] == {}


def test_what_cannot_be_counted(tmp_path):
    with pytest.raises(OptionError, match=r"Detector\.track"):
        TrackCounts().add(Detections.empty())
    with pytest.raises(InputError, match=r"a\.geojson has a zone called 'all'"):
        TrackCounts(drawn(tmp_path / "a.geojson", all=shapely.box(0, 0, 400, 400)))


def test_a_parked_car_that_a_time_lapse_misses_counts_once():
    traffic = Traffic([driving(100, 100)], seconds=3000, fps=1 / 300, score=lambda car, number: number not in (4, 5))
    assert counted(track(traffic.results(), THRESHOLDS)) == {"all": {"car": 1}}
