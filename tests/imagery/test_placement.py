"""Rasters that are placed by something other than a geotransform in a world-wide coordinate system."""

import pickle

import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import Affine
from tests.imagery.test_images import PIXELS, write_geotiff

from skysift import SkysiftError
from skysift.imagery.scene import open_scene, read_image

pytestmark = pytest.mark.filterwarnings("ignore:.*no geotransform", "ignore:The given matrix")
UTM = Affine(0.2, 0.1, 500_000, 0.1, -0.2, 4_000_000)
POINTS = np.array([[0, 0], [90, 0], [90, 70], [0, 70], [31.5, 20.25]])


def polynomial(*terms):
    return [*terms, *[0] * (20 - len(terms))]


def placed(path):
    with open_scene(path) as scene:
        return pickle.loads(pickle.dumps(scene.origin))


@pytest.mark.parametrize("name", ["a.tif", "a.vrt"])
def test_control_points_place_a_scene(tmp_path, name):
    gcps = [GroundControlPoint(y, x, *(UTM @ (x, y))) for x, y in POINTS[:4]]
    write_geotiff(tmp_path / "source.tif", PIXELS, "EPSG:32633", None, gcps=gcps)
    rasterio.shutil.copy(tmp_path / "source.tif", tmp_path / name)
    origin, expected = placed(tmp_path / name), np.transpose(UTM @ POINTS.T)
    np.testing.assert_allclose(origin.georeference.to_map(POINTS), expected, atol=1e-6, rtol=0)
    np.testing.assert_allclose(origin.georeference.to_pixels(expected), POINTS, atol=1e-4)
    assert origin.gsd == pytest.approx(np.hypot(0.2, 0.1), rel=1e-3)


def test_too_few_control_points_are_named(tmp_path, capfd):
    gcps = [GroundControlPoint(n, n, 10 + n, 20 + n) for n in range(3)]  # in a line
    origin = placed(write_geotiff(tmp_path / "a.tif", PIXELS, "EPSG:32633", None, gcps=gcps))
    assert origin.georeference is None
    assert "control points" in origin.notes[0]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["a.tif", "a.vrt", "a.ntf"])
def test_rpcs_place_a_scene_at_its_mean_height(tmp_path, name):
    one = polynomial(1)  # the terms are 1, longitude, latitude, height, ...; and RPCs count from the pixel's centre
    rpc = RPC(
        800, 500, 45, 0.01, one, polynomial(0, 0, -1), 35, 2000, 15, 0.01, one, polynomial(0, 1, 0, 0.3), 45, 1500
    )
    write_geotiff(tmp_path / "source.tif", PIXELS, None, None, rpcs=rpc)
    rasterio.shutil.copy(tmp_path / "source.tif", tmp_path / name, driver={"a.ntf": "NITF"}.get(name))
    origin, expected = placed(tmp_path / name), (POINTS - (45.5, 35.5)) / (1500, -2000) * 0.01 + (15, 45)
    np.testing.assert_allclose(origin.georeference.to_degrees(POINTS), expected, atol=1e-8, rtol=0)
    np.testing.assert_allclose(origin.georeference.from_degrees(expected), POINTS, atol=1e-3)
    assert origin.gsd == pytest.approx(0.54, abs=0.01)
    np.testing.assert_array_equal(read_image(tmp_path / name), PIXELS)


@pytest.mark.parametrize(("unit", "metres"), [('"metre",1', 1), ('"foot",0.3048', 0.3048)])
def test_a_sites_own_grid_gives_a_scale_and_coordinates(tmp_path, unit, metres):
    origin = placed(write_geotiff(tmp_path / "a.tif", PIXELS, f'LOCAL_CS["site",UNIT[{unit}]]'))
    assert (origin.gsd, origin.georeference.on_earth) == (pytest.approx(0.5 * metres), False)
    np.testing.assert_allclose(origin.georeference.to_map(POINTS[2]), (1045, 1965))


def test_a_prj_may_be_in_arcinfos_form_and_a_missing_one_is_named(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg")
    (tmp_path / "a.jgw").write_text("0.2\n0\n0\n-0.2\n500000\n4000000\n")
    assert "add a .prj file" in placed(tmp_path / "a.jpg").notes[0]
    (tmp_path / "a.prj").write_text("Projection UTM\nZone 33\nDatum WGS84\nUnits METERS\nParameters\n")
    assert pyproj.CRS(placed(tmp_path / "a.jpg").georeference.crs).to_epsg() == 32633
    (tmp_path / "a.prj").write_text("something else")
    with pytest.raises(SkysiftError, match=r"a\.prj"):
        placed(tmp_path / "a.jpg")


@pytest.mark.parametrize("west", [179.9999, 359.9, -180.0001, 10])
def test_degrees_go_there_and_back_and_oblong_pixels_are_squared(tmp_path, west):
    with open_scene(PIXELS, transform=Affine(4e-6, 0, west, 0, -4e-6, 60), crs=4326) as scene:
        georeference, view = scene.origin.georeference, scene.view()
        assert np.abs(georeference.to_degrees(POINTS)).max() <= 180
        np.testing.assert_allclose(georeference.from_degrees(georeference.to_degrees(POINTS)), POINTS, atol=1e-5)
        assert (view.width, view.height, view.gsd) == (90, 140, pytest.approx(0.223, abs=0.001))
        boxes = np.array([[40, 30, 20, 6, 0.5], [10, 10, 5, 30, -0.2]])
        np.testing.assert_allclose(view.to_image(view.from_image(boxes)), boxes, atol=1e-9)


@pytest.mark.parametrize("option", ["RPB", "RPCTXT"])
def test_rpcs_and_band_names_may_lie_in_files_beside_the_image(tmp_path, option):
    one = polynomial(1)
    rpc = RPC(0, 500, 45, 0.01, one, polynomial(0, 0, -1), 35, 2000, 15, 0.01, one, polynomial(0, 1), 45, 1500, 1, 1)
    options = {"rpcs": rpc, "profile": "baseline", "RPB": "NO", option: "YES"}
    path = write_geotiff(tmp_path / "a.tif", PIXELS[..., [2, 1, 0, 0]].astype("u2"), None, None, **options)
    (tmp_path / "a.tif.aux.xml").unlink(missing_ok=True)
    assert placed(path).gsd == pytest.approx(0.54, abs=0.01)
    assert "does not say which bands" in placed(path).notes[0]
    names = enumerate(["blue", "green", "red"], 1)
    bands = "".join(f'<PAMRasterBand band="{n}"><Description>{name}</Description></PAMRasterBand>' for n, name in names)
    (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{bands}</PAMDataset>")
    np.testing.assert_array_equal(read_image(path), PIXELS)
