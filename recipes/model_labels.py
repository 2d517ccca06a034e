"""What one round's model adds to the next round's data: the cars that labels leave out, and its own mistakes.

A model that only labels for itself grows sure of its errors, such as zebra crossings and letters. So the boxes in
reviewed_cars.csv overrule it. They are model-labelled too: a vision-language model judged each from a picture.
"""

from __future__ import annotations

import csv
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from aerial_data import CAR_LENGTHS, Part

from skysift import Detections, Detector, ops
from skysift.core.boxes import to_corners
from skysift.datasets.dataset import Label, LabelledImage
from skysift.imagery.scene import read_image
from skysift.training.augment import log_uniform

SURE_SCORE, DOUBTFUL_SCORE = 0.5, 0.13
"""A car is taught if its mean score over the views reaches the first, and is ignored from the second up."""
MAX_SURE_LENGTH = 60
"""In pixels of the first view. What is longer may as well be a roof as a bus."""
SMALL_CAR_LENGTH = 14
"""In the image's pixels. Many cars this small are missed, so the ground around each find is ignored too."""
POSSIBLE_SIDES = ((0.25, 0.6), (0.8, 3.0))
"""The least and the most width and length of a vehicle, in car lengths."""
MISTAKE_SCORE, MISSED_SHIP_SCORE = 0.2, 0.45
MISSED_SHIP_LENGTH = 150
REJECTED_REPEATS = 3
"""How many of the model's own mistakes a rejected box counts as."""
SEARCH_ZOOMS = (0.35, 1.4)


def with_model_labels(part: Part, detector: Detector) -> Part:
    """The part with model-labelled cars, if it has `car_zooms`, and with hard negatives."""
    rng, scenes, hard_negatives = np.random.default_rng(0), [], {}
    unlabelled = [name for name in part.sampling.unlabelled if name != "vehicle" or not part.car_zooms]
    has_ships = any("ship" in scene.names for scene in part.dataset.scenes)
    reviewed = _reviewed(part.name)
    for scene in part.dataset.scenes:
        image = read_image(scene.image)
        accepted, rejected = (np.reshape(reviewed[scene.image.stem, verdict], (-1, 5)) for verdict in "10")
        scene = _with(scene, [Label(corners, "vehicle") for corners in to_corners(accepted)])
        if part.car_zooms:
            scene = _with(scene, _cars(image, scene, rejected, part, detector))
        zoom = log_uniform(rng, *SEARCH_ZOOMS)
        wrong = _unmatched(_detect(detector, image, zoom, MISTAKE_SCORE), scene)
        wrong = wrong[~np.isin(wrong.names, unlabelled)]
        # Every set of ships leaves some boats out.
        missed = np.isin(wrong.names, ["ship"]) & (wrong.scores >= MISSED_SHIP_SCORE) & has_ships
        missed &= wrong.boxes[:, 2:4].max(1) <= MISSED_SHIP_LENGTH
        scenes.append(_with(scene, [Label(corners, "ship", True) for corners in wrong[missed].corners]))
        spots = [(x, y, zoom) for x, y in wrong.boxes[~missed, :2]]
        spots += [(x, y, rng.choice(part.car_zooms)) for x, y in rejected[:, :2] for _ in range(REJECTED_REPEATS)]
        hard_negatives[scene.image] = np.reshape(spots, (-1, 3))
    sampling = replace(part.sampling, unlabelled=unlabelled, hard_negatives=hard_negatives)
    return replace(part, dataset=replace(part.dataset, scenes=scenes), sampling=sampling)


def _reviewed(name: str) -> dict[tuple[str, str], list[list[float]]]:
    """One set's reviewed boxes, by image and verdict."""
    boxes = defaultdict(list)
    with Path(__file__).with_name("reviewed_cars.csv").open() as file:
        for set_name, image, *box, verdict in csv.reader(file):
            if set_name == name:
                boxes[image, verdict].append([*map(float, box)])
    return boxes


def _detect(detector: Detector, image: np.ndarray, zoom: float, score: float, transposed: bool = False) -> Detections:
    """In the image's own pixels."""
    view = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC if zoom > 1 else cv2.INTER_AREA)
    found = detector.detect(cv2.transpose(view) if transposed else view, score, zoom=1)
    boxes = found.boxes / (zoom, zoom, zoom, zoom, 1)
    if transposed:
        boxes = boxes[:, [1, 0, 3, 2, 4]] * (1, 1, 1, 1, -1)
    return replace(found, boxes=boxes)


def _unmatched(found: Detections, scene: LabelledImage) -> Detections:
    """Those that touch no label of their class."""
    same_class = np.array(found.names, np.str_)[:, None] == scene.names
    return found[(ops.iou(found.boxes, scene.boxes) * same_class).sum(1) < 0.05]


def _cars(image: np.ndarray, scene: LabelledImage, rejected: np.ndarray, part: Part, detector: Detector) -> list[Label]:
    zooms = part.car_zooms
    views = [_detect(detector, image, zoom, DOUBTFUL_SCORE, number % 2 == 1) for number, zoom in enumerate(zooms)]
    views = [view[np.isin(view.names, ["vehicle"])] for view in views]
    cars = _unmatched(Detections.concatenate(views), scene)
    cars = cars[ops.nms(cars.boxes, cars.scores, cars.class_ids, 0.3)]
    cars = cars[ops.iou(cars.boxes, scene.boxes[scene.names == "ship"]).sum(1) < 0.1]
    distances = np.linalg.norm(cars.boxes[:, None, :2] - rejected[:, :2], axis=2)
    cars = cars[(distances > 0.5 * np.minimum(rejected[:, 2:4].max(1), MAX_SURE_LENGTH / 2)).all(1)]
    if length := CAR_LENGTHS.get(part.name):
        sides = np.sort(cars.boxes[:, 2:4]) / length
        cars = cars[((sides >= POSSIBLE_SIDES[0]) & (sides <= POSSIBLE_SIDES[1])).all(1)]
    scores = [((ops.iou(cars.boxes, view.boxes) > 0.4) * view.scores).max(1, initial=0) for view in views]
    scores = np.mean(scores, 0)
    cars, scores = cars[scores >= DOUBTFUL_SCORE], scores[scores >= DOUBTFUL_SCORE]
    lengths = cars.boxes[:, 2:4].max(1)
    sure = (scores >= SURE_SCORE) & (lengths * zooms[0] <= MAX_SURE_LENGTH)
    around = cars.boxes[~sure | (lengths < SMALL_CAR_LENGTH)]
    around[around[:, 2:4].max(1) < SMALL_CAR_LENGTH, 2:4] += 1.5 * SMALL_CAR_LENGTH
    taught = [Label(corners, "vehicle") for corners in cars[sure].corners]
    return taught + [Label(corners, "vehicle", True) for corners in to_corners(around)]


def _with(scene: LabelledImage, labels: list[Label]) -> LabelledImage:
    return LabelledImage.of(scene.image, [*map(Label, scene.corners, scene.names, scene.difficult), *labels], scene.gsd)
