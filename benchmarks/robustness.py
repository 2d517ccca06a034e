"""How the default model stands up to other scales, small shifts and empty ground, and how it turns planes' boxes.

python benchmarks/robustness.py SHARED CORPUS [--model M] [-o FILE]

It imports from recipes/, which must be on PYTHONPATH.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from accuracy import curve, matches
from aerial_data import CLASSES, load_vhr10
from timer import record

from skysift import Detector
from skysift.core.boxes import half_axes
from skysift.datasets import Dataset, LabelledImage, load_dataset
from skysift.evaluation import Rules, evaluate
from skysift.imagery.scene import image_size, read_image

FACTORS = (1, 0.4, 2, 4)
SHIFT = 3
SETS = {"cars-munich": ("vehicle", 3), "cars-minsk": ("vehicle", 5), "planes-airbus": ("plane", 2)}
"""The class, and every how many images are used."""


def resized_f1(detector: Detector, scenes: list[LabelledImage], kind: str, factor: float) -> float:
    method = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    images = (cv2.resize(read_image(scene.image), None, fx=factor, fy=factor, interpolation=method) for scene in scenes)
    labels = [replace(scene, corners=scene.corners * factor) for scene in scenes]
    return curve([*map(detector.detect, images)], labels, kind).at(0)["f1"]


def shifted_counts(detector: Detector, scenes: list[LabelledImage], kind: str) -> dict[str, float]:
    """The same ground, with and without a black margin at the top and the left."""
    images, margin = [read_image(scene.image) for scene in scenes], ((SHIFT, 0), (SHIFT, 0), (0, 0))
    before = np.array([len(detector.detect(image)[kind]) for image in images])
    after = np.array([len(detector.detect(np.pad(image, margin))[kind]) for image in images])
    changes = {"total": abs(after.sum() - before.sum()), "image_by_image": np.abs(after - before).sum()}
    return {"count": int(before.sum()), **{name: change / before.sum() for name, change in changes.items()}}


def plane_errors(detector: Detector, dataset: Dataset) -> dict[str, float]:
    """Between each found plane's long side and its label's first side, which runs along the fuselage."""
    degrees, lengths = [], []
    for scene in (scene.take(scene.names == "plane") for scene in dataset.scenes if "plane" in scene.names):
        found = detector.detect(scene.image)["plane"]
        matched = matches(found, scene)
        boxes, corners = found.boxes[matched >= 0], scene.corners[matched[matched >= 0]]
        ours = (2 * half_axes(boxes))[np.arange(len(boxes)), boxes[:, 2:4].argmax(1)] @ (1, 1j)
        ratios = ours / ((corners[:, 1] - corners[:, 0]) @ (1, 1j))
        degrees += (np.abs(np.angle(ratios**2, deg=True)) / 2).tolist()
        lengths += np.abs(np.abs(ratios) - 1).tolist()
    return {
        "planes": len(degrees),
        "median_degrees": np.median(degrees),
        "share_over_45_degrees": np.mean(np.greater(degrees, 45)),
        "median_length_error": np.median(lengths),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model")
    parser.add_argument("-o", dest="output", type=Path)
    arguments = parser.parse_args()
    vhr10, results = load_vhr10(arguments.shared / "data", "val"), {}
    with Detector(arguments.model) as detector:
        for name, (kind, step) in SETS.items():
            scenes = load_dataset(arguments.corpus / name / "val").scenes
            f1 = {factor: resized_f1(detector, scenes[::step], kind, factor) for factor in FACTORS}
            results[name] = {"f1_when_resized": f1, "shifted": shifted_counts(detector, scenes, kind)}
        empty = sorted((arguments.corpus / "empty-land/val/images").iterdir())
        megapixels = sum(np.prod(image_size(image)) for image in empty) / 1e6
        results["empty_land_boxes_a_megapixel"] = sum(map(len, detector.stream(empty))) / megapixels
        results["planes"] = plane_errors(detector, vhr10)
        scored = evaluate(detector, vhr10, Rules(classes=[name for name in CLASSES if name != "vehicle"]))
        results["vhr10"] = {"map50": scored.map50, "ap50": scored.ap50}
    record(results, arguments.output)


if __name__ == "__main__":
    main()
