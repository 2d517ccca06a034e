import json
import threading
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pyogrio.raw
import pyproj
import pytest
import shapely
import shapely.geometry
from hypothesis import given
from hypothesis import strategies as st

from skysift.analysis.zones import Zones
from skysift.core.georeference import AffineGeoreference
from skysift.core.origin import Origin
from skysift.errors import InputError

NORTH, STAFF = shapely.box(100, 100, 500, 400), shapely.Polygon([(400, 300), (900, 350), (600, 700)])


def image(crs="EPSG:32633", transform=(0.5, 0, 500_000, 0, -0.5, 5_800_000)):
    georeference = AffineGeoreference(pyproj.CRS(crs).to_wkt(), transform) if crs else None
    return Origin(np.zeros((1, 1, 3), np.uint8), 1000, 800, georeference=georeference)


def on_map(shape, origin, crs):
    project = pyproj.Transformer.from_crs(origin.georeference.crs, crs, always_xy=True).transform
    return shapely.transform(shape, lambda p: np.column_stack(project(*origin.georeference.to_map(p).T)))


def geojson(path, shapes, names=None, **members):
    features = [
        {"type": "Feature", "properties": {"Name": name}, "geometry": shape and shapely.geometry.mapping(shape)}
        for shape, name in zip(shapes, names or [None] * len(shapes), strict=True)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features, **members}))
    return path


@pytest.mark.parametrize(
    ("name", "crs"),
    [
        ("a.geojson", "EPSG:4326"),
        ("a.geojson", "EPSG:3857"),
        ("a.gpkg", "EPSG:3035"),
        ("a.shp", "EPSG:32632"),
        ("now!; here/a.shp", "EPSG:32633"),
        ("a.zip", "EPSG:32633"),
        ("a.kml", "EPSG:4326"),
        ("a.gml", "EPSG:4326"),
    ],
)
def test_zones_in_any_format_and_crs_land_on_their_pixels(tmp_path, name, crs):
    path, saved = tmp_path / name, tmp_path / "saved"
    saved.mkdir()
    shapes = shapely.to_wkb([on_map(shape, image(), crs) for shape in (NORTH, STAFF)])
    file = saved / path.name.replace(".zip", ".shp")
    driver, names = "KML" if name == "a.kml" else None, np.array(["Nörd", "=A1"], object)
    pyogrio.raw.write(file, shapes, [names], ["name"], driver=driver, geometry_type="Polygon", crs=crs)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for part in saved.iterdir():
                archive.write(part, part.name)
    else:
        path.parent.mkdir(exist_ok=True)
        for part in list(saved.iterdir()):
            part.rename(path.with_name(part.name))
    placed = Zones.read(path).on(image())
    assert placed.names == ("Nörd", "=A1")
    assert shapely.hausdorff_distance(placed.shapes, [NORTH, STAFF]).max() < 0.02


@pytest.mark.parametrize("crs", ["+proj=utm +zone=32 +datum=WGS84", "http://www.opengis.net/def/crs/EPSG/0/3035"])
def test_geojson_names_its_crs_in_any_way_that_proj_knows(tmp_path, crs):
    path = geojson(
        tmp_path / "a.json", [on_map(NORTH, image(), crs)], crs={"type": "name", "properties": {"name": crs}}
    )
    assert Zones.read(path).on(image()).shapes[0].hausdorff_distance(NORTH) < 0.02


def test_an_object_belongs_to_each_zone_that_holds_it(tmp_path):
    bow_tie = shapely.Polygon([(0, 700), (100, 800), (100, 700), (0, 800)])
    shapes = [NORTH, None, shapely.Point(1, 1), STAFF, bow_tie, shapely.box(900, 0, 1000, 50)]
    placed = Zones.read(geojson(tmp_path / "a.json", shapes, ["n", "", "", "s", None, "n"])).on(image(None))
    points = np.array([(450, 350), (100, 100), (5, 5), (10, 750), (90, 750), (950, 10)])
    assert placed.labels(points).tolist() == ["n; s", "n", "", "3", "3", "n"]
    assert placed.counts(points, "abbbbb") == {("n", "a"): 1, ("s", "a"): 1, ("n", "b"): 2, ("3", "b"): 2}
    assert placed.labels(np.empty((0, 2))).tolist() == []


def test_a_zones_number_is_not_taken_for_anothers_name(tmp_path):
    assert Zones.read(geojson(tmp_path / "a.json", [NORTH, STAFF], [None, 1])).names == ("1 (unnamed)", "1")


@given(shape=st.recursive(st.integers(-5, 5) | st.floats() | st.none() | st.text(max_size=1), st.lists, max_leaves=12))
def test_any_coordinates_are_read_or_refused(tmp_path_factory, shape):
    path = tmp_path_factory.getbasetemp() / "fuzzed.geojson"
    for ring in (shape, [[0, 0], [9, 0], shape, [0, 9]]):
        path.write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
        with suppress(InputError):
            assert Zones.read(path).on(image(None)).shapes[0].is_valid


def test_pixel_zones_drawn_in_a_gis_have_negative_y(tmp_path):
    placed = Zones.read(geojson(tmp_path / "a.geojson", [shapely.box(100, -400, 500, -100)])).on(image(None))
    assert placed.shapes[0].equals(NORTH)


def test_a_zone_as_large_as_the_world_and_one_on_its_far_side(tmp_path):
    path = geojson(tmp_path / "a.geojson", [shapely.box(-180, -90, 180, 90), shapely.box(-170, -10, -60, 10)])
    world, far = Zones.read(path).on(image()).shapes
    assert world.contains(shapely.box(0, 0, 1000, 800))
    assert far.is_empty


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:32660"])
def test_a_zone_cut_at_the_antimeridian_is_whole_in_the_image(tmp_path, crs):
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(179.998, 10.002)
    size = 5e-6 if crs == "EPSG:4326" else 0.55
    halves = shapely.box(179.999, 9.999, 180, 10.001) | shapely.box(-180, 9.999, -179.999, 10.001)
    placed = Zones.read(geojson(tmp_path / "a.geojson", [halves])).on(image(crs, (size, 0, x, 0, -size, y)))
    assert placed.region.area == pytest.approx(400 * 400, rel=0.02)
    assert placed.labels(np.array([(300, 400), (500, 400), (700, 400)])).tolist() == ["1", "1", ""]


def test_lines_keep_their_direction_when_they_are_cut(tmp_path):
    lines = [shapely.LineString([(-900, 50), (1900, 50)]), shapely.LineString([(1900, 90), (-900, 90)])]
    path = geojson(tmp_path / "a.geojson", [on_map(shape, image(), 4326) for shape in [*lines, NORTH]])
    east, west = Zones.read(path, lines=True).on(image()).shapes
    assert east.coords[0][0] < 0 < 1000 < east.coords[-1][0]
    assert west.coords[-1][0] < 0 < 1000 < west.coords[0][0]


def test_zones_that_cannot_be_placed_are_an_error(tmp_path):
    with pytest.raises(InputError, match="image has no position"):
        Zones.read(geojson(tmp_path / "a.geojson", [on_map(NORTH, image(), 4326)])).on(image(None))
    with pytest.raises(InputError, match="names no CRS"):
        Zones.read(geojson(tmp_path / "a.geojson", [NORTH])).on(image())
    with pytest.raises(InputError, match="has no polygons"):
        Zones.read(geojson(tmp_path / "a.geojson", [shapely.Point(1, 1)]))
    with pytest.raises(InputError, match="No such file"):
        Zones.read(tmp_path / "absent.kml")


@pytest.fixture
def listener():
    """A loopback server's address, and the paths that it was asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/a", asked
        server.shutdown()


VRT = '<OGRVRTDataSource><OGRVRTLayer name="a"><SrcDataSource>URL</SrcDataSource></OGRVRTLayer></OGRVRTDataSource>'
LINKED = '{"type":"FeatureCollection","crs":{"type":"link","properties":{"href":"URL"}},"features":[]}'

GRID = '{"type":"Polygon","coordinates":[[[0,0],[1,0],[1,1]]],'
GRID += '"crs":{"properties":{"name":"+proj=longlat +nadgrids=URL"}}}'
FETCHING = {"a.vrt": VRT, "a.gpkg": VRT, "a.shp": VRT, "a.geojson": LINKED, "a.txt": LINKED, "a.json": GRID}


@pytest.mark.parametrize("name", FETCHING)
def test_a_files_content_causes_no_network_access(tmp_path, listener, monkeypatch, name):
    address, asked = listener
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / name).write_text(FETCHING[name].replace("URL", address))
    with pytest.raises(InputError):
        Zones.read(tmp_path / name)
    assert asked == []
