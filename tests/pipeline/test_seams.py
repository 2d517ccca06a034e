"""The whole pipeline around a stand-in network that outlines exactly what it sees, and knows nothing beyond a tile."""

import weakref
from collections import deque

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.transform import Affine
from tests.imagery.test_images import write_geotiff

from skysift import Detector, SkysiftError, ops
from skysift.core.boxes import from_corners, to_corners
from skysift.core.candidates import Candidates
from skysift.core.manifest import ClassProfile, Manifest


class Outliner:
    """Each colour channel is a class, and each value in it one object. Parts score as well as wholes."""

    name = description = "outliner"
    tile_step = 32

    def __init__(self, lag=3, **fields):
        fields = {"tile": 256, "overlap": 64, "profiles": (ClassProfile(length_px=(1, 10_000)),) * 3} | fields
        self.manifest = Manifest(("red", "green", "blue"), (8,), ((8, 8),), **fields)
        self.max_tile = self.manifest.tile
        self.tiles, self._lag = 0, lag

    def run(self, tiles, min_score, nms):
        pending = deque()
        for tile in tiles:
            self.tiles += 1
            pending.append(self._outline(tile.padded(self.manifest.padding)))
            if len(pending) > self._lag:
                yield pending.popleft()
        yield from pending

    def _outline(self, tile):
        rows = []
        for class_id, plane in enumerate(cv2.split(tile)):
            if self.manifest.gsd:  # resampling blends values
                plane = (plane > 127).astype(np.uint8)
            for value in np.flatnonzero(np.bincount(plane.ravel())[1:]) + 1:
                centre, size, degrees = cv2.minAreaRect(cv2.findNonZero((plane == value).astype(np.uint8)))
                box = from_corners(cv2.boxPoints((np.add(centre, 0.5), np.add(size, 1), degrees)))[0]
                rows.append([*box, 0.6 + 0.4 * (box[0] * 7 % 1), class_id])
        table = np.reshape(sorted(rows, key=lambda row: -row[5]), (-1, 7))
        return Candidates(table[:, :5], table[:, 5], table[:, 6].astype(int))

    def close(self):
        pass


def draw(width, height, *classes):
    planes = np.zeros((3, height, width), np.uint8)
    for plane, boxes in zip(planes, classes, strict=False):
        for number, corners in enumerate(to_corners(boxes)):
            cv2.fillConvexPoly(plane, np.rint((corners - 0.5) * 16).astype(np.int32), 255 - number, shift=4)
    return cv2.merge(planes)


def assert_found(found, *classes, iou=0.8):
    for class_id, boxes in enumerate(classes):
        ours = found.boxes[found.class_ids == class_id]
        assert len(ours) == len(boxes)
        assert ops.iou(boxes, ours).max(1).min() > iou


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1), st.sampled_from([(256, 64), (128, 64), (256, 0), (192, 32)]))
def test_each_object_comes_out_once_and_whole(seed, tiling):
    rng = np.random.default_rng(seed)
    centres = np.mgrid[80:700:150, 80:700:150].reshape(2, -1).T + rng.uniform(-15, 15, (25, 2))
    boxes = np.column_stack([centres, rng.uniform(20, 110, 25), rng.uniform(16, 40, 25), rng.uniform(-2, 2, 25)])
    found = Detector(backend=Outliner()).detect(draw(760, 760, boxes), tile=tiling[0], overlap=tiling[1])
    assert_found(found, boxes, iou=0.7)


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1))
def test_objects_longer_than_a_tile_are_whole_and_neighbours_stay_apart(seed):
    """Two piers side by side, with a ship of another class on one of them."""
    rng = np.random.default_rng(seed)
    centre, length, angle = rng.uniform(400, 500, 2), rng.uniform(150, 640), rng.uniform(-2, 2)
    across = 44 * np.array([-np.sin(angle), np.cos(angle)])
    piers, ships = [[*centre, length, 40, angle], [*centre + across, length, 40, angle]], [[*centre, 30, 14, angle]]
    assert_found(Detector(backend=Outliner()).detect(draw(900, 900, piers, ships)), piers, ships, iou=0.7)


@pytest.mark.parametrize("x", range(190, 270, 16))
def test_thin_boxes_that_cross_at_a_seam_both_survive(x):
    boxes = [[x, 220, 300, 14, 0.3], [x, 220, 300, 14, -0.5]]
    assert_found(Detector(backend=Outliner()).detect(draw(640, 640, boxes)), boxes, iou=0.6)


@pytest.mark.parametrize("size", [(40, 30), (257, 257), (1000, 20), (449, 641)])
def test_nothing_is_missed_in_the_corners(size):
    boxes = [[5, 5, 10, 10, 0], [size[0] - 5, size[1] - 5, 10, 10, 0]]
    assert_found(Detector(backend=Outliner()).detect(draw(*size, boxes)), boxes, iou=0.6)


def test_blank_tiles_are_skipped_and_progress_still_runs_to_the_end():
    backend, shares, boxes = Outliner(), [], [[900, 900, 20, 10, 0]]
    assert_found(Detector(backend=backend).detect(draw(2000, 2000, boxes), progress=shares.append), boxes, iou=0.7)
    assert backend.tiles == 1
    assert shares == sorted(shares) and shares[0] < 0.1 and shares[-1] == 1 and len(set(shares)) > 50


def test_blank_frames_do_not_pile_up():
    alive = []

    def frames():
        for number in range(40):
            frame = draw(64, 64, [[30, 30, 20, 10, 0]] * (number % 20 == 0))
            alive.append(weakref.ref(frame))
            assert sum(reference() is not None for reference in alive) < 6
            yield frame

    assert [len(found) for found in Detector(backend=Outliner()).stream(frames())] == [1, *[0] * 19] * 2


def test_an_image_that_fails_part_way_gives_no_result_and_earlier_ones_do(tmp_path):
    boxes = [[1000, y, 400, 30, 0] for y in range(100, 2000, 200)]
    path = write_geotiff(tmp_path / "a.tif", draw(2000, 2000, boxes))
    path.write_bytes(path.read_bytes()[:-100_000])
    stream = Detector(backend=Outliner()).stream([draw(1400, 200, boxes[:1]), path, draw(64, 64)])
    assert_found(next(stream), boxes[:1])
    with pytest.raises(SkysiftError, match=r"a\.tif is damaged"):
        next(stream)


@pytest.mark.parametrize(("gsd", "zoom"), [(None, 1), (0.1, 1), (0.5, 1), (0.025, 0.227), (1.0, 2.2), (1000, 4)])
def test_an_image_is_brought_into_the_models_range_and_boxes_back_out(gsd, zoom):
    boxes = [[310, 220, 200, 80, 0.5]]
    found = Detector(backend=Outliner(gsd=(0.1, 0.5), tile=1024)).detect(draw(501, 403, boxes), gsd=gsd)
    assert_found(found, boxes, iou=0.9)
    assert (found.origin.gsd, found.origin.zoom, found.origin.width) == (gsd, pytest.approx(zoom, rel=0.02), 501)
    assert Detector(backend=Outliner()).detect(draw(64, 64), gsd=gsd).origin.zoom == 1


@pytest.mark.parametrize(
    ("gsd", "zoom", "total"), [(None, 0.25, 0.25), (0.3, 0.75, 0.75), (1.0, 0.5, 1.1), (1.0, 4, 4)]
)
def test_zoom_multiplies_what_the_resolution_asks_for(gsd, zoom, total):
    boxes = [[310, 220, 200, 80, 0.5]]
    found = Detector(backend=Outliner(gsd=(0.1, 0.5), tile=1024)).detect(draw(501, 403, boxes), gsd=gsd, zoom=zoom)
    assert_found(found, boxes, iou=0.9)
    assert found.origin.zoom == pytest.approx(total, rel=0.02)


@pytest.mark.parametrize(
    ("crs", "transform", "gsd", "zoom"),
    [
        (32633, Affine(0.24, 0.18, 500_000, 0.18, -0.24, 6e6), 0.3, 1),
        (3857, Affine(0.6, 0, 0, 0, -0.6, 8_399_738), 0.3, 1),  # 60 degrees north, where a map metre is half a metre
        (2263, Affine(1, 0, 1e6, 0, -1, 2e5), 0.3048, 1),  # feet
        (4326, Affine(4e-6, 0, 179.999, 0, -4e-6, 60), 0.3154, 2**0.5),  # 0.223 m wide and 0.446 m high
        (4326, Affine(1, 0, 500_000, 0, -1, 6e6), None, 1),  # metres that are labelled as degrees
    ],
)
def test_ground_resolution_is_in_true_metres(tmp_path, crs, transform, gsd, zoom):
    boxes = [[250, 200, 60, 160, 0.05]]
    path = write_geotiff(tmp_path / "a.tif", draw(500, 400, boxes), f"EPSG:{crs}", transform)
    found = Detector(backend=Outliner(gsd=(0.1, 0.5), tile=1024)).detect(path)
    assert (found.origin.gsd, found.origin.zoom) == (
        gsd and pytest.approx(gsd, rel=0.005),
        pytest.approx(zoom, rel=0.01),
    )
    assert_found(found, boxes, iou=0.85)


@pytest.mark.parametrize("gsd", [0, -1, np.nan, np.inf])
def test_a_ground_resolution_must_be_a_length(gsd):
    with pytest.raises(SkysiftError, match="gsd must be"):
        Detector(backend=Outliner()).detect(draw(64, 64), gsd=gsd)
