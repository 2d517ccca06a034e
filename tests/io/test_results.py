"""Result files, read back by other libraries and by skysift's own label readers."""

import csv
import json
from dataclasses import replace

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import rasterio.warp
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from rasterio.crs import CRS
from rasterio.transform import Affine

from skysift import Detections, ops
from skysift.core.georeference import AffineGeoreference
from skysift.core.origin import Origin
from skysift.datasets import load_dataset
from skysift.errors import OutputError
from skysift.imagery.scene import open_scene
from skysift.io.spreadsheet import as_text
from skysift.reporting import backdrop, picture

BOXES = np.array([[60, 40, 50, 20, 0.3], [130, 80, 16, 44, -0.6], [30, 90, 30, 10, 0]], np.float32)
FOUND = Detections(BOXES, np.float32([0.9, 0.7, 0.5]), np.array([2, 0, 2]), ("storage tank", "unseen", "café"))
ROTATED = Affine.translation(500_000, 4_400_000) @ Affine.rotation(25) @ Affine.scale(0.3, -0.3)
UTM = CRS.from_epsg(32611)


def found_in(path):
    with open_scene(path) as scene:
        return replace(FOUND, origin=scene.origin)


def placed(found, crs, transform):
    georeference = AffineGeoreference(CRS.from_user_input(crs).to_wkt(), tuple(transform)[:6])
    return replace(found, origin=Origin(np.zeros((1, 1, 3), np.uint8), 200, 120, georeference=georeference))


def read_with_gdal(path):
    meta, _, shapes, columns = pyogrio.raw.read(path)
    return meta["crs"], shapely.from_wkb(shapes), dict(zip(meta["fields"], columns, strict=True))


@pytest.fixture
def raster(tmp_path):
    (tmp_path / "images").mkdir()
    path = tmp_path / "images/a.tif"
    with rasterio.open(path, "w", "GTiff", 200, 120, 3, UTM, ROTATED, "uint8") as file:
        file.write(np.full((3, 120, 200), 90, np.uint8))
    return path


@pytest.fixture(params=["GeoTIFF", "world file"])
def on_map(request, raster):
    if request.param == "GeoTIFF":
        return raster
    path = raster.with_name("b.png")
    Image.new("RGB", (200, 120)).save(path)
    x, y = ROTATED @ (0.5, 0.5)  # a world file places the first pixel's centre
    path.with_suffix(".pgw").write_text("\n".join(map(repr, (ROTATED.a, ROTATED.d, ROTATED.b, ROTATED.e, x, y))))
    path.with_suffix(".prj").write_text(UTM.to_wkt(version="WKT1_ESRI"))
    return path


@pytest.mark.parametrize(
    ("name", "crs"),
    [
        ("a.gpkg", "EPSG:32611"),
        ("a.shp", "EPSG:32611"),
        ("a.shp.zip", "EPSG:32611"),
        ("a.geojson", "EPSG:4326"),
        ("a.kml", "EPSG:4326"),
    ],
)
def test_gdal_finds_map_features_on_their_pixels(on_map, tmp_path, name, crs):
    found_in(on_map).save(tmp_path / name)
    file_crs, shapes, columns = read_with_gdal(tmp_path / name)
    assert CRS.from_user_input(file_crs).to_string() == crs
    assert all(shape.exterior.is_ccw == (".shp" not in name) for shape in shapes)  # a Shapefile's rings run clockwise
    on_raster = np.array(rasterio.warp.transform(file_crs, UTM, *shapely.get_coordinates(shapes).T))
    outlines = shapely.polygons(np.transpose(~ROTATED @ on_raster).reshape(-1, 5, 2))
    assert shapely.hausdorff_distance(outlines, shapely.polygons(FOUND.corners)).max() < 0.01
    assert columns["class"].tolist() == FOUND.names and columns["score"].tolist() == [0.9, 0.7, 0.5]
    np.testing.assert_allclose(columns["length_m"], np.array([50, 44, 30]) * 0.3 / 0.9996, atol=0.001)
    assert columns["bearing"][2] == 65  # east, turned 25 degrees anticlockwise, on the zone's central meridian


@settings(max_examples=25)
@given(
    place=st.sampled_from(
        [
            ("EPSG:4326", 10, 65, 3e-6),
            ("EPSG:4326", 250, -30, 3e-6),
            ("EPSG:3857", -8e6, 9e6, 0.6),
            ("EPSG:2229", 6.5e6, 1.8e6, 1.0),  # in feet
            ("EPSG:3031", 3000, -2000, 0.5),  # near the South Pole
            ("EPSG:32660", 819_430, 1_990_000, 0.5),
        ]
    ),
    turn=st.floats(0, 360),
    angle=st.floats(-3, 3),
)
def test_sizes_and_bearings_are_those_of_proj(tmp_path_factory, place, turn, angle):
    crs, x, y, side = place
    transform = Affine.translation(x, y) @ Affine.rotation(turn) @ Affine.scale(side, -side)
    found = placed(replace(FOUND[0], boxes=np.array([[60, 40, 80, 10, angle]])), crs, transform)
    found.save(path := tmp_path_factory.mktemp("csv") / "a.csv")
    (row,) = csv.DictReader(path.read_text("utf-8-sig").splitlines())
    (longitude,), (latitude,) = rasterio.warp.transform(crs, "EPSG:4326", *np.transpose([transform @ (60, 40)]))
    local = f"+proj=aeqd +lon_0={longitude} +lat_0={latitude} +datum=WGS84"  # true distances and bearings from there
    a, b, c, _ = np.transpose(rasterio.warp.transform(crs, local, *(transform @ found.corners[0].T)))
    sizes = float(row["length_m"]), float(row["width_m"])
    np.testing.assert_allclose(sizes, np.linalg.norm([b - a, c - b], axis=1), atol=0.002)
    assert 0 <= float(row["bearing"]) < 180
    assert abs((float(row["bearing"]) - np.degrees(np.arctan2(*(b - a))) + 90) % 180 - 90) < 0.06
    centre = float(row["longitude"]), float(row["latitude"])
    np.testing.assert_allclose(centre, ((longitude + 180) % 360 - 180, latitude), atol=1e-7)


@pytest.mark.parametrize("name", ["a.geojson", "a.kml"])
def test_a_box_across_the_antimeridian_is_cut_in_two(tmp_path, name):
    placed(FOUND, "EPSG:4326", Affine(1e-5, 0, 180 - 55e-5, 0, -1e-5, -17)).save(tmp_path / name)
    _, shapes, _ = read_with_gdal(tmp_path / name)
    assert shapely.get_num_geometries(shapes).tolist() == [2, 1, 1] and shapely.is_valid(shapes).all()
    assert np.abs(shapely.get_coordinates(shapes)[:, 0]).max() == 180
    np.testing.assert_allclose(shapely.area(shapes) / 1e-10, BOXES[:, 2] * BOXES[:, 3], rtol=1e-3)


def test_a_map_of_mars_has_a_geopackage_and_no_geojson(tmp_path):
    found = placed(FOUND, "ESRI:104905", Affine(1e-5, 0, 10, 0, -1e-5, 5))
    found.save(tmp_path / "a.gpkg")
    assert list(read_with_gdal(tmp_path / "a.gpkg")[2]) == ["class", "score"]
    with pytest.raises(OutputError, match="not on Earth"):
        found.save(tmp_path / "a.geojson")


@pytest.mark.parametrize("georeferenced", [True, False])
@pytest.mark.parametrize(
    ("name", "kind"),
    [("a.geojson", None), ("a.gpkg", None), ("a.json", None), ("labelTxt/a.txt", None), ("labels/a.txt", "yolo-obb")],
)
def test_results_load_as_labels(raster, tmp_path, name, kind, georeferenced):
    if not georeferenced:
        Image.new("RGB", (200, 120)).save(raster)
    (tmp_path / "classes.txt").write_text("\n".join(FOUND.class_names))
    found_in(raster).save(tmp_path / name, kind)
    (scene,) = load_dataset(tmp_path).scenes
    assert scene.image == raster and [name.replace("-", " ") for name in scene.names] == FOUND.names
    assert np.diag(ops.iou(scene.boxes, BOXES)).min() > 0.999 and not scene.difficult.any()


def test_pycocotools_reads_coco_as_labels_and_as_results(raster, tmp_path):
    found_in(raster).save(tmp_path / "a.json")
    coco = COCO(tmp_path / "a.json")
    objects = coco.dataset["annotations"]
    assert [coco.cats[entry["category_id"]]["name"] for entry in objects] == FOUND.names
    np.testing.assert_allclose([entry["area"] for entry in objects], BOXES[:, 2] * BOXES[:, 3])
    np.testing.assert_allclose([coco.annToMask(entry).sum() for entry in objects], BOXES[:, 2] * BOXES[:, 3], rtol=0.03)
    assert [entry["score"] for entry in coco.loadRes(objects).anns.values()] == [0.9, 0.7, 0.5]


def test_labelme_finds_its_image_from_where_it_is_saved(raster, tmp_path):
    found_in(raster).save(tmp_path / "labels/a.json", "labelme")
    document = json.loads((tmp_path / "labels/a.json").read_text("utf-8"))
    assert (
        document["imagePath"] == "../images/a.tif" and [shape["label"] for shape in document["shapes"]] == FOUND.names
    )


def test_yolo_labels_stay_inside_the_image(raster, tmp_path):
    replace(found_in(raster), boxes=BOXES - (50, 0, 0, 0, 0)).save(tmp_path / "a.txt", "yolo-obb")
    assert np.loadtxt(tmp_path / "a.txt")[:, 1:].min() == 0


def test_nothing_found_is_a_valid_file(raster, tmp_path):
    for name in ("a.geojson", "a.gpkg", "a.shp", "a.kml", "a.csv", "a.json", "a.txt", "a.jpg"):
        found_in(raster)[:0].save(tmp_path / name)
    assert [pyogrio.read_info(tmp_path / f"a.{kind}")["features"] for kind in ("geojson", "gpkg", "shp", "csv")] == [
        0
    ] * 4
    assert "bearing" in pyogrio.read_info(tmp_path / "a.gpkg")["fields"]
    assert COCO(tmp_path / "a.json").anns == {} and Image.open(tmp_path / "a.jpg").size == (200, 120)


def test_many_objects_are_all_written_in_order(tmp_path):
    many = FOUND[np.arange(9000) % 3]
    many.save(tmp_path / "a.geojson")
    many.save(tmp_path / "a.csv")
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert [feature["properties"]["class"] for feature in features] == [row["class"] for row in rows] == many.names
    np.testing.assert_allclose([float(row["x3"]) for row in rows], many.corners[:, 2, 0], atol=0.006)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    changed = ["=1+1", "+x", "-x", "@SUM(A1)", " =x", "\t=x", "007", "1e5", "3-4", "TRUE", "Sep-2", "50%", "#N/A"]
    kept = ["car", "0001.jpg", "F-16", "marina", "2S1", 'a,"b"\nc', "机场"]
    names = (*changed, *kept)
    origin = Origin(tmp_path / "=cmd|x.jpg", 200, 120)
    found = Detections(BOXES[[0] * len(names)], np.ones(len(names)), np.arange(len(names)), names, origin)
    found.save(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["class"][0] for row in rows[: len(changed)]] == ["'"] * len(changed)
    assert [row["class"] for row in rows[len(changed) :]] == kept and rows[0]["image"] == "'=cmd|x.jpg"
    assert as_text("a;=1") == "a;'=1"  # where the separator is a semicolon, a cell starts there


def test_an_input_is_not_overwritten_under_another_name(raster, tmp_path):
    before = raster.read_bytes()
    (tmp_path / "link").symlink_to(raster.parent)
    with pytest.raises(OutputError, match="input"):
        found_in(raster).save(tmp_path / "link/a.tif", "png")
    assert raster.read_bytes() == before


def test_a_geopackage_with_other_layers_or_in_use_is_kept(raster, tmp_path):
    path, found = tmp_path / "a.gpkg", found_in(raster)
    found.save(path)
    found[:1].save(path)
    assert pyogrio.read_info(path)["features"] == 1
    (tmp_path / "a.gpkg-wal").touch()
    with pytest.raises(OutputError, match="open in another program"):
        found.save(path)
    (tmp_path / "a.gpkg-wal").unlink()
    roads = shapely.to_wkb([shapely.LineString([(0, 0), (1, 1)])])
    pyogrio.raw.write(path, roads, [], [], layer="roads", geometry_type="LineString", crs="EPSG:4326")
    with pytest.raises(OutputError, match="roads"):
        found.save(path)
    assert len(pyogrio.list_layers(path)) == 2


def test_a_shrunk_picture_shows_the_image_and_even_the_smallest_box(tmp_path, monkeypatch, scene):
    monkeypatch.setattr(backdrop, "_STRIP_PIXELS", 50_000)
    image = scene[:765, :1021]
    found = replace(FOUND[0], boxes=np.array([[602.0, 402, 2, 1, 0]]), origin=Origin(image, 1021, 765))
    (tmp_path / "a.png").write_bytes(picture.to_picture(found, ".png", max_side=256))
    drawn = np.array(Image.open(tmp_path / "a.png"), int)
    assert drawn.shape[1] == 256 and drawn.shape[0] > 192  # with the legend
    rows, columns = np.nonzero(
        np.abs(drawn[:191, :255] - np.array(Image.fromarray(image).reduce(4))[:191, :255]).max(2) > 9
    )
    assert len(rows) >= 8 and np.abs(rows - 100).max() <= 3 and np.abs(columns - 150).max() <= 3
