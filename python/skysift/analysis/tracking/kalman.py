"""Constant-velocity Kalman filters for many objects at once, in the pixels of the latest frame.

Noise is stated in lengths of the object, so nothing depends on the scale. Vehicles speed up and brake far more than
they slide sideways, so it is greater along a box than across it.
"""

from __future__ import annotations

import numpy as np

from skysift.analysis.tracking.homography import jacobians, map_points
from skysift.core.boxes import Floats, Integers

POSITION_NOISE = 0.06
"""Of a box's centre, in lengths."""
MIN_POSITION_NOISE_PX = 1.0
START_SPEED = 4.0
"""The standard deviation of a new object's speed, in lengths a second: 65 km/h for a car."""
ACCELERATION = 0.7
"""In lengths a second, the standard deviation of the change of speed in one second."""
SIDEWAYS_ACCELERATION = 0.6
"""As a share of `ACCELERATION`."""

STATE = np.dtype([("box", float, 5), ("velocity", float, 2), ("covariance", float, (4, 4))])
"""`box` has w >= h. `velocity` is over the ground, in pixels a second. `covariance` is of x, y and the velocity."""


def directions(boxes: Floats) -> Floats:
    """(N, 2) unit vectors along each box's `w`."""
    return np.stack([np.cos(boxes[:, 4]), np.sin(boxes[:, 4])], 1)


def ellipses(boxes: Floats, along: Floats, across: Floats) -> Floats:
    """(N, 2, 2) covariances with those standard deviations along and across each box."""
    axes = directions(boxes)
    stretch = (along**2 - across**2)[:, None, None] * axes[:, :, None] * axes[:, None, :]
    return stretch + (across**2)[:, None, None] * np.eye(2)


def position_noise(boxes: Floats) -> Floats:
    """(N,) standard deviations in pixels."""
    return np.maximum(POSITION_NOISE * boxes[:, 2], MIN_POSITION_NOISE_PX)


def start(states: np.ndarray, boxes: Floats) -> None:
    """Fills in the states of objects that are seen for the first time."""
    states["box"] = boxes
    speed, noise = START_SPEED * boxes[:, 2], position_noise(boxes)
    states["covariance"][:, :2, :2] = ellipses(boxes, noise, noise)
    # A box that is nearly square says nothing of the way its object will go.
    states["covariance"][:, 2:, 2:] = ellipses(boxes, speed, speed * (boxes[:, 3] / boxes[:, 2]) ** 2)


def follow_camera(states: np.ndarray, step: Floats) -> None:
    """Moves the states by the homography from the last frame to this one."""
    boxes = states["box"]
    local = jacobians(step, boxes[:, :2])
    axes = np.einsum("nij,nj->ni", local, directions(boxes))
    boxes[:, :2] = map_points(step, boxes[:, :2])
    boxes[:, 2:4] *= np.hypot(*axes.T)[:, None]
    boxes[:, 4] = np.arctan2(axes[:, 1], axes[:, 0])
    states["velocity"] = np.einsum("nij,nj->ni", local, states["velocity"])
    both = np.zeros((len(states), 4, 4))
    both[:, :2, :2] = both[:, 2:, 2:] = local
    states["covariance"] = both @ states["covariance"] @ both.mT


def predict(states: np.ndarray, seconds: Floats) -> None:
    """Advances each state by its own time."""
    boxes, time = states["box"], seconds[:, None, None]
    boxes[:, :2] += states["velocity"] * seconds[:, None]
    transition = np.eye(4) + time * np.eye(4, k=2)
    noise = ellipses(boxes, ACCELERATION * boxes[:, 2], ACCELERATION * SIDEWAYS_ACCELERATION * boxes[:, 2])
    drift = np.block([[noise * time**3 / 3, noise * time**2 / 2], [noise * time**2 / 2, noise * time]])
    states["covariance"] = transition @ states["covariance"] @ transition.mT + drift


def correct(states: np.ndarray, rows: Integers, innovations: Floats, precisions: Floats) -> None:
    """Updates `rows` with (N, 2) differences from the predicted centres, and the inverses of their covariances."""
    covariance = states["covariance"][rows]
    gain = covariance[:, :, :2] @ precisions
    change = np.einsum("nij,nj->ni", gain, innovations)
    states["box"][rows, :2] += change[:, :2]
    states["velocity"][rows] += change[:, 2:]
    covariance -= gain @ covariance[:, :2]
    states["covariance"][rows] = (covariance + covariance.mT) / 2
