"""Several inputs into one file, zones and counts, from the command line."""

import csv
import json
from pathlib import Path

import pytest
import shapely
from rasterio.transform import Affine
from tests.imagery.servers import serving
from tests.imagery.test_images import write_geotiff

VHR10 = ("--model", "vhr10", "--backend", "cpu", "--classes", "plane")
WEST, NORTH, METRES = 500_000, 6_000_000, 0.5


@pytest.fixture(autouse=True)
def inputs(tmp_path, scene, monkeypatch):
    """Two copies of the apron with its five planes, a kilometre apart, and a zone over the first."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for number in range(2):
        transform = Affine(METRES, 0, WEST + 1000 * number, 0, -METRES, NORTH)
        write_geotiff(Path(f"in/{number}.tif"), scene[:352, :768], "EPSG:32633", transform)
    apron = {"type": "Feature", "properties": {"name": "apron"}}
    apron["geometry"] = shapely.box(WEST, NORTH - 200, WEST + 400, NORTH).__geo_interface__
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    Path("zones.geojson").write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": [apron]}))


def rows(name):
    return list(csv.DictReader(Path(name).read_text("utf-8-sig").splitlines()))


def test_one_file_holds_all_inputs_and_a_failed_run_resumes(command):
    second = Path("in/1.tif").read_bytes()
    Path("in/1.tif").write_text("damaged")
    assert command("detect", "in", "-o", "all.csv", *VHR10)[0] == 1 and len(rows("all.csv")) == 5
    Path("in/1.tif").write_bytes(second)
    status, _, err = command("detect", "in", "-o", "all.csv", "--counts", "counts.csv", *VHR10)
    assert status == 0 and "already done: 1 of 2" in err[0] and not Path(".skysift").exists()
    assert [row["source"] for row in rows("all.csv")].count("1.tif") == 5
    assert rows("counts.csv") == [{"zone": "all", "class": "plane", "count": "10"}]


@pytest.mark.parametrize(("source", "out"), [("in", "out/"), ("in", "all.gpkg"), ("in/0.tif", "one.geojson")])
def test_counts_by_zone_are_the_same_when_the_run_is_repeated(command, source, out):
    for _ in range(2):
        status, _, err = command("detect", source, "-o", out, "--zones", "zones.geojson", "--counts", "n.csv", *VHR10)
        assert status == 0 and rows("n.csv") == [{"zone": "apron", "class": "plane", "count": "5"}], err
        Path("n.csv").unlink()


def test_counts_alone_print_no_boxes_and_are_not_given_a_spreadsheets_name(command):
    status, printed, _ = command("detect", "in/0.tif", "--counts", "n.csv", *VHR10)
    assert (status, printed) == (0, "") and rows("n.csv") == [{"zone": "all", "class": "plane", "count": "5"}]
    status, _, (line,) = command("detect", "in/0.tif", "--counts", "n.xlsx", *VHR10)
    assert status == 2 and "name the file n.csv" in line and not Path("n.xlsx").exists()


def test_a_survey_prints_one_total_which_has_each_object_once(command):
    Path("in/1.tif").write_bytes(Path("in/0.tif").read_bytes())
    _, _, err = command("detect", "in", "-o", "all.csv", *VHR10)
    assert "together, each object once: 5 plane" in err and "10 plane" not in str(err)


def test_zones_that_touch_nothing_are_remarked_on_and_never_overwritten(command):
    assert "no zone touches" in str(command("detect", "in/1.tif", "--zones", "zones.geojson", *VHR10)[2])
    Path("link.csv").symlink_to("zones.geojson")
    for output in (("-o", "zones.geojson"), ("--counts", "link.csv")):
        status, _, (line,) = command("detect", "in", "--zones", "zones.geojson", *output, *VHR10)
        assert status == 1 and "is an input" in line


def test_a_url_is_an_input_and_its_signature_is_neither_shown_nor_stored(command):
    with serving(Path("in").absolute()) as served:
        urls = [f"{served.address}/{number}.tif?signature=secret" for number in range(2)]
        status, _, err = command("detect", *urls, "-o", "out", "--format", "csv", *VHR10)
    assert status == 0 and len(rows("out/1.csv")) == 5 and "secret" not in str(err)
    assert not any(b"secret" in path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
