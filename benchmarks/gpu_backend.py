"""A stage of gpu.py: the GPU back ends in FP16, from tiles in host memory and from files, to boxes.

Its arguments are more models to time through TensorRT, such as a peer's ONNX export.
"""

import json
import sys
import tempfile
from collections import deque
from importlib.util import find_spec
from pathlib import Path

from sample_files import TILE, grainy_scene, write_geotiff, write_jpegs
from timer import time_side_by_side

from skysift import Detector, ops
from skysift.backends import open_backend
from skysift.backends.protocol import Settings, Tile
from skysift.backends.tensorrt.library import installed_libraries
from skysift.core.candidates import Candidates
from skysift.models.checkpoint import load_weights
from skysift.models.reference import ReferenceBackend
from skysift.zoo import catalog

MODEL, TILES, REPEATS, TILES_ACROSS = "vhr10", 8, 32, 8
SCORE, SLACK, MATCH_IOU = 0.25, 0.05, 0.7


def assert_found(wanted: Candidates, found: Candidates) -> None:
    """Every box that is clearly above the threshold has its like among `found`."""
    wanted = wanted.take(wanted.scores > SCORE + SLACK)
    overlaps = ops.iou(wanted.boxes, found.boxes) * (wanted.class_ids[:, None] == found.class_ids)
    assert (overlaps.max(1, initial=0) > MATCH_IOU).all(), "FP16 on the GPU and FP32 on the CPU found different boxes"


def measure(
    name: str, model: str, tiles: list[Tile], expected: list[Candidates] | None, files: dict[str, list[Path]]
) -> dict[str, object]:
    """Without `expected`, the only check is the one that an engine passes when it loads."""
    backend = open_backend(name, catalog.locate(model), Settings("fp16"))
    with Detector(backend=backend) as detector:
        rule = SCORE, backend.manifest.nms
        if expected:  # three times over, so that graph replay is checked as well
            for found, exact in zip(backend.run(tiles * 3, *rule), expected * 3, strict=True):
                assert_found(exact, found)
                assert_found(found, exact)
        contenders = {
            "tile_in_a_stream": lambda: deque(backend.run(tiles * REPEATS, *rule), 0),
            "lone_tile": lambda: [list(backend.run([tile], *rule)) for tile in tiles],
        }
        for kind, paths in files.items():
            contenders[kind] = lambda paths=paths: deque(detector.stream(paths, SCORE, zoom=1), 0)
        times = time_side_by_side(contenders, warm_up=2)
    counts = {"tile_in_a_stream": len(tiles) * REPEATS, "lone_tile": len(tiles)} | {k: len(v) for k, v in files.items()}
    milliseconds = {kind: round(times[kind]["median"] / count * 1e3, 3) for kind, count in counts.items()}
    return {"description": detector.description, "model": model, "graphs": backend.uses_graphs, "ms": milliseconds}


def main() -> None:
    scene = grainy_scene(TILES_ACROSS)
    tiles = [Tile.whole(scene[shift:, shift:][:TILE, :TILE]) for shift in range(0, 37 * TILES, 37)]
    reference = ReferenceBackend(*load_weights(catalog.locate(MODEL)))
    expected = list(reference.run(tiles, SCORE, reference.manifest.nms))
    assert any(len(exact.scores) for exact in expected), "the model finds nothing, so nothing would be checked"
    runs = [("cuda", MODEL)] + [("tensorrt", model) for model in (MODEL, *sys.argv[1:]) if installed_libraries()]
    with tempfile.TemporaryDirectory() as folder:
        files = {}
        if find_spec("simplejpeg"):
            files[f"jpeg_of_{TILE}_px"] = write_jpegs(Path(folder), TILES_ACROSS**2)
        if find_spec("rasterio"):
            files[f"geotiff_of_{len(scene)}_px"] = [write_geotiff(Path(folder, "scene.tif"), scene)]
        for name, model in runs:
            print(json.dumps(measure(name, model, tiles, expected if model == MODEL else None, files)), flush=True)


if __name__ == "__main__":
    main()
