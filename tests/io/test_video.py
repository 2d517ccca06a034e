import base64
import csv
import json
import os
import resource
import tracemalloc
from contextlib import closing

import cv2
import numpy as np
import pytest
from tests.browser import browser, page  # noqa: F401
from tests.traffic import THRESHOLDS, Traffic, driving

from skysift.analysis.tracking.stream import track
from skysift.errors import OutputError
from skysift.imagery.video import Video
from skysift.io.results import writing
from skysift.io.tracks import writing_tracks
from skysift.io.video import VideoWriter

VHR10 = ("--model", "vhr10", "--backend", "cpu")


def read_frames(path):
    with Video(path) as video:
        return [frame.pixels for frame in video]


@pytest.fixture
def film(tmp_path, scene):
    """Makes a video that pans over the planes of the synthetic scene."""

    def make(name, count=6, codec="mp4v", size=(448, 320)):
        writer = cv2.VideoWriter(str(tmp_path / name), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), 12.5, size)
        for number in range(count):
            left = 16 * number % 320
            writer.write(np.ascontiguousarray(scene[: size[1], left : left + size[0], ::-1]))
        writer.release()
        return tmp_path / name

    return make


def test_each_frame_gets_the_boxes_of_its_still(film, detector, scene):
    results = list(detector.stream(film("a.avi", codec="FFV1")))  # lossless
    assert [found.origin.frame for found in results] == list(range(6))
    for number, found in enumerate(results):
        still = detector.detect(scene[:320, 16 * number : 16 * number + 448])
        assert len(found) and found.names == still.names
        np.testing.assert_allclose(found.boxes, still.boxes, atol=0.01)


def test_the_command_writes_boxes_by_frame_and_an_annotated_video(film, command, detector, tmp_path):
    video, out = film("a.mp4"), tmp_path / "out"
    status, text, err = command("detect", video, "-o", "-", "-o", out / "a.csv", "-o", out / "a.mp4", *VHR10)
    assert status == 0 and "6 frames" in err[0]
    results = list(detector.stream(video))
    frames = [found.origin.frame for found in results for _ in found.scores]
    assert [feature["properties"]["frame"] for feature in json.loads(text)["features"]] == frames
    rows = csv.DictReader((out / "a.csv").read_text().splitlines())
    assert [(row["image"], int(row["frame"])) for row in rows] == [("a.mp4", frame) for frame in frames]
    assert cv2.VideoCapture(str(out / "a.mp4")).get(cv2.CAP_PROP_FPS) == 12.5
    for found, drawn in zip(results, read_frames(out / "a.mp4"), strict=True):
        change = np.abs(drawn.astype(int) - found.origin.image).max(2)
        x, y = found.corners[0].mean(0).astype(int)
        assert np.median(change) < 8 and cv2.dilate(change.astype(np.uint8), np.ones((3, 3)))[y, x:].max() > 60


def test_more_frames_take_no_more_memory(film, detector, tmp_path):
    def peak(count):
        video = film(f"{count}.mp4", count, size=(224, 160))
        tracemalloc.start()
        with writing(tmp_path / "b.mp4", source=video) as draw, writing(tmp_path / "b.geojson") as add:
            for found in detector.stream(video):
                draw(found)
                add(found)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(3)  # compiles the network
    frame_bytes, ahead = 224 * 160 * 3, 4 * os.cpu_count() + 2
    assert peak(ahead + 100) < 2 * ahead * frame_bytes + 30 * frame_bytes  # each frame in flight, and its tile


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.avi", "a.mkv"])
def test_a_video_that_is_cut_short_is_an_error(film, command, tmp_path, name):
    video = film(name)
    assert len(read_frames(video)) == 6
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 4 // 5])
    status, out, err = command("detect", video, "-o", tmp_path / "out/a.csv", *VHR10)
    assert (status, out, len(err)) == (1, "", 1) and f"{name} is cut short" in err[0]
    assert not (tmp_path / "out").exists()


def test_a_frame_that_cannot_be_decoded_is_not_taken_for_the_end(film, command, tmp_path):
    video = film("a.mov", codec="jpeg")
    content = bytearray(video.read_bytes())
    starts = [index for index in range(len(content)) if content[index : index + 3] == b"\xff\xd8\xff"]
    content[starts[3] : starts[4]] = bytes(starts[4] - starts[3])
    video.write_bytes(content)
    status, _, err = command("detect", video, "-o", tmp_path / "b.csv", "-o", tmp_path / "b.mp4", *VHR10)
    assert status == 1 and "a.mov is damaged: frame 3" in err[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["a.mov"]


def test_any_file_name_and_odd_sides(detector, scene, tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9") / "rtsp:%03d.mp4"
    with writing(path) as draw:
        draw(detector.detect(scene[:101, :203]))
    assert [frame.shape for frame in read_frames(path)] == [(102, 204, 3)]


def test_a_video_that_was_not_written_whole_never_appears(film, detector, tmp_path):
    results = list(detector.stream(film("a.mp4")))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OutputError, match=r"b\.mp4"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
            with writing(tmp_path / "b.mp4") as draw:
                for found in results:
                    draw(found)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]


@pytest.mark.parametrize(("name", "named"), [("a.mp4", "overwritten"), ("a.gpkg", "geojson, csv, mp4")])
def test_what_a_video_cannot_become(film, command, tmp_path, name, named):
    status, _, err = command("detect", film("a.mp4"), "-o", tmp_path / name)
    assert status and len(err) == 1 and named in err[0] and len(read_frames(tmp_path / "a.mp4")) == 6


def test_a_folder_can_hold_videos_and_images(film, command, tmp_path, scene):
    film("a.MOV", 2)
    cv2.imwrite(str(tmp_path / "b.png"), scene[:64, :64])
    assert command("detect", tmp_path, "-o", tmp_path / "out", "--format", "csv,jpg", *VHR10)[0] == 0
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == ["a.csv", "a.mp4", "b.csv", "b.jpg"]


def test_frames_keep_their_times(tmp_path):
    times = [0, 0.04, 0.08, 0.5, 0.54, 2]
    with (tmp_path / "a.mp4").open("wb") as file, closing(VideoWriter(file, 25)) as writer:
        for time in times:
            writer.add(np.zeros((32, 32, 3), np.uint8), time)
        writer.finish()
    capture = cv2.VideoCapture(str(tmp_path / "a.mp4"))
    assert [capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 for _ in iter(capture.grab, False)] == pytest.approx(times)


PLAY = """async (address) => {
    const video = Object.assign(document.createElement("video"), {src: address, muted: true});
    const ended = new Promise((resolve, reject) => Object.assign(video, {onended: resolve, onerror: reject}));
    await video.play();
    await ended;
    const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d");
    canvas.drawImage(video, 0, 0);
    return [video.videoWidth, video.videoHeight, video.duration, [...canvas.getImageData(440, 280, 1, 1).data]];
}"""


def test_a_browser_plays_tracks_to_the_end_in_their_colours(tmp_path, page):  # noqa: F811
    with writing_tracks(tmp_path / "a.mp4") as add:
        for found in track(Traffic([driving(100, 150, 80)], seconds=0.4).results(), THRESHOLDS):
            found.origin.image[240:, 400:] = (40, 200, 90)
            add(found)
    address = "data:video/mp4;base64," + base64.b64encode((tmp_path / "a.mp4").read_bytes()).decode()
    width, height, duration, colour = page.evaluate(PLAY, address)
    assert (width, height, duration) == (480, 320, pytest.approx(5 / 15 + 1 / 30))  # the last frame's time and length
    assert colour[:3] == pytest.approx([40, 200, 90], abs=5)
