"""Pairing tracks with a frame's boxes, by motion, oriented overlap, shape and colour."""

from __future__ import annotations

from dataclasses import dataclass

import lap
import numpy as np
import shapely

from skysift import ops
from skysift.analysis.tracking import kalman
from skysift.analysis.tracking.observations import Observations
from skysift.core.boxes import Floats, Integers, to_corners

GATE = 4.0
"""A box further from a track's predicted centre than this many standard deviations must overlap it to be its own."""
GATE_IOU = 0.4
MAX_SIZE_RATIO = 2.5
REPEAT_SHARE = 0.6
"""Of the smaller of two boxes, the share that they have in common if they are on one object."""
SIZE_NOISE = 0.15
"""As a share of the size."""
ANGLE_NOISE = 0.3
"""In radians."""
COLOUR_NOISE = 25.0
"""In grey levels."""
# Costs are twice the negative log-likelihood. Each cue's is capped, so that none can part a track from its box alone.
MAX_CUE_COST = 6.0
OVERLAP_COST = 2.0
CLASS_COST = 2.0
MISSED_FRAME_COST = 1.0
"""A track that has just been seen has the better claim."""
MAX_COST = 30.0


@dataclass(frozen=True)
class Pairs:
    """The tracks and boxes that could belong together. Each array has a row for each pair."""

    tracks: Integers
    boxes: Integers
    costs: Floats
    overlaps: Floats
    """IoU with the predicted box."""
    innovations: Floats
    """(N, 2) from the predicted centre to the one that the box implies."""
    precisions: Floats
    """(N, 2, 2) the inverse covariance of that."""
    visible: Floats
    """The box's extent along the track, as a share of the track's length."""


def find_pairs(tracks: np.ndarray, observations: Observations) -> Pairs:
    """Compares each track, a row of `tracker.TRACK`, with the boxes near it."""
    boxes, class_ids, colours = observations.boxes, observations.class_ids, observations.colours
    covariance = tracks["covariance"][:, :2, :2]
    reach = GATE * np.sqrt(covariance[:, 0, 0] + covariance[:, 1, 1]) + tracks["box"][:, 2] / 2
    x, y = tracks["box"][:, :2].T
    near = shapely.box(x - reach, y - reach, x + reach, y + reach)
    rows, columns = shapely.STRtree(shapely.points(boxes[:, :2])).query(near)
    # An object that has driven out of the frame is not the one that drives in beside it.
    outside = np.abs(tracks["box"][:, :2] - tracks["box"][:, :2].clip(0, observations.size)).max(1, initial=0)
    rows, columns = np.compress((outside < tracks["box"][:, 2] / 4)[rows], (rows, columns), axis=1)
    predicted, seen = tracks["box"][rows], boxes[columns]

    turn = seen[:, 4] - predicted[:, 4]
    length = np.hypot(seen[:, 2] * np.cos(turn), seen[:, 3] * np.sin(turn))
    width = np.hypot(seen[:, 2] * np.sin(turn), seen[:, 3] * np.cos(turn))
    # Where a bridge or the frame's edge hides one end, the box's centre is off by half of what is missing.
    play = np.maximum(predicted[:, 2] * (1 - SIZE_NOISE) - length, 0) / 2
    axes, offsets = kalman.directions(predicted), seen[:, :2] - predicted[:, :2]
    innovations = offsets - axes * np.clip((offsets * axes).sum(1), -play, play)[:, None]
    noise = kalman.position_noise(predicted)
    along, across = noise + np.abs(predicted[:, 2:4].T - (length, width)) / 2
    spread = covariance[rows] + kalman.ellipses(predicted, along, across)
    precisions = np.linalg.inv(spread)
    distances = np.einsum("ni,nij,nj->n", innovations, precisions, innovations)

    overlaps, size_change = _ious(predicted, seen), np.log(width / predicted[:, 3])
    elongation = 1 - np.maximum(predicted[:, 3] / predicted[:, 2], seen[:, 3] / seen[:, 2])
    cues = [
        size_change / SIZE_NOISE,
        np.log(length / predicted[:, 2]) / (2 * SIZE_NOISE),
        2 * elongation * np.sin(turn) / ANGLE_NOISE,
        np.abs(colours[columns] - tracks["colour"][rows]).mean(1) / COLOUR_NOISE,
    ]
    costs = np.minimum(distances, GATE**2) + np.log(np.linalg.det(spread) / noise**4)
    costs += np.minimum(np.square(cues), MAX_CUE_COST).sum(0) + OVERLAP_COST * (1 - overlaps)
    costs += CLASS_COST * (class_ids[columns] != tracks["class_id"][rows])
    costs += np.minimum(MISSED_FRAME_COST * (tracks["frames_missed"][rows] - 1), MAX_CUE_COST)
    kept = ((distances < GATE**2) | (overlaps > GATE_IOU)) & (np.abs(size_change) < np.log(MAX_SIZE_RATIO))
    arrays = rows, columns, costs, overlaps, innovations, precisions, length / predicted[:, 2]
    return Pairs(*(array[kept & (costs < MAX_COST)] for array in arrays))


def assign(pairs: Pairs, allowed: np.ndarray) -> Integers:
    """The indexes of the cheapest set of `allowed` pairs in which no track or box comes twice."""
    indexes = np.flatnonzero(allowed)
    tracks, boxes = pairs.tracks[indexes], pairs.boxes[indexes]
    alone = (np.bincount(tracks)[tracks] == 1) & (np.bincount(boxes)[boxes] == 1)
    if alone.all():
        return indexes
    contested = indexes[~alone]
    rows, columns = (np.unique(ids[~alone], return_inverse=True)[1] for ids in (tracks, boxes))
    costs = np.full((rows.max() + 1, columns.max() + 1), 2 * MAX_COST)
    costs[rows, columns] = pairs.costs[contested]
    _, column_of_row, _ = lap.lapjv(costs, extend_cost=True, cost_limit=MAX_COST)
    return np.concatenate([indexes[alone], contested[column_of_row[rows] == columns]])


def repeats(boxes: Floats, tracked: Floats) -> np.ndarray:
    """Which boxes are a second box on one of the `tracked`: around part of it, or around it and its neighbour."""
    rows, others, shared = ops.intersections(
        to_corners(boxes), np.zeros(len(boxes), int), to_corners(tracked), np.zeros(len(tracked), int)
    )
    smaller, larger = np.sort([boxes[rows, 2] * boxes[rows, 3], tracked[others, 2] * tracked[others, 3]], axis=0)
    return (
        np.bincount(rows[(shared > REPEAT_SHARE * smaller) & (larger < MAX_SIZE_RATIO**2 * smaller)], None, len(boxes))
        > 0
    )


def _ious(a: Floats, b: Floats) -> Floats:
    """Of each row of `a` with the same row of `b`."""
    rows, shared = np.arange(len(a)), np.zeros(len(a))
    touching, _, areas = ops.intersections(to_corners(a), rows, to_corners(b), rows)
    shared[touching] = areas
    return shared / (a[:, 2] * a[:, 3] + b[:, 2] * b[:, 3] - shared)
