"""Trains the model `aerial`: python recipes/aerial.py DATA CORPUS -o RUN. Run it again to go on after an interruption.

docs/models.md describes the data and the result.
"""

from __future__ import annotations

import argparse
import pickle
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from aerial_data import CLASSES, Part, held_back, load_parts
from aerial_release import release
from car_parks import draw_car_parks
from model_labels import with_model_labels

from skysift import Detector
from skysift.core.files import write_atomically
from skysift.export.checked import Exporter
from skysift.models.checkpoint import load_weights, save_weights
from skysift.models.config import NetworkConfig
from skysift.models.network import Network
from skysift.training.loop import Job, Training
from skysift.training.presets import Preset
from skysift.training.process import tune_process
from skysift.training.processes import ProcessGroup
from skysift.training.recipe import Recipe
from skysift.training.sources import Sampling
from skysift.training.state import STATE_FILE
from skysift.zoo import catalog

NETWORK = NetworkConfig(depths=(0, 2, 3, 2), head_depths=(1, 1, 2))
RECIPE = Recipe(
    scales=(0.35, 1.8),
    lengths=(
        ("baseball-diamond", 28, 75, 200),
        ("basketball-court", 28, 75, 200),
        ("bridge", 50, 140, 320),
        ("ground-track-field", 70, 220, 400),
        ("harbor", 45, 110, 260),
        ("plane", 12, 50, 220),
        ("ship", 9, 75, 280),
        ("storage-tank", 7, 26, 150),
        ("tennis-court", 16, 65, 260),
        ("vehicle", 7, 26, 115),
    ),
    degraded_share=0.35,
    axial_classes=("plane",),
    min_crops=(96, 176, 96, 512, 96, 176),
    batch_size=4,
    emphasis=(
        ("bridge", 0.8),
        ("ground-track-field", 0.45),
        ("baseball-diamond", 0.7),
        ("plane", 1.8),
        ("vehicle", 1.5),
    ),
)
KEPT_OUT = ("cars-minsk", "ships-chips", "vedai")
"""Whole sets that the trial rounds never see, to show how the recipe does on imagery from elsewhere."""
CAR_SETS = ("vhr10-fine", "dota-depots", "vedai", "cars-madison", "cars-minsk")
TOWNS = ("unlabelled-nepal", "unlabelled-estonia")
CAR_PARKS = 500


class Round(NamedTuple):
    steps: int
    learning_rate: float
    is_trial: bool


ROUNDS = (Round(4000, 4e-3, True), Round(7000, 3.5e-3, True), Round(12500, 3e-3, False))


def first_weights(folder: Path) -> Path:
    """`NETWORK`, with the weights of `vhr10` in the layers that it has too."""
    torch.manual_seed(0)
    (parent, manifest), network = load_weights(catalog.locate("vhr10")), Network(NETWORK, len(CLASSES))
    network.load_state_dict(parent.state_dict(), strict=False)
    save_weights(folder / catalog.WEIGHTS_FILE, network, manifest)
    return folder


def with_car_parks(parts: list[Part], folder: Path, is_first: bool) -> list[Part]:
    """Cars are parked on the ground of towns once a model has found the cars that are there already."""
    cars = [part.dataset for part in parts if part.name in CAR_SETS]
    towns = [part.dataset for part in parts if part.name in TOWNS and not is_first]
    land = [part.dataset for part in parts if part.name == "empty-land"]
    drawn = draw_car_parks(cars, [*cars, *towns, *land], folder, CAR_PARKS)
    return [*parts, Part("car-parks", drawn, Sampling(weight=0.3, unlabelled=()))]


def prepared(parts: list[Part], folder: Path, labeller: Path | None) -> list[Part]:
    """A round's data, which is kept in its folder so that an interrupted round goes on with the same."""
    if not (file := folder / "data.pickle").exists():
        if labeller is not None:
            with Detector(labeller / catalog.FLOAT_FILE, "cpu", precision="bf16") as detector:
                parts = [with_model_labels(part, detector) for part in parts]
        write_atomically(file, pickle.dumps(with_car_parks(parts, folder / "car-parks", labeller is None)))
    return pickle.loads(file.read_bytes())


def train(parts: list[Part], run: Path, threads: int | None, loaders: int) -> Path:
    """Runs the rounds that `run` does not hold yet, and returns the last one's folder."""
    parent = first_weights(run / "start")
    for number, (steps, rate, is_trial) in enumerate(ROUNDS, 1):
        folder = run / f"round{number}"
        if not (folder / catalog.FLOAT_FILE).exists():
            used = [held_back(part, False) for part in parts if not (is_trial and part.name in KEPT_OUT)]
            used = prepared(used, folder, parent if number > 1 else None)
            job = Job(
                [part.dataset for part in used],
                Preset(NETWORK, replace(RECIPE, learning_rate=rate)),
                folder,
                parent=parent,
                steps=steps,
                seed=number,
                resume=(folder / STATE_FILE).exists(),
                samplings=[part.sampling for part in used],
                loaders=loaders,
            )
            if (training := Training(job, ProcessGroup(None))).fraction < 1:
                training.run()
            Exporter(folder, threads).write_float(folder / catalog.FLOAT_FILE)
        parent = folder
    return parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("-o", dest="run", type=Path, required=True)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--loaders", type=int, default=0, help="processes that cut batches")
    arguments = parser.parse_args()
    tune_process(arguments.threads)
    parts = load_parts(arguments.data, arguments.corpus)
    release(train(parts, arguments.run, arguments.threads, arguments.loaders), parts, RECIPE, arguments.run)


if __name__ == "__main__":
    main()
