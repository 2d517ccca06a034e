import json

import numpy as np
import pytest
import rasterio
import shapely.geometry
from PIL import Image, ImageOps
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, Resampling
from rasterio.transform import Affine

from skysift import Detections, SkysiftError
from skysift.imagery.scene import image_size, open_scene, read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)
TRANSFORM = Affine(0.5, 0, 1000, 0, -0.5, 2000)


def write_geotiff(path, pixels, crs="EPSG:3857", transform=TRANSFORM, **options):
    height, width, count = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, crs, transform, pixels.dtype, **options) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


@pytest.mark.parametrize(
    "name", ["a.png", "a.tif", "a.bmp", "a.jp2", "a.ppm", "zip! é #1 (copy)?a=b;%20.PNG", "caf\udce9.tif"]
)
def test_lossless_formats_give_the_pixels(tmp_path, name):
    Image.fromarray(PIXELS).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), PIXELS)


@pytest.mark.parametrize(
    ("mode", "name"),
    [(mode, name) for mode in ("L", "LA", "P", "RGBA", "1") for name in ("a.png", "a.tif")]
    + [("L", "a.jpg"), ("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("P", "a.gif"), ("YCbCr", "a.tif")],
)
def test_colour_modes_read_as_pillow_shows_them(tmp_path, mode, name):
    Image.fromarray(PIXELS).convert(mode).save(tmp_path / name)
    with Image.open(tmp_path / name) as expected:
        np.testing.assert_allclose(read_image(tmp_path / name).astype(int), expected.convert("RGB"), atol=2)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_as_its_exif_says(tmp_path, orientation, name):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(PIXELS).save(tmp_path / name, exif=exif, lossless=True)
    with Image.open(tmp_path / name) as stored:
        expected = ImageOps.exif_transpose(stored)
    np.testing.assert_allclose(read_image(tmp_path / name).astype(int), expected, atol=2)
    assert image_size(tmp_path / name) == expected.size


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_pillows_limit_on_pixels_does_not_apply(tmp_path, monkeypatch, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(PIXELS).save(tmp_path / name, exif=exif, xmp=b"<x/>", icc_profile=b"odd")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image(tmp_path / name).shape == (90, 70, 3)


def test_a_jpeg_with_padded_markers_is_the_same_picture(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg")
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes().replace(b"\xff\xc0", b"\xff\xff\xff\xc0", 1))
    np.testing.assert_array_equal(read_image(tmp_path / "b.jpg"), read_image(tmp_path / "a.jpg"))


@pytest.mark.parametrize(
    ("dtype", "fill", "nodata"),
    [
        ("uint16", 0, None),
        ("uint16", 60000, 60000),
        ("int16", -32768, None),
        ("float32", np.nan, None),
        ("float32", -3.4e38, None),
        ("float64", -9999, -9999),
        ("float32", np.inf, None),
        ("uint32", 0, None),
    ],
)
def test_deep_pixels_get_one_stretch_that_ignores_fill(tmp_path, dtype, fill, nodata):
    deep = (PIXELS * 7.0 + 300 + np.random.default_rng(0).uniform(0, 7, PIXELS.shape)).astype(dtype)
    deep[:30] = fill
    pixels = read_image(write_geotiff(tmp_path / "a.tif", deep, nodata=nodata))
    assert not pixels[:30].any()
    np.testing.assert_allclose(pixels[30:].astype(int), PIXELS[30:], atol=2)


@pytest.mark.parametrize(("dtype", "gain"), [("u2", 257), ("u2", 1), (">u2", 4095 / 255), ("f4", 1 / 255), ("i8", 1)])
def test_a_rescaled_copy_of_a_dull_picture_gives_its_bytes_back(dtype, gain):
    dull = PIXELS // 3 + 40
    deep = dull * float(gain)
    np.testing.assert_array_equal(read_image((deep if gain < 1 else deep.round()).astype(dtype)), dull)


def test_the_stretch_is_the_scenes_whatever_the_layout_and_however_little_is_data(tmp_path):
    deep = np.zeros((1500, 2100, 1), np.uint16)
    deep[:60, 64:128] = np.random.default_rng(0).integers(500, 3000, (60, 64, 1))  # between the first patches
    deep[1400:1460, 64:128] = deep[:60, 64:128] // 2
    expected = read_image(deep)
    assert expected[:60, 64:128].mean() > 2 * expected[1400:1460, 64:128].mean() > 50
    for options in ({}, {"tiled": True}):
        with rasterio.open(write_geotiff(tmp_path / "a.tif", deep, **options), "r+") as file:
            file.build_overviews([2], Resampling.average)
        np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), expected)


def test_alpha_hides_pixels_and_near_infrared_marked_as_alpha_does_not(tmp_path):
    alpha, infrared = np.full((70, 90), 255, np.uint8), PIXELS[::-1, :, 0].copy()
    alpha[:20] = infrared[:20] = 0
    for fourth, expected in ((alpha, PIXELS * (alpha > 0)[..., None]), (infrared, PIXELS)):
        four = np.dstack([PIXELS, fourth])
        Image.fromarray(four).save(tmp_path / "a.png")
        for image in (four, tmp_path / "a.png", write_geotiff(tmp_path / "a.tif", four)):
            np.testing.assert_array_equal(read_image(image), expected)


def test_a_mask_hides_pixels_and_white_nodata_does_not_blacken_white_roofs(tmp_path):
    pixels, mask = PIXELS.copy(), np.ones((70, 90), bool)
    pixels[40:50, 5:85], mask[:20] = 255, False
    with rasterio.open(write_geotiff(tmp_path / "a.tif", pixels), "r+") as file:
        file.write_mask(mask)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), pixels * mask[..., None])
    np.testing.assert_array_equal(read_image(write_geotiff(tmp_path / "b.tif", pixels, nodata=255)), pixels)


@pytest.mark.parametrize("marks", ["descriptions", "colorinterp"])
def test_marked_bands_are_found_in_any_order(tmp_path, marks):
    with rasterio.open(write_geotiff(tmp_path / "a.tif", PIXELS[..., [0, 2, 0, 1, 1]]), "r+") as file:
        names = ["undefined", "blue", "red", "undefined", "green"]
        setattr(file, marks, [name.title() if marks == "descriptions" else ColorInterp[name] for name in names])
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), PIXELS)


@pytest.mark.parametrize(
    ("name", "world"), [("a.jpg", "a.jgw"), ("a.png", "a.pgw"), ("caf\udce9.tif", "caf\udce9.tfw")]
)
def test_a_world_file_and_its_projection_place_an_image(tmp_path, name, world):
    Image.fromarray(PIXELS).save(tmp_path / name)
    (tmp_path / world).write_text("0.4\n0.3\n0.3\n-0.4\n500000.35\n3999999.95\n")  # the centre of the first pixel
    (tmp_path / name).with_suffix(".prj").write_text(CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI"))
    georeference = open_scene(tmp_path / name).origin.georeference
    assert CRS.from_wkt(georeference.crs).to_epsg() == 32633
    np.testing.assert_allclose(georeference.transform, (0.4, 0.3, 500000, 0.3, -0.4, 4000000), rtol=1e-12)


def test_bands_pick_red_green_and_blue(tmp_path):
    four = np.dstack([PIXELS[..., ::-1], PIXELS[..., :1]])
    for image in (four, write_geotiff(tmp_path / "a.tif", four)):
        np.testing.assert_array_equal(read_image(image, [3, 2, 1]), PIXELS)
        with pytest.raises(SkysiftError, match="from 1 to 4"):
            read_image(image, [5, 2, 1])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.bmp", "a.webp", "a.jp2"])
@pytest.mark.parametrize("kept", [0, 0.002, 0.6])
def test_a_cut_off_file_is_an_error_that_names_it(tmp_path, capfd, name, kept):
    path = tmp_path / name
    Image.fromarray(PIXELS).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(SkysiftError, match=name):
        read_image(path)
    assert capfd.readouterr().err == ""


def test_geojson_of_a_georeferenced_image_is_in_degrees(tmp_path):
    origin = open_scene(write_geotiff(tmp_path / "a.tif", PIXELS)).origin
    Detections(np.array([[40, 20, 10, 4, 0.3]]), np.array([0.5]), np.array([0]), ("car",), origin).save(
        tmp_path / "a.geojson"
    )
    (feature,) = json.loads((tmp_path / "a.geojson").read_text())["features"]
    shape, radius = shapely.geometry.shape(feature["geometry"]), 6378137
    expected = np.degrees([1020 / radius, np.arctan(np.sinh(1990 / radius))])  # the inverse of Web Mercator
    np.testing.assert_allclose(shape.centroid.coords[0], expected, atol=1e-8)
    assert shape.exterior.is_ccw
    assert feature["properties"].items() >= {"class": "car", "score": 0.5}.items()
