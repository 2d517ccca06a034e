"""The page, driven in a browser."""

# ruff: noqa: F811 - fixtures are imported, and then named as arguments

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyproj
import pytest
import shapely
from PIL import Image
from playwright.sync_api import expect
from tests.browser import browser, page  # noqa: F401

from skysift import Detections
from skysift.analysis.zones import Zones
from skysift.core.georeference import AffineGeoreference
from skysift.core.origin import Origin
from skysift.reporting import pyramid
from skysift.reporting.backdrop import Backdrop
from skysift.reporting.colours import class_colour

SCRIPT = "</script><script>alert(1)</script>"
NAMES = (SCRIPT, "=A1", "unseen")
ZONE = '<img src=x onerror=alert(2)>, "Nörd"'
SCALE = 0.94 * 800 / 1000  # screen pixels for each of the image's, when all of it is shown


@pytest.fixture
def found(tmp_path):
    pixels = np.full((1000, 1000, 3), 90, np.uint8)
    pixels[700:800, 100:200] = 200, 30, 30
    Image.fromarray(pixels).save(image := tmp_path / "<b>$x.png")
    utm = pyproj.CRS(32633)
    georeference = AffineGeoreference(utm.to_wkt(), (0.5, 0, 500_000, 0, -0.5, 5_800_000))
    shapes = [
        shapely.box(*georeference.to_map(np.reshape(box, (2, 2))).ravel())
        for box in [(50, 50, 600, 950), (400, 50, 950, 600)]
    ]
    zones = Zones(Path("zones.gpkg"), (ZONE, "+SUM(1)"), np.array(shapes), utm)
    boxes = np.array([[200, 200, 80, 40, 0], [500, 300, 80, 40, 0.5], [800, 200, 80, 40, 1], [300, 500, 80, 40, 0]])
    origin = Origin(image, 1000, 1000, georeference=georeference, gsd=0.5)
    table = Detections(boxes, np.float32([0.9, 0.7, 0.6, 0.4]), np.array([0, 0, 1, 0]), NAMES, origin, zones=zones)
    return table.with_columns(zone=zones.on(origin).labels(boxes[:, :2]))


def show(page, found, folder):
    found.save(folder / "result.html")
    page.goto((folder / "result.html").as_uri())


def on_screen(x, y):
    """On the map, which is 800 px square."""
    return 400 + (x - 500) * SCALE, 400 + (y - 500) * SCALE


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return Path(download.value.path()).read_bytes()


def table(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def colours_near(page, x, y):
    page.evaluate("async () => { for (let i = 0; i < 3; i++) await new Promise(requestAnimationFrame); }")
    clip = {"x": 320 + x - 2, "y": y - 2, "width": 5, "height": 5}
    return np.array(Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB"), int).reshape(-1, 3)


def shows(page, colour, x, y):
    return np.abs(colours_near(page, x, y) - colour).max(1).min() < 25


def test_names_stay_text_and_nothing_is_fetched(page, found, tmp_path):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    show(page, found, tmp_path)
    expect(page.locator("#classes .name")).to_have_text([SCRIPT, "=A1"])
    expect(page.locator("#zones .name").first).to_contain_text(ZONE)
    expect(page.locator("h1")).to_have_text("<b>$x.png")
    page.locator("#map").click(position=dict(zip("xy", on_screen(200, 200), strict=True)))
    expect(page.locator("#card dd")).to_contain_text([SCRIPT, "0.9", "40 m", "20 m", "90°", ZONE])
    assert [url for url in requested if not url.startswith("data:")] == [page.url]
    assert str(tmp_path) not in (tmp_path / "result.html").read_text("utf-8")


def test_counts_boxes_and_downloads_follow_the_filters(page, found, tmp_path):
    show(page, found, tmp_path)
    expect(page.locator("#zones b")).to_have_text(["3", "2"])
    assert shows(page, class_colour(0), *on_screen(300, 480))
    page.get_by_label("Lowest score").last.fill("0.6")
    expect(page.locator("#classes b")).to_have_text(["2", "1"])
    assert not shows(page, class_colour(0), *on_screen(300, 480))
    assert [tuple(row.values()) for row in table(downloaded(page, "Counts CSV"))] == [
        (ZONE, SCRIPT, "2"),
        (ZONE, "'=A1", "0"),
        ("'+SUM(1)", SCRIPT, "1"),
        ("'+SUM(1)", "'=A1", "1"),
    ]
    found[:3].save(tmp_path / "a.csv")
    for row, saved in zip(
        table(downloaded(page, "Objects CSV")), table((tmp_path / "a.csv").read_bytes()), strict=True
    ):
        assert all(text == saved[title] or float(text) == float(saved[title]) for title, text in row.items())

    page.get_by_role("checkbox", name="=A1").uncheck()
    expect(page.locator(".total")).to_have_text("2 of 4 objects")
    expect(page.locator("#zones b")).to_have_text(["2", "1"])
    features = json.loads(downloaded(page, "GeoJSON"))["features"]
    assert [each["geometry"] for each in features] == [
        each["geometry"] for each in found[:2].__geo_interface__["features"]
    ]
    assert Image.open(io.BytesIO(downloaded(page, "This view"))).size == (800, 800)


def test_the_image_pans_and_zooms_under_a_true_scale_bar(page, found, tmp_path):
    show(page, found, tmp_path)
    x, y = on_screen(190, 710)
    assert shows(page, (200, 30, 30), x, y)
    bar_end = 18 + 100 / 0.5 * SCALE  # 100 m
    assert shows(page, (255, 255, 255), bar_end, 778) and not shows(page, (255, 255, 255), bar_end + 6, 782)
    page.mouse.move(320 + x, y)
    page.mouse.wheel(0, -300)  # doubles the scale about the pointer
    page.mouse.down()
    page.mouse.move(320 + 500, 300, steps=2)
    page.mouse.up()
    assert shows(page, (200, 30, 30), 500 - 85 * 2 * SCALE, 300) and shows(
        page, (90, 90, 90), 500 + 20 * 2 * SCALE, 300
    )


def test_nothing_found_is_a_page_too(page, found, tmp_path):
    show(page, replace(found[:0], zones=None), tmp_path)
    expect(page.locator(".total")).to_have_text("0 objects")
    assert json.loads(downloaded(page, "GeoJSON"))["features"] == []


def test_a_hundred_thousand_boxes_are_drawn_and_counted(page, found, tmp_path):
    rng = np.random.default_rng(0)
    boxes = rng.uniform((0, 0, 2, 1, 0), (500, 1000, 12, 4, 3), (100_000, 5))
    scores = rng.uniform(0.3, 1, len(boxes)).round(4)
    show(
        page,
        Detections(boxes, scores, np.ones(len(boxes), int), NAMES, replace(found.origin, georeference=None)),
        tmp_path,
    )
    assert shows(page, class_colour(1), *on_screen(250, 300)) and not shows(page, class_colour(1), *on_screen(750, 300))
    page.locator("#score").fill("0.8")
    expect(page.locator("#total")).to_have_text(f"{(scores >= 0.8).sum():,}")
    assert (tmp_path / "result.html").stat().st_size < 12e6


def test_a_large_image_is_sharp_where_its_objects_are(found, monkeypatch):
    monkeypatch.setattr(pyramid, "WHOLE_PIXELS", 70_000)
    monkeypatch.setattr(pyramid, "MAX_DETAIL_TILES", 1)
    boxes = np.array([[150.0, 750, 20, 10, 0], [160, 760, 20, 10, 0], [800, 100, 20, 10, 0]])
    whole, detail = pyramid.tiles_of(Backdrop.of(replace(found[:3], boxes=boxes)))
    assert (whole.window, whole.shrink, detail.window, detail.shrink) == ((0, 0, 1000, 1000), 4, (0, 512, 512, 1000), 1)
    red = np.array(Image.open(io.BytesIO(detail.jpeg)))[..., 0] > 150
    assert np.flatnonzero(red[750 - 512])[[0, -1]].tolist() == [100, 199]
