import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rasterio.transform import Affine
from tests.imagery import flights
from tests.imagery.flights import dji
from tests.imagery.test_images import write_geotiff

from skysift.imagery.drone_tags import DroneTags
from skysift.imagery.exif import Header
from skysift.imagery.scene import open_scene

SIZE, PLACE = (160, 120), np.array([30, -20, 80.0])
BLANK = np.zeros((120, 160, 3), np.uint8)
GROUND = np.array([[30, -20], [55, -5], [70, 10], [45, -25.0]])
FOCAL = 24 / 43.267 * 200


def origin_of(path, **options):
    with open_scene(path, **options) as scene:
        return scene.origin


def check(origin, pixels, ground=GROUND, tolerance=0.02):
    degrees = origin.georeference.to_degrees(pixels)
    np.testing.assert_allclose(flights.to_metres(degrees), ground, atol=tolerance)
    np.testing.assert_allclose(origin.georeference.from_degrees(degrees), pixels, atol=0.02)


MAKERS = {
    "dji": dji("+80.00", "+50.00", "-60.00"),
    "autel": dji(80, 50, -60).replace("drone-dji", "drone"),
    "pix4d": "<Camera:Yaw>50</Camera:Yaw><Camera:Pitch>30</Camera:Pitch>"
    "<Camera:AboveGroundAltitude>20971520/262144</Camera:AboveGroundAltitude>",
    "parrot": "<drone-parrot:CameraPitchDegree>-60</drone-parrot:CameraPitchDegree>"
    "<drone-parrot:CameraYawDegree>50</drone-parrot:CameraYawDegree><x Camera:AboveGroundAltitude='80/1'/>",
    "skydio": '<x drone-skydio:RelativeAltitude="80"><drone-skydio:VehicleOrientationNED drone-skydio:Pitch="3"/>'
    '<drone-skydio:CameraOrientationNED drone-skydio:Roll="0" drone-skydio:Pitch="-60" drone-skydio:Yaw="50"/></x>',
    "skydio, in elements": '<x drone-skydio:RelativeAltitude="80">'
    '<drone-skydio:CameraOrientationNED rdf:parseType="Resource">'
    "<drone-skydio:Pitch>-60</drone-skydio:Pitch><drone-skydio:Yaw>50</drone-skydio:Yaw></drone-skydio:CameraOrientationNED>",
}


@pytest.mark.parametrize("maker", MAKERS)
def test_each_makers_tags_put_a_tilted_photo_on_the_ground(tmp_path, maker):
    origin = origin_of(flights.save(tmp_path / "a.jpg", BLANK, PLACE, MAKERS[maker]))
    check(origin, flights.project(flights.projection(PLACE, 50, -60, SIZE), GROUND))
    assert (origin.gsd, origin.notes) == (pytest.approx(80 / np.sin(np.radians(60)) / FOCAL, rel=1e-4), ())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_that_exif_turns_shows_the_same_ground(tmp_path, orientation):
    pixels = BLANK.copy()
    pixels[24:32, 104:112] = 255
    with open_scene(flights.save(tmp_path / "a.jpg", pixels, PLACE, dji(80, 0, -90), orientation=orientation)) as scene:
        spot = np.argwhere(scene.view().rows(0, scene.height)[..., 0] > 128).mean(0)[::-1] + 0.5
        check(scene.origin, spot, PLACE[:2] + np.array([28, 32]) * 80 / FOCAL)


def test_a_roll_of_half_a_turn_a_given_height_and_a_smaller_copy(tmp_path):
    xmp, tags = dji(5, 230, -90, GimbalRollDegree=180, CalibratedFocalLength=FOCAL * 10), {40962: 1600, 40963: 1200}
    origin = origin_of(flights.save(tmp_path / "a.jpg", BLANK, PLACE, xmp, tags), height=80)
    check(origin, flights.project(flights.projection(PLACE, 50, -90, SIZE), GROUND))


def test_a_lens_that_distorts_is_corrected(tmp_path):
    distortion, lens = (-0.27, 0.11, 0.001, -0.0005, -0.03), np.array([[115, 0, 82], [0, 115, 59], [0, 0, 1.0]])
    xmp = dji(80, 0, -90, DewarpFlag=0, DewarpData="2020-01-01;115,115,2,-1," + ",".join(map(str, distortion)))
    ahead = np.column_stack([(GROUND - PLACE[:2]) * (1, -1), [80] * 4])
    pixels = cv2.projectPoints(ahead, np.zeros(3), np.zeros(3), lens, np.array(distortion))[0][:, 0]
    check(origin_of(flights.save(tmp_path / "a.jpg", BLANK, PLACE, xmp)), pixels)


@pytest.mark.parametrize("options", [{}, {"height": 74}])
def test_an_elevation_raster_gives_the_ground(tmp_path, options):
    east = np.tile(np.arange(-398, 400, 4, np.float32), (200, 1))
    transform = Affine(4, 0, -400, 0, -4, 400)
    elevation = write_geotiff(tmp_path / "dem.tif", 500 + 0.2 * east[..., None], flights.CRS, transform)
    path = flights.save(tmp_path / "a.jpg", BLANK, PLACE, dji(20, 50, -60, AbsoluteAltitude=580))
    pixels = flights.project(flights.projection(PLACE, 50, -60, SIZE), np.column_stack([GROUND, 0.2 * GROUND[:, 0]]))
    check(origin_of(path, elevation=elevation, **options), pixels, tolerance=0.05)
    far = flights.save(tmp_path / "b.jpg", BLANK, (900, 0), dji(20, 50, -60, AbsoluteAltitude=580))
    assert "has no height beneath it" in origin_of(far, elevation=elevation).notes[0]


@pytest.mark.parametrize(
    ("place", "xmp", "tags", "cause", "has_scale"),
    [
        (None, dji(80, 0, -90), {}, "GPS position", True),
        (None, dji(80, 0, -90, GpsLatitude=0, GpsLongitude=0), {}, "GPS position", True),
        (PLACE, dji(80, "n/a", -90), {}, "camera angles", True),
        (PLACE, dji(None, 0, -90), {}, "--height", False),
        (PLACE, dji(-12, 0, -90), {}, "--height", False),
        (PLACE, dji("1e99", 0, -90), {}, "--height", False),
        (PLACE, dji(80, 0, -90), {41989: 0}, "focal length", False),
        (PLACE, dji(80, 0, -3), {}, "horizon", False),
        (PLACE, dji(80, 0, -90), {40962: 300}, "cropped", False),
    ],
)
def test_no_position_is_invented(tmp_path, place, xmp, tags, cause, has_scale):
    origin = origin_of(flights.save(tmp_path / "a.jpg", BLANK, place, xmp, tags))
    (note,) = origin.notes
    assert "a.jpg" in note
    assert cause in note
    assert (origin.georeference, origin.gsd is not None) == (None, has_scale)


def test_the_distance_has_no_position_and_a_photo_from_the_ground_no_note(tmp_path):
    origin = origin_of(flights.save(tmp_path / "a.jpg", BLANK, PLACE, dji(80, 0, -25)))
    assert np.isnan(origin.georeference.to_degrees(np.array([[80, 5], [80, 100.0]]))[:, 0]).tolist() == [True, False]
    assert "horizon" in origin.notes[0]
    assert origin_of(flights.save(tmp_path / "b.jpg", BLANK, PLACE, "<x/>")).notes == ()


VALUES = st.one_of(st.none(), st.text(max_size=6), st.floats(), st.binary(max_size=2), st.tuples(*[st.floats()] * 3))


@given(st.lists(VALUES, min_size=14, max_size=14))
def test_any_tags_give_a_sound_reading_or_none(values):
    exif = dict(zip((37386, 41989, 41988, 40962, 40963, 41486, 41488), values, strict=False))
    xmp = dji(*values[7:10], DewarpData=values[10], DewarpFlag=0).encode(errors="replace")
    tags = DroneTags(Header(None, False, exif, {1: "N", 2: values[11], 3: "W", 4: values[12], 6: values[13]}, xmp))
    tags.is_cropped(160, 120)
    lens, rotation = tags.lens(160, 120), tags.rotation()
    readings = tags.position(), tags.height(), tags.altitude(), lens and lens.from_pixels, rotation and rotation[0]
    assert all(reading is None or np.isfinite(reading).all() for reading in readings)
