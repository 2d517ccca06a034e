"""How much a tile's padding moves the results, with CBAM pooling over the whole input and over a window.

Trains the `fast` preset both ways on four fifths of DATA, and scores the other fifth as it is and padded with black.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from timer import record

from skysift import Detector, ops
from skysift.datasets import Dataset, load_dataset
from skysift.evaluation import evaluate
from skysift.models.checkpoint import load_weights
from skysift.models.reference import ReferenceBackend
from skysift.training.loop import Job, Training
from skysift.training.presets import find_preset
from skysift.training.processes import ProcessGroup

PADDED_SIDE = 1536


class Padded(ReferenceBackend):
    def heads(self, tile):
        return super().heads(np.pad(tile, [(0, PADDED_SIDE - side) for side in tile.shape[:2]] + [(0, 0)]))


def measure(run: Path, held_out: Dataset) -> dict[str, float]:
    plain, padded = (Detector(backend=kind(*load_weights(run))) for kind in (ReferenceBackend, Padded))
    shifts = []
    for scene in held_out.scenes[::3]:
        before, after = plain.detect(scene.image), padded.detect(scene.image, 0.01)
        same = (ops.iou(before.boxes, after.boxes) > 0.5) & (before.class_ids[:, None] == after.class_ids)
        shifts += list(np.abs((same * after.scores).max(1, initial=0) - before.scores))
    return {
        "map50": evaluate(plain, held_out).map50,
        "map50_padded": evaluate(padded, held_out).map50,
        "mean_score_shift": float(np.mean(shifts)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a training set with no splits of its own")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()
    train, held_out = load_dataset(f"{options.data}:train80"), load_dataset(f"{options.data}:val20")
    fast, results = find_preset("fast"), {"steps": options.steps}
    for name, window in (("whole input", 0), ("window", fast.network.cbam_window)):
        with tempfile.TemporaryDirectory() as run:
            preset = replace(fast, network=replace(fast.network, cbam_window=window))
            Training(Job([train], preset, Path(run), steps=options.steps), ProcessGroup(None)).run()
            results[name] = measure(Path(run), held_out)
    record(results, options.output)


if __name__ == "__main__":
    main()
