"""Boxes are given, not detected, so that only the merging is tested."""

import json

import cv2
import numpy as np
import pytest
import shapely
from rasterio.transform import Affine
from tests.imagery import flights
from tests.imagery.test_images import write_geotiff

from skysift import Detections
from skysift.analysis.survey import merge_survey
from skysift.analysis.zones import Zones
from skysift.core.boxes import from_corners, to_corners
from skysift.imagery.scene import open_scene

SIZE, GSD = (480, 360), 0.25
RNG = np.random.default_rng(0)
GROUND = np.dstack(
    [cv2.resize(RNG.integers(0, 256, (200, 200), np.uint8), (1000, 1000), interpolation=cv2.INTER_CUBIC)] * 3
)
CARS = to_corners([(x, -y, 1.8, 4.5, 0) for x in np.arange(95, 155, 2.5) for y in (110, 115.5, 128, 133.5)])
"""In metres: full rows of parking bays."""


def seen(origin, corners):
    """The parts of the cars that lie in an image, if over a quarter."""
    shapes = shapely.polygons(corners)
    parts = shapely.intersection(shapes, shapely.box(0, 0, origin.width, origin.height))
    parts = shapely.oriented_envelope(parts[shapely.area(parts) > shapely.area(shapes) / 4])
    boxes = from_corners(shapely.get_coordinates(parts).reshape(-1, 5, 2)[:, :4])
    return Detections(boxes, np.full(len(boxes), 0.8, np.float32), np.zeros(len(boxes), int), ("car",), origin)


def fly(folder, pitch, flipped=(), ground=GROUND, **options):
    rng, parts = np.random.default_rng(1), []
    stations = [(x, y, yaw) for y, yaw in ((-105, 90), (-140, 270)) for x in (100, 125, 150)]
    for number, (x, y, yaw) in enumerate(stations):
        back = 60 / np.tan(np.radians(-pitch)) * np.sin(np.radians(yaw))
        matrix = flights.projection(place := np.array([x - back, y, 60]), yaw, pitch, SIZE)
        xmp = flights.dji(
            60 + rng.normal(0, 0.5), yaw + rng.normal(0, 2) - 180 * (number in flipped), pitch + rng.normal(0, 0.5)
        )
        direction = rng.uniform(0, 2 * np.pi)
        gps = place[:2] + 2 * np.array([np.cos(direction), np.sin(direction)])
        with open_scene(
            flights.save(folder / f"{number}.jpg", flights.render(ground, GSD, matrix, SIZE), gps, xmp), **options
        ) as scene:
            parts.append(seen(scene.origin, flights.project(matrix, CARS)))
    return parts


def centres(found):
    return flights.to_metres(found.map_images(lambda part: part.origin.georeference.to_degrees(part.boxes[:, :2])))


def errors(found):
    distances = np.linalg.norm(centres(found)[:, None] - CARS.mean(1), axis=2)
    return distances.min(1), distances.argmin(1)


@pytest.mark.parametrize(("pitch", "flipped"), [(-90, (0, 1, 2, 4)), (-60, (1,))])
def test_each_car_of_a_flight_appears_once_where_it_is(tmp_path, pitch, flipped):
    parts, notes = fly(tmp_path, pitch, flipped), []
    found = merge_survey(parts, note=notes.append)
    assert sum(map(len, parts)) > 3 * len(CARS)
    assert (len(found), notes) == (len(CARS), [])
    shift = centres(found).mean(0) - CARS.mean((0, 1))
    assert np.linalg.norm(shift) < 2  # the mean error of GPS, which nothing can take out
    assert np.linalg.norm((centres(found) - shift)[:, None] - CARS.mean(1), axis=2).min(0).max() < 1
    assert set(found.columns["source"]) <= {f"{number}.jpg" for number in range(6)}


def test_a_flight_over_an_elevation_raster_is_aligned_and_then_limited_to_zones(tmp_path):
    level = np.full((100, 100, 1), 700, np.float32)
    elevation = write_geotiff(tmp_path / "dem.tif", level, flights.CRS, Affine(10, 0, -400, 0, -10, 400))
    ring = np.transpose(flights.TO_DEGREES([80, 170, 170, 80, 80], [-100, -100, -122, -122, -100], inverse=True))
    zone = {"type": "Feature", "properties": {"name": "north"}, "geometry": shapely.Polygon(ring).__geo_interface__}
    (tmp_path / "zones.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [zone]}))
    parts = fly(tmp_path, -90, (3, 4), height=60, elevation=elevation)
    assert merge_survey(parts, Zones.read(tmp_path / "zones.geojson")).columns["zone"].tolist() == ["north"] * 48


def test_photos_that_cannot_be_aligned_are_named(tmp_path):
    notes = []
    merge_survey(fly(tmp_path, -90, ground=np.zeros_like(GROUND))[:2], note=notes.append)
    assert notes == ["0.jpg could not be aligned with 1.jpg: objects in both may appear twice"]


def tile(west, north, side, gsd=0.1):
    transform = Affine(gsd, 0, west, 0, -gsd, north)
    with open_scene(np.zeros((round(side / gsd),) * 2, np.uint8), transform=transform, crs=flights.CRS) as scene:
        return seen(scene.origin, (CARS - (west, north)) / (gsd, -gsd))


@pytest.mark.parametrize("overlap", [0, 1, 12])
@pytest.mark.parametrize(("east", "south"), [(125, -128), (126.25, -112.75), (120.3, -109.5)])
def test_each_car_of_a_mosaic_appears_once_and_whole(east, south, overlap):
    """The borders cut cars in two and in four, or run between neighbours."""
    found = merge_survey(tile(x, y, 40 + overlap) for x in (east - 40, east) for y in (south + 40, south))
    distances, cars = errors(found)
    missed = 1 if (east, overlap) == (125, 0) else 0  # no tile has over a quarter of the car at their corner
    assert len(set(cars)) == len(found) >= len(CARS) - missed
    assert np.median(distances) < 0.01
    assert np.mean(np.abs(found.boxes[:, 2:4].max(1) - 45) < 0.5) > 0.97


def test_tiles_may_differ_in_resolution_and_images_off_the_map_are_kept():
    unplaced = Detections(np.array([[5, 5, 4, 2, 0.0]]), np.array([0.5]), np.array([0]), ("car",))
    assert len(merge_survey([tile(90, -100, 70), unplaced, tile(90, -100, 70, 0.25), unplaced])) == len(CARS) + 2
