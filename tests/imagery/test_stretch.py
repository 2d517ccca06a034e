"""What the network sees in one place does not depend on bright or dark ground elsewhere."""

import cv2
import numpy as np
import pytest

from skysift import Detector
from skysift.imagery.scene import read_image


def town(height, width, seed=0):
    """Blocks of 6 px in random greys, as values from 0 to 1."""
    rng = np.random.default_rng(seed)
    blocks = rng.beta(3, 4, (height // 6 + 1, width // 6 + 1, 1)).astype(np.float32)
    return blocks.repeat(6, 0).repeat(6, 1)[:height, :width] + rng.random((height, width, 3), np.float32) * 0.02


def covered(values, share, level):
    """Billows of about that level, with soft edges, over that share of the ground; and where it is well clear."""
    rng, (height, width) = np.random.default_rng(1), values.shape[:2]
    field, billows = (
        cv2.resize(rng.random((n, n), np.float32), (width, height), interpolation=cv2.INTER_CUBIC) for n in (5, 30)
    )
    cloud = (field > np.quantile(field[::8, ::8], 1 - share)).astype(np.uint8)
    opacity = np.minimum(cv2.distanceTransform(cloud, cv2.DIST_L2, 3) / 16, 1)[..., None]
    mixed = values * (1 - opacity) + level * (0.85 + 0.3 * billows[..., None]) * opacity
    return mixed.astype(values.dtype), cv2.distanceTransform(1 - cloud, cv2.DIST_L2, 3) > 32


@pytest.mark.parametrize(
    ("share", "level"), [(0.008, 9000), (0.3, 9000), (0.8, 9000), (0.95, 9000), (0.8, 4500), (0.8, 40)]
)
def test_cloud_snow_and_sea_leave_the_clear_ground_as_it_was(share, level):
    clear = (200 + 1800 * town(1100, 1300)).astype(np.uint16)
    cloudy, is_clear = covered(clear, share, level)
    changes = np.abs(read_image(cloudy).astype(np.int16) - read_image(clear))[is_clear]
    assert np.quantile(changes, 0.99) <= 16


def test_far_ground_with_its_own_detail_changes_nothing():
    scene = (200 + 1800 * town(300, 3072)).astype(np.uint16)
    brighter = scene.copy()
    brighter[:, 2048:] *= 6
    before, after = read_image(scene), read_image(brighter)
    np.testing.assert_array_equal(after[:, :1024], before[:, :1024])
    assert np.abs(after[:, 2600:].astype(int) - before[:, 2600:]).mean() < 3


def test_a_car_on_snow_and_a_plane_on_a_bright_apron_can_be_seen():
    scene = (200 + 400 * town(700, 700)).astype(np.uint16)
    scene[128:512, 128:512], scene[300:310, 300:320], scene[350:360, 300:320] = 3000, 3500, 900
    pixels = read_image(scene)[..., 0].astype(int)
    assert pixels[305, 310] - 25 > pixels[330, 310] > pixels[355, 310] + 100


def test_open_sea_stays_dark_beside_land():
    scene = (200 + 1800 * town(300, 4096)).astype(np.uint16)
    scene[:, 1024:] = np.random.default_rng(0).normal(300, 5, (300, 3072, 3))
    sea = read_image(scene)[:, 2500:]
    assert 0 < sea.mean() < 40
    assert sea.std() < 3


def test_a_dim_picture_is_brightened_alike_under_any_cloud_and_an_ordinary_one_is_left():
    ordinary, dim = (250 * town(700, 700)).astype(np.uint8), (5 + 50 * town(700, 700)).astype(np.uint8)
    cloudy, is_clear = covered(dim, 0.3, 215)
    assert np.shares_memory(read_image(ordinary), ordinary)
    assert read_image(dim).std() > 2.5 * dim.std()
    np.testing.assert_array_equal(read_image(cloudy)[is_clear], read_image(dim)[is_clear])
    dim[300:310, 300:340], dim[302:308, 310:320] = 150, 220  # a ship on a dark sea keeps its deck
    assert read_image(dim)[301, 301, 0] < read_image(dim)[305, 315, 0] < 255


@pytest.mark.parametrize("share", [0.02, 0.3, 0.8])
def test_the_boxes_on_clear_ground_are_the_clear_scenes(shared, share):
    picture = read_image(shared / "data/dota/images/P0706.jpg")
    clear = (200 + (picture + np.random.default_rng(0).random(picture.shape, np.float32)) * 7).astype(np.uint16)
    cloudy, is_clear = covered(clear, share, 9000)
    with Detector(backend="cpu") as detector:
        expected, found = (detector.detect(values, zoom=1) for values in (clear, cloudy))
    x, y = expected.boxes[:, :2].astype(int).T
    sure = expected[is_clear[y.clip(0, len(clear) - 1), x.clip(0, clear.shape[1] - 1)]]
    distances = np.linalg.norm(sure.boxes[:, None, :2] - found.boxes[:, :2], axis=2)
    assert len(sure) >= 20
    assert np.mean(distances.min(1) < 0.25 * sure.boxes[:, 2:4].max(1)) >= 0.95
