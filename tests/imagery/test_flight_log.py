import random
from contextlib import suppress

import cv2
import numpy as np
import pytest

from skysift.errors import InputError
from skysift.imagery.flight_log import FlightLog

FORMS = {
    "[focal_len: 24.00] [latitude: 51.5] [longitude: -0.1] [rel_alt: 80.000 abs_alt: 131.2]": 24,
    "[fnum : 170] [focal_len : 240] [dzoom_ratio: 20000, delta:0],[rel_alt: 80.000 abs_alt: 9.1]": 48,
    "[focal_len: 162.00] [dzoom_ratio: 1.00] [rel_alt: 80.0 abs_alt: 9.1] [gb_yaw: 7.1 gb_pitch: -90.0]": 162,
    "F/2.8, SS 320, ISO 100, EV 0, DZOOM 1.500, GPS (4.1, 52.3, 19), D 12.00m, H 80.00m, H.S 2.00m/s": 36,
    "F/5.6, GPS (4.1, 52.3, 19), H 262.467ft, H.S 0.00ft/s, F.PRY (2.0°, 1.0°, 9.0°), G.PRY (-90.0°, 0.0°, 9.0°)": 24,
}


def log_of(folder, texts, encoding="utf-8", newline="\n", **options):
    cues = [
        f'{n + 1}\n00:00:{n:02},000 --> 00:00:{n + 1:02},000\n<font size="28">FrameCnt: {n}\n{text} </font>\n'
        for n, text in enumerate(texts)
    ]
    (folder / "DJI_0001.SRT").write_text("\n".join(cues), encoding, newline=newline)
    return FlightLog.beside(folder / "DJI_0001.MP4", **options)


def on_ground(log, time, *points):
    return cv2.perspectiveTransform(np.array([points], float), log.to_metres(time, 1920, 1080))[0]


@pytest.mark.parametrize(("text", "focal_length"), FORMS.items())
@pytest.mark.parametrize("saved", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("cp1252", "\r\n")])
def test_each_drone_s_form(tmp_path, text, focal_length, saved):
    log = log_of(tmp_path, [text] * 2, *saved)
    across = 80 * 36 / focal_length
    assert np.ptp(on_ground(log, 0.5, (0, 540), (1920, 540))[:, 0]) == pytest.approx(across, rel=1e-4)
    assert log.typical_gsd(1920, 1080) == pytest.approx(across / 1920, rel=1e-4)
    assert ("straight down" in log.note) == ("-90" not in text)


def test_a_tilted_camera_against_opencv_s_projection(tmp_path):
    log = log_of(tmp_path, ["[focal_len: 24.00] [rel_alt: 80.0] [gb_pitch: -60.0]"])
    ground = np.array([(0, -46.0, 80), (30, -70, 80), (-25, -20, 80)])  # right, back and down from the camera
    camera = np.array([[1280, 0, 960], [0, 1280, 540], [0, 0, 1.0]])
    pixels = cv2.projectPoints(ground, np.radians([-30.0, 0, 0]), np.zeros(3), camera, None)[0][:, 0]
    assert pixels[0] == pytest.approx((960, 540), abs=3)  # 80 m times the tangent of 30 degrees, ahead
    assert on_ground(log, 0, *pixels) == pytest.approx(ground[:, :2])


def test_the_scale_follows_a_climb_as_far_as_the_log_goes(tmp_path):
    log = log_of(tmp_path, [f"[focal_len: 36.00] [rel_alt: {height}]" for height in (0, 0, 0, 0, 40, 60)])
    assert on_ground(log, 4.5, (1920, 540))[0] == pytest.approx((25, 0))
    assert log.to_metres(0, 1920, 1080) is None and log.to_metres(9, 1920, 1080) is None


@pytest.mark.parametrize(
    ("text", "lacking"),
    [
        ("[focal_len : 240] [altitude: 213.9]", "height above take-off"),
        ("[focal_len : 240] [rel_alt: -3.0]", "height above take-off"),
        ("Good evening.", "height above take-off"),
        ("GPS(4.1,52.3,16) BAROMETER:80.1", "focal length"),
        ("[focal_len: 24.00] [rel_alt: 80] [gb_pitch: 0.0]", "downward camera angle"),
    ],
)
def test_no_scale_is_invented(tmp_path, text, lacking):
    with pytest.raises(InputError, match=rf"DJI_0001\.SRT has no usable {lacking}"):
        log_of(tmp_path, [text])


def test_the_user_s_height_replaces_the_file_s(tmp_path):
    log = log_of(tmp_path, ["[focal_len : 360] [altitude: 213.9]"], height=96)
    assert log.typical_gsd(1920, 1080) == pytest.approx(0.05)


@pytest.mark.filterwarnings("error")
def test_any_damage_gives_a_scale_or_an_input_error(tmp_path):
    assert FlightLog.beside(tmp_path / "DJI_0001.MP4") is None
    log_of(tmp_path, list(FORMS))
    path, rng = tmp_path / "DJI_0001.SRT", random.Random(0)
    whole = path.read_bytes()
    for _ in range(300):
        start = rng.randrange(len(whole))
        path.write_bytes(whole[:start] + rng.choice([b"9" * 400, b"-", b"\xff\0"]) + whole[start:] * rng.randrange(3))
        with suppress(InputError):
            assert 0 < FlightLog.beside(tmp_path / "DJI_0001.MP4").typical_gsd(1920, 1080) < np.inf
