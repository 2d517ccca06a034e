"""The manual's examples run as they are printed, its links lead somewhere, and the names that it lists exist."""

import csv
import dataclasses
import inspect
import json
import os
import pkgutil
import re
import runpy
import shlex
import shutil
import signal
import statistics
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

import skysift

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.glob("*.md"))]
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


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def read_counts(path):
    return +Counter({(row["zone"], row["class"]): int(row["count"]) for row in read_rows(path)})


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def api_entries():
    """Each name in the first column of the API reference: its full name, and its arguments if it shows any."""
    for owner, section in re.findall(
        r"^## `(.*?)`\n(.*?)(?=^## |\Z)", prose(DOCS / "api.md"), re.MULTILINE | re.DOTALL
    ):
        for cell in re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE):
            for name, arguments in re.findall(r"`([\w.]+)(\(.*?\))?`", cell):
                yield f"{owner}.{name}", arguments


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(DOCS / "quickstart/samples.py"), run_name="__main__")


@pytest.fixture
def folder(tmp_path, monkeypatch, scene):
    """A working folder with the files that the examples name."""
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


def test_quickstart(samples, command):
    run_commands("quickstart.md", command)
    assert len(geopandas.read_file("boxes.gpkg")) == len(read_rows("boxes.csv"))
    assert set(geopandas.read_file("some.geojson")["class"]) == {"plane", "storage-tank"}
    assert read_counts("counts.csv").keys() >= {
        ("apron", "plane"),
        ("tank farm", "storage-tank"),
        ("anchorage", "ship"),
    }
    crossings = {key: count for key, count in read_counts("crossings.csv").items() if key[0] != "all"}
    assert crossings == {("gate: down", "plane"): 1}
    speeds = [float(row["speed_kmh"] or 0) for row in read_rows("tracks.csv")]
    moving = [speed for speed in speeds if speed]
    assert 20 <= len(moving) <= 30 and statistics.mean(moving) == pytest.approx(32.4, rel=0.1)  # of 30 frames
    assert len(run_python("quickstart.md")["planes"]) == len(geopandas.read_file("planes.geojson")) > 0


def test_tracking(samples, command):
    shutil.copy("flight.mp4", "DJI_0042.MP4")
    Path("gate.geojson").rename("gates.geojson")
    arms = {"north": shapely.box(170, 40, 290, 160), "south": shapely.box(170, 190, 290, 330)}
    features = [
        {"type": "Feature", "properties": {"name": n}, "geometry": s.__geo_interface__} for n, s in arms.items()
    ]
    Path("arms.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    run_commands("tracking.md", command)
    assert read_counts("counts.csv")["north -> south", "plane"] == 1 and Path("tracks.csv").exists()
    Path("tracks.mp4").unlink()
    run_python("tracking.md")
    assert Path("tracks.mp4").stat().st_size


def test_output(folder, command):
    run_commands("output.md", command)
    lines = {name: len(Path(name).read_text().splitlines()) for name in ("boxes.csv", "labels.txt")}
    assert len(geopandas.read_file("boxes.gpkg")) == lines["boxes.csv"] - 1 == lines["labels.txt"] > 0
    assert all(map(os.path.getsize, ["boxes.html", "set/labelTxt/a.txt", "set/labels/classes.txt"]))


def test_zones_count_what_a_spatial_join_of_the_whole_image_does(folder, command):
    run_commands("zones.md", command)
    assert command("detect", "ortho.tif", "-o", "whole.gpkg")[0] == 0
    whole = geopandas.read_file("whole.gpkg")
    joined = whole.set_geometry(whole.centroid).sjoin(PARKS)
    expected = Counter(zip(joined["name"], joined["class"], strict=True))
    assert read_counts("counts.csv") == expected
    assert {zone for zone, _ in expected} == {"north", "staff"} < {row["zone"] for row in read_rows("counts.csv")}
    assert len(geopandas.read_file("cars.gpkg")) == joined.index.nunique() and Path("cars.html").exists()
    names = run_python("zones.md")
    assert names["count_by_zone"](names["found"]) == expected


def test_python(folder, tmp_path):
    with serving(tmp_path) as served:
        names = run_python("python.md", served.address)
    assert names["table"].crs.to_epsg() == 32633 and len(names["table"]) > 0
    assert len(Path("both.csv").read_text().splitlines()) == len(names["both"]) + 1 > 1


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_serve_answers_as_detect_does_and_stops_on_an_interrupt(folder, command):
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_api_reference_has_the_real_names_arguments_and_defaults(detector):
    for name, arguments in api_entries():
        path, _, member = name.rpartition(".")
        owner = detector if path == "skysift.Detector" else pkgutil.resolve_name(path)
        assert hasattr(owner, member) or member in inspect.get_annotations(owner), name
        if arguments:
            real = [one for one in inspect.signature(getattr(owner, member)).parameters.values() if one.name != "self"]
            shown = inspect.signature(eval(f"lambda {arguments[1:-1]}: None")).parameters.values()
            for parameter, match in zip(shown, real[: len(shown)], strict=True):  # the last may be left out
                assert (parameter.name, parameter.kind) == (match.name, match.kind), name
                assert parameter.default in (..., match.default), name


def test_the_api_reference_lists_every_export_and_option():
    options = [f"Options.{field.name}" for field in dataclasses.fields(skysift.Options)]
    assert {f"skysift.{name}" for name in [*skysift.__all__, *options]} <= dict(api_entries()).keys()
