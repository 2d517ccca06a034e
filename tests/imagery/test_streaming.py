"""Large rasters: read once, in bounded memory, and only from this machine."""

import os
import struct
import zlib
from contextlib import nullcontext

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio.vrt import WarpedVRT
from tests.imagery.servers import serving
from tests.imagery.test_images import PIXELS, TRANSFORM, write_geotiff

from skysift import SkysiftError
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.imagery import chunks, gdal_raster, resampling, sources
from skysift.imagery.scene import Scene, open_scene, read_image

LARGE = np.random.default_rng(1).integers(0, 256, (1100, 1500, 3), np.uint8)
LAYOUTS = {
    "strips.tif": {"compress": "deflate", "zlevel": 1},
    "one-strip.tif": {"compress": "deflate", "zlevel": 1, "blockysize": 1100},
    "tiles.tif": {"tiled": True, "compress": "zstd", "zstd_level": 1},
    "planes.tif": {"tiled": True, "interleave": "band", "bigtiff": "yes"},
    "one-strip-each.tif": {"compress": "packbits", "interleave": "band", "blockysize": 1100},
    "cog.tif": {"driver": "COG", "blocksize": 256, "compress": "none", "overviews": "none"},
    "a.png": {"driver": "PNG", "zlevel": 1},
    "a.jp2": {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100, "blockxsize": 256, "blockysize": 256},
    "a.vrt": {"driver": "VRT"},
    "a.ntf": {"driver": "NITF", "blocksize": 256},
    "a.img": {"driver": "HFA"},
}


class CountingRaster(chunks.ChunkedRaster):
    def __init__(self, pixels, chunk):
        super().__init__(Origin(pixels, pixels.shape[1], pixels.shape[0]), chunk)
        self.pixels, self.decoded, self.dtype = pixels, np.zeros(pixels.shape[:2], int), pixels.dtype
        self.most_bytes = 0

    def decode(self, chunk):
        self.decoded[chunk.slices] += 1
        self.most_bytes = max(self.most_bytes, self._bytes)
        return self.pixels[chunk.slices].copy()


def windows_over(view, side, step):
    return [Window(x, y, x + side, y + side) for y in range(0, view.height, step) for x in range(0, view.width, step)]


@given(
    st.integers(1, 400),
    st.integers(1, 400),
    st.tuples(st.integers(5, 200), st.integers(20, 500)),
    st.integers(0, 100_000),
    st.sampled_from(["uint8", "uint16", "float32"]),
)
def test_windows_come_from_chunks_decoded_once_in_memory_or_spilled(width, height, chunk, budget, dtype):
    image = LARGE[:height, :width].astype(dtype)
    raster = CountingRaster(image, chunk)
    with pytest.MonkeyPatch.context() as patch, Scene(raster) as scene:
        patch.setattr(chunks, "MEMORY_BYTES", budget)
        patch.setattr(chunks, "KEPT_BYTES", 0)
        view = scene.view()
        for window in windows_over(view, 128, 96):
            view.release(window.top)
            np.testing.assert_array_equal(view.read(window), image[window.slices])
            view.read_ahead(window.bottom + window.left / 3)
            assert raster._bytes <= max(budget, chunk[0] * chunk[1] * 3 * image.itemsize)
        assert (raster.decoded == 1).all()
        np.testing.assert_array_equal(view.read(Window(0, 0, width, height)), image)  # released rows come back


@pytest.mark.parametrize("zooms", [[1 / 4], [1, 1 / 2, 1 / 4, 1 / 16], [0.45, 0.225], [1 / 11], [2, 1 / 2]])
def test_all_zooms_share_one_decode_and_hold_few_rows(monkeypatch, zooms):
    monkeypatch.setattr(chunks, "KEPT_BYTES", 0)
    source = CountingRaster(np.zeros((6000, 4200, 3), np.uint8)[:, :: 1 if zooms == [1 / 4] else 8], (16, 4200))
    with Scene(source) as scene:
        for view in [scene.view(zoom) for zoom in zooms]:
            for window in windows_over(view, 256, 224):
                view.release(window.top)
                view.read(window)
            view.close()
    assert (source.decoded == 1).all()
    assert source.most_bytes < source.pixels.nbytes / 5


def test_only_what_is_wanted_is_decoded():
    source = CountingRaster(np.zeros((4096, 4096, 3), np.uint8), (256, 256))
    with Scene(source) as scene:
        fine, coarse = scene.view(), scene.view(1 / 2)
        scene.limit_to([Window(2048, 2048, 2560, 2560)])
        fine.release(2048)
        fine.read_ahead(3000)
        fine.read(Window(2048, 2048, 2560, 2560))
        coarse.read(Window(1024, 1024, 1280, 1280))
    assert source.decoded.sum() == source.decoded[2048:2560, 2048:2560].sum() == 512 * 512


def bytes_read():
    with open("/proc/self/io") as counts:  # noqa: PTH123
        return int(counts.readline().split()[1])


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's count of bytes read")  # noqa: PTH110
@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_tiles_and_is_read_about_once(tmp_path, monkeypatch, name):
    monkeypatch.setattr(gdal_raster, "CHUNK_PIXELS", 1 << 17)
    monkeypatch.setattr(gdal_raster, "CACHED_BYTES", {"GTiff": 1 << 20})
    monkeypatch.setattr(chunks, "KEPT_BYTES", 0)
    rasterio.shutil.copy(write_geotiff(tmp_path / "source.tif", LARGE, "EPSG:32633"), tmp_path / name, **LAYOUTS[name])
    with open_scene(tmp_path / name) as scene:
        before, view = bytes_read(), scene.view()
        for window in windows_over(view, 512, 256):
            view.release(window.top)
            assert np.array_equal(view.read(window), LARGE[window.slices])
        assert bytes_read() - before < 1.6 * LARGE.nbytes  # tiles are padded, and noise grows when compressed


def test_a_large_jpeg_gives_the_same_pixels_and_errors(tmp_path, monkeypatch, capfd):
    pixels = LARGE.copy()
    pixels[300:700] = 0
    Image.fromarray(pixels).save(path := tmp_path / "a.jpg", subsampling=0)  # decoders enlarge chroma differently
    monkeypatch.setattr(sources, "STREAMED_JPEG_PIXELS", 0)
    with open_scene(path) as scene, Image.open(path) as expected:
        strips = [scene.view().rows(top, top + 100) for top in range(0, 1100, 100)]
        np.testing.assert_allclose(np.vstack(strips).astype(int), expected, atol=2)
    path.write_bytes(path.read_bytes()[:-20_000])
    with pytest.raises(SkysiftError, match=r"a\.jpg is damaged"):
        read_image(path)
    assert capfd.readouterr().err == ""


def test_a_header_that_claims_too_much_is_refused(tmp_path):
    rasterio.open(
        tmp_path / "wide.tif", "w", "GTiff", 2_000_000, 64, 3, None, TRANSFORM, "uint8", sparse_ok=True
    ).close()
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    png = bytearray((tmp_path / "a.png").read_bytes())
    png[16:24] = struct.pack(">II", 900_000, 900_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", progressive=True)
    stored = (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(stored.replace(struct.pack(">HH", 70, 90), struct.pack(">HH", 65000, 65000), 1))
    for name, message in (("wide.tif", "limit is 1,000,000"), ("a.png", "damaged"), ("a.jpg", "limit")):
        with pytest.raises(SkysiftError, match=f"{name}.*{message}"), open_scene(tmp_path / name) as scene:
            scene.view().rows(0, 1)


def vrt_of(*sources, width=90, element="SourceFilename"):
    """Sources side by side, 90 px apart."""
    place = '<SrcRect xOff="0" yOff="0" xSize="90" ySize="70"/><DstRect xOff="{}" yOff="0" xSize="{}" ySize="70"/>'
    bands = (
        f'<VRTRasterBand dataType="Byte" band="{band}">'
        + "".join(
            f'<SimpleSource><{element} relativeToVRT="1">{name}</{element}><SourceBand>{band}</SourceBand>'
            f"{place.format(90 * index, width)}</SimpleSource>"
            for index, name in enumerate(sources)
        )
        + "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    return f'<VRTDataset rasterXSize="{90 * len(sources)}" rasterYSize="70">{"".join(bands)}</VRTDataset>'


def test_a_vrt_mosaic_may_nest_and_needs_every_source_whole(tmp_path):
    write_geotiff(tmp_path / "é.tif", PIXELS)
    Image.fromarray(PIXELS[::-1]).save(tmp_path / "b.png")
    (tmp_path / "inner.vrt").write_text(vrt_of("b.png"))
    (tmp_path / "a.vrt").write_text(vrt_of("é.tif", "inner.vrt"), "utf-8")
    np.testing.assert_array_equal(read_image(tmp_path / "a.vrt"), np.hstack([PIXELS, PIXELS[::-1]]))
    (tmp_path / "b.png").write_bytes((tmp_path / "b.png").read_bytes()[:9000])
    with pytest.raises(SkysiftError, match=r"a\.vrt is damaged"):
        read_image(tmp_path / "a.vrt")
    (tmp_path / "b.png").unlink()
    with pytest.raises(SkysiftError, match=r"needs .*b\.png"):
        read_image(tmp_path / "a.vrt")
    (tmp_path / "inner.vrt").write_text(vrt_of("a.vrt"))
    with pytest.raises(SkysiftError, match="refers to itself"):
        read_image(tmp_path / "a.vrt")


def test_a_warped_vrt_reads_as_gdal_reads_it(tmp_path):
    with rasterio.open(write_geotiff(tmp_path / "a.tif", PIXELS)) as source, WarpedVRT(source, crs=32631) as warped:
        rasterio.shutil.copy(warped, tmp_path / "a.vrt", driver="VRT")
        np.testing.assert_array_equal(read_image(tmp_path / "a.vrt"), warped.read().transpose(1, 2, 0))
    with open_scene(tmp_path / "a.vrt") as scene:
        assert "31N" in scene.origin.georeference.crs


@pytest.fixture
def server(tmp_path):
    """The address of a loopback server, and what it has been asked for."""
    with serving(tmp_path / "nothing") as served:
        yield served.address, served.asked


def tile_service(address):
    return (
        f'<GDAL_WMS><Service name="TMS"><ServerUrl>{address}/${{z}}/${{x}}/${{y}}.png</ServerUrl></Service><DataWindow>'
        "<UpperLeftX>0</UpperLeftX><UpperLeftY>70</UpperLeftY><LowerRightX>90</LowerRightX><LowerRightY>0</LowerRightY>"
        "<TileLevel>0</TileLevel><SizeX>45</SizeX><SizeY>35</SizeY></DataWindow><Timeout>1</Timeout></GDAL_WMS>"
    )


def test_a_vrt_does_not_reach_the_network(tmp_path, server):
    address, asked = server
    (tmp_path / "service.tif").write_text(tile_service(address))
    (tmp_path / "inner.vrt").write_text(vrt_of(f"{address}/a.tif"))
    texts = [vrt_of(name) for name in (f"/vsicurl/{address}/a.tif", f"{address}/a.tif", "service.tif", "inner.vrt")]
    for text in (*texts, vrt_of("service.tif", element="sourcefilename"), tile_service(address)):
        (tmp_path / "a.vrt").write_text(text)
        with pytest.raises(SkysiftError, match=r"local file|not an image|does not read"):
            read_image(tmp_path / "a.vrt")
    assert asked == []


@pytest.mark.parametrize("sidecar", ["ovr", "msk", "tag"])
def test_what_an_image_says_of_its_mask_and_overviews_does_not_reach_the_network(tmp_path, server, sidecar):
    address, asked = server
    write_geotiff(tmp_path / "a.tif", np.full_like(PIXELS, 99))
    (tmp_path / f"a.tif.{sidecar}").write_text(tile_service(address))
    if sidecar == "tag":
        with rasterio.open(tmp_path / "a.tif", "r+") as file:
            file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(tmp_path / "a.tif.tag"))
    shrunk = vrt_of("a.tif", width=30).replace('ySize="70"/></Simple', 'ySize="20"/></Simple')
    (tmp_path / "a.vrt").write_text(shrunk)
    with pytest.raises(SkysiftError, match=r"a\.tif\.msk is not an image") if sidecar == "msk" else nullcontext():
        assert (read_image(tmp_path / "a.tif") == 99).all()
    with pytest.raises(SkysiftError, match="overviews") if sidecar == "tag" else nullcontext():
        assert (read_image(tmp_path / "a.vrt")[:20, :30] == 99).all()
    assert asked == []


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize("tiled", [False, True])
def test_an_uncompressed_tiff_is_read_exactly_and_refused_if_cut_short(tmp_path, tiled, interleave):
    bands, path = np.random.default_rng(0).integers(0, 256, (3, 700, 900), np.uint8), tmp_path / "a.tif"
    with rasterio.open(path, "w", "GTiff", 900, 700, 3, dtype="uint8", tiled=tiled, interleave=interleave) as file:
        file.write(bands)
    np.testing.assert_array_equal(read_image(path, (3, 2, 1)), bands[::-1].transpose(1, 2, 0))
    path.write_bytes(path.read_bytes()[:1_200_000])
    with pytest.raises(SkysiftError, match="damaged"):
        read_image(path)


def test_a_vrt_may_not_use_an_image_that_reads_as_a_vrt_too(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5\n#<VRTDataset/>\n90 70\n255\n" + bytes(90 * 70))
    (tmp_path / "a.vrt").write_text(vrt_of("a.pgm"))
    with pytest.raises(SkysiftError, match="could pass for XML"):
        read_image(tmp_path / "a.vrt")


@given(st.integers(40, 700), st.integers(40, 300), st.sampled_from([1 / 2, 1 / 3, 5 / 11, 3 / 4, 3 / 2, 4]))
def test_a_view_is_the_whole_image_resized_at_once(columns, rows, zoom):
    image = LARGE[: rows // 132 * 132 + 132, : columns // 132 * 132 + 132]  # which each zoom makes whole pixels
    with pytest.MonkeyPatch.context() as patch, open_scene(image) as scene:
        patch.setattr(resampling, "CHUNK", (50, 100))
        view, method = scene.view(zoom), cv2.INTER_CUBIC if zoom > 1 else cv2.INTER_AREA
        expected = cv2.resize(image, (view.width, view.height), interpolation=method)
        assert cv2.absdiff(view.rows(0, view.height), expected).max() <= 1
