"""Every kind of source gives the pixels and the position of the file itself."""

import io
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.env import get_gdal_config
from rasterio.io import MemoryFile
from rasterio.transform import Affine
from rasterio.vrt import WarpedVRT
from tests.imagery.test_images import PIXELS, TRANSFORM, write_geotiff
from tests.imagery.test_streaming import vrt_of

from skysift import SkysiftError
from skysift.imagery.images import list_images, unreadable_images
from skysift.imagery.scene import open_scene, read_image

CORNERS = np.array([[0, 0], [90, 70.0]])


def sources_of(path):
    rioxarray = pytest.importorskip("rioxarray")
    yield path.read_bytes(), {}
    with path.open("rb") as file:
        file.read(5)
        yield file, {}
    with rasterio.open(path) as dataset, MemoryFile(path.read_bytes()) as memory, memory.open() as copy:
        yield dataset, {}
        yield copy, {}
        place = {"transform": dataset.transform, "crs": dataset.crs}
        yield dataset.read(masked=True), place
        yield dataset.read(masked=True).transpose(1, 2, 0), place
    for options in ({}, {"masked": True}, {"band_as_variable": True}):
        with rioxarray.open_rasterio(path, **options) as array:
            yield array, {}
            yield array.transpose("x", "y", ...), {}


@pytest.mark.parametrize(
    ("dtype", "transform"), [("uint8", TRANSFORM), ("uint16", TRANSFORM), ("int16", TRANSFORM @ Affine.rotation(30))]
)
def test_each_kind_of_source_is_the_file(tmp_path, dtype, transform):
    values, nodata = (PIXELS, None) if dtype == "uint8" else (PIXELS.astype(dtype) * 9 + 100, 7777)
    if nodata:
        values[:10] = nodata
    path = write_geotiff(tmp_path / "a.tif", values, transform=transform, nodata=nodata)
    with open_scene(path) as expected:
        for source, options in sources_of(path):
            with open_scene(source, **options) as scene:
                np.testing.assert_array_equal(scene.view().rows(0, 70), expected.view().rows(0, 70), str(type(source)))
                places = [one.origin.georeference.to_degrees(CORNERS) for one in (scene, expected)]
                np.testing.assert_allclose(*places, atol=1e-10)
                assert read_image(scene.origin.image).shape == PIXELS.shape  # as a picture of the result needs


def test_a_warped_dataset_is_read_as_it_is_and_left_open(tmp_path):
    with rasterio.open(write_geotiff(tmp_path / "a.tif", PIXELS)) as source, WarpedVRT(source, crs=32631) as warped:
        np.testing.assert_array_equal(read_image(warped), warped.read().transpose(1, 2, 0))
    with pytest.raises(SkysiftError, match="closed"):
        read_image(warped)


@pytest.mark.parametrize(("mode", "name"), [("RGB", "a.jpg"), ("L", "a.jpg"), ("P", "a.png"), ("RGBA", "a.png")])
def test_a_pil_image_and_bytes_are_turned_as_the_file_is(tmp_path, mode, name):
    (exif := Image.Exif())[274] = 6
    Image.fromarray(PIXELS).convert(mode).save(path := tmp_path / name, exif=exif)
    with Image.open(path) as image:
        for source in (image, path.read_bytes(), io.BytesIO(path.read_bytes())):
            np.testing.assert_array_equal(read_image(source), read_image(path))


@pytest.mark.parametrize("count", [1, 3, 4, 8])
def test_bands_may_come_first(count):
    values, bands = PIXELS[..., np.arange(count) % 3], (3, 2, 1) if count > 1 else None
    np.testing.assert_array_equal(read_image(values.transpose(2, 0, 1), bands), read_image(values, bands))


def test_bytes_may_name_no_file_and_are_refused_by_their_header(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", PIXELS)
    with pytest.raises(SkysiftError, match="can name other files"):
        read_image(vrt_of(path).encode())
    with pytest.raises(SkysiftError, match="not an image"):
        read_image(str(path).encode())
    profile = {"width": 20_000, "height": 20_000, "count": 3, "dtype": "uint8", "transform": TRANSFORM, "tiled": True}
    rasterio.open(path, "w", sparse_ok=True, **profile).close()
    with pytest.raises(SkysiftError, match="20000 x 20000 px; the limit is 1,000,000"):
        open_scene(path.read_bytes(), max_pixels=1_000_000)
    profile |= {"width": 16, "height": 16, "blockxsize": 8192, "blockysize": 8192}
    rasterio.open(path, "w", sparse_ok=True, **profile).close()
    with pytest.raises(SkysiftError, match="blocks of more than"):
        open_scene(path.read_bytes(), max_pixels=1_000_000)


@pytest.mark.parametrize("name", ["a.jpg", "a.jp2", "a.tif"])
def test_bytes_with_any_byte_of_the_header_zeroed_give_pixels_or_an_error(tmp_path, name):
    (exif := Image.Exif())[274] = 6
    Image.fromarray(PIXELS[:24, :32]).save(tmp_path / name, exif=exif)
    content, sizes = (tmp_path / name).read_bytes(), set()
    for index in np.flatnonzero(list(content[:130])):
        with (
            suppress(SkysiftError),
            open_scene(content[:index] + b"\0" + content[index + 1 :], max_pixels=10**6) as scene,
        ):
            sizes.add(scene.view().rows(0, scene.height).size)
    assert 24 * 32 * 3 in sizes


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (io.StringIO("a"), {}, "binary mode"),
        ([[1]], {}, "not list"),
        (PIXELS, {"crs": 4326}, "both or neither"),
        (PIXELS, {"crs": "nowhere", "transform": TRANSFORM}, "coordinate system"),
        (PIXELS, {"crs": 4326, "transform": (1, 1, 0, 1, 1, 0)}, "no area"),
    ],
)
def test_a_wrong_argument_is_named(source, options, message):
    with pytest.raises(SkysiftError, match=message):
        open_scene(source, **options)


def test_a_folder_lists_what_can_be_read_and_names_the_rest(tmp_path):
    for name in ("a.jfif", "b.MPO", "c.ntf", "d.ecw", "e.DNG", "f.txt", "._g.jpg"):
        Image.fromarray(PIXELS).save(tmp_path / name, "TIFF" if name == "e.DNG" else "JPEG")
    assert [path.name for path in list_images(tmp_path)] == ["a.jfif", "b.MPO", "c.ntf"]
    assert [path.name for path in unreadable_images(tmp_path)] == ["d.ecw", "e.DNG"]
    with pytest.raises(SkysiftError, match="raw file"):  # not its thumbnail
        read_image(tmp_path / "e.DNG")


def test_threads_keep_their_georeferences_and_gdals_own_settings_never_change(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    (tmp_path / "a.pgw").write_text("0.5\n0\n0\n-0.5\n500000\n4000000\n")
    (tmp_path / "a.prj").write_text(rasterio.CRS.from_epsg(32633).to_wkt())
    keys, seen, done = ("GDAL_CACHEMAX", "GDAL_DISABLE_READDIR_ON_OPEN", "GDAL_PAM_ENABLED"), set(), threading.Event()
    before = tuple(map(get_gdal_config, keys))

    def watch():
        while not done.wait(0.0002):
            seen.add(tuple(map(get_gdal_config, keys)))

    def placed():
        for _ in range(25):
            with open_scene(tmp_path / "a.png") as scene:
                scene.view().rows(0, 70)
                yield scene.origin.georeference is not None

    with ThreadPoolExecutor(3) as pool:
        pool.submit(watch)
        others = [pool.submit(all, placed()) for _ in range(2)]
        try:
            assert all(placed())
            assert all(other.result() for other in others)
        finally:
            done.set()
    assert seen == {before}


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_files_can_be_read_after_a_fork(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", PIXELS)
    read_image(path)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(read_image, [path]).get(30), PIXELS)
