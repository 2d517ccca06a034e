"""A scene at several zooms, and reading windows of them over one decode."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from skysift.backends.protocol import Tile
from skysift.core.window import Window
from skysift.imagery.raster import is_blank
from skysift.imagery.scene import Scene, Source, View, open_scene
from skysift.pipeline.options import Options

HELD_PIXELS = 100_000_000
"""An image up to this size stays in memory between batches. A larger one is decoded again for each."""


class Crop(NamedTuple):
    """A window of the view at one zoom."""

    zoom: float
    window: Window


class Batch(NamedTuple):
    """Crops that can run side by side, in the order in which they are best read."""

    crops: Sequence[Crop]
    is_partial: bool
    """Whether they leave out some of the image, which then need not be decoded."""
    is_last: bool


class Pyramid:
    """An open image and its views. Raises what `open_scene` does."""

    def __init__(self, source: Source, options: Options, zooms: Iterable[float] = ()) -> None:
        """`zooms` are another pyramid's, whose pixels this one must repeat: views derive from earlier ones."""
        self._options = options
        self._open(source, zooms)

    def _open(self, source: Source, zooms: Iterable[float]) -> None:
        options = self._options
        self.scene: Scene = open_scene(
            source,
            bands=options.bands,
            gsd=options.gsd,
            transform=options.transform,
            crs=options.crs,
            height=options.height,
            elevation=options.elevation,
        )
        self.views: dict[float, View] = {}
        self._is_limited = self._is_spent = False
        for zoom in (1, *zooms):  # while the first is open, the image's own rows are kept
            self.view(zoom)

    @property
    def is_held(self) -> bool:
        return self.scene.width * self.scene.height <= HELD_PIXELS

    def view(self, zoom: float) -> View:
        if zoom not in self.views:
            self.views[zoom] = self.scene.view(zoom)
        return self.views[zoom]

    def in_reading_order(self, crops: Iterable[Crop]) -> list[Crop]:
        """By how far down the image each reaches, so that a coarse window follows the fine ones that lie under it."""
        return sorted(crops, key=lambda crop: (self._area_of(crop).bottom, -crop.zoom))

    def tiles(self, batch: Batch) -> Iterator[Tile | None]:
        """The pixels of each crop, or None where they are all one colour."""
        if self._is_spent:
            self.scene.close()
            self._open(self.scene.origin.image, list(self.views))
        if batch.is_partial or self._is_limited:
            self.scene.limit_to(map(self._area_of, batch.crops))
            self._is_limited = True
        self._is_spent = batch.is_last or not self.is_held
        next_tops = {zoom: _next_tops(batch.crops, zoom) for zoom in self.views} if self._is_spent else {}
        for zoom, tops in next_tops.items():
            self._release(zoom, next(tops))
        finest = max(crop.zoom for crop in batch.crops)
        for zoom, window in batch.crops:
            view = self.views[zoom]
            pixels = view.read(window)
            if self._is_spent:
                self._release(zoom, next(next_tops[zoom]))
            yield None if is_blank(pixels) else Tile(pixels, window.shape)
            if zoom == finest:  # the next row is decoded little by little, while the network runs this one
                view.read_ahead(window.bottom + window.shape[0] * window.left / view.width)

    def close(self) -> None:
        self.scene.close()

    def _release(self, zoom: float, top: float) -> None:
        view = self.views[zoom]
        if top < math.inf:
            view.release(top)
        else:
            view.close()

    def _area_of(self, crop: Crop) -> Window:
        """In the image's own pixels."""
        (across, down), (left, top, right, bottom) = self.views[crop.zoom].scale, crop.window
        area = Window(int(left / across), int(top / down), math.ceil(right / across), math.ceil(bottom / down))
        return area.within(self.scene.width, self.scene.height)


def _next_tops(crops: Sequence[Crop], zoom: float) -> Iterator[float]:
    """The first row that is still needed at that zoom: at the start, and after each of its crops."""
    tops = [crop.window.top for crop in crops if crop.zoom == zoom]
    return reversed(list(accumulate(reversed(tops), min, initial=math.inf)))
