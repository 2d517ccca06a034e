"""Trains the model `aerial`: python recipes/aerial.py DATA -o RUN. Run it again to go on after an interruption.

DATA holds the folders vhr10/train, dota and vedai. docs/models.md describes the result.
"""

from __future__ import annotations

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from aerial_data import kept_aside, renamed, training_sets, with_model_labels
from car_parks import draw_car_parks

from skysift import Detector
from skysift.datasets import Dataset
from skysift.evaluation import Evaluation, Rules, detect_all
from skysift.export.checked import Exporter
from skysift.models.checkpoint import load_weights, save_weights
from skysift.training.loop import Job, Training
from skysift.training.presets import Preset
from skysift.training.process import tune_process
from skysift.training.recipe import Recipe
from skysift.training.state import STATE_FILE
from skysift.training.team import Team
from skysift.zoo import catalog

RECIPE = Recipe(scales=(0.65, 1.5), resolutions=(0.075, 0.33), emphasis=(("vehicle", 1.2),))
ROUNDS = ((1000, 2e-3), (3000, 2e-3), (6000, 2e-3), (1200, 1e-3))
"""Steps and learning rate."""
CAR_PARKS = 250
DEPOT_WEIGHT = 4
"""DOTA's few scenes of trucks and buses count as this many sets."""
GSD = (0.08, 2.0)
TRAINING_DATA = "NWPU VHR-10, DOTA 1.0 and VEDAI, with model-labelled cars: for research only"
LARGE = ("large-vehicle", "truck", "camping-car", "bus", "tractor")


def learn(datasets: list[Dataset], run: Path, parent: Path, steps: int, rate: float) -> None:
    preset = Preset(recipe=replace(RECIPE, learning_rate=rate))
    job = Job(datasets, preset, run, parent=parent, steps=steps, resume=(run / STATE_FILE).exists())
    Training(job, Team(None)).run()


def blend(first: Path, second: Path, run: Path, threads: int | None) -> Path:
    """The mean of two models' weights. A round alone fits its few cars too closely, and misses others."""
    (network, manifest), other = load_weights(second), load_weights(first)[0].state_dict()
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(other[name], 0.5)
    save_weights(run / catalog.WEIGHTS_FILE, network, manifest)
    Exporter(run, threads).write_float(run / catalog.FLOAT_FILE)
    return run


def train(data: Path, run: Path, threads: int | None) -> list[Dataset]:
    """Each round labels, for the next, the cars that DOTA and VHR-10 leave out."""
    coarse, (fine, depots, marinas, vedai) = training_sets(data)
    drawn = draw_car_parks([fine, depots, vedai], run / "car-parks", CAR_PARKS)
    folders, mean = [run / f"round{number + 1}" for number in range(len(ROUNDS))], run / "blend"
    for parent, folder, schedule in zip([None, *folders], folders, ROUNDS, strict=False):
        if (folder / catalog.FLOAT_FILE).exists():
            continue
        if folder == folders[-1]:
            parent = blend(*folders[-3:-1], mean, threads)
        partial = [coarse, marinas, depots]
        if parent is not None:
            with Detector(parent, "cpu", threads=threads) as detector:
                partial = [with_model_labels(dataset, detector) for dataset in partial]
        datasets = [*partial, *partial[-1:] * (DEPOT_WEIGHT - 1), fine, vedai, drawn]
        learn(datasets, folder, parent or catalog.locate("vhr10"), *schedule)
        Exporter(folder, threads).write_float(folder / catalog.FLOAT_FILE)
    blend(mean, folders[-1], run, threads)
    return [coarse, fine, depots, marinas, vedai]


def score_vehicles(detector: Detector, aside: Dataset) -> dict[str, float]:
    """AP50, and at the threshold with the best F1, the recall of cars and of large vehicles."""
    scenes = replace(aside, scenes=[renamed(scene) for scene in aside.scenes])
    results = detect_all(detector, scenes)
    vehicles = Evaluation(results, scenes, Rules(classes=["vehicle"]))
    best = Evaluation(results, scenes).summary()["best"]
    is_vehicle = np.concatenate([scene.names == "vehicle" for scene in scenes.scenes])
    large = np.isin(np.concatenate([scene.names for scene in aside.scenes])[is_vehicle], LARGE)
    found = np.isin(np.arange(len(large)), vehicles.matches[vehicles.results.scores >= best["score"]])
    figures = {"vehicle_ap50": vehicles.map50, **best}
    for name, kind in (("car", ~large), ("large", large)):
        counted = kind & ~vehicles.objects.difficult
        figures |= {f"{name}_count": int(counted.sum()), f"{name}_recall": float(found[counted].mean())}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", dest="run", type=Path, required=True)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    run, threads, aside = arguments.run, arguments.threads, kept_aside(arguments.data)
    tune_process(threads)
    datasets = train(arguments.data, run, threads)

    with Detector(run / catalog.FLOAT_FILE, "cpu", threads=threads) as detector:
        score = round(score_vehicles(detector, aside)["score"], 2)
    network, manifest = load_weights(run)
    manifest = replace(manifest, score=score, gsd=GSD, training_data=TRAINING_DATA)
    save_weights(run / catalog.WEIGHTS_FILE, network, manifest)
    exporter = Exporter(run, threads)
    exporter.write_float(run / catalog.FLOAT_FILE)
    print(exporter.write_int8(run / catalog.INT8_FILE, datasets))
    with Detector(run, "cpu", threads=threads) as detector:
        print(json.dumps(score_vehicles(detector, aside), indent=1))


if __name__ == "__main__":
    main()
