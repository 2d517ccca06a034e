"""A video that pans over a scene: each frame's boxes against its still's, and memory at ten times the frames."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from timer import machine, record

from skysift import Detector
from skysift.imagery.scene import read_image

WIDTH, HEIGHT = 960, 540
# VmHWM rather than ru_maxrss, which starts at the size of the process that forked.
MEASURED = """
import sys
from skysift.cli import main
assert main(sys.argv[1:]) == 0
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def pan(scene: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """From the top left corner to the bottom right."""
    for share in np.linspace(0, 1, count):
        top, left = (share * np.subtract(scene.shape[:2], (HEIGHT, WIDTH))).astype(int)
        yield scene[top : top + HEIGHT, left : left + WIDTH]


def film(path: Path, frames: Iterator[np.ndarray], codec: str) -> Path:
    writer = cv2.VideoWriter(os.fspath(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), 30, (WIDTH, HEIGHT))
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
    return path


def compare(video: Path, stills: Iterator[np.ndarray], model: str | None) -> dict[str, float]:
    with Detector(model, "cpu") as detector:
        pairs = [(a, detector.detect(still)) for a, still in zip(detector.stream(video), stills, strict=True)]
    alike = [(a, b) for a, b in pairs if a.names == b.names]
    return {
        "frames": len(pairs),
        "boxes": sum(len(a) for a, _ in pairs),
        "frames with the still's objects": len(alike),
        "largest difference, px": max(float(np.abs(a.corners - b.corners).max(initial=0)) for a, b in alike),
    }


def peak_megabytes(video: Path, model: str | None) -> float:
    outputs = ["-o", video.with_suffix(".geojson"), "-o", video.with_suffix(".boxes.mp4")]
    line = ["detect", video, *outputs, "--backend", "cpu", *(["--model", model] if model else [])]
    kibibytes = int(subprocess.check_output([sys.executable, "-c", MEASURED, *line]))
    return round(kibibytes * 1024 / 1e6, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path, help=f"an image of at least {WIDTH} x {HEIGHT} px")
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--model")
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()
    scene, count = read_image(options.scene), options.frames
    results = {"machine": machine(), "scene": options.scene.name}
    with tempfile.TemporaryDirectory() as folder:
        lossless = film(Path(folder, "lossless.avi"), pan(scene, count), "FFV1")
        results["against stills"] = compare(lossless, pan(scene, count), options.model)
        results["peak MB by frames"] = {
            frames: peak_megabytes(film(Path(folder, f"{frames}.mp4"), pan(scene, frames), "mp4v"), options.model)
            for frames in (count, 10 * count)
        }
    record(results, options.output)


if __name__ == "__main__":
    main()
