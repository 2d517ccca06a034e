"""An image as JPEG tiles at several scales, few enough to be mailed inside a page."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from skysift.core.boxes import Image
from skysift.core.window import Window
from skysift.reporting.backdrop import Backdrop, read_windows, shrunk

WHOLE_PIXELS = 24_000_000
"""A larger image is shrunk to this, and is sharp only in the tiles that hold the most objects."""
MAX_DETAIL_TILES = 64
TILE = 512
_CLEAR_SIDE = 32  # pixels across an object that show it well enough
_JPEG_QUALITY = 78


class Tile(NamedTuple):
    window: Window
    """In the image's own pixels."""
    shrink: int
    whole: bool
    """Whether the tiles of this scale cover the whole image."""
    jpeg: bytes


def tiles_of(backdrop: Backdrop) -> list[Tile]:
    """The tiles, coarsest first."""
    shrink = math.ceil(math.sqrt(math.prod(backdrop.window.shape) / WHOLE_PIXELS))
    tiles = [*_whole_levels(backdrop, shrink), *_details(backdrop, shrink)]
    return sorted(tiles, key=lambda tile: -tile.shrink)


def _whole_levels(backdrop: Backdrop, shrink: int) -> Iterator[Tile]:
    (pixels,) = read_windows(backdrop.origin, [backdrop.window], shrink)
    left, top = (side * shrink for side in shrunk(backdrop.window, shrink)[:2])
    while True:
        height, width = pixels.shape[:2]
        for y in range(0, height, TILE):
            for x in range(0, width, TILE):
                yield _tile(pixels[y : y + TILE, x : x + TILE], left + x * shrink, top + y * shrink, shrink, True)
        if max(height, width) <= 2 * TILE:
            return
        even = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        pixels, shrink = np.asarray(cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)), 2 * shrink


def _details(backdrop: Backdrop, whole_shrink: int) -> Iterator[Tile]:
    boxes = backdrop.boxes[np.isfinite(backdrop.corners).all((1, 2))]
    if not len(boxes) or (shrink := max(1, int(np.median(boxes[:, 2:4].min(1)) / _CLEAR_SIDE))) >= whole_shrink:
        return
    side, last = TILE * shrink, (backdrop.origin.width - 1, backdrop.origin.height - 1)
    cells, counts = np.unique(boxes[:, :2].clip(0, last)[:, ::-1] // side, axis=0, return_counts=True)  # row, column
    fullest = cells[np.sort(np.argsort(-counts, kind="stable")[:MAX_DETAIL_TILES])].astype(int) * side
    windows = [Window(x, y, x + side, y + side).within(last[0] + 1, last[1] + 1) for y, x in fullest.tolist()]
    for window, pixels in zip(windows, read_windows(backdrop.origin, windows, shrink), strict=True):
        yield _tile(pixels, window.left, window.top, shrink, False)


def _tile(pixels: Image, left: int, top: int, shrink: int, whole: bool) -> Tile:
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
    window = Window(left, top, left + pixels.shape[1] * shrink, top + len(pixels) * shrink)
    return Tile(window, shrink, whole, jpeg.tobytes())
