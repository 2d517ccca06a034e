"""Fine-tuning a shipped model on a few images of new classes, against training from scratch for the same time.

The two runs take turns. Neither sees the validation set until its end.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from timer import machine, record

from skysift import Detector
from skysift.datasets import load_dataset
from skysift.evaluation import evaluate
from skysift.models.checkpoint import load_weights
from skysift.models.reference import ReferenceBackend
from skysift.training.loop import Job, Training
from skysift.training.presets import find_preset
from skysift.training.process import tune_process
from skysift.training.processes import ProcessGroup
from skysift.zoo import catalog


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("-o", "--output", type=Path)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    tune_process(options.threads)
    whole, validation = load_dataset(options.train, "train"), load_dataset(options.val, "val")
    few = replace(whole, scenes=[whole.scenes[i * len(whole.scenes) // options.images] for i in range(options.images)])
    results = {"machine": machine(), "images": options.images, "minutes": options.minutes, "threads": options.threads}
    for name, parent in (("from scratch", None), ("from vhr10", catalog.locate("vhr10"))):
        with tempfile.TemporaryDirectory() as run:
            job = Job([few], find_preset("fast"), Path(run), parent=parent, minutes=options.minutes)
            training = Training(job, ProcessGroup(None))
            training.run()
            scored = evaluate(Detector(backend=ReferenceBackend(*load_weights(job.run))), validation)
        results[name] = {"steps": training.learner.steps, "map50": scored.map50, "ap50": scored.ap50}
    record(results, options.output)


if __name__ == "__main__":
    main()
