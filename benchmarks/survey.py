"""A real picture is flown over with a known camera, and cut into tiles. Each survey is compared with the whole."""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
from timer import record

from skysift import Detections, Detector
from skysift.analysis.survey import merge_survey
from skysift.imagery.scene import read_image

sys.path.append(str(Path(__file__).parents[1]))
from tests.imagery import flights

SIZE, TILE = (1600, 1200), 700  # px
GPS_ERROR, YAW_ERROR, PITCH_ERROR, HEIGHT_ERROR = 2, 2, 0.5, 0.5  # metres and degrees
SAME_OBJECT = 3  # metres


def photos(ground: np.ndarray, gsd: float, pitch: float, folder: Path) -> Iterator[Path]:
    """Lines flown east and west in turn, at the height that gives about the picture's own resolution."""
    rng, height = np.random.default_rng(0), 1000 * gsd
    spacing = np.array(SIZE) * gsd * 0.4
    across, along = (
        np.arange(step / 2, side * gsd, step) for side, step in zip(ground.shape[:2], spacing, strict=True)
    )
    for (line, south), east in itertools.product(enumerate(across), along):
        yaw = 270 if line % 2 else 90
        place = np.array([east - height / np.tan(np.radians(-pitch)) * np.sin(np.radians(yaw)), -south, height])
        pixels = flights.render(ground, gsd, flights.projection(place, yaw, pitch, SIZE), SIZE)
        tagged = rng.normal((height, yaw, pitch), (HEIGHT_ERROR, YAW_ERROR, PITCH_ERROR))
        gps = place[:2] + rng.normal(0, GPS_ERROR, 2)
        yield flights.save(folder / f"{pitch}-{line}-{east:.0f}.jpg", pixels, gps, flights.dji(*tagged))


def tiles(ground: np.ndarray, gsd: float, side: int, overlap: int, folder: Path) -> Iterator[Path]:
    for top, left in itertools.product(*(range(0, length, side) for length in ground.shape[:2])):
        pixels = ground[top : top + side + overlap, left : left + side + overlap].transpose(2, 0, 1)
        path, transform = folder / f"{side}-{top}-{left}.tif", rasterio.Affine(gsd, 0, left * gsd, 0, -gsd, -top * gsd)
        with rasterio.open(path, "w", "GTiff", *pixels.shape[::-1], flights.CRS, transform, "uint8") as file:
            file.write(pixels)
        yield path


def places(found: Detections) -> np.ndarray:
    return flights.to_metres(found.map_images(lambda part: part.origin.georeference.to_degrees(part.boxes[:, :2])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("gsd", type=float, help="its metres a pixel")
    parser.add_argument("--model")
    parser.add_argument("--classes", default="vehicle")
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()

    ground, gsd, classes = read_image(options.image), options.gsd, options.classes.split(",")
    with Detector(options.model, backend="cpu") as detector, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        whole = places(detector.detect(next(tiles(ground, gsd, max(ground.shape), 0, folder)), classes=classes))
        results = {"image": options.image.name, "objects": len(whole)}
        surveys = {
            "straight down": photos(ground, gsd, -90, folder),
            "30 degrees off": photos(ground, gsd, -60, folder),
            "adjoining tiles": tiles(ground, gsd, TILE, 0, folder),
            "overlapping tiles": tiles(ground, gsd, TILE, 100, folder),
        }
        for survey, paths in surveys.items():
            parts = list(detector.stream(list(paths), classes=classes))
            distances = np.linalg.norm(places(merge_survey(parts, note=print))[:, None] - whole, axis=2)
            matched = distances.min(0)[distances.min(0) < SAME_OBJECT]
            results[survey] = {
                "images": len(parts),
                "boxes": sum(map(len, parts)),
                "objects": len(distances),
                "of_the_whole_within_3_m": len(matched),
                "not_in_the_whole": int((distances.min(1) >= SAME_OBJECT).sum()),
                "median_error_m": round(float(np.median(matched)), 2),
            }
    record(results, options.output)


if __name__ == "__main__":
    main()
