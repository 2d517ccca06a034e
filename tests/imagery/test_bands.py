"""What a file says of its values is honoured."""

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.enums import ColorInterp
from tests.imagery.test_images import PIXELS, write_geotiff

from skysift.imagery import gdal_raster
from skysift.imagery.scene import read_image

DEEP = PIXELS.astype(np.uint16) * 8 + 200


@pytest.mark.parametrize(("dtype", "bits"), [("uint8", 8), ("uint16", 16), ("uint16", 12)])
def test_zero_may_be_white(tmp_path, dtype, bits):
    grey = (PIXELS if dtype == "uint8" else DEEP)[..., :1]
    path = write_geotiff(tmp_path / "a.tif", 2**bits - 1 - grey, photometric="miniswhite", nbits=bits)
    np.testing.assert_array_equal(read_image(path), read_image(grey))


def test_deep_cmyk_and_marked_ycbcr_become_rgb(tmp_path):
    inks = np.dstack([255 - PIXELS, np.zeros((70, 90), np.uint8)]).astype(np.uint16) * 257
    np.testing.assert_array_equal(read_image(write_geotiff(tmp_path / "a.tif", inks, photometric="cmyk")), PIXELS)
    coded = Image.fromarray(PIXELS).convert("YCbCr")
    with rasterio.open(write_geotiff(tmp_path / "b.tif", np.asarray(coded), photometric="minisblack"), "r+") as file:
        file.colorinterp = [ColorInterp.Y, ColorInterp.Cb, ColorInterp.Cr]
    np.testing.assert_allclose(read_image(tmp_path / "b.tif").astype(int), coded.convert("RGB"), atol=2)


@pytest.mark.parametrize(("scales", "offsets"), [((1, 0.25, 0.5), (0, -1000, 100)), ((-1, -1, -1), (3000, 3000, 3000))])
def test_each_bands_scale_and_offset_apply(tmp_path, scales, offsets):
    stored, true = ((DEEP - np.array(offsets)) / scales).astype(np.uint16), DEEP.copy()
    stored[:9] = true[:9] = 0
    with rasterio.open(write_geotiff(tmp_path / "a.tif", stored), "r+") as file:
        file.scales, file.offsets = scales, offsets
    np.testing.assert_allclose(read_image(tmp_path / "a.tif").astype(int), read_image(true), atol=1)


@pytest.mark.parametrize("layout", [{}, {"tiled": True}])
def test_white_fill_is_black_and_white_roofs_stay(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(gdal_raster, "CHUNK_PIXELS", 1 << 16)
    pixels, (y, x) = np.tile(PIXELS // 2 + 60, (12, 10, 1)), np.mgrid[:840, :900]
    fill = (x + y < 300) | (x > 890) | ((abs(x - 500) < 80) & (y > 200))  # a corner, a rim and a deep bay
    pixels[fill] = pixels[500:590, 100:200] = 255
    path = write_geotiff(tmp_path / "a.tif", pixels, nodata=255, **layout)
    np.testing.assert_array_equal(read_image(path), pixels * ~fill[..., None])


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize("name", ["a.tif", "a.jpg"])
def test_a_mask_file_hides_pixels(tmp_path, name):
    Image.fromarray(PIXELS).save(tmp_path / name, subsampling=0)
    mask, unmasked = np.arange(70)[:, None] + np.arange(90) > 40, read_image(tmp_path / name)
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
        rasterio.open(write_geotiff(tmp_path / "b.tif", PIXELS), "r+") as file,
    ):
        file.write_mask(mask)
    (tmp_path / "b.tif.msk").rename(tmp_path / f"{name}.msk")
    np.testing.assert_allclose(read_image(tmp_path / name).astype(int), unmasked * mask[..., None], atol=2)
