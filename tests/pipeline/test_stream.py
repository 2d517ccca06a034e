import numpy as np
from tests.pipeline.test_seams import Outliner, assert_found, draw

from skysift import Detector, Options
from skysift.errors import InputError

BOXES = [[[20 + 5 * number, 30, 20, 10, 0]] for number in range(5)]


def test_a_live_source_gets_each_result_before_its_next_frame_and_with_its_own_pixels():
    results, buffer = [], np.empty((64, 64, 3), np.uint8)

    def camera():
        for number, boxes in enumerate(BOXES):
            assert len(results) == number
            buffer[:] = draw(64, 64, boxes)
            yield buffer

    for found in Detector(backend=Outliner()).stream(camera()):
        results.append(found)
    for found, boxes in zip(results, BOXES, strict=True):
        assert_found(found, boxes, iou=0.7)
        np.testing.assert_array_equal(found.origin.image, draw(64, 64, boxes))


def test_a_list_is_run_without_a_pause_between_images():
    backend = Outliner()
    first = next(Detector(backend=backend).stream([draw(64, 64, boxes) for boxes in BOXES]))
    assert len(first) == 1 and backend.tiles > 1


def test_images_can_have_their_own_options_and_fail_alone(tmp_path):
    image = draw(64, 64, BOXES[0], BOXES[4])
    sources = [(image, Options(gsd=0.5, classes=["green"])), tmp_path / "missing.png", image]
    own, missing, plain = Detector(backend=Outliner()).attempt(sources, Options())
    assert (own.names, own.origin.gsd, len(plain), plain.origin.gsd) == (["green"], 0.5, 2, None)
    assert isinstance(missing, InputError)
