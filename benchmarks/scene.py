"""File to detections on large scenes, warm: skysift beside the peers, taking turns."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from peer import add_peer_options, peers
from PIL import Image
from seams import build_mosaic
from timer import machine, race, record

from skysift import Detector
from skysift.datasets import load_dataset
from skysift.imagery.images import list_images
from skysift.imagery.scene import read_image

MOSAIC_WIDTH = 8192
CELL, CELLS_ACROSS, BUSY_SHARE = 400, 13, 0.1
"""The mostly empty scene is a square of such cells: 27 megapixels."""
SET_UPS = {
    "SAHI, PyTorch": ("sahi", ["pytorch"]),
    "SAHI, OpenVINO INT8": ("sahi", ["int8"]),
    "supervision, OpenVINO INT8": ("supervision", ["int8"]),
}


def mostly_empty(empty: list[Path], busy: Path) -> np.ndarray:
    """Cells of empty ground, with a square of a busy scene in the middle."""
    cells = [Image.open(path).convert("RGB").resize((CELL, CELL)) for path in empty[: CELLS_ACROSS**2]]
    rows = np.arange(CELLS_ACROSS**2).reshape(CELLS_ACROSS, -1) % len(cells)
    scene = np.vstack([np.hstack([cells[index] for index in row]) for row in rows])
    town, side = read_image(busy), round(len(scene) * BUSY_SHARE**0.5)
    top, left = (max(length - side, 0) // 2 for length in town.shape[:2])
    part, start = town[top : top + side, left : left + side], (len(scene) - side) // 2
    scene[start : start + part.shape[0], start : start + part.shape[1]] = part
    return scene


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--mosaic", type=Path, help="a labelled set, to pack into one more scene")
    parser.add_argument("--empty", type=Path, help="images of empty ground, to put around a part of the first scene")
    parser.add_argument("--model")
    add_peer_options(parser)
    options = parser.parse_args()
    made = {}
    if options.mosaic:
        made[options.work / "mosaic.jpg"] = build_mosaic(load_dataset(options.mosaic), MOSAIC_WIDTH)[0]
    if options.empty:
        made[options.work / "mostly-empty.jpg"] = mostly_empty(list_images(options.empty), options.images[0])
    options.work.mkdir(parents=True, exist_ok=True)
    for path, pixels in made.items():
        Image.fromarray(pixels).save(path, quality=92)
    with peers(options) as ask, Detector(options.model, backend="cpu") as detector:
        results = {"machine": machine(), "peers": ask("versions", [])}
        for image in [*options.images, *made]:
            contenders = {
                name: partial(lambda path, zoom: len(detector.detect(path, zoom=zoom)), image, zoom)
                for name, zoom in (("skysift", None), ("skysift, one pass at full resolution", 1))
            }
            contenders |= {name: partial(ask, *set_up, image) for name, set_up in SET_UPS.items()}
            results[image.name] = {"zooms": detector.detect(image).scale.zooms, **race(contenders, options.rounds)}
    record(results, options.output)


if __name__ == "__main__":
    main()
