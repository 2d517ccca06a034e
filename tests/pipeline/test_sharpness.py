import cv2
import numpy as np
import pytest

from skysift.imagery.scene import open_scene
from skysift.pipeline.sharpness import is_oversampled


def oversampled(pixels):
    with open_scene(pixels) as scene:
        return is_oversampled(scene.view())


def test_an_enlarged_image_is_told_from_its_original_unless_one_small_object_is_sharp(scene):
    original = scene[100:300, 100:300]
    enlarged = cv2.resize(original, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    assert oversampled(enlarged) and not oversampled(original)
    enlarged[-20:-16, -30:-20] = 255
    assert not oversampled(enlarged)


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (300, 5), (9, 9), (200, 200)])
def test_an_image_without_edges_is_not_taken_for_an_enlarged_one(shape):
    assert not oversampled(np.full((*shape, 3), 90, np.uint8))
