"""A stage of gpu.py: a training step of the default preset, with the making of its batch, on drawn scenes."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sample_files import TILE, write_jpegs

from skysift.datasets import load_dataset
from skysift.training.loop import Job, Training
from skysift.training.presets import find_preset
from skysift.training.processes import ProcessGroup

IMAGES, OBJECTS_PER_IMAGE = 8, 60
CORNERS = np.array([(0, 0), (30, 8), (27, 20), (-3, 12)])


def main(steps: int = 90) -> None:
    """The first third of the steps is not timed, since cuDNN chooses its algorithms then."""
    rng, moments = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as name:
        images, labels = Path(name, "data/images"), Path(name, "data/labelTxt")
        images.mkdir(parents=True)
        labels.mkdir()
        for image in write_jpegs(images, IMAGES):
            boxes = CORNERS + rng.integers(40, TILE - 40, (OBJECTS_PER_IMAGE, 1, 2))
            lines = [" ".join(map(str, box.ravel())) + " vehicle 0" for box in boxes]
            (labels / f"{image.stem}.txt").write_text("\n".join(lines))
        job, group = (
            Job([load_dataset(images.parent)], find_preset("fast"), Path(name, "run"), steps=steps),
            ProcessGroup(None),
        )
        Training(job, group).run(lambda _: moments.append(time.perf_counter()))
    milliseconds = np.diff(moments[steps // 3 :]).mean() * 1e3
    print(json.dumps({"device": str(group.device), "steps": steps, "ms_per_step": round(milliseconds, 2)}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
