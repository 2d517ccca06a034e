"""From a video file to tracks, with a real model: one plane taxis past another while the camera pans."""

import csv
import io
import threading

import numpy as np
import pytest
import shapely
from tests.analysis.tracking.test_counts import drawn
from tests.clips import write_clip

from skysift.core.boxes import bounds
from skysift.errors import InputError, OptionError
from skysift.imagery.video import Frame, Video

VHR10 = ("--model", "vhr10", "--backend", "cpu", "--zoom", "1")
FRAMES, FPS, STEP = 8, 10, 6
KMH = STEP * FPS * 0.5 * 3.6  # at 0.5 m a pixel


@pytest.fixture(scope="module")
def frames(detector, scene):
    planes = detector.detect(scene[:320, :448], zoom=1)["plane"]
    left, top, right, bottom = bounds(planes.boxes[:1])[0].astype(int)
    plane = scene[top:bottom, left:right]
    ground = np.random.default_rng(0).integers(-9, 9, (40, 64, 1)).repeat(8, 0).repeat(8, 1) + plane[0, 0]
    ground = ground.clip(0, 255).astype(np.uint8)
    ground[170 : 170 + len(plane), 250 : 250 + plane.shape[1]] = plane
    pictures = [ground.copy() for _ in range(FRAMES)]
    for number, picture in enumerate(pictures):
        picture[30 : 30 + len(plane), 100 + STEP * number - plane.shape[1] // 2 :][:, : plane.shape[1]] = plane
    return [picture[:, 3 * number :][:, :448].copy() for number, picture in enumerate(pictures)]


@pytest.fixture
def clip(frames, tmp_path):
    return write_clip(tmp_path / "flight.mp4", frames, fps=FPS, crf="12")


def speeds_in(text):
    rows = list(csv.DictReader(io.StringIO(text)))
    assert len(rows) == 2 * FRAMES and len({row["track"] for row in rows}) == 2
    return sorted(float(row["speed_kmh"] or "nan") for row in rows if row["frame"] == "4")


def test_every_output(command, clip, tmp_path):
    lines = drawn(tmp_path / "lines.geojson", gate=shapely.LineString([(120, 0), (120, 320)]))
    zones = drawn(tmp_path / "zones.geojson", a=shapely.box(0, 0, 110, 150), b=shapely.box(130, 0, 400, 150))
    outputs = [part for end in ("csv", "gpkg", "txt", "mp4") for part in ("-o", tmp_path / f"out/tracks.{end}")]
    places = "--lines", lines, "--zones", zones, "--counts", tmp_path / "out/counts.csv"
    status, out, err = command("track", clip, "--gsd", 0.5, "--classes", "plane", *places, *outputs, *VHR10)
    assert (status, out) == (0, "") and err[0].startswith("2 plane, each counted once over 8 frames")
    text = (tmp_path / "out/tracks.csv").read_text()
    assert speeds_in(text) == pytest.approx([0, KMH], rel=0.05)
    assert {row["zone"] for row in csv.DictReader(io.StringIO(text))} == {"", "a", "b"}
    counts = {"all": 2, "a": 1, "b": 1, "gate: left": 0, "gate: right": 1, "a -> b": 1}
    expected = ["zone,class,count", *(f"{place},plane,{count}" for place, count in counts.items())]
    assert (tmp_path / "out/counts.csv").read_text().splitlines() == expected
    with Video(tmp_path / "out/tracks.mp4") as video:
        assert len(list(video)) == FRAMES and video.fps == FPS


@pytest.mark.parametrize(
    ("subtitle", "speed", "said"),
    [
        (None, np.nan, "give --gsd"),
        (b"1\n00:00:00,000 --> 00:00:01,000\n[focal_len: 36.00] [rel_alt: 224.0]\n", KMH, "the scale is from"),
        (bytes(range(256)), np.nan, "flight.SRT is damaged"),
    ],
)
def test_the_scale_comes_from_a_drone_s_subtitles(command, clip, subtitle, speed, said):
    if subtitle:
        clip.with_suffix(".SRT").write_bytes(subtitle)
    status, out, err = command("track", clip, *VHR10)
    assert status == 0 and sum(said in line for line in err) == 1
    assert speeds_in(out)[1] == pytest.approx(speed, rel=0.05, nan_ok=True)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("--lines", "broken.geojson"), "broken.geojson"),
        (("--lines", "area.geojson"), "area.geojson has no lines"),
        (("--zones", "degrees.geojson"), "degrees.geojson is on the map"),
        (("--zones", "area.geojson", "-o", "area.geojson"), "area.geojson is an input"),
        (("-o", "flight.mp4"), "flight.mp4 is an input"),
        (("-o", "a.png"), "a.png cannot hold tracks"),
        (("--counts", "out/a.csv"), "the same name"),
        (("--fps", "0"), "fps must be"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(command, clip, tmp_path, monkeypatch, arguments, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.geojson").write_text('{"type": "Feat')
    drawn(tmp_path / "area.geojson", a=shapely.box(0, 0, 400, 300))
    drawn(tmp_path / "degrees.geojson", a=shapely.box(11.5, 48.1, 11.6, 48.2))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, err = command("track", clip, "-o", "out/a.csv", *arguments, *VHR10)
    assert status and len(err) == 1 and said in err[0]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_camera_that_waits_for_each_result_and_reuses_its_buffer(detector, frames):
    answered, buffer = threading.Semaphore(0), frames[0].copy()

    def camera():
        for number, pixels in enumerate(frames):
            buffer[:] = pixels
            yield Frame(buffer, number, 1000 + number / FPS)
            assert answered.acquire(timeout=20)

    for found in detector.track(camera(), gsd=0.5, zoom=1):
        answered.release()
        assert found.track_ids.tolist() == [1, 2]
    assert found.origin.time == pytest.approx((FRAMES - 1) / FPS)
    assert sorted(found.columns["speed_kmh"]) == pytest.approx([0, KMH], rel=0.05)


def test_images_have_no_speed_until_their_rate_is_given(detector, frames):
    *_, last = detector.track(frames, gsd=0.5, zoom=1)
    assert last.origin.frame == FRAMES - 1 and np.isnan(last.columns["speed_kmh"]).all()
    *_, last = detector.track(frames, gsd=0.5, zoom=1, fps=2 * FPS)
    assert last.columns["speed_kmh"].max() == pytest.approx(2 * KMH, rel=0.05)


def test_what_cannot_be_tracked(detector, frames):
    with pytest.raises(InputError, match=r"a\.png is not a video"):
        detector.track("a.png")
    with pytest.raises(InputError, match="frame 1 is not later than"):
        list(detector.track([Frame(frames[0], 0, 1.0), Frame(frames[1], 1, 1.0)], zoom=1))
    with pytest.raises(OptionError, match="one image"):
        detector.track(frames[0])
