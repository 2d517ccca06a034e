"""The manual's examples run as they are printed, in a folder that has the files that they name."""

import csv
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import geopandas
import pytest
import rasterio
import shapely
from PIL import Image
from tests.imagery.servers import serving

DOCS = Path(__file__).parents[1] / "docs"
WEST, NORTH = 500_000, 5_800_000
PARKS = geopandas.GeoDataFrame(
    {"name": ["north", "staff", "elsewhere"]},
    geometry=[
        shapely.box(WEST + x, NORTH - y - 150, WEST + x + 260, NORTH - y) for x, y in [(0, 0), (100, 60), (900, 0)]
    ],
    crs="EPSG:32633",
)


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (DOCS / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [text for kind, text in found if kind == language]


def commands(page):
    return [shlex.split(line, comments=True) for block in blocks(page, "") for line in block.splitlines()]


def run_commands(page, command):
    for program, *arguments in commands(page):
        status, _, messages = command(*arguments)
        assert program == "skysift" and status == 0, (arguments, messages)


def run_python(page, site=None):
    names = {}
    for block in blocks(page, "python"):
        exec(block.replace("https://example.com", site) if site else block, names)
    names["detector"].close()
    return names


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, scene):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    transform = rasterio.Affine(0.5, 0, WEST, 0, -0.5, NORTH)
    for name in ("scene.tif", "ortho.tif"):
        with rasterio.open(name, "w", "COG", 768, 512, 3, "EPSG:32633", transform, "uint8") as file:
            file.write(scene[:512, :768].transpose(2, 0, 1))
    for name, left in [("photos/a.jpg", 0), ("photos/b.jpg", 384), ("set/images/a.jpg", 0)]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene[:384, left : left + 384]).save(name, quality=95)
    PARKS.to_crs("EPSG:3035").to_file("parks.gpkg")


def test_output(command):
    run_commands("output.md", command)
    lines = {name: len(Path(name).read_text().splitlines()) for name in ("boxes.csv", "labels.txt")}
    assert len(geopandas.read_file("boxes.gpkg")) == lines["boxes.csv"] - 1 == lines["labels.txt"] > 0
    assert all(map(os.path.getsize, ["boxes.html", "set/labelTxt/a.txt", "set/labels/classes.txt"]))


def test_zones_count_what_a_spatial_join_of_the_whole_image_does(command):
    run_commands("zones.md", command)
    assert command("detect", "ortho.tif", "-o", "whole.gpkg")[0] == 0
    whole = geopandas.read_file("whole.gpkg")
    joined = whole.set_geometry(whole.centroid).sjoin(PARKS)
    expected = Counter(zip(joined["name"], joined["class"], strict=True))
    rows = list(csv.DictReader(Path("counts.csv").read_text().splitlines()))
    assert +Counter({(row["zone"], row["class"]): int(row["count"]) for row in rows}) == expected
    assert {zone for zone, _ in expected} == {"north", "staff"} < {row["zone"] for row in rows}
    assert len(geopandas.read_file("cars.gpkg")) == joined.index.nunique() and Path("cars.html").exists()
    names = run_python("zones.md")
    assert names["count_by_zone"](names["found"]) == expected


def test_python(tmp_path):
    with serving(tmp_path) as served:
        names = run_python("python.md", served.address)
    assert names["table"].crs.to_epsg() == 32633 and len(names["table"]) > 0
    assert len(Path("both.csv").read_text().splitlines()) == len(names["both"]) + 1 > 1


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_serve_answers_as_detect_does_and_stops_on_an_interrupt(command):
    serve, curl = commands("serve.md")
    program = [sys.executable, "-m", *(word.replace("8000", "0") for word in serve)]
    with subprocess.Popen(program, stderr=subprocess.PIPE, text=True) as server:
        try:
            (port,) = re.findall(r"127\.0\.0\.1:(\d+)", server.stderr.readline())
            subprocess.run([word.replace("8000", port) for word in curl], check=True, timeout=120)
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0 and server.stderr.read() == ""
        finally:
            server.kill()
    _, printed, _ = command("detect", "scene.tif", "--score", "0.4")
    assert json.loads(Path("boxes.geojson").read_text()) == json.loads(printed) and json.loads(printed)["features"]
