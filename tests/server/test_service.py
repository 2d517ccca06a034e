"""The service on a loopback port, with the real model."""

# ruff: noqa: F811 - fixtures are imported, and then named as arguments

import io
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import numpy as np
import pytest
import rasterio
import uvicorn
from PIL import Image
from playwright.sync_api import expect
from tests.browser import browser, page  # noqa: F401

from skysift import Detector, Options
from skysift.errors import BackendError, InputError, OptionError
from skysift.server.access import Access
from skysift.server.app import create_app
from skysift.server.batching import Batcher
from skysift.server.limits import Limits
from skysift.server.listening import listen, url_of

LIMITS = Limits(body_bytes=2_000_000, pixels=1_000_000, requests=8)
DEFAULTS = Options(score=0.2, zoom=1)
VRT = b'<VRTDataset rasterXSize="64" rasterYSize="64"><VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'


@contextmanager
def serving(detector, token=None):
    listener, access = listen("127.0.0.1", 0, token)
    server = uvicorn.Server(uvicorn.Config(create_app(detector, DEFAULTS, LIMITS, access), log_level="warning"))
    thread = threading.Thread(target=server.run, args=([listener],))
    with listener, httpx.Client(base_url=url_of(listener), trust_env=False, timeout=120) as client:
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def client(detector):
    with serving(detector) as client:
        yield client


def encoded(pixels, kind="PNG"):
    Image.fromarray(pixels).save(content := io.BytesIO(), kind)
    return content.getvalue()


@pytest.fixture(scope="module")
def images(scene):
    return [encoded(scene[top : top + 384, left : left + 384]) for top, left in [(0, 0), (64, 320), (384, 512)]]


def test_concurrent_clients_each_get_the_answer_for_their_image_and_options(client, detector, images):
    asked = [(image, query) for image in images for query in ({}, {"score": 0.5})] + [(images[0][:9000], {})]
    with ThreadPoolExecutor(len(asked)) as pool:
        *replies, cut = pool.map(lambda pair: client.post("/detect", content=pair[0], params=pair[1]), asked)
    expected = [detector.detect(image, options=DEFAULTS, **query).__geo_interface__ for image, query in asked[:-1]]
    assert [reply.json() for reply in replies] == expected and len(set(map(json.dumps, expected))) > 3
    assert replies[0].headers["content-type"] == "application/geo+json"
    assert cut.status_code == 400 and "damaged" in cut.json()["detail"]


def test_a_geotiff_is_answered_in_degrees(client, detector, scene, tmp_path):
    transform = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 5_800_000)
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 384, 384, 3, "EPSG:32633", transform, "uint8") as file:
        file.write(scene[:384, :384, ::-1].transpose(2, 0, 1))
    found = detector.detect(tmp_path / "a.tif", options=DEFAULTS, bands=(3, 2, 1))
    query = {"bands": "3,2,1", "classes": f"{found.names[0]},harbor"}
    reply = client.post("/detect", content=(tmp_path / "a.tif").read_bytes(), params=query)
    assert reply.json() == found[[found.names[0], "harbor"]].__geo_interface__


@pytest.mark.parametrize(
    ("body", "query", "status", "cause"),
    [
        (b"", "", 400, "empty"),
        (b"photos/a.jpg", "", 400, "not an image"),
        (VRT, "", 400, "VRT"),
        (encoded(np.zeros((1100, 1000), np.uint8)), "", 413, "1000 x 1100"),
        (encoded(np.zeros((900, 900), np.uint8)), "zoom=4", 413, "enlarged 4 times"),
        (None, "zones=a.gpkg", 422, "no option 'zones'"),
        (None, "elevation=a.tif", 422, "no option 'elevation'"),
        (None, "score=0", 422, "score"),
        (None, "gsd=nan", 422, "gsd"),
        (None, "classes=unicorn", 422, "unicorn"),
        (None, "bands=9,8,7", 422, "band"),
        (None, "tile=8192", 422, "at most"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_the_cause(client, images, body, query, status, cause):
    reply = client.post(f"/detect?{query}", content=images[0] if body is None else body)
    assert reply.status_code == status and cause in reply.json()["detail"]


def announce(client, length):
    """A connection that has sent a request's headers alone, and the status: 100 if the service waits for the body."""
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), 60)
    headers = f"Host: localhost\r\nExpect: 100-continue\r\nContent-Length: {length}"
    connection.sendall(f"POST /detect HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    return connection, int(connection.recv(1000).split()[1])


def test_a_body_over_the_limit_is_refused_before_it_is_sent_or_as_it_passes_it(client, images):
    connection, status = announce(client, 10**12)
    connection.close()
    assert status == 413
    assert client.post("/detect", content=(bytes(100_000) for _ in range(21))).status_code == 413
    assert "not a form" in client.post("/detect", files={"image": images[0]}).json()["detail"]


@pytest.mark.parametrize(("count", "length"), [(LIMITS.requests, 1), (4, LIMITS.body_bytes)])
def test_a_full_queue_answers_429_until_its_clients_leave(detector, count, length):
    with serving(detector) as client:
        connections, statuses = zip(*(announce(client, length) for _ in range(count + 1)), strict=True)
        health = client.get("/health").json()
        for connection in connections:
            connection.close()
        assert statuses == (100,) * count + (429,) and health == {"status": "ok"}
        assert any(client.post("/detect", content=b"x").status_code == 400 or time.sleep(0.05) for _ in range(200))


def test_other_hosts_and_origins_are_refused(client):
    def status(**headers):
        return client.get("/health", headers=headers).status_code

    assert [status(host=name) for name in ("localhost:1", "[::1]:1", "site.test", "192.0.2.1", "[")] == [200] * 2 + [
        403
    ] * 3
    own = str(client.base_url)
    assert [status(origin=origin) for origin in (own, "http://127.0.0.1:1", "http://site.test", "null")] == [200] + [
        403
    ] * 3


def test_a_service_for_other_machines_needs_a_token():
    for host, names in [("0.0.0.0", ()), ("127.0.0.1", ["proxy.test"])]:
        with pytest.raises(OptionError, match="needs a token"):
            listen(host, 0, "", names)
    access = Access("sesame", frozenset(["gpu.test"]), any_address=True)

    def status(path, host, authorization=""):
        return getattr(access.refusal(path, {"host": host, "authorization": authorization}), "status_code", 200)

    assert [status("/detect", "192.0.2.1:80", given) for given in ("Bearer sesame", "Bearer sesamé", "")] == [
        200,
        401,
        401,
    ]
    assert [status("/health", "GPU.test"), status("/detect", "site.test", "Bearer sesame")] == [200, 403]


def test_a_port_in_use_is_one_line(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, (line,) = command("serve", "--port", taken.getsockname()[1])
    assert status == 2 and "cannot listen" in line


def test_openapi_describes_the_options(client):
    operation = client.get("/openapi.json").json()["paths"]["/detect"]["post"]
    assert {"score", "gsd", "classes"} <= {parameter["name"] for parameter in operation["parameters"]}
    assert "application/geo+json" in operation["responses"]["200"]["content"]


def test_waiting_images_share_one_run_and_fail_alone(detector, images, monkeypatch):
    runs, attempt, may_start = [], detector.attempt, threading.Event()
    monkeypatch.setattr(detector, "attempt", lambda *given: may_start.wait() and (runs.append(1) or attempt(*given)))
    with closing(Batcher(detector)) as batcher:
        first, bad, dropped, last = (batcher.submit(image, DEFAULTS) for image in (images[0], b"x", *images[1:]))
        dropped.cancel()
        may_start.set()
    assert runs == [1] and isinstance(bad.exception(), InputError)
    assert [first.result().origin.image, last.result().origin.image] == [images[0], images[2]]


def test_a_failing_back_end_answers_every_waiting_image(images):
    with Detector("vhr10", "cpu") as closed:
        pass
    with closing(Batcher(closed)) as batcher:
        futures = [batcher.submit(image, DEFAULTS) for image in images]
    assert all(isinstance(future.exception(), BackendError) for future in futures)


def test_the_viewer_shows_a_dropped_image(page, detector, images):
    def drop(name, content):
        script = """([name, bytes]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([Uint8Array.from(bytes)], name));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }"""
        page.evaluate(script, [name, list(content)])

    name = "<script>alert(1)</script>.png"
    with serving(detector, token="sesame") as client:
        page.goto(str(client.base_url))
        page.locator("#file").set_input_files({"name": name, "mimeType": "image/png", "buffer": images[0]})
        expect(page.locator("#status")).to_have_text(f"{name}: the token is missing or wrong", timeout=60_000)
        page.get_by_label("Token").fill("sesame")
        page.get_by_role("button", name="Detect again").click()
        expect(page.locator("h1")).to_have_text(name, timeout=60_000)
        expect(page.locator("#total")).to_have_text(str(len(detector.detect(images[0], options=DEFAULTS))))
        drop("=A1", b"<img src=x onerror=alert(1)>")
        expect(page.locator("#status.error")).to_contain_text("=A1: ", timeout=60_000)
