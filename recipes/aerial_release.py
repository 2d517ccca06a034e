"""From the last round's weights to the model that ships: each class's sizes and default score, and both exports."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
from aerial_data import CLASSES, Part, held_back

from skysift import Detector
from skysift.core.manifest import ClassProfile
from skysift.datasets import Dataset
from skysift.evaluation import Rules, detect_all, evaluate
from skysift.evaluation.curves import Curve
from skysift.evaluation.matching import FALSE
from skysift.export.checked import Exporter
from skysift.models.checkpoint import load_weights, save_weights
from skysift.training.profiles import threshold
from skysift.training.recipe import Recipe
from skysift.zoo import catalog

TRAINING_DATA = "NWPU VHR-10, DOTA, VEDAI, HRSC2016, MASATI, Airbus and other sets, some model-labelled: research only"
METRES = {  # the possible lengths, the possible widths, and the length of the commonest small kind
    "baseball-diamond": ((15, 160), (12, 160), 45),
    "basketball-court": ((12, 45), (8, 32), 29),
    "bridge": ((15, 4000), (3, 200), 100),
    "ground-track-field": ((60, 280), (30, 200), 175),
    "harbor": ((8, 1500), (1, 600), 60),
    "plane": ((4, 100), (4, 100), 35),
    "ship": ((2.5, 480), (1, 110), 20),
    "storage-tank": ((3, 140), (3, 140), 25),
    "tennis-court": ((16, 45), (7, 26), 25),
    "vehicle": ((2, 30), (0.9, 5), 4.6),
}
MATCH_IOU = 0.3
"""Many labels are loose."""
RARE_OBJECTS, RARE_SCORE = 50, 0.45
"""A class with fewer held-back objects gets at least this score. It is rarer still in real imagery, so that most of
its weak boxes are wrong there."""
CALIBRATION_IMAGES = 6
"""From each set."""


def release(weights: Path, parts: list[Part], recipe: Recipe, folder: Path) -> None:
    network, manifest = load_weights(weights)
    lengths = {name: (float(low), float(high)) for name, low, _, high in recipe.lengths}
    profiles = [ClassProfile(None, lengths[name], *METRES[name]) for name in CLASSES]
    manifest = replace(manifest, profiles=tuple(profiles), gsd=None, training_data=TRAINING_DATA)

    def export(scores: list[float]) -> Exporter:
        scored = tuple(replace(profile, score=score) for profile, score in zip(profiles, scores, strict=True))
        described = replace(manifest, profiles=scored, score=float(np.median(scores)))
        save_weights(folder / catalog.WEIGHTS_FILE, network, described)
        (exporter := Exporter(folder)).write_float(folder / catalog.FLOAT_FILE)
        return exporter

    export([0.4] * len(CLASSES))  # choosing the scale needs some thresholds already
    held = [part for part in map(held_back, parts) if part.dataset.scenes]
    with Detector(folder / catalog.FLOAT_FILE, "cpu") as detector:
        scores = measured_scores(detector, held)
    trained = (held_back(part, False).dataset.scenes for part in parts)
    calibration = [scene for scenes in trained for scene in scenes[:: len(scenes) // CALIBRATION_IMAGES + 1]]
    check = [scene for part in held if part.name.startswith(("vhr10", "cars-m")) for scene in part.dataset.scenes]
    sets = [Dataset(folder, calibration)], Dataset(folder, check)
    print(dict(zip(CLASSES, scores, strict=True)), export(scores).write_int8(folder / catalog.INT8_FILE, *sets))


def measured_scores(detector: Detector, parts: list[Part]) -> list[float]:
    """Each class's threshold, over all the images that label that class in full."""
    rows, counts = [], dict.fromkeys(CLASSES, 0)
    for part in parts:
        labelled = [name for name in CLASSES if name not in part.sampling.unlabelled]
        if np.isin(np.array(CLASSES)[part.dataset.objects.class_ids], labelled).any():
            scored = evaluate(detector, part.dataset, Rules(classes=labelled, iou=MATCH_IOU))
            names = np.array(scored.dataset.classes)[scored.results.class_ids]
            rows.append((names, scored.results.scores, scored.matches))
            counts |= {name: counts[name] + count for name, count in scored.counts.items()}
        else:
            found = detect_all(detector, part.dataset)
            found = found.take(np.isin(np.array(CLASSES)[found.class_ids], labelled))
            rows.append((np.array(CLASSES)[found.class_ids], found.scores, np.full(len(found.scores), FALSE)))
    names, scores, matches = map(np.concatenate, zip(*rows, strict=True))
    order = np.argsort(-scores, kind="stable")
    by_class = (order[names[order] == name] for name in CLASSES)
    curves = [Curve(scores[rows], matches[rows], counts[name]) for name, rows in zip(CLASSES, by_class, strict=True)]
    return [max(threshold(curve), RARE_SCORE * (curve.objects < RARE_OBJECTS)) for curve in curves]
