"""An image's size, from its header alone."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

from skysift.imagery.images import open_raster


def image_size(path: Path) -> tuple[int, int]:
    """Width and height, once it is upright."""
    with closing(open_raster(path)) as raster:
        return raster.origin.width, raster.origin.height
