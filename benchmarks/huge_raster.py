"""Memory and speed on a huge GeoTIFF filled with real imagery, against one of a tenth its area."""

import argparse
import itertools
import math
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import rasterio
from timer import machine, record, time_side_by_side

from skysift import Detector
from skysift.imagery.scene import read_image
from skysift.imagery.synthetic import draw_scene

BLOCK, GSD = 512, 0.2


def write_raster(path: Path, side: int, images: list[Path], compress: str) -> None:
    """The images side by side, over and over. Each row of them starts further along, so seams fall everywhere."""
    pictures = [read_image(image) for image in images]
    height = min(map(len, pictures)) // BLOCK * BLOCK
    row = np.hstack([pixels[:height] for pixels in pictures])
    profile = {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK, "compress": compress, "bigtiff": "yes"}
    profile |= {"photometric": "ycbcr", "jpeg_quality": 90} if compress == "jpeg" else {}
    transform, scratch = rasterio.Affine(GSD, 0, 500_000, 0, -GSD, 5_000_000), path.with_suffix(".part")
    with (
        rasterio.Env(GDAL_CACHEMAX=256 << 20),
        rasterio.open(scratch, "w", "GTiff", side, side, 3, "EPSG:32631", transform, "uint8", **profile) as file,
    ):
        for top, start in zip(range(0, side, height), itertools.count(0, 1237), strict=False):
            pixels = row[: side - top].take(range(start, start + side), 1, mode="wrap")
            file.write(pixels.transpose(2, 0, 1), window=((top, top + len(pixels)), (0, side)))
    scratch.rename(path)


def measure(path: Path, model: str, rounds: int) -> dict[str, float]:
    """In a process of its own. The peak covers loading, detection and writing a GeoPackage; the time, detection."""
    with Detector(model, backend="cpu") as detector:
        detector.detect(draw_scene(1856, 1856))  # compiles the network
        results = []
        (seconds,) = time_side_by_side({"": lambda: results.append(detector.detect(path))}, rounds, 0).values()
    found = results[-1]
    found.save(path.with_suffix(".gpkg"))
    peak = int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024
    return {
        "side": found.origin.width,
        "objects": len(found),
        "seconds": round(seconds["median"], 2),
        "megapixels_a_second": round(found.origin.width * found.origin.height / seconds["median"] / 1e6, 1),
        "peak_megabytes": round(peak / 1e6),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, nargs="+", help=f"to fill it with, each at least {BLOCK} px high")
    parser.add_argument("--side", type=int, default=40_000)
    parser.add_argument("--compress", default="jpeg", choices=["jpeg", "none", "deflate", "zstd", "lzw"])
    parser.add_argument("--model", default="vhr10")
    parser.add_argument("--work", type=Path, default=Path("build/huge"), help="keeps the rasters for the next run")
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()

    options.work.mkdir(parents=True, exist_ok=True)
    results = {"machine": machine(), "model": options.model}
    results |= {"images": [image.name for image in options.images], "compress": options.compress}
    for name, side, rounds in (("tenth", round(options.side / math.sqrt(10)), 3), ("whole", options.side, 1)):
        path = options.work / f"{'-'.join(image.stem for image in options.images)}-{side}-{options.compress}.tif"
        if not path.exists():
            write_raster(path, side, options.images, options.compress)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results[name] = process.submit(measure, path, options.model, rounds).result()
    results["speed_ratio"] = round(results["whole"]["megapixels_a_second"] / results["tenth"]["megapixels_a_second"], 3)
    record(results, options.output)


if __name__ == "__main__":
    main()
