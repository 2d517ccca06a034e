"""Checks every preset: narrow, it learns eight real images; at full size, it steps, exports, runs and builds.

python benchmarks/presets.py DATA [--preset P]... Building an engine needs tensorrt-rtx, and no GPU.
"""

import argparse
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from timer import record

from skysift import Detector
from skysift.cli import main as skysift
from skysift.datasets import Dataset, load_dataset
from skysift.evaluation import Rules, evaluate
from skysift.export.checked import Exporter
from skysift.models.reference import ReferenceBackend
from skysift.training.loop import Job, Training
from skysift.training.presets import PRESETS, Preset
from skysift.training.process import tune_process
from skysift.training.processes import ProcessGroup
from skysift.zoo import catalog

IMAGES = 8
TARGET = 0.9
NARROW = {"width": 0.25, "side": 160, "batch_size": 8, "scales": (0.9, 1.1), "level_share": 1}
STEPS_BETWEEN_CHECKS, MOST_STEPS = 100, 3000


def learn_by_heart(preset: Preset, images: Dataset, run: Path) -> dict[str, float]:
    """Stops at the first check that reaches the target."""
    training, result = Training(Job([images], preset.but(**NARROW), run, steps=MOST_STEPS), ProcessGroup(None)), {}

    def check(training: Training) -> None:
        if training.learner.steps % STEPS_BETWEEN_CHECKS == 0:
            detector = Detector(backend=ReferenceBackend(training.learner.average, training.manifest))
            result["steps"] = training.learner.steps
            result["map50"] = evaluate(detector, images, Rules(task=preset.network.task)).map50
            if result["map50"] >= TARGET:
                raise StopIteration

    with suppress(StopIteration):
        training.run(check)
    return result


def deploy(preset: Preset, images: Dataset, run: Path) -> dict[str, float]:
    training = Training(Job([images], preset, run, steps=1), ProcessGroup(None))
    training.run()
    error = Exporter(run).write_float(run / catalog.FLOAT_FILE)
    with Detector(run, "cpu") as detector:
        detector.detect(images.scenes[0].image)
    assert skysift(["build", str(run), "--gpu", "rtx2080ti", "-o", str(run / "engines")]) == 0
    (engine,) = (run / "engines").glob("*.engine")
    parameters = sum(weight.numel() for weight in training.learner.network.parameters())
    return {"parameters": parameters, "export_error": error, "engine_bytes": engine.stat().st_size}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--preset", action="append", choices=PRESETS)
    parser.add_argument("--only", choices=("narrow", "full"))
    parser.add_argument("--threads", type=int)
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()
    tune_process(options.threads)
    whole = load_dataset(options.data, "train")
    images = replace(whole, scenes=whole.scenes[:IMAGES])
    results = {name: {} for name in options.preset or PRESETS}
    for name, result in results.items():
        for part, check in (("narrow", learn_by_heart), ("full", deploy)):
            if options.only in (None, part):
                with tempfile.TemporaryDirectory() as run:
                    result[part] = check(PRESETS[name], images, Path(run))
                print(name, result[part], flush=True)
    record(results, options.output)


if __name__ == "__main__":
    main()
