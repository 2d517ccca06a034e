"""Both papers' ablations: each row is trained for the same steps, scored, and timed beside the others.

python benchmarks/ablation.py TABLE TRAIN VAL --runs FOLDER

Rows are kept in FOLDER, and an interrupted command goes on where it stopped. With `--width 1 --as-published`
each row has its preset's own size and recipe.
"""

import argparse
from functools import partial
from pathlib import Path

from timer import machine, record, time_side_by_side

from skysift import Detector
from skysift.datasets import Dataset, load_dataset
from skysift.evaluation import Evaluation, Rules, detect_all
from skysift.export.checked import Exporter
from skysift.training.loop import Job, Training
from skysift.training.presets import PRESETS, SECOND_PAPERS_RECIPE, Preset
from skysift.training.process import tune_process
from skysift.training.processes import ProcessGroup
from skysift.training.state import STATE_FILE
from skysift.zoo import catalog

FINAL, UAV = PRESETS["yolov3-aux-cbam-asff"], PRESETS["yolov3-uav"]
SECOND_SEED = "-second-seed"
TABLES = {
    "first": {
        **{name: PRESETS[name] for name in ("yolov3", "yolov3-aux", "yolov3-aux-cbam", "yolov3-aux-cbam-asff")},
        f"yolov3-aux-cbam-asff{SECOND_SEED}": FINAL,
    },
    "losses": {loss: FINAL.but(box_loss=loss) for loss in ("iou", "giou", "diou")},
    "attention": {kind: FINAL.but(attention=kind) for kind in ("se", "cbam")},
    "second": {
        "yolov3": PRESETS["yolov3"].but(**SECOND_PAPERS_RECIPE),
        "two-way": UAV.but(oriented=False),
        "two-way-angle": UAV,
    },
    "baselines": {name: PRESETS[name] for name in ("yolov3-tiny", "yolov3-resnet34")},
    "blocks": {str(count): UAV.but(oriented=False, blocks=count) for count in (1, 2, 3, 4)},
}
SHORT_RECIPE = {"side": 416, "batch_size": 4, "optimizer": "muon", "learning_rate": 4e-3, "weight_decay": 0.05}
"""For runs of minutes, in which the second paper's SGD has barely begun."""
FIGURES = ("map50", "map50_95", "map75", "ap50_std", "top1_error", "top5_error", "best")
TIMED_IMAGES = 20


def train(preset: Preset, data: Dataset, run: Path, steps: int, threads: int | None) -> None:
    if not (run / catalog.FLOAT_FILE).exists():
        seed = int(run.name.endswith(SECOND_SEED))
        Training(
            Job([data], preset, run, steps=steps, seed=seed, resume=(run / STATE_FILE).exists()), ProcessGroup(None)
        ).run()
        Exporter(run, threads).write_float(run / catalog.FLOAT_FILE)


def score(detector: Detector, validation: Dataset) -> dict[str, object]:
    """Upright boxes are all that most rows give, so the figures are Task 2's."""
    results = detect_all(detector, validation)
    upright = Evaluation(results, validation, Rules(task=2)).summary()
    return {name: upright[name] for name in FIGURES} | {"oriented_map50": Evaluation(results, validation).map50}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--runs", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--width", type=float, default=0.25)
    parser.add_argument("--as-published", action="store_true", help="keep each preset's own recipe")
    parser.add_argument("--train-only", action="store_true")
    parser.add_argument("--threads", type=int)
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()
    tune_process(options.threads)
    data, validation = load_dataset(options.train, "train"), load_dataset(options.val, "val")
    runs = {name: options.runs / options.table / name for name in TABLES[options.table]}
    for name, preset in TABLES[options.table].items():
        preset = preset.but(width=options.width, **({} if options.as_published else SHORT_RECIPE))
        train(preset, data, runs[name], options.steps, options.threads)
    if options.train_only:
        return

    detectors = {name: Detector(run, threads=options.threads) for name, run in runs.items()}
    rows = {name: score(detector, validation) for name, detector in detectors.items()}
    images = [scene.image for scene in validation.scenes[:: max(len(validation.scenes) // TIMED_IMAGES, 1)]]
    runners = {name: partial(lambda d: list(d.stream(images)), detector) for name, detector in detectors.items()}
    for name, seconds in time_side_by_side(runners, rounds=3, warm_up=0).items():
        rows[name] |= {"fps": len(images) / seconds["median"], "detector": detectors[name].description}
    setup = {"steps": options.steps, "width": options.width, "as_published": options.as_published}
    record({"machine": machine(), **setup, "rows": rows}, options.output)


if __name__ == "__main__":
    main()
