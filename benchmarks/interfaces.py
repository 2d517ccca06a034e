"""Each input through Python, warm, and through the command line, from a cold process to a GeoJSON file."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timer import machine, record, time_side_by_side

from skysift import Detector
from skysift.imagery.images import list_images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, nargs="+", help="images, videos, or folders of images")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()
    results = {"machine": machine()}
    with Detector(backend="cpu") as detector, tempfile.TemporaryDirectory() as folder:
        for path in options.inputs:
            images = list_images(path) if path.is_dir() else [path]
            command = [sys.executable, "-m", "skysift", "detect", path, "-o", folder, "--redo", "--backend", "cpu"]
            contenders = {
                "python": partial(lambda images: sum(map(len, detector.stream(images))), images),
                "command line": partial(subprocess.run, command, check=True, capture_output=True),
            }
            results["/".join(path.parts[-2:])] = {
                "images": len(images),
                **time_side_by_side(contenders, options.rounds),
            }
    record(results, options.output)


if __name__ == "__main__":
    main()
