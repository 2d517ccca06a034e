"""The choice of scale, around a stand-in network that sees each class only at the lengths that it says it learnt."""

from unittest.mock import patch

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from tests.pipeline.test_seams import Outliner, assert_found, draw

from skysift import Detector, Options, ops
from skysift.analysis.zones import Zones
from skysift.core.boxes import from_corners
from skysift.core.candidates import Candidates
from skysift.core.manifest import ClassProfile
from skysift.imagery.video import Frame
from skysift.pipeline import pyramid, regions, scales

CAR = ClassProfile(0.4, (8, 110), (2.5, 20), (1, 4), 4.5)
SHIP = ClassProfile(0.3, (8, 380), (4, 450), (1, 80), 40)


class Limited(Outliner):
    """Red cars and green ships. It is unsure of anything under 13 px, and blind outside its range."""

    def __init__(self, profiles=(CAR, SHIP, SHIP)):
        super().__init__(profiles=profiles, tile=512, overlap=96)
        self.max_tile, self.pixels = 1024, 0

    def _outline(self, tile):
        self.pixels += tile.shape[0] * tile.shape[1]
        rows = []
        for class_id, profile in enumerate(self.manifest.profiles[:2]):
            shortest, longest = profile.length_px or (8, self.manifest.tile)
            mask = (tile[..., class_id] > 100).astype(np.uint8)
            for outline in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
                centre, size, degrees = cv2.minAreaRect(outline)
                box = from_corners(cv2.boxPoints((np.add(centre, 0.5), np.add(size, 1), degrees)))[0]
                if shortest <= (length := box[2:4].max()) <= longest:
                    rows.append([*box, 0.9 if length >= 13 else 0.35, class_id])
        table = np.reshape(sorted(rows, key=lambda row: -row[5]), (-1, 7))
        return Candidates(table[:, :5], table[:, 5], table[:, 6].astype(int))


def car_park(length, margin=0):
    """Twelve cars of that length in pixels, and the image."""
    cars = [[(1.5 * x + 1) * length, (y + 1) * length, length, 0.4 * length, 0] for x in range(3) for y in range(4)]
    return cars, draw(int(5 * length) + margin, int(5 * length) + margin, cars)


@given(st.floats(0.02, 2), st.floats(0, 1), st.sampled_from([0, 1]))
def test_every_visible_object_has_a_pass_that_learnt_its_length(gsd, share, class_id):
    profile = (CAR, SHIP)[class_id]
    zooms = np.array(scales.for_resolution(Detector(backend=Limited()).resolve(Options()), gsd, 100_000).zooms)
    length = profile.length_m[0] ** share * profile.length_m[1] ** (1 - share) / gsd
    assert length < 8 or ((length * zooms >= profile.length_px[0]) & (length * zooms <= profile.length_px[1])).any()
    assert (zooms[1:] == zooms[:-1] / 4).all() and zooms[0] <= 4


@pytest.mark.parametrize(("length", "finest"), [(9, 2), (30, 1), (60, 0.5), (130, 0.25), (440, 1 / 16)])
@pytest.mark.parametrize("is_stated", [True, False])
def test_cars_of_any_length_in_pixels_are_found(length, finest, is_stated):
    cars, image = car_park(length)
    found = Detector(backend=Limited()).detect(image, gsd=4.5 / length if is_stated else None, classes=["red"])
    assert_found(found, cars, iou=0.6)
    assert found.scale.zooms[0] == found.origin.zoom == finest
    assert is_stated == bool(found.origin.gsd)


def test_a_ship_far_larger_than_a_window_is_found_whole_beside_a_car():
    cars, ships = [[100, 100, 30, 12, 0.3]], [[1500, 800, 2400, 300, 0.2]]
    assert_found(Detector(backend=Limited()).detect(draw(3000, 1500, cars, ships), gsd=0.15), cars, ships, iou=0.7)


def test_a_slanting_ship_that_a_seam_cuts_and_two_passes_see_has_one_true_box():
    ships = [[850, 300, 250, 90, 0.7]]
    (box,) = Detector(backend=Limited()).detect(draw(1600, 600, [], ships), gsd=0.15).boxes
    assert ops.iou(ships, [box]) > 0.85


def test_a_model_that_knows_only_its_tile_finds_objects_larger_than_that():
    ships, backend = [[1000, 500, 1500, 200, 0.1], [300, 900, 200, 40, 0]], Limited((ClassProfile(),) * 3)
    found = Detector(backend=backend).detect(draw(2000, 1000, [], ships))
    assert len(found) == 2
    np.testing.assert_allclose(np.sort(found.boxes[:, 2]), [200, 1500], rtol=0.02)


def test_impossible_sizes_are_dropped_and_many_of_them_are_remarked_on():
    cars, detector = [[40, 40, 18, 8, 0]], Detector(backend=Limited())
    assert_found(detector.detect(draw(300, 300, [*cars, [150, 150, 60, 50, 0]]), gsd=0.25), cars, iou=0.6)
    found = detector.detect(car_park(30)[1], gsd=1.5)
    assert not len(found) and "12 boxes" in found.origin.notes[0] and found.scale.too_small == ("red",)


def test_an_explicit_zoom_is_the_only_pass_and_each_class_has_its_own_score():
    backend = Limited()
    image = draw(1000, 1000, [[40, 40, 10, 4, 0]], [[80, 80, 10, 4, 0]])
    found = Detector(backend=backend).detect(image, zoom=1)
    assert (found.scale.zooms, backend.tiles, found.names) == ((1,), 1, ["green"])
    assert len(Detector(backend=backend).detect(image, 0.3, zoom=1)) == 2


def test_fine_imagery_is_never_run_whole_at_its_own_scale():
    (cars, image), backend = car_park(130, margin=2000), Limited()
    image[..., 2] = np.arange(len(image)) % 50  # so that no window is blank
    assert_found(Detector(backend=backend).detect(image), cars)
    assert backend.pixels < 0.25 * image[..., 0].size


def test_buses_do_not_hide_the_cars_among_them():
    buses = [[200 + 150 * x, 100 + 50 * y, 70, 16, 0] for x in range(4) for y in range(6)]
    cars = [[200 + 100 * x, 460, 24, 10, 0] for x in range(6)]
    assert_found(Detector(backend=Limited()).detect(draw(2000, 2000, buses + cars)), buses + cars, iou=0.7)


def test_a_video_finds_its_scale_once_it_has_something_to_go_by():
    (cars, image), backend = car_park(60), Limited()
    frames = [Frame(image if number else image * 0, number, number / 30) for number in range(40)]
    results = Detector(backend=backend).stream(frames)
    zooms = [found.scale.zooms[0] for found in results if not found.origin.frame or len(found) == len(cars)]
    assert zooms == [1] * 30 + [0.5] * 10 and backend.tiles == 40


def test_an_image_too_large_to_hold_gives_the_same_result(monkeypatch):
    image = np.tile(car_park(60)[1], (8, 8, 1))
    held = Detector(backend=Limited()).detect(image)
    monkeypatch.setattr(pyramid, "HELD_PIXELS", 1_000_000)
    sampled = Detector(backend=Limited()).detect(image)
    assert len(held) == 12 * 64 and sampled.scale.zooms == held.scale.zooms
    np.testing.assert_array_equal(sampled.boxes, held.boxes)


STREET_CARS = np.array([[x, y, 30, 12, 0] for x in range(50, 2400, 190) for y in range(50, 2400, 190)], float)
STREETS = np.sign(draw(2400, 2400, STREET_CARS)) * 255


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1))
def test_zones_give_the_objects_that_are_centred_in_them_from_less_work(seed):
    rng = np.random.default_rng(seed)
    shape = shapely.LineString(rng.uniform(0, 2400, (2, 2))).buffer(rng.uniform(20, 150))
    assume(shape.boundary.distance(shapely.multipoints(STREET_CARS[:, :2])) > 1)  # centres are found to half a pixel
    backend, zones = Limited(), Zones(None, ("road",), np.array([shape]), None)
    with patch.object(regions, "EXACT_PIXELS", 0):  # as in an image many times larger
        found = Detector(backend=backend).detect(STREETS, gsd=0.15, zones=zones, classes=["red"])
    inside = shapely.intersects_xy(shape, *STREET_CARS[:, :2].T)
    assert sorted(np.rint(found.boxes[:, :2] / 10).tolist()) == sorted((STREET_CARS[inside, :2] / 10).tolist())
    assert set(found.columns["zone"]) <= {"road"} and backend.pixels < 4 * shape.buffer(150).area


def test_a_small_zone_gives_exactly_the_boxes_of_the_whole_image(detector, scene):
    shape = shapely.box(100, 50, 500, 300)
    found, whole = detector.detect(scene, zones=Zones(None, ("a",), np.array([shape]), None)), detector.detect(scene)
    expected = whole[shapely.intersects_xy(shape, *whole.boxes[:, :2].T)]
    assert len(found) and found.boxes.tolist() == expected.boxes.tolist()
    assert found.scores.tolist() == expected.scores.tolist()
