"""A stage of gpu.py: the `cuda` back end in FP16, from tiles in host memory to boxes after NMS."""

import json
from collections import deque
from contextlib import closing

import numpy as np
from timer import time_side_by_side

from skysift import ops
from skysift.backends.gpu.cuda import CudaBackend
from skysift.backends.protocol import Settings
from skysift.core.boxes import Image
from skysift.core.candidates import Candidates
from skysift.imagery.synthetic import draw_scene
from skysift.models.checkpoint import load_weights
from skysift.models.reference import ReferenceBackend
from skysift.zoo import catalog

MODEL, TILE, TILES, REPEATS = "vhr10", 1024, 8, 32
SCORE, SLACK, MATCH_IOU = 0.25, 0.05, 0.7


def assert_found(wanted: Candidates, found: Candidates) -> None:
    """Every box that is clearly above the threshold has its like among `found`."""
    wanted = wanted.take(wanted.scores > SCORE + SLACK)
    overlaps = ops.iou(wanted.boxes, found.boxes) * (wanted.class_ids[:, None] == found.class_ids)
    assert (overlaps.max(1, initial=0) > MATCH_IOU).all(), "FP16 on the GPU and FP32 on the CPU found different boxes"


def measure(batch: int, tiles: list[Image], expected: list[Candidates]) -> dict[str, object]:
    with closing(CudaBackend(catalog.locate(MODEL), Settings("fp16"), batch)) as backend:
        rule = SCORE, backend.manifest.nms
        # Three times over, so that graph replay is checked as well.
        for found, exact in zip(backend.run(tiles * 3, *rule), expected * 3, strict=True):
            assert_found(exact, found)
            assert_found(found, exact)
        contenders = {
            "stream": lambda: deque(backend.run(tiles * REPEATS, *rule), 0),
            "alone": lambda: [list(backend.run([tile], *rule)) for tile in tiles],
        }
        times = time_side_by_side(contenders, warm_up=2)
    per_tile = times["stream"]["median"] / (len(tiles) * REPEATS)
    return {
        "description": backend.description,
        "model": MODEL,
        "tile": TILE,
        "batch": batch,
        "boxes_per_tile": sum(len(exact.scores) for exact in expected) / len(tiles),
        "tiles_per_second": round(1 / per_tile, 1),
        "milliseconds_per_tile": round(per_tile * 1e3, 3),
        "milliseconds_for_a_lone_tile": round(times["alone"]["median"] / len(tiles) * 1e3, 3),
    }


def main() -> None:
    scene = np.tile(draw_scene(), (3, 3, 1))
    tiles = [np.ascontiguousarray(scene[shift:, shift:][:TILE, :TILE]) for shift in range(0, 37 * TILES, 37)]
    reference = ReferenceBackend(*load_weights(catalog.locate(MODEL)))
    expected = list(reference.run(tiles, SCORE, reference.manifest.nms))
    assert any(len(exact.scores) for exact in expected), "the model finds nothing, so nothing would be checked"
    for batch in 8, 1:
        print(json.dumps(measure(batch, tiles, expected)), flush=True)


if __name__ == "__main__":
    main()
