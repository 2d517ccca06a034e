"""The one image that results are shown on: their own, or a mosaic or contact sheet of several."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from skysift.core.boxes import Floats, Image
from skysift.core.detections import Detections
from skysift.core.origin import Origin
from skysift.core.window import Window
from skysift.errors import OutputError
from skysift.imagery.scene import open_scene

if TYPE_CHECKING:
    from skysift.analysis.zones import PixelZones

MAX_SIDE = 8192
"""Of a larger image, only the surroundings of the zones are shown."""
_ZONE_MARGIN = 256  # pixels
_STRIP_PIXELS = 8_000_000  # of the image, read at one time
_MAX_SCALE_SPREAD = 1.2  # the scale of a tilted photo varies more than this, and no one bar is true for it


@dataclass(frozen=True)
class Backdrop:
    """An image, with boxes and zones in its pixels."""

    origin: Origin
    corners: Floats
    """(N, 4, 2), NaN for a box that has no place here."""
    zones: PixelZones | None

    @classmethod
    def of(cls, found: Detections) -> Backdrop:
        """Raises `OutputError` if the detections belong to no image."""
        if not all(found.origins or [found.origin]):
            raise OutputError("these detections belong to no image, so there is nothing to draw them on")
        if found.origin is None:
            from skysift.reporting.mosaic import join_images

            return join_images(found)
        return cls(found.origin, found.corners, found.zones.on(found.origin) if found.zones else None)

    @property
    def boxes(self) -> Floats:
        """(N, 5) the corners as boxes, to within the skew of a mosaic."""
        along, across = (self.corners[:, [1, 3]] - self.corners[:, :1]).transpose(1, 2, 0)
        return np.column_stack([self.corners.mean(1), np.hypot(*along), np.hypot(*across), np.arctan2(*along[::-1])])

    @property
    def window(self) -> Window:
        """The part to show."""
        whole = Window(0, 0, self.origin.width, self.origin.height)
        if self.zones is None or max(whole) <= MAX_SIDE or (region := self.zones.region).is_empty:
            return whole
        near = Window(*map(round, np.add(region.bounds, np.array([-1, -1, 1, 1]) * _ZONE_MARGIN))) & whole
        return near if min(near.shape) > 0 else whole

    @property
    def pixel_sides(self) -> tuple[float, float] | None:
        """The width and height of a pixel in metres, if they are known and about the same all over."""
        georeference, (left, top, right, bottom) = self.origin.georeference, self.window
        if georeference is None:
            return (self.origin.gsd, self.origin.gsd) if self.origin.gsd else None
        sides = [georeference.pixel_sides((left + right) / 2, y) for y in (top, (top + bottom) / 2, bottom)]
        widths = [side[0] for side in sides if side]
        return sides[1] if len(widths) == len(sides) and max(widths) < _MAX_SCALE_SPREAD * min(widths) else None


def shrunk(window: Window, factor: int) -> Window:
    """The pixels that cover `window` in an image that is `factor` times smaller."""
    return Window(window.left // factor, window.top // factor, *(math.ceil(side / factor) for side in window[2:]))


def read_windows(origin: Origin, windows: Sequence[Window], shrink: int) -> Iterator[Image]:
    """The pixels of each window, `shrink` times smaller. The windows come from the top down, and only they are read."""
    with open_scene(origin.image, bands=origin.bands, gsd=1) as scene:  # with a gsd, oblong pixels are left as they are
        view = scene.view(1 / shrink)
        scene.limit_to(windows)
        step = max(1, _STRIP_PIXELS // (origin.width * shrink))
        for number, window in enumerate(windows, 1):
            part = shrunk(window, shrink)
            pixels = np.zeros((*part.shape, 3), np.uint8)
            for top in range(part.top, part.bottom, step):
                view.release(top if number == len(windows) else part.top)  # the next window may be beside this one
                rows = view.read(Window(part.left, top, part.right, min(top + step, part.bottom)))
                pixels[top - part.top :][: len(rows), : rows.shape[1]] = rows
            yield pixels
