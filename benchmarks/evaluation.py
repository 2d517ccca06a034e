"""Time scoring many detections against many objects: python benchmarks/evaluation.py [-o results.json]"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
from timer import machine, record, time_side_by_side

from skysift.cli import main as skysift
from skysift.core.boxes import to_corners
from skysift.datasets import Dataset, LabelledImage
from skysift.datasets.formats import dota
from skysift.evaluation import Evaluation, Results, write_submission

CLASSES = tuple(f"class-{number}" for number in range(15))
SCENE_SIDE = 4000


def random_case(objects: int, detections: int, scenes: int) -> tuple[Dataset, Results]:
    """Four in five detections lie on an object, most of them with its class. The rest lie anywhere."""
    rng = np.random.default_rng(0)
    boxes = rng.uniform((0, 0, 20, 10, 0), (SCENE_SIDE, SCENE_SIDE, 80, 30, np.pi), (objects, 5))
    class_ids, difficult = rng.integers(len(CLASSES), size=objects), rng.random(objects) < 0.05
    corners, names = to_corners(boxes), np.array(CLASSES)[class_ids]
    columns = (corners, names, difficult)
    labelled = [LabelledImage(Path(f"P{i}.png"), *(column[i::scenes] for column in columns)) for i in range(scenes)]

    targets = rng.integers(objects, size=detections)
    found = boxes[targets] + rng.normal(0, (2, 2, 2, 1, 0.05), (detections, 5))
    stray = rng.random(detections) < 0.2
    found[stray, :2] = rng.uniform(0, SCENE_SIDE, (stray.sum(), 2))
    guesses = np.where(rng.random(detections) < 0.9, class_ids[targets], rng.integers(len(CLASSES), size=detections))
    results = Results(to_corners(found), rng.uniform(0.01, 1, detections), targets % scenes, guesses, CLASSES)
    return Dataset(Path("random"), labelled), results


def run_command(folder: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as messages:
        status = skysift(["eval", str(folder), "--results", str(folder), "--json"])
    if status:
        raise SystemExit(messages.getvalue())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=200_000)
    parser.add_argument("--detections", type=int, default=1_000_000)
    parser.add_argument("--scenes", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()
    dataset, results = random_case(options.objects, options.detections, options.scenes)
    with tempfile.TemporaryDirectory() as name:
        dota.write_labels(dataset, Path(name))
        write_submission(results, dataset, Path(name))
        contenders = {
            "mAP50, in memory": lambda: Evaluation(results, dataset).map50,
            "every figure, in memory": lambda: Evaluation(results, dataset).summary(),
            "every figure, from text files": lambda: run_command(Path(name)),
        }
        seconds = time_side_by_side(contenders, options.rounds, warm_up=0)
    case = {key: getattr(options, key) for key in ("objects", "detections", "scenes")}
    record({"machine": machine(), **case, "seconds": seconds}, options.output)


if __name__ == "__main__":
    main()
