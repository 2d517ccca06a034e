"""The native box operations beside their peers, on crowded boxes of one class."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from peer import add_peer_options, peers
from peer_worker import NMS
from timer import machine, race, record

from skysift import ops
from skysift.core.boxes import to_corners

BOXES_AN_OBJECT = 10


def crowd(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Cars that cover a third of the ground, each found several times. No two scores are equal in float32."""
    rng, objects = np.random.default_rng(0), count // BOXES_AN_OBJECT
    side = (3 * objects * 40 * 18) ** 0.5
    cars = rng.uniform((0, 0, 34, 15, -np.pi / 2), (side, side, 46, 21, np.pi / 2), (objects, 5))
    boxes = cars.repeat(BOXES_AN_OBJECT, 0) + rng.normal(0, (2, 2, 1.5, 1, 0.05), (count, 5))
    return boxes, (rng.permutation(count) + 1) / count


def our_nms(boxes: np.ndarray, scores: np.ndarray, metric: str) -> list[int]:
    return ops.nms(boxes, scores, np.zeros(len(scores), int), NMS, metric).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_options(parser)
    options = parser.parse_args()
    with peers(options) as ask, tempfile.TemporaryDirectory() as folder:

        def peer(name: str, count: int) -> partial:
            boxes, scores = crowd(count)
            np.savez(file := Path(folder, f"{count}.npz"), boxes=boxes, corners=to_corners(boxes), scores=scores)
            return partial(ask, "operation", [name, file])

        results = {"machine": machine(), "peers": ask("versions", [])}
        for count, names in ((3_000, ["supervision NMS"]), (30_000, ["torchvision upright NMS"]), (1_000_000, [])):
            runs = {f"skysift {metric}": partial(our_nms, *crowd(count), metric) for metric in ("iou", "diou")}
            runs |= {name: peer(name, count) for name in ["OpenCV NMS", *names] if names}
            results[f"nms of {count}"] = race(
                runs, options.rounds, agreement=lambda a, b: len({*a} & {*b}) / len({*a, *b})
            )
        boxes = crowd(1000)[0]
        runs = {"skysift": lambda: ops.iou(boxes, boxes).sum(), "supervision": peer("supervision IoU", 1000)}
        results["iou of 1000 x 1000"] = race(runs, options.rounds, agreement=lambda a, b: float(b / a))
    record(results, options.output)


if __name__ == "__main__":
    main()
