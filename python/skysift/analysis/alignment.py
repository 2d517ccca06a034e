"""Correcting the cameras of a survey's photos, so that neighbours agree on the ground that they share.

GPS is off by metres, and a yaw tag can be off by half a turn. Photos that are tied by their pixels form a block, which
is first turned to one heading. Then the positions and angles of all its cameras are adjusted together, by least squares
of how far the two rays of each tie land apart and how far each camera moves from its tags.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import cv2
import numpy as np

from skysift.analysis.tie_points import Ties, find_ties
from skysift.core.boxes import Floats
from skysift.core.origin import Origin
from skysift.imagery.camera import Camera

GPS_ERROR, HEIGHT_ERROR, TILT_ERROR, YAW_ERROR = 2.0, 0.03, np.radians(1.5), np.radians(4)
"""The standard errors of the tags: metres, a share of the height, and radians."""
TIE_ERROR = 0.004
"""The same for a tie, as a share of the camera's distance. Ties that are off by more count less and less."""
_ROUNDS, _SOLVER_STEPS = 10, 300
_NUDGE = 1e-5  # metres or radians, to measure a slope
_FACING_ALIKE = np.radians(20)


def align(photos: Sequence[Origin]) -> tuple[list[Origin], list[int]]:
    """Photos whose georeference is a `Camera`, with corrected ones; and the number of the block that each belongs to.

    Raises:
        InputError: a photo can no longer be read.
    """
    cameras = [cast(Camera, photo.georeference) for photo in photos]
    degrees = np.array([(camera.longitude, camera.latitude) for camera in cameras])
    ties = list(find_ties(photos, cameras[0].degrees_to_offsets(degrees)))
    blocks, turns = _blocks(len(photos), ties)
    for block in {blocks[one.photos[0]] for one in ties}:
        members = [index for index, own in enumerate(blocks) if own == block]
        numbers = {index: number for number, index in enumerate(members)}
        own_ties = [one for one in ties if one.photos[0] in numbers]
        own_ties = [one._replace(photos=(numbers[one.photos[0]], numbers[one.photos[1]])) for one in own_ties]
        adjusted = _adjust([cameras[index] for index in members], own_ties, turns[members])
        for index, camera in zip(members, adjusted, strict=True):
            cameras[index] = camera
    return [replace(photo, georeference=camera) for photo, camera in zip(photos, cameras, strict=True)], blocks


def _blocks(count: int, ties: Sequence[Ties]) -> tuple[list[int], Floats]:
    """Each photo's block, and the turn that gives it the block's heading. Pairs with most ties go first."""
    blocks, turns = np.arange(count), np.zeros(count)
    for one in sorted(ties, key=lambda one: -one.pixels.shape[1]):
        first, second = one.photos
        if blocks[first] != blocks[second]:
            joining = blocks == blocks[second]
            turns[joining] += turns[first] - one.turn - turns[second]
            blocks[joining] = blocks[first]
    return blocks.tolist(), turns


class _Block:
    """Cameras in one frame of metres. A pose is a shift east, north and up from the tags, and a turn about each."""

    def __init__(self, cameras: Sequence[Camera], ties: Sequence[Ties]) -> None:
        places = cameras[0].degrees_to_offsets(np.array([(camera.longitude, camera.latitude) for camera in cameras]))
        self.places = np.column_stack([places, [camera.altitude for camera in cameras]])
        self.photos = np.concatenate([np.tile(one.photos, (one.pixels.shape[1], 1)) for one in ties]).T  # (2, ties)
        ends = [[(cameras[one.photos[side]], one.pixels[side]) for one in ties] for side in (0, 1)]
        self.rays = np.array([np.vstack([camera.rays(pixels) for camera, pixels in side]) for side in ends])
        self.heights = np.zeros(self.photos.shape[1])  # of the ground at each tie

    def landings(self, poses: Floats, side: int) -> tuple[Floats, Floats]:
        """Where that side's rays meet the ground, (ties, 2), and how far they travel."""
        rays = np.einsum("nij,nj->ni", _rotations(poses)[self.photos[side]], self.rays[side])
        starts = (self.places + poses[:, :3])[self.photos[side]]
        travel = rays * ((self.heights - starts[:, 2]) / rays[:, 2])[:, None]
        return starts[:, :2] + travel[:, :2], np.linalg.norm(travel, axis=1)

    def gaps(self, first_poses: Floats, second_poses: Floats) -> Floats:
        """(ties, 2) in standard errors. In metres, all would shrink if the cameras sank."""
        (first, first_distance), (second, second_distance) = (
            self.landings(first_poses, 0),
            self.landings(second_poses, 1),
        )
        return (first - second) / (TIE_ERROR * (first_distance + second_distance) / 2)[:, None]


def _adjust(cameras: Sequence[Camera], ties: Sequence[Ties], turns: Floats) -> list[Camera]:
    block, poses = _Block(cameras, ties), np.zeros((len(cameras), 6))
    errors = np.tile([GPS_ERROR, GPS_ERROR, HEIGHT_ERROR, TILT_ERROR, TILT_ERROR, YAW_ERROR], (len(cameras), 1))
    errors[:, 2] *= [camera.viewing_distance for camera in cameras]
    _set_heights(block, cameras, ties, poses)
    poses[:, 5] = _headings(block, turns)
    _set_heights(block, cameras, ties, poses)
    for _ in range(_ROUNDS):
        gaps = block.gaps(poses, poses)
        nudged = poses + _NUDGE * np.eye(6)[:, None]
        slopes = np.array([[block.gaps(one, poses) for one in nudged], [block.gaps(poses, one) for one in nudged]])
        slopes = ((slopes - gaps) / _NUDGE).transpose(0, 2, 3, 1)  # (side, tie, 2, 6)
        strays = poses.copy()
        strays[:, 5] = (poses[:, 5] + np.pi / 2) % np.pi - np.pi / 2  # a yaw tag may be right but for half a turn
        tie_weights = 1 / (1 + (gaps**2).sum(1) / max(np.median((gaps**2).sum(1)), 1))
        tag_weights = 1 / errors**2 / (1 + (strays / errors / 3) ** 2)
        poses -= _solve(block.photos, slopes, gaps, tie_weights, strays, tag_weights)
    return _moved(cameras, poses)


def _headings(block: _Block, turns: Floats) -> Floats:
    """`turns` with the whole block turned as most of its yaw tags say; or as GPS says, if that plainly differs."""
    agreeing = np.cos(turns[:, None] - turns) > np.cos(_FACING_ALIKE)
    poses = np.zeros((len(turns), 6))
    poses[:, 5] = turns - np.angle(np.exp(1j * turns[agreeing[agreeing.sum(1).argmax()]]).sum())
    # From one camera of each tie to the other, as complex numbers: by GPS, and by the rays.
    by_gps = (block.places[block.photos[1], :2] - block.places[block.photos[0], :2]) @ (1, 1j)
    by_rays = by_gps + (block.landings(poses, 0)[0] - block.landings(poses, 1)[0]) @ (1, 1j)
    error = np.angle((by_gps * by_rays.conj()).sum())
    is_plain = abs(error) > _FACING_ALIKE and np.abs(by_rays).max() * abs(np.sin(error / 2)) > 3 * GPS_ERROR
    return poses[:, 5] + (error if is_plain else 0)


def _set_heights(block: _Block, cameras: Sequence[Camera], ties: Sequence[Ties], poses: Floats) -> None:
    if cameras[0].terrain is not None:
        moved = _moved(cameras, poses)
        heights = np.concatenate([moved[one.photos[0]].to_ground(one.pixels[0])[:, 2] for one in ties])
        block.heights = np.where(np.isnan(heights), np.nanmedian(cameras[0].terrain.heights), heights)


def _solve(
    photos: np.ndarray, slopes: Floats, gaps: Floats, tie_weights: Floats, strays: Floats, tag_weights: Floats
) -> Floats:
    """One Gauss-Newton step, (cameras, 6). Conjugate gradients need time in proportion to the number of ties."""

    def by_camera(by_tie: Floats) -> Floats:
        total = np.zeros((len(strays), *by_tie.shape[2:]))
        np.add.at(total, photos, by_tie)
        return total

    pairs, of_pair = np.unique(photos, axis=1, return_inverse=True)
    weighted = slopes * tie_weights[:, None, None]
    own = by_camera(weighted.swapaxes(2, 3) @ slopes) + tag_weights[:, :, None] * np.eye(6)
    shared = np.zeros((pairs.shape[1], 6, 6))
    np.add.at(shared, of_pair.ravel(), weighted[0].swapaxes(1, 2) @ slopes[1])

    def times_normal_matrix(vector: Floats) -> Floats:
        product = np.einsum("nij,nj->ni", own, vector)
        np.add.at(product, pairs[0], np.einsum("nij,nj->ni", shared, vector[pairs[1]]))
        np.add.at(product, pairs[1], np.einsum("nji,nj->ni", shared, vector[pairs[0]]))
        return product

    remainder = by_camera(np.einsum("stij,ti->stj", weighted, gaps)) + tag_weights * strays
    inverse, step, direction, last = np.linalg.inv(own), np.zeros_like(strays), np.zeros_like(strays), np.inf
    for _ in range(_SOLVER_STEPS):
        eased = np.einsum("nij,nj->ni", inverse, remainder)
        if (size := np.vdot(remainder, eased)) < 1e-10:
            break
        direction, last = eased + size / last * direction, size
        change = times_normal_matrix(direction)
        length = size / np.vdot(direction, change)
        step, remainder = step + length * direction, remainder - length * change
    return step


def _rotations(poses: Floats) -> Floats:
    """(cameras, 3, 3): the turn about the vertical, and then the small tilts."""
    return np.array([cv2.Rodrigues(pose[3:] * (1, 1, 0))[0] @ cv2.Rodrigues(pose[3:] * (0, 0, 1))[0] for pose in poses])


def _moved(cameras: Sequence[Camera], poses: Floats) -> list[Camera]:
    return [camera.moved(pose[:3], turn) for camera, pose, turn in zip(cameras, poses, _rotations(poses), strict=True)]
