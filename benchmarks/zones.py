"""A zone that covers 1% of a huge GeoTIFF: its time against the whole run's, and its counts against a spatial join."""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pyogrio.raw
import shapely
import shapely.affinity
from huge_raster import write_raster
from timer import machine, record

from skysift import Detections, Detector
from skysift.imagery.scene import open_scene
from skysift.imagery.synthetic import draw_scene


def timed(detector: Detector, raster: Path, zones: Path | None) -> tuple[Detections, dict[str, float]]:
    started, cpu_started = time.perf_counter(), time.process_time()
    found = detector.detect(raster, zones=zones)
    taken = time.perf_counter() - started, time.process_time() - cpu_started
    return found, {"seconds": round(taken[0], 2), "cpu_seconds": round(taken[1], 2), "objects": len(found)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, nargs="+", help="to fill the raster with, as for huge_raster.py")
    parser.add_argument("--side", type=int, default=40_000)
    parser.add_argument("--model", default="aerial")
    parser.add_argument("--work", type=Path, default=Path("build/huge"), help="keeps the raster for the next run")
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()

    options.work.mkdir(parents=True, exist_ok=True)
    raster = options.work / f"{'-'.join(image.stem for image in options.images)}-{options.side}-jpeg.tif"
    if not raster.exists():
        write_raster(raster, options.side, options.images, "jpeg")
    square = shapely.affinity.rotate(shapely.box(*np.array([0.53, 0.61, 0.63, 0.71]) * options.side), 20)
    with open_scene(raster) as scene:
        wkb = shapely.to_wkb([shapely.transform(square, scene.origin.georeference.to_degrees)])
    zones = options.work / "zone.gpkg"
    pyogrio.raw.write(zones, wkb, [], [], geometry_type="Polygon", crs="EPSG:4326")

    with Detector(options.model, backend="cpu") as detector:
        detector.detect(draw_scene(1856, 1856))  # compiles the network
        (inside, zone), (found, whole) = timed(detector, raster, zones), timed(detector, raster, None)
    joined = Counter(found[shapely.intersects_xy(square, *found.boxes[:, :2].T)].names)
    results = {"machine": machine(), "model": options.model, "side": options.side, "zone": zone, "whole": whole}
    results["share_of_time"] = round(zone["seconds"] / whole["seconds"], 4)
    record(results | {"counts": inside.counts(), "counts_by_join": dict(joined.most_common())}, options.output)


if __name__ == "__main__":
    main()
