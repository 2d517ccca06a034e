"""Labels on a map."""

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import rasterio.warp
import shapely
from tests.datasets.exports import BOX, assert_one_car, counted, features

from skysift import SkysiftError
from skysift.datasets import load_dataset, quads, require_disjoint

UTM = "EPSG:32633"
LAEA = "+proj=laea +lat_0=45 +lon_0=15 +datum=WGS84 +units=m"
NORTH_UP = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)


def write_raster(path, transform=NORTH_UP, crs=UTM):
    with rasterio.open(path, "w", "GTiff", 100, 80, 3, crs, transform, "uint8") as raster:
        raster.write(np.ones((3, 80, 100), np.uint8))


def tile(number):
    """The place of one of a row of tiles."""
    return rasterio.Affine(0.5, 0, 500_000 + 50 * number, 0, -0.5, 5_000_000)


def on_map(shape, transform=NORTH_UP):
    return shapely.transform(shape, lambda xy: xy @ np.reshape(transform[:6], (2, 3))[:, :2].T + transform[2:6:3])


def car(x=0, y=0):
    return on_map(shapely.Polygon(np.add(BOX, (x, y))))


def write_layer(path, shapes, crs=UTM, mask=None, **fields):
    columns = [np.array(values, object if isinstance(values[0], str) else None) for values in fields.values()]
    kind = "Polygon" if path.suffix == ".shp" else "Unknown"
    pyogrio.raw.write(path, shapely.to_wkb(shapes), columns, list(fields), mask, geometry_type=kind, crs=crs)


@pytest.mark.parametrize("crs", [None, "EPSG:4326", "EPSG:3857", UTM, "ESRI:54009", "IGNF:ETRS89LAEA", LAEA])
@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp"])
def test_map_labels_land_on_their_pixels(tmp_path, crs, suffix):
    turned = rasterio.Affine(0.4, 0.3, 500_000, 0.3, -0.4, 5_000_000)
    write_raster(tmp_path / "scene.tif", turned)
    rings = []
    for shift in (0, 5000):  # the second lies off the image
        x, y = shapely.get_coordinates(on_map(shapely.Polygon(np.add(BOX, shift)), turned)).T
        rings.append(np.column_stack(rasterio.warp.transform(UTM, crs or "EPSG:4326", x, y)).tolist())
    file = tmp_path / f"labels{suffix}"
    if suffix == ".geojson":
        file.write_text(features(rings, crs=crs and {"type": "name", "properties": {"name": crs}}))
    else:
        write_layer(file, shapely.polygons(rings), crs or "OGC:CRS84", label=["car"] * 2)
    dataset = load_dataset(tmp_path)
    assert_one_car(dataset)
    assert dataset.scenes[0].gsd == pytest.approx(0.5, rel=0.01)
    assert counted(dataset) == {"labels left out, on no image": 1}


def test_a_file_with_no_crs_is_tried_in_its_images(tmp_path):
    write_raster(tmp_path / "a.tif")
    write_layer(tmp_path / "car.shp", [car()], id=[1], Shape_Area=[200.0])
    (tmp_path / "car.prj").unlink()
    assert_one_car(dataset := load_dataset(tmp_path))
    assert "name no CRS" in dataset.notes[0]
    write_layer(tmp_path / "car.shp", [car()], "EPSG:32632")
    with pytest.raises(SkysiftError, match="check its CRS"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg"])
def test_parts_are_objects_and_points_are_counted(tmp_path, suffix):
    write_raster(tmp_path / "a.tif")
    shapes = [shapely.MultiPolygon([car(), car(45, 30)]), car().centroid, None]
    write_layer(tmp_path / f"b{suffix}", shapes, mask=[np.array([False, True, True])], class_id=[7, 0, 0])
    dataset = load_dataset(tmp_path)
    assert dataset.classes == ("7",) and quads.areas(dataset.objects.corners) == pytest.approx([800, 800])
    assert list(counted(dataset).values()) == [1, 1]


def test_an_object_across_the_antimeridian_stays_one(tmp_path):
    write_raster(tmp_path / "a.tif", rasterio.Affine(1e-5, 0, 179.9997, 0, -1e-5, 0), "EPSG:4326")
    halves = shapely.MultiPolygon(
        [shapely.box(179.9998, -4e-4, 180, -2e-4), shapely.box(-180, -4e-4, -179.9998, -2e-4)]
    )
    write_layer(tmp_path / "car.geojson", [halves], "OGC:CRS84")
    assert_one_car(load_dataset(tmp_path))


@pytest.mark.parametrize(
    ("pattern", "name"), [("tile_{}", "object"), ("tile_{}_cars", "cars"), ("cars_img{}", "cars_img")]
)
def test_files_for_single_images_are_one_class(tmp_path, pattern, name):
    for number in (1, 2):
        write_raster(tmp_path / f"tile_{number}.tif", tile(number))
        write_layer(tmp_path / f"{pattern.format(number)}.geojson", [car(100 * number)])
    dataset = load_dataset(tmp_path)
    assert (dataset.classes, len(dataset.objects.corners)) == ((name,), 2)


def test_an_image_among_the_labels_is_empty_and_one_beyond_them_is_left_out(tmp_path):
    for number in range(4):
        write_raster(tmp_path / f"{number}.tif", tile(number))
    write_layer(tmp_path / "cars.gpkg", [car(), car(200, 30)])
    dataset = load_dataset(tmp_path)
    assert [len(scene.names) for scene in dataset.scenes] == [1, 0, 1]
    assert list(counted(dataset).values()) == [1, 1] and "3.tif" in dataset.notes[1]


def test_a_large_raster_with_labels_in_one_corner_gets_a_line(tmp_path):
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 6000, 6000, 3, UTM, NORTH_UP, "uint8", sparse_ok=True):
        write_layer(tmp_path / "cars.gpkg", [car()])
    assert "--zones" in load_dataset(tmp_path).notes[0]


def test_zones_say_which_ground_is_labelled(tmp_path):
    for number in range(3):
        write_raster(tmp_path / f"{number}.tif", tile(number))
    write_layer(tmp_path / "cars.gpkg", [car(), car(45), car(45, 35)])
    write_layer(tmp_path / "east.gpkg", [on_map(shapely.box(60, 0, 150, 50))])
    dataset = load_dataset(tmp_path, zones=tmp_path / "east.gpkg")
    assert dataset.classes == ("cars",) and [len(scene.names) for scene in dataset.scenes] == [1, 0]
    np.testing.assert_allclose([scene.region.bounds for scene in dataset.scenes], [[60, 0, 100, 50], [0, 0, 50, 50]])

    write_layer(tmp_path / "west.gpkg", [on_map(shapely.box(0, 0, 60, 80))])
    west = load_dataset(tmp_path / "cars.gpkg", zones=tmp_path / "west.gpkg")
    assert west.objects.difficult.tolist() == [False, True, True]
    require_disjoint([west], dataset)
    with pytest.raises(SkysiftError, match="is in both"):
        require_disjoint([west], west)
