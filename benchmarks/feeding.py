"""How fast the host can feed a GPU: the whole pipeline, over a card and a network that take no time.

    python benchmarks/feeding.py -o benchmarks/results/feeding.json

It needs no GPU. Tiles are really cut into the buffers that a card would read; CUDA's own calls cost nothing here.
"""

import argparse
import ctypes
import mmap
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import rasterio
import simplejpeg
from sample_files import OVERLAP, TILE, grainy_scene, write_geotiff, write_jpegs
from timer import machine, record, time_side_by_side

from skysift import Detector
from skysift.backends.gpu import install
from skysift.backends.gpu.driver import Driver
from skysift.backends.gpu.pipeline import DevicePipeline
from skysift.core.cores import usable_cores
from skysift.core.manifest import Manifest
from skysift.ops.detection import DETECTION, SUMMARY
from skysift.ops.native import MODULE

MANIFEST = Manifest(("vehicle",), (8, 16, 32), ((32, 32), (64, 64), (128, 128)))
CROWDED_BOXES = 50


class InstantCard:
    """Stands in for `skysift._cuda`. Every call returns at once, and each tile has `boxes` as its result."""

    RUNTIME_VERSION = 13000

    def __init__(self) -> None:
        self.boxes, self.tiles, self._pinned = np.zeros(0, DETECTION), 0, []

    def __getattr__(self, name: str) -> Callable[..., int]:
        return lambda *arguments: 0

    def device_count(self) -> int:
        return 1

    def describe_device(self, device: int) -> tuple[str, int, int]:
        return "no card", 7, 5

    def allocate_pinned(self, size: int) -> int:
        self._pinned.append(mmap.mmap(-1, size))  # whole pages, as pinned memory is
        return np.frombuffer(self._pinned[-1], np.uint8).ctypes.data

    def detect(self, _: int, heads: list[tuple], images: int, *rest: int) -> None:
        found, summaries, _ = rest[-3:]
        self.tiles += images
        counts = np.array([(len(self.boxes), 0)] * images, SUMMARY)
        ctypes.memmove(summaries, counts.ctypes.data, counts.nbytes)
        tile_bytes = sum(rows * columns for _, rows, columns, *_ in heads) * DETECTION.itemsize
        for tile in range(images if len(self.boxes) else 0):
            ctypes.memmove(found + tile * tile_bytes, self.boxes.ctypes.data, self.boxes.nbytes)


def scattered_boxes(count: int) -> np.ndarray:
    boxes = np.zeros(count, DETECTION)
    boxes["box"] = np.random.default_rng(0).uniform((0, 0, 25, 10, -1.5), (TILE, TILE, 35, 14, 1.5), (count, 5))
    boxes["score"] = np.linspace(0.9, 0.4, count)
    return boxes


def decode_jpegs(paths: list[Path]) -> None:
    with ThreadPoolExecutor(usable_cores()) as pool:
        deque(pool.map(lambda path: simplejpeg.decode_jpeg(path.read_bytes()).shape, paths), 0)


def decode_geotiff(path: Path) -> None:
    """Each core reads its share of the blocks through a handle of its own."""

    def read_share(share: int) -> None:
        with rasterio.open(path) as raster:
            for _, block in list(raster.block_windows())[share :: usable_cores()]:
                raster.read(window=block)

    with ThreadPoolExecutor(usable_cores()) as pool:
        deque(pool.map(read_share, range(usable_cores())), 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiles-across", type=int, default=14, help="the scene's side; as many JPEGs as it has tiles")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()

    card = sys.modules[MODULE] = InstantCard()
    install.driver_cuda_version = lambda: (13, 0)
    runner = SimpleNamespace(manifest=MANIFEST, head_dtype="float16", bind=lambda *_: nullcontext(lambda stream: None))
    backend = DevicePipeline(Driver(), runner)
    backend.name = backend.description = "instant"

    def measure(sources: list, decode: Callable[[], None] | None = None) -> dict[str, object]:
        def detect() -> None:
            deque(detector.stream(sources, tile=TILE, overlap=OVERLAP, zoom=1), 0)

        contenders = {"pipeline": detect} | ({"decoding": decode} if decode else {})
        seconds = {name: taken["median"] for name, taken in time_side_by_side(contenders, options.rounds).items()}
        card.tiles = 0
        for name, run in contenders.items():
            started = time.process_time()
            run()
            seconds[f"{name}_on_all_cores_together"] = time.process_time() - started
        result = {"tiles": card.tiles, "ms_per_tile": {k: round(v / card.tiles * 1e3, 3) for k, v in seconds.items()}}
        if decode:
            result["share_of_decoding_rate"] = round(seconds["decoding"] / seconds["pipeline"], 3)
        return result

    scene = np.ascontiguousarray(grainy_scene(options.tiles_across))
    with tempfile.TemporaryDirectory() as folder, Detector(backend=backend) as detector:
        jpegs, geotiff = write_jpegs(Path(folder), options.tiles_across**2), write_geotiff(Path(folder, "a.tif"), scene)
        results = {
            "array": measure([scene]),
            "jpegs": measure(jpegs, lambda: decode_jpegs(jpegs)),
            "geotiff": measure([geotiff], lambda: decode_geotiff(geotiff)),
        }
        card.boxes = scattered_boxes(CROWDED_BOXES)
        results[f"array_with_{CROWDED_BOXES}_boxes_a_tile"] = measure([scene])
    record({"machine": machine(), **results}, options.output)


if __name__ == "__main__":
    main()
