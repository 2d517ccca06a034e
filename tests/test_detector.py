import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shapely
from PIL import Image

from skysift import Detector, SkysiftError, ops
from skysift.core.boxes import to_corners
from skysift.datasets import load_dataset

DRAWN = {"plane": 5, "storage-tank": 6, "tennis-court": 3, "ship": 3}


def assert_same(a, b):
    np.testing.assert_array_equal(a.class_ids, b.class_ids)
    np.testing.assert_allclose(a.boxes, b.boxes, atol=0.05)


def test_the_shipped_model_finds_what_was_drawn(detector, scene):
    found = detector.detect(scene)
    assert found.counts() == DRAWN
    assert (np.diff(found.scores) <= 0).all()
    courts = found[found.class_ids == found.class_names.index("tennis-court")]
    drawn = [[450 + 50 * index, 535 + 15 * index, 74, 34, 1.86] for index in range(3)]
    assert (ops.iou(drawn, courts.boxes).max(1) > 0.7).all()


@pytest.mark.parametrize(("tile", "overlap"), [(512, None), (384, 128), (700, 200)])
def test_tiling_gives_the_same_objects(detector, scene, tile, overlap):
    whole, tiled = detector.detect(scene), detector.detect(scene, tile=tile, overlap=overlap)
    assert tiled.counts() == DRAWN
    assert (ops.iou(whole.boxes, tiled.boxes).max(1) > 0.6).all()


def test_a_file_gives_the_boxes_of_its_array(detector, scene, tmp_path):
    Image.fromarray(scene).save(tmp_path / "a.tif")
    assert_same(detector.detect(tmp_path / "a.tif", tile=512), detector.detect(scene, tile=512))


def test_score_and_classes_select_from_the_same_boxes(detector, scene):
    found = detector.detect(scene, score=0.05)
    assert_same(detector.detect(scene, score=0.6), found[found.scores >= 0.6])
    ships = found.class_ids == found.class_names.index("ship")
    assert_same(detector.detect(scene, score=0.05, classes=["ship"]), found[ships])
    assert found[0].corners.shape == (1, 4, 2)


@pytest.mark.parametrize("shape", [(1, 1, 3), (7, 3000, 3), (300, 300, 3)])
def test_a_blank_image_of_any_shape_has_nothing(detector, shape, tmp_path):
    found = detector.detect(np.zeros(shape, np.uint8))
    assert (found.boxes.shape, found.corners.shape) == ((0, 5), (0, 4, 2))
    found.save(tmp_path / "a.png")
    found.save(tmp_path / "a.geojson")
    assert json.loads((tmp_path / "a.geojson").read_text())["features"] == []


def test_a_stream_gives_results_in_order_up_to_a_bad_image(detector, scene, tmp_path):
    images = [scene, scene[:400], np.tile(scene, (1, 2, 1))]
    stream = detector.stream([*images, tmp_path / "missing.jpg", scene])
    for image in images:
        assert_same(next(stream), detector.detect(image))
    with pytest.raises(SkysiftError, match=r"missing\.jpg"):
        next(stream)


def test_threads_can_share_a_detector(detector, scene):
    images = [np.roll(scene, 40 * shift, 1) for shift in range(4)]
    expected = [detector.detect(image, tile=640) for image in images]
    with ThreadPoolExecutor(4) as pool:
        for found, alone in zip(
            pool.map(lambda image: detector.detect(image, tile=640), images), expected, strict=True
        ):
            assert_same(found, alone)


def test_a_closed_detector_says_so(scene):
    with Detector("vhr10", backend="cpu") as detector:
        pass
    with pytest.raises(SkysiftError, match="closed"):
        detector.detect(scene)


@pytest.mark.parametrize("array", [np.zeros((8, 8, 3), complex), np.zeros((8, 8, 8), np.uint8), np.zeros((0, 8, 3))])
def test_an_array_that_is_no_picture_is_refused(detector, array):
    with pytest.raises(SkysiftError, match="must be numbers of shape"):
        detector.detect(array)


def test_a_track_longer_than_a_tile_comes_out_whole(detector, shared):
    scenes = load_dataset(shared / "data/vhr10/val").scenes
    tracks = [(scene.image, box) for scene in scenes for box in scene.boxes[scene.names == "ground-track-field"]]
    for image, box in sorted(tracks, key=lambda track: -track[1][2:4].max())[:3]:
        found = detector.detect(image, tile=256, overlap=64, classes=["ground-track-field"])
        track = shapely.Polygon(to_corners(box)[0])
        (inside,) = [shape for shape in shapely.polygons(found.corners) if (shape & track).area > shape.area / 2]
        assert box[2:4].max() > 256 and (inside & track).area > 0.7 * (inside | track).area


def test_real_geotiffs_run_with_no_options(detector, shared):
    found = {path.stem: detector.detect(path) for path in (shared / "data/geotiff").glob("*.tif")}
    assert len(found) == 5 and all(0.09 < each.origin.gsd < 1.2 for each in found.values())
    assert found["cars-rgb-epsg3395"].counts()["vehicle"] > 20
    assert found["tanks-rgba-epsg3857"].counts()["storage-tank"] > 4


def test_stream_takes_a_lone_image_whole_and_a_stack_image_by_image(detector, scene):
    chip = scene[96:224, 32:192]
    for lone in (chip, chip[..., 0], Image.fromarray(chip)):
        assert [(found.origin.width, found.origin.height) for found in detector.stream(lone)] == [(160, 128)]
    for stack in (np.stack([chip, chip]), np.stack([chip[..., 0]] * 2)):
        assert [found.origin.width for found in detector.stream(stack)] == [160, 160]


def test_arguments_in_other_libraries_forms_are_refused_with_the_right_form(detector, scene):
    with pytest.raises(SkysiftError, match="from_gdal"):
        detector.detect(scene, transform=(500_000, 0.3, 0, 5_000_000, 0, -0.3), crs="EPSG:32633")
    with pytest.raises(SkysiftError, match="path of a vector file, not a Polygon"):
        detector.detect(scene, zones=shapely.box(0, 0, 100, 100))
    with pytest.raises(SkysiftError, match="a GPU's number"):
        Detector(device="cuda")
