"""The training images, decoded once into files that are mapped as needed.

A crop then costs the same in a chip as in an orthomosaic, and the operating system keeps as much
in memory as fits, shared between all the processes that sample.
"""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from skysift.core.boxes import Image
from skysift.core.files import atomic_path
from skysift.datasets.dataset import LabelledImage
from skysift.imagery.images import open_raster

STRIP_PIXELS = 16 << 20
MAX_READERS = 8


class PixelStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[Path, tuple[Path, tuple[int, int, int]]] = {}

    def fill(self, scenes: Iterable[LabelledImage]) -> None:
        """Also finds any damaged image before training starts. What a killed run left is used again."""
        paths = list(dict.fromkeys(scene.image for scene in scenes))
        with ThreadPoolExecutor(min(MAX_READERS, os.cpu_count() or 1)) as readers:
            self._files.update(zip(paths, readers.map(self._decode, paths), strict=True))

    def __getitem__(self, scene: LabelledImage) -> Image:
        file, shape = self._files[scene.image]
        return np.asarray(np.memmap(file, np.uint8, "r", shape=shape))

    def size(self, scene: LabelledImage) -> tuple[int, int]:
        """Width and height."""
        height, width, _ = self._files[scene.image][1]
        return width, height

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        with suppress(OSError):
            self._folder.parent.rmdir()  # only if nothing else was written there

    def _decode(self, image: Path) -> tuple[Path, tuple[int, int, int]]:
        with closing(open_raster(image)) as raster:
            width, height, status = raster.origin.width, raster.origin.height, image.stat()
            file = (
                self._folder
                / hashlib.sha256(repr((image.resolve(), status.st_size, status.st_mtime_ns)).encode()).hexdigest()
            )
            if not file.exists():
                step = max(STRIP_PIXELS // width, 1)
                with atomic_path(file) as scratch, scratch.open("wb") as output:
                    for top in range(0, height, step):
                        output.write(np.ascontiguousarray(raster.rows(top, min(top + step, height))).data)
        return file, (height, width, 3)
