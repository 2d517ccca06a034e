"""Large rasters: read once, in bounded memory, and only from this machine."""

import http.server
import os
import struct
import threading
import zlib
from contextlib import closing, nullcontext
from fractions import Fraction

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio.vrt import WarpedVRT
from tests.imagery.test_images import PIXELS, TRANSFORM, write_geotiff

from skysift import SkysiftError
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.imagery import chunks, gdal_raster, jpeg
from skysift.imagery.images import open_raster, read_image
from skysift.imagery.raster import cut_tiles
from skysift.imagery.resolution import Zoom
from skysift.pipeline import tiling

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
}


class CountingRaster(chunks.ChunkedRaster):
    def __init__(self, pixels, chunk):
        super().__init__(Origin(pixels, pixels.shape[1], pixels.shape[0]), chunk)
        self.pixels, self.decoded = pixels, np.zeros(pixels.shape[:2], int)

    def decode(self, chunk):
        self.decoded[chunk.slices] += 1
        return self.pixels[chunk.slices].copy()


@given(st.integers(1, 400), st.integers(1, 400), st.integers(5, 200), st.integers(20, 500), st.integers(0, 100_000))
def test_tiles_come_from_chunks_decoded_once_in_memory_or_spilled(width, height, rows, columns, budget):
    image, grid = LARGE[:height, :width], tiling.plan(width, height, 128, 32)
    padded = np.pad(image, ((0, 200), (0, 200), (0, 0)))
    with pytest.MonkeyPatch.context() as patch, closing(CountingRaster(image, (rows, columns))) as raster:
        patch.setattr(chunks, "MEMORY_BYTES", budget)
        patch.setattr(chunks, "KEPT_BYTES", 0)
        for window, tile in zip(grid, cut_tiles(raster, grid), strict=True):
            np.testing.assert_array_equal(tile, padded[window.slices])
            raster.read_ahead(window.bottom + window.left / 3)
            assert raster._bytes <= max(budget, rows * columns * 3)
        assert (raster.decoded == 1).all()
        np.testing.assert_array_equal(raster.read(Window(0, 0, width, height)), image)  # released rows come back


def test_shrinking_decodes_each_strip_once(monkeypatch):
    monkeypatch.setattr(chunks, "KEPT_BYTES", 0)
    source = CountingRaster(np.zeros((1200, 9000, 3), np.uint8), (16, 9000))
    raster = Zoom(Fraction(1, 4), Fraction(1, 4)).apply(source)
    assert len(list(cut_tiles(raster, tiling.plan(2250, 300, 256, 32)))) == 20
    assert (source.decoded == 1).all()


def bytes_read():
    with open("/proc/self/io") as counts:  # noqa: PTH123
        return int(counts.readline().split()[1])


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's count of bytes read")  # noqa: PTH110
@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_tiles_and_is_read_about_once(tmp_path, monkeypatch, name):
    monkeypatch.setattr(gdal_raster, "CHUNK_PIXELS", 1 << 17)
    monkeypatch.setattr(gdal_raster, "CACHE_BYTES", 1 << 20)
    monkeypatch.setattr(chunks, "KEPT_BYTES", 0)
    rasterio.shutil.copy(write_geotiff(tmp_path / "source.tif", LARGE), tmp_path / name, **LAYOUTS[name])
    grid, padded = tiling.plan(1500, 1100, 512, 256), np.pad(LARGE, ((0, 512), (0, 512), (0, 0)))
    with closing(open_raster(tmp_path / name)) as raster:
        before = bytes_read()
        for window, tile in zip(grid, cut_tiles(raster, grid), strict=True):
            assert np.array_equal(tile, padded[window.slices])
        assert bytes_read() - before < 1.6 * LARGE.nbytes  # tiles are padded, and noise grows when compressed


@pytest.mark.parametrize("limit", ["STREAMED_PIXELS", "BACKGROUND_PIXELS"])
def test_a_large_jpeg_gives_the_same_pixels_and_errors(tmp_path, monkeypatch, capfd, limit):
    pixels = LARGE.copy()
    pixels[300:700] = 0
    Image.fromarray(pixels).save(path := tmp_path / "a.jpg", subsampling=0)  # decoders enlarge chroma differently
    monkeypatch.setattr(jpeg, limit, 0)
    with closing(open_raster(path)) as raster, Image.open(path) as expected:
        strips = [raster.rows(top, top + 100).copy() for top in range(0, 1100, 100)]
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
        with pytest.raises(SkysiftError, match=f"{name}.*{message}"), closing(open_raster(tmp_path / name)) as raster:
            raster.rows(0, 1)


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
    with closing(open_raster(tmp_path / "a.vrt")) as raster:
        assert "31N" in raster.origin.georeference.crs


@pytest.fixture
def server():
    """The address of a loopback server, and the paths that it has been asked for."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_port}", asked
        listener.shutdown()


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
