import cv2
import numpy as np
import pytest
from tests.traffic import GROUND, HEIGHT, WIDTH, film, project, wandering

from skysift.analysis.tracking.camera import CameraMotion

CORNERS = np.array([(0, 0), (WIDTH, 0), (WIDTH, HEIGHT), (0, HEIGHT)])
NO_BOXES = np.empty((0, 5))


def errors(views, change=lambda pixels, number: pixels, enlarged=1):
    """For each frame, how far from their places on the ground its corners are put."""
    camera, found = CameraMotion(), []
    for number, view in enumerate(views):
        camera.update(cv2.resize(change(film(view), number), None, fx=enlarged, fy=enlarged), NO_BOXES)
        placed = project(camera.to_first_frame, CORNERS * enlarged) / enlarged
        found.append(np.abs(placed - project(np.linalg.inv(view), CORNERS)).max())
    return np.array(found)


def shifted(x, y=0):
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


@pytest.mark.parametrize("enlarged", [1, 3])
def test_a_camera_that_drifts_turns_and_climbs(enlarged):
    assert errors(map(wandering, np.arange(0, 8, 0.2)), enlarged=enlarged).max() < 0.5


def test_a_camera_that_tilts():
    def tilted(amount):
        return np.array([[1, 0, 0], [0, 1, 0], [0, amount, 1]])

    assert errors(map(tilted, np.linspace(0, 6e-4, 30))).max() < 1


def test_a_flight_to_new_ground_and_back():
    found = errors([shifted(390 * np.sin(share)) for share in np.linspace(0, np.pi, 80)])
    assert found.max() < 1 and found[-1] < 0.1


def test_a_jolt_and_a_black_frame():
    views = [shifted(0), shifted(2), shifted(90, -50), shifted(92, -50), shifted(94, -50), shifted(96, -50)]
    assert np.delete(errors(views, lambda pixels, number: pixels * np.uint8(number != 4)), 4).max() < 0.3


def test_the_light_changes():
    def brighten(pixels, number):
        return cv2.convertScaleAbs(pixels, alpha=1 + number / 100, beta=number / 2)

    assert errors(map(wandering, np.arange(0, 3, 0.1)), brighten).max() < 1


def test_traffic_that_fills_most_of_the_frame_is_not_taken_for_the_ground():
    camera = CameraMotion()
    for number in range(10):
        pixels = film(np.eye(3))
        pixels[60:260] = GROUND[:200, 3 * number :][:, :WIDTH]
        boxes = np.array([(x, y, 60, 40, 0) for x in range(30, WIDTH, 60) for y in range(80, 260, 40)], float)
        camera.update(pixels, boxes)
    assert project(camera.to_first_frame, CORNERS) == pytest.approx(CORNERS, abs=0.3)


@pytest.mark.parametrize("step", [0.2, 3])
def test_the_street_is_followed_and_not_the_roofs_beside_it(step):
    camera = CameraMotion()
    for number in range(40):
        street, roofs = (film(shifted(speed * number)) for speed in (3, 3 + step))
        roofs[110:210] = street[110:210]
        boxes = np.array([(x + 3 * number, y, 24, 10, 0) for x in range(-90, WIDTH, 60) for y in (135, 185)], float)
        camera.update(roofs, boxes)
    assert project(camera.to_first_frame, [(240, 160)])[0] == pytest.approx((240 - 3 * 39, 160), abs=1)


def test_a_queue_that_creeps_forward_is_not_taken_for_the_street():
    camera = CameraMotion()
    for number in range(20):
        pixels = film(np.eye(3))
        corners = [(x + number, y) for x in range(10, 420, 40) for y in range(90, 230, 24)]
        for x, y in corners:
            pixels[y : y + 14, x : x + 30] = GROUND[:14, :30]
        camera.update(pixels, np.array([(x + 15, y + 7, 30, 14, 0) for x, y in corners], float))
    assert project(camera.to_first_frame, CORNERS) == pytest.approx(CORNERS, abs=0.5)
