"""One Ultralytics OBB export for 1024 px, run by skysift and by the peers: the same boxes, and in how much time.

Each side also runs its own INT8 form of the network, calibrated on the same training set.
"""

import argparse
import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from peer import add_peer_options, peers
from peer_worker import SCORE, TILE
from timer import machine, race, record

from skysift import Detector, ops
from skysift.datasets import load_dataset
from skysift.export.checked import Exporter

SAME = 0.99
"""The IoU from which two boxes count as the same."""


def as_tile(image: Path, folder: str, padding: int) -> Path:
    """The image's corner, padded so that Ultralytics does not resize it."""
    pixels, tile = cv2.imread(str(image))[:TILE, :TILE], np.full((TILE, TILE, 3), padding, np.uint8)
    tile[: pixels.shape[0], : pixels.shape[1]] = pixels
    cv2.imwrite(str(path := Path(folder, f"{image.stem}.png")), tile)
    return path


def agreement(detector: Detector, theirs: dict[Path, np.ndarray]) -> dict[str, float]:
    """Rows of `theirs` are a box, its score and its class. The two NMS rules differ, so ours is first left out."""
    best, differences, ours, shared = [], [], 0, 0
    for tile, rows in theirs.items():
        every, kept = (detector.detect(tile, SCORE / 2, nms=1.0), detector.detect(tile, SCORE))
        before, after = (ops.iou(rows[:, :5], f.boxes) * (rows[:, 6:] == f.class_ids) for f in (every, kept))
        best += before.max(1, initial=0).tolist()
        differences += np.abs(every.scores[before.argmax(1)] - rows[:, 5]).tolist() if before.size else []
        ours, shared = ours + len(kept), shared + int((after.max(1, initial=0) >= SAME).sum())
    return {
        "their_boxes": len(best),
        "least_iou_before_nms": min(best),
        "median_iou_before_nms": float(np.median(best)),
        "most_score_difference": max(differences),
        "our_boxes_after_nms": ours,
        "the_same_after_nms": shared,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--images", type=Path, nargs="+", required=True, help="to compare boxes on")
    parser.add_argument("--scene", type=Path, required=True, help="to time")
    parser.add_argument("--val", type=Path, required=True, help="to check INT8 on; it is calibrated on --peer-data")
    add_peer_options(parser)
    options = parser.parse_args()

    with peers(options) as ask, tempfile.TemporaryDirectory() as folder:
        quantised, calibration = Path(folder, "int8.onnx"), load_dataset(options.peer_data, "train")
        accuracy = Exporter(options.model).write_int8(quantised, [calibration], load_dataset(options.val, "val"))
        files = {"int8": quantised, "bf16": options.model, "fp32": options.model}
        detectors = {f"skysift {each}": Detector(file, "cpu", precision=each) for each, file in files.items()}
        tiles = [as_tile(image, folder, detectors["skysift fp32"].manifest.padding) for image in options.images]
        theirs = {tile: np.reshape(ask("frames", [options.model, TILE], [tile], SCORE)[0], (-1, 7)) for tile in tiles}
        contenders = {name: partial(lambda d: len(d.detect(options.scene)), each) for name, each in detectors.items()}
        contenders |= {
            f"{slicer}, {runtime}": partial(ask, slicer, [model], options.scene)
            for runtime, model in (("OpenVINO INT8", "int8"), ("ONNX Runtime", options.model))
            for slicer in ("sahi", "supervision")
        }
        results = {
            "machine": machine(),
            "int8": asdict(accuracy),
            "boxes": {"tiles": len(tiles)} | {name: agreement(each, theirs) for name, each in detectors.items()},
            options.scene.name: race(contenders, options.rounds),
        }
    record(results, options.output)


if __name__ == "__main__":
    main()
