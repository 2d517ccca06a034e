"""Frames a second against mAP on a labelled set: skysift beside the peer, taking turns, both scored by skysift."""

import argparse
import os
from functools import partial
from pathlib import Path

import numpy as np
from peer import add_peer_options, peers
from timer import machine, record, time_side_by_side

from skysift import Detector
from skysift.bench.plot import plot_points
from skysift.core.boxes import to_corners
from skysift.datasets import load_dataset
from skysift.evaluation import Evaluation, Results, detect_all
from skysift.evaluation.results import MIN_SCORE

PEER_SIZE = 640
"""Its most accurate of 640, 800 and 1024 on VHR-10."""
SET_UPS = {
    "YOLO26n-obb, PyTorch": ["pytorch", PEER_SIZE],
    "YOLO26n-obb, OpenVINO INT8": ["int8", PEER_SIZE],
    "YOLO26n-obb, OpenVINO INT8, a thread for each core": ["int8", PEER_SIZE, os.cpu_count()],
}


def as_results(images: list[list], names: list[str]) -> Results:
    rows = np.concatenate([np.reshape(found, (-1, 7)) for found in images])
    scene_ids = np.repeat(np.arange(len(images)), [len(found) for found in images])
    return Results(to_corners(rows[:, :5]), rows[:, 5], scene_ids, rows[:, 6].astype(int), tuple(names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--model", default="aerial")
    add_peer_options(parser)
    options = parser.parse_args()
    dataset = load_dataset(options.data, "val")
    images = [scene.image for scene in dataset.scenes]
    with peers(options) as ask:
        contenders = {
            f"skysift {model}, zoom {zoom or 'chosen'}": partial(detect_all, Detector(model, "cpu"), dataset, zoom=zoom)
            for model, zoom in (
                (options.model, None),
                (options.model, 1),
                ("vhr10", 1),
                ("vhr10", 0.75),
                ("vhr10", 0.5),
            )
        }
        for name, set_up in SET_UPS.items():
            contenders[name] = partial(lambda set_up: as_results(*ask("frames", set_up, images, MIN_SCORE)), set_up)
        runs = {name: {"map50": Evaluation(run(), dataset).map50} for name, run in contenders.items()}
        for name, seconds in time_side_by_side(contenders, options.rounds, warm_up=0).items():
            fps, least, most = (len(images) / seconds[key] for key in ("median", "most", "least"))
            runs[name] |= {"fps": fps, "fps_range": [least, most]}
        results = {"machine": machine(), "peers": ask("versions", []), "runs": runs}
    record(results, options.output)
    if options.plot:
        name = "/".join(dataset.root.parts[-2:])
        plot_points(list(runs.items()), f"{name}, {os.cpu_count()} cores of {machine()['cpu']}", options.plot)


if __name__ == "__main__":
    main()
