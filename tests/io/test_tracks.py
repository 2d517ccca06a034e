import csv
import json

import numpy as np
import pyogrio.raw
import pytest
import shapely
from tests.analysis.tracking.test_counts import drawn
from tests.traffic import THRESHOLDS, Traffic, driving, project, wandering

from skysift.analysis.tracking.counts import TrackCounts
from skysift.analysis.tracking.stream import track
from skysift.core.detections import Detections
from skysift.errors import OptionError
from skysift.imagery.video import Video
from skysift.io.tracks import writing_tracks


@pytest.fixture(scope="module")
def results():
    traffic = Traffic(
        [driving(100, 150, 80), driving(300, 220)], wandering, seconds=2, score=lambda car, _: 0.9 - car / 9
    )
    return list(track(traffic.results(), THRESHOLDS))


def write(path, results):
    with writing_tracks(path) as add:
        for found in results:
            add(found)
    return path


def test_csv_has_a_row_for_each_object_in_each_frame(results, tmp_path):
    rows = list(csv.DictReader(write(tmp_path / "a.csv", results).read_text().splitlines()))
    assert [(int(row["frame"]), int(row["track"])) for row in rows] == [(n, id) for n in range(30) for id in (1, 2)]
    moving, parked = ({key: row[key] and float(row[key]) for key in list(row)[2:]} for row in rows[30:32])
    assert (moving["time_s"], moving["speed_kmh"], moving["heading"]) == pytest.approx((1, 43.2, 90), rel=0.02)
    assert (parked["speed_kmh"], parked["heading"], parked["length_m"]) == (0, "", pytest.approx(4.5, abs=0.25))


@pytest.mark.parametrize("name", ["a.geojson", "a.gpkg"])
def test_each_track_is_a_line_on_the_first_frame(results, tmp_path, name):
    about, _, shapes, columns = pyogrio.raw.read(write(tmp_path / name, results))
    (moving, parked), fields = shapely.from_wkb(shapes), dict(zip(about["fields"], columns, strict=True))
    assert moving.hausdorff_distance(shapely.LineString([(100, 150), (100 + 80 * 29 / 15, 150)])) < 1
    assert parked.is_valid and parked.hausdorff_distance(shapely.Point(300, 220)) < 1
    assert fields["track"].tolist() == [1, 2] and fields["last_frame"].tolist() == [29, 29]
    assert fields["mean_speed_kmh"] == pytest.approx([43.2, 0], rel=0.02)


def test_mot_counts_frames_and_pixels_from_one(results, tmp_path):
    rows = np.loadtxt(write(tmp_path / "a.txt", results), delimiter=",")
    assert rows.shape == (60, 10) and rows[-1, :2].tolist() == [30, 2]
    left, top, right, bottom = shapely.Polygon(results[0].corners[0]).bounds
    assert rows[0] == pytest.approx([1, 1, left + 1, top + 1, right - left, bottom - top, 0.9, -1, -1, -1], abs=0.01)


def test_the_video_shows_trails_and_lines_where_they_are_on_the_ground(results, tmp_path):
    counts = TrackCounts(lines=drawn(tmp_path / "a.geojson", gate=shapely.LineString([(200, 80), (200, 280)])))
    with writing_tracks(tmp_path / "a.mp4", counts=counts) as add:
        for found in results:
            counts.add(found)
            add(found)
    with Video(tmp_path / "a.mp4") as video:
        frames = list(video)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(30) / 15, abs=1e-3)
    change = np.abs(frames[-1].pixels.astype(int) - results[-1].origin.image).max(2)
    on_trail, on_line, elsewhere = project(wandering(29 / 15), [(150, 150), (200, 220), (130, 220)]).astype(int)
    assert [change[y - 1 : y + 2, x - 1 : x + 2].max() > 60 for x, y in (on_trail, on_line, elsewhere)] == [1, 1, 0]


def test_a_video_with_no_objects(results, tmp_path):
    empty = [found[:0] for found in results[:2]]
    assert "speed_kmh" in write(tmp_path / "a.csv", empty).read_text()
    assert json.loads(write(tmp_path / "a.geojson", empty).read_text())["features"] == []
    assert write(tmp_path / "a.txt", empty).read_text() == ""
    assert pyogrio.read_info(write(tmp_path / "a.gpkg", empty))["features"] == 0
    assert write(tmp_path / "a.mp4", empty).stat().st_size


def test_what_cannot_be_written(results, tmp_path):
    with pytest.raises(OptionError, match="cannot hold tracks"):
        write(tmp_path / "a.png", results)
    with pytest.raises(OptionError, match=r"Detector\.track"):
        write(tmp_path / "a.csv", [Detections.empty()])
    assert not list(tmp_path.iterdir())
