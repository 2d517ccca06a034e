"""Turning an image upright, as its EXIF orientation says."""

from __future__ import annotations

import struct
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from skysift.core.boxes import Image
from skysift.core.quiet import ignoring
from skysift.core.window import Window
from skysift.imagery.headers import exif_block
from skysift.imagery.raster import Raster, check_whole_size

_ORIENTATION_TAG = 274
# For each orientation: quarter turns anticlockwise, after a left-right flip or not.
_UPRIGHT = {2: (0, True), 3: (2, False), 4: (2, True), 5: (1, True), 6: (3, False), 7: (3, True), 8: (1, False)}


def upright(raster: Raster, path: Path, driver: str) -> Raster:
    """A georeference counts stored pixels, so an image that has one is never turned."""
    if raster.origin.georeference is None:
        # A damaged tag is no reason to refuse sound pixels, and viewers ignore it too.
        with suppress(OSError, SyntaxError, ValueError, struct.error), ignoring(UserWarning):
            if (orientation := _orientation(path, driver)) in _UPRIGHT:
                return _TurnedRaster(raster, *_UPRIGHT[orientation])
    return raster


def _orientation(path: Path, driver: str) -> int:
    """From the header alone. Pillow is slow to load, and most images have no tags for it to parse."""
    with path.open("rb") as file:
        if driver == "GTiff":
            from PIL.TiffImagePlugin import ImageFileDirectory_v2

            start = file.read(16)
            tags = ImageFileDirectory_v2(start if start[2:3] == b"+" else start[:8])
            file.seek(tags.next)
            tags.load(file)
            return tags.get(_ORIENTATION_TAG, 1)
        if not (block := exif_block(file, driver)):
            return 1
    from PIL.Image import Exif

    exif = Exif()
    exif.load(block)
    return exif.get(_ORIENTATION_TAG, 1)


class _TurnedRaster(Raster):
    def __init__(self, stored: Raster, turns: int, flip: bool) -> None:
        self._stored, self._turns, self._flip = stored, turns, flip
        self._pixels: Image | None = None
        origin = stored.origin
        check_whole_size(origin.width, origin.height, origin.image, "has an EXIF rotation")
        self.origin = replace(origin, width=origin.height, height=origin.width) if turns % 2 else origin

    def read(self, window: Window) -> Image:
        if self._pixels is None:
            with closing(self._stored) as stored:
                pixels = stored.rows(0, stored.origin.height)
            self._pixels = np.ascontiguousarray(np.rot90(pixels[:, ::-1] if self._flip else pixels, self._turns))
        return self._pixels[window.slices]

    def close(self) -> None:
        self._stored.close()
