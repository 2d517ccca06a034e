"""How many of the boxes on clear ground stay the same when cloud, or dark sea, covers the rest of a 16-bit scene."""

import argparse
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from timer import record

from skysift import Detections, Detector
from skysift.imagery.scene import read_image

LAND = (200, 2000)
COVERS = {"2% cloud": (0.02, 9000), "30% cloud": (0.3, 9000), "80% cloud": (0.8, 9000), "80% sea": (0.8, 60)}
SOFT_EDGE, CLEARANCE, SAME_PLACE = 24, 48, 4  # px


def cover(land: np.ndarray, share: float, level: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The scene under billows of that level, and where its ground is well clear of them."""
    height, width = land.shape[:2]
    field, billows = (
        cv2.resize(rng.standard_normal(shape, np.float32), (width, height), interpolation=cv2.INTER_CUBIC)
        for shape in ((5, 5), (height // 40, width // 40))
    )
    hidden = (field > np.quantile(field[::8, ::8], 1 - share)).astype(np.uint8)
    opacity = np.minimum(cv2.distanceTransform(hidden, cv2.DIST_L2, 3) / SOFT_EDGE, 1)[..., None]
    cloud = level * (1 + 0.1 * billows + 0.02 * rng.standard_normal((height, width), np.float32))[..., None]
    is_clear = cv2.distanceTransform(1 - hidden, cv2.DIST_L2, 3) > CLEARANCE
    return (land * (1 - opacity) + cloud * opacity).astype(np.uint16), is_clear


def shared_boxes(found: Detections, others: Detections, is_clear: np.ndarray) -> tuple[int, int]:
    """How many of the boxes on clear ground are among `others`, and how many there are."""
    x, y = np.clip(found.boxes[:, :2].astype(int), 0, np.array(is_clear.shape[::-1]) - 1).T
    found = found[is_clear[y, x]]
    near = np.linalg.norm(found.boxes[:, None, :2] - others.boxes[:, :2], axis=2) < SAME_PLACE
    return int((near & (found.class_ids[:, None] == others.class_ids)).any(1).sum()), len(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, nargs="+", help="8-bit pictures, which are made 16-bit")
    parser.add_argument("--model")
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()

    rng, totals = np.random.default_rng(0), defaultdict(lambda: np.zeros((2, 2), int))
    with Detector(options.model, backend="cpu") as detector:
        for path in options.images:
            picture = read_image(path)
            land = np.interp(picture + rng.random(picture.shape, np.float32), (0, 256), LAND).astype(np.uint16)
            clear = detector.detect(land, zoom=1)
            for name, (share, level) in COVERS.items():
                scene, is_clear = cover(land, share, level, rng)
                found = detector.detect(scene, zoom=1)
                totals[name] += shared_boxes(clear, found, is_clear), shared_boxes(found, clear, is_clear)
    results = {
        name: {"boxes": before, "kept": round(kept / before, 3), "not_new": round(old / after, 3)}
        for name, counts in totals.items()
        for (kept, before), (old, after) in [counts.tolist()]
    }
    record({"images": [path.name for path in options.images], **results}, options.output)


if __name__ == "__main__":
    main()
