import json

import cv2
import numpy as np
import pytest
import shapely
import shapely.affinity
from hypothesis import given
from hypothesis import strategies as st

from skysift import SkysiftError, ops
from skysift.core.boxes import bounds, from_corners, to_corners

seeds = st.integers(0, 2**32 - 1)


def polygon(box):
    x, y, w, h, angle = box
    upright = shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2)
    return shapely.affinity.rotate(upright, angle, origin=(x, y), use_radians=True)


def plain_overlap(a, b, metric="iou"):
    iou = a.intersection(b).area / a.union(b).area
    if metric == "iou":
        return iou
    left, top, right, bottom = shapely.total_bounds([a, b])
    return iou - a.centroid.distance(b.centroid) ** 2 / ((right - left) ** 2 + (bottom - top) ** 2)


def plain_nms(boxes, scores, class_ids, threshold, metric):
    shapes, kept = [polygon(box) for box in boxes], []
    for i in sorted(range(len(boxes)), key=lambda i: (-scores[i], i)):
        rivals = (shapes[j] for j in kept if class_ids[j] == class_ids[i] and shapes[j].intersects(shapes[i]))
        if all(plain_overlap(shapes[i], rival, metric) < threshold for rival in rivals):
            kept.append(i)
    return kept


def random_boxes(rng, count, spread=100.0):
    sizes = np.exp(rng.uniform(np.log(3), np.log(90), (count, 2)))
    return np.column_stack([rng.uniform(0, spread, (count, 2)), sizes, rng.uniform(-7, 7, count)])


def test_iou_of_pairs_that_have_broken_other_libraries(shared):
    for case in json.loads((shared / "cases/rotated-iou.json").read_text()):
        for a, b in ((case["a"], case["b"]), (case["b"], case["a"])):
            assert ops.iou([a], [b])[0, 0] == pytest.approx(case["iou"], abs=1e-6), case["case"]


@given(seeds, st.sampled_from([0.0, 1e6]))
def test_iou_matches_shapely(seed, offset):
    rng = np.random.default_rng(seed)
    a, b = random_boxes(rng, 5, 40), random_boxes(rng, 7, 40)
    expected = [[plain_overlap(polygon(p), polygon(q)) for q in b] for p in a]
    shift = np.array([offset, -offset, 0, 0, 0])
    np.testing.assert_allclose(ops.iou(a + shift, b + shift), expected, atol=1e-8)


@given(seeds)
def test_iou_with_shared_edges_and_corners(seed):
    rng = np.random.default_rng(seed)
    boxes = np.column_stack([rng.integers(0, 4, (9, 2)), 2 * rng.integers(1, 4, (9, 2)), np.zeros(9)])
    expected = [[plain_overlap(polygon(p), polygon(q)) for q in boxes] for p in boxes]
    turns = rng.integers(-4, 5, 9)
    boxes[turns % 2 == 1, 2:4] = boxes[turns % 2 == 1, 3:1:-1]
    boxes[:, 4] = turns * np.pi / 2
    np.testing.assert_allclose(ops.iou(boxes, boxes), expected, atol=1e-12)


@given(seeds, st.sampled_from(["iou", "diou"]), st.floats(0.02, 0.8))
def test_nms_matches_shapely(seed, metric, threshold):
    rng = np.random.default_rng(seed)
    boxes = np.repeat(random_boxes(rng, 20), 4, 0) + rng.uniform(-1, 1, (80, 5)) * (4, 4, 2, 2, 0.2)
    scores, class_ids = rng.integers(0, 20, 80) / 20, rng.integers(0, 2, 80)  # many ties
    expected = plain_nms(boxes, scores, class_ids, threshold, metric)
    assert ops.nms(boxes, scores, class_ids, threshold, metric=metric).tolist() == expected


def test_nms_suppresses_at_the_threshold_itself():
    half = [[2, 2, 4, 4, 0], [2, 2, 4, 2, 0]]
    assert ops.nms(half, [1, 1], [0, 0], 0.5).tolist() == [0]
    assert ops.nms(half, [1, 1], [0, 0], np.nextafter(0.5, 1)).tolist() == [0, 1]


def test_nms_has_no_cap():
    x, y = np.mgrid[:300, :300].reshape(2, -1) * 10.0
    boxes = np.tile(np.column_stack([x, y, np.full((len(x), 3), (8, 4, 0.3))]), (2, 1))
    kept = ops.nms(boxes, np.ones(len(boxes)), np.zeros(len(boxes), int), 0.5)
    np.testing.assert_array_equal(kept, np.arange(90_000))


def test_batched_nms_keeps_images_and_classes_apart():
    kept = ops.batched_nms([[5, 5, 4, 4, 0]] * 4, [0.6, 0.7, 0.8, 0.9], [0, 0, 1, 0], [0, 1, 0, 0], 0.5)
    assert kept.tolist() == [3, 2, 1]


def test_empty_input():
    assert ops.nms([], [], [], 0.5).shape == (0,)
    assert ops.iou([], [[0, 0, 1, 1, 0]]).shape == (0, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": [[0, 0, 1, 1]]}, "shape"),
        ({"boxes": [[0, 0, -1, 1, 0]]}, "negative"),
        ({"boxes": [[0, np.nan, 1, 1, 0]]}, "NaN"),
        ({"scores": [1, 1]}, "2 scores"),
        ({"class_ids": [0.5]}, "integers"),
        ({"threshold": 0}, "threshold"),
        ({"metric": "giou"}, "metric"),
    ],
)
def test_nms_refuses_bad_arguments(change, message):
    with pytest.raises(SkysiftError, match=message):
        ops.nms(**{"boxes": [[0, 0, 1, 1, 0]], "scores": [1], "class_ids": [0], "threshold": 0.5} | change)


@given(seeds)
def test_intersections_of_concave_quadrilaterals_match_shapely(seed):
    rng = np.random.default_rng(seed)
    turn = (np.arange(4) + rng.uniform(-0.4, 0.4, (24, 4))) * np.pi / 2 * rng.choice([-1, 1], (24, 1))
    quads = rng.uniform(1, 30, (24, 4, 1)) * np.dstack([np.cos(turn), np.sin(turn)]) + rng.uniform(0, 40, (24, 1, 2))
    groups, shapes = rng.integers(0, 2, 24), shapely.polygons(quads)
    first, second, areas = ops.intersections(quads[:10], groups[:10], quads[10:], groups[10:])
    found = np.zeros((10, 14))
    found[first, second] = areas
    expected = shapely.area(shapely.intersection(shapes[:10, None], shapes[10:])) * (groups[:10, None] == groups[10:])
    np.testing.assert_allclose(found, expected, atol=1e-8)


@given(seeds)
def test_corners_and_bounds_match_shapely(seed):
    (box,) = boxes = random_boxes(np.random.default_rng(seed), 1)
    assert shapely.hausdorff_distance(shapely.Polygon(to_corners(boxes)[0]), polygon(box)) < 1e-9
    np.testing.assert_allclose(bounds(boxes)[0], polygon(box).bounds, atol=1e-9)


@given(seeds)
def test_from_corners_is_the_smallest_rectangle(seed):
    points = np.random.default_rng(seed).uniform(0, 100, (4, 2)).astype(np.float32)
    (box,) = from_corners(points)
    assert box[2] * box[3] == pytest.approx(np.prod(cv2.minAreaRect(points)[1]), rel=1e-3)
    assert polygon(box).buffer(1e-6).contains(shapely.MultiPoint(points))


def test_an_upright_box_has_angle_zero_in_any_corner_order():
    corners = np.array([[1, 2], [5, 2], [5, 12], [1, 12]])
    for order in ([0, 1, 2, 3], [1, 2, 3, 0], [3, 2, 1, 0], [0, 2, 1, 3]):
        np.testing.assert_allclose(from_corners(corners[order]), [[3, 7, 4, 10, 0]], atol=1e-12)
