import numpy as np
import pytest
import rasterio.shutil
from PIL import Image
from tests.imagery.servers import serving
from tests.imagery.test_images import PIXELS, write_geotiff
from tests.imagery.test_streaming import tile_service, vrt_of

from skysift import SkysiftError
from skysift.core.window import Window
from skysift.imagery import remote
from skysift.imagery.scene import open_scene, read_image

LARGE = np.random.default_rng(2).integers(0, 256, (3072, 3072, 3), np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    write_geotiff(folder / "large.tif", LARGE, tiled=True)
    write_geotiff(folder / "strips.tif", LARGE[:700, :700])
    options = {"driver": "COG", "blocksize": 128, "overviews": "none", "compress": "deflate"}
    rasterio.shutil.copy(folder / "strips.tif", folder / "cog.tif", **options)
    Image.fromarray(LARGE[:700, :700]).save(folder / "a.png", compress_level=0)
    (exif := Image.Exif())[274] = 6
    Image.fromarray(LARGE[:700, :800]).save(folder / "a.jpg", exif=exif, quality=95)
    return folder


@pytest.fixture
def server(folder):
    with serving(folder) as served:
        yield served


@pytest.mark.parametrize("name", ["cog.tif", "strips.tif", "a.png", "a.jpg"])
def test_a_url_gives_what_its_file_does_and_nothing_else_is_asked_for(folder, server, name):
    url = f"{server.address}/{name}?signature=abc"
    with open_scene(url) as scene, open_scene(folder / name) as local:
        np.testing.assert_array_equal(scene.view().rows(0, scene.height), local.view().rows(0, local.height))
        assert (scene.origin.georeference, scene.origin.name) == (local.origin.georeference, name)
    assert {path for path, _ in server.asked} == {f"/{name}?signature=abc"}


def test_only_the_blocks_that_are_needed_are_fetched(server):
    window = Window(1100, 1100, 1500, 1500)
    with open_scene(f"{server.address}/large.tif") as scene:
        scene.limit_to([window])
        np.testing.assert_array_equal(scene.view().read(window), LARGE[window.slices])
    assert server.sent < LARGE.nbytes / 8


@pytest.mark.parametrize("name", ["cog.tif", "strips.tif", "a.png", "a.jpg"])
def test_a_dropped_connection_is_an_error_and_is_not_remembered(folder, server, monkeypatch, name):
    monkeypatch.setenv("GDAL_HTTP_MAX_RETRY", "0")
    server.drop_after, url = 200_000, f"{server.address}/{name}?signature=secret"
    with pytest.raises(SkysiftError, match=name) as raised:
        read_image(url)
    assert "secret" not in str(raised.value)
    server.drop_after = np.inf
    np.testing.assert_array_equal(read_image(url), read_image(folder / name))


def test_a_missing_file_is_an_error_that_holds_no_secret(server):
    with pytest.raises(SkysiftError, match=r"missing\.tif cannot be read.*404") as raised:
        read_image(server.address.replace("//", "//user:secret@") + "/missing.tif?token=secret")
    assert "secret" not in str(raised.value)


def test_what_a_url_holds_names_nothing_else(folder, server):
    (folder / "mosaic.vrt").write_text(vrt_of(f"/vsicurl/{server.address}/cog.tif"))
    (folder / "service.tif").write_text(tile_service(server.address))
    for name in ("mosaic.vrt", "service.tif"):
        with pytest.raises(SkysiftError, match=name):
            read_image(f"{server.address}/{name}")
    assert {path for path, _ in server.asked} == {"/mosaic.vrt", "/service.tif"}


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_bucket_is_read_unsigned(folder, server, monkeypatch, scheme):
    write_geotiff(folder / "small.tif", PIXELS)
    settings = {
        "AWS_S3_ENDPOINT": server.address.removeprefix("http://"),
        "AWS_HTTPS": "NO",
        "AWS_VIRTUAL_HOSTING": "NO",
    }
    settings |= {"AWS_NO_SIGN_REQUEST": "YES", "CPL_AWS_EC2_API_ROOT_URL": "none://none"}
    settings |= {"CPL_GS_ENDPOINT": f"{server.address}/", "GS_NO_SIGN_REQUEST": "YES", "CPL_GCE_SKIP": "YES"}
    for key, value in settings.items():
        monkeypatch.setenv(key, value)
    np.testing.assert_array_equal(read_image(f"{scheme}://bucket/small.tif"), PIXELS)
    assert {(path, "Authorization" in headers) for path, headers in server.asked} == {("/bucket/small.tif", False)}


def test_without_credentials_gdal_is_told_to_sign_nothing_and_to_ask_no_metadata_service(monkeypatch, tmp_path):
    """Only the settings are looked at: nothing is opened."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for key in (*remote._UNSIGNED.values(), *remote._CREDENTIALS["s3"], *remote._CREDENTIALS["gs"]):
        monkeypatch.delenv(key, raising=False)
    assert remote.file_at("gs://b/a.tif").options.items() >= {"GS_NO_SIGN_REQUEST": True, "CPL_GCE_SKIP": True}.items()
    assert remote.file_at("s3://b/a.tif").options["AWS_NO_SIGN_REQUEST"] is True
    monkeypatch.setenv("AWS_PROFILE", "mine")
    options = remote.file_at("s3://b/a.tif").options
    assert (options["AWS_NO_SIGN_REQUEST"], options["CPL_AWS_EC2_API_ROOT_URL"]) == (False, "none://none")
