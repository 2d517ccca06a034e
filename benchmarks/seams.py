"""What the tile grid does to accuracy: one mosaic of labelled images, under moved grids and smaller tiles."""

import argparse
from pathlib import Path

import numpy as np
from timer import machine, record

from skysift import Detections, Detector, ops
from skysift.core.window import MAX_TILE
from skysift.datasets import Dataset, LabelledImage, load_dataset
from skysift.datasets.quads import areas
from skysift.evaluation import Evaluation, Results, Rules
from skysift.evaluation.matching import FALSE
from skysift.evaluation.results import MIN_SCORE
from skysift.imagery.scene import read_image

INSIDE = 0.6
"""A box with this share of its area in a labelled object of its class is that object's."""
SETTINGS = {
    "default": ((0, 0), {}),
    "moved by 416, 416": ((416, 416), {}),
    "moved by 192, 608": ((192, 608), {}),
    "moved by 301, 77": ((301, 77), {}),
    "moved by 555, 250": ((555, 250), {}),
    "tile 512": ((0, 0), {"tile": 512}),
    "tile 512, overlap 96": ((0, 0), {"tile": 512, "overlap": 96}),
    "tile 256, overlap 64": ((0, 0), {"tile": 256, "overlap": 64}),
}


def build_mosaic(dataset: Dataset, width: int) -> tuple[np.ndarray, Dataset, list[tuple[int, int]]]:
    """The images packed in shelves, tallest first; their labels as one scene; and the corner of each."""
    images = [read_image(scene.image) for scene in dataset.scenes]
    places, left, top, bottom = [(0, 0)] * len(images), 0, 0, 0
    for index in np.argsort([-len(pixels) for pixels in images], kind="stable"):
        height, length = images[index].shape[:2]
        if left + length > width:
            left, top = 0, bottom
        places[index] = left, top
        left, bottom = left + length, max(bottom, top + height)
    mosaic = np.zeros((bottom, width, 3), np.uint8)
    for pixels, (left, top) in zip(images, places, strict=True):
        mosaic[top : top + len(pixels), left : left + pixels.shape[1]] = pixels
    labels = [(s.corners + at, s.names, s.difficult) for s, at in zip(dataset.scenes, places, strict=True)]
    whole = LabelledImage(Path("mosaic"), *map(np.concatenate, zip(*labels, strict=True)))
    return mosaic, Dataset(dataset.root, [whole]), places


def evaluate(parts: list[tuple[Detections, tuple[int, int]]], labels: Dataset, threshold: float) -> Evaluation:
    """Of detections, each with the offset that brings it onto the mosaic."""
    columns = [(found.corners + at, found.scores, np.zeros(len(found), int), found.class_ids) for found, at in parts]
    results = Results(*map(np.concatenate, zip(*columns, strict=True)), parts[0][0].class_names)
    return Evaluation(results, labels, Rules(score=threshold))


def spare_boxes(evaluation: Evaluation) -> np.ndarray:
    """For each labelled object, how many boxes lie in it and yet do not match it: its duplicates and fragments."""
    spare, objects = evaluation.results.take(evaluation.matches_at_score == FALSE), evaluation.objects
    box, owner, shared = ops.intersections(spare.corners, spare.class_ids, objects.corners, objects.class_ids)
    inside = shared >= INSIDE * areas(spare.corners)[box]
    return np.bincount(owner[inside][np.unique(box[inside], return_index=True)[1]], minlength=len(objects.corners))


def figures(evaluation: Evaluation) -> dict[str, float]:
    """A duplicate is an object's second box. A fragment is its first, where that is too small to match it."""
    spare, matches = spare_boxes(evaluation), evaluation.matches_at_score
    fragments = int((spare > 0).sum() - (spare[matches[matches >= 0]] > 0).sum())
    return {
        "map50": round(evaluation.map50, 4),
        "boxes": int((evaluation.results.scores >= evaluation.rules.score).sum()),
        "duplicates": int(spare.sum()) - fragments,
        "fragments": fragments,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a labelled set that the model was not trained on")
    parser.add_argument("--model", default="vhr10")
    parser.add_argument("--width", type=int, default=8192, help="of the mosaic, in pixels")
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()

    dataset = load_dataset(options.data)
    mosaic, labels, places = build_mosaic(dataset, options.width)
    results = {"machine": machine(), "model": options.model, "mosaic": mosaic.shape[1::-1]}
    with Detector(options.model, backend="cpu") as detector:
        threshold = detector.manifest.score
        alone = detector.stream([scene.image for scene in dataset.scenes], MIN_SCORE, tile=MAX_TILE)
        seamless = evaluate(list(zip(alone, places, strict=True)), labels, threshold)
        results["each image alone, in one tile"] = figures(seamless)
        for name, ((x, y), tiling) in SETTINGS.items():
            found = detector.detect(np.pad(mosaic, ((y, 0), (x, 0), (0, 0))), MIN_SCORE, **tiling)
            results[name] = figures(evaluate([(found, (-x, -y))], labels, threshold))
    record(results, options.output)


if __name__ == "__main__":
    main()
