"""The training images, decoded once into files that are mapped as needed.

A crop then costs the same in a chip as in an orthomosaic, and the operating system keeps as much
in memory as fits, shared between all the processes that sample.
"""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from skysift.core.boxes import Image
from skysift.core.cores import usable_cores
from skysift.core.files import atomic_path
from skysift.datasets.dataset import LabelledImage

STRIP_PIXELS = 16 << 20
MAX_READERS = 8


class StoredImage(NamedTuple):
    """An image as the network sees it at a zoom of 1: 8-bit RGB, in pixels that are square on the ground."""

    file: Path
    size: tuple[int, int]
    """Width and height."""
    scale: tuple[float, float]
    """These pixels for each of the image's own, across and down."""
    gsd: float | None

    def pixels(self) -> Image:
        return np.asarray(np.memmap(self.file, np.uint8, "r", shape=(*self.size[::-1], 3)))


class PixelStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, images: Iterable[LabelledImage]) -> list[StoredImage]:
        """Also finds any damaged image before training starts. What a killed run left is used again."""
        with ThreadPoolExecutor(min(MAX_READERS, usable_cores())) as readers:
            return list(readers.map(self._decode, images))

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _decode(self, labelled: LabelledImage) -> StoredImage:
        with labelled.open() as scene:
            view, status = scene.view(), labelled.image.stat()
            identity = labelled.image.resolve(), status.st_size, status.st_mtime_ns, labelled.bands, view.scale
            file = self._folder / hashlib.sha256(repr(identity).encode()).hexdigest()
            if not file.exists():
                step = max(STRIP_PIXELS // view.width, 1)
                with atomic_path(file) as scratch, scratch.open("wb") as output:
                    for top in range(0, view.height, step):
                        output.write(np.ascontiguousarray(view.rows(top, min(top + step, view.height))).data)
            return StoredImage(file, (view.width, view.height), view.scale, view.gsd)
