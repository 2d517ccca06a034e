"""Moving points and directions through a 3 x 3 homography."""

from __future__ import annotations

import numpy as np

from skysift.core.boxes import Floats


def map_points(homography: Floats, points: Floats) -> Floats:
    """Where (N, 2) points go. NaN for those that end up behind the camera."""
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return mapped[:, :2] / np.where(mapped[:, 2:] > 0, mapped[:, 2:], np.nan)


def jacobians(homography: Floats, points: Floats) -> Floats:
    """(N, 2, 2): the linear map that the homography applies to short vectors at each of (N, 2) points."""
    depths = points @ homography[2, :2] + homography[2, 2]
    return (homography[:2, :2] - map_points(homography, points)[:, :, None] * homography[2, :2]) / depths[:, None, None]


def map_vectors(homography: Floats, points: Floats, vectors: Floats) -> Floats:
    """What becomes of (N, 2) short vectors, such as velocities, that start at `points`."""
    return np.einsum("nij,nj->ni", jacobians(homography, points), vectors)


def normalised(homography: Floats) -> Floats:
    """The same mapping with a determinant of 1, so that a long product of them neither overflows nor vanishes."""
    return homography / np.cbrt(np.linalg.det(homography))
