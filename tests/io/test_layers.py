"""Extra columns, several images in one layer, and the conversions for Python."""

import csv
import json
from dataclasses import replace
from xml.etree import ElementTree

import geopandas
import numpy as np
import pyproj
import pytest
import shapely

from skysift import Detections
from skysift.core.georeference import AffineGeoreference
from skysift.core.origin import Origin
from skysift.errors import OptionError, OutputError
from skysift.io.counts import write_counts
from skysift.io.layers import Layer
from skysift.io.results import encode_layer, writing

BOXES = np.array([[60, 40, 50, 20, 0.3], [130, 80, 16, 44, -0.6]])
MAP_FORMATS = ["geojson", "gpkg", "shp", "kml"]
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def found_in(image, crs="EPSG:32633", east=500_000, names=("car", "ship")):
    georeference = crs and AffineGeoreference(pyproj.CRS(crs).to_wkt(), (0.5, 0, east, 0, -0.5, 5_800_000))
    return Detections(BOXES, np.float32([0.9, 0.7]), np.arange(2), names, Origin(image, 200, 120, None, georeference))


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("kind", MAP_FORMATS)
def test_extra_columns_are_written(tmp_path, kind):
    extras = {"zone": ["Nörd", "<b>&"], "track_ids": [7, 8], "speed_kmh": np.float32([0.1, np.nan]), "_own": [1, 2]}
    found_in(tmp_path / "a.tif").with_columns(**extras).save(tmp_path / f"a.{kind}")
    table = geopandas.read_file(tmp_path / f"a.{kind}")
    assert table["zone"].tolist() == extras["zone"] and table["track"].tolist() == [7, 8] and "_own" not in table
    assert table["speed_kmh"][0] == 0.1 and table["speed_kmh"].isna()[1]


def test_extra_columns_stay_text_in_csv_after_an_empty_result(tmp_path):
    found = found_in(tmp_path / "a.tif")
    with writing(tmp_path / "a.csv") as add:
        add(found[:0])
        add(found.with_columns(zone=["=A1", "12"], source="é.jpg", speed_kmh=[1.5, np.nan]))
    rows = [(row["zone"], row["source"], row["speed_kmh"]) for row in read_csv(tmp_path / "a.csv")]
    assert rows == [("'=A1", "é.jpg", "1.5"), ("12", "é.jpg", "")]
    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbfimage,")


@pytest.mark.parametrize("kind", MAP_FORMATS)
@pytest.mark.parametrize("second_crs", ["EPSG:32633", "EPSG:32634"])
def test_several_images_are_one_layer_and_each_row_is_placed_by_its_own(tmp_path, kind, second_crs):
    parts = [found_in(tmp_path / "a.tif"), found_in(tmp_path / "b.tif", second_crs, 400_000)]
    order = [2, 0, 3, 1]
    Detections.concatenate(parts)[order].save(tmp_path / f"all.{kind}")
    table = geopandas.read_file(tmp_path / f"all.{kind}")
    assert table["source"].tolist() == ["b.tif", "a.tif", "b.tif", "a.tif"]
    assert table.crs.to_epsg() == (32633 if second_crs == "EPSG:32633" and kind in ("gpkg", "shp") else 4326)
    for shape, number in zip(range(4), order, strict=True):
        georeference = parts[number // 2].origin.georeference
        centre = table.to_crs(georeference.crs).centroid[shape]
        np.testing.assert_allclose(centre.coords[0], georeference.to_map(BOXES[number % 2, :2]), atol=0.001, rtol=0)


def test_an_image_off_the_map_gives_rows_with_no_shape_among_those_on_it(tmp_path):
    found = Detections.concatenate([found_in(tmp_path / "a.jpg", None), found_in(tmp_path / "b.tif")])
    assert found.to_geopandas().geometry.isna().tolist() == [True, True, False, False]
    assert [feature["geometry"] is None for feature in found.__geo_interface__["features"]] == [
        True,
        True,
        False,
        False,
    ]
    found.save(tmp_path / "a.csv")
    rows = read_csv(tmp_path / "a.csv")
    assert [(row["image"], row["longitude"][:2]) for row in rows[1:3]] == [("a.jpg", ""), ("b.tif", "15")]
    with pytest.raises(OptionError, match="one image"):
        found.save(tmp_path / "a.txt")
    with pytest.raises(OutputError, match="not all on the map"), writing(tmp_path / "a.geojson") as add:
        for part in found.by_image():
            add(part)


def test_geopandas_and_the_geo_interface_equal_the_files(tmp_path):
    found = found_in(tmp_path / "a.tif")
    found.save(tmp_path / "a.gpkg")
    found.save(tmp_path / "a.geojson")
    table, saved = found.to_geopandas(), geopandas.read_file(tmp_path / "a.gpkg")
    assert table.crs.to_epsg() == 32633 and table.to_json() == saved.to_json()
    assert found.__geo_interface__ == json.loads((tmp_path / "a.geojson").read_text())
    assert len(geopandas.GeoDataFrame.from_features(found)) == 2
    assert found_in(tmp_path / "a.jpg", None).to_geopandas().crs is None


def test_names_stay_text_in_kml(tmp_path):
    names = ("<script>x</script>", "]]>&amp;\x01")
    found_in(tmp_path / "a.tif", names=names).save(tmp_path / "a.kml")
    placemarks = ElementTree.parse(tmp_path / "a.kml").findall(".//{*}Placemark")
    assert [mark.findtext("{*}name") for mark in placemarks] == [names[0], "]]>&amp;\ufffd"]
    assert "class: &lt;script&gt;" in placemarks[0].findtext("{*}description")  # which Google Earth reads as HTML
    with pytest.raises(OutputError, match="not on the map"):
        found_in(tmp_path / "a.jpg", None).save(tmp_path / "b.kml")


def test_a_shapefile_keeps_no_part_of_an_earlier_one_and_takes_no_other_files(tmp_path):
    found_in(tmp_path / "a.tif").save(tmp_path / "a.shp")
    (tmp_path / "a.qix").touch()
    found_in(tmp_path / "a.jpg", None).save(tmp_path / "a.shp")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.cpg", "a.dbf", "a.shp", "a.shx"]
    (tmp_path / "photo.prj").write_text("the image's own")
    with pytest.raises(OutputError, match=r"photo\.prj"):
        found_in(tmp_path / "photo.png").save(tmp_path / "photo.shp")


@pytest.mark.parametrize("kind", MAP_FORMATS)
def test_a_layer_of_lines(tmp_path, kind):
    lines = np.array([shapely.LineString([(500_000, 5_800_000), (500_100, 5_800_050)])])
    layer = Layer(lines, {"class": np.array(["car"], object), "track": np.array([3])}, "EPSG:32633", "tracks")
    path = tmp_path / f"a.{kind}"
    path.write_bytes(encode_layer(layer, kind, path))
    table = geopandas.read_file(path).to_crs(32633)
    assert table["track"].tolist() == [3] and table.geometry[0].equals_exact(lines[0], 0.001)
    if kind != "kml":
        path.write_bytes(encode_layer(replace(layer, crs=None), kind, path))
        table = geopandas.read_file(path)
        assert table.geometry[0].equals(lines[0]) and (table.crs is None or kind == "geojson")


def test_the_counts_table_has_the_zones_that_hold_nothing(tmp_path):
    write_counts(tmp_path / "a.csv", {("=A1", "car"): 3}, ["=A1", "2"], ["car", "007"])
    rows = [tuple(row.values()) for row in read_csv(tmp_path / "a.csv")]
    assert rows == [("'=A1", "car", "3"), ("'=A1", "'007", "0"), ("2", "car", "0"), ("2", "'007", "0")]
