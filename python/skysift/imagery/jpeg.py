"""JPEG files, decoded by libjpeg-turbo: over twice as fast as through GDAL, and strict about damage."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import simplejpeg

from skysift.core.boxes import Image
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.errors import InputError
from skysift.imagery.pixels import choose_bands
from skysift.imagery.raster import Raster, check_whole_size

STREAMED_PIXELS = 128 << 20
"""A larger JPEG is streamed by GDAL, if it can be."""
BACKGROUND_PIXELS = 4 << 20
"""A larger one is decoded on another thread, so that its first tiles can run meanwhile."""
_ROWS_IN_PROGRESS = 64  # libjpeg writes at most 32 rows at a time


class JpegRaster(Raster):
    """The whole image in memory. Nothing is decoded until the first read."""

    def __init__(self, path: Path, origin: Origin) -> None:
        check_whole_size(origin.width, origin.height, path, "is a progressive JPEG")
        self.origin, self._path = origin, path
        self._indices = [band - 1 for band in choose_bands(origin.bands, 3, path)]
        self._pixels: Image | None = None
        self._decoding: Future[Image] | None = None

    def read(self, window: Window) -> Image:
        if self._pixels is None:
            self._pixels = self._start()
        if self._decoding is not None:
            # The decoder reports no progress. But it fills zeroed rows from the top, so any colour further down
            # shows that these rows are done. The last rows wait for its end, and so for its verdict on the file.
            below = self._pixels[window.bottom + _ROWS_IN_PROGRESS :][:512:64, ::16]
            while not self._decoding.done() and not below.any():
                wait([self._decoding], timeout=0.001 if below.size else None)
            if self._decoding.done():
                self._decoding.result()
        part = self._pixels[window.slices]
        return part if self._indices == [0, 1, 2] else part.take(self._indices, 2)

    def close(self) -> None:
        self._pixels = None

    def _start(self) -> Image:
        shape = self.origin.height, self.origin.width, 3
        if self.origin.width * self.origin.height <= BACKGROUND_PIXELS:
            return self._decode(np.empty(shape, np.uint8))
        pixels, thread = np.zeros(shape, np.uint8), ThreadPoolExecutor(1, "skysift-jpeg")
        self._decoding = thread.submit(self._decode, pixels)
        thread.shutdown(wait=False)
        return pixels

    def _decode(self, pixels: Image) -> Image:
        try:
            simplejpeg.decode_jpeg(self._path.read_bytes(), buffer=pixels.reshape(-1), strict=True)
        except (OSError, ValueError) as error:
            raise InputError(f"{self._path} is damaged: {error}") from error
        return pixels
